"""Any concept, from text prompts or a linear probe, by an open_clip model."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from icd_pipeline.core.settings import Concept, RecipePath, Settings, Share
from icd_pipeline.detectors.base import Detector
from icd_pipeline.detectors.common.inputs import Normalisation
from icd_pipeline.detectors.common.runtime import existing, loading, with_gradients
from icd_pipeline.errors import IcdError
from icd_pipeline.records import Finding, Pixels
from icd_pipeline.system.devices import best_device

if TYPE_CHECKING:
    from torch import Tensor

    from icd_pipeline.detectors.common.relevance import Locator

# CLIP only says which text fits best, so a concept's prompts compete with what images usually show.
EVERYDAY = [
    "a photo",
    "a picture of something",
    *(
        f"a photo of {subject}"
        for subject in (
            *("a person", "a group of people", "children", "people playing a sport", "an animal"),
            *("a landscape", "a street", "a building", "a room", "a vehicle", "food", "a product"),
        )
    ),
    "an illustration",
    "a plain background",
]
PROMPT_BIAS = 1.0  # a concept often fills only part of an image, and shares the vote with the rest
COSINE_SCALE = 100  # Q16's, and where every CLIP's learned temperature ends up

Prompts = Annotated[
    list[Annotated[str, Field(min_length=1)]],
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
]


class Contrast(Settings):
    """How one concept is told from everything else. A prompt or a list of them will do."""

    prompts: Prompts = Field(default=[])
    against: Prompts = Field(default=EVERYDAY, min_length=1)
    probe: RecipePath | None = None
    bias: float | None = Field(default=None, description="added to the log-odds; calibrates them")

    @model_validator(mode="before")
    @classmethod
    def _prompts_alone(cls, given: Any) -> Any:
        return {"prompts": given} if isinstance(given, str | list) else given

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if bool(self.prompts) == bool(self.probe):
            raise ValueError("give either `prompts` or a `probe`")
        return self


# The bias puts 0.5 at about 1% of false alarms on everyday photos, with the default model.
WATERMARK = {"prompts": "a photo with a watermark", "against": "a photo", "bias": -1.7}


class ClipDetector(Detector):
    name: str = "clip"
    model: str = "hf-hub:timm/vit_base_patch32_clip_224.openai"
    pretrained: str | None = Field(default=None, description="for a model such as ViT-B-32")
    find: dict[Concept, Contrast] = Field(
        default_factory=lambda: {"watermark": Contrast.model_validate(WATERMARK)}, min_length=1
    )
    extent: Share = Field(default=0.2, description="boxes hold this share of the peak relevance")

    packages: ClassVar = ("open_clip_torch", "torch")

    def concepts(self) -> list[str]:
        return list(self.find)

    def files(self) -> list[Path]:
        probes = [existing(c.probe, self.name) for c in self.find.values() if c.probe]
        weights = Path(self.pretrained or "")
        return [weights, *probes] if weights.is_file() else probes

    def longest_side(self) -> int:
        return 512

    def detect(self, images: Sequence[Pixels], floor: float) -> list[list[Finding]]:
        return self._locator.find(images, floor, self.extent)

    @cached_property
    @with_gradients()
    def _locator(self) -> "Locator":
        import open_clip
        from torch.nn.functional import normalize

        from icd_pipeline.detectors.common.relevance import Locator

        self.files()
        with loading(f"the open_clip model {self.model}"):
            # Without `require_pretrained`, missing weights would leave a random model.
            clip = open_clip.create_model(self.model, self.pretrained, require_pretrained=True)
            tokenize = open_clip.get_tokenizer(self.model)
        clip.eval().requires_grad_(False)

        def embed(prompts: list[str]) -> "Tensor":
            return clip.encode_text(tokenize(prompts), normalize=True) * clip.logit_scale.exp()

        sides = {}
        for concept, contrast in self.find.items():
            if contrast.probe:
                pro, contra, bias = _probe(contrast.probe)
            else:
                pro, contra, bias = embed(contrast.prompts), embed(contrast.against), PROMPT_BIAS
            bias = bias if contrast.bias is None else contrast.bias
            sides[concept] = pro.to(best_device()), contra.to(best_device()), bias
        visual = clip.visual  # the text model has done its work, and is let go

        def judge(batch: "Tensor") -> dict[str, "Tensor"]:
            output = visual(batch)
            image = normalize(output[0] if isinstance(output, tuple) else output)
            if any(pro.shape[1] != image.shape[1] for pro, _, _ in sides.values()):
                raise IcdError(
                    f"a probe was made for another model: {self.model} has embeddings of "
                    f"{image.shape[1]} numbers. Q16's needs ViT-L/14, with 768"
                )
            return {
                concept: (image @ pro.T).logsumexp(1) - (image @ contra.T).logsumexp(1) + bias
                for concept, (pro, contra, bias) in sides.items()
            }

        settings = open_clip.get_model_preprocess_cfg(clip)
        side = int(np.max(settings["size"]))
        return Locator(visual, judge, side, Normalisation(settings["mean"], settings["std"]))


def _probe(path: Path) -> tuple["Tensor", "Tensor", float]:
    """The concept's vector, the one that it competes with, and a bias."""
    import torch

    from icd_pipeline.detectors.common.checkpoints import read_tensors

    tensors = {name: value.float() for name, value in read_tensors(path).items()}
    if "weight" in tensors:  # a linear layer on the unit-length embedding
        vectors = torch.atleast_2d(tensors["weight"])
        biases = tensors.get("bias", torch.zeros(len(vectors))).reshape(-1)
        if len(vectors) == len(biases) == 1:
            return vectors, torch.zeros_like(vectors), float(biases[0])
        if len(vectors) == len(biases) == 2:
            return vectors[1:], vectors[:1], float(biases[1] - biases[0])
    elif len(tensors) == 1 and (vectors := next(iter(tensors.values()))).shape[:-1] == (2,):
        vectors = torch.nn.functional.normalize(vectors) * COSINE_SCALE
        return vectors[1:], vectors[:1], 0
    raise IcdError(
        f"{path} is not a probe: it must hold two vectors (without the concept, then with it), "
        "or a linear layer's `weight` and `bias` with one or two outputs"
    )
