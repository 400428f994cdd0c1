"""Where a mark goes, and the recipe's fields that say so."""

from collections.abc import Iterable, Sequence
from random import Random
from typing import Annotated, Literal, TypeVar

from pydantic import BeforeValidator, Field

from icd_pipeline.core.geometry import PixelBox, Size, shared_area
from icd_pipeline.core.settings import Range, Settings, Share
from icd_pipeline.inject.drawing.overlay import Point

T = TypeVar("T")
TRIES = 24

_AS_LIST = BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
Choices = Annotated[tuple[T, ...], _AS_LIST, Field(min_length=1)]
Portion = Annotated[float, Field(gt=0, le=1)]
Degrees = Annotated[float, Field(ge=-360, le=360)]
# Around every pixel that changed, or without the quiet zone, plate or outline.
BoxAround = Literal["all", "ink"]


class Position(Settings):
    """0 puts the mark against the left or top edge, and 1 against the right or bottom one."""

    x: Range[Share] = (0, 1)
    y: Range[Share] = (0, 1)

    def find(self, mark: Size, image: Size, rng: Random, taken: Sequence[PixelBox]) -> Point:
        """A random top left corner for the mark, clear of the `taken` boxes if there is room."""
        anchors = [
            (rng.uniform(*self.x), rng.uniform(*self.y)) for _ in range(TRIES if taken else 1)
        ]
        # When the image is crowded, what room is left is at the ends of the ranges.
        anchors += [(x, y) for x in self.x for y in self.y]
        return least_overlapping((top_left(mark, image, *at) for at in anchors), mark, taken)


def top_left(mark: Size, image: Size, x: float, y: float, margin: float = 0) -> Point:
    """The top left corner of a mark at position (x, y), inside the margin if there is room."""
    across, down = image[0] - mark[0], image[1] - mark[1]
    left, top = min(margin, across / 2), min(margin, down / 2)
    return round(left + x * (across - 2 * left)), round(top + y * (down - 2 * top))


def overlap_area(at: Point, mark: Size, taken: Sequence[PixelBox]) -> int:
    """How many pixels of the taken boxes the mark would cover."""
    covered = *at, at[0] + mark[0], at[1] + mark[1]
    return int(sum(shared_area(covered, box) for box in taken))


def least_overlapping(spots: Iterable[Point], mark: Size, taken: Sequence[PixelBox]) -> Point:
    """The first spot that is clear, or else the one that covers least."""
    covering = []
    for spot in spots:
        if not (covered := overlap_area(spot, mark, taken)):
            return spot
        covering.append((covered, spot))
    return min(covering)[1]


def pick_rotation(rotation: tuple[float, float], chance: float, rng: Random) -> float:
    """Degrees from the range, with this `chance`; otherwise 0, if the range holds it."""
    level = rotation[0] <= 0 <= rotation[1] and rng.random() >= chance
    return 0 if level else rng.uniform(*rotation)


def log_uniform(whole: tuple[float, float], part: tuple[float, float], rng: Random) -> float:
    """A random value from a `part` of the range, on a log scale: (0, 0.5) is its smaller half."""
    return whole[0] * (whole[1] / whole[0]) ** min(rng.uniform(*part), 1)
