"""A job carried out: cache, train, export."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.erasure.models.base_model import Base
from icd_pipeline.erasure.models.settings import ModelSource
from icd_pipeline.erasure.training import checkpoint, export
from icd_pipeline.erasure.training.card import model_card
from icd_pipeline.erasure.training.checkpoint import Progress
from icd_pipeline.erasure.training.data.batches import make_batch
from icd_pipeline.erasure.training.data.images import ImageReader
from icd_pipeline.erasure.training.data.latents import LatentCache
from icd_pipeline.erasure.training.estimates import disk_size, require_room
from icd_pipeline.erasure.training.job import TrainingJob
from icd_pipeline.erasure.training.loop import Speed, TrainingLoop
from icd_pipeline.erasure.training.model import TrainableModel
from icd_pipeline.erasure.training.objectives.base import Objective
from icd_pipeline.erasure.training.previews import Previews
from icd_pipeline.erasure.training.summary import TrainSummary
from icd_pipeline.erasure.training.trainer import Trainer
from icd_pipeline.errors import IcdError, memory_advice
from icd_pipeline.recipe import Recipe
from icd_pipeline.system.devices import DTYPE_NAMES
from icd_pipeline.system.storage import write_text

log = logging.getLogger(__name__)

OUT_OF_MEMORY = (
    "any checkpoint is intact. Repeat the command with --set train.micro_batch=1 "
    "--set train.gradient_checkpointing=true --set train.previews=0, "
    "or start a run with train.trainable=lora or a lower train.resolution"
)


def train_model(
    dataset: Dataset,
    out: Path,
    source: ModelSource,
    recipe: Recipe,
    concepts: Sequence[str] | None,
    objective: Callable[[TrainingJob], Objective] | None = None,
) -> TrainSummary:
    """Erase the concepts from the model, or resume doing so, and leave the result in `out`.

    `objective`, such as a subclass of `Objective`, replaces the recipe's `default_objective`.
    """
    job = TrainingJob(dataset, out, source, recipe, concepts, objective)
    cluster, folder = job.cluster, job.folder
    cluster.wait()  # all have read OUT as it was
    if job.earlier and job.earlier.summary:
        log.info("%s is finished already.", folder.path)
        folder.tidy()
        cluster.finish()
        done = {"out": folder.path, "resumed_from": job.plan.steps, "speaks": cluster.leads}
        if sheet := job.earlier.summary.get("sheet"):
            done["sheet"] = folder.samples / Path(sheet).name
        return TrainSummary.model_validate(job.earlier.summary | done)
    with ExitStack() as stack:
        stack.enter_context(memory_advice(OUT_OF_MEMORY))
        stack.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
        if cluster.leads:
            stack.enter_context(folder.claimed(job.record))
        cluster.wait()
        if not folder.work.is_dir():
            raise IcdError(f"{folder.path} must be on storage that all nodes share")
        model = job.trainable_model()
        if cluster.leads:
            _announce(job, model)
        summary = _train(job, model)
        if cluster.leads:
            _save(job, model, summary)
    cluster.finish()
    if cluster.leads:
        folder.tidy()
    return summary


def _announce(job: TrainingJob, model: TrainableModel) -> None:
    plan, choices = job.plan, job.choices
    log.info(
        "Training %s of %s on %s: %d steps of %d, from %d of %d samples.",
        *(choices.trainable, job.family.title, job.cluster.device, plan.steps),
        *(plan.batch_size, len(_distinct_samples(job)), job.selection.available),
    )
    result = export.size(job, sum(weights.nbytes for weights in model.trained().values()))
    saved = checkpoint.size(model)
    log.info("The result takes %s, and a checkpoint %s.", disk_size(result), disk_size(saved))
    # The old checkpoint stays until the next one, or the result, is whole.
    needed = max(result, saved) + (0 if job.folder.checkpoint.exists() else saved)
    require_room(job.folder.path, needed, "checkpoints and the result", "choose another OUT")
    if job.family.has_safety_checker and job.settings.previews:
        log.info("Sample sheets are drawn without the safety checker; the saved model keeps it.")


def _distinct_samples(job: TrainingJob) -> dict[str, bool]:
    """Whether each is marked, by its key. The plan lists a favoured sample several times."""
    return {sample.row["key"]: sample.marked for sample in job.plan.samples}


def _train(job: TrainingJob, model: TrainableModel) -> TrainSummary:
    cluster, plan, settings = job.cluster, job.plan, job.settings
    on_gpu = cluster.device.type == "cuda"
    if on_gpu:
        torch.cuda.reset_peak_memory_stats(cluster.device)
        # Timing cuDNN's algorithms takes seconds for each shape.
        torch.backends.cudnn.benchmark = plan.steps >= 100 * len(plan.buckets)

    reader = ImageReader(job.dataset, plan, job.folder.work)
    start, read = time.perf_counter(), reader.read
    # An example that is shown only once is encoded only once with no cache, too.
    repays = plan.steps * plan.batch_size >= 1.5 * len(job.examples)
    if settings.views != "fresh" and (repays if settings.cache is None else settings.cache):
        where = settings.cache_dir or job.folder.work / "latents"
        cache = LatentCache(where, plan, job.examples, job.family)
        cache.fill(reader, cluster)
        read = cache.read
    cache_seconds = time.perf_counter() - start

    batch_of_step = partial(make_batch, job, read)
    trainer = Trainer(job, model, probe=batch_of_step(0))
    progress = checkpoint.load(job.folder.checkpoint, trainer)
    if first := len(progress.losses):
        log.info("Resuming after step %d.", first)
    previews = Previews(job, model)
    speed = TrainingLoop(trainer, previews).run(batch_of_step, progress)
    trainer.optimiser.state.clear()
    measured = {"resumed_from": first, "cache_seconds": cache_seconds, "sheet": previews.latest}
    return _summary(trainer, progress, speed, **measured)


def _save(job: TrainingJob, model: TrainableModel, summary: TrainSummary) -> None:
    out, record = job.folder.path, job.record
    model.restore()
    if not job.writes_whole_model:
        origin = job.origin
        summary.base = Base.noted(origin.source, origin.fingerprint, export.has_lora(job), out)
    card = model_card(job, summary)  # before the export, which merges any LoRA
    export.export(job)
    write_text(out / "README.md", card)
    record.summary = summary.stored()
    job.folder.write(record)


def _summary(trainer: Trainer, progress: Progress, speed: Speed, **measured: Any) -> TrainSummary:
    job = trainer.job
    plan, choices, device = job.plan, job.choices, job.cluster.device
    tenth = max(1, plan.steps // 10)
    on_gpu = device.type == "cuda"
    is_marked = _distinct_samples(job)
    return TrainSummary(
        out=job.folder.path,
        family=job.family.title,
        method=job.settings.method,
        trainable=choices.trainable,
        trained_values=sum(weights.numel() for weights in trainer.weights.values()),
        concepts=plan.concepts if job.settings.erases else [],
        steps=plan.steps,
        batch_size=choices.batch_size,
        processes=job.cluster.size,
        device=torch.cuda.get_device_name(device) if on_gpu else device.type,
        precision=next(
            name for name, dtype in DTYPE_NAMES.items() if str(choices.dtype) == f"torch.{dtype}"
        ),
        samples_available=job.selection.available,
        samples_planned=len(is_marked),
        samples_marked=sum(is_marked.values()),
        steps_per_epoch=plan.steps_per_epoch,
        repeats_per_epoch=plan.repeats_per_epoch,
        buckets={f"{w}x{h}": len(bucket) for (w, h), bucket in sorted(plan.buckets.items())},
        prompts=plan.steps * plan.batch_size,
        loss_start=fmean(progress.losses[:tenth]),
        loss_end=fmean(progress.losses[-tenth:]),
        peak_gpu_gib=torch.cuda.max_memory_allocated(device) / 2**30 if on_gpu else None,
        speaks=job.cluster.leads,
        **job.savings._asdict(),
        **trainer.slicing._asdict(),
        **progress.truncations._asdict(),
        **speed._asdict(),
        **measured,
    )
