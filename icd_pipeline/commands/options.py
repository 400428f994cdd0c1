"""Parameters that several commands share: each has its Python type and its flag."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from icd_pipeline.recipe import Overrides

Location = str | os.PathLike[str]  # a path, or an fsspec URL
Names = Sequence[str] | None  # from Python, a lone string will do

SOURCES = "tars (a file, folder or brace pattern), an image folder, a parquet or CSV, or hf:NAME"
DETECTORS = "a name, a fitted .onnx file, or settings such as '{name: yolo, weights: a.pt}'"


def argument(metavar: str, help: str) -> Any:
    return Argument(metavar=metavar, help=help)


def repeatable(flag: str, metavar: str, help: str) -> Any:
    return Option(flag, metavar=metavar, help=f"{help}; repeatable")


def recipe_flag(default: str | None = None) -> Any:
    """`default` describes what is used without the flag, if that is no recipe's name."""
    return Option(
        help="a YAML file or bundled name" + (f" (default: {default})" if default else "")
    )


def concept_flag(verb: str) -> Any:
    return repeatable("--concept", "CONCEPT", f"a concept to {verb}")


Source = Annotated[Any, argument("SOURCE", f"{SOURCES}; a path or an fsspec URL")]
DatasetPath = Annotated[Location, argument("DATASET", "what build, annotate, caption or mix wrote")]
NewDataset = Annotated[Location, argument("OUT", "the new dataset's folder")]
Set = Annotated[
    Overrides, repeatable("--set", "FIELD=VALUE", "override a recipe field, as in captions.grid=16")
]
Detectors = Annotated[
    Sequence[Any] | None,
    repeatable("--detector", "DETECTOR", f"in place of the recipe's detectors: {DETECTORS}"),
]
Threshold = Annotated[
    float | None, Option(help="the confidence, 0 to 1, from which any concept's detection counts")
]
Limit = Annotated[int | None, Option(help="try the recipe on so many samples from across SOURCE")]
Workers = Annotated[int | None, Option(help="cores to use (default: all that are allowed)")]
Ray = Annotated[str | None, Option(metavar="ADDRESS", help="run on this Ray cluster, such as auto")]
Rank = Annotated[int, Option(help="this process's place in a job array, from 0")]
WorldSize = Annotated[int, Option(help="how many processes the job array has")]
Lora = Annotated[str | Path | None, Option(help="a LoRA of yours, merged into the model first")]
Config = Annotated[
    str | Path | None,
    Option(
        help="for a .safetensors checkpoint: a diffusers folder or hub name with its "
        "configuration (default: that of the standard model of its kind, from the hub)"
    ),
]
