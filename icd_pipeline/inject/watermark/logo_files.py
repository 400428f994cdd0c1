"""Real logos, from a folder of the user's PNGs, as designs for watermarks."""

from functools import cached_property
from pathlib import Path
from random import Random

import cv2
import numpy as np

from icd_pipeline.core.images import rescale, size_of
from icd_pipeline.core.settings import RecipePath, Settings
from icd_pipeline.errors import IcdError
from icd_pipeline.inject.stamp import list_stamps, read_stamp
from icd_pipeline.inject.watermark.emblems import Art

LONGEST = 256  # pixels; a larger logo is shrunk when it is read


class LogoFiles(Settings):
    folder: RecipePath
    leave_out: list[str] = []  # patterns of file names, such as 003*.png

    @cached_property
    def paths(self) -> list[Path]:
        paths = [
            path for path in list_stamps(self.folder) if not any(map(path.match, self.leave_out))
        ]
        if not paths:
            raise IcdError(f"`leave_out` leaves no logo in {self.folder}")
        return paths

    def pick(self, rng: Random, side: float) -> np.ndarray:
        """Any of them as premultiplied RGBA, with the area of a square of `side`."""
        logo = read_stamp(rng.choice(self.paths), LONGEST)
        width, height = size_of(logo)
        return rescale(logo, side / (width * height) ** 0.5)


def as_art(logo: np.ndarray, rng: Random) -> Art:
    """The logo's shape, for other inks. Its lightest or darkest parts are cut out, or accented."""
    alpha = logo[..., 3]
    levels = cv2.divide(cv2.cvtColor(logo, cv2.COLOR_RGBA2GRAY), alpha, scale=255).astype(float)
    usual = np.median(levels[alpha >= alpha.max() // 2])
    detail = (alpha * (np.abs(levels - usual) / 90).clip(0, 1)).astype(np.uint8)
    return np.stack([alpha - detail, detail * rng.choice((0, 0, 1))])
