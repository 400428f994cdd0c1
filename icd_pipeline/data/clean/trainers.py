"""Where each trainer looks for loss masks, and the settings that make it use them."""

import json
import posixpath
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path, PurePosixPath

from icd_pipeline.data.clean.verdicts import Trainer, Verdict
from icd_pipeline.data.sources.entries import printable
from icd_pipeline.data.sources.members import group_key, split_suffix
from icd_pipeline.errors import BadFile

KOHYA_CONFIG = "kohya-masked.toml"
_KOHYA_MASKS = "masks"
# ai-toolkit trains on all that lies below its folder, but for folders of this name.
_AI_TOOLKIT_MASKS = "_controls"


def mask_names(samples: Mapping[str, Verdict], trainer: Trainer | None) -> dict[str, str]:
    """The mask of each image that is kept. With no trainer, it is a WebDataset member."""
    kept = [name for name, verdict in samples.items() if verdict.kept]
    folders = set(map(posixpath.dirname, kept))
    images: dict[str, str] = {}
    for name in kept:
        stem = split_suffix(name)[0]
        if trainer == "kohya":
            mask = f"{_KOHYA_MASKS}/{stem}.png"
        elif trainer == "ai-toolkit":
            top = _top(posixpath.dirname(name), folders)
            mask = posixpath.join(top, _AI_TOOLKIT_MASKS, f"{posixpath.basename(stem)}.png")
        elif trainer == "onetrainer":
            mask = f"{stem}-masklabel.png"
        else:
            mask = f"{group_key(name, True) or stem}.mask.png"
            mask = f"{name}.mask.png" if mask in images else mask
        if mask in images or mask in samples:
            clash = f"{images.get(mask, mask)} and {name} would share the name {mask}"
            raise BadFile(f"{printable(clash)} for a mask; rename one of them")
        images[mask] = name
    return {name: mask for mask, name in images.items()}


def _top(folder: str, folders: Collection[str]) -> str:
    """The highest folder of images that holds this one."""
    above = ("" if path.name == "" else str(path) for path in PurePosixPath(folder).parents[::-1])
    return next((name for name in above if name in folders), folder)


def kohya_config(out: Path, images: Iterable[str], names: Collection[str]) -> str:
    """A subset for each folder, repeated as its name asks. `names` are all of the copy's files."""
    suffixes = {}
    for image in images:
        folder, stem = posixpath.dirname(image), split_suffix(image)[0]
        if f"{stem}.caption" in names and f"{stem}.txt" not in names:
            suffixes[folder] = ".caption"
        suffixes.setdefault(folder, ".txt")
    lines = [
        "# `icd clean` writes this file anew; edit a copy.",
        "[[datasets]]",
        "enable_bucket = true",
    ]
    for folder, suffix in sorted(suffixes.items()):
        repeats = re.match(r"(\d+)_", posixpath.basename(folder))
        lines += [
            "",
            "[[datasets.subsets]]",
            f"image_dir = {_quoted(out / folder)}",
            f"conditioning_data_dir = {_quoted(out / _KOHYA_MASKS / folder)}",
            f'caption_extension = "{suffix}"',
            f"num_repeats = {int(repeats[1]) if repeats else 1}",
        ]
    return "\n".join(lines) + "\n"


def other_settings(trainer: Trainer, out: Path, images: Iterable[str]) -> str:
    """What to put into OneTrainer's or ai-toolkit's configuration."""
    if trainer == "onetrainer":  # its defaults of 0.1 would let it learn the marks all the same
        return (
            f'concept: "path": {_quoted(out)}, "include_subdirectories": true\n'
            'training: "masked_training": true, "unmasked_probability": 0, "unmasked_weight": 0\n'
        )
    folders = set(map(posixpath.dirname, images))
    lines = ["datasets:"]
    for top in sorted({_top(folder, folders) for folder in folders}):
        lines += [
            f"  - folder_path: {_quoted(out / top)}",
            f"    mask_path: {_quoted(out / top / _AI_TOOLKIT_MASKS)}",
            "    mask_min_value: 0",
        ]
    return "\n".join(lines) + "\n"


def _quoted(path: Path) -> str:
    """A JSON string is also one of TOML and of YAML."""
    return json.dumps(printable(str(path)), ensure_ascii=False)
