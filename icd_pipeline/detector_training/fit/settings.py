"""The recipe's `fit` section."""

from typing import Annotated, Any, Literal

from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator, model_validator

from icd_pipeline.core.settings import Concept, RecipePath, Settings, Share
from icd_pipeline.detectors import Detector, parse_detector
from icd_pipeline.detectors.heatmap.model_file import Closer

Every = Literal[0] | Annotated[int, Field(ge=3)]


class FitSource(Settings):
    """Images to learn from. A concept that is not labelled in one is taken to be absent."""

    path: str
    concept: Concept | None = None  # what its boxes show, where they name no concept
    boxes: RecipePath | None = None  # JSON: {file name: its boxes, or null if not known}
    unsure: list[Concept] = []  # may be there without a label
    weight: Annotated[float, Field(gt=0)] = 1  # its share of the training samples
    limit: Annotated[int, Field(ge=1)] = 2000  # images, which are all held in memory
    # Held out from training: every Nth image, starting from the Nth and from the second.
    score_every: Every = 8
    calibrate_every: Every = 8
    parts: RecipePath | None = None  # JSON: {score: [file name], calibrate: [...]}, in their place

    @model_validator(mode="before")
    @classmethod
    def _path_alone(cls, given: Any) -> Any:
        return {"path": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _boxes_have_a_concept(self) -> "FitSource":
        if self.boxes and not self.concept:
            raise ValueError("say with `concept` what the file of `boxes` shows")
        return self


class FitSettings(Settings):
    sources: list[FitSource] = []
    teachers: list[SerializeAsAny[Detector]] = []  # label their concepts where nothing else does
    taught_from: Share = 0.5  # the least confidence of a teacher's box
    # A teacher's box is dropped if its shorter side is over this share of the image's.
    thickest_taught: Share = 1
    # Of an image that is only said to hold a concept, the most that a guessed box may cover.
    largest_guess: Share = 0.25
    # A timm model to start from, in place of `init`.
    backbone: Annotated[str, Field(pattern=r"^[\w.-]+$")] | None = None
    init: RecipePath | None = None  # a fitted detector to go on from; by default the bundled one
    size: Annotated[int, Field(ge=32, le=4096)] = 512  # images are seen at this square's area
    closer: Closer = 0  # the size of the detector's second look at large images; 0 for none
    steps: Annotated[int, Field(ge=1)] = 800
    batch_size: Annotated[int, Field(ge=1, le=4096)] = 12
    wide_every: Annotated[int, Field(ge=1)] = 4  # every Nth step shows fewer, wider windows
    learning_rate: Annotated[float, Field(gt=0, le=1)] = 0.0015
    false_alarms: dict[Concept, Share] = {}  # the most clean images that each may flag; else 2%
    other_marks: Share = 0.6  # of the samples get a made-up logo, which is not to be found

    @field_validator("teachers", mode="before")
    @classmethod
    def _teachers(cls, given: Any, info: ValidationInfo) -> Any:
        entries = given if isinstance(given, list | tuple) else [given]
        return [parse_detector(entry, info.context) for entry in entries]

    @model_validator(mode="after")
    def _one_start(self) -> "FitSettings":
        if self.backbone and self.init:
            raise ValueError("give `backbone` or `init`, not both")
        return self
