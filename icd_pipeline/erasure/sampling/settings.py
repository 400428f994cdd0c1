"""The recipe's `generate` section. None means the model family's usual value."""

from typing import Literal

from pydantic import Field, PositiveInt

from icd_pipeline.core.settings import Settings, Share
from icd_pipeline.system.devices import Precision


class GenerateSettings(Settings):
    count: PositiveInt | None = Field(default=None, description="images in all")
    images_per_prompt: PositiveInt = 1
    width: PositiveInt | None = None
    height: PositiveInt | None = None
    steps: PositiveInt | None = None
    guidance: float | None = Field(default=None, ge=0)

    negative_prompt: str = Field(default="", description="the user's own; acts in every step")
    negative_window: Share = Field(
        default=0.15, description="the early share of the steps that avoids the concepts"
    )
    negative_cells: Literal["random", "typical", "all", "none"] = "random"
    negative_scale: float = Field(default=1, ge=0, description="how hard the early steps avoid")

    safety_checker: bool = False
    batch_size: PositiveInt | None = None
    precision: Precision = "auto"
