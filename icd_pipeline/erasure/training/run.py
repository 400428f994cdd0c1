"""A job carried out: cache, learn, export."""

import logging
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import fmean

import torch

from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.erasure.models.settings import ModelSource
from icd_pipeline.erasure.sampling.sampler import Sampler
from icd_pipeline.erasure.training import checkpoint
from icd_pipeline.erasure.training.batches import Batches
from icd_pipeline.erasure.training.card import model_card
from icd_pipeline.erasure.training.checkpoint import Progress
from icd_pipeline.erasure.training.estimates import disk_size, require_room
from icd_pipeline.erasure.training.export import export
from icd_pipeline.erasure.training.job import Job
from icd_pipeline.erasure.training.latents import LatentCache
from icd_pipeline.erasure.training.learner import Learner
from icd_pipeline.erasure.training.loop import Loop, Speed
from icd_pipeline.erasure.training.pictures import Pictures
from icd_pipeline.erasure.training.previews import Previews
from icd_pipeline.erasure.training.summary import TrainSummary
from icd_pipeline.erasure.training.trainee import Trainee
from icd_pipeline.errors import IcdError, memory_advice
from icd_pipeline.recipe import Recipe
from icd_pipeline.system.devices import DTYPE_NAMES
from icd_pipeline.system.storage import write_text

log = logging.getLogger(__name__)

PREVIEW_STEPS = 20
OUT_OF_MEMORY = (
    "any checkpoint is intact. Repeat the command with --set train.micro_batch=1 "
    "--set train.gradient_checkpointing=true --set train.previews=0, "
    "or start a run with train.trainable=lora"
)


def train_model(
    dataset: Dataset, out: Path, source: ModelSource, recipe: Recipe, concepts: Sequence[str] | None
) -> TrainSummary:
    """Erase the concepts from the model, or resume doing so, and leave the result in `out`."""
    return run(Job(dataset, out, source, recipe, concepts))


def run(job: Job) -> TrainSummary:
    cluster, folder = job.cluster, job.folder
    cluster.wait()  # all have read OUT as it was
    if job.earlier and job.earlier.summary:
        log.info("%s is finished already.", folder.path)
        folder.tidy()
        done = {"out": folder.path, "resumed_from": job.plan.steps, "speaks": cluster.leads}
        return TrainSummary.model_validate(job.earlier.summary | done)
    with ExitStack() as stack:
        stack.enter_context(memory_advice(OUT_OF_MEMORY))
        stack.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
        if cluster.leads:
            stack.enter_context(folder.claimed(job.record))
        cluster.wait()
        if not folder.work.is_dir():
            raise IcdError(f"{folder.path} must be on storage that all nodes share")
        trainee = job.trainee()
        if cluster.leads:
            _announce(job, trainee)
        pictures = stack.enter_context(closing(Pictures(job.dataset, job.plan, folder.work)))
        summary = _learn(job, trainee, pictures)
        if cluster.leads:
            _save(job, trainee, summary)
    cluster.wait()
    if cluster.leads:
        folder.tidy()
    return summary


def _announce(job: Job, trainee: Trainee) -> None:
    plan, choices = job.plan, job.choices
    log.info(
        "Training %s of %s on %s: %d steps of %d, from %d of %d samples.",
        *(choices.trainable, job.family.title, job.cluster.device, plan.steps),
        *(plan.batch_size, len(plan.samples), job.selection.available),
    )
    networks = [
        one for one in job.family.pipeline.components.values() if hasattr(one, "parameters")
    ]
    result = 4 * sum(weights.numel() for one in networks for weights in one.parameters())
    saved = checkpoint.size(trainee)
    log.info("The result takes %s, and a checkpoint %s.", disk_size(result), disk_size(saved))
    # The old checkpoint stays until the next one, or the result, is whole.
    needed = max(result, saved) + (0 if job.folder.checkpoint.exists() else saved)
    require_room(job.folder.path, needed, "checkpoints and the result", "choose another OUT")
    if job.family.has_safety_checker and job.settings.previews:
        log.info("Sample sheets are drawn without the safety checker; the saved model keeps it.")


def _learn(job: Job, trainee: Trainee, pictures: Pictures) -> TrainSummary:
    cluster, plan, settings = job.cluster, job.plan, job.settings
    on_gpu = cluster.device.type == "cuda"
    if on_gpu:
        torch.cuda.reset_peak_memory_stats(cluster.device)
        # Timing cuDNN's algorithms takes seconds for each shape.
        torch.backends.cudnn.benchmark = plan.steps >= 100 * len(plan.buckets)

    start, read = time.perf_counter(), pictures.read
    # An example that is shown only once is encoded only once with no cache, too.
    repays = plan.steps * plan.batch_size >= 1.5 * len(job.examples)
    if settings.views != "fresh" and (repays if settings.cache is None else settings.cache):
        where = settings.cache_dir or job.folder.work / "latents"
        cache = LatentCache(where, plan, job.examples, job.family)
        cache.fill(pictures, cluster)
        read = cache.read
    cache_seconds = time.perf_counter() - start

    batches = Batches(job.lessons, job.family, read, cluster.own(plan.batch_size), on_gpu)
    learner = Learner(trainee, job.recipe, job.choices, cluster, batches(0))
    progress = checkpoint.load(job.folder.checkpoint, learner)
    if first := len(progress.losses):
        log.info("Resuming after step %d.", first)
    previews = _previews(job, trainee)
    speed = Loop(learner, plan, job.folder, previews, cluster).run(batches, progress)
    learner.optimiser.state.clear()
    return _summary(job, learner, progress, speed, first, cache_seconds, previews.latest)


def _previews(job: Job, trainee: Trainee) -> Previews:
    # Marked samples' captions first: the model is likeliest to draw the concept for those.
    shown = sorted(job.examples, key=lambda one: not job.plan.samples[one.sample].marked)
    prompts = [job.lessons.caption(one) for one in shown[: job.settings.previews]]
    width, height = job.choices.size
    steps = min(job.sampler.steps, PREVIEW_STEPS)
    quick = {"steps": steps, "width": width, "height": height}
    sampler = Sampler(job.family, job.prompter, job.recipe.generate.model_copy(update=quick))
    return Previews(trainee, sampler, job.negatives(), prompts, job.folder)


def _save(job: Job, trainee: Trainee, summary: TrainSummary) -> None:
    out, record = job.folder.path, job.record
    trainee.restore()
    typical = job.negatives(negative_cells="typical", negative_window=1).prompt("", 0).text
    export(out, job.family, job.prompter, record.grid, typical)
    write_text(out / "README.md", model_card(job, summary))
    record.summary = summary.model_dump(mode="json")
    job.folder.write(record)


def _summary(
    job: Job,
    learner: Learner,
    progress: Progress,
    speed: Speed,
    first: int,
    cache_seconds: float,
    sheet: Path | None,
) -> TrainSummary:
    plan, choices, device = job.plan, job.choices, job.cluster.device
    tenth = max(1, plan.steps // 10)
    on_gpu = device.type == "cuda"
    return TrainSummary(
        out=job.folder.path,
        family=job.family.title,
        trainable=choices.trainable,
        trained_values=sum(one.numel() for one in learner.weights.values()),
        concepts=plan.concepts if job.settings.erases else [],
        steps=plan.steps,
        resumed_from=first,
        batch_size=choices.batch_size,
        processes=job.cluster.size,
        device=torch.cuda.get_device_name(device) if on_gpu else device.type,
        precision=next(
            name for name, dtype in DTYPE_NAMES.items() if str(choices.dtype) == f"torch.{dtype}"
        ),
        samples_available=job.selection.available,
        samples_planned=len(plan.samples),
        samples_marked=sum(one.marked for one in plan.samples),
        steps_per_epoch=plan.steps_per_epoch,
        repeats_per_epoch=plan.repeats_per_epoch,
        buckets={f"{w}x{h}": len(own) for (w, h), own in sorted(plan.buckets.items())},
        prompts=plan.steps * plan.batch_size,
        captions_shortened=progress.cuts[0],
        prompts_with_dropped_cells=progress.cuts[1],
        cells_dropped=progress.cuts[2],
        loss_start=fmean(progress.losses[:tenth]),
        loss_end=fmean(progress.losses[-tenth:]),
        cache_seconds=cache_seconds,
        peak_gpu_gib=torch.cuda.max_memory_allocated(device) / 2**30 if on_gpu else None,
        sheet=sheet,
        speaks=job.cluster.leads,
        **learner.slicing._asdict(),
        **speed._asdict(),
    )
