"""What becomes of one image, judged from its labels alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from icd_pipeline.core.captions import CaptionSettings, ConceptBoxes
from icd_pipeline.core.geometry import PixelBox, Size
from icd_pipeline.core.settings import unknown
from icd_pipeline.data.clean import windows
from icd_pipeline.data.shards.counts import ShardCounter
from icd_pipeline.errors import IcdError

Marked = Literal["drop", "crop", "mask"]
Trainer = Literal["kohya", "onetrainer", "ai-toolkit"]

UNMARKED, CROPPED, MASKED = KEPT = "unmarked", "cropped", "masked"
MARKED, TILED, TOO_LITTLE_LEFT = "marked", "tiled", "too_little_left"  # why an image is dropped
_NEVER_TILED = ("text", "qr")  # many of them in one image are so many marks, each with its box


@dataclass(frozen=True)
class CleanSettings:
    marked: Marked
    min_area: float
    margin: float
    trainer: Trainer
    captions: CaptionSettings  # which boxes are marks

    def __post_init__(self) -> None:
        if self.marked not in get_args(Marked):
            raise IcdError(unknown("--marked", self.marked, list(get_args(Marked))))
        if self.trainer not in get_args(Trainer):
            raise IcdError(unknown("trainer", self.trainer, list(get_args(Trainer))))
        if not 0 < self.min_area <= 1:
            raise IcdError(f"--min-area is a share above 0 and at most 1, not {self.min_area:g}")
        if not 0 <= self.margin < 0.5:
            raise IcdError(f"--margin is a share of the side, from 0 to 0.5, not {self.margin:g}")


class Verdict(NamedTuple):
    outcome: str  # one of `KEPT`, or the reason for dropping it
    checksum: str = ""  # of the image that was judged
    size: Size = (0, 0)
    window: PixelBox | None = None  # to crop to
    hidden: Sequence[PixelBox] = ()  # to mask
    concepts: Sequence[str] = ()

    @property
    def kept(self) -> bool:
        return self.outcome in KEPT

    def count_in(self, tally: ShardCounter) -> None:
        tally[f"{'samples' if self.kept else 'skipped'}/{self.outcome}"] += 1
        for concept in self.concepts:
            tally[f"concepts/{concept}"] += 1


def judge(checksum: str, size: Size, marks: ConceptBoxes, settings: CleanSettings) -> Verdict:
    if not marks:
        return Verdict(UNMARKED, checksum, size)
    verdict = Verdict(MARKED, checksum, size, concepts=list(marks))
    if settings.marked == "drop":
        return verdict
    widened = {concept: windows.widen(marks[concept], size, settings.margin) for concept in marks}
    may_tile = (boxes for concept, boxes in widened.items() if concept not in _NEVER_TILED)
    if any(windows.is_tiled(boxes, size) for boxes in may_tile):
        return verdict._replace(outcome=TILED)
    hidden = [box for boxes in widened.values() for box in boxes]
    if windows.free_share(hidden, size) < settings.min_area:
        return verdict._replace(outcome=TOO_LITTLE_LEFT)
    if settings.marked == "mask":
        return verdict._replace(outcome=MASKED, hidden=hidden)
    window = windows.largest_window(hidden, size)
    if windows.share_of(window, size) < settings.min_area:
        return verdict._replace(outcome=TOO_LITTLE_LEFT)
    return verdict._replace(outcome=CROPPED, window=window)
