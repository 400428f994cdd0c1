"""A source's samples with their labels: boxes, a yes or no for the image, or the injected truth."""

import os
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, BaseModel, FiniteFloat, Json, TypeAdapter, ValidationError

from icd_pipeline.core.geometry import Box
from icd_pipeline.data.samples import read_samples
from icd_pipeline.data.shards.manifest import read_manifest
from icd_pipeline.data.sources.settings import SourceSettings
from icd_pipeline.data.sources.source import SourceLike
from icd_pipeline.errors import IcdError
from icd_pipeline.records import Sample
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
) -> Iterator[Labelled]:
    """With `clean`, an image with no label for a concept is known to be free of it."""
    injected = injected_concepts(source)
    for sample in islice(read_samples(source, settings), part.remainder, None, part.every):
        labels = {}
        for concept in concepts:
            if not sample.built:
                label = _given_label(sample, concept, alone=len(concepts) == 1)
            else:  # boxes that came with the source's metadata belong to the uncropped image
                boxes: Any = [one["box"] for one in sample.injected if one["concept"] == concept]
                label = Label(bool(boxes), boxes) if boxes or concept in injected else None
            if label or clean:
                labels[concept] = label or Label(False, [])
        yield Labelled(sample, labels)


def injected_concepts(source: SourceLike) -> list[str]:
    """What the recipe injects, if the source is a built dataset, or a split or shard of one."""
    if isinstance(source, str | os.PathLike):
        path = as_path(source)
        for folder in (path, *path.parents[:2]):
            if manifest := read_manifest(folder):
                return list(manifest.recipe["inject"])
    return []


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
    elif all(isinstance(one, _NamedBox) for one in parsed):
        boxes = [one.box for one in parsed if one.concept == concept]
    elif alone:
        boxes = parsed
    else:
        raise IcdError(
            f"{where}: its boxes name no concept; say which they show with one --concept"
        )
    return Label(True, None) if present and not boxes else Label(bool(boxes), boxes)


def _parse(kind: TypeAdapter, value: Any, problem: str) -> Any:
    try:
        return kind.validate_python(value.strip() if isinstance(value, str) else value)
    except ValidationError:
        raise IcdError(f"{problem}, not {str(value)[:80]}") from None
