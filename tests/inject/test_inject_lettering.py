"""Fonts, watermarks and text."""

from importlib.resources import files
from random import Random
from typing import get_args

import cv2
import numpy as np
import pytest
from fontTools.ttLib import TTFont
from PIL import Image, ImageDraw

from icd_pipeline.inject import fonts, parse_injector
from icd_pipeline.inject.drawing.lettering import set_line
from icd_pipeline.inject.text import prose
from icd_pipeline.inject.text.blocks import Backing, TextStyle
from icd_pipeline.inject.watermark import emblems, names
from icd_pipeline.inject.watermark.designs import Style
from icd_pipeline.inject.watermark.finishes import Finish
from icd_pipeline.inject.watermark.layouts import Layout

FACES = [face for faces in fonts.FACES.values() for face in faces]


def drawn(kind, fields, count=30, level=110, side=256):
    """Pairs of a flat image with a mark on it, and its boxes."""
    alone = {"second_mark" if kind == "watermark" else "second_block": 0}
    injector = parse_injector(kind, alone | fields)
    for seed in range(count):
        image = np.full((side, side, 3), level, np.uint8)
        yield image, injector.draw(image, Random(seed), [])


def trimmed(mask):
    x, y, width, height = cv2.boundingRect(mask)
    return mask[y : y + height, x : x + width]


def test_no_face_lacks_a_character_that_we_write():
    rng, written = Random(0), "®™·" + "".join(names.TAGLINES + prose.SHORT_WORDS)
    for _ in range(3000):
        owner = names.brand(rng)
        written += "".join(owner) + names.handle(rng) + names.credit(rng, owner)
        written += prose.headline(rng) + prose.label(rng) + prose.translated("a b c d", rng)
    characters = set(written + written.upper() + prose.sentence(rng) + "'?!,")
    paths = {face: str(files(face.package) / face.file) for face in [*FACES, fonts.CJK]}
    known = {path: TTFont(path, lazy=True).getBestCmap() for path in set(paths.values())}
    for face in FACES:
        missing = [c for c in characters if ord(c) not in known[paths[fonts.face_with(c, face)]]]
        assert not missing, face


def test_every_icon_exists():
    shapes = {emblems.icon(name, 32).tobytes() for name in emblems._LOGO_ICONS}
    assert len(shapes) == len(emblems._LOGO_ICONS)


@pytest.mark.parametrize("face", [fonts.PLAIN, fonts.POSTER, fonts.FACES["script"][2]])
def test_lines_match_pillows(face):
    reference = Image.new("L", (700, 160))
    draw, font, pen = ImageDraw.Draw(reference), fonts.load_font(face, 64), 30
    for character in "jiffy Quartz 19":  # one by one, since we do not kern
        draw.text((pen, 100), character, 255, font, "ls")
        pen += round(font.getlength(character))
    expected, ours = trimmed(np.array(reference)), set_line(("jiffy Quartz 19", face), em=64).mask
    assert cv2.absdiff(trimmed(ours), expected).mean() < 0.5


@pytest.mark.parametrize("layout", get_args(Layout))
@pytest.mark.parametrize("style", get_args(Style))
def test_watermarks_lie_where_their_layout_says(style, layout, tmp_path):
    fields = {"styles": style, "layouts": layout}
    if style == "file":
        Image.new("RGBA", (60, 24), "red").save(tmp_path / "logo.png")
        fields["logos"] = {"folder": tmp_path}
    for _, boxes in drawn("watermark", fields, count=12):
        x0, y0, x1, y1 = boxes[0]
        across, down = min(x0, 256 - x1), min(y0, 256 - y1)
        assert (len(boxes) > 1) == (layout == "tiled")
        match layout:
            case "corner":
                assert max(across, down) < 26
            case "edge":
                assert min(across, down) < 26
            case "centre":
                assert (x0 + x1) / 2 == pytest.approx(128, abs=16)
            case "bar":
                assert max(x1 - x0, y1 - y0) == 256 and across == down == 0


def test_each_finish_looks_different():
    fields = {"styles": "wordmark", "layouts": "centre", "colours": "white"}
    images = [next(drawn("watermark", fields | {"finishes": f}))[0] for f in get_args(Finish)]
    assert len({image.tobytes() for image in images}) == len(images)


@pytest.mark.parametrize("opacity", [0.2, 0.6, 1])
def test_watermark_opacity_is_the_recipes(opacity):
    fields = {"opacity": opacity, "colours": "white", "finishes": "plain", "fonts": "heavy"}
    for image, _ in drawn("watermark", fields | {"size": 0.15, "layouts": "centre"}, 10, level=0):
        assert image.max() == pytest.approx(255 * opacity, abs=3)


def test_default_watermarks_run_from_faint_to_opaque_and_tiny_to_large():
    marks = list(drawn("watermark", {}, count=200, level=0, side=512))
    strengths = [image.max() for image, _ in marks]
    heights = [boxes[0][3] - boxes[0][1] for _, boxes in marks]
    assert min(strengths) < 50 and max(strengths) == 255
    assert min(heights) < 10 and max(heights) > 150


def test_white_on_white_is_no_watermark():
    fields = {"colours": "white", "finishes": "plain", "layouts": ["corner", "tiled"]}
    for image, boxes in drawn("watermark", fields, count=10, level=252):
        assert boxes == [] and (image == 252).all()


@pytest.mark.parametrize("kind", ["watermark", "text"])
@pytest.mark.parametrize("side", [32, 64])
def test_tiny_images_can_have_large_bold_marks(kind, side):
    fields = {"size": [0.35, 0.45], "fonts": "heavy"}
    if kind == "watermark":
        fields |= {"opacity": 1, "styles": "wordmark", "layouts": ["corner", "centre"]}
    for _, boxes in drawn(kind, fields, side=side):
        x0, y0, x1, y1 = boxes[0]
        assert (x1 - x0) * (y1 - y0) > 0.04 * side**2


@pytest.mark.parametrize("backing", get_args(Backing))
@pytest.mark.parametrize("style", get_args(TextStyle))
@pytest.mark.parametrize("level", [0, 128, 255])
def test_text_stands_out_from_its_surroundings(style, backing, level):
    fields = {"styles": style, "backings": backing, "box_around": "ink"}
    for image, boxes in drawn("text", fields, count=4, level=level):
        assert boxes
        for x0, y0, x1, y1 in boxes:
            assert np.ptp(cv2.cvtColor(image[y0:y1, x0:x1], cv2.COLOR_RGB2GRAY)) >= 60


@pytest.mark.parametrize(("step", "outlined"), [(0, False), (42, True)])
def test_bare_text_gets_an_outline_only_where_no_colour_would_do(step, outlined):
    stripes = np.broadcast_to((np.arange(256) % 7 * step)[:, None], (256, 256, 3)).astype(np.uint8)
    fields = {"backings": "none", "styles": "label", "fonts": "heavy", "size": 0.1, "rotation": 0}
    for seed in range(10):
        whole, letters = (
            parse_injector("text", fields | {"box_around": around}).draw(
                stripes.copy(), Random(seed), []
            )[0]
            for around in ("all", "ink")
        )
        assert (whole != letters) == outlined


def test_a_paragraph_has_a_box_for_each_line():
    fields = {"styles": "paragraph", "backings": "none", "fonts": "sans", "size": 0.06}
    for image, boxes in drawn("text", fields, count=15):
        inked = (image != 110).any(axis=(1, 2))
        lines = np.count_nonzero(np.diff(inked.astype(int), prepend=0) == 1)
        assert len(boxes) == lines > 1


def test_a_rotation_without_zero_turns_every_line():
    fields = {"styles": "subtitle", "rotation": 90}
    for _, boxes in drawn("text", fields, count=10):
        x0, y0, x1, y1 = boxes[0]
        assert y1 - y0 > 2 * (x1 - x0)
