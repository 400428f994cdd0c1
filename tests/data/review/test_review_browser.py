"""The review page in headless Chromium, against the real server."""

import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from support.browser import chromium, needs_chromium
from support.report_data import MARKUP, NAME
from support.reviewing import boxes_of, build_dataset, reviewing, rows_by_key

pytestmark = needs_chromium
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build_dataset(tmp_path_factory.mktemp("review"))


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def server(built, tmp_path_factory):
    """No test changes a label through it."""
    with reviewing(built, tmp_path_factory.mktemp("out")) as server:
        yield server


@contextmanager
def opened(browser, server, **options):
    """It fails on a script's error, a breach of the page's policy, or a request to elsewhere."""
    with browser.new_context(**options) as context:
        page, errors, requests = context.new_page(), [], []
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", lambda said: "ERR_CONNECTION" in said.text or errors.append(said.text))
        page.on("request", lambda sent: requests.append(sent.url))
        page.goto(server.address)
        settle(page)
        yield page
        assert errors == []
        assert all(url.startswith(server.address) for url in requests)


def settle(page):
    expect(page.locator("#cards")).to_have_attribute("aria-busy", "false")
    page.evaluate("Promise.all([...document.images].map(image => image.decode()))")


def choose(page, **fields):
    for name, value in fields.items():
        field = page.locator(f"[name={name}]")
        field.fill(value) if name in ("words", "host", "folder") else field.select_option(value)
        field.blur()
        settle(page)
    return page.locator(".card").evaluate_all("cards => cards.map(card => card.dataset.key)")


def reviewed(page, count):
    expect(page.locator("#progress")).to_have_text(f"{count} of 60 reviewed and saved")


def showing(page, key):
    expect(page.locator("#viewer[open]")).to_have_attribute("data-key", key)
    settle(page)


def safe(rows, keys):
    return [key for key in keys if not boxes_of(rows[key], "unsafe")]


def enlarge(page, key):
    page.click(f'.card[data-key="{key}"] .frame')
    showing(page, key)


def test_one_key_accepts_rejects_or_takes_and_undo_goes_back(browser, built, tmp_path):
    stored = rows_by_key(built)

    def sure(key):
        boxes = stored[key]["detections"]
        return sorted(
            b["box"] for b in boxes if b["concept"] == "text" and b["confidence"] >= 0.555
        )

    with reviewing(built, tmp_path) as server, opened(browser, server) as page:
        keys = choose(page, concept="text", show="labelled")
        kept, dropped, undone = keys[:3]
        for frame in page.locator(".covered").element_handles():
            frame.click()
        enlarge(page, kept)
        for place, key in enumerate("arr"):
            page.keyboard.press(key)
            showing(page, keys[place + 1])
        reviewed(page, 3)
        for key, count, shown in [
            ("u", 2, undone),
            ("Control+z", 1, dropped),
            ("Shift+U", 2, dropped),
        ]:
            page.keyboard.press(key)
            reviewed(page, count)
            showing(page, shown)
        page.keyboard.press("Escape")
        expect(page.locator(f'.current[data-key="{dropped}"] .frame')).to_be_focused()

        taken = safe(stored, choose(page, show="clean"))[0]
        page.focus(f'.card[data-key="{taken}"] .frame')
        page.keyboard.press("t")
        reviewed(page, 3)
        page.click("#finish")
        expect(page.locator("#ended")).to_contain_text("Finished")
        server.ended()
    rows = rows_by_key(tmp_path)
    assert {key for key, row in rows.items() if row["reviewed"]} == {kept, dropped, taken}
    assert boxes_of(rows[kept], "text") == sure(kept)
    assert boxes_of(rows[dropped], "text") == []
    doubts = [box for box in stored[taken]["detections"] if box["concept"] == "text"]
    near = sorted(box["box"] for box in doubts if box["confidence"] >= 0.6 * 0.555)
    assert boxes_of(rows[taken], "text") == near != []
    assert all(boxes_of(rows[key], "qr") == boxes_of(stored[key], "qr") for key in rows)


def test_a_page_at_a_time_and_a_kill(browser, built, tmp_path):
    stored = rows_by_key(built)
    with reviewing(built, tmp_path) as server, opened(browser, server) as page:
        first = choose(page)
        seen = safe(stored, first)
        page.keyboard.press("Shift+R")
        reviewed(page, len(seen))  # and not the blurred ones, which nobody has seen
        expect(page.locator("#notice")).to_contain_text(f"{24 - len(seen)} not shown")
        page.click("#undo")
        reviewed(page, 0)
        rejected = next(key for key in seen if stored[key]["cells"])
        page.locator(f'.card[data-key="{rejected}"] .reject').click()
        reviewed(page, 1)
        for frame in page.locator(".covered").element_handles():
            frame.click()
        page.keyboard.press("Shift+A")
        reviewed(page, 24)
        expect(page.locator("#range")).to_have_text("25–48 of 60")
        settle(page)
        server.process.kill()
        server.process.wait()
        page.click("#reject-page")
        expect(page.locator("#ended")).to_contain_text("not saved")
        expect(page.locator('.card:not([data-standing=""])')).to_have_count(0)
    with reviewing(built, tmp_path) as server, opened(browser, server) as page:
        reviewed(page, 24)
        assert not set(choose(page)) & set(first)
        assert set(choose(page, status="reviewed")) == set(first)
        server.finish()
    rows = rows_by_key(tmp_path)
    assert rows[rejected]["cells"] == []
    assert all(
        bool(rows[key]["cells"]) == bool(stored[key]["cells"]) for key in set(seen) - {rejected}
    )


def test_boxes_are_drawn_moved_resized_and_deleted(browser, built, tmp_path):
    stored = rows_by_key(built)
    with (
        reviewing(built, tmp_path, "--concept", "stamp") as server,
        opened(browser, server) as page,
    ):
        assert page.input_value("[name=concept]") == "stamp"
        key = safe(stored, choose(page, concept="", show="clean"))[0]
        width, height = stored[key]["width"], stored[key]["height"]
        enlarge(page, key)

        def drag(*corners):
            sheet = page.locator(".sheet").bounding_box()
            scale = sheet["width"] / width
            x0, y0, x1, y1 = (sheet["xy"[n % 2]] + at * scale for n, at in enumerate(corners))
            page.mouse.move(x0, y0)
            page.mouse.down()
            page.mouse.move(x1, y1, steps=4)
            page.mouse.up()

        def holds(*boxes):
            rows = page.locator(".marks tr:not(.out)")
            expect(rows).to_have_count(len(boxes))
            for box in boxes:
                title = f"Box {', '.join(map(str, box))}"
                expect(rows.and_(page.get_by_title(title, exact=True))).to_have_count(1)

        drag(30, 20, 10, 10)
        holds([10, 10, 30, 20])
        drag(20, 15, 25, 18)
        holds([15, 13, 35, 23])
        drag(35, 23, 40, 30)
        holds([15, 13, 40, 30])
        drag(50, 35, width + 3, height + 1)
        holds([15, 13, 40, 30], [50, 35, width, height])
        page.keyboard.press("Delete")
        holds([15, 13, 40, 30])
        page.keyboard.down("Shift")
        drag(20, 18, 30, 25)
        page.keyboard.up("Shift")
        holds([15, 13, 40, 30], [20, 18, 30, 25])
        page.keyboard.press("2")
        expect(page.locator(".marks .selected")).to_contain_text("text")
        page.keyboard.press("z")
        page.locator(".stage").evaluate("stage => stage.scrollTo(60, 40)")
        page.evaluate(
            "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
        )
        drag(5, 4, 12, 9)
        holds([15, 13, 40, 30], [20, 18, 30, 25], [5, 4, 12, 9])
        prompt = page.text_content("#viewer .prompt")
        server.finish()
    row = rows_by_key(tmp_path)[key]
    assert boxes_of(row, "stamp") == [[15, 13, 40, 30]]
    assert boxes_of(row, "text") == [[5, 4, 12, 9], [20, 18, 30, 25]]
    assert row["prompt"] == prompt


def test_the_filters_find_images_and_their_text_stays_text(browser, server, built):
    rows = rows_by_key(built)
    with opened(browser, server) as page:
        for query in [{"host": "shop.example"}, {"folder": "photos.tar"}, {"show": "missed"}]:
            assert choose(page, **query) == server.keys(**query)[:24] != []
            page.reload()  # the filters are part of the address
            settle(page)
            assert choose(page) == server.keys(**query)[:24]
            choose(page, **{name: "all" if name == "show" else "" for name in query})
        keys = choose(page, words="onerror")
        assert set(keys) == {key for key, row in rows.items() if row["caption"] == MARKUP}
        enlarge(page, safe(rows, keys)[0])
        assert page.text_content("#viewer .prompt") == rows[safe(rows, keys)[0]]["prompt"]
        assert NAME in page.inner_text(".pens")
        assert page.locator("b, i, img:not([src^='images/'])").count() == 0
        assert page.evaluate("window.ran") is None
        reviewed(page, 0)  # typing is not judging


def test_a_narrow_window_in_the_dark(browser, server, built):
    options = {"viewport": {"width": 390, "height": 760}, "color_scheme": "dark"}
    with opened(browser, server, **options) as page:
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(17, 19, 24)"
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        enlarge(page, safe(rows_by_key(built), choose(page))[0])
        for part in page.locator(".top button, .sheet, .side .verdicts button:visible").all():
            expect(part).to_be_in_viewport(ratio=1)


def test_another_site_can_do_nothing_even_with_the_address(browser, server, tmp_path):
    (tmp_path / "index.html").write_text("<title>Another site</title>")
    site = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    )
    threading.Thread(target=site.serve_forever, daemon=True).start()
    attempts = """async ([address, key]) => {
        const body = JSON.stringify([{key, concepts: ["qr"], labels: []}]);
        const headers = {"Content-Type": "application/json"};
        const image = Object.assign(new Image(), {src: `${address}images/${key}`});
        const frame = Object.assign(document.createElement("iframe"), {src: address});
        await new Promise(done => document.body.appendChild(frame).onload = done);
        const results = await Promise.allSettled([
            image.decode(),
            fetch(`${address}state`),
            fetch(`${address}decisions`, {method: "POST", body, headers}),
            fetch(`${address}decisions`, {method: "POST", body, mode: "no-cors"}),
            fetch(`${address}finish`, {method: "POST", mode: "no-cors"}),
        ]);
        return results.map(result => result.status);
    }"""
    with site, browser.new_context() as context:
        page = context.new_page()
        page.goto(f"http://127.0.0.1:{site.server_port}/")
        assert page.evaluate(attempts, [server.address, server.keys()[0]]) == ["rejected"] * 5
        assert page.frames[1].locator("#query").count() == 0
        site.shutdown()
    assert server.http.get("state").json()["reviewed"] == 0
