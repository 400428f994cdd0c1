"""A recipe says everything that decides a run's result. This reads one and applies overrides."""

import os
import re
import reprlib
from collections.abc import Mapping, Sequence
from datetime import date
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import (
    Field,
    PositiveInt,
    SerializeAsAny,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from icd_pipeline.core.captions import CaptionSettings
from icd_pipeline.core.concepts import concept_order
from icd_pipeline.core.settings import Concept, Settings, Share, listed, unknown
from icd_pipeline.data.sources.settings import SourceSettings
from icd_pipeline.detector_training.fit.settings import FitSettings
from icd_pipeline.detectors import Detector, parse_detector
from icd_pipeline.erasure.benchmark.settings import BenchmarkSettings
from icd_pipeline.erasure.evaluation.settings import EvaluateSettings
from icd_pipeline.erasure.sampling.settings import GenerateSettings
from icd_pipeline.erasure.training.settings import TrainSettings
from icd_pipeline.errors import IcdError
from icd_pipeline.inject import Injector, parse_injector
from icd_pipeline.system.text import decode_text

Overrides = Sequence[str | tuple[str, Any]] | Mapping[str, Any]  # ["a.b=1"], or {"a.b": 1}
_BRIEF = reprlib.Repr()  # YAML's aliases can make a few lines stand for gigabytes
_BRIEF.maxstring = _BRIEF.maxother = 200
_BRIEF.maxlevel = 3


class Recipe(Settings):
    seed: int = 0
    size: Annotated[int, Field(ge=8, le=8192)] = 512
    resize: Literal["crop", "keep_ratio", "none"] = "crop"
    jpeg_quality: Annotated[int, Field(ge=1, le=100)] = 95
    shard_size: Annotated[int, Field(ge=1, le=1_000_000)] = 1000
    limit: PositiveInt | None = None
    test_share: Annotated[float, Field(ge=0, lt=1)] = 0
    source: SourceSettings = SourceSettings()
    inject: dict[Concept, SerializeAsAny[Injector]] = {}
    detectors: list[SerializeAsAny[Detector]] = []
    detection_floor: Share = 0.01
    captions: CaptionSettings = CaptionSettings()
    train: TrainSettings = Field(default_factory=TrainSettings)
    generate: GenerateSettings = Field(default_factory=GenerateSettings)
    fit: FitSettings = Field(default_factory=FitSettings)
    evaluate: EvaluateSettings = Field(default_factory=EvaluateSettings)
    benchmark: BenchmarkSettings = Field(default_factory=BenchmarkSettings)

    @field_validator("inject", mode="before")
    @classmethod
    def _injectors(cls, given: Any, info: ValidationInfo) -> Any:
        if not isinstance(given, dict | None):
            raise ValueError("takes concepts with their settings, such as `qr: {share: 0.5}`")
        return {
            concept: _within(concept, parse_injector, concept, entry, info.context)
            for concept, entry in (given or {}).items()
        }

    @field_validator("detectors", mode="before")
    @classmethod
    def _detectors(cls, given: Any, info: ValidationInfo) -> Any:
        entries = enumerate(listed(given or None))
        return [_within(index, parse_detector, entry, info.context) for index, entry in entries]

    def concepts(self, every: bool = False) -> list[str]:
        """What it injects or detects; with `every`, also what its prompts leave out."""
        detected = (concept for detector in self.detectors for concept in detector.concepts())
        found = sorted({*self.inject, *detected}, key=concept_order)
        return found if every else list(filter(self.captions.wants, found))

    def limited(self, limit: int | None) -> "Recipe":
        return self if limit is None else load_recipe(self, {"limit": limit})

    def narrowed(self, concepts: Sequence[str] | None) -> "Recipe":
        """The recipe for these concepts alone, without the detectors that it no longer needs."""
        if not concepts:
            return self
        captions = self.captions.narrowed(concepts, self.concepts(), "the recipe")
        detectors = [
            detector for detector in self.detectors if any(map(captions.wants, detector.concepts()))
        ]
        return self.model_copy(update={"captions": captions, "detectors": detectors})


RecipeLike = str | os.PathLike[str] | Mapping[str, Any] | Recipe


def bundled_recipes() -> dict[str, Path]:
    folder = Path(str(files("icd_pipeline.recipes")))
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def load_recipe(
    recipe: RecipeLike | None = None,
    overrides: Overrides = (),
    base: Mapping[str, Any] | None = None,
) -> Recipe:
    """`base`, with the recipe over it and the overrides over both."""
    try:
        return _load(recipe, overrides, base)
    except RecursionError:
        name = os.fspath(recipe) if isinstance(recipe, str | os.PathLike) else "the recipe"
        raise IcdError(f"{name} is nested too deeply, or holds itself") from None


def _load(
    recipe: RecipeLike | None, overrides: Overrides, base: Mapping[str, Any] | None
) -> Recipe:
    folder, title = None, "the recipe"
    if isinstance(recipe, Recipe):
        given = recipe.set_fields()
    elif recipe is None or isinstance(recipe, Mapping):
        given = dict(recipe or {})
    else:
        path = _find(recipe)
        given, folder, title = _read(path), path.parent, f"recipe {os.fspath(recipe)}"
    fields = _merge(dict(base or {}), given)
    for field, value in override_pairs(overrides):
        fields = _assign(fields, field.split("."), value, field)
    try:
        return Recipe.model_validate(fields, context={"folder": folder})
    except ValidationError as error:
        raise IcdError(f"{title}: {_explain(error)}") from None


def _find(recipe: str | os.PathLike[str]) -> Path:
    name, bundled = os.fspath(recipe), bundled_recipes()
    path = bundled.get(name) or Path(name).expanduser()
    if not path.is_file():
        raise IcdError(f"no file {name}, and {unknown('recipe', name, list(bundled))}")
    return path.resolve()


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, where YAML readers would keep the last in silence."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in names[:index]:
                raise yaml.MarkedYAMLError(None, None, f"{key.value!r} is repeated", key.start_mark)
        return super().construct_mapping(node, deep)


def _read(path: Path) -> dict[str, Any]:
    try:
        given = yaml.load(decode_text(path.read_bytes()), _Loader)
    except (yaml.YAMLError, ValueError) as error:
        raise IcdError(f"recipe {path} is not valid YAML: {error}") from None
    if not isinstance(given, dict):
        raise IcdError(f"recipe {path} must hold fields, such as `size: 512`")
    return given


def with_flags(
    overrides: Overrides, threshold: float | None, detectors: Any = None, judge: bool = False
) -> Overrides:
    """The overrides that --threshold and --detector stand for, then those given, which so win.

    The threshold is every concept's: it ends the recipe's exceptions. With `judge`, both flags
    are about measuring images, and not about labelling them.
    """
    section, field = ("evaluate", "evaluate.judges") if judge else ("captions", "detectors")
    flags: dict[str, Any] = {}
    if threshold is not None:
        flags = {f"{section}.threshold": threshold, f"{section}.thresholds": {}}
    if detectors:
        flags[field] = [_detector_entry(detector) for detector in listed(detectors)]
    return [*flags.items(), *override_pairs(overrides)]


def given_flags(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Overrides from flags that are None unless given."""
    return {field: value for field, value in flags.items() if value is not None}


def _detector_entry(detector: Any) -> Any:
    if not isinstance(detector, str | Path):
        return detector
    text = str(detector)
    if not text.lstrip().startswith("{"):  # a file is in the working directory, not the recipe's
        return parse_detector(text) if text.endswith(".onnx") else text
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        raise IcdError(f"--detector {text} is not valid YAML: {error}") from None


def override_pairs(overrides: Overrides) -> list[tuple[str, Any]]:
    """Each override as (dotted field, value), in the order in which they apply."""
    entries = overrides.items() if isinstance(overrides, Mapping) else listed(overrides)
    return [_parse_override(entry) if isinstance(entry, str) else entry for entry in entries]


def _parse_override(override: str) -> tuple[str, Any]:
    field, equals, text = override.partition("=")
    if not equals:
        raise IcdError(f"--set takes FIELD=VALUE, such as size=256, not {override!r}")
    return field.strip(), _value_of(text)


def _value_of(text: str) -> Any:
    try:
        value = yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError, RecursionError):
        return text  # plain words, such as "{caption}, sharp"
    # YAML would cut "room #1" at the mark, and read 0123 as octal. A field still takes its number.
    cut = "#" in text and isinstance(value, str | None) and not text.lstrip().startswith(("'", '"'))
    return text.strip() if cut or isinstance(value, date) or re.fullmatch(r"0\d+", text) else value


def _merge(under: dict[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(under)
    for key, value in over.items():
        both = isinstance(value, Mapping) and isinstance(under.get(key), dict)
        merged[key] = _merge(under[key], value) if both else value
    return merged


def _assign(node: Any, steps: list[str], value: Any, field: str) -> Any:
    """A copy of `node` with the value at the end of the dotted path."""
    if not steps:
        return value
    step, rest = steps[0], steps[1:]
    if isinstance(node, Settings):
        node = node.set_fields()
    if isinstance(node, list):
        if not (step.isdecimal() and int(step) < len(node)):
            raise IcdError(f"--set {field}: {step!r} is no position in a list of {len(node)}")
        index = int(step)
        entry = {"name": node[index]} if rest and isinstance(node[index], str) else node[index]
        return [*node[:index], _assign(entry, rest, value, field), *node[index + 1 :]]
    if not isinstance(node, dict | None):
        raise IcdError(f"--set {field}: there is no {step!r} inside the value {node!r}")
    node = node or {}
    return {**node, step: _assign(node.get(step), rest, value, field)}


def _within(place: object, parse: Any, *arguments: Any) -> Any:
    """Parse one entry, so that a fault in it names the entry."""
    try:
        return parse(*arguments)
    except ValidationError as error:
        raise ValueError(f"{place}: {_explain(error)}") from None


def _explain(error: ValidationError) -> str:
    faults = []
    for fault in error.errors():
        if fault["type"] == "default_factory_not_called":  # only follows from another fault
            continue
        message = fault["msg"].removeprefix("Value error, ")
        if fault["type"] not in ("value_error", "missing"):
            message += f", not {_BRIEF.repr(fault['input'])}"
        place = ".".join(map(str, fault["loc"]))
        faults.append(f"{place}: {message}" if place else message)
    return "; ".join(faults)
