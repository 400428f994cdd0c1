"""The caption among a sample's fields, whatever shape its value has."""

import re
from collections.abc import Mapping
from typing import Any

from icd_pipeline.data.sources.columns import CAPTION_COLUMNS, find_column, find_columns
from icd_pipeline.system.text import decode_text

_TEXT_KEYS = (*CAPTION_COLUMNS, "raw", "value", "content", "assistant", "answer", "en")
_SPEAKER_KEYS = ("role", "from", "speaker")
_ASKERS = {"system", "user", "human"}
# Where LLaVA and Data-Juicer mark the image's place in the text.
_PLACEHOLDERS = re.compile(r"\s*(<image>|<__dj__image>|<\|__dj__eoc\|>)\s*")


def find_caption(
    fields: Mapping[str, Any], chosen: str | None, encoding: str | None = None
) -> tuple[str | None, str]:
    """The chosen column, or the first usual one that has text; and that text."""
    columns = find_columns(fields, chosen, CAPTION_COLUMNS)
    for column in columns:
        if (text := caption_text(fields[column], encoding)).strip():
            return column, text
    return (columns[0], caption_text(fields[columns[0]], encoding)) if columns else (None, "")


def caption_text(value: Any, encoding: str | None = None) -> str:
    """Of a list, the first text; of an object, its text field; of a conversation, the answer."""
    if isinstance(value, str):
        return _PLACEHOLDERS.sub(" ", value).strip() if "__dj__" in value else value
    if isinstance(value, bytes):
        return decode_text(value, encoding)
    if isinstance(value, dict):
        return _object_text(value, encoding)
    if isinstance(value, tuple) and len(value) == 2:  # an item of a parquet map
        return caption_text(value[1], encoding)
    if isinstance(value, list):
        texts = (caption_text(item, encoding) for item in value)
        return next((text for text in texts if text.strip()), "")
    return "" if value is None or value != value else str(value)  # pandas writes a gap as NaN


def _object_text(fields: dict[str, Any], encoding: str | None) -> str:
    speaker = find_column(fields, None, _SPEAKER_KEYS)
    if speaker and str(fields[speaker]).lower() in _ASKERS:
        return ""
    if fields.get("type") in ("image", "image_url"):
        return ""
    if keys := find_columns(fields, None, _TEXT_KEYS):
        text = caption_text([fields[key] for key in keys], encoding)
        return _PLACEHOLDERS.sub(" ", text).strip() if speaker else text
    # Captions by model, language or length, such as {"blip": …, "llava": …}.
    texts = [value for value in fields.values() if isinstance(value, str | list | dict)]
    return caption_text(texts, encoding)
