"""CSV files as spreadsheets save them."""

import csv
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from icd_pipeline.data.sources.entries import STATE_ENCODING
from icd_pipeline.errors import BadFile
from icd_pipeline.system.text import open_text

LINES_ABOVE_HEADER = 30
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_LEFT_OPEN = re.compile(r'(^|\t)"([^"\t]|"")*\Z')


class NoHeader(BadFile):
    """None of the file's first lines names the columns that were asked for."""


def read_delimited(
    path: Path, is_header: Callable[[list[str]], bool], encoding: str | None = None
) -> Iterator[dict[str, str]]:
    """Each row by column name, with every value as text: "007" and "None" stay what they are.

    The header is the first line that `is_header` accepts, split by comma, semicolon, tab or bar.
    Title lines above it, empty rows and repeats of it are passed over.
    """
    csv.field_size_limit(2**31 - 1)  # a cell may hold a whole image
    with open_text(path, encoding) as file:
        above = 0
        try:
            top = list(islice(file, LINES_ABOVE_HEADER))
            above, delimiter = find_header(path, top, is_header)
            lines = chain(top[above:], file)
            rows = cell_reader(lines, top[above], delimiter, path.suffix.lower())
            header = [name.strip() for name in next(rows)]
            if "comment_number" in header:  # as Flickr30k calls its captions
                header = ["caption" if name == "comment" else name for name in header]
            named = [name for name in header if name]
            if len(set(named)) < len(named):
                raise csv.Error("two columns have the same name")
            for cells in rows:
                if any(cell.strip() for cell in cells[len(header) :]):
                    raise csv.Error(
                        f"it has more cells than the header; quote text that holds {delimiter!r}"
                    )
                plain = [cell.strip() for cell in cells]
                if any(plain) and plain != header:
                    cells += [""] * (len(header) - len(cells))
                    yield {name: cell for name, cell in zip(header, cells, strict=False) if name}
        except csv.Error as error:
            raise BadFile(f"{path.name}, line {above + rows.line_num}: {error}") from error
        except UnicodeError as error:
            raise BadFile(f"{path.name}: {error}; {STATE_ENCODING}") from error


def cell_reader(lines: Iterator[str], header: str, delimiter: str, suffix: str) -> Any:
    """A `csv.reader` of the lines, of which `header` is the first."""
    if delimiter == "\t" and not header.startswith('"'):
        return _TabReader(lines, is_plain=suffix == ".tsv")
    spaced = f"{delimiter} " in header
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=spaced, strict=True)


class _TabReader:
    """A TSV has no quoting: a quotation mark is text, and never swallows the next row.

    Spreadsheets and pandas do quote, and a cell is unquoted if only they would have written it:
    it holds a doubled quotation mark, a tab or a line break. Unless the file `is_plain`, any is.
    """

    def __init__(self, lines: Iterator[str], is_plain: bool) -> None:
        self._lines, self._is_plain = lines, is_plain
        self._ahead: list[str] = []
        self._tabs: int | None = None  # in the header
        self.line_num = 0

    def __iter__(self) -> "_TabReader":
        return self

    def __next__(self) -> list[str]:
        record = self._ahead.pop(0) if self._ahead else next(self._lines)
        self.line_num += 1
        if self._tabs is None:
            self._tabs = record.count("\t")
        if '"' not in record:
            return record.rstrip("\r\n").split("\t")
        record = self._with_its_other_lines(record, self._tabs).rstrip("\r\n")
        if record.count("\t") > self._tabs:
            return next(csv.reader([record], delimiter="\t"))
        return [self._unquoted(cell) for cell in record.split("\t")]

    def _with_its_other_lines(self, record: str, tabs: int) -> str:
        joined, used = record, 0
        while _LEFT_OPEN.search(joined):
            if used == len(self._ahead):
                self._ahead += islice(self._lines, 1)
            if used == len(self._ahead) or (joined + self._ahead[used]).count("\t") > tabs:
                return record  # the next line is a row of its own
            joined, used = joined + self._ahead[used], used + 1
        del self._ahead[:used]
        self.line_num += used
        return joined

    def _unquoted(self, cell: str) -> str:
        quoted = _QUOTED.fullmatch(cell)
        if not quoted or (self._is_plain and quoted[1] and not re.search('["\r\n]', quoted[1])):
            return cell
        return quoted[1].replace('""', '"')


def find_header(
    path: Path, lines: list[str], is_header: Callable[[list[str]], bool]
) -> tuple[int, str]:
    candidates = []
    for number, line in enumerate(lines):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = [cell.strip() for cell in cells]
            if is_header(names):
                candidates.append((sum(map(bool, names)) == 1, number, delimiter))
    if not candidates:
        first = next((line.strip() for line in lines if line.strip()), "")
        raise NoHeader(
            f"{path.name} has no header with the columns needed; it starts {first[:200]!r}"
        )
    alone, number, delimiter = min(candidates)  # a title such as "Photo" can look like a header
    # With one column there is nothing to split, and a comma is just text.
    is_one_column = alone and lines[number].strip().strip('"').isidentifier()
    return number, "\x1f" if is_one_column else delimiter
