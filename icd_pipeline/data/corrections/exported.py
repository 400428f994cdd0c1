"""The boxes that an export gives a labelling tool. Corrections are compared with just these."""

from collections.abc import Sequence

from icd_pipeline.core.captions import CaptionSettings, accepted_labels
from icd_pipeline.records import Detection, Mark, Row

# A detection with this share of its area inside an injected mark is that mark, seen again.
SAME_MARK = 0.7


def exported_boxes(row: Row, settings: CaptionSettings) -> list[Mark | Detection]:
    """The row's labels, with one box for a mark that was both injected and detected."""
    marks, detections = accepted_labels(row, settings)
    labels: list[Mark | Detection] = [*marks]
    for detection in detections:
        injected = (mark["box"] for mark in marks if mark["concept"] == detection["concept"])
        if not any(_share_inside(detection["box"], box) >= SAME_MARK for box in injected):
            labels.append(detection)
    return [label for label in labels if settings.wants(label["concept"])]


def _share_inside(box: Sequence[int], other: Sequence[int]) -> float:
    across = min(box[2], other[2]) - max(box[0], other[0])
    down = min(box[3], other[3]) - max(box[1], other[1])
    return max(across, 0) * max(down, 0) / ((box[2] - box[0]) * (box[3] - box[1]))
