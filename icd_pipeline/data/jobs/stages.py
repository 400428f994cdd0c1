"""What happens to a batch of samples between the source and the shard."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from pydantic_core import to_json

from icd_pipeline.core import images
from icd_pipeline.core.captions import CORRECTED, caption_row, is_seen_again
from icd_pipeline.core.geometry import Size, View, crop_view, pixel_box
from icd_pipeline.core.image_metadata import without_location
from icd_pipeline.data.jobs.detector_runs import Step, named_apart
from icd_pipeline.data.shards.manifest import Kind
from icd_pipeline.data.shards.sidecar import corrected_concepts, leave_out, skip_row
from icd_pipeline.detectors.batch import detect_batch
from icd_pipeline.errors import BadSample
from icd_pipeline.inject import inject
from icd_pipeline.recipe import Recipe
from icd_pipeline.records import (
    LEFT_OUT,
    SUCCESS,
    TEST,
    TRAIN,
    Detection,
    Finished,
    Mark,
    Row,
    Sample,
    checksum,
    derive_seed,
)

Boxed = TypeVar("Boxed", Mark, Detection)


@dataclass
class Stages:
    recipe: Recipe
    kind: Kind
    steps: Sequence[Step]
    keep_splits: bool = False  # of the samples that come from one of our datasets
    split_by_name: bool = False  # as the first release did, for the shards that it planned

    def __post_init__(self) -> None:
        self.steps = named_apart(self.steps)

    def process(self, samples: Sequence[Sample]) -> list[Finished]:
        """Inject (in a build), detect and caption. A bad sample comes out as a skipped row."""
        batch = [self._start(sample) for sample in samples]
        sound = [result for result in batch if result.row["status"] == SUCCESS]
        if self.kind == "annotate":
            due = [step._replace(concepts=step.due) for step in self.steps if step.due]
            seen = [result for result in sound if result.row["width"]]
            self._detect([result for result in sound if not result.row["width"]], self.steps)
            self._detect(seen if due else [], due)
        elif self.steps:
            self._detect(sound, self.steps)
        for row, image, _ in sound:
            if row["status"] == SUCCESS:
                row["length"], row["checksum"] = len(image), checksum(image)
                caption_row(row, self.recipe.captions)
        return batch if self.kind == "build" else [Finished(row, b"") for row, *_ in batch]

    def _start(self, sample: Sample) -> Finished:
        row = _row_of(sample)
        if self.kind == "annotate":
            row["key"] = sample.key
        if sample.status == LEFT_OUT:
            if self.kind == "annotate" and sample.annotated:
                row["checksum"] = checksum(sample.image)
                row["detections"], row["reviewed"] = sample.detections, sample.reviewed
            leave_out(row, sample.error_message or "")
        if sample.status != SUCCESS:
            return Finished(row, b"")
        identity = sample.source_checksum or checksum(sample.image)
        seed = derive_seed(self.recipe.seed, sample.source, sample.source_key)
        row["split"] = self._split(sample, identity, seed)
        row["injected"], row["detections"] = list(sample.injected), list(sample.detections)
        row["reviewed"] = sample.reviewed or corrected_concepts(sample.detections)
        if self.kind == "annotate":
            row["offset"], row["source_checksum"] = sample.offset, sample.source_checksum
            row["width"], row["height"] = sample.size or (None, None)
            return Finished(row, sample.image)
        row["source_checksum"] = identity
        try:
            return self._render(sample, row, seed)
        except BadSample as error:
            skip_row(row, error.status, error.detail)
            return Finished(row, b"")

    def _split(self, sample: Sample, identity: str, seed: int) -> str:
        """The image's content decides, so that its copies are never in both splits."""
        if sample.held_out:
            return TEST
        if sample.injected or (self.keep_splits and (sample.built or sample.annotated)):
            return TRAIN
        parts = (seed,) if self.split_by_name else (self.recipe.seed, identity)
        return TEST if derive_seed(*parts, "split") < self.recipe.test_share * 2**63 else TRAIN

    def _render(self, sample: Sample, row: Row, seed: int) -> Finished:
        """The stored image. Marked and clean are encoded alike, or a model learns the codec."""
        recipe, as_it_is = self.recipe, self.recipe.resize == "none"
        pixels, size = images.decode(sample.image, at_least=0 if as_it_is else recipe.size)
        view = self._view(size)
        images.refuse_speck(size, view.size)
        row["width"], row["height"] = view.size
        untouched = not recipe.inject and view == View((0, 0, *size), size)
        if untouched and (sample.built or (as_it_is and images.plain_jpeg_size(sample.image))):
            return Finished(row, without_location(sample.image))
        # A person's boxes move with the image. A detector's were of other pixels.
        drawn = [box for box in row["detections"] if box["detector"] == CORRECTED]
        if not (untouched and as_it_is):
            row["detections"] = _moved(drawn, view)
        row["injected"] = _moved(sample.injected, view)
        pixels = images.render(pixels, view, size)
        if row["split"] == TRAIN:
            row["injected"] += inject(pixels, recipe.inject, seed, sample.caption)
        left, top, right, bottom = view.window
        notes = {
            "cropped": (right - left, bottom - top) != size,
            "enlarged": view.size[0] > right - left,
            "converted": untouched and as_it_is,
        }
        image = images.encode_jpeg(pixels, recipe.jpeg_quality)
        return Finished(row, image, tuple(filter(notes.__getitem__, notes)))

    def _view(self, size: Size) -> View:
        side = self.recipe.size
        if self.recipe.resize == "crop":
            return crop_view(size, (side, side))
        scale = 1 if self.recipe.resize == "none" else min(1, side / min(size))
        return View((0, 0, *size), (round(size[0] * scale), round(size[1] * scale)))

    def _detect(self, batch: list[Finished], steps: Sequence[Step]) -> None:
        """From the encoded image, so that detectors see exactly what a trainer will."""
        if not batch:
            return
        detectors = [step.detector for step in steps]
        by_name = {step.detector.name: step for step in steps}
        replaced = {(step.label, concept) for step in steps for concept in step.concepts}
        encoded = [result.image for result in batch]
        results = detect_batch(encoded, detectors, self.recipe.detection_floor)
        for (row, *_), result in zip(batch, results, strict=True):
            if isinstance(result, BadSample):
                skip_row(row, result.status, result.detail)
                continue
            row["width"], row["height"] = result.size
            row["detections"] = [
                old
                for old in row["detections"]
                if (old["detector"], old["concept"]) not in replaced
            ]
            for found in result.detections:
                step = by_name[found["detector"]]
                if found["concept"] in step.concepts and not self._overruled(found, row):
                    row["detections"].append(found | {"detector": step.label})

    def _overruled(self, found: Detection, row: Row) -> bool:
        """A person's review stands, but it cannot speak for a mark that this run has drawn."""
        concept = found["concept"]
        if concept not in row["reviewed"]:
            return False
        marks = [mark for mark in row["injected"] if mark["concept"] == concept]
        return not (concept in self.recipe.inject and any(is_seen_again(found, m) for m in marks))


def _moved(labels: Sequence[Boxed], view: View) -> list[Boxed]:
    moved = []
    for label in labels:
        if (edges := view.move(label["box"])) and (box := pixel_box(edges, view.size)):
            moved.append(label.copy())
            moved[-1]["box"] = list(box)
    return moved


def _row_of(sample: Sample) -> Row:
    metadata = to_json(sample.metadata, inf_nan_mode="null", bytes_mode="base64", fallback=str)
    return Row(
        key="",
        source=sample.source,
        source_key=sample.source_key,
        split=TRAIN,
        status=sample.status,
        error_message=sample.error_message,
        width=None,
        height=None,
        caption=sample.caption,
        prompt="",
        detections=[],
        injected=[],
        reviewed=[],
        cells=[],
        metadata=metadata.decode(),
        offset=None,
        length=None,
        checksum=None,
        source_checksum=None,
    )
