"""Convert the images that other tools would decode differently, so that the boxes fit."""

import io

from PIL import ExifTags, Image

from icd_pipeline.core import images

_SUFFIXES = {"JPEG": "jpg", "MPO": "jpg", "PNG": "png", "WEBP": "webp", "BMP": "bmp"}
_JPEG_QUALITY = 95


def convert_if_needed(data: bytes) -> tuple[bytes, str]:
    """The image and its suffix: the same bytes, unless tools would disagree about them."""
    if suffix := _suffix_if_plain(data):
        return data, suffix
    pixels, _ = images.decode(data)
    if data.startswith(b"\xff\xd8"):
        return images.encode_jpeg(pixels, _JPEG_QUALITY), "jpg"
    png = io.BytesIO()
    Image.fromarray(pixels).save(png, "PNG", compress_level=1)
    return png.getvalue(), "png"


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
