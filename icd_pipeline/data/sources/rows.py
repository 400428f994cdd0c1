"""From the rows of a table (parquet, CSV, JSON or text) to entries. Every reader meets tables."""

import base64
import posixpath
import re
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from icd_pipeline.core.settings import unknown
from icd_pipeline.data.sources.caption_files import NoRows, json_rows, line_rows
from icd_pipeline.data.sources.columns import (
    CAPTION_COLUMNS,
    IMAGE_COLUMNS,
    NAME_COLUMNS,
    find_column,
    find_columns,
)
from icd_pipeline.data.sources.delimited import NoHeader, read_delimited
from icd_pipeline.data.sources.entries import STATE_ENCODING, Entry, Span
from icd_pipeline.data.sources.masks import is_mask_column
from icd_pipeline.data.sources.members import is_image, split_suffix
from icd_pipeline.data.sources.settings import SourceSettings
from icd_pipeline.errors import BadFile, BadSample, IcdError
from icd_pipeline.system.storage import describe, is_url, open_stream, redact

SUFFIXES = (".parquet", ".csv", ".tsv", ".jsonl", ".ndjson")
# Mostly these go with one image, but one file may hold all the captions.
CAPTION_FILE_SUFFIXES = (".json", ".txt", ".token")
LINK_COLUMNS = ("url", "imageurl", "imgurl", "link")
# A data URI, or how JPEG, PNG, GIF and WebP start in base64.
_BASE64 = re.compile(r"data:image/[\w.+-]+;base64,|(?=/9j/\S{40}|iVBORw0KGgo|R0lGOD|UklGR\S{40})")
_BLANK_ROWS = 10_000  # how far to look for a row that shows what a table holds

TableRow = dict[str, Any]


class NoImages(IcdError):
    """A table that does not hold or name any image."""


def is_metadata(name: str) -> bool:
    stem, suffix = split_suffix(posixpath.basename(name).lower())
    return stem == "metadata" and f".{suffix}" in (*SUFFIXES, ".json")


def apart_from(metadata: list[str], others: Iterable[str]) -> list[str]:
    """The tables that have no metadata file in their folder, above it or below it."""
    folders = {PurePosixPath(name).parent for name in metadata}
    above = {folder for name in metadata for folder in PurePosixPath(name).parents}
    parents = {name: PurePosixPath(name).parents for name in others}
    return [name for name, up in parents.items() if up[0] not in above and folders.isdisjoint(up)]


def table_rows(
    path: Path, settings: SourceSettings, headerless: bool = True
) -> Generator[TableRow]:
    """With `headerless`, a file with no header may give an image and its caption on each line."""
    suffix = path.suffix.lower()
    try:
        if suffix == ".parquet":
            yield from _parquet_rows(path)
        elif suffix in (".csv", ".tsv", ".txt", ".token"):
            yield from _text_rows(path, settings, headerless and not is_metadata(path.name))
        elif suffix in (".json", ".jsonl", ".ndjson"):
            yield from json_rows(path, settings.encoding)
        else:
            raise NoRows(f"{path.name} is no kind of table that is read")
    except UnicodeError as error:
        raise BadFile(f"{path.name}: {error}; {STATE_ENCODING}") from error
    except (pa.ArrowException, OSError) as error:
        raise BadFile(f"cannot read {path.name}: {error}") from error


def _text_rows(path: Path, settings: SourceSettings, headerless: bool) -> Iterator[TableRow]:
    is_prose = path.suffix.lower() in CAPTION_FILE_SUFFIXES  # where "photo" may be a caption

    def is_header(names: list[str]) -> bool:
        if any(map(is_image, names)):
            return False
        usual: tuple[str, ...] = () if is_prose else IMAGE_COLUMNS + LINK_COLUMNS
        if find_column(names, settings.caption_column, (*CAPTION_COLUMNS, "comment")):
            usual = IMAGE_COLUMNS + LINK_COLUMNS + NAME_COLUMNS
        return bool(find_column(names, settings.image_column, usual))

    try:
        yield from read_delimited(path, is_header, settings.encoding)
    except NoHeader as error:
        refusal = NoImages(f"{error}. {_name_it(settings)}")
        if not headerless:
            raise refusal from error
        try:
            yield from line_rows(path, settings.encoding, stems=is_prose)
        except NoRows:
            raise refusal from error


def _parquet_rows(path: Path) -> Iterator[TableRow]:
    # Without a buffer size, Arrow loads a whole row group, which can be the whole file.
    with (
        open_stream(path) as file,
        pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False) as table,
    ):
        for batch in table.iter_batches(batch_size=32, use_threads=False):
            yield from batch.to_pylist()


def example_row(path: Path, settings: SourceSettings, headerless: bool = True) -> TableRow:
    """The first row that shows what the table holds; empty if it has no rows."""
    with closing(table_rows(path, settings, headerless)) as rows:
        return (_head(rows, settings) or [{}])[-1]


def _head(rows: Iterator[TableRow], settings: SourceSettings) -> list[TableRow]:
    """The rows up to the first whose image is not blank, as that of a failed download is."""
    head = []
    for row in rows:
        head.append(row)
        column = _find_images(row, settings)
        if not column or row[column] not in (None, "", []) or len(head) == _BLANK_ROWS:
            break
    return head


def _find_images(row: TableRow, settings: SourceSettings) -> str | None:
    if settings.image_column:
        return find_column(row, settings.image_column, ())
    # Beside `file_name`, an `image` may be a number or a link, and `bytes` the file's size.
    usual = find_columns(row, None, IMAGE_COLUMNS)
    first = {column: _first(value) for column, value in row.items()}
    best_first = chain(
        (column for column in usual if image_bytes(first[column])),
        (column for column in usual if isinstance(first[column], dict)),
        (column for column in usual[:1] if first[column] is None),  # a later row will tell
        (column for column in usual if is_image_file(first[column])),
        (column for column in usual if first[column] == ""),
        usual,
        (column for column in sorted(row, key=is_mask_column) if _holds_image(row[column])),
    )
    return next(best_first, None) or _name_column(row, settings)


def _holds_image(value: Any) -> bool:
    return bool(image_bytes(_first(value)))


def _name_column(row: TableRow, settings: SourceSettings) -> str | None:
    has_caption = find_column(row, settings.caption_column, CAPTION_COLUMNS)
    if not has_caption or find_column(row, None, LINK_COLUMNS):
        return None
    columns = find_columns(row, None, NAME_COLUMNS)
    columns.sort(key=lambda column: not is_image_file(row[column]))
    return next(iter(columns), None)


def _first(value: Any) -> Any:
    """A cell's first image, if it is a list of them."""
    return next(iter(value), None) if isinstance(value, list) else value


def is_image_file(value: Any) -> bool:
    return isinstance(value, str) and is_image(value.strip()) and not is_url(value)


def image_paths(row: TableRow, settings: SourceSettings) -> list[str]:
    """The files that a row names as its images."""
    column = _find_images(row, settings)
    return [
        path for value in _cells(row[column] if column else None) if (path := image_path(value))
    ]


def _cells(value: Any) -> list[Any]:
    return (value or [None]) if isinstance(value, list) else [value]


def image_column(row: TableRow, name: str, settings: SourceSettings) -> str:
    """Where a table with this example row keeps its images."""
    column = _find_images(row, settings)
    value = _first(row[column]) if column else None
    links = isinstance(value, str) and is_url(value)
    if links or (not column and not settings.image_column and find_column(row, None, LINK_COLUMNS)):
        raise NoImages(
            f"{name} holds URLs and no images. Download them first, for example with "
            "img2dataset, and give the folder that it writes."
        )
    if not column:
        raise NoImages(f"{name} has no image column among {list(row)}. {_name_it(settings)}")
    return column


def names_files(row: TableRow, column: str) -> bool:
    value = _first(row[column])
    return image_bytes(value) is None and image_path(value) is not None


def _name_it(settings: SourceSettings) -> str:
    asked = f"There is no {settings.image_column!r}. " if settings.image_column else ""
    return f"{asked}Name the images' column with --set source.image_column=NAME."


def table_entries(
    rows: Iterable[TableRow], name: str, settings: SourceSettings, locate: Callable[[str], Entry]
) -> Iterator[Entry]:
    """`locate` gives the entry for a path that a row names."""
    rows = iter(rows)
    if not (head := _head(rows, settings)):
        return
    example = head[-1]
    column = image_column(example, name, settings)
    chosen = settings.caption_column
    if chosen and not (
        find_column(example, chosen, ()) or name.endswith((".jsonl", ".ndjson", ".json"))
    ):
        raise IcdError(f"{name}: {unknown('caption column', chosen, list(example))}")
    for index, row in enumerate(chain(head, rows)):
        images = _cells(row.pop(find_column(row, column, ()) or column, None))
        # Masks and embeddings would swell every sidecar.
        fields = {key: value for key, value in row.items() if not _is_binary(key, value)}
        for position, value in enumerate(images):
            data = image_bytes(value)
            path = image_path(value) if data is None else None
            key = _key(row, index) + (f"-{position}" if position else "")
            entry = locate(path) if path else Entry(name, key, data)
            if data is None and not path and row.get("error_message"):  # img2dataset's failures
                entry.problem = BadSample("no_image", redact(str(row["error_message"])))
            entry.fields = fields
            yield entry


def _key(row: TableRow, index: int) -> str:
    key = row.get("__key__", row.get("key"))
    return str(index if key in (None, "") else key)


def _is_binary(key: str, value: Any) -> bool:
    value = _first(value)
    if isinstance(value, bytes):
        return not find_column([key], None, CAPTION_COLUMNS)
    return isinstance(value, dict) and "bytes" in value


def image_bytes(value: Any) -> bytes | None:
    if isinstance(value, dict):  # as Hugging Face stores an image
        value = value.get("bytes")
    if isinstance(value, str) and (prefix := _BASE64.match(value)):
        try:
            return base64.b64decode(value[prefix.end() :])
        except ValueError:
            return value.encode()  # which the decoder then reports
    return value if isinstance(value, bytes) else None


def image_path(value: Any) -> str | None:
    path = value.get("path") if isinstance(value, dict) else value
    if type(path) is int:  # 7 for 7.jpg
        return str(path)
    return (path.strip() or None) if isinstance(path, str) else None


def relative_to_root(table: str, path: str) -> str:
    """A path as a row gives it, beside its table and perhaps from Windows, from the root."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(table), path.replace("\\", "/")))


def file_entry(root: Path, table: str, path: str) -> Entry:
    """The entry for the image file that a row of `table` names by `path`."""
    if is_url(path):
        link = redact(path)
        return Entry(table, link, problem=BadSample("no_image", f"{link} is a link, not a file"))
    name = relative_to_root(table, path)
    try:
        size = describe(root, name).size if (root / name).is_file() else -1
    except (OSError, ValueError):  # no file can have such a name
        size = -1
    return Entry(name, name, Span(name, 0, size))
