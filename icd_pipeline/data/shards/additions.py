"""What a publisher adds to a card, such as the licence, outlives our writing it again."""

import re
from typing import Any

import yaml

from icd_pipeline.records import checksum

_FRONT_MATTER = re.compile(r"---\r?\n(.*?\n)---\r?\n", re.DOTALL)
_FOLLOWS_THE_DATA = ("configs", "dataset_info")


def line_marks(card: str) -> str:
    """A short checksum of each line below the front matter, and of that as a whole."""
    front_matter, lines = _parts(card)
    return " ".join(map(_mark, [repr(front_matter), *filter(str.strip, lines)]))


def with_additions(card: str, edited: str, marks: str) -> str:
    """`card`, with the fields and lines of `edited` that are not ours by their `marks`."""
    (fields, lines), (edited_fields, edited_lines) = _parts(card), _parts(edited)
    fields |= {name: edited_fields[name] for name in edited_fields if name not in _FOLLOWS_THE_DATA}
    ours = {*marks.split(), *map(_mark, lines)}
    added = "\n".join(line for line in edited_lines if not line.strip() or _mark(line) not in ours)
    added = re.sub(r"\n\s*\n", "\n\n", added).strip("\n")
    front_matter = yaml.safe_dump(fields, sort_keys=False)
    return "\n".join(["---", front_matter + "---", *lines, *(["", added] if added else []), ""])


def _parts(card: str) -> tuple[dict[str, Any], list[str]]:
    if found := _FRONT_MATTER.match(card):
        try:
            return dict(yaml.safe_load(found[1])), card[found.end() :].splitlines()
        except (yaml.YAMLError, TypeError, ValueError):  # then it is kept as lines
            pass
    return {}, card.splitlines()


def _mark(line: str) -> str:
    return checksum(line.rstrip().encode())[:6]
