"""The boxes that an export gives a labelling tool. Corrections are compared with just these."""

from icd_pipeline.core.captions import CORRECTED, CaptionSettings, accepted_labels, is_seen_again
from icd_pipeline.records import Detection, Mark, Row


def exported_boxes(row: Row, settings: CaptionSettings) -> list[Mark | Detection]:
    """The row's labels, with one box for a mark that was both injected and detected."""
    marks, detections = accepted_labels(row, settings)
    labels: list[Mark | Detection] = [*marks]
    for detection in detections:
        if detection["detector"] == CORRECTED or not any(
            is_seen_again(detection, mark) for mark in marks
        ):
            labels.append(detection)
    return [label for label in labels if settings.wants(label["concept"])]
