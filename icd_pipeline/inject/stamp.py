"""Stamps from a folder of the user's PNGs."""

import logging
from collections.abc import Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from random import Random

import cv2
import numpy as np
from PIL import Image, ImageOps

from icd_pipeline.core.geometry import PixelBox
from icd_pipeline.core.images import rescale, shrink_to, size_of
from icd_pipeline.core.settings import Range, RecipePath
from icd_pipeline.errors import IcdError
from icd_pipeline.inject.base import Injector
from icd_pipeline.inject.drawing.overlay import Overlay, rotated, rotated_size
from icd_pipeline.inject.drawing.placement import Degrees, Portion, Position
from icd_pipeline.records import Pixels

logger = logging.getLogger(__name__)

OTHER_PICTURES = (".jpg", ".jpeg", ".webp", ".gif", ".svg", ".tif", ".tiff", ".bmp", ".avif")
SMALLEST = 4  # pixels, along the longer side
TRIES = 8


class StampInjector(Injector):
    kind: str = "stamp"
    folder: RecipePath
    size: Range[Portion] = (0.15, 0.4)
    position: Position = Position()
    rotation: Range[Degrees] = (0, 0)
    opacity: Range[Portion] = (0.6, 1)

    def files(self) -> list[Path]:
        for path in self._stamps:
            _read(path)
        if others := _listing(self.folder, OTHER_PICTURES):
            logger.warning("stamps are PNG files: left out %d, such as %s", len(others), others[0])
        return self._stamps

    @cached_property
    def _stamps(self) -> list[Path]:
        return list_stamps(self.folder)

    def draw(self, image: Pixels, rng: Random, taken: Sequence[PixelBox]) -> list[PixelBox]:
        width, height = size_of(image)
        for _ in range(TRIES):  # a white stamp may land on white
            path, degrees = rng.choice(self._stamps), rng.uniform(*self.rotation)
            side = max(rng.uniform(*self.size) * min(width, height), SMALLEST)
            next_power_of_two = 2 ** int(side).bit_length()
            stamp = read_stamp(path, next_power_of_two)
            across, down = rotated_size(size_of(stamp), degrees)
            scale = min(side / max(size_of(stamp)), width / across, height / down)
            if round(scale * max(size_of(stamp))) < SMALLEST:
                continue
            stamp = rotated(rescale(stamp, scale), degrees)
            at = self.position.find(size_of(stamp), (width, height), rng, taken)
            overlay = Overlay.premultiplied(stamp, rng.uniform(*self.opacity))
            if box := overlay.paint(image, at, must_show=0.05):
                return [box]
        return []


def list_stamps(folder: Path) -> list[Path]:
    """The PNG files in and below the folder; IcdError if there is none."""
    if not folder.is_dir():
        fault = "is not a folder" if folder.exists() else "does not exist"
        raise IcdError(f"the stamp folder {folder} {fault}")
    if not (stamps := _listing(folder, (".png",))):
        raise IcdError(f"the stamp folder {folder} holds no PNG file")
    return stamps


def read_stamp(path: Path, longest: int) -> np.ndarray:
    """Trimmed, premultiplied RGBA with no side over `longest`. It is shared: do not change it."""
    return _reduced(path, path.stat().st_mtime_ns, longest)


def _listing(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    found = (path.relative_to(folder) for path in folder.rglob("*"))
    return [
        folder / path
        for path in sorted(found, key=lambda path: path.parts)
        if path.suffix.lower() in suffixes
        and not any(part.startswith((".", "__MACOSX", "@eaDir")) for part in path.parts)
        and not (folder / path).is_dir()
    ]


@lru_cache(maxsize=512)
def _reduced(path: Path, modified: int, longest: int) -> np.ndarray:
    """A large logo is decoded and shrunk once, and again only if its file changes."""
    return shrink_to(_read(path), longest)


def _read(path: Path) -> np.ndarray:
    """Trimmed RGBA. Premultiplied, so that hidden colours leave no fringe when it is scaled."""
    try:
        with Image.open(path, formats=("PNG", "WEBP", "JPEG", "GIF")) as file:
            rgba = _to_rgba(ImageOps.exif_transpose(file))
    except Exception as error:  # Pillow's plug-ins raise nearly anything on damaged bytes
        raise IcdError(f"cannot read the stamp {path}: {error}") from error
    x, y, width, height = cv2.boundingRect(cv2.extractChannel(rgba, 3))
    if not width:
        raise IcdError(f"the stamp {path} is wholly transparent")
    return cv2.cvtColor(rgba[y : y + height, x : x + width], cv2.COLOR_RGBA2mRGBA)


def _to_rgba(picture: Image.Image) -> np.ndarray:
    if not picture.mode.startswith("I"):
        return np.asarray(picture.convert("RGBA"))
    levels = np.asarray(picture)  # 16-bit grey, which `convert` would clip
    grey = (levels >> 8).astype(np.uint8)
    alpha = np.where(levels == picture.info.get("transparency", -1), 0, 255).astype(np.uint8)
    return np.dstack([grey, grey, grey, alpha])
