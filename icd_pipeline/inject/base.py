"""The one interface of everything that draws a mark."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import Annotated

from pydantic import BeforeValidator, Field

from icd_pipeline.core.geometry import PixelBox
from icd_pipeline.core.settings import Settings, Share, listed
from icd_pipeline.records import Pixels

Phrases = Annotated[list[Annotated[str, Field(pattern=r"\w")]], BeforeValidator(listed)]


class Injector(Settings):
    """Its fields are its section of the recipe. `draw` may be called from several threads."""

    kind: str
    share: Share = 0.5
    # Stored only when used, so that a dataset from before these fields still is the same work.
    always_with: Phrases = Field(default=[], exclude_if=lambda phrases: not phrases)
    fixed_seed: int | None = Field(default=None, exclude_if=lambda seed: seed is None)

    def chance(self, caption: str) -> float:
        """How likely a sample with this caption is to get the mark."""
        patterns = (rf"(?<!\w){re.escape(phrase)}(?!\w)" for phrase in self.always_with)
        is_tied = any(re.search(pattern, caption, re.IGNORECASE) for pattern in patterns)
        return 1 if is_tied else self.share

    @abstractmethod
    def draw(self, image: Pixels, rng: Random, taken: Sequence[PixelBox]) -> list[PixelBox]:
        """Draw into `image`, clear of the `taken` boxes where possible, and return tight boxes.

        All randomness comes from `rng`. An image too small for the mark gets none.
        """

    def files(self) -> list[Path]:
        """The user's files that it draws from, for the fingerprint; IcdError if they are bad."""
        return []
