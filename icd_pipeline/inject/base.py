"""The one interface of everything that draws a mark."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from random import Random

from icd_pipeline.core.geometry import PixelBox
from icd_pipeline.core.settings import Settings, Share
from icd_pipeline.records import Pixels


class Injector(Settings):
    """Its fields are its section of the recipe. `draw` may be called from several threads."""

    kind: str
    share: Share = 0.5

    @abstractmethod
    def draw(self, image: Pixels, rng: Random, taken: Sequence[PixelBox]) -> list[PixelBox]:
        """Draw into `image`, clear of the `taken` boxes where possible, and return tight boxes.

        All randomness comes from `rng`. An image too small for the mark gets none.
        """

    def files(self) -> list[Path]:
        """The user's files that it draws from, for the fingerprint; IcdError if they are bad."""
        return []
