"""The rows of JSON and text files that hold many images' captions, in the shapes that kohya,
COCO, Flickr, LLaVA and people's own scripts give them."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from icd_pipeline.data.sources.captions import find_caption
from icd_pipeline.data.sources.columns import IMAGE_COLUMNS, NAME_COLUMNS, find_column, find_columns
from icd_pipeline.data.sources.entries import parse_json
from icd_pipeline.data.sources.members import IMAGE_SUFFIXES, is_image
from icd_pipeline.errors import BadFile
from icd_pipeline.system.text import open_text

TableRow = dict[str, Any]

# "cat.jpg#0<tab>a cat" as Flickr has it, or with a comma, bar, colon or space after the name.
_NAME_THEN_CAPTION = re.compile(
    rf'"?([^\t"]+?\.(?:{"|".join(sorted(IMAGE_SUFFIXES))}))(?:#\d+)?"?( *[\t,;|:] *| +|$)(.*)',
    re.IGNORECASE,
)
_STEM_THEN_CAPTION = re.compile(r"([^\t]+?)(?:#\d+)?(\t)(.*)")
_TITLE_LINES = 10
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


class NoRows(BadFile):
    """A sound file that is no table of images."""


def json_rows(path: Path, encoding: str | None) -> Iterator[TableRow]:
    """The rows of one JSON value, or of JSON lines, whichever the file holds."""
    with open_text(path, encoding) as lines:
        filled = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
        number, first = next(filled, (0, "[]"))
        try:
            value = parse_json(first)
        except ValueError:
            if path.suffix.lower() != ".json" and first.strip() not in ("[", "{"):
                _json_line(path, number, first)  # to name the line
            value = _json_value(path, "\n" * (number - 1) + first + "".join(lines))
        second = next(filled, None)
        if second is None and (path.suffix.lower() == ".json" or isinstance(value, list)):
            yield from _rows_in(value, path.name)
            return
        yield _json_line(path, number, first)
        for numbered_line in chain([second] if second else [], filled):
            yield _json_line(path, *numbered_line)


def _json_value(path: Path, text: str) -> Any:
    try:
        return parse_json(text)
    except ValueError as error:
        raise BadFile(f"{path.name} is not JSON: {error}") from error


def _json_line(path: Path, number: int, line: str) -> TableRow:
    try:
        row = parse_json(line.strip())
    except ValueError as error:
        raise BadFile(f"{path.name}, line {number}, is not JSON: {error}") from error
    if not isinstance(row, dict):
        raise BadFile(f"{path.name}, line {number}, is not a JSON object")
    return row


def _rows_in(value: Any, name: str) -> list[TableRow]:
    if isinstance(value, list) and all(isinstance(row, dict) for row in value):
        return value
    if isinstance(value, list) and all(_is_pair(row) for row in value):
        return [{"file_name": image, "caption": caption} for image, caption in value]
    if not isinstance(value, dict):
        raise NoRows(f"{name} holds no rows of images and captions")
    if _is_table(value.get("images")):
        return _coco_rows(value["images"], value.get("annotations"))
    if column := find_column(value, None, IMAGE_COLUMNS):
        return _rows_of_columns(value, column)
    if any(is_image(str(value[column])) for column in find_columns(value, None, NAME_COLUMNS)):
        return [value]
    tables = [rows for rows in value.values() if _is_table(rows)]
    name_images = (find_column(rows[0], None, IMAGE_COLUMNS + NAME_COLUMNS) for rows in tables)
    if tables and all(name_images) and not any(map(is_image, value)):
        return list(chain.from_iterable(tables))  # {"data": [...]}, or a list for each split
    return [_keyed_row(image, fields) for image, fields in value.items()]


def _is_pair(row: Any) -> bool:
    return isinstance(row, list) and len(row) == 2 and isinstance(row[0], str)


def _is_table(value: Any) -> bool:
    return bool(value) and isinstance(value, list) and all(isinstance(row, dict) for row in value)


def _coco_rows(images: list[TableRow], annotations: Any) -> list[TableRow]:
    """A row for each caption, and one for each image that has none."""
    captions: dict[str, list[Any]] = {}
    for annotation in annotations if _is_table(annotations) else ():
        if "caption" in annotation:
            captions.setdefault(str(annotation.get("image_id")), []).append(annotation["caption"])
    rows = []
    for image in images:
        texts = captions.pop(str(image.get("id")), [])
        rows += [image | {"caption": caption} for caption in texts] or [image]
    lost = chain.from_iterable(captions.values())
    return rows + [{"file_name": None, "caption": caption} for caption in lost]


def _rows_of_columns(columns: TableRow, image_column: str) -> list[TableRow]:
    """A single row; or whole columns, as `datasets` and pandas write them."""
    images = columns[image_column]
    lengths = {len(cells) if isinstance(cells, list) else None for cells in columns.values()}
    if len(lengths) == 1 and None not in lengths:
        return [{key: columns[key][index] for key in columns} for index in range(len(images))]
    if isinstance(images, dict) and all(isinstance(cells, dict) for cells in columns.values()):
        return [{key: cells.get(index) for key, cells in columns.items()} for index in images]
    return [columns]


def _keyed_row(image: str, fields: Any) -> TableRow:
    """kohya's "cat": {"caption": …}, DiffusionDB's "cat.png": {"p": …}, or "cat.jpg": "a cat"."""
    if not isinstance(fields, dict):
        return {"file_name": image, "caption": fields if isinstance(fields, str | list) else None}
    if not find_caption(fields, None)[1] and (key := find_column(fields, None, ("p", "tags"))):
        fields["caption"] = fields.pop(key)
    if (column := find_column(fields, None, IMAGE_COLUMNS)) and is_image(str(fields[column])):
        return fields  # the key is only a number
    return {"file_name": image} | fields


def line_rows(path: Path, encoding: str | None, stems: bool) -> Iterator[TableRow]:
    """The rows of a file with no header, whose every line is an image's name and its caption.

    With `stems`, a name before a tab may lack its suffix.
    """
    with open_text(path, encoding) as lines:
        started = False
        for number, line in enumerate(lines, 1):
            if not (line := line.strip()):
                continue
            found = _NAME_THEN_CAPTION.fullmatch(line)
            if stems and not found and (started or number == 1):
                found = _STEM_THEN_CAPTION.fullmatch(line)
            if found and (started or number == 1 or found[2].strip(" ")):
                started = True
                yield {"file_name": found[1], "caption": _caption_in(found)}
            elif started:
                raise BadFile(f"{path.name}, line {number}, does not start with an image's name")
            elif number > _TITLE_LINES:
                break
    if not started:
        raise NoRows(f"no line of {path.name} starts with an image's name")


def _caption_in(line: re.Match[str]) -> str:
    _, separator, caption = line.groups()
    may_be_quoted = separator.strip() in (",", ";") or line[0].startswith('"')
    if "\t" in separator:  # other cells hold numbers or remarks
        cells = caption.split("\t")
        caption = next((cell for cell in cells if any(map(str.isalpha, cell))), cells[0])
    quoted = may_be_quoted and _QUOTED.fullmatch(caption)
    return quoted[1].replace('""', '"') if quoted else caption
