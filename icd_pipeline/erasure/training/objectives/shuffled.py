"""A control for the paper's method: its loss weights, with tokens that name the wrong place."""

from functools import cached_property
from random import Random

from icd_pipeline.erasure.training.data.plan import Example
from icd_pipeline.erasure.training.objectives.diffusion import DiffusionObjective
from icd_pipeline.records import Cells, derive_seed


class ShuffledPlacesObjective(DiffusionObjective):
    def prompt_cells(self, step: int, example: Example) -> list[Cells]:
        """Each concept gets the cells that it has in an example picked at random."""
        random = Random(derive_seed(self.recipe.seed, "places", step, example.sample))
        present = self.plan.cells(example)
        return [random.choice(self._places.get(cells["concept"], [cells])) for cells in present]

    @cached_property
    def _places(self) -> dict[str, list[Cells]]:
        places: dict[str, list[Cells]] = {}
        for example in self.plan.examples():
            for cells in self.plan.cells(example):
                places.setdefault(cells["concept"], []).append(cells)
        return places
