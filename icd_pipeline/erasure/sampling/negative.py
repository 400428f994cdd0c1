"""The negative prompt: the user's own, then each erased concept's name and some of its cells."""

from collections import Counter
from collections.abc import Mapping, Sequence
from random import Random
from statistics import median_low

from icd_pipeline.core.geometry import Grid
from icd_pipeline.erasure.models.prompts import Fitted, Naming, Prompter
from icd_pipeline.erasure.models.record import Erased
from icd_pipeline.erasure.sampling.settings import GenerateSettings
from icd_pipeline.records import Cells, derive_seed

# The user's own negative prompt is only shortened where it would leave the concepts less.
RESERVED_TOKENS = 12


class Negatives:
    def __init__(
        self,
        prompter: Prompter,
        concepts: Mapping[str, Erased],
        grid: Grid | None,
        settings: GenerateSettings,
    ) -> None:
        self._prompter, self._grid, self._choice = prompter, grid, settings.negative_cells
        self._concepts = concepts if settings.negative_window else {}
        self._naming = Naming(exact={key: erased.name for key, erased in concepts.items()})

    def prompt(self, negative: str, seed: int) -> Fitted:
        """The user's `negative` with the concepts added, for this image's early steps."""
        cells = [
            Cells(concept=concept, indices=self._cells(erased.places, derive_seed(seed, concept)))
            for concept, erased in self._concepts.items()
        ]
        floor = max(0, self._prompter.room - RESERVED_TOKENS)
        return self._prompter.fit(negative, cells, self._naming, floor)

    def _cells(self, places: Sequence[list[int]], seed: int) -> list[int]:
        """The most telling first."""
        if not places or not self._grid or self._choice == "none":
            return []
        if self._choice == "random":
            return Random(seed).choice(places)
        seen = Counter(cell for place in places for cell in place)
        if self._choice == "all":
            return sorted(range(self._grid.cells), key=lambda cell: -seen[cell])
        # A real place, since the commonest cells together may have no shape that was trained on.
        usual_size = median_low(map(len, places))
        usual = [place for place in places if len(place) == usual_size]
        return max(usual, key=lambda place: sum(seen[cell] for cell in place))
