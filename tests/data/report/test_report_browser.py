"""The page in headless Chromium, opened from its file as a user would."""

import contextlib
import json
import shlex
import shutil
from pathlib import Path

import pytest

from icd_pipeline import Dataset, build, caption, report
from icd_pipeline.cli import main
from support.browser import chromium, needs_chromium
from support.files import rows_of
from support.report_data import MARKUP, NAME, RECIPE, write_source

CORRECTIONS = {
    "images": [{"id": 1, "file_name": "00000_00007.jpg"}],
    "categories": [{"id": 1, "name": "text"}],
    "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [3, 3, 20, 9]}],
}

pytestmark = needs_chromium


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("browser")
    build(write_source(folder / "source"), folder / "built", RECIPE, workers=1)
    report(folder / "built")
    return folder / "built"


@pytest.fixture(scope="module")
def tab():
    with chromium() as browser:
        context = browser.new_context(
            offline=True, permissions=["clipboard-read", "clipboard-write"]
        )
        yield context.new_page()


@pytest.fixture
def page(tab, built):
    """Every test also fails on a request, a script's error or a breach of the page's policy."""
    requests, errors = [], []
    listeners = {"request": requests, "pageerror": errors, "console": errors}
    handlers = {event: lambda item, to=to: to.append(item) for event, to in listeners.items()}
    for event, handler in handlers.items():
        tab.on(event, handler)
    tab.goto((built / "report.html").as_uri())
    yield tab
    for event, handler in handlers.items():
        tab.remove_listener(event, handler)
    loaded = {sent.url.rpartition("/")[2] for sent in requests if not sent.url.startswith("data:")}
    assert loaded == {"report.html"}
    assert list(map(str, errors)) == []


def rows_by_key(dataset):
    return {row["key"]: row for row in rows_of(dataset) if row["status"] == "success"}


def shown(page, read="card.querySelector('.prompt').textContent", within="#cards"):
    script = f"cards => cards.map(card => [card.dataset.key, {read}])"
    return dict(page.locator(f"{within} .card:not([hidden])").evaluate_all(script))


def slider(page, concept):
    return page.locator(f'.slider[data-concept="{concept}"]')


def holding(rows, concept):
    return {key for key, row in rows.items() if any(c["concept"] == concept for c in row["cells"])}


def assert_agrees(page, dataset):
    rows = rows_by_key(dataset)
    assert shown(page) == {key: row["prompt"] for key, row in rows.items()}
    drawn = (
        "[...card.querySelectorAll('.cells')].map(c => c.getAttribute('d').split('M').length - 1)"
    )
    cells = {key: [len(entry["indices"]) for entry in row["cells"]] for key, row in rows.items()}
    assert shown(page, drawn) == cells
    for concept in ("qr", "text", "unsafe", "my logo"):
        count = slider(page, concept).locator(".effect strong").text_content()
        assert int(count) == len(holding(rows, concept))


@pytest.mark.parametrize("labels", ["both", "detections", "injected"])
def test_the_sliders_show_what_their_command_then_makes(page, built, tmp_path, labels):
    corrections = tmp_path / "labels.json"
    corrections.write_text(json.dumps(CORRECTIONS))
    overrides = {"captions.labels": labels}
    caption(built, tmp_path / "old", labels=corrections, overrides=overrides, workers=1)
    report(tmp_path / "old")
    page.goto((tmp_path / "old" / "report.html").as_uri())
    assert_agrees(page, tmp_path / "old")
    before = shown(page)
    for concept, value in {"qr": "0.85", "text": "0.3", "my logo": "0"}.items():
        slider(page, concept).locator("input").fill(value)
    page.click("#copy")
    page.get_by_role("button", name="Copied").wait_for()
    words = shlex.split(page.evaluate("navigator.clipboard.readText()"))
    assert words[:3] == ["icd", "caption", str(tmp_path / "old")]
    assert main([*words[1:], "--workers", "1"]) == 0
    assert_agrees(page, Path(words[3]))
    counts = Dataset(words[3]).manifest.counts.concepts["text"]
    effect = slider(page, "text").locator(".effect").text_content()
    assert f"{counts.samples} of them are {counts.share:.1%} of the training" in effect
    changed = {key for key, prompt in shown(page).items() if prompt != before[key]}
    page.get_by_role("button", name="Changed by the sliders").click()
    assert changed
    assert shown(page).keys() == changed
    page.click("#reset")
    assert shown(page) == {}


def test_filters_and_borderline_cases(page, built):
    rows, filters = rows_by_key(built), page.locator("#filters")
    for name, concept in {"QR code": "qr", NAME: "my logo"}.items():
        filters.get_by_text(name).click()
        assert shown(page).keys() == holding(rows, concept)
    filters.get_by_text("Clean").click()
    assert shown(page).keys() == {key for key, row in rows.items() if not row["cells"]} != set()

    slider(page, "text").locator("input").fill("0.69")
    page.keyboard.press("ArrowRight")
    text = {
        key: [box["confidence"] for box in row["detections"] if box["concept"] == "text"]
        for key, row in rows.items()
    }
    best = {key: max(scores) for key, scores in text.items() if scores}
    within = '.slider[data-concept="text"] .cases'
    below, above = (
        [best[key] for key in shown(page, within=within + side)] for side in (".below", ".above")
    )
    assert below == sorted(score for score in best.values() if score < 0.7)[-2:]
    assert above == sorted(score for score in best.values() if score >= 0.7)[:2]
    boxes = shown(page, "card.querySelectorAll('.mark:not(.out)').length", within)
    assert boxes == {key: sum(score >= 0.7 for score in text[key]) for key in boxes}


def test_markup_stays_text(page, built):
    row = next(r for r in rows_by_key(built).values() if r["caption"] == MARKUP and r["cells"])
    frame = page.locator(f'#cards [data-key="{row["key"]}"] .frame')
    for _ in range(1 + ("covered" in frame.get_attribute("class"))):
        frame.press("Enter")
    assert page.locator("dialog .prompt").text_content() == row["prompt"]
    page.keyboard.press("Escape")
    assert not page.locator("dialog").is_visible()
    assert "<b>broken" in page.inner_text("#skipped")
    assert "<script>window" in page.inner_text("#skipped")
    assert NAME in page.inner_text("#concepts")
    assert page.locator("b, i, img:not([src^='data:'])").count() == 0
    assert page.locator("script").count() == 2
    assert page.evaluate("window.ran") is None


def test_unsafe_images_are_blurred_until_clicked_at_any_threshold(page, built):
    rows = rows_by_key(built)
    unsafe = {
        k for k, row in rows.items() if any(d["concept"] == "unsafe" for d in row["detections"])
    }
    assert holding(rows, "unsafe") < unsafe

    def blurred(within="#cards"):
        filters = shown(page, "getComputedStyle(card.querySelector('img')).filter", within)
        return {key for key, value in filters.items() if value.startswith("blur(")}

    slider(page, "unsafe").locator("input").fill("1")
    assert blurred() == unsafe
    assert blurred("#sliders") == unsafe & shown(page, within="#sliders").keys() != set()
    page.click(f'#cards [data-key="{min(unsafe)}"] .frame')
    assert blurred() == unsafe - {min(unsafe)}
    assert not page.locator("dialog").is_visible()


def test_dark_theme_and_a_narrow_screen(page):
    backgrounds = set()
    page.set_viewport_size({"width": 375, "height": 700})
    for theme in ("dark", "light"):
        page.emulate_media(color_scheme=theme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    cut = "nodes => nodes.filter(n => n.scrollWidth > n.clientWidth + 1).map(n => n.textContent)"
    assert page.locator(".wide, td").evaluate_all(cut) == []
    page.locator("#cards .frame:not(.covered)").first.click()
    close = page.get_by_role("button", name="Close").bounding_box()
    assert close["y"] + close["height"] <= page.locator(".sheet").bounding_box()["y"]
    page.set_viewport_size({"width": 1280, "height": 720})


def test_the_viewer_steps_through_the_filter_and_ties_rows_to_boxes(page, built):
    page.locator("#filters").get_by_text("QR code").click()
    keys, rows, viewer = list(shown(page)), rows_by_key(built), page.locator("#viewer")
    frame = page.locator(f'#cards [data-key="{keys[0]}"] .frame')
    assert rows[keys[0]]["source_key"] in shown(page, "card.innerText")[keys[0]]
    while not viewer.is_visible():
        frame.click()
    assert viewer.get_by_label("Previous").is_disabled()
    page.keyboard.press("ArrowRight")
    viewer.get_by_label("Next").click()
    page.keyboard.press("ArrowLeft")
    assert viewer.get_attribute("data-key") == keys[1]

    scrolled = page.evaluate("scrollY")
    page.mouse.move(5, 5)
    page.mouse.wheel(0, 900)
    table = viewer.locator(".marks tr").all()
    assert len(table) == len(rows[keys[1]]["detections"] + rows[keys[1]]["injected"])
    for row in table:
        row.hover()
        box = viewer.locator(".mark.lit .box")
        x, y = box.get_attribute("x"), box.get_attribute("y")
        assert row.get_attribute("title").startswith(f"Box {x}, {y},")
        hue = "node => getComputedStyle(node).getPropertyValue('--hue')"
        assert box.evaluate(hue) == row.evaluate(hue) != ""
    assert page.evaluate("scrollY") == scrolled


def test_a_new_filter_starts_at_its_first_result(page):
    page.locator("#cards .card").last.scroll_into_view_if_needed()
    page.locator("#filters").get_by_text("QR code").click()
    assert page.locator("#cards .card:not([hidden])").first.bounding_box()["y"] > 0


def test_missed_marks_are_counted_and_listed(page, built):
    missed = {
        key: row
        for key, row in rows_by_key(built).items()
        if row["injected"]
        and not any(d["concept"] == "qr" and d["confidence"] >= 0.5 for d in row["detections"])
    }
    assert report(built).concepts["qr"].missed == len(missed) > 0
    names = page.locator('.concept[data-concept="qr"] .missed li').all_text_contents()
    assert sorted(names) == sorted(f"photos.tar · {row['source_key']}" for row in missed.values())
    assert f"Missed in {len(missed)} of" in slider(page, "qr").inner_text()
    slider(page, "qr").get_by_text("Show the missed").click()
    badges = shown(page, "card.querySelector('.badges').textContent")
    assert badges.keys() == missed.keys()
    assert all("QR code · injected, missed" in text for text in badges.values())


@pytest.mark.parametrize("where", ["it's 100% #1/report.html", "reports/a.html", "../a.html"])
def test_the_commands_find_the_dataset_wherever_the_report_is(tab, built, tmp_path, where):
    dataset = shutil.copytree(built, tmp_path / "work" / "it's 100% #1")
    with contextlib.chdir(dataset.parent):
        tab.goto(Path(report(dataset, where, images=0).path).as_uri())
        words = shlex.split(tab.text_content("#review-command"))
        assert words[:2] == ["icd", "review"]
        assert Path(words[2]).resolve() == dataset
