"""The loop around the training step: logging, checkpoints, sample sheets and timing."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from operator import add
from statistics import median
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from icd_pipeline.erasure.training import checkpoint
from icd_pipeline.erasure.training.checkpoint import Progress
from icd_pipeline.erasure.training.compiling import compile_denoiser, worthwhile
from icd_pipeline.erasure.training.data.batches import Batch, Truncations
from icd_pipeline.erasure.training.estimates import clock
from icd_pipeline.erasure.training.previews import Previews
from icd_pipeline.erasure.training.trainer import Trainer
from icd_pipeline.errors import IcdError
from icd_pipeline.system.progress import progress_bar

log = logging.getLogger(__name__)

GPU_STEPS_PER_REPORT = 10  # reading a loss makes the host wait for the GPU
DISK_BYTES_PER_SECOND = 500e6
MOST_SHEETS = 10


class Speed(NamedTuple):
    images_per_second: float  # the median interval, so without warm-up, checkpoints and sheets
    warm_up_seconds: float
    data_wait: float  # the share of the time that the loop waited for a batch
    compiled: str


class Periodic:
    """Due every so many steps; or, left open, as often as takes a twentieth of the time."""

    def __init__(self, every: int | None, seconds: float, gap: int = 0) -> None:
        """`seconds` is a guess at its duration; `gap` is the fewest steps between two."""
        self._every, self._seconds, self._gap = every, seconds, gap
        self._done, self._step = time.monotonic(), 0

    def is_set_for(self, step: int) -> bool:
        return self._every is not None and step % self._every == 0

    def is_due(self, step: int) -> bool:
        if self._every:
            return self.is_set_for(step)
        pause = min(max(20 * self._seconds, 10), 900)
        return step - self._step >= self._gap and time.monotonic() - self._done > pause

    @contextmanager
    def timed(self, step: int) -> Iterator[None]:
        start = time.monotonic()
        yield
        self._done, self._step = time.monotonic(), step
        self._seconds = self._done - start


class TrainingLoop:
    def __init__(self, trainer: Trainer, previews: Previews) -> None:
        job, plan = trainer.job, trainer.job.plan
        self._trainer, self._previews, self._plan = trainer, previews, plan
        self._folder, self._cluster, self._settings = job.folder, job.cluster, job.settings
        stored = checkpoint.size(trainer.model)
        self._saving = Periodic(self._settings.checkpoint_every, stored / DISK_BYTES_PER_SECOND)
        self._drawing = Periodic(self._settings.preview_every, 0, gap=plan.steps // MOST_SHEETS)
        self._intervals: list[tuple[int, float]] = []  # steps and seconds between two reports
        self._compiled = "never"

    def run(self, make_batch: Callable[[int], Batch], progress: Progress) -> Speed:
        """Take the steps that `progress` lacks, and add them to it."""
        cluster, steps, first = self._cluster, self._plan.steps, len(progress.losses)
        report_every = 1 if cluster.device.type == "cpu" else GPU_STEPS_PER_REPORT
        if self._settings.compile != "auto":
            self._compile(self._settings.compile)
        with ExitStack() as stack:
            ahead = cluster.prefetch(make_batch, range(first, steps))
            stack.enter_context(closing(ahead))
            bar = progress_bar("steps", steps, initial=first, disable=not cluster.leads)
            stack.enter_context(bar)
            writer = None
            if cluster.leads:
                writer = stack.enter_context(SummaryWriter(self._folder.logs, purge_step=first + 1))
                with self._drawing.timed(first):
                    self._previews.draw_before()

            losses, truncations, waited, start = [], [], 0.0, time.perf_counter()
            for step in range(first + 1, steps + 1):
                asked = time.perf_counter()
                batch = next(ahead)
                waited += time.perf_counter() - asked
                losses.append(self._trainer.step(step - 1, batch))
                truncations.append(batch.truncations)
                is_set = self._saving.is_set_for(step) or self._drawing.is_set_for(step)
                if step % report_every and step < steps and not is_set:
                    continue
                self._report(progress, losses, truncations, writer)
                self._intervals.append((len(losses), time.perf_counter() - start))
                bar.set_postfix(loss=f"{progress.losses[-1]:.4f}", refresh=False)
                bar.update(len(losses))
                if len(self._intervals) == 2 and step < steps:  # the first one tunes kernels
                    bar.clear()
                    self._estimate_and_compile(steps - step)
                if writer:
                    self._save_and_preview(step, progress, writer)
                losses, truncations, start = [], [], time.perf_counter()
        return self._speed(waited)

    def _report(
        self,
        progress: Progress,
        losses: list[Tensor],
        truncations: list[Truncations],
        writer: SummaryWriter | None,
    ) -> None:
        """Totals over all processes, so that a loss that is not finite stops every one."""
        cluster = self._cluster
        means = (cluster.total(torch.stack(losses)) / cluster.size).tolist()
        lost = cluster.total(torch.tensor(truncations, device=cluster.device).sum(0)).tolist()
        for loss in means:
            step = len(progress.losses) + 1
            if not math.isfinite(loss):
                raise self._diverged(f"the loss is not finite at step {step}")
            progress.losses.append(loss)
            if writer:
                writer.add_scalar("loss", loss, step)
        if writer:
            writer.add_scalar("learning_rate", self._trainer.optimiser.param_groups[0]["lr"], step)
        before = progress.truncations
        progress.truncations = Truncations(*map(add, before, lost))
        if progress.truncations.cells_dropped and not before.cells_dropped:
            log.warning("Some prompts have no room for all their cells; the summary counts them.")

    def _save_and_preview(self, step: int, progress: Progress, writer: SummaryWriter) -> None:
        is_last = step == self._plan.steps
        saves, draws = self._saving.is_due(step), is_last or self._drawing.is_due(step)
        if (saves or draws) and not self._trainer.weights_are_finite():
            raise self._diverged(f"the weights are not finite after step {step}")
        if saves and not is_last:
            with self._saving.timed(step):
                checkpoint.save(self._folder.checkpoint, self._trainer, progress)
                writer.flush()
        if draws:
            with self._drawing.timed(step):
                self._previews.draw_sheet(step, writer)

    def _diverged(self, what: str) -> IcdError:
        kept = "; the last checkpoint is intact" if self._folder.checkpoint.exists() else ""
        return IcdError(
            f"{what}{kept}. Repeat the command with --set train.precision=fp32, or start a new "
            "run with a lower learning rate"
        )

    def _estimate_and_compile(self, remaining: int) -> None:
        cluster, (steps, seconds) = self._cluster, self._intervals[-1]
        estimate = torch.tensor(remaining * seconds / steps, device=cluster.device)
        seconds = float(cluster.total(estimate)) / cluster.size  # so that all decide alike
        log.info("The other %d steps take about %s.", remaining, clock(seconds))
        if self._settings.compile == "auto" and cluster.device.type == "cuda":
            self._compile(worthwhile(seconds, len(self._plan.buckets)))

    def _compile(self, how: str) -> None:
        compile_denoiser(self._trainer.model.denoiser, how)
        self._compiled = how

    def _speed(self, waited: float) -> Speed:
        usual = median(seconds / steps for steps, seconds in self._intervals)
        total = sum(seconds for _, seconds in self._intervals)
        warm_up = max(0, total - usual * sum(steps for steps, _ in self._intervals))
        share = waited / (total - warm_up)
        return Speed(self._plan.batch_size / usual, warm_up, min(share, 1), self._compiled)
