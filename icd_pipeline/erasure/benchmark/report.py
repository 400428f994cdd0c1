"""The files in OUT that people pass on. None names a folder of the machine that made it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from icd_pipeline.erasure.benchmark import figures, tables
from icd_pipeline.erasure.benchmark.summary import RECORD, Comparison
from icd_pipeline.system.markdown import plain
from icd_pipeline.system.storage import redact, write_text, writing

T = TypeVar("T", bound=BaseModel)
FIRST_RELEASE_FILES = ("benchmark.md", "plot.png", "sheet.png", RECORD)


class Report:
    def __init__(self, out: Path, inputs: Iterable[Any]) -> None:
        """`inputs` are paths, or settings as JSON: the folders of the paths in them are private."""
        self._out = out
        paths = [out, *(Path(text) for text in _texts(list(inputs)) if Path(text).is_absolute())]
        folders = {out, *(path.parent for path in paths)} - {Path(out.anchor)}
        self._private = sorted((f"{folder}/" for folder in folders), key=len, reverse=True)

    def shareable(self, result: T) -> T:
        """A copy whose paths start inside OUT, or are only a last name."""
        return result.model_validate(self._without_folders(result.model_dump(mode="json")))

    def keep_earlier(self, key_version: int) -> None:
        """Rows that were stored under other keys are computed again, so their report is copied."""
        with suppress(FileNotFoundError, ValidationError):
            stored = Comparison.model_validate_json((self._out / RECORD).read_bytes())
            if stored.key_version != key_version:
                for path in filter(Path.exists, (self._out / name for name in FIRST_RELEASE_FILES)):
                    with writing(self._out / "earlier" / path.name) as file:
                        file.write(path.read_bytes())

    def write_tables(self, comparison: Comparison) -> None:
        shared = self.shareable(comparison.model_copy(update={"out": Path()}))
        pictures = "![ICR against image quality](plot.png)\n\n![The same seeds](sheet.png)"
        write_text(self._out / RECORD, shared.model_dump_json(indent=1))
        write_text(self._out / "benchmark.md", f"{shared.text(plain)}\n\n{pictures}\n")
        write_text(self._out / "benchmark.csv", tables.as_csv(shared))
        write_text(self._out / "benchmark.tex", tables.as_latex(shared))

    def write_pictures(self, comparison: Comparison, sheet_images: int) -> None:
        for file_format in ("png", "pdf"):
            with writing(self._out / f"plot.{file_format}") as file:
                figures.plot(comparison, file, file_format)
        with writing(self._out / "sheet.png") as file:
            figures.sheet(comparison, sheet_images, file)

    def _without_folders(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._without_folders(part) for key, part in value.items()}
        if isinstance(value, list):
            return list(map(self._without_folders, value))
        if isinstance(value, str):
            for folder in self._private:
                value = value.replace(folder, "")
            return redact(value)
        return value


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _texts(part)
    elif isinstance(value, str | Path):
        yield str(value)
