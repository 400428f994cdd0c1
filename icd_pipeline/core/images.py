"""Encoded bytes to upright RGB pixels and back."""

import contextlib
import io
import warnings

import cv2
import numpy as np
import simplejpeg
from PIL import ExifTags, Image, UnidentifiedImageError

from icd_pipeline.core.geometry import Size, View, ceil_div, scaled_size
from icd_pipeline.errors import BadSample
from icd_pipeline.records import Pixels

MAX_PIXELS = 200_000_000
MAX_JPEG_SIDE = 65_500
# Pillow's own, lower limit would refuse images that we promise to read; ours replaces it.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
# What Pillow warns of is either mended here or becomes the reason for a skip.
warnings.filterwarnings("ignore", module=r"PIL\.")

# Not every format that Pillow knows: some, such as EPS, start another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "AVIF", "BMP", "TIFF", "JPEG2000", "PPM", "ICO", "QOI")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def decode(data: bytes, at_least: int = 0) -> tuple[Pixels, Size]:
    """The first frame, upright, with transparency on white; and the upright image's full size.

    With `at_least`, a large JPEG may come out smaller, but with no side below that.
    """
    if not data:
        raise BadSample("empty_image", "the image has no bytes")
    if size := plain_jpeg_size(data):
        with contextlib.suppress(ValueError):  # Pillow forgives more, and names the fault
            return _decode_jpeg(data, size, at_least), size
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            return from_pil(image, at_least)
    except BadSample:
        raise
    except Image.DecompressionBombError as error:
        raise BadSample("too_large", str(error)) from error
    except UnidentifiedImageError as error:
        raise BadSample("unreadable_image", f"not a known image format: {data[:16]!r}") from error
    except Exception as error:  # Pillow's plug-ins raise nearly anything on damaged bytes
        raise BadSample("unreadable_image", str(error)) from error


def plain_jpeg_size(data: bytes) -> Size | None:
    """The size of a JPEG that any decoder gets right: whole, upright, not CMYK, not too large."""
    if not (data.startswith(b"\xff\xd8") and data.endswith(b"\xff\xd9")):
        return None
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
        if b"\xff\xe1" in data:  # the segment of EXIF and XMP, either of which may turn it
            with Image.open(io.BytesIO(data), formats=["JPEG"]) as image:
                if _exif_transpose(image) is not None:
                    return None
    except Exception:  # `decode` will say what is wrong with it
        return None
    plain = colours not in ("CMYK", "YCCK") and width * height <= MAX_PIXELS
    return (width, height) if plain else None


def _exif_transpose(image: Image.Image) -> Image.Transpose | None:
    try:
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # a sound picture with junk for EXIF is still a picture
        return None


def _check_size(size: Size) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise BadSample(
            "too_large", f"{size[0]}×{size[1]} is over {MAX_PIXELS // 10**6} megapixels"
        )


def _decode_jpeg(data: bytes, size: Size, at_least: int) -> Pixels:
    # libjpeg's other ratios, such as 3/4, decode more slowly than the whole image.
    shrink = next((factor for factor in (8, 4, 2) if 0 < at_least <= min(size) // factor), 1)
    return simplejpeg.decode_jpeg(
        data, min_width=ceil_div(size[0], shrink), min_height=ceil_div(size[1], shrink)
    )


def from_pil(image: Image.Image, at_least: int = 0) -> tuple[Pixels, Size]:
    """`decode` for an image that Pillow has opened."""
    size = image.size
    _check_size(size)
    if at_least and image.format in ("JPEG", "MPO"):
        image.draft(None, (at_least, at_least))
    image.load()  # before asking for the orientation, which loading a TIFF applies and removes
    transpose = _exif_transpose(image)
    image = _to_rgb(image)
    if transpose is not None:
        image = image.transpose(transpose)
        if transpose.name in ("TRANSPOSE", "TRANSVERSE", "ROTATE_90", "ROTATE_270"):
            size = size[1], size[0]
    return np.array(image), size


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # `convert` would clip these, not scale them
        values = np.asarray(image)
        white = 65535
        if image.mode == "F":
            white = 1 if values.max() <= 1 else 255
        grey = (np.clip(values * np.float32(255 / white), 0, 255) + 0.5).astype(np.uint8)
        if "transparency" in image.info:
            grey[values == image.info["transparency"]] = 255
        image = Image.fromarray(grey)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def size_of(pixels: Pixels) -> Size:
    return pixels.shape[1], pixels.shape[0]


def resize(pixels: Pixels, size: Size) -> Pixels:
    """Bilinear, after halving as often as needed so that no pixel is passed over."""
    image: np.ndarray = pixels
    while image.shape[1] >= 2 * size[0] or image.shape[0] >= 2 * size[1]:
        half = max(image.shape[1] // 2, size[0]), max(image.shape[0] // 2, size[1])
        image = cv2.resize(image, half, interpolation=cv2.INTER_LINEAR)
    if size_of(image) != size:
        image = cv2.resize(image, size, interpolation=cv2.INTER_LINEAR)
    return np.ascontiguousarray(image)


def rescale(pixels: Pixels, scale: float) -> Pixels:
    """The image `scale` times as large, with its shape kept."""
    return resize(pixels, scaled_size(size_of(pixels), scale))


def shrink_to(pixels: Pixels, side: int) -> Pixels:
    """The image with its shape kept, and no side longer than `side`."""
    return rescale(pixels, min(1, side / max(size_of(pixels))))


def render(pixels: Pixels, view: View, full: Size | None = None) -> Pixels:
    """The view's pixels. `full` is the size that its window refers to, if `decode` shrank it."""
    scale_x, scale_y = np.divide(size_of(pixels), full or size_of(pixels))
    x0, y0, x1, y1 = view.window
    rows = slice(round(y0 * scale_y), round(y1 * scale_y))
    window = pixels[rows, round(x0 * scale_x) : round(x1 * scale_x)]
    return resize(window[:, ::-1] if view.flip else window, view.size)


def encode_jpeg(pixels: Pixels, quality: int) -> bytes:
    if max(size_of(pixels)) > MAX_JPEG_SIDE:
        raise BadSample("too_large", f"a JPEG's side is at most {MAX_JPEG_SIDE} pixels")
    return simplejpeg.encode_jpeg(pixels, quality, colorsubsampling="420", fastdct=False)
