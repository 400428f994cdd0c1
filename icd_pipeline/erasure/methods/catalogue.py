"""The built-in methods. Most are the usual trainer and sampler with a few settings changed."""

from pathlib import Path
from typing import Any, NamedTuple

from pydantic import PositiveInt, ValidationError
from safetensors.torch import load_file

from icd_pipeline.core.settings import unknown
from icd_pipeline.erasure.methods.method import NO_ERASURE, FineTune, Method, Trial
from icd_pipeline.erasure.methods.own_loss import Esd, ForgetMeNot
from icd_pipeline.erasure.methods.settings import Entry
from icd_pipeline.erasure.methods.sld import PRESETS, SafeLatentDiffusion
from icd_pipeline.erasure.models.family import Family
from icd_pipeline.erasure.models.loading import quietly
from icd_pipeline.erasure.models.record import Erased, RunRecord
from icd_pipeline.erasure.training.export import NEGATIVE
from icd_pipeline.errors import IcdError
from icd_pipeline.recipe import Recipe
from icd_pipeline.system.plugins import find_class


class NegativePrompt(Method):
    def overrides(self, recipe: Recipe, concepts: list[str]) -> dict[str, Any]:
        words = [recipe.generate.negative_prompt, *map(recipe.captions.name, concepts)]
        return {"generate.negative_prompt": ", ".join(filter(None, words))}


class RepeatedName(FineTune):
    """The control for location tokens: as long a suffix, which says nothing of where."""

    times: PositiveInt = 20

    def overrides(self, recipe: Recipe, concepts: list[str]) -> dict[str, Any]:
        names = {
            concept: " ".join([recipe.captions.name(concept)] * self.times) for concept in concepts
        }
        return {"captions.names": recipe.captions.names | names}


class NegativeEmbedding(Method):
    """An erased model's exported embedding in place of our negative prompt, as a UI uses it."""

    def prepare(self, trial: Trial, family: Family, record: RunRecord | None) -> RunRecord | None:
        if family.large:  # stock diffusers has no textual inversion for them all
            raise IcdError(f"the negative-embedding method does not apply to {family.title}")
        path, token = Path(trial.model) / NEGATIVE, "icd-negative"
        if not path.is_file():
            raise IcdError(f"{trial.model} has no {NEGATIVE}; put this method `after` an erasure")
        vectors = load_file(path)
        parts = zip(family.embedding_keys, family.tokenizers, family.encoders, strict=True)
        with quietly():
            for key, tokenizer, encoder in parts:
                family.pipeline.load_textual_inversion(vectors[key], token, tokenizer, encoder)
        spelled = family.pipeline.maybe_convert_prompt(token, family.tokenizers[0])
        return RunRecord(identity={}, concepts={token: Erased(name=spelled)})


class Preset(NamedTuple):
    kind: type[Method]
    overrides: dict[str, Any] = {}
    options: dict[str, Any] = {}


_PAPER = {"train.method": "paper"}
_NAME_ONLY = _PAPER | {"train.location": False, "train.reweight": False}
# The recipe's layers, learning rate and mix are meant for the UNet.
_EMBEDDINGS_ALONE = (
    _PAPER
    | {"train.mode": "model"}
    | dict.fromkeys(("train.trainable", "train.learning_rate", "train.marked_share"))
)
METHODS = {
    "base": Preset(Method),
    "plain": Preset(FineTune, NO_ERASURE),
    "negative-prompt": Preset(NegativePrompt),
    **{
        f"sld-{name}": Preset(SafeLatentDiffusion, {}, options) for name, options in PRESETS.items()
    },
    "esd-x": Preset(Esd, {}, {"layers": "x"}),
    "esd-u": Preset(Esd, {}, {"layers": "u"}),
    "fmn": Preset(ForgetMeNot),
    "drop": Preset(FineTune, NO_ERASURE | {"train.marked_share": 0}),
    "mask": Preset(
        FineTune, _PAPER | NO_ERASURE | {"train.reweight": True, "train.inside_weight": 0}
    ),
    "geom-erasing": Preset(FineTune),
    "paper": Preset(FineTune, _PAPER),
    "all-steps": Preset(
        FineTune, _PAPER | {"generate.negative_window": 1, "generate.negative_cells": "all"}
    ),
    "model-removal": Preset(FineTune, _EMBEDDINGS_ALONE),
    "name-only": Preset(FineTune, _NAME_ONLY),
    "name-and-location": Preset(FineTune, _PAPER | {"train.reweight": False}),
    "repeated-name": Preset(RepeatedName, _NAME_ONLY),
    "shuffled-places": Preset(FineTune, _PAPER | {"train.objective": "shuffled"}),
    "negative-embedding": Preset(NegativeEmbedding),
}


def find_method(entry: Entry) -> tuple[Method, dict[str, Any]]:
    """The entry's method, and the recipe fields that its name stands for."""
    if entry.kind not in METHODS and ":" not in entry.kind:
        raise IcdError(unknown("method", entry.kind, list(METHODS)))
    try:
        preset = METHODS.get(entry.kind) or Preset(find_class(entry.kind, {}, Method))
        return preset.kind.model_validate(preset.options | entry.options), preset.overrides
    except ValidationError as error:
        faults = (" ".join([*map(str, fault["loc"]), fault["msg"]]) for fault in error.errors())
        raise IcdError(f"the options of {entry.name}: {'; '.join(faults)}") from None
    except ValueError as error:
        raise IcdError(str(error)) from None
