"""The one interface of everything that finds a concept."""

from abc import abstractmethod
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar

from icd_pipeline.core.settings import Settings
from icd_pipeline.records import Finding, Pixels


class Detector(Settings):
    """Its fields are its entry in the recipe.

    Making one is cheap, because recipes are parsed by commands that detect nothing: heavy imports
    and weights belong in a `cached_property`, which then loads once in each worker.
    """

    name: str

    packages: ClassVar[tuple[str, ...]] = ()  # distributions whose versions decide the results
    thread_safe: ClassVar[bool] = False  # whether `detect` may run in several threads at once

    @abstractmethod
    def concepts(self) -> list[str]:
        """What it looks for."""

    @abstractmethod
    def detect(self, images: Sequence[Pixels], floor: float) -> list[list[Finding]]:
        """For each image, what was found with a confidence of at least `floor`.

        Images differ in size, and must not be changed. A confidence runs from 0 to 1, and 0.5 is
        a good threshold.
        """

    def detect_jpegs(self, jpegs: Sequence[bytes], floor: float) -> list[list[Finding]] | None:
        """`detect` for a detector that decodes upright JPEGs itself, on a GPU; or else None."""
        return None

    def longest_side(self) -> int:
        """The most pixels along a side that it makes use of; larger images may be shrunk for it."""
        return 2048

    def least_side(self) -> int:
        """A large JPEG may be decoded smaller for it, but with no side below this."""
        return self.longest_side()

    def files(self) -> list[Path]:
        """Its weight files, for the fingerprint; IcdError if one is missing."""
        return []

    def versions(self) -> dict[str, str]:
        """The versions of its `packages`, for the manifest."""
        self.files()  # which says so, if one of them is an extra that is not installed
        return {package: version(package) for package in self.packages}

    def __getstate__(self) -> dict[Any, Any]:
        """Only its settings travel to a worker, not the model that it may have loaded here."""
        settings = {name: self.__dict__[name] for name in type(self).model_fields}
        return super().__getstate__() | {"__dict__": settings}
