"""Naming the model that a run started from, in files that are shared, and finding it again.

Such files hold none of the user's folders. Where a local model lies is noted on this machine
alone, in the Hugging Face cache.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from icd_pipeline.erasure.models.settings import ModelSource
from icd_pipeline.errors import IcdError
from icd_pipeline.records import derive_seed


class Reference(BaseModel):
    """A model or a LoRA, as seen from a run's folder."""

    name: str  # a hub name, a path such as ../model, or else just the last part of its path
    is_local: bool = False
    note: str = ""  # the file in the cache that holds its whole path

    @classmethod
    def to(cls, location: str, run: Path) -> Self:
        path = Path(location)
        if not path.exists():
            return cls(name=location)
        path = path.resolve()
        # Only a path that leads straight up to it names no folder on the way.
        is_above = run.resolve().is_relative_to(path.parent)
        name = os.path.relpath(path, run.resolve()) if is_above else path.name
        return cls(name=Path(name).as_posix(), is_local=True, note=f"{derive_seed(path):016x}")

    @classmethod
    def noted(cls, location: str, run: Path) -> Self:
        """`to`, with the note from which `find` reads."""
        reference = cls.to(location, run)
        if reference.is_local:
            with suppress(OSError):  # with a read-only cache, the model must lie beside the run
                reference._note_file().write_bytes(os.fsencode(Path(location).resolve()))
        return reference

    def find(self, run: Path) -> str:
        if not self.is_local:
            return self.name
        beside = run.resolve().parent / Path(self.name).name
        places = [run / self.name, beside]
        with suppress(OSError):
            places.insert(0, Path(os.fsdecode(self._note_file().read_bytes())))
        for place in places:
            if place.exists() and place.resolve() != run.resolve():
                return str(place.resolve())
        raise IcdError(
            f"{run} holds only what was trained, and needs {beside.name}, which it started from; "
            f"put that, or a link to it, at {beside}"
        )

    def _note_file(self) -> Path:
        from huggingface_hub import cached_assets_path

        return cached_assets_path("icd-pipeline", "models") / Path(self.note).name


class Base(BaseModel):
    """What a run that holds only a LoRA and tokens must be loaded on."""

    model: Reference
    lora: Reference | None = None  # the user's own
    fingerprint: str  # of both
    takes_lora: bool  # the run has one, and not just tokens

    @classmethod
    def noted(cls, source: ModelSource, fingerprint: str, takes_lora: bool, run: Path) -> Self:
        lora = Reference.noted(source.lora, run) if source.lora else None
        model = Reference.noted(source.model, run)
        return cls(model=model, lora=lora, fingerprint=fingerprint, takes_lora=takes_lora)

    def find(self, run: Path) -> ModelSource:
        return ModelSource(self.model.find(run), self.lora.find(run) if self.lora else None)
