"""The boxes that a labelling tool is shown. What comes back is compared with just these."""

from collections.abc import Sequence

from icd_pipeline.core.captions import CaptionSettings, evidence
from icd_pipeline.records import Detection, Mark, Row

# A detection with this share of its area inside an injected mark is that mark, seen again.
SAME_MARK = 0.7


def shown(row: Row, settings: CaptionSettings) -> list[Mark | Detection]:
    """The row's labels, with one box for a mark that was both injected and detected."""
    marks, found = evidence(row, settings)
    others = [
        one
        for one in found
        if not any(
            mark["concept"] == one["concept"] and _share_in(one["box"], mark["box"]) >= SAME_MARK
            for mark in marks
        )
    ]
    boxes: list[Mark | Detection] = [*marks, *others]
    return [one for one in boxes if settings.wants(one["concept"])]


def _share_in(box: Sequence[int], other: Sequence[int]) -> float:
    across = min(box[2], other[2]) - max(box[0], other[0])
    down = min(box[3], other[3]) - max(box[1], other[1])
    return max(across, 0) * max(down, 0) / ((box[2] - box[0]) * (box[3] - box[1]))
