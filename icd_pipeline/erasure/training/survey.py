"""A look at where a dataset's marks lie, from which the default method adapts to it."""

import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from icd_pipeline.core.geometry import Size, ceil_div
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.erasure.training import filling
from icd_pipeline.erasure.training.geom_erasing import choose_view
from icd_pipeline.errors import IcdError
from icd_pipeline.recipe import Recipe
from icd_pipeline.records import Row

log = logging.getLogger(__name__)

SHARDS, SAMPLES = 8, 512
MAP_SIZE = 64, 64
MOSTLY_HIDDEN = 0.5  # of the marked samples
_COLUMNS = ("key", "width", "height", "detections", "injected")


class Survey(NamedTuple):
    recipe: Recipe  # with the method that suits the dataset
    visibility: filling.Map  # the share of views in which no box hides each place


def survey(dataset: Dataset, recipe: Recipe, concepts: Sequence[str] | None, size: Size) -> Survey:
    """Look at some hundred samples, through views of `size`."""
    if not (recipe.train.fills and len(dataset)):
        return Survey(recipe, np.ones(MAP_SIZE, np.float32))
    maps = []
    for row in _some_rows(dataset):
        view = choose_view(row, size, 0, recipe, concepts or ())
        boxes = filling.hidden_boxes(row, view, recipe, concepts)
        maps.append(filling.visible_map(boxes, size, MAP_SIZE))
    visible = np.mean(maps, axis=(1, 2))
    hidden, marked = (visible < filling.LEAST_VISIBLE).sum(), (visible < 1).sum()
    visibility = np.mean(maps, axis=0)
    if hidden > MOSTLY_HIDDEN * marked and "method" not in recipe.train.model_fields_set:
        log.info("Most boxes hide their whole image, so this uses tokens: train.method=paper.")
        return Survey(defaulting_to_paper(recipe), visibility)
    if hidden == len(maps):
        raise IcdError("the boxes hide every image, which leaves nothing for train.method=fill")
    if hidden:
        log.warning(
            "%.1f%% of the images lie wholly under boxes, and teach nothing.",
            100 * hidden / len(maps),
        )
    if rare := (visibility < filling.RARELY_VISIBLE).mean():
        log.info(
            "%.0f%% of the frame is nearly always marked; there the fill is learned.", 100 * rare
        )
    return Survey(recipe, visibility)


def defaulting_to_paper(recipe: Recipe) -> Recipe:
    """The recipe with the paper's method, unless it names another."""
    return recipe.model_copy(update={"train": recipe.train.with_defaults({"method": "paper"})})


def _some_rows(dataset: Dataset) -> Iterator[Row]:
    shards = dataset.shards[:: ceil_div(len(dataset.shards), SHARDS)]
    for shard in shards:
        table = dataset.table(shard, _COLUMNS)
        step = ceil_div(len(table) * len(shards), SAMPLES)
        yield from table.take(np.arange(0, len(table), step)).to_pylist()
