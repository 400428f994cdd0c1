"""The recipe's `source` section."""

from pydantic import ConfigDict

from icd_pipeline.core.settings import Settings


class SourceSettings(Settings):
    """A column that is not named is found by its usual names."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    image_column: str | None = None
    caption_column: str | None = None
    # For Hugging Face datasets.
    config: str | None = None
    split: str | None = None
    revision: str | None = None
