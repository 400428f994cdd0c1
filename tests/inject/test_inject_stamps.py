from random import Random

import cv2
import numpy as np
import pytest
from PIL import Image

from icd_pipeline.errors import IcdError
from icd_pipeline.inject import inject, parse_injector

BAR = np.s_[30:50, 10:50]  # 40 × 20, with a wide transparent margin


def bar(inside, outside, dtype=np.uint8):
    pixels = np.full((80, 80, *np.shape(outside)), outside, dtype)
    pixels[BAR] = inside
    return pixels


def save_palette(path):
    picture = Image.fromarray(bar(1, 0))
    picture.putpalette([255, 0, 255, 200, 200, 200])
    picture.save(path, transparency=0)


SAVERS = {
    "RGBA": lambda path: Image.fromarray(bar((200, 200, 200, 255), (255, 0, 255, 0))).save(path),
    "grey and alpha": lambda path: Image.fromarray(bar((200, 255), (0, 0))).save(path),
    "palette": save_palette,
    "colour key": lambda path: Image.fromarray(bar(200, (1, 2, 3))).save(
        path, transparency=(1, 2, 3)
    ),
    "16-bit RGBA": lambda path: cv2.imwrite(
        str(path), bar((51400,) * 3 + (65535,), (0,) * 4, np.uint16)
    ),
    "16-bit grey": lambda path: Image.fromarray(bar(51400, 7, np.uint16)).save(
        path, transparency=7
    ),
    "opaque": lambda path: Image.new("RGB", (40, 20), (200, 200, 200)).save(path),
}


def stamped(folder, level=20, seed=0, **fields):
    fields = {"size": 0.5, "opacity": 1, "position": {"x": 0, "y": 1}} | fields
    image = np.full((200, 300, 3), level, np.uint8)
    return image, parse_injector("logo", {"folder": folder, **fields}).draw(image, Random(seed), [])


@pytest.mark.parametrize("mode", SAVERS)
def test_every_kind_of_png_gives_the_same_stamp(tmp_path, mode):
    SAVERS[mode](tmp_path / "logo.png")
    image, boxes = stamped(tmp_path)
    assert boxes == [(0, 150, 100, 200)]
    assert (image[150:, :100] == 200).all()


def test_rotation_and_opacity(tmp_path):
    SAVERS["RGBA"](tmp_path / "logo.png")
    image, boxes = stamped(tmp_path, rotation=90, opacity=0.5)
    assert boxes == [(0, 100, 50, 200)]
    assert image[150, 25, 0] == pytest.approx(110, abs=1)


def test_hidden_colour_leaves_no_fringe(tmp_path):
    disc = cv2.circle(np.zeros((301, 301, 4), np.uint8), (150, 150), 140, (255,) * 4, -1)
    Image.fromarray(disc).save(tmp_path / "disc.png")
    image, boxes = stamped(tmp_path, level=200, rotation=20)
    assert boxes and image.min() == 200


def test_white_on_white_is_no_stamp(tmp_path):
    Image.new("RGB", (9, 9), "white").save(tmp_path / "white.png")
    image, boxes = stamped(tmp_path, level=253)
    assert boxes == [] and (image == 253).all()


def test_litter_is_passed_over_and_other_pictures_are_reported(tmp_path, caplog):
    for folder in ("dark.png", "__MACOSX"):
        (tmp_path / folder).mkdir()
    for name in ("A.PNG", "dark.png/b.png", "__MACOSX/c.png", "photo.jpg"):
        Image.new("RGB", (9, 9), "red").save(tmp_path / name)
    for name in ("._A.PNG", ".DS_Store", "Thumbs.db"):
        (tmp_path / name).write_bytes(b"junk")
    injector = parse_injector("our logo", {"folder": tmp_path, "share": 1})
    settings = injector.model_dump()
    assert injector.files() == [tmp_path / "A.PNG", tmp_path / "dark.png/b.png"]
    assert "photo.jpg" in caplog.text
    assert injector.model_dump() == settings
    [mark] = inject(np.zeros((64, 64, 3), np.uint8), {"our logo": injector}, 0)
    assert mark["concept"] == "our logo"


def test_every_stamp_is_used_and_an_edited_one_is_read_again(tmp_path):
    for level in (100, 150):
        Image.new("L", (9, 9), level).save(tmp_path / f"{level}.png")
    assert {stamped(tmp_path, seed=seed)[0].max() for seed in range(12)} == {100, 150}
    Image.new("L", (19, 19), 250).save(tmp_path / "150.png")
    assert {stamped(tmp_path, seed=seed)[0].max() for seed in range(12)} == {100, 250}


def cut_short(path):
    Image.effect_noise((64, 64), 50).save(path)
    path.write_bytes(path.read_bytes()[:900])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: None, "holds no PNG"),
        (lambda path: path.parent.rmdir(), "does not exist"),
        (lambda path: path.write_bytes(b""), "cannot read the stamp .*logo.png"),
        (cut_short, "cannot read the stamp .*logo.png"),
        (lambda path: Image.new("RGBA", (9, 9)).save(path), "logo.png is wholly transparent"),
    ],
)
def test_a_bad_folder_is_a_clear_error(tmp_path, spoil, message):
    spoil(tmp_path / "logo.png")
    with pytest.raises(IcdError, match=message):
        parse_injector("logo", {"folder": tmp_path}).files()
