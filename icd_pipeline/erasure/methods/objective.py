"""`icd train` with another loss, for the baselines that have their own."""

from collections.abc import Callable
from pathlib import Path

from icd_pipeline.erasure.methods.method import NO_ERASURE, Trial
from icd_pipeline.erasure.training.job import Job
from icd_pipeline.erasure.training.trainee import Trainee

# The loss sees the concept's name, never the captions; each step is one sample, as published.
OWN_LOSS = NO_ERASURE | {
    "train.trainable": "unet",
    "train.batch_size": 1,
    "train.optimiser": "adamw",
    "train.noise_shift": 1,
    "train.schedule": "constant",
    "train.warmup": 0,
    "train.buckets": False,
    "train.compile": "never",
}


class ObjectiveJob(Job):
    def __init__(self, trial: Trial, out: Path, make: Callable[[Job], Trainee]) -> None:
        super().__init__(trial.dataset, out, trial.source, trial.recipe, trial.concepts)
        self._make = make

    def trainee(self) -> Trainee:
        trainee = self._make(self)
        trainee.place(self.cluster.device, self.choices.dtype, restorable=self.cluster.leads)
        return trainee
