"""What happens to a batch of samples between the source and the shard."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic_core import to_json

from icd_pipeline.core import images
from icd_pipeline.core.captions import caption_row
from icd_pipeline.core.geometry import Size, View, crop_view, pixel_box
from icd_pipeline.data.shards.manifest import Kind
from icd_pipeline.data.shards.sidecar import skip_row
from icd_pipeline.detectors.batch import detect_batch
from icd_pipeline.errors import BadSample
from icd_pipeline.inject import inject
from icd_pipeline.recipe import Recipe
from icd_pipeline.records import (
    SUCCESS,
    TEST,
    TRAIN,
    Finished,
    Mark,
    Row,
    Sample,
    checksum,
    derive_seed,
)


@dataclass
class Stages:
    recipe: Recipe
    kind: Kind

    def process(self, samples: Sequence[Sample]) -> list[Finished]:
        """Inject (in a build), detect and caption. A bad sample comes out as a skipped row."""
        batch = [self._start(sample) for sample in samples]
        if self.recipe.detectors or self.kind == "annotate":
            self._detect([result for result in batch if result.row["status"] == SUCCESS])
        for row, image in batch:
            if row["status"] == SUCCESS:
                row["length"], row["checksum"] = len(image), checksum(image)
                caption_row(row, self.recipe.captions)
        return batch if self.kind == "build" else [Finished(row, b"") for row, _ in batch]

    def _start(self, sample: Sample) -> Finished:
        row = _row_of(sample)
        if sample.status != SUCCESS:
            return Finished(row, b"")
        seed = derive_seed(self.recipe.seed, sample.source, sample.source_key)
        in_test = derive_seed(seed, "split") < self.recipe.test_share * 2**63
        if sample.held_out or (in_test and not sample.injected):
            row["split"] = TEST
        rerun = {detector.name for detector in self.recipe.detectors}
        row["injected"] = list(sample.injected)
        row["detections"] = [old for old in sample.detections if old["detector"] not in rerun]
        if self.kind == "annotate":
            row["offset"] = sample.offset
            return Finished(row, sample.image)
        try:
            return Finished(row, self._render(sample, row, seed))
        except BadSample as error:
            skip_row(row, error.status, error.detail)
            return Finished(row, b"")

    def _render(self, sample: Sample, row: Row, seed: int) -> bytes:
        """The stored image. Marked and clean are encoded alike, or a model learns the codec."""
        recipe = self.recipe
        pixels, size = images.decode(sample.image, at_least=recipe.size)
        view = self._view(size)
        row["width"], row["height"] = view.size
        if sample.built and not recipe.inject and view == View((0, 0, *size), size):
            return sample.image
        row["detections"] = []  # they were of other pixels
        row["injected"] = [
            Mark(concept=mark["concept"], box=list(box))
            for mark in sample.injected
            if (moved := view.move(mark["box"])) and (box := pixel_box(moved, view.size))
        ]
        pixels = images.render(pixels, view, size)
        if row["split"] == TRAIN:
            row["injected"] += inject(pixels, recipe.inject, seed, sample.caption)
        return images.encode_jpeg(pixels, recipe.jpeg_quality)

    def _view(self, size: Size) -> View:
        side = self.recipe.size
        if self.recipe.resize == "crop":
            return crop_view(size, (side, side))
        scale = min(1, side / min(size))
        return View((0, 0, *size), (round(size[0] * scale), round(size[1] * scale)))

    def _detect(self, batch: list[Finished]) -> None:
        """From the encoded image, so that detectors see exactly what a trainer will."""
        recipe = self.recipe
        results = detect_batch(
            [image for _, image in batch], recipe.detectors, recipe.detection_floor
        )
        for (row, _), result in zip(batch, results, strict=True):
            if isinstance(result, BadSample):
                skip_row(row, result.status, result.detail)
            else:
                row["width"], row["height"] = result.size
                row["detections"] += [
                    found for found in result.detections if recipe.captions.wants(found["concept"])
                ]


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
    )
