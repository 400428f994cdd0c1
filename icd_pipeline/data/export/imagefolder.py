"""A folder a split, with prompts for diffusers' trainers and for kohya's, and loss masks."""

from functools import lru_cache, partial

import cv2
import numpy as np
import yaml
from pydantic_core import to_json

from icd_pipeline.core.captions import CaptionSettings, caption_row, escape_location_tokens, prompt
from icd_pipeline.core.geometry import Grid, Size, cell_weights
from icd_pipeline.data.export.samples import Export
from icd_pipeline.records import TEST, TRAIN, Row
from icd_pipeline.system.storage import writing

# kohya wants a folder with one split's masks alone; `datasets` takes any "train" or "test" in a
# folder's name for a split.
MASKS = {TRAIN: "masks", TEST: "masks_held_out"}
_README = """\
Images with prompts that name their implicit concepts, written by `icd export`.

- diffusers: `--train_data_dir train`
- kohya: `image_dir = "train"`, `caption_extension = ".txt"`, `conditioning_data_dir = "masks"`,
  and `--masked_loss`
"""


class _Nameless(CaptionSettings):
    def name(self, concept: str) -> str:
        return ""


def write_imagefolder(export: Export) -> None:
    write_extras = partial(_write_prompt_and_mask, export)
    data_files = []
    for dataset in export.splits:
        split, suffixes = dataset.split, set()
        with writing(export.folder / split / "metadata.jsonl") as file:
            for row, name in export.copy_images(dataset, split, write_extras):
                line = {"file_name": name, "text": row["prompt"], "mask_path": _mask_path(row)}
                file.write(to_json(line) + b"\n")
                suffixes.add(name.partition(".")[2])
        patterns = [f"{split}/*.{suffix}" for suffix in sorted(suffixes)]
        data_files.append({"split": split, "path": [*patterns, f"{split}/metadata.jsonl"]})
    # Left to itself, `load_dataset(OUT)` would take the caption files for a text dataset.
    front_matter = yaml.safe_dump(
        {"configs": [{"config_name": "default", "data_files": data_files}]}
    )
    export.write("README.md", f"---\n{front_matter}---\n\n{_README}".encode())


def _mask_path(row: Row) -> str:
    return f"{MASKS[row['split']]}/{row['key']}.png"


def _write_prompt_and_mask(export: Export, row: Row) -> None:
    captions = export.recipe.captions
    train = export.recipe.train.with_defaults({"method": "paper"})  # the images keep their marks
    row["caption"] = escape_location_tokens(row["caption"])
    caption_row(row, captions)
    located = [entry if train.location else entry | {"indices": []} for entry in row["cells"]]
    if train.name:
        row["prompt"] = prompt(row["caption"], located, captions)
    else:
        row["prompt"] = prompt(row["caption"], located if train.location else [], _Nameless())
    # kohya reads the first line alone, and the location tokens come last.
    line = " ".join(row["prompt"].splitlines())
    export.write(f"{row['split']}/{row['key']}.txt", f"{line}\n".encode())
    cells = frozenset(cell for entry in row["cells"] for cell in entry["indices"])
    size = row["width"] or 1, row["height"] or 1
    inside_weight = train.inside_weight if train.reweight else 1
    export.write(_mask_path(row), _mask(cells, captions.grid, inside_weight, size))


@lru_cache(maxsize=256)
def _mask(cells: frozenset[int], grid: Grid, inside_weight: float, size: Size) -> bytes:
    """The loss weights as a grey PNG of the image's size, with the highest as white."""
    weights = cell_weights(cells, grid, inside_weight)
    grey = np.round(weights * 255 / (weights.max() or 1)).astype(np.uint8)
    mask = cv2.resize(grey, size, interpolation=cv2.INTER_NEAREST_EXACT)
    return cv2.imencode(".png", mask)[1].tobytes()
