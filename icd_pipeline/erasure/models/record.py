"""icd.json: what a run was asked to do, and what generation needs to know about its result."""

import json
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from icd_pipeline.core.geometry import Grid
from icd_pipeline.errors import IcdError

RECORD = "icd.json"
FORMAT = 2


class Erased(BaseModel):
    name: str  # as training prompts had it; empty if they had none
    # The cells of some training images, best covered first; empty without location tokens.
    places: list[list[int]] = []


class RunRecord(BaseModel):
    format: int = FORMAT
    identity: dict[str, Any]  # everything that decides the weights
    generate: dict[str, Any] = {}  # the recipe's section, as `icd generate`'s defaults
    grid: Grid | None = None  # of the location tokens, if the model has any
    concepts: dict[str, Erased] = {}
    summary: dict[str, Any] | None = None  # written last

    @property
    def finished(self) -> bool:
        return self.summary is not None

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        path = folder / RECORD
        if not path.is_file():
            return None
        try:
            fields = json.loads(path.read_bytes())
            if fields["format"] > FORMAT:
                raise IcdError(f"{folder} was made by a later icd-pipeline; upgrade to use it")
            if fields["format"] < FORMAT:
                raise IcdError(
                    f"{folder} is a run of format 1, which no release wrote and this one cannot "
                    "use; train again in a new OUT"
                )
            return cls.model_validate(fields)
        except (ValueError, KeyError, TypeError) as error:
            raise IcdError(f"{path} is damaged: it is not the record of a run") from error

    @classmethod
    def of_model(cls, model: str) -> Self | None:
        """The record of a folder, or of a run that was uploaded to the hub."""
        if Path(model).exists():
            return cls.read(Path(model))
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import EntryNotFoundError

        try:
            return cls.read(Path(hf_hub_download(model, RECORD)).parent)
        except EntryNotFoundError:
            return None
