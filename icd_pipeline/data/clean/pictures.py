"""The images that cleaning makes: crops in the source's own format, and loss masks."""

import io
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, JpegImagePlugin

from icd_pipeline.core import images
from icd_pipeline.core.geometry import PixelBox, Size, View
from icd_pipeline.core.image_formats import open_image
from icd_pipeline.data.clean.verdicts import Verdict
from icd_pipeline.errors import BadSample

_QUALITY = 95
# What turns an upright image back into the stored one, by EXIF orientation.
_AS_STORED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def crop(data: bytes, verdict: Verdict) -> bytes:
    """The verdict's window, upright, and scaled to this picture's size."""
    out = io.BytesIO()
    try:
        with open_image(data) as image:
            kind = "JPEG" if image.format == "MPO" else image.format
            upright = ImageOps.exif_transpose(image)
            window = upright.crop(_scaled_window(verdict, upright.size))
            window.save(out, kind, **_save_options(image, upright, data))
    except Exception:  # junk for EXIF, or a kind that Pillow reads and cannot write
        pixels, size = images.decode(data, forgiving=True)
        left, top, right, bottom = box = _scaled_window(verdict, size)
        pixels = images.render(pixels, View(box, (right - left, bottom - top)))
        if data.startswith(b"\xff\xd8"):
            return images.encode_jpeg(pixels, _QUALITY)
        out = io.BytesIO()
        Image.fromarray(pixels).save(out, "PNG")
    return out.getvalue()


def crop_alike(data: bytes, verdict: Verdict) -> bytes:
    """`crop` for a mask or a depth map. What is no picture of the image's shape stays as it is."""
    try:
        width, height = images.decode(data, at_least=1)[1]
    except BadSample:
        return data
    is_alike = math.isclose(width / height, verdict.size[0] / verdict.size[1], rel_tol=0.05)
    return crop(data, verdict) if is_alike else data


def _scaled_window(verdict: Verdict, size: Size) -> PixelBox:
    scales = np.divide(size * 2, verdict.size * 2)
    left, top, right, bottom = (round(edge) for edge in np.array(verdict.window) * scales)
    return left, top, max(right, left + 1), max(bottom, top + 1)


def _save_options(image: Image.Image, upright: Image.Image, data: bytes) -> dict[str, Any]:
    options = {"icc_profile": image.info.get("icc_profile")}
    if image.format != "TIFF" and (exif := upright.getexif()):
        options["exif"] = exif.tobytes()  # without its thumbnail, which would show the mark
    if image.format in ("JPEG", "MPO"):
        options["subsampling"] = JpegImagePlugin.get_sampling(image)
    if image.format == "WEBP":
        options["lossless"] = b"VP8 " not in data[:4096]
    if image.format not in ("PNG", "TIFF"):
        options["quality"] = _QUALITY
    return options


def loss_mask(image: bytes, verdict: Verdict, existing: bytes | None = None) -> bytes:
    """A white PNG, black under the marks and wherever the user's `existing` mask is.

    It is stored as the image is, with the same EXIF orientation: kohya ignores that, and other
    trainers apply it to both.
    """
    orientation = _orientation(image)
    if not (verdict.hidden or existing):
        return _white(verdict.size, orientation)
    mask = Image.new("L", verdict.size, 255)
    if existing:
        mask = Image.fromarray(images.decode(existing)[0]).convert("L")
        is_sideways = (mask.width > mask.height) != (verdict.size[0] > verdict.size[1])
        if is_sideways and orientation > 4:  # it was drawn on the image as that is stored
            mask.getexif()[ExifTags.Base.Orientation] = orientation
            mask = ImageOps.exif_transpose(mask)
        mask = mask.resize(verdict.size)
    return _encode(mask, verdict.hidden, orientation)


@lru_cache(maxsize=256)
def _white(size: Size, orientation: int) -> bytes:
    return _encode(Image.new("L", size, 255), (), orientation)


def _encode(mask: Image.Image, hidden: Sequence[PixelBox], orientation: int) -> bytes:
    for box in hidden:
        mask.paste(0, box)
    out, exif = io.BytesIO(), Image.Exif()
    if orientation in _AS_STORED:
        mask = mask.transpose(_AS_STORED[orientation])
        exif[ExifTags.Base.Orientation] = orientation
    mask.save(out, "PNG", compress_level=3, exif=exif or None)
    return out.getvalue()


def _orientation(data: bytes) -> int:
    if data.startswith(b"\x89PNG") and not (b"eXIf" in data or b"Orientation" in data):
        return 1  # opening it would decode it
    try:
        with open_image(data) as image:
            orientation = image.getexif().get(ExifTags.Base.Orientation)
            # Pillow turns a TIFF as it loads it, so every trainer does.
            return orientation if orientation in _AS_STORED and image.format != "TIFF" else 1
    except Exception:  # junk for EXIF, which decoding passes over as well
        return 1
