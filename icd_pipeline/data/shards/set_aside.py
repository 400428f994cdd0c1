"""The reviewed rows of images that have changed or gone. They count again if the image returns."""

from collections.abc import Sequence
from pathlib import Path

from pydantic_core import from_json, to_json

from icd_pipeline.errors import IcdError
from icd_pipeline.records import Row
from icd_pipeline.system.storage import redact, write_text

SET_ASIDE = "set-aside.jsonl"


def read_set_aside(folder: Path) -> list[Row]:
    try:
        return list(map(from_json, (folder / SET_ASIDE).read_bytes().splitlines()))
    except FileNotFoundError:
        return []
    except ValueError as error:
        raise IcdError(f"{redact(str(folder / SET_ASIDE))} is damaged: {error}") from None


def write_set_aside(folder: Path, rows: Sequence[Row]) -> None:
    if rows:
        write_text(folder / SET_ASIDE, "".join(to_json(row).decode() + "\n" for row in rows))
    elif (folder / SET_ASIDE).exists():
        (folder / SET_ASIDE).unlink()
