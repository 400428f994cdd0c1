"""OUT of `icd generate`: an image folder with metadata.jsonl, which is a valid SOURCE."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from icd_pipeline.errors import IcdError
from icd_pipeline.records import Pixels
from icd_pipeline.system.storage import is_litter, remove_partial_files, write_text, writing

JOB = ".icd-generate.json"  # hidden, so that readers of image folders pass it over
FORMAT = 1


class Gallery:
    def __init__(self, path: Path, job: dict[str, Any]) -> None:
        """`job` is all that decides the images. The same job goes on; any other is refused."""
        self.path = path
        job = json.loads(json.dumps({"format": FORMAT} | job))
        if path.exists() and not path.is_dir():
            raise IcdError(f"{path} is a file; OUT must be a folder")
        if path.exists() and any(not is_litter(one.name) for one in path.iterdir()):
            try:
                earlier = json.loads((path / JOB).read_bytes())
            except (FileNotFoundError, ValueError):
                raise IcdError(f"{path} is not empty; choose another OUT") from None
            if changed := [key for key in job if earlier.get(key) != job[key]]:
                raise IcdError(
                    f"{path} holds images made with other {', '.join(changed)}; choose another OUT"
                )
            remove_partial_files(path)
        write_text(path / JOB, json.dumps(job))

    @staticmethod
    def name(number: int) -> str:
        return f"{number:06d}.png"

    def has(self, number: int) -> bool:
        return (self.path / self.name(number)).exists()

    def add(self, numbers: Sequence[int], images: Sequence[Pixels | None]) -> None:
        for number, pixels in zip(numbers, images, strict=True):
            if pixels is not None:
                with writing(self.path / self.name(number)) as file:
                    Image.fromarray(pixels).save(file, "PNG", compress_level=1)

    def describe(self, entries: Iterable[dict[str, Any]]) -> None:
        write_text(self.path / "metadata.jsonl", "".join(f"{json.dumps(one)}\n" for one in entries))
