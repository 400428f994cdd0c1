"""The recipe's `source` section."""

import codecs
from typing import Any

from pydantic import ConfigDict, SerializerFunctionWrapHandler, field_validator, model_serializer

from icd_pipeline.core.settings import Settings


class SourceSettings(Settings):
    """A column that is not named is found by its usual names."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    image_column: str | None = None
    caption_column: str | None = None
    encoding: str | None = None  # of captions and tables that are not UTF-8
    # For Hugging Face datasets.
    config: str | None = None
    split: str | None = None
    revision: str | None = None

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, given: str | None) -> str | None:
        try:
            "".encode(given or "utf-8")  # which also refuses codecs that are not for text
        except LookupError:
            raise ValueError(f"{given!r} is no encoding such as cp1252, gbk or cp932") from None
        return given and codecs.lookup(given).name.removesuffix("-sig")

    @model_serializer(mode="wrap")
    def _without_unset_encoding(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Recipes that were stored without the field must still compare as the same work."""
        fields = serialize(self)
        return {name: value for name, value in fields.items() if value or name != "encoding"}
