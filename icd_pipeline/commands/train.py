from pathlib import Path
from typing import Annotated

from typer import Option

from icd_pipeline.commands import options
from icd_pipeline.commands.options import Location, Names, argument, concept_flag, recipe_flag
from icd_pipeline.core.settings import listed
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.erasure.models.settings import ModelSource
from icd_pipeline.erasure.training.summary import TrainSummary
from icd_pipeline.recipe import RecipeLike, load_recipe, with_flags
from icd_pipeline.system.output import local_folder


def train(
    dataset: options.DatasetPath,
    out: Annotated[Location, argument("OUT", "ends as a folder that diffusers loads")],
    model: Annotated[
        str | Path, Option(help="a diffusers folder, a hub name, a .safetensors file, or `scratch`")
    ],
    *,
    lora: options.Lora = None,
    config: options.Config = None,
    recipe: Annotated[RecipeLike | None, recipe_flag("the dataset's")] = None,
    overrides: options.Set = (),
    concepts: Annotated[Names, concept_flag("erase")] = None,
    threshold: options.Threshold = None,
) -> TrainSummary:
    """Erase the dataset's concept from the model. The same call resumes.

    If `dataset` holds several concepts, `concepts` must choose. Returns what was trained.

    Example: icd train labels/ erased/ --model ./sd15 --concept watermark --set train.steps=2000
    """
    data = Dataset(dataset)
    resolved = load_recipe(recipe, with_flags(overrides, threshold), base=data.recipe_base)
    folder = local_folder(out)

    # After the checks that need no torch.
    from icd_pipeline.erasure.training.run import train_model

    chosen = listed(concepts) or None
    return train_model(data, folder, ModelSource.of(model, lora, config), resolved, chosen)
