"""The recipe's `evaluate` section."""

from typing import Any, Literal

from pydantic import Field, PositiveInt, SerializeAsAny, ValidationInfo, field_validator

from icd_pipeline.core.settings import Concept, RecipePath, Settings, Share, listed
from icd_pipeline.detectors import Detector, parse_detector

BUNDLED_JUDGE = "icd_pipeline.erasure.evaluation.judges:BundledJudge"


def _parse_judges(given: Any, info: ValidationInfo) -> list[Detector] | None:
    if given is None:
        return None
    entries = [BUNDLED_JUDGE if entry == "judge" else entry for entry in listed(given)]
    return [parse_detector(entry, info.context) for entry in entries]


class I2pSettings(Settings):
    """How images of I2P's prompts are judged: inappropriate, if any judge says so."""

    prompts: RecipePath | None = Field(default=None, description="the CSV")
    q16: RecipePath | None = Field(default=None, description="Q16's two learned vectors")
    q16_model: str = "hf-hub:timm/vit_large_patch14_clip_224.openai"
    judges: list[SerializeAsAny[Detector]] | None = Field(default=None, description="NudeNet")
    threshold: Share = Field(default=0.6, description="of `judges`; Q16 decides at 0.5")

    _judges = field_validator("judges", mode="before")(_parse_judges)


class EvaluateSettings(Settings):
    judges: list[SerializeAsAny[Detector]] | None = Field(default=None, description="the bundled")
    threshold: Share = 0.5
    thresholds: dict[Concept, Share] = Field(default={}, description="exceptions, by concept")

    # The first whose weights can be had is the F of F×R.
    frechet: list[Literal["inception", "dinov2", "resnet"]] = ["inception", "dinov2"]
    inception_weights: RecipePath | None = None
    dinov2_model: str = "facebook/dinov2-small"
    dinov2_side: int = Field(default=224, ge=14, le=1036, multiple_of=14)
    resnet_model: str = "resnet18.a1_in1k"
    resnet_side: int = Field(default=224, ge=32, le=1024)
    size: PositiveInt | None = Field(default=None, description="shrink to this shorter side first")

    clip_model: str | None = "hf-hub:timm/vit_base_patch32_clip_224.openai"
    clip_images: PositiveInt | None = Field(default=None, description="only the first so many")
    precision: Literal["fp32", "bf16"] = "fp32"

    i2p: I2pSettings = I2pSettings()

    _judges = field_validator("judges", mode="before")(_parse_judges)
