"""A sample before it is read: where its parts lie. Every kind of source comes down to these."""

import re
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from pydantic_core import from_json

from icd_pipeline.core.settings import unknown
from icd_pipeline.data.sources import zip_members
from icd_pipeline.data.sources.captions import find_caption
from icd_pipeline.data.sources.columns import CAPTION_SUFFIXES, find_column
from icd_pipeline.data.sources.settings import SourceSettings
from icd_pipeline.errors import BadFile, BadSample, IcdError
from icd_pipeline.records import TEST, Sample
from icd_pipeline.system.storage import fetch_range, is_url, open_stream
from icd_pipeline.system.text import UnclearText, decode_text

MAX_MEMBER_BYTES = 512 << 20
MAX_FIELDS_BYTES = 16 << 20
MAX_CAPTION_CHARACTERS = 100_000
UNCLEAR_ENCODING = "unclear_encoding"
STATE_ENCODING = "save it as UTF-8, or name its encoding with --set source.encoding=NAME"

_OUR_FIELDS = {"source_key", "caption", "prompt", "detections", "injected", "cells", "metadata"}
# Scrapers cut captions in the middle of an emoji, and JSON then holds half of it.
_ESCAPES = re.compile(
    r"(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f]\w\w", re.IGNORECASE | re.ASCII
)


class Span(NamedTuple):
    """Bytes in a file below the source's root. In a zip: a member's header, and its full size."""

    file: str
    offset: int
    size: int  # -1 if the file is missing


Part = Span | bytes


@dataclass(slots=True)
class Entry:
    source: str
    key: str
    image: Part | None = None
    caption: Part | None = None
    json: Part | None = None
    labels: dict[str, Part] = field(default_factory=dict)  # other small text members, by suffix
    fields: dict[str, Any] = field(default_factory=dict)  # a table's row
    problem: BadSample | None = None
    offset: int | None = None  # of an image that it carries, if that can be read from `source` too

    def carried_bytes(self) -> int:
        return len(self.image) if isinstance(self.image, bytes) else 0


class SpanReader:
    """Keeps the last file open, since neighbouring spans mostly share one.

    For `scattered` spans it fetches no byte more from a store, and threads may then share it.
    """

    def __init__(self, root: Path, scattered: bool = False) -> None:
        self.root = root
        self._is_remote = is_url(root)
        self._scattered = scattered
        self._name: str | None = None
        self._file: BinaryIO | None = None

    def read(self, part: Part, limit: int = MAX_MEMBER_BYTES) -> bytes:
        size = len(part) if isinstance(part, bytes) else part.size
        if size > limit:
            raise BadSample("too_large", f"a part has {size:,} bytes; the limit is {limit:,}")
        if isinstance(part, bytes):
            return part
        if size < 0:
            raise BadSample("missing_file", f"{printable(part.file)} does not exist")
        try:
            if part.file[-4:].lower() == ".zip":
                return zip_members.unpack(partial(self._read_at, part.file), part.offset, size)
            return self._read_at(part.file, part.offset, size)
        except OSError as error:  # not the sample's fault, so a later run should try it again
            raise BadFile(f"cannot read {printable(part.file)}: {error}") from error

    def _read_at(self, name: str, offset: int, size: int) -> bytes:
        if self._is_remote and self._scattered:
            return fetch_range(self.root / name, offset, size)
        if self._file is None or self._name != name:
            self.close()
            self._file, self._name = open_stream(self.root / name), name
        self._file.seek(offset)
        return self._file.read(size)

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None


def printable(name: str) -> str:
    """A file name as valid text, even if its bytes are not UTF-8."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def parse_json(text: str) -> Any:
    """JSON's value, with a replacement character for each half of a surrogate pair."""
    return from_json(_ESCAPES.sub(lambda found: found[1] or "\ufffd", text))


def load(entries: Iterable[Entry], root: Path, settings: SourceSettings) -> Iterator[Sample]:
    """Read each entry's parts. A bad one becomes a sample that carries its reason."""
    with closing(SpanReader(root)) as reader:
        for entry in entries:
            sample = Sample(printable(entry.source), printable(entry.key))
            try:
                _read_text(sample, entry, reader, settings)
                _read_image(sample, entry, reader)
            except BadSample as error:
                sample.status, sample.error_message = error.status, error.detail
            yield sample


def _read_image(sample: Sample, entry: Entry, reader: SpanReader) -> None:
    if entry.problem:
        raise entry.problem
    if entry.image is None:
        raise BadSample("no_image", "the sample has no image")
    sample.image, sample.offset = reader.read(entry.image), entry.offset
    if isinstance(entry.image, Span) and entry.image.file == sample.source:
        sample.offset = entry.image.offset


def require_captions(
    entries: Iterable[Entry], root: Path, chosen: str, encoding: str | None = None
) -> None:
    """Refuse a caption column that no entry has, or caption files would stand in for it."""
    known: dict[str, Any] = {}
    with closing(SpanReader(root)) as reader:
        for entry in entries:
            with suppress(BadSample):
                known |= _fields(entry, reader, encoding)
            if entry.caption is not None:  # by any of its names
                known |= dict.fromkeys(CAPTION_SUFFIXES)
            if find_column(known, chosen, ()) or known.keys() >= _OUR_FIELDS:
                return
    raise IcdError(unknown("caption column", chosen, list(known)))


def _text(entry: Entry, part: Part, reader: SpanReader, encoding: str | None) -> str:
    try:
        return decode_text(reader.read(part, MAX_FIELDS_BYTES), encoding).rstrip("\r\n")
    except UnclearText as error:
        if isinstance(part, Span) and part.file != entry.source:
            raise _unclear(part.file, error) from None
        raise _unclear(f"the text of {entry.key} in {entry.source}", error) from None


def _unclear(name: str, error: UnclearText) -> BadSample:
    return BadSample(UNCLEAR_ENCODING, f"{printable(name)}: {error}; {STATE_ENCODING}")


def _fields(entry: Entry, reader: SpanReader, encoding: str | None) -> dict[str, Any]:
    fields: dict[str, Any] = {
        suffix: _text(entry, part, reader, encoding) for suffix, part in entry.labels.items()
    }
    if entry.json is not None:
        fields |= _json_fields(_text(entry, entry.json, reader, encoding))
    return fields | entry.fields


def _read_text(sample: Sample, entry: Entry, reader: SpanReader, settings: SourceSettings) -> None:
    fields = _fields(entry, reader, settings.encoding)
    if fields.keys() >= _OUR_FIELDS:
        _inherit(sample, fields)
        return
    try:
        column, caption = find_caption(fields, settings.caption_column, settings.encoding)
    except UnclearText as error:
        raise _unclear(f"the caption of {entry.key} in {entry.source}", error) from None
    # A caption file wins over a field that nobody asked for by name, but not over a table's.
    asked_for = column and (settings.caption_column or (caption and column in entry.fields))
    if entry.caption is not None and not asked_for:
        caption = _text(entry, entry.caption, reader, settings.encoding) or caption
    if column and fields[column] in (caption, None):
        del fields[column]
    sample.caption, sample.metadata = caption[:MAX_CAPTION_CHARACTERS], fields
    if len(caption) > MAX_CAPTION_CHARACTERS:
        raise BadSample(
            "caption_too_long",
            f"{len(caption):,} characters; the limit is {MAX_CAPTION_CHARACTERS:,}",
        )


def _json_fields(text: str) -> dict[str, Any]:
    try:
        value = parse_json(text) if text.strip() else {}
    except ValueError as error:
        raise BadSample("unreadable_metadata", f"its JSON is damaged: {error}") from error
    return value if isinstance(value, dict) else {"json": value}


def _inherit(sample: Sample, row: dict[str, Any]) -> None:
    """One of our own samples: its KEY.txt is a prompt, and the caption lies in the row."""
    sample.built = True
    sample.held_out = row.get("split") == TEST
    sample.caption = row["caption"]
    sample.metadata = parse_json(row["metadata"])
    sample.injected, sample.detections = row["injected"], row["detections"]
    sample.reviewed, sample.source_checksum = row.get("reviewed", []), row.get("source_checksum")
