"""A pipeline's folder, in the form that old and new versions of the libraries all load."""

import json
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from transformers import CLIPTextModel, CLIPTokenizer

CLIP_PREFIX = "text_model."
# Where the libraries note the folder or file that a component was read from.
ORIGINS = ("_name_or_path", "name_or_path", "vocab_file", "merges_file", "tokenizer_file")


def save_pipeline(pipeline: Any, folder: Path) -> None:
    """Each network goes in one file, and no file names the folder that it came from."""
    pipeline.save_pretrained(folder, max_shard_size="1000GB")
    for name, component in pipeline.components.items():
        if isinstance(component, CLIPTextModel):
            _prefix_clip_names(folder / name / "model.safetensors")
        if isinstance(component, CLIPTokenizer):
            _save_plain_vocabulary(component, folder / name)
    for path in (folder / "model_index.json", *folder.glob("*/*config.json")):
        config = json.loads(path.read_bytes(), object_hook=_without_origins)
        path.write_text(json.dumps(config, indent=2))


def _prefix_clip_names(path: Path) -> None:
    """Recent transformers may leave the prefix out; 5.0 would then keep its random weights."""
    tensors = load_file(path)
    if not all(name.startswith(CLIP_PREFIX) for name in tensors):
        # Copied, as they are mapped from the file that they replace.
        renamed = {CLIP_PREFIX + name: tensor.clone() for name, tensor in tensors.items()}
        del tensors
        save_file(renamed, path, {"format": "pt"})


def _save_plain_vocabulary(tokenizer: Any, folder: Path) -> None:
    """vocab.json, merges.txt and the added tokens, from which transformers 4 builds it."""
    tokenizer.backend_tokenizer.model.save(str(folder))
    path = folder / "tokenizer_config.json"
    config = json.loads(path.read_bytes())
    config["added_tokens_decoder"] = {
        number: token.__getstate__() for number, token in tokenizer.added_tokens_decoder.items()
    }
    path.write_text(json.dumps(config))


def _without_origins(section: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in section.items() if key not in ORIGINS}
