"""Any timm or transformers image classifier, with boxes from its activation map."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from pydantic import Field, model_validator

from icd_pipeline.core.settings import RecipePath, Share
from icd_pipeline.detectors.base import Detector
from icd_pipeline.detectors.common.classes import ClassMap, class_indices
from icd_pipeline.detectors.common.inputs import IMAGENET, Normalisation
from icd_pipeline.detectors.common.runtime import existing, loading, with_gradients
from icd_pipeline.records import Finding, Pixels

if TYPE_CHECKING:
    from torch import Tensor, nn

    from icd_pipeline.detectors.common.relevance import Locator

LAION = "laion-watermark"


class Network(NamedTuple):
    module: "nn.Module"
    logits: Callable[["Tensor"], "Tensor"]
    names: list[str]
    side: int
    normalisation: Normalisation
    multi_label: bool = False


class ClassifierDetector(Detector):
    name: str = "classifier"
    model: str = Field(default=LAION, description="a timm name, or a transformers name or folder")
    weights: RecipePath | None = Field(default=None, description="a checkpoint of a timm model")
    classes: ClassMap = Field(default={})
    side: int | None = Field(default=None, ge=32, le=2048, description="default: the model's own")
    multi_label: bool = Field(default=False, description="the classes do not exclude each other")
    extent: Share = Field(default=0.2, description="boxes hold this share of the peak relevance")

    packages: ClassVar = ("timm", "transformers", "torch")

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.model == LAION and not self.weights:
            raise ValueError("give `weights`, LAION's watermark_model_v1.pt, or another `model`")
        if self.model != LAION and not self.classes:
            raise ValueError("give `classes`, a map from the model's classes to concepts")
        return self

    @property
    def _classes(self) -> dict[str, str]:
        return self.classes or {"watermark": "watermark"}

    def concepts(self) -> list[str]:
        return list(dict.fromkeys(self._classes.values()))

    def files(self) -> list[Path]:
        if self.weights:
            return [existing(self.weights, self.name)]
        return sorted(Path(self.model).glob("*.safetensors"))

    def longest_side(self) -> int:
        return self.side or 1024

    def detect(self, images: Sequence[Pixels], floor: float) -> list[list[Finding]]:
        return self._locator.find(images, floor, self.extent)

    @cached_property
    @with_gradients()
    def _locator(self) -> "Locator":
        from icd_pipeline.detectors.common.relevance import Locator

        self.files()
        with loading(f"the classifier {self.model}"):
            network = self._load()
        groups = class_indices(self._classes, network.names)
        multi_label = self.multi_label or network.multi_label

        def judge(batch: "Tensor") -> dict[str, "Tensor"]:
            logits = network.logits(batch)
            return {name: _log_odds(logits, group, multi_label) for name, group in groups.items()}

        with loading(f"the classifier {self.model}"):  # its first run shows a `side` that is wrong
            return Locator(network.module, judge, self.side or network.side, network.normalisation)

    def _load(self) -> Network:
        import timm

        if self.model == LAION:
            module = _timm_module("efficientnet_b3", self.weights)
            return Network(module, module, ["watermark", "clean"], 256, IMAGENET)
        name = f"hf-hub:{self.model}" if self.model.startswith("timm/") else self.model
        if self.weights or name.startswith(("hf-hub:", "local-dir:")) or timm.is_model(name):
            module = _timm_module(name, self.weights)
            data = timm.data.resolve_model_data_config(module)
            normalisation = Normalisation(data["mean"], data["std"])
            side = data["input_size"][1]
            return Network(module, module, _timm_names(module), side, normalisation)
        return _transformers_network(name)


def _log_odds(logits: "Tensor", classes: list[int], multi_label: bool) -> "Tensor":
    others = sorted(set(range(logits.shape[1])) - set(classes))
    if multi_label or not others:
        return logits[:, classes].amax(1)
    return logits[:, classes].logsumexp(1) - logits[:, others].logsumexp(1)


def _timm_module(name: str, weights: Path | None) -> Any:
    """With `weights`, the head takes the shape that it has in the checkpoint."""
    import timm
    from torch import nn

    from icd_pipeline.detectors.common.checkpoints import read_tensors

    module: Any = timm.create_model(name, pretrained=weights is None)
    if weights is None:
        return module
    state, head = read_tensors(weights), module.pretrained_cfg["classifier"]
    linear = {
        key.removeprefix(f"{head}.").removesuffix("weight").rstrip("."): value.shape
        for key, value in state.items()
        if key.startswith(f"{head}.") and value.ndim == 2
    }
    if "" in linear:
        module.reset_classifier(linear[""][0])
    elif linear and all(map(str.isdecimal, linear)):
        # Linear layers with ReLU and dropout between them, as in LAION's. A second ReLU in
        # dropout's place changes nothing; dropout alone can come before the first.
        first, last = min(map(int, linear)), max(map(int, linear))
        layers: list[nn.Module] = [
            nn.Identity() if n < first else nn.ReLU() for n in range(last + 1)
        ]
        for index, (outputs, inputs) in linear.items():
            layers[int(index)] = nn.Linear(inputs, outputs)
        module.set_submodule(head, nn.Sequential(*layers))
        module.num_classes = linear[str(last)][0]
    module.load_state_dict(state)
    return module


def _timm_names(module: Any) -> list[str]:
    from timm.data import ImageNetInfo, infer_imagenet_subset

    names = module.pretrained_cfg.get("label_names")
    if isinstance(names, list) and len(names) == module.num_classes:
        return names
    if subset := infer_imagenet_subset(module):
        info = ImageNetInfo(subset)
        return [info.index_to_description(index) for index in range(module.num_classes)]
    return [str(index) for index in range(module.num_classes)]


def _transformers_network(name: str) -> Network:
    import torch
    from transformers import AutoImageProcessor, AutoModelForImageClassification

    module, report = AutoModelForImageClassification.from_pretrained(
        name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
    )
    # transformers fills missing weights with random ones, and only warns.
    if missing := [key for key in report["missing_keys"] if "num_batches_tracked" not in key]:
        raise ValueError(f"it is not a trained classifier: it has no {min(missing)}")
    processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    side = processor(torch.zeros(3, 64, 64, dtype=torch.uint8))["pixel_values"][0].shape[-1]
    normalisation = Normalisation([0] * 3, [1] * 3)
    if processor.do_normalize:
        normalisation = Normalisation(processor.image_mean, processor.image_std)
    return Network(
        module,
        lambda batch: module(pixel_values=batch).logits,
        [module.config.id2label[index] for index in range(module.config.num_labels)],
        side,
        normalisation,
        multi_label=module.config.problem_type == "multi_label_classification",
    )
