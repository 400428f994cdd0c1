"""The page in headless Chromium, opened from its file as a user would."""

import json
import shlex
import shutil

import pytest
from playwright.sync_api import sync_playwright

from icd_pipeline import build, caption, report
from icd_pipeline.cli import main
from support.files import rows_of
from support.report_data import MARKUP, NAME, RECIPE, write_source

BROWSER = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
CORRECTIONS = {
    "images": [{"id": 1, "file_name": "00000_00007.jpg"}],
    "categories": [{"id": 1, "name": "text"}],
    "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [3, 3, 20, 9]}],
}

pytestmark = pytest.mark.skipif(not BROWSER, reason="needs chromium on PATH")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("browser")
    build(write_source(folder / "source"), folder / "built", RECIPE, workers=1)
    report(folder / "built")
    return folder / "built"


@pytest.fixture(scope="module")
def tab():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER, args=FLAGS)
        context = browser.new_context(
            offline=True, permissions=["clipboard-read", "clipboard-write"]
        )
        yield context.new_page()
        browser.close()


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
    assert words[:4] == ["icd", "caption", "DATASET", "OUT"]
    paths = [str(tmp_path / "old"), str(tmp_path / "new")]
    assert main(["caption", *paths, *words[4:], "--workers", "1"]) == 0
    assert_agrees(page, tmp_path / "new")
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
    boxes = shown(page, "card.querySelectorAll('.box:not(.out)').length", within)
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
