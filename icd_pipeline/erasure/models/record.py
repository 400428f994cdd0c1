"""icd.json: what a run was asked to do, and what generation needs to know about its result."""

import json
import logging
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from icd_pipeline.core.geometry import Grid
from icd_pipeline.errors import IcdError

log = logging.getLogger(__name__)

RECORD = "icd.json"
FORMAT = 2


class Erased(BaseModel):
    name: str  # as training prompts had it; empty if they had none
    # The cells of some training images, best covered first; empty without location tokens.
    places: list[list[int]] = []


class RunRecord(BaseModel):
    format: int = FORMAT
    identity: dict[str, Any]  # everything that decides the weights
    default_method: str = "fill"  # what an unset `train.method` meant when the run began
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
            if "train.method" not in fields["identity"]:  # version 0.1.0 had the paper's alone
                fields["default_method"] = fields["identity"]["train.method"] = "paper"
            return cls.model_validate(fields)
        except (ValueError, KeyError, TypeError) as error:
            raise IcdError(f"{path} is damaged: it is not the record of a run") from error

    @classmethod
    def of_model(cls, model: str) -> Self | None:
        """The record of a folder, or of a run that was uploaded to the hub."""
        if Path(model).exists():
            return cls.read(Path(model))
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

        try:
            return cls.read(Path(hf_hub_download(model, RECORD)).parent)
        except LocalEntryNotFoundError:  # the hub is out of reach, so there may well be one
            _require_no_erasure(model)
        except EntryNotFoundError:
            pass
        return None


def _require_no_erasure(model: str) -> None:
    """From the hub's cache alone, into which diffusers fetches the model but not its record."""
    from huggingface_hub import _CACHED_NO_EXIST, try_to_load_from_cache

    if try_to_load_from_cache(model, RECORD) is _CACHED_NO_EXIST:
        return
    unknown = f"the hub is out of reach, and the cache has no {RECORD} of {model}"
    remedy = f"Fetch it once with `hf download {model} {RECORD}`"
    for name in ("tokenizer/tokenizer.json", "tokenizer/added_tokens.json"):
        cached = try_to_load_from_cache(model, name)
        if isinstance(cached, str) and b'"<l0>"' in Path(cached).read_bytes():
            raise IcdError(f"{unknown}, which says what it has erased. {remedy}")
    log.warning("Since %s, it counts as a model that avoids no concept. %s.", unknown, remedy)
