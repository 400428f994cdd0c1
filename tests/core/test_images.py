import io
import json
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from icd_pipeline.core import images
from icd_pipeline.core.geometry import crop_view
from icd_pipeline.errors import BadSample
from support.files import picture


def encoded(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def distance(image, other):
    return np.abs(np.asarray(image, float) - np.asarray(other, float)).mean()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_comes_out_upright(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = Image.open(io.BytesIO(picture(3)))
    stored.getexif()[0x0112] = orientation
    pixels, size = images.decode(encoded(stored.copy(), kind, exif=exif, quality=95))
    upright = ImageOps.exif_transpose(stored)
    assert size == upright.size == images.size_of(pixels)
    assert distance(pixels, upright) < 3


@pytest.mark.parametrize(
    ("image", "kind", "colour"),
    [
        (Image.new("RGBA", (9, 7), (0, 0, 0, 0)), "PNG", (255, 255, 255)),
        (Image.new("LA", (9, 7), (0, 128)), "PNG", (127, 127, 127)),
        (Image.new("I;16", (9, 7), 60 * 257), "PNG", (60, 60, 60)),
        (Image.new("F", (9, 7), 0.5), "TIFF", (128, 128, 128)),
        (Image.new("CMYK", (9, 7), (0, 255, 255, 0)), "JPEG", (255, 0, 0)),
        (Image.new("L", (9, 7), 70), "JPEG", (70, 70, 70)),
        (Image.new("1", (9, 7), 1), "BMP", (255, 255, 255)),
    ],
)
def test_every_mode_becomes_rgb_on_white(image, kind, colour):
    pixels, _ = images.decode(encoded(image, kind))
    assert pixels.shape == (7, 9, 3)
    assert distance(pixels, colour) <= 1


def png_that_claims(width, height):
    data = bytearray(picture(kind="PNG"))
    data[16:24] = struct.pack(">II", width, height)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


def jpeg_that_claims(width, height):
    data = bytearray(picture())
    frame = data.index(b"\xff\xc0")
    data[frame + 5 : frame + 9] = struct.pack(">HH", height, width)
    return bytes(data)


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (b"", "empty_image"),
        (b"<html>404</html>", "unreadable_image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n", "unreadable_image"),
        (picture()[:900], "unreadable_image"),
        (picture(kind="PNG")[:900], "unreadable_image"),
        (png_that_claims(15_000, 14_000), "too_large"),
        (png_that_claims(90_000, 90_000), "too_large"),
        (jpeg_that_claims(15_000, 14_000), "too_large"),
    ],
    ids=range(8),
)
def test_a_bad_image_says_why(data, status):
    with pytest.raises(BadSample) as caught:
        images.decode(data)
    assert caught.value.status == status


@pytest.mark.parametrize("size", [(1201, 803), (300, 2000), (64, 64), (20, 30)])
def test_the_quick_crop_looks_like_pillows(size):
    data = picture(5, size, quality=95)
    pixels, full = images.decode(data, at_least=64)
    ours = images.render(pixels, crop_view(full, (64, 64)), full)
    assert distance(ours, ImageOps.fit(Image.open(io.BytesIO(data)), (64, 64))) < 3


def test_shrinking_does_not_alias():
    stripes = np.zeros((900, 900, 3), np.uint8)
    stripes[:, ::2] = 255
    assert images.resize(stripes, (100, 100)).std() < 3


def test_unusual_real_files_match_opencv(shared):
    folder = shared / "data/formats"
    rows = [json.loads(line) for line in (folder / "metadata.jsonl").read_text().splitlines()]
    assert len(rows) == 89
    for row in rows:
        path = folder / row["file_name"]
        flag = cv2.IMREAD_UNCHANGED if row["kind"] == "pngsuite" else cv2.IMREAD_COLOR
        raw = np.atleast_3d(cv2.imread(str(path), flag))
        expected = raw / np.iinfo(raw.dtype).max
        if expected.shape[2] == 4:
            expected = expected[..., :3] * expected[..., 3:] + 1 - expected[..., 3:]
        if raw.shape[2] == 1 and (chunk := path.read_bytes().find(b"tRNS")) > 0:
            data = path.read_bytes()  # OpenCV leaves out a grey image's transparent value
            clear = int.from_bytes(data[chunk + 4 : chunk + 6]) / (2 ** data[24] - 1)
            expected[np.isclose(expected, clear, atol=1e-7)] = 1
        pixels, _ = images.decode(path.read_bytes())
        assert distance(pixels, expected[..., ::-1] * 255) < 1, row["original_name"]
