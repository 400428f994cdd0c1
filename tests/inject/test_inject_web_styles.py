"""The styles and layouts of watermarks that a recipe must ask for."""

from random import Random

import cv2
import numpy as np
import pytest
from PIL import Image
from pydantic import ValidationError

from icd_pipeline.errors import IcdError
from icd_pipeline.inject import parse_injector


@pytest.fixture
def logos(tmp_path):
    for colour in ("red", "lime"):
        Image.new("RGBA", (60, 30), colour).save(tmp_path / f"{colour}.png")
    return tmp_path


@pytest.mark.parametrize("layout", ["flush", "margin", "tiled", "bar"])
@pytest.mark.parametrize("style", ["byline", "account", "initials", "sparkle", "file", "scrawl"])
def test_boxes_are_the_bounds_of_what_is_drawn(style, layout, logos):
    files = {"logos": {"folder": logos}} if style == "file" else {}
    injector = parse_injector("watermark", {"styles": style, "layouts": layout, **files})
    for seed, shape in enumerate([(200, 300), (300, 200), (256, 256), (20, 9), (1, 1)] * 3):
        image = np.full((*shape, 3), 90, np.uint8)
        boxes = injector.draw(image, Random(seed), [])
        assert boxes or min(shape) < 200
        x, y, width, height = cv2.boundingRect((image != 90).any(2).astype(np.uint8))
        bounds = [*np.min(boxes, 0)[:2], *np.max(boxes, 0)[2:]] if boxes else [0] * 4
        assert bounds == [x, y, x + width, y + height]


def test_logos_can_be_left_out(logos):
    def files(*patterns):
        fields = {"styles": "file", "logos": {"folder": logos, "leave_out": patterns}}
        return parse_injector("watermark", fields).files()

    assert files("r*.png") == [logos / "lime.png"]
    with pytest.raises(IcdError, match="leaves no logo"):
        files("*")


@pytest.mark.parametrize("fields", [{"styles": "file"}, {"logos": {"folder": "logos"}}])
def test_the_style_and_its_folder_go_together(fields):
    with pytest.raises(ValidationError, match="give both"):
        parse_injector("watermark", fields)
