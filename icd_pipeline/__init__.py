"""Build implicit-concept datasets, and erase the concepts from image models.

Every `icd` command is a function of the same name here. Each name loads on first use, so that
importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from icd_pipeline.commands import COMMANDS, load_command
from icd_pipeline.errors import IcdError

if TYPE_CHECKING:
    from icd_pipeline.commands.annotate import annotate as annotate
    from icd_pipeline.commands.benchmark import benchmark as benchmark
    from icd_pipeline.commands.build import build as build
    from icd_pipeline.commands.caption import caption as caption
    from icd_pipeline.commands.clean import clean as clean
    from icd_pipeline.commands.demo import demo as demo
    from icd_pipeline.commands.evaluate import evaluate as evaluate
    from icd_pipeline.commands.export import export as export
    from icd_pipeline.commands.fit_detector import fit_detector as fit_detector
    from icd_pipeline.commands.generate import generate as generate
    from icd_pipeline.commands.mix import mix as mix
    from icd_pipeline.commands.recipes import recipes as recipes
    from icd_pipeline.commands.report import report as report
    from icd_pipeline.commands.review import review as review
    from icd_pipeline.commands.score_detector import score_detector as score_detector
    from icd_pipeline.commands.train import train as train
    from icd_pipeline.commands.verify import verify as verify
    from icd_pipeline.data.one_image import Annotation as Annotation
    from icd_pipeline.data.one_image import annotate_image as annotate_image
    from icd_pipeline.data.shards.dataset import Dataset as Dataset
    from icd_pipeline.detectors.base import Detector as Detector
    from icd_pipeline.erasure.methods.method import Method as Method
    from icd_pipeline.erasure.training.streaming import StreamingDataset as StreamingDataset
    from icd_pipeline.erasure.training.torch_dataset import TorchDataset as TorchDataset
    from icd_pipeline.inject.base import Injector as Injector
    from icd_pipeline.recipe import Recipe as Recipe
    from icd_pipeline.recipe import load_recipe as load_recipe
    from icd_pipeline.records import Finding as Finding
    from icd_pipeline.records import Pixels as Pixels
    from icd_pipeline.records import Row as Row
else:
    # The folder of bundled recipes is a sub-package, and its first import would set the name that
    # the function `recipes` needs. So that import happens here, and later ones set nothing.
    import_module("icd_pipeline.recipes")
    globals().pop("recipes", None)

_HOMES = {
    **{name: f"commands.{name}" for name in COMMANDS},
    "Annotation": "data.one_image",
    "Dataset": "data.shards.dataset",
    "Detector": "detectors.base",
    "Finding": "records",
    "Injector": "inject.base",
    "Method": "erasure.methods.method",
    "Pixels": "records",
    "Recipe": "recipe",
    "Row": "records",
    "StreamingDataset": "erasure.training.streaming",
    "TorchDataset": "erasure.training.torch_dataset",
    "annotate_image": "data.one_image",
    "load_recipe": "recipe",
}

__all__ = ["IcdError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name in COMMANDS:
        return load_command(name)
    if name in _HOMES:
        return getattr(import_module(f"icd_pipeline.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'icd_pipeline' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
