"""CLIP's tokenizer from the bundled vocabulary, with no download."""

from typing import Any

from transformers import CLIPTokenizer

from icd_pipeline.core.clip_vocabulary import CLIP_LENGTH, clip_vocabulary


def clip_tokenizer() -> Any:
    vocabulary, merges = clip_vocabulary()
    return CLIPTokenizer(vocab=vocabulary, merges=merges, model_max_length=CLIP_LENGTH)
