"""Pure functions for a sample's view, and from its boxes the pixels, prompt and loss weights.

The trainer and `TorchDataset` both call these. `concepts` are always those being erased.
"""

from collections.abc import Sequence
from random import Random

import numpy as np
from numpy.typing import NDArray

from icd_pipeline.core import geometry
from icd_pipeline.core.captions import escape_location_tokens, label, locate
from icd_pipeline.core.geometry import PixelBox, Size, View, crop_view
from icd_pipeline.erasure.models.prompts import Fitted, Naming, PromptFitter, full_prompt
from icd_pipeline.erasure.training import filling
from icd_pipeline.recipe import Recipe
from icd_pipeline.records import Cells, Row, derive_seed


def image_size(row: Row) -> Size:
    assert row["width"] and row["height"]  # every successful row has them
    return row["width"], row["height"]


def choose_view(row: Row, size: Size, epoch: int, recipe: Recipe, concepts: Sequence[str]) -> View:
    """The crop and flip through which the sample is shown, at `size`, in this epoch."""
    settings, image = recipe.train, image_size(row)
    view_number = epoch if settings.views == "fresh" else epoch % settings.views
    random = Random(derive_seed(recipe.seed, "view", row["key"], view_number))
    position, heads = (random.random(), random.random()), random.random() < 0.5
    view = crop_view(image, size, position if settings.crop == "random" else (0.5, 0.5))
    teaches_nothing = settings.embeddings_only and not label(row, recipe.captions, concepts, view)
    if teaches_nothing and (boxes := label(row, recipe.captions, concepts)):
        # Its mark was cropped away, so slide over to it.
        x0, y0, x1, y1 = next(iter(boxes.values()))[0]
        centre = min((x0 + x1) / 2 / image[0], 1), min((y0 + y1) / 2 / image[1], 1)
        view = crop_view(image, size, centre)
    return view._replace(flip=settings.flip and heads)


def cells_in_view(row: Row, view: View, recipe: Recipe, concepts: Sequence[str]) -> list[Cells]:
    """The cells of each concept that the view shows, best covered first; none, once filled."""
    if recipe.train.fills:
        return []
    boxes, grid = label(row, recipe.captions, concepts, view), recipe.captions.grid
    cells = locate(boxes, view.size, grid)
    for entry in cells:
        # Rounded, so that wholly covered cells tie on every machine.
        coverage = geometry.cell_coverage(boxes[entry["concept"]], view.size, grid).round(9)
        entry["indices"].sort(key=(-coverage).__getitem__)
    return cells


def concept_names(recipe: Recipe, concepts: Sequence[str]) -> Naming:
    """What prompts call each concept: nothing, with `train.name` off."""
    names = {concept: recipe.captions.name(concept) for concept in concepts}
    return Naming(exact=names if recipe.train.name else dict.fromkeys(names, ""))


def training_caption(row: Row, recipe: Recipe) -> str:
    """The sample's caption, through `train.caption_template`."""
    caption, template = row["caption"], recipe.train.caption_template
    if template and ("{caption}" in template or not caption.strip()):
        caption = template.replace("{caption}", caption.strip())
    return escape_location_tokens(caption)


def training_prompt(
    caption: str, cells: list[Cells], names: Naming, recipe: Recipe, fitter: PromptFitter | None
) -> Fitted:
    """The caption, then each concept's name and location tokens; shortened by `fitter`, if any."""
    if not recipe.train.location:
        cells = [Cells(concept=entry["concept"], indices=[]) for entry in cells]
    if fitter is None:
        return Fitted(full_prompt(caption, cells, names))
    return fitter.fit(caption, cells, names, recipe.train.caption_floor)


def filled_boxes(row: Row, view: View, recipe: Recipe, concepts: Sequence[str]) -> list[PixelBox]:
    """What is painted over before the model sees the view: nothing, in the paper's method."""
    return filling.hidden_boxes(row, view, recipe, concepts) if recipe.train.fills else []


def loss_weights(cells: list[Cells], latent_size: Size, recipe: Recipe) -> NDArray[np.float32]:
    """Height × width weights that average 1; the concepts' cells count `train.inside_weight`."""
    if not (cells and recipe.train.reweight):
        return np.ones(latent_size[::-1], np.float32)
    covered = {cell for entry in cells for cell in entry["indices"]}
    weights = geometry.cell_weights(covered, recipe.captions.grid, recipe.train.inside_weight)
    return geometry.weight_map(weights, latent_size)
