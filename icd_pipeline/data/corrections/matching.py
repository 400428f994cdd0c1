"""Find the image that an entry of a COCO file stands for, after a tool has renamed it.

The checksum that an export gives each image, also in its name, settles it. Without one, a key or a
name in the source will do, as long as nothing speaks for another image.
"""

import logging
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple
from urllib.parse import unquote

from icd_pipeline.data.corrections.coco_file import CocoImage
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.data.shards.privacy import public_name
from icd_pipeline.data.sources.members import IMAGE_SUFFIXES, split_suffix
from icd_pipeline.errors import IcdError
from icd_pipeline.records import Row

# A look-ahead, so that the key is found after a prefix such as "123456_" too.
_KEY = re.compile(r"(?<!\d)(?=(\d{5,}_\d{5,})(?!\d))")
_CHECKSUM = re.compile(r"\d{5}_\d{5,}[-_]([0-9a-f]{16})(?![0-9a-f])")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # Label Studio's
_ROBOFLOW_SUFFIX = re.compile(r"_[A-Za-z]{3,4}\.rf\.\w+$")
_NAMES_IN_ERROR = 3
log = logging.getLogger(__name__)


class Match(NamedTuple):
    key: str
    by_key_alone: bool  # keys repeat between datasets, so this may be another image


class _Clues(NamedTuple):
    checksums: list[str]
    keys: list[str]
    paths: list[str]


def exported_stem(row: Row) -> str:
    """An exported image's name, which says which image it is when a tool keeps nothing else."""
    return f"{row['key']}-{row['checksum']}"


def match_images(images: Sequence[CocoImage], splits: Sequence[Dataset]) -> list[Match | None]:
    """Each image's sample; None for one that is known for certain to have left the dataset."""
    clues = list(map(_clues, images))
    index = _Index(clues, splits)
    matches = [index.match(image, clue) for image, clue in zip(images, clues, strict=True)]
    missing = [number for number, match in enumerate(matches) if match is None]
    if not missing:
        return matches
    names = ", ".join(images[number].file_name for number in missing[:_NAMES_IN_ERROR])
    fault = (
        f"{len(missing):,} of the {len(images):,} labelled images are not in the dataset: {names}"
    )
    if not all(clues[number].checksums for number in missing):
        raise IcdError(f"{fault}. A file must keep the name that `icd export` gave it.")
    if len(missing) == len(images):
        raise IcdError(f"{fault}. They are images of another dataset.")
    log.warning("%s. They have changed or gone since the export, and are passed over.", fault)
    return matches


def _clues(image: CocoImage) -> _Clues:
    paths = [_as_path(spelling) for name in image.names() for spelling in (name, unquote(name))]
    names = " ".join(map(posixpath.basename, paths))
    checksums = [image.checksum] if image.checksum else _CHECKSUM.findall(names)
    if image.source_key:
        paths.append(_as_path(image.source_key))
    return _Clues(checksums, _KEY.findall(names), paths)


class _Index:
    """The rows that any of the clues points to."""

    def __init__(self, clues: Sequence[_Clues], splits: Sequence[Dataset]) -> None:
        checksums = {checksum for clue in clues for checksum in clue.checksums}
        keys = {key for clue in clues for key in clue.keys}
        stems = {stem for clue in clues for path in clue.paths for stem in _stems(path)}
        # A built image has other pixels than the source's of that name.
        annotated = splits[0].manifest.kind == "annotate"
        self._by_key: dict[str, Row] = {}
        self._by_checksum: dict[str, list[Row]] = defaultdict(list)
        self._by_stem: dict[str, list[Row]] = defaultdict(list)
        for split in splits:
            for row in split.rows(columns=["key", "source_key", "checksum"]):
                if row["key"] in keys:
                    self._by_key[row["key"]] = row
                if row["checksum"] in checksums:
                    self._by_checksum[row["checksum"]].append(row)
                if annotated and (stem := _stems(_as_path(row["source_key"]))[0]) in stems:
                    self._by_stem[stem].append(row)

    def match(self, image: CocoImage, clues: _Clues) -> Match | None:
        if copies := [row for checksum in clues.checksums for row in self._by_checksum[checksum]]:
            best_copy = next((row for row in copies if row["key"] in clues.keys), copies[0])
            return Match(best_copy["key"], False)
        named = self._named(clues.paths)
        keyed = [self._by_key[key] for key in clues.keys if key in self._by_key]
        if (
            clues.checksums
        ):  # of no image here, unless the source's files are named like an export's
            named = [row for row in named if clues.checksums[0] in row["source_key"]]
            keyed = []
        if image.source_key:
            keyed = [
                row
                for row in keyed
                if public_name(row["source_key"]) == public_name(image.source_key)
            ]
            named = [] if keyed else named
        if not (candidates := [*keyed, *named]):
            return None
        _refuse_rivals(image.file_name, candidates)
        return Match(candidates[0]["key"], by_key_alone=not (named or image.source_key))

    def _named(self, paths: Collection[str]) -> list[Row]:
        """The rows whose path in the source ends most like one of these."""
        fits = [
            (_shared_end(path, _as_path(row["source_key"])), row)
            for path in paths
            for stem in _stems(path)
            for row in self._by_stem[stem]
        ]
        longest = max((length for length, _ in fits), default=0)
        return [row for length, row in fits if length == longest]


def _refuse_rivals(name: str, rows: Sequence[Row]) -> None:
    if rival := next((row for row in rows if row["checksum"] != rows[0]["checksum"]), None):
        first, second = (f"{row['key']} ({row['source_key']})" for row in (rows[0], rival))
        raise IcdError(
            f"{name} may be sample {first} or {second}; label the files that `icd export` writes"
        )


def _as_path(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\\", "/")


def _stems(path: str) -> tuple[str, str]:
    """The last name without an image's suffix, as it is and without what a tool adds."""
    name = posixpath.basename(path)
    stem, suffix = split_suffix(name)
    name = stem if suffix in IMAGE_SUFFIXES else name
    return name, _ROBOFLOW_SUFFIX.sub("", _UPLOAD_PREFIX.sub("", name))


def _shared_end(path: str, other: str) -> int:
    """How many names two paths share, counted from their ends."""
    return len(posixpath.commonprefix([path.split("/")[::-1], other.split("/")[::-1]]))
