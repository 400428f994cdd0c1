"""Open an image in any format that we read, with help where Pillow alone would not do."""

import io
import re
import struct
import zlib

import cv2
import numpy as np
from PIL import Image, PngImagePlugin, TiffImagePlugin, UnidentifiedImageError

from icd_pipeline.core.colours import to_8_bits
from icd_pipeline.core.geometry import Size
from icd_pipeline.errors import BadSample

MAX_PIXELS = 200_000_000
# Pillow's own, lower limit would refuse images that we promise to read; ours replaces it.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
PngImagePlugin.MAX_TEXT_CHUNK = 32 << 20  # which also bounds a colour profile

# Not every format that Pillow knows: some, such as EPS, start another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "AVIF", "BMP", "TIFF", "JPEG2000", "PPM", "ICO", "QOI")
_PNG = b"\x89PNG\r\n\x1a\n"
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_JPEG_XL = (b"\xff\x0a", b"\0\0\0\x0cJXL ")
_HEIC = re.compile(rb"....ftyp(he[iv][cxms]|m[is]f1(?!.{0,32}avi[fs]))", re.DOTALL)
_PNG_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"IDAT")
_PNG_LOOK_CHUNKS = (b"tRNS", b"iCCP", b"eXIf")


def open_image(data: bytes) -> Image.Image:
    """The first frame, which may not be loaded yet. A decoder's own errors pass through."""
    if data.startswith(_JPEG_XL):
        return _jpeg_xl(data)
    if _HEIC.match(data):
        from pi_heif import HeifImageFile

        return HeifImageFile(io.BytesIO(data))
    if data.startswith(_PNG):
        return _png(data)
    if data.startswith(_TIFF):
        return _tiff(data)
    return Image.open(io.BytesIO(data), formats=_FORMATS)


def check_size(size: Size) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise BadSample(
            "too_large", f"{size[0]}×{size[1]} is over {MAX_PIXELS // 10**6} megapixels"
        )


def _jpeg_xl(data: bytes) -> Image.Image:
    import pylibjxl

    header = pylibjxl.probe(data)
    check_size((header["width"], header["height"]))
    pixels, metadata = pylibjxl.decode(data, metadata=True)  # upright already, whatever EXIF says
    image = Image.fromarray(pixels)
    image.info["icc_profile"] = metadata.get("icc")
    return image


def _png(data: bytes) -> Image.Image:
    """Pillow stops at a fault in any chunk; browsers pass over those that hold no pixels."""
    try:
        return _loaded_png(data)
    except (OSError, ValueError, SyntaxError, struct.error):
        return _loaded_png(_needed_chunks(data))


def _loaded_png(data: bytes) -> Image.Image:
    image = Image.open(io.BytesIO(data), formats=["PNG"])
    check_size(image.size)
    image.load()
    return image


def _needed_chunks(png: bytes) -> bytes:
    kept, start = [_PNG], len(_PNG)
    while start + 8 <= len(png):
        length, kind = struct.unpack_from(">I4s", png, start)
        chunk = png[start : start + length + 12]
        sound = zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])
        if kind in _PNG_PIXEL_CHUNKS or (sound and kind in _PNG_LOOK_CHUNKS):
            kept.append(chunk)
        start += len(chunk)
    return b"".join(kept)


def _tiff(data: bytes) -> Image.Image:
    """Of deep colour, Pillow keeps the top 8 bits, which may be empty, and it reads no floats."""
    try:
        image = TiffImagePlugin.TiffImageFile(io.BytesIO(data))
    except SyntaxError:
        return _deep_tiff(data)
    check_size(image.size)
    is_deep = max(image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, (1,))) > 8
    if is_deep and image.mode in ("RGB", "RGBA") and np.asarray(image)[..., :3].max() < 16:
        return _deep_tiff(data)
    if image.mode == "I" and image.tag_v2.get(TiffImagePlugin.SAMPLEFORMAT, (1,))[0] == 1:
        image.load()  # unsigned values, which Pillow holds as signed ones
        return Image.fromarray(to_8_bits(np.asarray(image).view(np.uint32)))
    return image


def _deep_tiff(data: bytes) -> Image.Image:
    values = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    if values is None:
        raise UnidentifiedImageError
    check_size((values.shape[1], values.shape[0]))
    return Image.fromarray(to_8_bits(values[..., ::-1] if values.ndim == 3 else values))
