"""A command is a module here that holds the function of its name, and a line in `COMMANDS`.

Each parameter is `Annotated` with its flag. The docstring's first paragraph is the command's help,
and its last is the example shown there.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

COMMANDS = {
    "demo": "run every step on built-in data, with no download",
    "build": "inject marks, detect, caption, and write a dataset",
    "annotate": "detect and caption images as they are; writes labels and copies no image",
    "caption": "make new prompts from stored detections, with no detector run",
    "mix": "choose marked and clean samples to a set share and total",
    "verify": "check every shard against its sidecar and the manifest",
    "report": "write DATASET/report.html, to see what the data holds",
    "review": "correct a dataset's labels in a browser",
    "clean": "write the source again, with the marks dropped, cropped away or masked",
    "export": "convert a dataset for other tools",
    "recipes": "list, show or copy the bundled recipes",
    "fit_detector": "train a detector for a concept",
    "score_detector": "measure a detector against labels",
    "train": "erase a dataset's concept from a diffusion model",
    "generate": "draw images, steering away from the erased concepts",
    "evaluate": "measure how often images hold a concept, and their quality",
    "benchmark": "compare erasure methods, from dataset to table",
}


def load_command(name: str) -> Callable[..., Any]:
    """The command's function, as the shell and `import icd_pipeline` both give it."""
    from icd_pipeline.commands.no_effect import naming_unused_settings

    return naming_unused_settings(getattr(import_module(f"{__name__}.{name}"), name))
