"""CSV files as spreadsheets save them."""

import csv
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path

from icd_pipeline.errors import BadFile
from icd_pipeline.system.text import open_text

_LINES_ABOVE_HEADER = 30


class NoHeader(BadFile):
    """None of the file's first lines names the columns that were asked for."""


def read_delimited(path: Path, is_header: Callable[[list[str]], bool]) -> Iterator[dict[str, str]]:
    """Each row by column name, with every value as text: "007" and "None" stay what they are.

    The header is the first line that `is_header` accepts, split by comma, semicolon, tab or bar.
    Title lines above it, empty rows and repeats of it are passed over.
    """
    csv.field_size_limit(2**31 - 1)  # a cell may hold a whole image
    with open_text(path) as file:
        above = 0
        try:
            top = list(islice(file, _LINES_ABOVE_HEADER))
            above, delimiter = _find_header(path, top, is_header)
            rows = csv.reader(
                chain(top[above:], file),
                delimiter=delimiter,
                skipinitialspace=f"{delimiter} " in top[above],
                strict=True,
            )
            header = [name.strip() for name in next(rows)]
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
            raise BadFile(f"{path.name} cannot be read ({error}); save it as UTF-8") from error


def _find_header(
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
