"""OUT of `icd generate`: an image folder with metadata.jsonl, which is a valid SOURCE."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL import Image

from icd_pipeline.errors import IcdError
from icd_pipeline.records import Pixels
from icd_pipeline.system.output import claim, refuse_other_work
from icd_pipeline.system.storage import remove_partial_files, write_text, writing

JOB = ".icd-generate.json"  # hidden, so that readers of image folders pass it over
FORMAT = 1


@contextmanager
def claim_folder(out: Path, job: dict[str, Any]) -> Iterator[None]:
    """Be the only writer of `out`. `job` is all that decides the images: only the same goes on."""
    text = json.dumps({"format": FORMAT} | job)
    with claim(out, JOB):
        if (out / JOB).exists():
            try:
                refuse_other_work(out, json.loads((out / JOB).read_bytes()), json.loads(text))
            except ValueError:
                raise IcdError(f"{out / JOB} is damaged; give a new OUT") from None
        remove_partial_files(out)
        write_text(out / JOB, text)
        yield


def file_name(number: int) -> str:
    return f"{number:06d}.png"


def write_images(out: Path, images: Mapping[int, Pixels]) -> int:
    """Save each image under its number, and return how many there were."""
    for number, pixels in images.items():
        with writing(out / file_name(number)) as file:
            Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return len(images)


def write_metadata(out: Path, entries: Iterable[dict[str, Any]]) -> None:
    write_text(out / "metadata.jsonl", "".join(f"{json.dumps(entry)}\n" for entry in entries))
