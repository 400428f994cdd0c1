"""The recipe's `train` section. What is None, defaults.py chooses for model and device."""

from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from icd_pipeline.core.settings import RecipePath, Settings, Share
from icd_pipeline.erasure.models.settings import ScratchSettings
from icd_pipeline.system.devices import Precision

Trainable = Literal["embeddings", "cross_attention", "lora", "unet", "all"]

# These change how a run is carried out and not what it learns, so a resumed run may change them.
OPERATIONAL = {
    "micro_batch",
    "gradient_checkpointing",
    "precision",
    "offload",
    "quantise",
    "compile",
    "cache",
    "cache_dir",
    "checkpoint_every",
    "previews",
    "preview_every",
}
# The parts of the paper's method, with the values that they have there.
PAPER = {"name": True, "location": True, "reweight": True, "inside_weight": 0.25}


class TrainSettings(Settings):
    mode: Literal["data", "model"] = "data"
    method: Literal["fill", "paper"] = "fill"
    name: bool = Field(default=False, description="prompts name the concept")
    location: bool = Field(default=False, description="prompts have location tokens")
    reweight: bool = Field(default=True, description="the marks weigh `inside_weight`")
    inside_weight: float = Field(default=0, ge=0)
    margin: Share = Field(default=0.01, description="around a filled box; of the shorter side")
    fill_weight: float = Field(default=0.25, ge=0, description="where no image is ever clean")
    favour_intact: bool = Field(default=True, description="boxes that hide less come more often")

    # Model Removal's own loss: see objectives/contrast.py.
    contrast: bool = Field(default_factory=lambda fields: fields.get("mode") == "model")
    contrast_weight: PositiveFloat = Field(default=3, description="in place of `inside_weight`")
    contrast_places: PositiveInt | None = Field(default=None, description="prompts in a step")
    gain: PositiveFloat | None = Field(default=None, description="by default, from the guidance")

    # A file of objectives/, and never an import path: a dataset's stored recipe may set it.
    objective: str | None = Field(default=None, pattern=r"^\w+$")
    trainable: Trainable | None = None
    token_scale: PositiveFloat | Literal["word"] = Field(default=1.0, description="of new tokens")
    lora_rank: PositiveInt = 16
    scratch: ScratchSettings = ScratchSettings()

    steps: PositiveInt | None = None
    epochs: PositiveInt | None = Field(default=None, description="in place of `steps`")
    batch_size: PositiveInt | None = Field(default=None, description="per process and step")
    learning_rate: PositiveFloat | None = None
    embedding_learning_rate: PositiveFloat | None = None
    optimiser: Literal["adamw", "muon"] = "adamw"
    schedule: Literal["constant", "cosine"] = "cosine"
    warmup: Share = 0.05
    weight_decay: float = Field(default=0.01, ge=0)
    max_grad_norm: PositiveFloat = 1.0
    noise_shift: PositiveFloat = Field(default=1, description="above 1, more high-noise steps")

    marked_share: Share | None = None
    caption_dropout: Share = 0.1
    caption_floor: NonNegativeInt = Field(default=20, description="tokens kept before cells go")
    caption_template: str | None = None

    resolution: int | None = Field(default=None, ge=8)
    enlarge: bool | None = Field(
        default=None, description="small images; by default, to a set `resolution`"
    )
    buckets: bool = True
    crop: Literal["random", "centre"] = "random"
    flip: bool = False
    views: PositiveInt | Literal["fresh"] = 1

    micro_batch: PositiveInt | None = Field(default=None, description="images in one forward pass")
    gradient_checkpointing: bool | None = None
    precision: Precision = "auto"
    offload: bool | None = Field(default=None, description="text encoders stay off the GPU")
    quantise: bool | None = Field(default=None, description="8-bit frozen weights, under a LoRA")
    compile: Literal["auto", "never", "blocks", "whole"] = "auto"
    cache: bool | None = None
    cache_dir: RecipePath | None = None
    checkpoint_every: PositiveInt | None = None
    previews: NonNegativeInt = 4
    preview_every: PositiveInt | None = None

    def model_post_init(self, context: Any) -> None:
        """Model Removal, and setting a part of the paper's method, both ask for that method.

        What follows from this does not count as set, so a later override can still change it.
        """
        given = self.model_fields_set
        implies_paper = self.embeddings_only or not given.isdisjoint(PAPER)
        if self.method == "paper" or (implies_paper and "method" not in given):
            implied = {field: value for field, value in PAPER.items() if field not in given}
            self.__dict__.update(implied, method="paper")

    @property
    def fills(self) -> bool:
        """Whether the marks are painted over; see filling.py."""
        return self.method == "fill" and self.reweight

    @property
    def favours_intact(self) -> bool:
        """Whether marked samples are drawn by how little is hidden; see data/intact.py."""
        return self.fills and self.favour_intact

    @property
    def erases(self) -> bool:
        """False for plain diffusion training."""
        return self.name or self.location or self.reweight

    @property
    def embeddings_only(self) -> bool:
        return self.mode == "model" or self.trainable == "embeddings"

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if self.method == "fill" and (self.name or self.location or self.embeddings_only):
            raise ValueError("method=fill has no name or tokens in its prompts; use method=paper")
        if self.mode == "model" and self.trainable not in (None, "embeddings"):
            raise ValueError(f"mode=model trains the embeddings alone, not {self.trainable}")
        if self.embeddings_only and not self.location:
            raise ValueError("with location=false there are no embeddings to train")
        if self.embeddings_only and self.marked_share not in (None, 1):
            raise ValueError("the embeddings learn from marked samples alone; drop marked_share")
        if self.contrast and not self.embeddings_only:
            raise ValueError("contrast is for mode=model")
        if self.gain and not self.contrast:
            raise ValueError("gain is for mode=model with contrast")
        if self.steps and self.epochs:
            raise ValueError("give steps or epochs, not both; --set train.steps=null clears one")
        if self.views == "fresh" and self.cache:
            raise ValueError("fresh views cannot be cached")
        return self
