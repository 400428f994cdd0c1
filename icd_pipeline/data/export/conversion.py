"""Convert the images that other tools would decode differently, so that the boxes fit."""

import io
from typing import NamedTuple

from PIL import ExifTags, Image

from icd_pipeline.core import images
from icd_pipeline.core.image_metadata import without_location

_SUFFIXES = {"JPEG": "jpg", "MPO": "jpg", "PNG": "png", "WEBP": "webp", "BMP": "bmp"}
_JPEG_QUALITY = 95


class Exported(NamedTuple):
    image: bytes
    suffix: str
    converted: bool


def convert_if_needed(data: bytes) -> Exported:
    """The same coded pixels, unless tools would disagree about them; never where it was taken."""
    if suffix := _suffix_if_plain(data):
        return Exported(without_location(data), suffix, converted=False)
    pixels, _ = images.decode(data, forgiving=True)
    if data.startswith(b"\xff\xd8"):
        return Exported(images.encode_jpeg(pixels, _JPEG_QUALITY), "jpg", converted=True)
    png = io.BytesIO()
    Image.fromarray(pixels).save(png, "PNG", compress_level=1)
    return Exported(png.getvalue(), "png", converted=True)


def _suffix_if_plain(data: bytes) -> str | None:
    """Some tools apply an orientation and some do not; most drop alpha and clip 16-bit grey."""
    try:
        with Image.open(io.BytesIO(data), formats=("JPEG", "PNG", "WEBP", "BMP")) as image:
            plain = (
                image.mode in ("RGB", "L", "P", "1", "RGBA", "LA")
                and (image.format == "MPO" or not getattr(image, "is_animated", False))
                and image.getexif().get(ExifTags.Base.Orientation, 1) == 1
                and not (image.has_transparency_data and _has_transparent_pixel(image))
            )
            return _SUFFIXES[image.format or ""] if plain else None
    except Exception:  # another format, or EXIF that would make the tool's Pillow raise as well
        return None


def _has_transparent_pixel(image: Image.Image) -> bool:
    return image.convert("RGBA").getchannel("A").getextrema()[0] != 255
