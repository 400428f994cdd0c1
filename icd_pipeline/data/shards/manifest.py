"""manifest.json: what a dataset was made from, and what it holds. It carries no time."""

import os
import posixpath
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field
from pydantic_core import from_json

from icd_pipeline.data.shards.counts import Counts
from icd_pipeline.data.shards.privacy import public_recipe
from icd_pipeline.data.shards.sidecar import sidecar_name
from icd_pipeline.errors import IcdError
from icd_pipeline.records import TEST, TRAIN, checksum
from icd_pipeline.system.storage import redact, write_text

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
# Among the fingerprints:
CORRECTIONS = "the corrected labels"  # if a person has reviewed any
BEFORE = "the dataset before"  # if it was made from another
UPDATED = "the dataset before its last update"  # if `icd annotate` has changed it in place
_HIDDEN = "checksum:"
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
    reviews: str = ""  # checksum of the reviews that were put into it
    next_index: int | None = None  # for a new key, if that is not the count of its rows
    files: dict[str, StoredFile]
    tally: dict[str, int]

    def sidecars(self) -> dict[str, str]:
        """The names of those that it has, by split."""
        names = {split: sidecar_name(self.number, split) for split in (TRAIN, TEST)}
        return {split: name for split, name in names.items() if name in self.files}

    def rows(self) -> int:
        return sum(n for key, n in self.tally.items() if key.startswith(("samples/", "skipped/")))


def sidecars_of(shards: Sequence[Shard]) -> list[str]:
    return [name for shard in shards for name in shard.sidecars().values()]


class Origin(BaseModel):
    location: str  # SOURCE as it can be given again; empty for a dataset held in memory
    root: str  # what the sidecars' `source` is relative to

    def public(self) -> "Origin":
        """Its last name, and a checksum by which a resumed run still knows the source."""
        if self.root.startswith(_HIDDEN):
            return self
        root = self.root
        if Path(root).is_absolute():
            root = str(Path(root).resolve())
        return Origin(location=self.name(), root=_HIDDEN + checksum(os.fsencode(root)))

    def is_folder(self, folder: Path) -> bool:
        """Whether SOURCE was this folder. It holds for a public origin too."""
        return self.public() == Origin(location=str(folder), root=str(folder)).public()

    def name(self) -> str:
        """The source's last name alone: the rest would tell where its owner keeps things."""
        if self.location.startswith("hf:") and not self.location.startswith("hf:/"):
            return self.location
        return posixpath.basename(self.location.replace(os.sep, "/").rstrip("/"))


class DetectorRun(BaseModel):
    """A detector that the dataset's images have been through."""

    label: str  # the `detector` of its detections
    settings: dict[str, Any]  # its entry in the recipe
    weights: str  # their checksum
    floor: float
    concepts: list[str]
    partial: bool = False  # images that came later may not have been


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
    runs: list[DetectorRun] | None = None
    fingerprints: dict[str, str]  # of the weights and stamps that the recipe names
    fingerprint: str = ""  # of the finished dataset
    counts: Counts = Counts()
    next_shard: int = 0
    # The first release split by name, and the shards below this number still do; None for all.
    split_by_name: int | None = None
    card: str = ""  # a checksum of each line that we wrote, so that the publisher's are known
    shards: list[Shard] = []

    def public(self) -> "Manifest":
        """A built dataset needs none of its maker's folders. An annotation finds images by them."""
        if self.kind != "build":
            return self
        runs = self.runs and [
            run.model_copy(update={"settings": public_recipe(run.settings)}) for run in self.runs
        ]
        recipe = public_recipe(self.recipe) | {"captions": self.recipe["captions"]}
        return self.model_copy(
            update={"source": self.source.public(), "recipe": recipe, "runs": runs}
        )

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
