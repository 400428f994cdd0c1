"""Any image's values as 8-bit sRGB, which is what models and untagged JPEGs mean by a colour."""

import io
import struct
from functools import cache, lru_cache
from itertools import product

import numpy as np
from PIL import Image, ImageCms

_MODES = {"RGB ": "RGB", "GRAY": "L", "CMYK": "CMYK"}  # by a profile's colour space
_DISPLAY_P3 = 12  # its number in ITU-T H.273, by which a HEIC may name it
_DISPLAY_P3_PRIMARIES = {
    b"rXYZ": (0.5151, 0.2412, -0.0011),
    b"gXYZ": (0.2920, 0.6922, 0.0419),
    b"bXYZ": (0.1571, 0.0666, 0.7841),
}
_BRIGHTEST_HIGHLIGHT = 16  # in an image of floats whose white is 1


def to_srgb(image: Image.Image) -> Image.Image:
    """The image in mode RGB, with its colour profile applied and transparency on white."""
    profile = image.info.get("icc_profile")
    if not profile and image.info.get("nclx_profile", {}).get("color_primaries") == _DISPLAY_P3:
        profile = _display_p3()
    if image.mode.startswith(("I", "F")):  # `convert` would clip these, not scale them
        values = np.asarray(image)
        grey = to_8_bits(values, 65535 if image.format in ("PNG", "PPM") else None)
        if "transparency" in image.info:
            grey[values == image.info["transparency"]] = 255
        image = Image.fromarray(grey)
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    transform = srgb_transform(profile)
    if transform and _fits(transform.input_mode, image):
        image = transform.apply(image.convert(transform.input_mode))
    if image.mode != "RGB":
        image = image.convert("RGB")
    if alpha:
        image = Image.composite(image, Image.new("RGB", image.size, "white"), alpha)
    return image


def _fits(profile_mode: str, image: Image.Image) -> bool:
    """Editors change an image's mode and leave its old profile behind."""
    if "CMYK" in (profile_mode, image.mode):
        return profile_mode == image.mode
    return profile_mode == "RGB" or not np.ptp(np.asarray(image.convert("RGB")), axis=2).any()


def to_8_bits(values: np.ndarray, white: float | None = None) -> np.ndarray:
    """Deep values scaled so that `white` is 255. Cameras and scanners put 10 or 12 bits into a
    16-bit TIFF and do not say so; by default, white is the top of the least range that fits."""
    values = np.nan_to_num(values.astype(np.float32), posinf=0) if white is None else values
    if white is None:
        top = float(values.max())
        white = next((2**bits - 1 for bits in (8, 10, 12, 16, 20, 24) if top < 2**bits), top)
        if top <= 1 or (top <= _BRIGHTEST_HIGHLIGHT and (values % 1).any()):
            white = 1
    return (np.clip(values * np.float32(255 / white), 0, 255) + 0.5).astype(np.uint8)


@lru_cache(32)
def srgb_transform(profile: bytes | None) -> ImageCms.ImageCmsTransform | None:
    """From an ICC profile to sRGB; None if it changes nothing, or is damaged, as browsers do."""
    if not profile:
        return None
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        mode = _MODES[source.profile.xcolor_space]
        # Threads share a transform, which is safe without its one-pixel cache.
        transform = ImageCms.buildTransform(
            source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except (OSError, KeyError, TypeError, ValueError, ImageCms.PyCMSError):
        return None
    colours = np.array([list(product(range(0, 256, 51), repeat=3))], np.uint8)
    before = Image.fromarray(colours).convert(mode)
    change = np.asarray(transform.apply(before), int) - np.asarray(before.convert("RGB"))
    # Makers' own sRGB profiles differ from each other in their rounding.
    return transform if np.abs(change).mean() > 0.5 else None


@cache
def _display_p3() -> bytes:
    """It has sRGB's curve and white, so only the primaries need replacing."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    for tag, primary in _DISPLAY_P3_PRIMARIES.items():
        (offset,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, offset + 8, *(round(part * 65536) for part in primary))
    return bytes(profile)
