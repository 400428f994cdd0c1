import base64
import io
import struct
import zlib

import cv2
import numpy as np
import pylibjxl
import pytest
from PIL import Image, ImageCms

from icd_pipeline.core import images
from icd_pipeline.errors import BadSample
from support.files import picture

# 64 × 32, red on the left and blue on the right, to be turned a quarter clockwise.
HEIC = base64.b64decode(
    "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAchtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAA"
    "AAAAAAAAADRpbG9jAAAAAERAAAIAAQAAAAAB7AABAAAAAAAAAGEAAgAAAAACTQABAAAAAAAAACQAAAA4aWluZgAAAAAA"
    "AgAAABVpbmZlAgAAAAABAABodmMxAAAAABVpbmZlAgAAAQACAABFeGlmAAAAAA5waXRtAAAAAAABAAABB2lwcnAAAADm"
    "aXBjbwAAAHZodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEAGEABDAH//wNwAAADAJAAAAMAAAMAHroCQGEAAQAq"
    "QgEBA3AAAAMAkAAAAwAAAwAeoCCBBZbq5Ka5uAhoMCAAAAMDIAAAAwAhYgABAAZEAcFzwIkAAAATY29scm5jbHgAAQAN"
    "AAaAAAAAFGlzcGUAAAAAAAAAQAAAAEAAAAAoY2xhcAAAAEAAAAABAAAAIAAAAAEAAAAAAAAAAv///+AAAAACAAAAEHBp"
    "eGkAAAAAAwgICAAAAAlpcm90AwAAABlpcG1hAAAAAAAAAAEAAQaBAgMFhIYAAAAaaXJlZgAAAAAAAAAOY2RzYwACAAEA"
    "AQAAAI1tZGF0AAAAXSgBrxOA9SeBP//gpUf/utZ4fg8NMT/+88Yj+gax/+L1d24DHYsoDCeJRFN4ju5YyxTWGlKz3AqV"
    "o6vSar2TaFL+E2j/4CPCeB8gQ94nsb48Udt6v1rvqjKULjKHbgAAAAZFeGlmAABNTQAqAAAACAABARIAAwAAAAEABgAA"
    "AAAAAA=="
)
# Flat (100, 190, 90), which names Display P3 by its number and has no ICC profile.
HEIC_P3 = base64.b64decode(
    "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAX1tZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAA"
    "AAAAAAAAACJpbG9jAAAAAERAAAEAAQAAAAABoQABAAAAAAAAAB0AAAAjaWluZgAAAAAAAQAAABVpbmZlAgAAAAABAABo"
    "dmMxAAAAAA5waXRtAAAAAAABAAAA/WlwcnAAAADdaXBjbwAAAHZodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEA"
    "GEABDAH//wNwAAADAJAAAAMAAAMAHroCQGEAAQAqQgEBA3AAAAMAkAAAAwAAAwAeoCCBBZbq5Ka5uGBoMCAAAAMDIAAA"
    "AwAhYgABAAZEAcFzwIkAAAATY29scm5jbHgADAANAAaAAAAAFGlzcGUAAAAAAAAAQAAAAEAAAAAoY2xhcAAAAEAAAAAB"
    "AAAAIAAAAAEAAAAAAAAAAv///+AAAAACAAAAEHBpeGkAAAAAAwgICAAAABhpcG1hAAAAAAAAAAEAAQWBAgMFhAAAACVt"
    "ZGF0AAAAGSgBrxOA+BDhp3/4OqP/4rtX/Z8e/OikM+A="
)
GREEN = np.full((32, 64, 3), (100, 190, 90), np.uint8)
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
# With the names of the red and green primaries swapped, the right colour needs no reference.
SWAPPED = SRGB.replace(b"rXYZ", b"????").replace(b"gXYZ", b"rXYZ").replace(b"????", b"gXYZ")


def encoded(pixels, kind, **options):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, kind, **options)
    return buffer.getvalue()


def colour(data, at=(9, 9)):
    return pytest.approx(images.decode(data)[0][at].tolist(), abs=4)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize(
    ("profile", "expected"),
    [(SWAPPED, [190, 100, 90]), (SRGB, [100, 190, 90]), (b"junk", [100, 190, 90])],
    ids=["swapped", "sRGB", "junk"],
)
def test_a_colour_profile_is_applied(kind, profile, expected):
    data = encoded(GREEN, kind, icc_profile=profile)
    assert colour(data) == expected
    assert bool(images.plain_jpeg_size(data)) == (kind == "JPEG" and profile != SWAPPED)


def test_the_formats_of_phones():
    assert images.decode(HEIC)[1] == (32, 64)
    assert colour(HEIC) == [200, 30, 30]
    assert colour(HEIC, (55, 9)) == [30, 30, 200]
    assert colour(HEIC_P3) == [57, 193, 74]
    assert colour(pylibjxl.encode(GREEN)) == [100, 190, 90]
    assert colour(pylibjxl.encode(GREEN, icc=SWAPPED, lossless=True)) == [190, 100, 90]
    for data in (HEIC, pylibjxl.encode(GREEN)):
        with pytest.raises(BadSample, match="unreadable_image"):
            images.decode(data[:-25])


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("kind", "white"),
    [("u2", 255), ("u2", 1023), ("u2", 4095), ("u2", 65535), ("f4", 1), ("f4", 65535), ("f8", 1)],
)
def test_a_deep_tiff_spans_black_to_white(kind, white, channels):
    ramp = np.linspace(0, 1, 64)[None, :, None].repeat(16, 0).repeat(channels, 2)
    tiff = cv2.imencode(".tiff", (ramp * white).astype(kind), [cv2.IMWRITE_TIFF_COMPRESSION, 1])[1]
    assert np.abs(images.decode(tiff.tobytes())[0] - ramp * 255).max() < 2


def chunk(kind, data, error=0):
    checksum = struct.pack(">I", zlib.crc32(kind + data) ^ error)
    return struct.pack(">I", len(data)) + kind + data + checksum


@pytest.mark.parametrize(
    "extra",
    [
        chunk(b"zTXt", b"XML\0\0" + zlib.compress(b"x" * 2_000_000)),
        chunk(b"tEXt", b"a\0b", error=1),
        chunk(b"pHYs", b"\0"),
        chunk(b"iCCP", b"p\0\0not deflated"),
    ],
    ids=["large text", "bad checksum", "short chunk", "bad profile"],
)
def test_a_png_that_browsers_show_is_read(extra):
    png = encoded(GREEN, "PNG")
    assert colour(png[:33] + extra + png[33:]) == [100, 190, 90]
    assert colour(png[:-12] + extra) == [100, 190, 90]


@pytest.mark.parametrize("turned", [False, True])
def test_a_jpeg_that_has_lost_data_is_refused_and_an_untidy_one_is_not(turned):
    exif = Image.Exif()
    exif[0x0112] = 6 if turned else 1
    whole = picture(size=(256, 256), exif=exif)
    half = len(whole) // 2
    tables = whole.index(b"\xff\xdb")
    untidy = whole[:tables] + b"junk" + whole[tables:]
    for sound in (untidy, whole + b"trailer", whole + bytes(4096)):
        assert np.array_equal(images.decode(sound)[0], images.decode(whole)[0])
    cut = whole[:half] + b"\xff\xd9"
    for lost in (cut, untidy[:half] + b"\xff\xd9", whole[:half] + bytes(10 * half)):
        with pytest.raises(BadSample, match="unreadable_image"):
            images.decode(lost)
    assert images.decode(cut, forgiving=True)[1] == (256, 256)
