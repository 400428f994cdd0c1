"""From the rows of a table (parquet, CSV or JSON lines) to entries. Every reader meets tables."""

import base64
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from icd_pipeline.core.settings import unknown
from icd_pipeline.data.sources.columns import CAPTION_COLUMNS, IMAGE_COLUMNS, find_column
from icd_pipeline.data.sources.delimited import NoHeader, read_delimited
from icd_pipeline.data.sources.entries import Entry, Span, parse_json
from icd_pipeline.data.sources.members import is_image, split_suffix
from icd_pipeline.data.sources.settings import SourceSettings
from icd_pipeline.errors import BadFile, BadSample, IcdError
from icd_pipeline.system.storage import describe, is_url, redact
from icd_pipeline.system.text import open_text

SUFFIXES = (".parquet", ".csv", ".tsv", ".jsonl", ".ndjson")
LINK_COLUMNS = ("url", "imageurl", "imgurl", "link")
# A data URI, or how JPEG, PNG, GIF and WebP start in base64.
_BASE64 = re.compile(r"data:image/[\w.+-]+;base64,|(?=/9j/\S{40}|iVBORw0KGgo|R0lGOD|UklGR\S{40})")
_BLANK_ROWS = 10_000  # how far to look for a row that shows what a table holds

TableRow = dict[str, Any]


class NoImages(IcdError):
    """A table that does not hold or name any image."""


def is_metadata(name: str) -> bool:
    stem, suffix = split_suffix(posixpath.basename(name).lower())
    return stem == "metadata" and f".{suffix}" in SUFFIXES


def table_rows(path: Path, settings: SourceSettings) -> Iterator[TableRow]:
    def is_header(names: list[str]) -> bool:
        return bool(find_column(names, settings.image_column, IMAGE_COLUMNS + LINK_COLUMNS))

    suffix = path.suffix.lower()
    try:
        if suffix == ".parquet":
            yield from _parquet_rows(path)
        elif suffix in (".csv", ".tsv"):
            yield from read_delimited(path, is_header)
        else:
            yield from _json_lines(path)
    except NoHeader as error:
        raise NoImages(f"{error}. {_name_it(settings)}") from error
    except (pa.ArrowException, UnicodeError, OSError) as error:
        raise BadFile(f"cannot read {path.name}: {error}") from error


def _parquet_rows(path: Path) -> Iterator[TableRow]:
    # Without a buffer size, Arrow loads a whole row group, which can be the whole file.
    with (
        path.open("rb") as file,
        pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False) as table,
    ):
        for batch in table.iter_batches(batch_size=32, use_threads=False):
            yield from batch.to_pylist()


def _json_lines(path: Path) -> Iterator[TableRow]:
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            if line.strip():
                try:
                    row = parse_json(line.strip())
                except ValueError as error:
                    raise BadFile(f"{path.name}, line {number}, is not JSON: {error}") from error
                if not isinstance(row, dict):
                    raise BadFile(f"{path.name}, line {number}, is not a JSON object")
                yield row


def example_row(path: Path, settings: SourceSettings) -> TableRow:
    """The first row that shows what the table holds; empty if it has no rows."""
    with closing(table_rows(path, settings)) as rows:  # type: ignore[type-var]
        return (_head(rows, settings) or [{}])[-1]


def _head(rows: Iterator[TableRow], settings: SourceSettings) -> list[TableRow]:
    """The rows up to the first whose image is not blank, as that of a failed download is."""
    head = []
    for row in rows:
        head.append(row)
        column = _find_images(row, settings)
        if not column or row[column] not in (None, "") or len(head) == _BLANK_ROWS:
            break
    return head


def _find_images(row: TableRow, settings: SourceSettings) -> str | None:
    if settings.image_column:
        return find_column(row, settings.image_column, ())
    # Beside `file_name`, an `image` may be a number or a link, and `bytes` the file's size.
    usual = [column for name in IMAGE_COLUMNS if (column := find_column(row, name, ()))]
    best_first = chain(
        (column for column in usual if _image_bytes(row[column])),
        (column for column in usual if isinstance(row[column], dict)),
        (column for column in usual[:1] if row[column] is None),  # a later row will tell
        (column for column in usual if _is_image_file(row[column])),
        (column for column in usual if row[column] == ""),
        usual,
        (column for column, value in row.items() if _image_bytes(value)),
    )
    return next(best_first, None)


def _is_image_file(value: Any) -> bool:
    return isinstance(value, str) and is_image(value.strip()) and not is_url(value)


def image_column(row: TableRow, name: str, settings: SourceSettings) -> str:
    """Where a table with this example row keeps its images."""
    column = _find_images(row, settings)
    value = row[column] if column else None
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
    value = row[column]
    return _image_bytes(value) is None and _image_path(value) is not None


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
    if chosen and not (find_column(example, chosen, ()) or name.endswith((".jsonl", ".ndjson"))):
        raise IcdError(f"{name}: {unknown('caption column', chosen, list(example))}")
    for index, row in enumerate(chain(head, rows)):
        value = row.pop(find_column(row, column, ()) or column, None)
        data = _image_bytes(value)
        path = _image_path(value) if data is None else None
        entry = locate(path) if path else Entry(name, _key(row, index), data)
        if data is None and not path and row.get("error_message"):  # img2dataset's failures
            entry.problem = BadSample("no_image", redact(str(row["error_message"])))
        # Masks and embeddings would swell every sidecar.
        entry.fields = {key: value for key, value in row.items() if not _is_binary(key, value)}
        yield entry


def _key(row: TableRow, index: int) -> str:
    key = row.get("__key__", row.get("key"))
    return str(index if key in (None, "") else key)


def _is_binary(key: str, value: Any) -> bool:
    if isinstance(value, bytes):
        return not find_column([key], None, CAPTION_COLUMNS)
    return isinstance(value, dict) and "bytes" in value


def _image_bytes(value: Any) -> bytes | None:
    if isinstance(value, dict):  # as Hugging Face stores an image
        value = value.get("bytes")
    if isinstance(value, str) and (prefix := _BASE64.match(value)):
        try:
            return base64.b64decode(value[prefix.end() :])
        except ValueError:
            return value.encode()  # which the decoder then reports
    return value if isinstance(value, bytes) else None


def _image_path(value: Any) -> str | None:
    path = value.get("path") if isinstance(value, dict) else value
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
