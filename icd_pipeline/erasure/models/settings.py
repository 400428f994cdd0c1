"""Which model a command works on."""

from os import PathLike
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import Field

from icd_pipeline.core.clip_vocabulary import CLIP_LENGTH
from icd_pipeline.core.settings import Settings

SCRATCH = "scratch"
Location = str | PathLike[str]


class ModelSource(NamedTuple):
    model: str  # a diffusers folder, a hub name, or one .safetensors file
    lora: str | None = None  # the user's own, merged into the model before anything else
    config: str | None = None  # the diffusers folder or hub name that describes a single file

    @classmethod
    def of(cls, model: Location, lora: Location | None, config: Location | None) -> Self:
        """With paths made absolute, so that they hold in any working folder."""
        return cls(
            SCRATCH if model == SCRATCH else _absolute(model),
            _absolute(lora) if lora else None,
            _absolute(config) if config else None,
        )

    @property
    def is_single_file(self) -> bool:
        return Path(self.model).is_file()


def _absolute(name: Location) -> str:
    path = Path(name).expanduser()
    return str(path.resolve()) if name and path.exists() else str(name)


class ScratchSettings(Settings):
    """The size of `--model scratch`."""

    width: int = Field(default=16, ge=8, multiple_of=8, description="channels at full resolution")
    layers: int = Field(default=1, ge=1, description="residual blocks at each resolution")
    thin: bool = Field(default=False, description="no blocks above 8 px, for three times the speed")
    compact: bool = Field(default=False, description="a design that learns far sooner")
    flow: bool = Field(default=False, description="flow matching, as in SD 3 and Flux")
    text_width: int = Field(default=64, ge=16, multiple_of=16)
    text_layers: int = Field(default=2, ge=1)
    text_tower: str | None = Field(default=None, description="an open_clip model's; stays frozen")
    prompt_length: int = Field(default=CLIP_LENGTH, ge=8, le=CLIP_LENGTH, description="in tokens")
