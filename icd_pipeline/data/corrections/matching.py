"""Find the sample that a file name stands for, after a tool has moved and renamed the file."""

import posixpath
import re
import unicodedata
from collections.abc import Iterable, Sequence
from urllib.parse import unquote

from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.data.shards.sidecar import shard_of
from icd_pipeline.data.sources.members import IMAGE_SUFFIXES, split_suffix
from icd_pipeline.errors import IcdError

# A look-ahead, so that the key is found after a prefix such as "123456_" too.
_KEY = re.compile(r"(?<!\d)(?=(\d{5,}_\d{5,})(?!\d))")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # Label Studio's
_NAMES_IN_ERROR = 3


def match_keys(names: Sequence[str], splits: Sequence[Dataset]) -> list[str]:
    """Each name's key. Annotations are also found by their images' names in the source."""
    paths = {name: _as_path(unquote(name)) for name in names}
    guesses = {name: _KEY.findall(posixpath.basename(path)) for name, path in paths.items()}
    shards = {shard_of(key) for found in guesses.values() for key in found}
    known = {
        key
        for split in splits
        for shard in shards.intersection(split.shards)
        for key in split.table(shard, ["key"])["key"].to_pylist()
    }
    keys = {name: key for name, found in guesses.items() for key in found if key in known}
    if len(keys) < len(paths) and splits[0].manifest.kind == "annotate":
        keys |= _by_source_name([name for name in paths if name not in keys], splits)
    if unmatched := [name for name in paths if name not in keys]:
        raise IcdError(
            f"{len(unmatched):,} of the {len(paths):,} labelled images are not in the dataset: "
            f"{', '.join(unmatched[:_NAMES_IN_ERROR])}. A file's name must hold its sample's key."
        )
    return [keys[name] for name in names]


def _by_source_name(names: Iterable[str], splits: Sequence[Dataset]) -> dict[str, str]:
    spellings = {name: (_as_path(name), _as_path(unquote(name))) for name in names}
    candidates: dict[str, list[tuple[str, str]]] = {
        stem: [] for paths in spellings.values() for path in paths for stem in _stems(path)
    }
    for split in splits:
        for row in split.rows(columns=["key", "source_key"]):
            path = _as_path(row["source_key"])
            if (stem := _stems(path)[0]) in candidates:
                candidates[stem].append((path, row["key"]))
    keys = {}
    for name, paths in spellings.items():
        fits = {
            (_shared_end(path, source), key)
            for path in paths
            for stem in _stems(path)
            for source, key in candidates[stem]
        }
        best = sorted(key for length, key in fits if length == max(fits)[0])
        if len(best) > 1:
            raise IcdError(f"{name} may be sample {best[0]} or {best[1]}; name it by its key")
        if best:
            keys[name] = best[0]
    return keys


def _as_path(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\\", "/")


def _stems(path: str) -> tuple[str, str]:
    """The last name without an image's suffix, as it is and without a tool's prefix."""
    name = posixpath.basename(path)
    stem, suffix = split_suffix(name)
    name = stem if suffix in IMAGE_SUFFIXES else name
    return name, _UPLOAD_PREFIX.sub("", name)


def _shared_end(path: str, other: str) -> int:
    """How many names two paths share, counted from their ends."""
    return len(posixpath.commonprefix([path.split("/")[::-1], other.split("/")[::-1]]))
