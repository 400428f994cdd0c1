"""What COCO files say about a dataset's images, as reviews."""

import logging
import re
from collections.abc import Sequence
from itertools import filterfalse
from pathlib import Path

from icd_pipeline.core.captions import CaptionSettings
from icd_pipeline.core.concepts import PROMPT_NAMES
from icd_pipeline.core.geometry import pixel_box
from icd_pipeline.data.corrections.apply import Label, Review, rows_where, shown_labels
from icd_pipeline.data.corrections.coco_file import LabelledImage, read_coco
from icd_pipeline.data.corrections.matching import match_keys
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.errors import IcdError
from icd_pipeline.records import Row

log = logging.getLogger(__name__)


def read_reviews(
    files: Sequence[Path], splits: Sequence[Dataset], captions: CaptionSettings
) -> tuple[dict[str, Review], int]:
    """The reviews of the images that the `files` change, and how many images they list."""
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
    covered = {*concepts.values(), *filter(captions.wants, splits[0].manifest.counts.concepts)}
    reviews = {}
    for row in rows_where(splits, "key", by_key):
        review = Review(covered, _labels(by_key[row["key"]], row, concepts))
        if review.label_set() != shown_labels(row, covered, captions):
            reviews[row["key"]] = review
    return reviews, len(by_key)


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


def _labels(given: LabelledImage, row: Row, concepts: dict[str, str]) -> list[Label]:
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
    labels: list[Label] = []
    for category, box in given.boxes:
        if not (inside := pixel_box(box, size)):
            raise IcdError(f"a {category} box of {name} is empty or lies outside the image")
        labels.append((concepts[category], inside))
    return labels
