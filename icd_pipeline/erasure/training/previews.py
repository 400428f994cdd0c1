"""Sample sheets: the same prompts and seeds before training (above) and now (below)."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.tensorboard import SummaryWriter

from icd_pipeline.erasure.sampling.sampler import Request
from icd_pipeline.erasure.training.geom_erasing import training_caption
from icd_pipeline.erasure.training.job import TrainingJob
from icd_pipeline.erasure.training.model import TrainableModel
from icd_pipeline.records import Pixels
from icd_pipeline.system.storage import writing

SMALLEST_TILE = 128
MOST_STEPS = 20


class Previews:
    def __init__(self, job: TrainingJob, model: TrainableModel) -> None:
        self._model, self._folder, plan, negatives = model, job.folder, job.plan, job.negatives()
        self._sampler = job.sampler_at_training_size(steps=min(job.sampler.steps, MOST_STEPS))
        # Marked samples' captions first: the model is likeliest to draw the concept for those.
        examples = sorted(job.examples, key=lambda example: not plan.samples[example.sample].marked)
        self._requests = []
        for seed, example in enumerate(examples[: job.settings.previews]):
            prompt = training_caption(plan.row(example), job.recipe)
            negative = negatives.prompt("", seed).text
            self._requests.append(Request(prompt, seed, self._sampler.guidance, "", negative))
        self._before: Pixels | None = None
        self.latest: Path | None = None

    def draw_before(self) -> None:
        """A resumed run has no untrained model to draw with, and reads the first run's row."""
        path = self._folder.work / "before.png"
        if self._requests and not self._folder.checkpoint.exists():
            row = self._row([request._replace(early_negative="") for request in self._requests])
            with writing(path) as file:
                Image.fromarray(row).save(file, "PNG")
        if path.exists():
            self._before = np.array(Image.open(path))

    def draw_sheet(self, step: int, board: SummaryWriter) -> None:
        if not self._requests:
            return
        sheet = self._row(self._requests)
        if self._before is not None and self._before.shape == sheet.shape:
            sheet = np.concatenate([self._before, sheet])
        zoom = max(1, SMALLEST_TILE // min(self._sampler.size))
        sheet = sheet.repeat(zoom, axis=0).repeat(zoom, axis=1)
        self.latest = self._folder.samples / f"step-{step:06d}.png"
        self.latest.parent.mkdir(exist_ok=True)
        Image.fromarray(sheet).save(self.latest)
        board.add_image("before and after", sheet, step, dataformats="HWC")

    def _row(self, requests: Sequence[Request]) -> Pixels:
        # Uncompiled: a few images would not earn back the compiling of their own shape.
        with torch.compiler.set_stance("force_eager"), self._model.autocast():
            return np.concatenate(self._sampler.generate(requests), axis=1)
