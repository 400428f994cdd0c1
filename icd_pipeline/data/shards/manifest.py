"""manifest.json: what a dataset was made from, and what it holds. It carries no time."""

from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field
from pydantic_core import from_json

from icd_pipeline.data.shards.counts import Counts
from icd_pipeline.data.shards.sidecar import sidecar_name
from icd_pipeline.errors import IcdError
from icd_pipeline.records import TEST, TRAIN
from icd_pipeline.system.storage import redact, write_text

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
CORRECTIONS = "the corrected labels"  # among the fingerprints, if labels came back from a tool
Kind = Literal["build", "annotate"]


class StoredFile(BaseModel):
    size: int
    checksum: str


class Shard(BaseModel):
    number: int
    source: str  # the source file that it was made from
    part: int | None  # which part of it, if the file was cut
    content: str  # checksum of the samples that were read
    version: str = ""  # the source file's size and time, which spare reading it again
    files: dict[str, StoredFile]
    tally: dict[str, int]

    def sidecars(self) -> dict[str, str]:
        """The names of those that it has, by split."""
        names = {split: sidecar_name(self.number, split) for split in (TRAIN, TEST)}
        return {split: name for split, name in names.items() if name in self.files}

    def rows(self) -> int:
        return sum(n for key, n in self.tally.items() if key.startswith(("samples/", "skipped/")))


class Origin(BaseModel):
    location: str  # SOURCE as it can be given again; empty for a dataset held in memory
    root: str  # what the sidecars' `source` is relative to


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    made_by: str = Field(default_factory=lambda: f"icd-pipeline {version('icd-pipeline')}")
    kind: Kind
    complete: bool = False
    seed: int
    source: Origin
    recipe: dict[str, Any]
    concepts: list[str]
    detectors: dict[str, dict[str, str]]  # each one's packages and their versions
    fingerprints: dict[str, str]  # of the weights and stamps that the recipe names
    fingerprint: str = ""  # of the finished dataset
    counts: Counts = Counts()
    next_shard: int = 0
    shards: list[Shard] = []

    def save(self, folder: Path) -> None:
        # One shard a line keeps a manifest of 50,000 shards small, and still readable.
        head = self.model_dump_json(indent=2, exclude={"shards"}).removesuffix("\n}")
        shards = ",".join(f"\n    {shard.model_dump_json()}" for shard in self.shards)
        write_text(folder / MANIFEST, f'{head},\n  "shards": [{shards}\n  ]\n}}\n')


def read_manifest(folder: Path) -> Manifest | None:
    """None if the folder has no manifest, or one of another program."""
    where = redact(str(folder / MANIFEST))
    try:
        data = (folder / MANIFEST).read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    if b'"icd-pipeline ' not in data:
        return None
    try:
        fields = from_json(data)
        if fields["format_version"] > FORMAT_VERSION:
            raise IcdError(
                f"{where} has format version {fields['format_version']}; upgrade icd-pipeline"
            )
        return Manifest.model_validate(fields)
    except (ValueError, KeyError, TypeError) as error:
        raise IcdError(f"{where} is damaged: {str(error).splitlines()[0]}") from None
