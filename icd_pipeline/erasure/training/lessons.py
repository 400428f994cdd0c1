"""The method: from an example's moved boxes to its prompt and its loss weights."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from icd_pipeline.core.captions import defuse, locate
from icd_pipeline.core.geometry import Size, cell_coverage, cell_weights, weight_map
from icd_pipeline.erasure.models.prompts import Fitted, Naming, Prompter
from icd_pipeline.erasure.models.record import Erased
from icd_pipeline.erasure.training.plan import Example, Plan
from icd_pipeline.records import Cells

REMEMBERED_PLACES = 100


class Lessons:
    def __init__(self, plan: Plan, prompter: Prompter) -> None:
        self.plan, self.prompter = plan, prompter
        self.settings, captions = plan.recipe.train, plan.recipe.captions
        self.grid = captions.grid
        names = {one: captions.name(one) if self.settings.name else "" for one in plan.concepts}
        self.naming = Naming(exact=names)

    def cells(self, example: Example) -> list[Cells]:
        """Each concept's cells in the view, best covered first."""
        boxes, size = self.plan.boxes(example), example.view.size
        cells = locate(boxes, size, self.grid)
        for one in cells:
            # Rounded, so that wholly covered cells tie on every machine.
            coverage = cell_coverage(boxes[one["concept"]], size, self.grid).round(9)
            one["indices"].sort(key=(-coverage).__getitem__)
        return cells

    def caption(self, example: Example) -> str:
        caption = self.plan.samples[example.sample].row["caption"]
        template = self.settings.caption_template
        if template and ("{caption}" in template or not caption.strip()):
            caption = template.replace("{caption}", caption.strip())
        return defuse(caption)

    def prompt(self, caption: str, cells: list[Cells]) -> Fitted:
        if not self.settings.location:
            cells = [Cells(concept=one["concept"], indices=[]) for one in cells]
        return self.prompter.fit(caption, cells, self.naming, self.settings.caption_floor)

    def weights(self, cells: list[Cells], latent: Size) -> NDArray[np.float32]:
        if not (cells and self.settings.reweight):
            return np.ones(latent[::-1], np.float32)
        weights = cell_weights(_covered(cells), self.grid, self.settings.inside_weight)
        return weight_map(weights, latent)

    def contrast(
        self, cells: list[Cells], other: Example, latent: Size
    ) -> tuple[Fitted, NDArray[np.float32]]:
        """The prompt, and weights that are negative outside the concepts' cells.

        The prompt has another example's cells: tokens that knew a mark's place would only drive
        it elsewhere.
        """
        places = {one["concept"]: one["indices"] for one in self.cells(other)}
        any_place: list[int] = next(iter(places.values()), [])
        borrowed = [
            Cells(concept=one["concept"], indices=places.get(one["concept"], any_place))
            for one in cells
        ]
        covered, settings = _covered(cells), self.settings
        weight = settings.contrast_weight if settings.reweight else 1
        weights = -cell_weights(covered, self.grid, weight)
        weights.flat[list(covered)] *= -1
        return self.prompt("", borrowed), weight_map(weights, latent)

    def erased(self, examples: Iterable[Example]) -> dict[str, Erased]:
        """What generation can steer away from."""
        if not (self.settings.name or self.settings.location):
            return {}
        erased = {concept: Erased(name=name) for concept, name in self.naming.exact.items()}
        for example in examples if self.settings.location else ():
            wanted = {c for c, one in erased.items() if len(one.places) < REMEMBERED_PLACES}
            if not wanted:
                break
            if wanted & self.plan.boxes(example).keys():
                for one in self.cells(example):
                    if one["concept"] in wanted:
                        erased[one["concept"]].places.append(one["indices"])
        return erased


def _covered(cells: list[Cells]) -> set[int]:
    return {cell for one in cells for cell in one["indices"]}
