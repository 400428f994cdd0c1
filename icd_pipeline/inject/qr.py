"""QR codes with real payloads."""

import math
import string
from collections.abc import Sequence
from random import Random
from typing import Annotated

import cv2
import numpy as np
import qrcode
from pydantic import Field
from qrcode.util import BIT_LIMIT_TABLE

from icd_pipeline.core.geometry import PixelBox
from icd_pipeline.core.images import size_of
from icd_pipeline.core.settings import Range, Share
from icd_pipeline.inject.base import Injector
from icd_pipeline.inject.drawing.colours import BLACK, CLEAR, WHITE, deep, pale
from icd_pipeline.inject.drawing.overlay import Ink, Mask, Overlay, first_ink_box, rotated
from icd_pipeline.inject.drawing.placement import BoxAround, Degrees, Portion, Position
from icd_pipeline.inject.drawing.shapes import padded
from icd_pipeline.inject.drawing.words import coin_word
from icd_pipeline.inject.text import prose
from icd_pipeline.records import Pixels

LOW, MEDIUM = qrcode.ERROR_CORRECT_L, qrcode.ERROR_CORRECT_M
LARGEST_VERSION = 10
SMALLEST_CODE = 21  # modules a side, in version 1; each version adds 4
# A code with fewer pixels a module than this gets a shorter payload, where there is one.
AMPLE_MODULE = 3


class QrInjector(Injector):
    kind: str = "qr"
    size: Range[Portion] = (0.25, 0.5)
    position: Position = Position()
    rotation: Range[Degrees] = (0, 0)
    opacity: Range[Portion] = (1, 1)
    quiet_zone: Range[Annotated[int, Field(ge=0, le=16)]] = (2, 2)
    min_module_pixels: Annotated[int, Field(ge=1)] = 1
    coloured: Share = 0
    box_around: BoxAround = "all"

    def draw(self, image: Pixels, rng: Random, taken: Sequence[PixelBox]) -> list[PixelBox]:
        shorter = min(size_of(image))
        degrees, quiet = rng.uniform(*self.rotation), rng.randint(*self.quiet_zone)
        angle = math.radians(degrees)
        growth = abs(math.cos(angle)) + abs(math.sin(angle))  # of a square's box as it rotates
        room = int(shorter / growth + 1e-6)
        side = min(rng.uniform(*self.size) * shorter, room)
        modules = side / max(AMPLE_MODULE, self.min_module_pixels) - 2 * quiet
        version = 1 + max(int(modules - SMALLEST_CODE) // 4, 0)
        code = padded(_code(rng, min(version, LARGEST_VERSION)), quiet, quiet)
        if len(code) > room:
            return []
        dark = self._enlarged(code, side, shorter, room)
        stencil = rotated(cv2.merge([dark, ~dark, np.zeros_like(dark)]), degrees)
        colours = (deep(rng), pale(rng)) if rng.random() < self.coloured else (BLACK, WHITE)
        overlay = Overlay.inked(stencil, [*map(Ink, colours), CLEAR], rng.uniform(*self.opacity))
        at = self.position.find(size_of(stencil), size_of(image), rng, taken)
        if not (box := overlay.paint(image, at)):
            return []
        return [box if self.box_around == "all" else first_ink_box(stencil, at, box)]

    def _enlarged(self, code: Mask, side: float, shorter: int, room: int) -> Mask:
        """With whole pixels a module where `size` leaves a choice, since those read best."""
        modules = len(code)
        low, high = self.size[0] * shorter, min(self.size[1] * shorter, room)
        whole = [modules * (int(side / modules) + more) for more in (0, 1)]
        allowed = [length for length in whole if low <= length <= high]
        side = min(allowed, key=lambda length: abs(length - side), default=side)
        pixels = max(round(side), modules * min(self.min_module_pixels, room // modules))
        method = cv2.INTER_AREA if pixels % modules else cv2.INTER_NEAREST_EXACT
        return cv2.resize(code, (pixels, pixels), interpolation=method)


def _code(rng: Random, largest_version: int) -> Mask:
    """One pixel a module, 255 where it is dark."""
    payload, level = _payload(rng), MEDIUM
    # The smallest codes need the stronger error correction to survive JPEG.
    too_long = len(payload) > _capacity(largest_version, MEDIUM)
    if largest_version > 1 and (rng.random() < 0.5 or too_long):
        level = LOW
    if len(payload) > _capacity(largest_version, level):
        payload, level = f"example.com/{_token(rng, 2)}", MEDIUM
    version = next(v for v in range(1, largest_version + 1) if len(payload) <= _capacity(v, level))
    # Any of the eight masks is valid; searching for the best one takes eight times as long.
    code = qrcode.QRCode(version, level, mask_pattern=rng.randrange(8))
    code.add_data(payload, optimize=0)
    code.make(fit=False)
    return np.array(code.modules, np.uint8) * 255


def _capacity(version: int, level: int) -> int:
    """In bytes, after the header."""
    return BIT_LIMIT_TABLE[level][version] // 8 - (2 if version < 10 else 3)


def _payload(rng: Random) -> str:
    """Hosts and numbers are those reserved for examples, so that a scan leads nowhere."""
    name, host = coin_word(rng), rng.choice(("example.com", "example.org", "example.net"))
    match rng.randrange(10):
        case 0:
            return f"WIFI:T:WPA;S:{name};P:{_token(rng, 8)};;"
        case 1:
            return f"mailto:{name}@{host}"
        case 2:
            return f"tel:+1{rng.randint(201, 989)}55501{rng.randrange(100):02}"
        case 3:
            return prose.headline(rng)
        case 4:
            return f"https://{name}.{host}/{rng.choice(prose.NOUNS)}?id={_token(rng, 12)}"
        case _:
            return f"https://{host}/{_token(rng, rng.randint(4, 12))}"


def _token(rng: Random, length: int) -> str:
    return "".join(rng.choices(string.ascii_letters + string.digits, k=length))
