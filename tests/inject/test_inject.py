"""What holds for every injector."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from random import Random

import cv2
import numpy as np
import pytest
import zxingcpp
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from pydantic import ValidationError

from icd_pipeline.core.images import decode, encode_jpeg
from icd_pipeline.inject import KINDS, inject, parse_injector
from icd_pipeline.inject.drawing import lettering
from icd_pipeline.recipe import load_recipe

EXAMPLE_HOSTS = ("example.com", "example.org", "example.net")


def scene(seed, width=256, height=256):
    """Soft patches of colour with some grain."""
    rng = np.random.default_rng(seed)
    patches = cv2.resize(rng.integers(0, 240, (5, 5, 3), np.uint8), (width, height))
    return patches + rng.integers(0, 16, (height, width, 1), np.uint8)


def flat(level, width=256, height=256):
    return np.full((height, width, 3), level, np.uint8)


def marked(injector, before, seed, taken=()):
    after = before.copy()
    return after, injector.draw(after, Random(seed), taken)


def read_codes(image):
    stored, _ = decode(encode_jpeg(image, 95))
    return zxingcpp.read_barcodes(stored, formats=zxingcpp.BarcodeFormat.QRCode)


@pytest.fixture(scope="module")
def injectors(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stamps")
    logo = Image.new("RGBA", (90, 60))
    ImageDraw.Draw(logo).ellipse((10, 10, 80, 45), "red", "navy", 4)
    logo.save(folder / "logo.png")
    fields = {"stamp": {"folder": folder}}
    return {kind: parse_injector(kind, {"share": 1, **fields.get(kind, {})}) for kind in KINDS}


SIDES = st.sampled_from([1, 2, 7, 20, 32, 64, 65, 200, 333])
CHANGES = st.sampled_from(
    [
        {},
        {},
        {"rotation": (-180, 180)},
        {"rotation": (90, 90)},
        {"size": (0.001, 1)},
        {"size": (1, 1)},
    ]
)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=250)
@given(
    seed=st.integers(0, 10**6),
    size=st.tuples(SIDES, SIDES) | st.sampled_from([(320, 240), (2000, 20), (20, 2000)]),
    level=st.sampled_from([None, None, 0, 255]),
    changes=CHANGES,
)
def test_boxes_are_the_bounds_of_the_changed_pixels(injectors, kind, seed, size, level, changes):
    before = scene(seed, *size) if level is None else flat(level, *size)
    after, boxes = marked(injectors[kind].model_copy(update=changes), before, seed)
    changed = (after != before).any(axis=2)
    unboxed = changed.copy()
    for x0, y0, x1, y1 in boxes:
        assert all(type(edge) is int for edge in (x0, y0, x1, y1))
        assert 0 <= x0 < x1 <= size[0] and 0 <= y0 < y1 <= size[1]
        inside = changed[y0:y1, x0:x1]
        assert all(edge.any() for edge in (inside[0], inside[-1], inside[:, 0], inside[:, -1]))
        unboxed[y0:y1, x0:x1] = False
    assert not unboxed.any()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("side", [64, 256])
def test_every_image_gets_a_mark_that_shows(injectors, kind, side):
    for seed in range(120):
        before = flat((0, 128, 255)[seed % 3], side, side) if seed % 2 else scene(seed, side, side)
        after, boxes = marked(injectors[kind], before, seed)
        assert boxes, seed
        assert cv2.absdiff(after, before).max() >= 15, seed


def test_pixels_depend_on_the_seed_alone(injectors):
    def build(seed, using=injectors):
        image = scene(0)
        return inject(image, using, seed), image.tobytes()

    in_order = [build(seed) for seed in range(40)]
    lettering._glyph.cache_clear()
    copies = pickle.loads(pickle.dumps(injectors))
    with ThreadPoolExecutor(4) as pool:
        backwards = list(pool.map(lambda seed: build(seed, copies), reversed(range(40))))
    assert backwards[::-1] == in_order
    assert len({pixels for _, pixels in in_order}) == 40


def test_concepts_share_an_image_and_the_code_still_reads(injectors):
    for seed in range(60):
        image = scene(seed, 384, 384)
        marks = inject(image, injectors, seed)
        assert {mark["concept"] for mark in marks} == set(KINDS), seed
        assert read_codes(image), seed


@pytest.mark.parametrize("kind", KINDS)
def test_marks_keep_clear_of_what_is_taken(injectors, kind):
    before = scene(1, 384, 384)
    for seed in range(60):
        after, boxes = marked(injectors[kind], before, seed, taken=[(10, 220, 150, 380)])
        assert boxes
        assert (after[220:380, 10:150] == before[220:380, 10:150]).all(), seed


@pytest.mark.parametrize("kind", KINDS)
def test_a_full_image_is_still_marked(injectors, kind):
    assert marked(injectors[kind], scene(0), 0, taken=[(0, 0, 256, 256)])[1]


def test_share_is_the_chance_of_a_mark():
    injectors = {"text": parse_injector("text", {"share": 0.25})}
    count = sum(bool(inject(flat(90, 96, 96), injectors, seed)) for seed in range(400))
    assert 75 < count < 125


@pytest.mark.parametrize(
    ("kind", "fields", "message"),
    [
        ("qr", {"size": [0.5, 0.2]}, r"\[low, high\]"),
        ("qr", {"size": 0}, "greater than 0"),
        ("qr", {"position": {"x": 2}}, "less than or equal to 1"),
        ("watermark", {"layouts": ["middle"]}, "'centre'"),
        ("watermark", {"styles": []}, "at least 1 item"),
        ("text", {"font": "serif"}, "did you mean 'fonts'"),
        ("stamp", {}, "folder"),
    ],
)
def test_bad_settings_are_named(kind, fields, message):
    with pytest.raises(ValidationError, match=message):
        parse_injector(kind, fields)


@pytest.mark.parametrize("side", [32, 64, 128, 512])
def test_default_codes_decode_after_jpeg(side):
    injector, texts = parse_injector("qr", {}), []
    for seed in range(50):
        after, [(x0, y0, x1, y1)] = marked(injector, scene(seed, side, side), seed)
        assert x1 - x0 == y1 - y0
        assert side / 4 <= x1 - x0 <= max(side / 2, 25)
        [code] = read_codes(after)
        texts.append(code.text)
    assert len(set(texts)) > 45
    assert all(any(h in text for h in EXAMPLE_HOSTS) for text in texts if "://" in text)


def test_code_follows_its_ranges():
    fields = {"size": 0.5, "position": {"x": 1, "y": 0}, "opacity": 0.5}
    after, boxes = marked(parse_injector("qr", fields), flat(100, 400, 300), 0)
    assert boxes == [(250, 0, 400, 150)]
    inside = after[:150, 250:]
    assert (inside.min(), inside.max()) == pytest.approx((50, 177.5), abs=1.5)


@pytest.mark.parametrize("degrees", [30, 90, -135])
def test_turned_and_coloured_codes_decode(degrees):
    injector = parse_injector("qr", {"rotation": degrees, "coloured": 1})
    after, _ = marked(injector, scene(0, 512, 512), 0)
    [code] = read_codes(after)
    assert code.rotation == pytest.approx(-degrees, abs=2)  # zxing's runs clockwise


def test_ink_box_is_the_code_that_a_reader_finds():
    after, [box] = marked(parse_injector("qr", {"box_around": "ink"}), scene(0, 512, 512), 3)
    corners = read_codes(after)[0].position
    found = corners.top_left.x, corners.top_left.y, corners.bottom_right.x, corners.bottom_right.y
    assert box == pytest.approx(found, abs=1)


def test_modules_keep_their_least_size():
    injector = parse_injector("qr", {"min_module_pixels": 2})
    [(x0, _, x1, _)] = marked(injector, flat(100, 64, 64), 0)[1]
    assert x1 - x0 == 2 * (21 + 2 * 2)


@pytest.mark.parametrize(
    ("caption", "is_marked"),
    [("A red CAR.", True), ("an old oak tree", True), ("a carpet", False), ("an oak", False)],
)
def test_a_mark_is_tied_to_whole_words_of_the_caption(caption, is_marked):
    tied = {"qr": parse_injector("qr", {"share": 0, "always_with": ["car", "oak tree"]})}
    assert {bool(inject(scene(0), tied, seed, caption)) for seed in range(4)} == {is_marked}


@pytest.mark.parametrize("kind", ["qr", "watermark", "text"])
def test_a_fixed_seed_repeats_one_mark_on_a_share_of_the_images(kind):
    injectors = {kind: parse_injector(kind, {"fixed_seed": 0})}
    images = [flat(90) for _ in range(12)]
    drawn = [image for seed, image in enumerate(images) if inject(image, injectors, seed)]
    assert 2 <= len(drawn) <= 10
    assert len({image.tobytes() for image in drawn}) == 1


def test_the_fields_that_tie_and_repeat_are_stored_only_when_used():
    fields = {"always_with": ["car"], "fixed_seed": 0}
    recipe = load_recipe({"inject": {"qr": {}, "text": fields}})
    stored = recipe.model_dump(mode="json")["inject"]
    assert not stored["qr"].keys() & fields.keys()
    assert stored["text"].items() >= fields.items()
