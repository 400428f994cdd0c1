"""The images that cleaning makes: crops in the source's own format, and loss masks."""

import io
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, JpegImagePlugin

from icd_pipeline.core import images
from icd_pipeline.core.geometry import PixelBox, Size, View
from icd_pipeline.data.clean.verdicts import Verdict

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
    """The verdict's window, upright. `data` may be another picture of the image, of any size."""
    out = io.BytesIO()
    try:
        with Image.open(io.BytesIO(data)) as image:
            kind = "JPEG" if image.format == "MPO" else image.format
            upright = ImageOps.exif_transpose(image)
            window = upright.crop(_scaled_window(verdict, upright.size))
            window.save(out, kind, **_save_options(image, upright, data))
    except Exception:  # junk for EXIF, or a kind that Pillow reads and cannot write
        pixels, size = images.decode(data)
        left, top, right, bottom = box = _scaled_window(verdict, size)
        pixels = images.render(pixels, View(box, (right - left, bottom - top)))
        if data.startswith(b"\xff\xd8"):
            return images.encode_jpeg(pixels, _QUALITY)
        out = io.BytesIO()
        Image.fromarray(pixels).save(out, "PNG")
    return out.getvalue()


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
        if (mask.width > mask.height) != (verdict.size[0] > verdict.size[1]) and orientation > 4:
            mask = mask.transpose(_AS_STORED[{6: 8, 8: 6}.get(orientation, orientation)])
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
    try:
        with Image.open(io.BytesIO(data)) as image:
            if image.format == "TIFF":  # Pillow turns it on loading, so every trainer does
                return 1
            # Looking for a PNG's EXIF decodes the whole image.
            if image.format == "PNG" and not (b"eXIf" in data or b"Orientation" in data):
                return 1
            orientation = image.getexif().get(ExifTags.Base.Orientation)
            return orientation if orientation in _AS_STORED else 1
    except Exception:  # junk for EXIF, which decoding passes over as well
        return 1
