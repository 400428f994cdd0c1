"""What corrected labels change in a dataset's rows."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

from icd_pipeline.core.captions import CORRECTED, CaptionSettings
from icd_pipeline.core.concepts import PROMPT_NAMES
from icd_pipeline.core.geometry import pixel_box
from icd_pipeline.data.corrections.coco_file import LabelledImage, read_coco
from icd_pipeline.data.corrections.exported import exported_boxes
from icd_pipeline.data.corrections.matching import match_keys
from icd_pipeline.data.jobs.recaption import Boxes
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.data.shards.sidecar import shard_of
from icd_pipeline.detectors.batch import MAX_DETECTIONS
from icd_pipeline.errors import IcdError
from icd_pipeline.records import Detection, Mark, Row

log = logging.getLogger(__name__)

_COLUMNS = ("key", "width", "height", "checksum", "detections", "injected")
_Label = tuple[str, tuple[int, ...]]  # concept and box


class Corrections(NamedTuple):
    reviewed: int  # images that the files list
    changed: dict[int, dict[str, Boxes]]  # by shard and key


def read_corrections(
    files: Sequence[Path], splits: Sequence[Dataset], captions: CaptionSettings
) -> Corrections:
    """The new boxes of each sample that the COCO `files` change. It checks all, writes nothing."""
    listed = [entry for file in files for entry in read_coco(file)]
    keys = match_keys([entry.image.file_name for entry in listed], splits)
    by_key: dict[str, LabelledImage] = {}
    for key, entry in zip(keys, listed, strict=True):
        if by_key.setdefault(key, entry) is not entry:
            raise IcdError(f"the labels list sample {key} twice, once as {entry.image.file_name}")
    known = [*PROMPT_NAMES, *splits[0].manifest.counts.concepts]
    names = {name for entry in listed for name, _ in entry.boxes}
    concepts = {name: _concept(name, known, captions) for name in names}
    if unnamed := sorted(set(filterfalse(captions.wants, concepts.values()))):
        log.warning("Boxes of %s are stored, but the prompts leave them out.", ", ".join(unnamed))
        captions = captions.model_copy(update={"concepts": [*(captions.concepts or ()), *unnamed]})
    changed: dict[int, dict[str, Boxes]] = defaultdict(dict)
    shards = set(map(shard_of, by_key))
    for split in splits:
        for shard in sorted(shards.intersection(split.shards)):
            for row in split.rows(shard, _COLUMNS):
                given = by_key.get(row["key"])
                if given and (boxes := _correct(row, _labels(given, row, concepts), captions)):
                    changed[shard][row["key"]] = boxes
    return Corrections(len(by_key), dict(changed))


def _concept(category: str, known: Sequence[str], captions: CaptionSettings) -> str:
    """A category is a concept by its own name or its name in prompts, or else a new one."""
    if category in known:
        return category
    for concept in known:
        if category.strip().casefold() in (concept.casefold(), captions.name(concept).casefold()):
            return concept
    if not re.fullmatch(r"\w[\w -]*", category):
        raise IcdError(f"category {category!r} is no concept's name: use letters, digits, - and _")
    log.warning("The labels bring a new concept, %r.", category)
    return category


def _labels(given: LabelledImage, row: Row, concepts: dict[str, str]) -> list[_Label]:
    image, name = given.image, given.image.file_name
    size = row["width"] or 0, row["height"] or 0
    width, height = image.width or size[0], image.height or size[1]
    if (width, height) != size:
        raise IcdError(
            f"{name} is {width:g}×{height:g} in the labels and {size[0]}×{size[1]} in the dataset; "
            "label the images as they were exported"
        )
    if image.checksum not in (None, row["checksum"]):
        raise IcdError(f"{name} in the labels is an image of another dataset")
    labels: list[_Label] = []
    for category, box in given.boxes:
        if not (inside := pixel_box(box, size)):
            raise IcdError(f"a {category} box of {name} is empty or lies outside the image")
        labels.append((concepts[category], inside))
    return labels


def _correct(row: Row, labels: list[_Label], captions: CaptionSettings) -> Boxes | None:
    """The boxes that give the row just these labels, or None if it has them already.

    A box that came back keeps its record. The rest go: an injected mark, or it would stay in the
    prompt, and the doubtful detections, or a lower threshold would undo the correction.
    """
    before = {(old["concept"], tuple(old["box"])): old for old in exported_boxes(row, captions)}
    if before.keys() == set(labels):
        return None
    if len(labels) > MAX_DETECTIONS:
        raise IcdError(f"{row['key']} has {len(labels):,} boxes; the limit is {MAX_DETECTIONS:,}")
    kept = [before[label] for label in labels if label in before]

    def stays(stored: Mark | Detection) -> bool:
        return stored in kept or not captions.wants(stored["concept"])

    added = [
        Detection(concept=concept, detector=CORRECTED, confidence=1.0, box=list(box))
        for concept, box in sorted(set(labels) - before.keys())
    ]
    marks_count = captions.labels != "detections"
    return Boxes(
        detections=[*filter(stays, row["detections"]), *added],
        injected=[mark for mark in row["injected"] if stays(mark) or not marks_count],
    )
