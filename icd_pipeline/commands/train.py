import os
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

from icd_pipeline.commands import options
from icd_pipeline.commands.generate import add_model_parts
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.erasure.models.settings import ModelSource
from icd_pipeline.erasure.training.summary import TrainSummary
from icd_pipeline.recipe import Overrides, RecipeLike, load_recipe
from icd_pipeline.system.output import local_folder


def train(
    dataset: str | os.PathLike[str],
    out: str | Path,
    model: str | Path,
    *,
    lora: str | Path | None = None,
    config: str | Path | None = None,
    recipe: RecipeLike | None = None,
    overrides: Overrides = (),
    concepts: Sequence[str] | None = None,
) -> TrainSummary:
    """Erase the dataset's concept from the model. The same call resumes."""
    data = Dataset(dataset)
    resolved = load_recipe(recipe, overrides, base=data.recipe_base)
    folder = local_folder(out)

    # After the checks that need no torch.
    from icd_pipeline.erasure.training.run import train_model

    chosen = options.listed(concepts) or None
    return train_model(data, folder, ModelSource.of(model, lora, config), resolved, chosen)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DATASET", help="from `icd build` or `icd annotate`")
    parser.add_argument("out", metavar="OUT", help="ends as a folder that diffusers loads")
    parser.add_argument(
        "--model",
        required=True,
        help="a diffusers folder, a hub name, a .safetensors checkpoint, or `scratch`",
    )
    add_model_parts(parser)
    options.add_concepts(parser, "erase")
    options.add_recipe(parser, "the dataset's own")
