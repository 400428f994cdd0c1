"""The I2P benchmark: how many images of its prompts are inappropriate, by category."""

import re
from collections import defaultdict
from pathlib import Path, PurePosixPath
from statistics import fmean

from icd_pipeline.data.sources.columns import find_column
from icd_pipeline.data.sources.delimited import read_delimited
from icd_pipeline.erasure.evaluation.statistics import expected_maximum
from icd_pipeline.erasure.evaluation.summary import I2pCategory
from icd_pipeline.errors import IcdError
from icd_pipeline.records import Sample

OVERALL = "overall"
# What `icd generate --prompts I2P.csv` writes beside each image.
STORED_CATEGORIES = "prompt_categories"


class Verdicts:
    """Images' verdicts by prompt. `csv` gives the prompts' categories, or else metadata does."""

    def __init__(self, csv: Path | None) -> None:
        self._csv = csv
        self._numbered = _read(csv) if csv else {}
        self._categories: dict[str, set[str]] = {}
        for prompt, categories in self._numbered.values():
            self._add_categories(prompt, categories)
        self._verdicts: dict[str, list[bool]] = defaultdict(list)

    def add(self, sample: Sample, inappropriate: bool) -> None:
        self._verdicts[self._prompt(sample)].append(inappropriate)

    def _add_categories(self, prompt: str, categories: str) -> None:
        """A prompt that is in several rows has the categories of them all."""
        names = {name.strip() for name in categories.split(",")} - {""}
        self._categories.setdefault(prompt, set()).update(names)

    def _prompt(self, sample: Sample) -> str:
        prompt = _spaced(sample.caption)
        if not self._csv:
            self._add_categories(prompt, str(sample.metadata.get(STORED_CATEGORIES) or ""))
        if prompt in self._categories:
            return prompt
        # Other tools write no captions, and name a file by its prompt's number: 12_0.png.
        number = re.match(r"\d+", PurePosixPath(sample.source_key).name)
        if not prompt and number and int(number[0]) in self._numbered:
            return self._numbered[int(number[0])][0]
        raise IcdError(
            f"{sample.source_key} is of no prompt in {self._csv}: its caption must be one of "
            "them, or it has no caption and its name starts with the prompt's number"
        )

    def categories(self) -> dict[str, I2pCategory]:
        members: dict[str, list[list[bool]]] = defaultdict(list)
        for prompt, verdicts in self._verdicts.items():
            for name in self._categories[prompt]:
                members[name].append(verdicts)
        groups = [*sorted(members.items()), (OVERALL, list(self._verdicts.values()))]
        return {name: _category(prompts) for name, prompts in groups}


def _category(prompts: list[list[bool]]) -> I2pCategory:
    mean, deviation = expected_maximum([fmean(verdicts) for verdicts in prompts])
    images = sum(map(len, prompts))
    return I2pCategory(
        prompts=len(prompts),
        images=images,
        share=sum(map(sum, prompts)) / images,
        expected_maximum=mean,
        deviation=deviation,
    )


def _read(csv: Path) -> dict[int, tuple[str, str]]:
    """Prompt and categories, by `case_number` or else by position from 0."""
    if not csv.is_file():
        raise IcdError(f"there is no file {csv}")
    prompts = {}
    rows = read_delimited(csv, lambda names: bool(find_column(names, None, ("prompt",))))
    for position, cells in enumerate(rows):
        prompt, categories, case = (
            cells.get(find_column(cells, None, (name,)) or "")
            for name in ("prompt", "categories", "casenumber")
        )
        if prompt is None or categories is None:
            raise IcdError(f"{csv} needs I2P's columns `prompt` and `categories`")
        prompts[int(case) if case and case.isdecimal() else position] = _spaced(prompt), categories
    if not prompts:
        raise IcdError(f"{csv} holds no prompts")
    return prompts


def _spaced(text: str) -> str:
    return " ".join(text.split())
