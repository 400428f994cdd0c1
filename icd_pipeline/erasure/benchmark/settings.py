"""The recipe's `benchmark` section."""

from typing import Any, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from icd_pipeline.core.settings import RecipePath, Settings, unknown
from icd_pipeline.erasure.methods.settings import BASE, Entry

USUAL = (BASE, "plain", "negative-prompt", "drop", "mask", "geom-erasing")


class BenchmarkSettings(Settings):
    methods: list[Entry] = Field(
        default_factory=lambda: [Entry(name=name) for name in USUAL], min_length=1
    )
    seeds: list[NonNegativeInt] = Field(default=[0], min_length=1)
    prompts: RecipePath | None = Field(default=None, description="else the test split's captions")
    reference: str | None = Field(default=None, description="else the test split's images")
    # "Removed" is the share of the way from the first of these rows' ICR to the second's, or to 0.
    before: str | None = None
    clean: str | None = None
    implicitness: list[str] | None = Field(default=None, description="rows; else `before`")
    sheet_images: PositiveInt = 8

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        names: list[str] = []
        for entry in self.methods:
            if entry.name in names:
                raise ValueError(f"two methods are called {entry.name!r}; give one another `name`")
            if entry.after and entry.after not in names:
                raise ValueError(f"`after`: {unknown('earlier method', entry.after, names)}")
            names.append(entry.name)
        for name in filter(None, (self.before, self.clean, *(self.implicitness or ()))):
            if name not in names:
                raise ValueError(unknown("method", name, names))
        need_models = {*(self.implicitness or ()), *(entry.after for entry in self.methods)}
        for entry in self.methods:
            if entry.images and entry.name in need_models:
                raise ValueError(f"{entry.name!r} is a folder of images, and has no model")
        return self

    @property
    def untreated(self) -> str | None:
        """The row that "removed" starts from."""
        return self.before or next((BASE for entry in self.methods if entry.name == BASE), None)

    def narrowed(self, names: list[str]) -> dict[str, Any]:
        """The section with these rows alone, and those that they start from; new ones go last."""
        wanted = set(names)
        for entry in reversed(self.methods):
            if entry.name in wanted and entry.after:
                wanted.add(entry.after)
        known = [entry.name for entry in self.methods]
        kept = [entry for entry in self.methods if entry.name in wanted]
        fields = dict(self) | {"methods": [*kept, *(name for name in names if name not in known)]}
        fields |= {key: None for key in ("before", "clean") if fields[key] not in wanted}
        if self.implicitness:
            fields["implicitness"] = [name for name in self.implicitness if name in wanted]
        return fields
