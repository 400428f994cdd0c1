"""The state of an unfinished fit, from which the same command goes on."""

import logging
import zlib
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch

from icd_pipeline.detector_training.fit.batches import WindowBatches
from icd_pipeline.detector_training.fit.examples import HardNegative, as_boxes
from icd_pipeline.detector_training.fit.request import checkpoint_of
from icd_pipeline.detectors.common.runtime import loading
from icd_pipeline.detectors.heatmap.network import HeatmapNetwork
from icd_pipeline.recipe import Recipe
from icd_pipeline.system.output import refuse_other_work
from icd_pipeline.system.storage import writing

log = logging.getLogger(__name__)


class Checkpoint:
    """Make it before training, while the network and the examples are as they were read."""

    def __init__(
        self, out: Path, recipe: Recipe, network: HeatmapNetwork, batches: WindowBatches
    ) -> None:
        self.path = checkpoint_of(out)
        self._examples = list(chain(*batches.sources))
        sections = {"seed", "inject", "fit"}
        self._work = recipe.model_dump(
            mode="json", serialize_as_any=True, include=sections, exclude_defaults=True
        )
        for name in ("false_alarms", "closer"):  # training depends on neither
            self._work["fit"].pop(name, None)
        files = [path for injector in recipe.inject.values() for path in injector.files()]
        boxes = (boxes for example in self._examples for boxes in example.boxes.values())
        self._work["concepts"] = list(self._examples[0].boxes)
        self._work["the checksum of"] = {
            "the images": _checksum(example.pixels for example in self._examples),
            "the boxes": _checksum(boxes),
            "the logos": _checksum(np.fromfile(path, np.uint8) for path in files),
            "the first weights": _checksum(part.numpy() for part in network.state_dict().values()),
        }

    def save(
        self, done: int, network: HeatmapNetwork, optimizer: Any, batches: WindowBatches
    ) -> None:
        numbers = {id(example): number for number, example in enumerate(self._examples)}
        state = {
            "work": self._work,
            "done": done,
            "network": network.state_dict(),
            "optimizer": [optimizer.state.get(weights, {}) for weights in network.parameters()],
            "hard_negatives": [
                (numbers[id(example)], box, strength)
                for example, box, strength in batches.hard_negatives
            ],
            "guesses": [
                {concept: example.boxes[concept].tolist() for concept in example.unboxed}
                for example in self._examples
            ],
        }
        with writing(self.path) as file:
            torch.save(state, file)

    def restore(self, network: HeatmapNetwork, optimizer: Any, batches: WindowBatches) -> int:
        """Put back what was saved, if anything was, and return the number of steps done."""
        if not self.path.exists():
            return 0
        with loading(f"{self.path} (delete it to start again)"):
            state = torch.load(self.path, network.head.weight.device, weights_only=True)
            refuse_other_work(self.path, state["work"], self._work)
        network.load_state_dict(state["network"])
        moments = zip(network.parameters(), state["optimizer"], strict=True)
        optimizer.state.update({weights: saved for weights, saved in moments if saved})
        batches.hard_negatives = [
            HardNegative(self._examples[number], box, strength)
            for number, box, strength in state["hard_negatives"]
        ]
        for example, guesses in zip(self._examples, state["guesses"], strict=True):
            example.boxes.update({concept: as_boxes(boxes) for concept, boxes in guesses.items()})
        log.info("going on from step %d", state["done"])
        return state["done"]


def _checksum(arrays: Iterable[np.ndarray]) -> str:
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(array.tobytes(), checksum)
    return f"{checksum:08x}"
