"""Write a table, or a file of many captions, again in its own format and with its own columns."""

import codecs
import csv
import io
import json
import re
import shutil
from collections.abc import Iterator
from itertools import chain, islice, tee, zip_longest
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from icd_pipeline.data.clean.rows import RowCleaner
from icd_pipeline.data.sources import rows
from icd_pipeline.data.sources.columns import IMAGE_COLUMNS, find_column
from icd_pipeline.data.sources.delimited import (
    LINES_ABOVE_HEADER,
    NoHeader,
    cell_reader,
    find_header,
)
from icd_pipeline.data.sources.members import IMAGE_SUFFIXES
from icd_pipeline.data.sources.settings import SourceSettings
from icd_pipeline.errors import BadFile, IcdError
from icd_pipeline.system.text import open_text

_BATCH_BYTES = 32 << 20
_LEADING_NAME = re.compile(rf'\s*"?(.+?\.(?:{"|".join(IMAGE_SUFFIXES)}))(?!\w)', re.IGNORECASE)


def clean_table(
    path: Path,
    out: BinaryIO,
    cleaner: RowCleaner,
    settings: SourceSettings,
    with_masks: bool = False,
    column: str | None = None,
) -> None:
    """Write the rows that stay. `column` names the images, if not in a way that readers know."""
    suffix, example = path.suffix.lower(), {}
    try:
        if suffix != ".json":
            example = rows.example_row(path, settings)
            column = column or rows.image_column(example, path.name, settings)
        if with_masks:
            cleaner.mask_column = mask_column(list(example))
        if suffix == ".parquet":
            _clean_parquet(path, out, cleaner, column or "")
            return
        with open_text(path, settings.encoding) as file:
            if suffix in (".json", ".jsonl", ".ndjson"):
                lines = _clean_json(file, cleaner, settings, column)
            else:
                lines = _clean_delimited(file, cleaner, column or "", suffix)
            out.write(codecs.BOM_UTF8 if _has_byte_order_mark(path) else b"")
            out.writelines(line.encode(errors="backslashreplace") for line in lines)
    except (pa.ArrowException, ValueError, IndexError, RecursionError, csv.Error) as error:
        raise BadFile(f"cannot read {path.name}: {error}") from error


def clean_listing(
    path: Path,
    out: BinaryIO,
    cleaner: RowCleaner,
    settings: SourceSettings,
    column: str | None = None,
) -> None:
    """`clean_table` for a file that may name no image at all, and is then copied as it is."""
    try:
        clean_table(path, out, cleaner, settings, column=column)
    except IcdError:
        if cleaner.changed:
            raise
    if not cleaner.changed:
        out.seek(0)
        out.truncate()
        with path.open("rb") as file:
            shutil.copyfileobj(file, out)


def _has_byte_order_mark(path: Path) -> bool:
    """Without one, Excel would not take the copy for UTF-8."""
    with path.open("rb") as file:
        return file.read(3).startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE))


def mask_column(columns: list[str]) -> str:
    name = "mask"
    while name in columns:
        name = f"loss_{name}"
    return name


def _clean_parquet(path: Path, out: BinaryIO, cleaner: RowCleaner, column: str) -> None:
    with path.open("rb") as file, pq.ParquetFile(file, buffer_size=1 << 20) as table:
        stored = table.metadata
        groups = [stored.row_group(index) for index in range(stored.num_row_groups)]
        size = sum(group.total_byte_size for group in groups)
        length = max(1, min(_BATCH_BYTES * stored.num_rows // max(size, 1), 65_536))
        codec = groups[0].column(0).compression if groups else "SNAPPY"
        schema = with_mask(table.schema_arrow, column, cleaner.mask_column)
        with pq.ParquetWriter(
            out, schema, compression=codec.replace("UNCOMPRESSED", "NONE")
        ) as new:
            for batch in table.iter_batches(length, use_threads=False):
                new.write_table(clean_batch(pa.table(batch), schema, cleaner, column))


def with_mask(schema: pa.Schema, column: str, mask: str | None) -> pa.Schema:
    """The schema with a column of masks, which `datasets` then decodes as it does the images."""
    if mask is None:
        return schema
    metadata = dict(schema.metadata or {})
    if b"huggingface" in metadata:
        described = json.loads(metadata[b"huggingface"])
        if column in (features := described.get("info", {}).get("features", {})):
            features[mask] = features[column]
        metadata[b"huggingface"] = json.dumps(described).encode()
    return schema.append(pa.field(mask, schema.field(column).type)).with_metadata(metadata)


def clean_batch(batch: pa.Table, schema: pa.Schema, cleaner: RowCleaner, column: str) -> pa.Table:
    """Only the columns that can change go through Python, so the others keep every bit."""
    others = [field.name for field in batch.schema if field.name != column and _follows(field)]
    cleaned = [cleaner.clean(row, column) for row in batch.select([column, *others]).to_pylist()]
    kept = [row for row in cleaned if row]
    batch = batch.filter(pa.array([row is not None for row in cleaned], pa.bool_()))
    columns = [
        pa.array([row[field.name] for row in kept], field.type)
        if field.name in (column, cleaner.mask_column, *others)
        else batch[field.name]
        for field in schema
    ]
    return pa.Table.from_arrays(columns, schema=schema)


def _follows(field: pa.Field) -> bool:
    """Whether a crop may change the column: it gives a side, or may hold a mask or the like."""
    is_struct = pa.types.is_struct(field.type) and "bytes" in field.type.names
    is_binary = field.type in (pa.binary(), pa.large_binary())
    return is_struct or is_binary or field.name.lower() in ("width", "height")


def _clean_delimited(
    file: Iterator[str], cleaner: RowCleaner, column: str, suffix: str
) -> Iterator[str]:
    """Rows that stay as they are keep their very text, quotes and line endings."""
    top = list(islice(file, LINES_ABOVE_HEADER))
    try:
        above, delimiter = find_header(Path(), top, lambda names: column in names)
    except NoHeader:
        yield from _clean_captions(chain(top, file), cleaner)
        return
    mask = [cleaner.mask_column] if cleaner.mask_column else []
    lines, texts = tee(chain(top[above:], file))
    reader = cell_reader(lines, top[above], delimiter, suffix)
    header, read = [name.strip() for name in next(reader)], reader.line_num
    delimiter = delimiter.replace("\x1f", ",")  # a single column may now gain a second
    yield from top[:above]
    yield _extended("".join(islice(texts, read)), delimiter, mask)
    for cells in reader:
        text, read = "".join(islice(texts, reader.line_num - read)), reader.line_num
        row = dict(zip(header, cells, strict=False))
        if (new := cleaner.clean(row, column) if column in row else row) is row:
            yield text
        elif new:
            pairs = zip_longest(header, cells, fillvalue="")
            cells = [new.get(name, cell) if name else cell for name, cell in pairs]
            line, ending = io.StringIO(), text[len(text.rstrip("\r\n")) :]
            csv.writer(line, delimiter=delimiter).writerow(cells + [new[name] for name in mask])
            yield line.getvalue().removesuffix("\r\n") + ending


def _extended(line: str, delimiter: str, names: list[str]) -> str:
    text = line.rstrip("\r\n")
    return delimiter.join([text, *names]) + line[len(text) :]


def _clean_captions(file: Iterator[str], cleaner: RowCleaner) -> Iterator[str]:
    """As Flickr's: each line begins with its image's name."""
    for line in file:
        found = _LEADING_NAME.match(line)
        name = found[1] if found else re.split(r"[\t,|#]", line, maxsplit=1)[0]
        if row := cleaner.clean({"name": name}, "name"):
            yield line.replace(name, row["name"], 1)


def _clean_json(
    file: Iterator[str], cleaner: RowCleaner, settings: SourceSettings, column: str | None
) -> Iterator[str]:
    """JSON lines, under any suffix, or one document."""
    top = list(islice(file, 2))
    is_lines = len(top) > 1 and top[0].rstrip().endswith("}") and top[1].strip()
    if column is None and not is_lines:
        document = _clean_document(json.loads("".join(chain(top, file))), cleaner, settings)
        yield json.dumps(document, ensure_ascii=False, indent=2 if len(top) > 1 else None)
        return
    for line in chain(top, file):
        row = json.loads(line) if line.strip() else None
        new = _clean_object(row, cleaner, settings, column)
        if new is row:
            yield line
        elif new:
            yield json.dumps(new, ensure_ascii=False) + line[len(line.rstrip("\r\n")) :]


def _clean_object(
    row: Any, cleaner: RowCleaner, settings: SourceSettings, column: str | None = None
) -> Any:
    if isinstance(row, list) and row and isinstance(row[0], str):  # [name, caption]
        return (new := cleaner.clean({"name": row[0]}, "name")) and [new["name"], *row[1:]]
    if not isinstance(row, dict):
        return row
    try:
        column = find_column(row, column, ()) or rows.image_column(row, "", settings)
    except rows.NoImages:
        return row
    return cleaner.clean(row, column)


def _clean_document(document: Any, cleaner: RowCleaner, settings: SourceSettings) -> Any:
    """A list of rows, kohya's object keyed by image, or COCO's images and annotations."""
    if isinstance(document, list):
        cleaned = [(row, _clean_object(row, cleaner, settings)) for row in document]
        return [new for row, new in cleaned if new is not None or row is None]
    if not isinstance(document, dict):
        return document
    column = find_column(document, None, IMAGE_COLUMNS)
    is_coco = bool(_ids(document.get("images")))
    if column and not is_coco and len(set(map(type, document.values()))) == 1:
        return _clean_columns(document, column, cleaner)
    result = {}
    for key, value in document.items():
        if row := cleaner.clean({"name": key}, "name"):
            clean = _clean_document if isinstance(value, list) else _clean_object
            if (new := clean(value, cleaner, settings)) is not None or value is None:
                result[row["name"]] = new
    if is_coco and isinstance(result.get("annotations"), list):
        gone = _ids(document["images"]) - _ids(result["images"])
        annotations = result["annotations"]
        result["annotations"] = [row for row in annotations if str(row.get("image_id")) not in gone]
    return result


def _clean_columns(columns: dict[str, Any], column: str, cleaner: RowCleaner) -> dict[str, Any]:
    """Whole columns, as `datasets` writes them in lists, and pandas in objects."""
    images = columns[column]
    if not isinstance(images, list | dict):
        return columns
    indices = range(len(images)) if isinstance(images, list) else images
    kept = [index for index in indices if cleaner.clean({column: images[index]}, column)]
    if isinstance(images, list):
        return {name: [cells[index] for index in kept] for name, cells in columns.items()}
    return {name: {index: cells.get(index) for index in kept} for name, cells in columns.items()}


def _ids(images: Any) -> set[str]:
    listed = images if isinstance(images, list) else ()
    return {str(image.get("id")) for image in listed if isinstance(image, dict)}
