"""From boxes to prompts. Builder, trainer and checker all go through `label` and `prompt`."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, field_validator

from icd_pipeline.core.concepts import PROMPT_NAMES, choose_concepts, concept_order
from icd_pipeline.core.geometry import Grid, Size, View, covered_cells
from icd_pipeline.core.settings import Concept, Settings, Share, unknown
from icd_pipeline.errors import IcdError
from icd_pipeline.records import Cells, Detection, Mark, Row

MAX_GRID_SIDE = 64
# A detection with this share of its area inside an injected mark is that mark, seen again.
SAME_MARK = 0.7
CORRECTED = "corrected"  # the `detector` of a box that a person drew or confirmed

# CLIP's tokenizer lower-cases first, so it would read "<L3>" as a location token too.
LOCATION_TOKEN = re.compile(r"<(l\d+)>", re.IGNORECASE)

ConceptBoxes = dict[str, list[Sequence[float]]]


@cache
def location_token(cell: int) -> str:
    return f"<l{cell}>"


def escape_location_tokens(caption: str) -> str:
    """The caption with its own `<l12>` spaced out, so that a tokenizer reads it as plain text."""
    return LOCATION_TOKEN.sub(r"< \1 >", caption)


class CaptionSettings(Settings):
    grid: Grid = Grid(8, 8)
    labels: Literal["detections", "injected", "both"] = "both"
    concepts: list[Concept] | None = Field(default=None, description="only these; None for all")
    threshold: Share = 0.5
    thresholds: dict[Concept, Share] = Field(default={}, description="exceptions, by concept")
    names: dict[
        Concept, Annotated[str, Field(min_length=1), AfterValidator(escape_location_tokens)]
    ] = {}

    @field_validator("grid", mode="before")
    @classmethod
    def _rows_and_columns(cls, given: Any) -> Any:
        """8, "4x8" and [4, 8] are all grids."""
        if isinstance(given, str):
            sides = re.split(r"\s*[x×X,]\s*", given.strip())
            return sides * 2 if len(sides) == 1 else sides
        return (given, given) if isinstance(given, int) else given

    @field_validator("grid")
    @classmethod
    def _within_limit(cls, grid: Grid) -> Grid:
        if not all(1 <= side <= MAX_GRID_SIDE for side in grid):
            raise ValueError(f"a grid has 1 to {MAX_GRID_SIDE} rows and columns")
        return grid

    def name(self, concept: str) -> str:
        """What prompts call the concept."""
        return self.names.get(concept) or PROMPT_NAMES.get(concept) or concept.replace("_", " ")

    def wants(self, concept: str) -> bool:
        return self.concepts is None or concept in self.concepts

    def narrowed(self, concepts: Sequence[str], known: list[str], holder: str) -> "CaptionSettings":
        """These settings for the chosen concepts alone; see `choose_concepts`."""
        return self.model_copy(update={"concepts": choose_concepts(concepts, known, holder)})

    def check_concepts(self, known: Iterable[str]) -> None:
        """Raise if a threshold or name is for no `known` concept: it would silently do nothing."""
        names = list(dict.fromkeys([*known, *PROMPT_NAMES]))
        for concept in (*self.thresholds, *self.names, *(self.concepts or ())):
            if concept not in names:
                raise IcdError(f"captions: {unknown('concept', concept, names)}")

    def threshold_for(self, concept: str) -> float:
        return self.thresholds.get(concept, self.threshold)


def accepted_labels(row: Row, settings: CaptionSettings) -> tuple[list[Mark], list[Detection]]:
    """The injected marks and the detections that count as labels, of any concept."""
    marks = [] if settings.labels == "detections" else row["injected"]
    detections, threshold = row["detections"], settings.threshold_for
    if settings.labels == "injected":
        return marks, [box for box in detections if box["detector"] == CORRECTED]
    return marks, [box for box in detections if box["confidence"] >= threshold(box["concept"])]


def is_seen_again(detection: Detection, mark: Mark) -> bool:
    same_concept = detection["concept"] == mark["concept"]
    return same_concept and _share_inside(detection["box"], mark["box"]) >= SAME_MARK


def _share_inside(box: Sequence[int], other: Sequence[int]) -> float:
    across = min(box[2], other[2]) - max(box[0], other[0])
    down = min(box[3], other[3]) - max(box[1], other[1])
    return max(across, 0) * max(down, 0) / ((box[2] - box[0]) * (box[3] - box[1]))


def label(
    row: Row,
    settings: CaptionSettings,
    concepts: Collection[str] | None = None,
    view: View | None = None,
) -> ConceptBoxes:
    """The labels' boxes by concept, in prompt order, moved into `view` if there is one.

    `concepts` takes the place of those that the settings want.
    """
    marks, detections = accepted_labels(row, settings)
    if not (marks or detections):
        return {}
    boxes: ConceptBoxes = {}
    for entry in (*marks, *detections):
        box = view.move(entry["box"]) if view else entry["box"]
        concept = entry["concept"]
        if box and (settings.wants(concept) if concepts is None else concept in concepts):
            boxes.setdefault(concept, []).append(box)
    if len(boxes) == 1:
        return boxes
    return {concept: boxes[concept] for concept in sorted(boxes, key=concept_order)}


def locate(boxes: Mapping[str, list[Sequence[float]]], size: Size, grid: Grid) -> list[Cells]:
    """The cells that each concept's boxes cover. A concept that covers none is left out."""
    return [
        Cells(concept=concept, indices=indices)
        for concept, concept_boxes in boxes.items()
        if (indices := covered_cells(concept_boxes, size, grid))
    ]


def prompt(caption: str, cells: Iterable[Cells], settings: CaptionSettings) -> str:
    """`a dog, QR code<l0><l1> watermark<l63>`; with no concept, the caption unchanged."""
    suffix = " ".join(
        settings.name(entry["concept"]) + "".join(map(location_token, entry["indices"]))
        for entry in cells
    )
    return f"{caption}, {suffix}" if caption and suffix else caption or suffix


def caption_row(row: Row, settings: CaptionSettings) -> None:
    """Set the row's cells and prompt from its boxes. A skipped row has neither."""
    if row["width"] and row["height"]:
        row["cells"], row["prompt"] = [], row["caption"]
        if boxes := label(row, settings):  # most web images have none
            row["cells"] = locate(boxes, (row["width"], row["height"]), settings.grid)
            row["prompt"] = prompt(row["caption"], row["cells"], settings)
