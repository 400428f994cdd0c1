"""A method as a recipe lists it."""

from typing import Any, Self

from pydantic import Field, NonNegativeInt, model_validator

from icd_pipeline.core.settings import RecipePath, Settings

BASE = "base"


class Entry(Settings):
    """One row of the table. A method's name alone will do."""

    name: str = Field(min_length=1)
    method: str | None = Field(default=None, description="built in, or module:Class; else `name`")
    options: dict[str, Any] = Field(default={}, description="the method's own fields")
    set: dict[str, Any] = Field(default={}, description="recipe fields, as with --set")
    seeds: list[NonNegativeInt] | None = Field(default=None, min_length=1)

    after: str | None = Field(default=None, description="starts from that row's model")
    model: str | None = Field(default=None, description="starts from this model")
    images: RecipePath | None = Field(default=None, description="generated already; only measured")
    dataset: str | None = Field(default=None, description="trains on this dataset")

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _one_start(self) -> Self:
        if sum(start is not None for start in (self.after, self.model, self.images)) > 1:
            raise ValueError("give only one of `after`, `model` and `images`")
        if self.images and (self.method or self.dataset or self.seeds):
            raise ValueError("`images` are only measured, so they take no method, dataset or seeds")
        return self

    @property
    def kind(self) -> str:
        return self.method or (BASE if self.model or self.images else self.name)
