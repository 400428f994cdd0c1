"""What COCO files say about a dataset's images, as reviews."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import filterfalse
from pathlib import Path

from icd_pipeline.core.captions import CaptionSettings
from icd_pipeline.core.concepts import PROMPT_NAMES
from icd_pipeline.core.geometry import pixel_box
from icd_pipeline.data.corrections.apply import Label, Review, rows_where, shown_labels
from icd_pipeline.data.corrections.coco_file import LabelFile, LabelledImage, read_coco
from icd_pipeline.data.corrections.matching import match_images
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.errors import IcdError
from icd_pipeline.records import Row

# More images than this that lose a concept need the user's word; fewer, if they are most of them.
MANY, MANY_IF_MOST = 20, 4
log = logging.getLogger(__name__)


@dataclass
class CocoImport:
    """A file does not say which of its images a person looked at, so only changed ones count.

    With `all_reviewed`, every image does. With `skip_empty`, none that has no box does.
    """

    splits: Sequence[Dataset]
    captions: CaptionSettings
    all_reviewed: bool = False
    skip_empty: bool = False
    listed: int = 0  # images of the dataset that the files have named

    def reviews(self, paths: Sequence[Path]) -> dict[str, Review]:
        """By key. Several files may speak of one image, each for other concepts."""
        reviews: dict[str, Review] = {}
        for path in paths:
            for key, review in self._reviews_in(read_coco(path)).items():
                other = reviews.get(key, Review((), ()))
                shared = other.all_concepts() & review.all_concepts()
                if any(concept in shared for concept, _ in other.label_set() ^ review.label_set()):
                    raise IcdError(f"the labels list sample {key} twice, with other boxes")
                concepts = other.all_concepts() | review.all_concepts()
                reviews[key] = Review(concepts, other.label_set() | review.label_set())
        return reviews

    def _reviews_in(self, file: LabelFile) -> dict[str, Review]:
        concepts = self._concepts(file)
        counted = self.splits[0].manifest.counts.concepts
        covered = set(
            concepts.values() if file.categories else filter(self.captions.wants, counted)
        )
        by_key, unsure = self._match(file)
        reviews, unchanged, changed_images = {}, {}, set()
        had: Counter[str] = Counter()
        lost: Counter[str] = Counter()
        for row in rows_where(self.splits[0], "key", by_key):
            entries = by_key[row["key"]]
            before = shown_labels(row, covered, self.captions)
            given = [set(_labels(entry, row, concepts)) for entry in entries]
            edits = {frozenset(labels) for labels in given if labels != before}
            if len(edits) > 1:
                raise IcdError(f"the labels list sample {row['key']} twice, with other boxes")
            labels = edits.pop() if edits else before
            if not labels and (self.skip_empty or entries[0].image.never_opened()):
                continue
            had.update({concept for concept, _ in before})
            lost.update({concept for concept, _ in before} - {concept for concept, _ in labels})
            if labels != before:
                reviews[row["key"]] = Review(covered, labels)
                changed_images.add(row["checksum"])
            else:
                unchanged[row["key"]] = row["checksum"], Review(covered, labels)
        doubts = {key: review for key, review in reviews.items() if key in unsure}
        confirmed = sum(bool(review.labels) for _, review in unchanged.values())
        self._refuse_other_numbering(doubts, covered, confirmed)
        if not self.all_reviewed:
            _refuse_wiping(had, lost)
            return reviews
        # An untouched copy must not hold out against the correction of the same image.
        return reviews | {
            key: review for key, (image, review) in unchanged.items() if image not in changed_images
        }

    def _match(self, file: LabelFile) -> tuple[dict[str, list[LabelledImage]], set[str]]:
        """The file's entries by key, and the keys that nothing else vouches for."""
        matches = match_images([entry.image for entry in file.images], self.splits)
        by_key: dict[str, list[LabelledImage]] = {}
        for match, entry in zip(matches, file.images, strict=True):
            if match and match.by_key_alone and match.key in by_key:
                name = entry.image.file_name
                raise IcdError(f"the labels list sample {match.key} twice, once as {name}")
            if match:
                by_key.setdefault(match.key, []).append(entry)
        self.listed += len(by_key)
        return by_key, {match.key for match in matches if match and match.by_key_alone}

    def _concepts(self, file: LabelFile) -> dict[str, str]:
        """The concept of each category that has a box, or that the prompts name."""
        captions, known = self.captions, [*PROMPT_NAMES, *self.splits[0].manifest.counts.concepts]
        boxed = {name for entry in file.images for name, _ in entry.boxes}
        concepts = {}
        for category in file.categories:
            concept = _known_concept(category, known, captions)
            if category in boxed:
                concepts[category] = concept or _new_concept(category)
            elif concept and captions.wants(concept):
                concepts[category] = concept
        if unnamed := sorted(set(filterfalse(captions.wants, concepts.values()))):
            log.warning(
                "Boxes of %s are stored, but the prompts leave them out.", ", ".join(unnamed)
            )
        return concepts

    def _refuse_other_numbering(
        self, doubts: dict[str, Review], concepts: Collection[str], confirmed: int
    ) -> None:
        """Boxes that are, to the pixel, another image's own were exported under other keys."""
        wanted = {frozenset(review.labels) for review in doubts.values() if review.labels}
        if not wanted:
            return
        owners: Counter[frozenset[Label]] = Counter()
        for split in self.splits:
            for row in split.rows(columns=["detections", "injected"]):
                labels = frozenset(shown_labels(row, concepts, self.captions))
                owners[labels] += labels in wanted
        misplaced = [key for key, review in doubts.items() if owners[frozenset(review.labels)] == 1]
        if len(misplaced) > max(confirmed, 1):
            raise IcdError(
                f"{len(misplaced):,} labelled images, such as {misplaced[0]}, have the very boxes "
                "of other samples, so the labels are of a dataset with other keys. Apply them to "
                "the one that was exported, and bring that up to date with `icd annotate`."
            )


def _refuse_wiping(had: Counter[str], lost: Counter[str]) -> None:
    for concept, count in lost.most_common():
        if count > MANY or (count > MANY_IF_MOST and 2 * count > had[concept]):
            raise IcdError(
                f"{count:,} of the {had[concept]:,} listed images with {concept} would lose all "
                "their boxes of it. If a person looked at each, add --all-reviewed. If the work "
                "is half done, add --skip-empty to leave the images with no box as they are."
            )


def _known_concept(category: str, known: Sequence[str], captions: CaptionSettings) -> str | None:
    """A category is a concept by its own name, or by its name in prompts."""
    if category in known:
        return category
    for concept in known:
        if category.strip().casefold() in (concept.casefold(), captions.name(concept).casefold()):
            return concept
    return None


def _new_concept(category: str) -> str:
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
    labels: list[Label] = []
    for category, box in given.boxes:
        if not (inside := pixel_box(box, size)):
            raise IcdError(f"a {category} box of {name} is empty or lies outside the image")
        labels.append((concepts[category], inside))
    return labels
