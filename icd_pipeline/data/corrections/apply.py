"""Write a dataset again with what people decided about its images."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from pydantic_core import to_json

from icd_pipeline.core.captions import CORRECTED, CaptionSettings
from icd_pipeline.data.corrections.exported import exported_boxes
from icd_pipeline.data.executors.run import ExecutorOptions
from icd_pipeline.data.executors.summary import DatasetSummary
from icd_pipeline.data.jobs.from_dataset import run_rewrite
from icd_pipeline.data.jobs.recaption import Boxes, CaptionJob
from icd_pipeline.data.shards.dataset import Dataset, read_sidecar
from icd_pipeline.data.shards.manifest import CORRECTIONS, sidecars_of
from icd_pipeline.data.shards.sidecar import shard_of
from icd_pipeline.detectors.batch import MAX_DETECTIONS
from icd_pipeline.errors import IcdError
from icd_pipeline.records import Detection, Row, checksum
from icd_pipeline.system.storage import as_path, refuse_inside

Label = tuple[str, Sequence[int]]  # a concept, and a box in the row's pixels
_COLUMNS = ("key", "width", "height", "checksum", "detections", "injected", "reviewed")

A_REVIEW = "a review"  # among the fingerprints of an OUT that `icd review` keeps up to date


class Review(NamedTuple):
    """A person's word on one image: of `concepts` it holds just these `labels`, perhaps none."""

    concepts: Collection[str]
    labels: Collection[Label]

    def label_set(self) -> set[Label]:
        return {(concept, tuple(box)) for concept, box in self.labels}

    def all_concepts(self) -> set[str]:
        return {*self.concepts, *(concept for concept, _ in self.labels)}


class CaptionSummary(DatasetSummary):
    reviewed: int = 0  # images that a person gave labels for
    corrected: int = 0  # those of them whose boxes changed
    emptied: int = 0  # those of them that lost all their boxes

    def __str__(self) -> str:
        text = super().__str__()
        if self.reviewed:
            text += f"\n  labels: {self.corrected:,} of {self.reviewed:,} images changed"
        if self.emptied:
            text += f", and {self.emptied:,} lost all their boxes"
        return text


def write_corrected(
    dataset: str | os.PathLike[str],
    out: str | os.PathLike[str],
    reviews: Mapping[str, Review],
    *,
    captions: CaptionSettings | None = None,
    executor: ExecutorOptions | None = None,
    replace: bool = False,
) -> CaptionSummary:
    """Write `dataset` to `out` with the `reviews`, which go by key, in either split.

    A review also holds for the other rows of the same image, unless they have their own. All are
    checked before anything is written. `captions` defaults to the dataset's settings. Other reviews
    in `out` are refused; with `replace`, they give way, and only shards that differ are written.
    """
    old, folder = Dataset(dataset), as_path(out)
    refuse_inside(folder, old.path)
    captions = captions or old.captions
    boxes: dict[int, dict[str, Boxes]] = defaultdict(dict)
    by_image: dict[str, Review] = {}
    corrected = emptied = 0
    for row in rows_where(old, "key", reviews):
        review = reviews[row["key"]]
        _check(row, review.label_set())
        before = shown_labels(row, review.all_concepts(), captions)
        corrected += before != review.label_set()
        emptied += bool(before and not review.labels)
        boxes[shard_of(row["key"])][row["key"]] = reviewed_boxes(row, review, captions)
        by_image.setdefault(row["checksum"] or "", review)
    if unknown := reviews.keys() - {key for shard in boxes.values() for key in shard}:
        raise IcdError(f"the dataset has no sample {min(unknown)}")
    for row in rows_where(old, "checksum", by_image):
        if row["key"] not in reviews:
            review = by_image[row["checksum"] or ""]
            boxes[shard_of(row["key"])][row["key"]] = reviewed_boxes(row, review, captions)
    fingerprints = {CORRECTIONS: checksum(to_json(boxes))} if boxes else {}
    if replace:
        fingerprints = {CORRECTIONS: A_REVIEW}
    job = CaptionJob(old, folder, captions)
    summary = run_rewrite(
        job, old.manifest, fingerprints, executor or ExecutorOptions(), boxes, replace
    )
    return CaptionSummary(
        **dict(summary), reviewed=len(reviews), corrected=corrected, emptied=emptied
    )


def rows_where(dataset: Dataset, column: str, values: Collection[str]) -> Iterable[Row]:
    """The boxes of each row, of either split or left out, whose `column` holds one of `values`."""
    if not values:
        return
    import pyarrow as pa
    import pyarrow.compute as pc

    wanted = pa.array(list(values), pa.string())
    for name in sidecars_of(dataset.manifest.shards):
        matches = pc.is_in(read_sidecar(dataset.path, name, [column])[column], wanted)
        if pc.any(matches).as_py():
            yield from read_sidecar(dataset.path, name, _COLUMNS).filter(matches).to_pylist()


def shown_labels(row: Row, concepts: Collection[str], captions: CaptionSettings) -> set[Label]:
    """The row's labels of these concepts, as a person is shown them."""
    shown = exported_boxes(row, captions.model_copy(update={"concepts": list(concepts)}))
    return {(label["concept"], tuple(label["box"])) for label in shown}


def reviewed_boxes(row: Row, review: Review, captions: CaptionSettings) -> Boxes:
    """The row's boxes after the review.

    Each that stands becomes the person's own, so that no threshold undoes the review. An injected
    mark that stands stays what it is. One that does not must go, or it would stay in the prompt.
    """
    concepts, labels = review.all_concepts(), review.label_set()
    marks = row["injected"]
    if captions.labels != "detections":
        marks = [
            mark
            for mark in marks
            if mark["concept"] not in concepts or (mark["concept"], tuple(mark["box"])) in labels
        ]
        labels -= {(mark["concept"], tuple(mark["box"])) for mark in marks}
    detections = [stored for stored in row["detections"] if stored["concept"] not in concepts]
    detections += [
        Detection(concept=concept, detector=CORRECTED, confidence=1.0, box=list(map(int, box)))
        for concept, box in sorted(labels)
    ]
    reviewed = sorted(concepts.union(row["reviewed"]))
    return Boxes(detections=detections, injected=marks, reviewed=reviewed)


def _check(row: Row, labels: Collection[Label]) -> None:
    if not row["width"]:
        raise IcdError(f"sample {row['key']} is not in the dataset: it was skipped or left out")
    if len(labels) > MAX_DETECTIONS:
        raise IcdError(f"{row['key']} has {len(labels):,} boxes; the limit is {MAX_DETECTIONS:,}")
    for concept, (x0, y0, x1, y1) in labels:
        if not (0 <= x0 < x1 <= (row["width"] or 0) and 0 <= y0 < y1 <= (row["height"] or 0)):
            raise IcdError(f"a {concept} box of {row['key']} is empty or lies outside the image")
