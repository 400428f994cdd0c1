"""Encoded bytes to upright RGB pixels and back."""

import io
import re
import warnings

import cv2
import numpy as np
import simplejpeg
from PIL import ExifTags, Image, UnidentifiedImageError

from icd_pipeline.core.colours import srgb_transform, to_srgb
from icd_pipeline.core.geometry import Size, View, ceil_div, scaled_size
from icd_pipeline.core.image_formats import MAX_PIXELS, check_size, open_image
from icd_pipeline.errors import BadSample
from icd_pipeline.records import Pixels

MAX_JPEG_SIDE = 65_500
MIN_SIDE = 8  # of an image that may be enlarged
# What Pillow warns of is either mended here or becomes the reason for a skip.
warnings.filterwarnings("ignore", module=r"PIL\.")

# libjpeg's words for data that is lost, which it replaces with grey or with noise.
_LOST_DATA = re.compile(
    "premature end of data segment|bad (Huffman|arithmetic) code|instead of RST"
)
_FILLER_GREY = 128
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def decode(data: bytes, at_least: int = 0, forgiving: bool = False) -> tuple[Pixels, Size]:
    """The first frame, upright, in sRGB, on white; and the upright image's full size.

    With `at_least`, a large JPEG may come out smaller, but with no side below that. `forgiving`
    is for images that a dataset holds already: a JPEG that has lost data is then decoded too.
    """
    if not data:
        raise BadSample("empty_image", "the image has no bytes")
    try:
        if size := plain_jpeg_size(data):
            return _jpeg_pixels(data, size, at_least, forgiving), size
        with open_image(data) as image:
            if image.format not in ("JPEG", "MPO"):
                return from_pil(image)
            check_size(image.size)
            return _from_jpeg(image, data, at_least, forgiving)
    except BadSample:
        raise
    except Image.DecompressionBombError as error:
        raise BadSample("too_large", str(error)) from error
    except UnidentifiedImageError as error:
        raise BadSample("unreadable_image", f"not a known image format: {data[:16]!r}") from error
    except Exception as error:  # Pillow's plug-ins raise nearly anything on damaged bytes
        raise BadSample("unreadable_image", str(error)) from error


def plain_jpeg_size(data: bytes) -> Size | None:
    """The size of a JPEG that any decoder gets right: whole, upright, sRGB, not too large."""
    if not (data.startswith(b"\xff\xd8") and data.endswith(b"\xff\xd9")):
        return None
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
        # The first is the segment of EXIF and XMP, either of which may turn it.
        if b"ICC_PROFILE\0" in data or b"\xff\xe1" in data:
            with Image.open(io.BytesIO(data), formats=["JPEG"]) as image:
                recoloured = srgb_transform(image.info.get("icc_profile"))
                if recoloured or _exif_transpose(image) is not None:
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


def _jpeg_pixels(data: bytes, size: Size, at_least: int, forgiving: bool) -> Pixels:
    """A JPEG's pixels as it stores them: not turned, and with no profile applied."""
    # libjpeg's other ratios, such as 3/4, decode more slowly than the whole image.
    shrink = next((factor for factor in (8, 4, 2) if 0 < at_least <= min(size) // factor), 1)
    try:
        return simplejpeg.decode_jpeg(
            data, min_width=ceil_div(size[0], shrink), min_height=ceil_div(size[1], shrink)
        )
    except ValueError as error:  # most of its complaints are harmless, and Pillow ignores them all
        complaint = str(error)
    with Image.open(io.BytesIO(data), formats=["JPEG"]) as image:
        if at_least:
            image.draft(None, (at_least, at_least))
        pixels = np.array(image.convert("RGB"))
    if not forgiving and _has_lost_data(data, pixels, complaint):
        raise BadSample("unreadable_image", f"part of the JPEG is lost ({complaint})")
    return pixels


def _has_lost_data(data: bytes, pixels: Pixels, complaint: str) -> bool:
    """libjpeg tells only its first complaint, which may be a harmless one."""
    last_scan = data[data.rfind(b"\xff\xda") :].partition(b"\xff\xd9")[0]
    zeroed = bytes(512) in last_scan  # as a download leaves the parts that it never fetched
    return bool(_LOST_DATA.search(complaint) or zeroed or (pixels[-1] == _FILLER_GREY).all())


def _from_jpeg(
    image: Image.Image, data: bytes, at_least: int, forgiving: bool
) -> tuple[Pixels, Size]:
    if image.mode == "CMYK":  # its profile needs the inks, which only Pillow gives
        _jpeg_pixels(data, image.size, 1, forgiving)
        return from_pil(image, at_least)
    decoded = Image.fromarray(_jpeg_pixels(data, image.size, at_least, forgiving))
    decoded.info["icc_profile"] = image.info.get("icc_profile")
    return _upright(decoded, image.size, _exif_transpose(image))


def from_pil(image: Image.Image, at_least: int = 0) -> tuple[Pixels, Size]:
    """`decode` for an image that Pillow has opened."""
    size = image.size
    check_size(size)
    if at_least and image.format in ("JPEG", "MPO"):
        image.draft(None, (at_least, at_least))
    image.load()  # before asking for the orientation, which loading a TIFF applies and removes
    return _upright(image, size, _exif_transpose(image))


def _upright(
    image: Image.Image, size: Size, transpose: Image.Transpose | None
) -> tuple[Pixels, Size]:
    image = to_srgb(image)
    if transpose is not None:
        image = image.transpose(transpose)
        if transpose.name in ("TRANSPOSE", "TRANSVERSE", "ROTATE_90", "ROTATE_270"):
            size = size[1], size[0]
    return np.array(image), size


def refuse_speck(size: Size, stored_size: Size) -> None:
    """A tracking pixel or a rule, once enlarged, would be a blank sample under a real caption."""
    if min(size) < MIN_SIDE and min(stored_size) > min(size):
        raise BadSample("too_small", f"{size[0]}×{size[1]} is too small to enlarge")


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
