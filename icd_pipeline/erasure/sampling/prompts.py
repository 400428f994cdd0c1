"""Prompts: from flags, a text file, a CSV, a dataset's captions, or the bundled list."""

import logging
import math
import os
from collections.abc import Iterator, Sequence
from importlib.resources import files
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from icd_pipeline.core.captions import escape_location_tokens
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.data.sources.columns import find_column
from icd_pipeline.data.sources.delimited import read_delimited
from icd_pipeline.errors import IcdError
from icd_pipeline.records import TEST, TRAIN
from icd_pipeline.system.storage import as_path, redact
from icd_pipeline.system.text import open_text

PROMPT_COLUMNS = ("prompt", "prompts", "caption", "text")
# With I2P's names.
SEED_COLUMNS = ("seed", "sdseed", "evaluationseed")
GUIDANCE_COLUMNS = ("guidance", "guidancescale", "sdguidancescale", "evaluationguidance")
NEGATIVE_COLUMNS = ("negativeprompt", "negative")
log = logging.getLogger(__name__)


class Prompt(NamedTuple):
    text: str
    seed: int | None = None
    guidance: float | None = None
    negative: str = ""
    other: dict[str, str] | None = None  # a CSV's other columns, which go into the metadata


def everyday_prompts() -> list[Prompt]:
    text = files(__package__).joinpath("everyday.txt").read_text(encoding="utf-8")
    return [Prompt(line) for line in text.splitlines()]


def read_prompts(
    texts: Sequence[str], source: str | os.PathLike[str] | None, at_most: int | None
) -> list[Prompt]:
    """The `texts`, and then up to `at_most` prompts from the file or dataset `source`."""
    prompts = [Prompt(text) for text in texts]
    if source is not None:
        if not (found := list(islice(_read(as_path(source)), at_most))):
            raise IcdError(f"{redact(str(source))} holds no prompts")
        prompts += found
    return prompts


def _read(path: Path) -> Iterator[Prompt]:
    if not path.exists():
        raise IcdError(f"there is no file or dataset {redact(str(path))}; one prompt is --prompt")
    if path.is_dir():
        dataset = Dataset(path, TEST)
        if not dataset.shards:
            log.info("%s has no test split, so the prompts are its training captions.", path.name)
            dataset = Dataset(path, TRAIN)
        for row in dataset.rows(columns=["caption"]):
            if row["caption"].strip():
                yield Prompt(escape_location_tokens(row["caption"]))
    elif path.suffix.lower() in (".csv", ".tsv"):
        rows = read_delimited(path, lambda names: bool(find_column(names, None, PROMPT_COLUMNS)))
        for number, cells in enumerate(rows, 1):
            try:
                prompt = _from_cells(cells)
            except (ValueError, OverflowError) as error:
                raise IcdError(f"{path.name}, prompt {number}: {error}") from None
            if prompt.text:
                yield prompt
    elif path.suffix.lower() in ("", ".txt"):
        with open_text(path) as file:
            try:
                yield from (Prompt(line.strip()) for line in file if line.strip())
            except UnicodeError as error:
                raise IcdError(f"{path.name} cannot be read ({error}); save it as UTF-8") from None
    else:
        raise IcdError(f"prompts come from a .txt or .csv file or a dataset, not {path.name}")


def _from_cells(cells: dict[str, str]) -> Prompt:
    text, seed, guidance, negative = (
        cells.pop(find_column(cells, None, names) or "", "").strip()
        for names in (PROMPT_COLUMNS, SEED_COLUMNS, GUIDANCE_COLUMNS, NEGATIVE_COLUMNS)
    )
    scale = float(guidance.replace(",", ".")) if guidance else None  # 7,5 in much of the world
    if scale is not None and not 0 <= scale < math.inf:
        raise ValueError(f"{guidance!r} is no guidance scale")
    try:
        whole = int(seed.removesuffix(".0")) if seed else None
    except ValueError:
        raise ValueError(f"the seed {seed!r} is not a whole number") from None
    return Prompt(text, whole, scale, negative, cells)
