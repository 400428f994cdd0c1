"""A source's samples with their labels: corrected boxes, else injected marks, else metadata.

A detector's own output is never a label, unless a person kept it in an image that they corrected.
"""

import os
from collections.abc import Iterator, Sequence
from itertools import count, islice
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, BaseModel, FiniteFloat, Json, TypeAdapter, ValidationError

from icd_pipeline.core.captions import CORRECTED
from icd_pipeline.core.geometry import Box
from icd_pipeline.data.samples import as_dataset, read_samples
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.data.shards.manifest import CORRECTIONS
from icd_pipeline.data.sources.settings import SourceSettings
from icd_pipeline.data.sources.source import SourceLike
from icd_pipeline.errors import IcdError
from icd_pipeline.records import TEST, TRAIN, Detection, Mark, Sample
from icd_pipeline.system.storage import as_path


class Label(NamedTuple):
    present: bool
    boxes: list[Box] | None  # None: only the image as a whole is labelled


class Labelled(NamedTuple):
    sample: Sample  # its image is still encoded, and its status may say that it has none
    labels: dict[str, Label]  # a concept of which nothing is known is left out


class Part(NamedTuple):
    """The samples whose number in the source's order, from 0, leaves `remainder` over `every`."""

    remainder: int = 0
    every: int = 1

    @classmethod
    def parse(cls, text: str) -> "Part":
        remainder, _, every = text.partition("/")
        if not (remainder.isdecimal() and every.isdecimal() and int(remainder) < int(every)):
            raise IcdError(f"a part is K/N, with K from 0 to N-1, such as 1/2; not {text!r}")
        return cls(int(remainder), int(every))


def _in_pixels(box: Box) -> Box:
    if box[2] < box[0] or box[3] < box[1] or (0 < max(box) <= 1 and any(n % 1 for n in box)):
        raise ValueError("not [x0, y0, x1, y1] in pixels")
    return box


_Box = Annotated[
    tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat], AfterValidator(_in_pixels)
]


class _NamedBox(BaseModel):
    concept: str
    box: _Box


_Boxes = list[_NamedBox] | list[_Box] | dict[str, list[_Box] | None]
_BOXES: TypeAdapter[_Boxes] = TypeAdapter(_Boxes | Json[_Boxes])  # a CSV's cell holds JSON text
_YES_OR_NO = TypeAdapter(bool)
WHOLE = Part()


def read_labelled(
    source: SourceLike,
    concepts: Sequence[str],
    settings: SourceSettings | None = None,
    part: Part = WHOLE,
    clean: bool = False,
    limit: int | None = None,
) -> Iterator[Labelled]:
    """The samples of `part`. With `clean`, no label for a concept means that it is absent.

    Past the first `limit` samples, only those that a person reviewed are read.
    """
    dataset = _dataset_of(source)
    is_built = _build_behind(dataset) is not None
    injected = injected_concepts(source)
    for sample in islice(
        _first_and_reviewed(source, settings, limit), part.remainder, None, part.every
    ):
        labels = {}
        for concept in concepts:
            if sample.built or is_built:  # boxes in the metadata belong to the uncropped image
                boxes = _boxes_of(sample.injected, concept)
                label = Label(bool(boxes), boxes) if boxes or concept in injected else None
            else:
                label = _given_label(sample, concept, alone=len(concepts) == 1)
            label = _corrected_label(sample, concept, dataset) or label
            if label or clean:
                labels[concept] = label or Label(False, [])
        yield Labelled(sample, labels)


def _first_and_reviewed(
    source: SourceLike, settings: SourceSettings | None, limit: int | None
) -> Iterator[Sample]:
    if limit is None or as_dataset(source) is None:
        return islice(read_samples(source, settings), limit)
    numbers = count()
    return read_samples(source, where=lambda row: next(numbers) < limit or bool(row["reviewed"]))


def reviewed_concepts(source: SourceLike) -> set[str]:
    """The concepts that a person settled in any image, if the source is one of our datasets."""
    splits = [as_dataset(source, split) for split in (TRAIN, TEST)]
    rows = (
        row for split in splits if split is not None for row in split.rows(columns=["reviewed"])
    )
    return {concept for row in rows for concept in row["reviewed"]}


def injected_concepts(source: SourceLike) -> list[str]:
    """What was injected into the source's images, if `icd build` made them."""
    build = _build_behind(_dataset_of(source))
    return list(build.manifest.recipe["inject"]) if build is not None else []


def _dataset_of(source: SourceLike) -> Dataset | None:
    """The dataset that the source is, or is a split or shard of."""
    if not (isinstance(source, str | os.PathLike) and source):
        return None
    folders = [source, *map(str, as_path(source).parents[:2])]
    return next((found for found in map(as_dataset, folders) if found is not None), None)


def _build_behind(dataset: Dataset | None) -> Dataset | None:
    if dataset is not None and dataset.manifest.kind == "annotate":
        return _dataset_of(dataset.manifest.source.location)
    return dataset


def _boxes_of(marks: Sequence[Mark | Detection], concept: str) -> list[Any]:
    return [mark["box"] for mark in marks if mark["concept"] == concept]


def _corrected_label(sample: Sample, concept: str, dataset: Dataset | None) -> Label | None:
    """A person's word, which for a reviewed concept may also be that there is none."""
    drawn = [found for found in sample.detections if found["detector"] == CORRECTED]
    boxes = _boxes_of([*sample.injected, *sample.detections], concept)
    is_corrected = dataset is not None and CORRECTIONS in dataset.manifest.fingerprints
    if concept in sample.reviewed and (is_corrected or not boxes):
        return Label(bool(boxes), boxes)
    if drawn_boxes := _boxes_of(drawn, concept):  # any others may be from a later detector's run
        return Label(True, boxes if boxes == drawn_boxes else None)
    return None


def _given_label(sample: Sample, concept: str, alone: bool) -> Label | None:
    where = ", ".join(dict.fromkeys([sample.source, sample.source_key]))
    present = None
    # `text` is usually the caption, hence the second name.
    for field in (f"has_{concept}", *([concept] if concept != "text" else [])):
        if (value := sample.metadata.get(field)) not in (None, ""):
            present = _parse(_YES_OR_NO, value, f"{where}: `{field}` must be true or false")
            break
    if (given := sample.metadata.get("boxes")) in (None, ""):
        return None if present is None else Label(present, None if present else [])
    parsed = _parse(_BOXES, given, f"{where}: `boxes` must list [x0, y0, x1, y1], in pixels")
    if isinstance(parsed, dict):
        boxes = parsed.get(concept) or []
    elif all(isinstance(entry, _NamedBox) for entry in parsed):
        boxes = [entry.box for entry in parsed if entry.concept == concept]
    elif alone:
        boxes = parsed
    else:
        raise IcdError(f"{where}: its boxes name no concept; say which with one --concept")
    return Label(True, None) if present and not boxes else Label(bool(boxes), boxes)


def _parse(kind: TypeAdapter, value: Any, problem: str) -> Any:
    try:
        return kind.validate_python(value.strip() if isinstance(value, str) else value)
    except ValidationError:
        raise IcdError(f"{problem}, not {str(value)[:80]}") from None
