"""From what the user typed as SOURCE to the files that it stands for."""

import fnmatch
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path

from braceexpand import braceexpand

from icd_pipeline.data.sources.members import group_key, is_image
from icd_pipeline.errors import IcdError
from icd_pipeline.system.storage import File, as_path, describe, is_url, redact, split_query, walk

MAX_PATTERN_NAMES = 5_000_000
_MAGIC = re.compile(r"[{*\[]")


@dataclass
class Listing:
    root: Path  # what every name is relative to
    files: list[File] = field(default_factory=list)  # named one by one
    folders: list[str] = field(default_factory=list)  # taken whole, as "" or "name/"

    def __iter__(self) -> Iterator[File]:
        yield from self.files
        for folder in self.folders:
            for file in walk(self.root / folder if folder else self.root):
                yield file._replace(name=folder + file.name)


def list_source(source: str) -> Listing:
    """The files and folders that a path, a URL, a glob or a brace pattern stands for."""
    if not source.strip():
        raise IcdError("SOURCE is empty")
    path = as_path(source)
    source, query = split_query(source)
    magic = _MAGIC.search(source)
    if not (magic and is_url(source)):  # a store need not be asked for a name with braces in it
        if path.is_file():
            return _one_file(path, source)
        if path.is_dir():
            return Listing(path, folders=[""])
    if not magic:
        raise IcdError(_missing(source, path))
    start = source.rfind("/", 0, magic.start()) + 1
    while not is_url(source) and (end := source.find("/", start) + 1):
        if not as_path(source[:end]).is_dir():  # else a name such as "photos [2023]", not a pattern
            break
        start = end
    return _with_captions(_expand(as_path((source[:start] or ".") + query), source[start:]))


def _one_file(path: Path, source: str) -> Listing:
    if is_url(source):
        return Listing(path.parent, [describe(path.parent, path.name)])
    # A link keeps its own name and folder: the Hugging Face cache holds links to nameless blobs.
    folder, name = as_path(Path(source).parent), Path(source).name
    return _with_captions(Listing(folder, [describe(folder, name)]))


def _with_captions(listing: Listing) -> Listing:
    """Images that were named one by one, as by `*.jpg`, bring the files that describe them."""
    keys = {group_key(file.name, False) or "" for file in listing.files if is_image(file.name)}
    named = {file.name for file in listing.files}
    for folder in sorted(set(map(posixpath.dirname, keys))):
        for file in walk(listing.root / folder, deep=False):
            name = posixpath.join(folder, file.name)
            if name not in named and not is_image(name) and group_key(name, False) in keys:
                listing.files.append(file._replace(name=name))
    return listing


def _expand(root: Path, pattern: str) -> Listing:
    listing, listed = Listing(root), {}
    for name in _names(pattern):
        if re.search(r"[*\[]", name):
            matches = [file for file in walk(root, "/" in name) if fnmatch.fnmatch(file.name, name)]
            if not matches:
                raise IcdError(f"nothing matches {redact(str(root))}/{name}")
            listing.files += sorted(matches)
            continue
        folder, base = posixpath.split(name)
        if folder not in listed:  # one listing, where a request for each name would take minutes
            listed[folder] = {file.name: file for file in walk(root / folder, deep=False)}
        if base in listed[folder]:
            listing.files.append(listed[folder][base]._replace(name=name))
        elif (root / name).is_file():  # a server that lists nothing
            listing.files.append(describe(root, name))
        elif (root / name).is_dir():
            listing.folders.append(name.rstrip("/") + "/")
        else:
            raise IcdError(f"{redact(str(root / name))} is missing from the source")
    return Listing(root, [*dict.fromkeys(listing.files)], [*dict.fromkeys(listing.folders)])


def _names(pattern: str) -> Iterator[str]:
    if any(
        abs(int(last) - int(first)) > MAX_PATTERN_NAMES
        for first, last in re.findall(r"\{(\d+)\.\.(\d+)", pattern)
    ):
        raise IcdError(f"{pattern} stands for more than {MAX_PATTERN_NAMES:,} files")
    try:
        yield from braceexpand(pattern, escape=False)
    except ValueError:
        raise IcdError(f"{pattern} does not exist, and its braces do not close") from None


def _missing(source: str, path: Path) -> str:
    message = f"the source {redact(source)} does not exist"
    if not is_url(source) and path.parent.is_dir():
        if near := get_close_matches(path.name, [sib.name for sib in path.parent.iterdir()], n=1):
            return f"{message}; did you mean {near[0]}?"
    elif re.fullmatch(r"[\w-]+/[\w.-]+", source):
        return f"{message}. For a dataset on the Hugging Face Hub, write hf:{source}"
    return message
