"""Sample sheets: the same prompts and seeds before training (above) and now (below)."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.tensorboard import SummaryWriter

from icd_pipeline.erasure.sampling.negative import Negatives
from icd_pipeline.erasure.sampling.sampler import Request, Sampler
from icd_pipeline.erasure.training.folder import RunFolder
from icd_pipeline.erasure.training.trainee import Trainee
from icd_pipeline.records import Pixels
from icd_pipeline.system.storage import writing

SMALLEST_TILE = 128


class Previews:
    def __init__(
        self,
        trainee: Trainee,
        sampler: Sampler,
        negatives: Negatives,
        prompts: Sequence[str],
        folder: RunFolder,
    ) -> None:
        self._trainee, self._sampler, self._folder = trainee, sampler, folder
        self._requests = [
            Request(prompt, seed, sampler.guidance, "", negatives.prompt("", seed).text)
            for seed, prompt in enumerate(prompts)
        ]
        self._before: Pixels | None = None
        self.latest: Path | None = None

    def draw_before(self) -> None:
        """A resumed run has no untrained model to draw with, and reads the first run's row."""
        path = self._folder.work / "before.png"
        if self._requests and not self._folder.checkpoint.exists():
            row = self._row([one._replace(early_negative="") for one in self._requests])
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
        with torch.compiler.set_stance("force_eager"), self._trainee.autocast():
            return np.concatenate(self._sampler.draw(requests), axis=1)
