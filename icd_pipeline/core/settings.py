"""What every part of a recipe shares: strict keys, and the common field types."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    model_validator,
)

T = TypeVar("T")


class Settings(BaseModel):
    """A section of a recipe. An unknown key is an error that names the nearest known one."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys_only(cls, given: Any) -> Any:
        if isinstance(given, dict):
            for key in given:
                if key not in cls.model_fields:
                    raise ValueError(unknown("key", str(key), list(cls.model_fields)))
        return given

    def set_fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.model_fields_set}

    def with_defaults(self, defaults: Mapping[str, Any]) -> Self:
        """A copy that has these values in the fields that nobody set."""
        return self.model_validate({**defaults, **self.set_fields()})


def listed(given: Any) -> list[Any]:
    """What a repeatable flag gives; from Python, one value may stand alone."""
    if given is None:
        return []
    return list(given) if isinstance(given, Sequence) and not isinstance(given, str) else [given]


def unknown(what: str, given: str, known: list[str]) -> str:
    """The message for a name that is not among the known ones."""
    nearest = get_close_matches(given.lower(), known, n=1)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"known: {', '.join(known) or 'none'}"
    return f"unknown {what} {given!r}; {hint}"


def _beside_recipe(path: Path, info: ValidationInfo) -> Path:
    path = path.expanduser()
    folder = (info.context or {}).get("folder")
    return (folder / path if folder and (folder / path).exists() else path).resolve()


def _as_pair(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else (given, given)


def _ascending(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] > pair[1]:
        raise ValueError("a range is [low, high]")
    return pair


Share = Annotated[float, Field(ge=0, le=1)]
Concept = Annotated[str, Field(pattern=r"^\w[\w -]*$")]
# `[low, high]`, or one number for both.
Range = Annotated[tuple[T, T], BeforeValidator(_as_pair), AfterValidator(_ascending)]
# Looked for beside the recipe file, then in the working directory. It need not exist until it
# is used, so that a stored recipe still loads on another machine.
RecipePath = Annotated[Path, AfterValidator(_beside_recipe)]
