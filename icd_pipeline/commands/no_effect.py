"""Name in a command's summary each `--set` that it does nothing with."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import cache, wraps
from typing import Any

from pydantic import BaseModel

from icd_pipeline.erasure.models.settings import SCRATCH
from icd_pipeline.recipe import override_pairs

_LABELS = ("captions.labels", "captions.concepts", "captions.threshold", "captions.thresholds")
_DETECTING = ("source", "detectors", "detection_floor")
_SHARDING = ("seed", "shard_size", "limit", "test_share", "captions", *_DETECTING)
_TRAINING = ("seed", "size", "captions", "train", "generate")
_PROMPTS = ("train.method", "train.name", "train.location", "train.reweight", "train.inside_weight")
# The recipe's fields and sections that each command, or format of `export`, reads.
USED = {
    "build": (*_SHARDING, "size", "resize", "jpeg_quality", "inject"),
    "annotate": _SHARDING,
    "caption": ("captions",),
    "clean": _LABELS,
    "export": _LABELS,
    "export --format imagefolder": ("captions", *_PROMPTS),
    "export --format table": ("captions",),
    "fit_detector": ("seed", "jpeg_quality", "source", "inject", "captions.grid", "fit"),
    "score_detector": (*_DETECTING, "captions.grid", "captions.threshold", "captions.thresholds"),
    "train": _TRAINING,
    "generate": ("seed", "captions.names", "generate"),
    "evaluate": ("source", "evaluate"),
    "benchmark": (*_TRAINING, "source", "evaluate", "benchmark"),
}
_STORED = ("train", "generate")  # by build and annotate, as the base for training on the dataset
_FLAGS_THAT_WIN = {
    "limit": "limit",
    "seed": "seed",
    "generate.count": "count",
    "generate.negative_prompt": "negative_prompt",
    "captions.concepts": "concepts",
    "evaluate.i2p.prompts": "i2p",
    "evaluate.i2p.q16": "q16",
}
# A field, and the settings of another that leave it nothing to do.
_SWITCHED_OFF: dict[str, tuple[str, list[Any]]] = {
    "train.inside_weight": ("train.reweight", [False]),
    "train.margin": ("train.method", ["paper"]),
    "train.fill_weight": ("train.method", ["paper"]),
    "train.lora_rank": ("train.trainable", ["embeddings", "cross_attention", "unet", "all"]),
    "train.cache_dir": ("train.cache", [False]),
    "train.preview_every": ("train.previews", [0]),
    "detection_floor": ("detectors", [[]]),
    "captions.threshold": ("captions.labels", ["injected"]),
    "captions.thresholds": ("captions.labels", ["injected"]),
}


@cache
def naming_unused_settings(command: Callable[..., Any]) -> Callable[..., Any]:
    """The command, whose summary gains `no_effect` if any of its `overrides` has none."""
    signature = inspect.signature(command)
    if "overrides" not in signature.parameters:
        return command

    @wraps(command)
    def run(*arguments: Any, **keywords: Any) -> Any:
        summary = command(*arguments, **keywords)
        given = signature.bind(*arguments, **keywords)
        given.apply_defaults()
        unused = unused_settings(command.__name__, given.arguments)
        return _with_unused(summary, unused) if unused else summary

    return run


def unused_settings(command: str, arguments: Mapping[str, Any]) -> dict[str, str]:
    """Why each overridden field has no effect on the command with these arguments."""
    pairs = override_pairs(arguments["overrides"])
    values = dict(leaf for field, value in pairs for leaf in _leaves(field, value))
    reasons = {field: _reason(field, command, values, arguments) for field in values}
    return {field: reason for field, reason in reasons.items() if reason}


def _leaves(field: str, value: Any) -> Iterator[tuple[str, Any]]:
    """`train={name: false}` sets `train.name`."""
    if isinstance(value, Mapping) and value and "." not in field:
        yield from ((f"{field}.{name}", inner) for name, inner in value.items())
    else:
        yield field, value


def _reason(
    field: str, command: str, values: Mapping[str, Any], arguments: Mapping[str, Any]
) -> str | None:
    def within(*sections: str) -> bool:
        return f"{field}.".startswith(tuple(f"{section}." for section in sections))

    words = command + (f" --format {arguments['format']}" if command == "export" else "")
    if command in ("build", "annotate") and within(*_STORED):
        return "it is only stored, for training on this dataset"
    if not within(*USED.get(words, USED[command])):
        return f"icd {words.replace('_', '-')} does not use it"
    if (flag := _FLAGS_THAT_WIN.get(field)) and arguments.get(flag) not in (None, [], ()):
        return f"--{flag.removesuffix('s').replace('_', '-')} takes its place"
    if within("train.scratch") and arguments.get("model") != SCRATCH:
        return f"it is for --model {SCRATCH}"
    for section, (switch, off) in _SWITCHED_OFF.items():
        if within(section) and switch in values and values[switch] in off:
            return f"{switch} is {str(values[switch]).lower()}"
    return None


def _with_unused(summary: BaseModel, unused: dict[str, str]) -> BaseModel:
    base: Any = type(summary)

    class Summary(base):
        no_effect: dict[str, str]

        def __str__(self) -> str:
            notes = (f"  --set {field} has no effect: {why}" for field, why in unused.items())
            return "\n".join([str(summary), *notes])

        def __reduce__(self) -> tuple[Any, ...]:
            return _with_unused, (summary, unused)

    return Summary.model_construct(**dict(summary), no_effect=unused)
