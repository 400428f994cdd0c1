"""Markdown in which users' words stay words."""

import re
from collections.abc import Iterable, Sequence
from importlib.resources import files
from string import Template


def fill(template: str, **values: object) -> str:
    """One of the templates in data_cards/, filled in."""
    text = files("icd_pipeline.data_cards").joinpath(template).read_text(encoding="utf-8")
    return Template(text).substitute(values)


def plain(text: object) -> str:
    """One line that renders as it reads: no markup, link or table border."""
    return re.sub(
        r"[^\w ,.%'/=-]|_", lambda found: f"&#{ord(found[0])};", " ".join(str(text).split())
    )


def fenced(text: str, language: str = "") -> str:
    """A code block that no backticks in the text can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Cells go in as they are, so pass users' words through `plain` first."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
