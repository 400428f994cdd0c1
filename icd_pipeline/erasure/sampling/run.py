"""From a model and prompts to a folder of images."""

import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

from icd_pipeline.core.concepts import PROMPT_NAMES, concept_order
from icd_pipeline.core.settings import unknown
from icd_pipeline.erasure.models.family import Family
from icd_pipeline.erasure.models.prompts import Prompter
from icd_pipeline.erasure.models.record import Erased, RunRecord
from icd_pipeline.erasure.sampling.gallery import Gallery
from icd_pipeline.erasure.sampling.negative import Negatives
from icd_pipeline.erasure.sampling.prompts import Prompt, everyday_prompts
from icd_pipeline.erasure.sampling.sampler import Request, Sampler
from icd_pipeline.erasure.sampling.settings import GenerateSettings
from icd_pipeline.erasure.sampling.summary import GenerateSummary
from icd_pipeline.errors import IcdError, memory_advice
from icd_pipeline.recipe import Recipe
from icd_pipeline.records import derive_seed
from icd_pipeline.system.devices import best_device, choose_dtype
from icd_pipeline.system.progress import progress_bar

log = logging.getLogger(__name__)

EVERYDAY_ON_CPU = 8  # all of them would take a CPU hours
LATENTS_AT_ONCE = 8 * 64 * 64  # eight images of SD 1.5


def draw_folder(
    family: Family,
    record: RunRecord | None,
    out: Path,
    prompts: Sequence[Prompt],
    recipe: Recipe,
    concepts: Sequence[str] | None,
    make_sampler: Callable[[Family, Prompter, GenerateSettings], Sampler] = Sampler,
) -> GenerateSummary:
    settings, device, start = recipe.generate, best_device(), time.perf_counter()
    avoided = _avoided(record, concepts, recipe) if settings.negative_window else {}
    prompter = Prompter(family)
    sampler = make_sampler(family, prompter, settings)
    negatives = Negatives(prompter, avoided, record.grid if record else None, settings)

    count = settings.count
    if not prompts:
        prompts = everyday_prompts()
        count = count or (EVERYDAY_ON_CPU if device.type == "cpu" else None)
    requests, entries, fitted = [], [], []
    for number in range(count or len(prompts) * settings.images_per_prompt):
        turn, copy = divmod(number, settings.images_per_prompt)
        lap, position = divmod(turn, len(prompts))
        prompt = prompts[position]
        if prompt.seed is None:
            seed = (recipe.seed + number) % 2**64
        else:
            seed = (prompt.seed + lap * settings.images_per_prompt + copy) % 2**64
        own = ", ".join(filter(None, (prompt.negative, settings.negative_prompt)))
        fitted.append(negatives.prompt(own, seed))
        guidance = sampler.guidance if prompt.guidance is None else prompt.guidance
        requests.append(Request(prompt.text, seed, guidance, own, fitted[-1].text))
        entries.append(_entry(number, requests[-1], prompt))
    if avoided and any(one.guidance <= 1 for one in requests):
        log.warning("With a guidance of 1 or less, a negative prompt does nothing.")

    checks = settings.safety_checker and family.has_safety_checker
    job = {
        "weights": family.fingerprint(),
        "prompts or seeds": derive_seed(*requests),
        "settings": [sampler.size, sampler.steps, sampler.window, sampler.negative_scale, checks],
    }
    gallery = Gallery(out, job)
    gallery.describe(entries)  # first, so that no reader takes a stopped run for a whole one
    if family.has_safety_checker and not checks:
        log.info("Drawing without the model's safety checker.")

    _, height, width = family.latent_shape(sampler.size)
    batch = settings.batch_size or max(1, LATENTS_AT_ONCE // (height * width))
    with memory_advice("lower generate.batch_size and repeat the command; the images are kept"):
        _place(family, device, choose_dtype(settings.precision, device), checks)
        drawn = _draw(sampler, requests, gallery, batch, checks)
    kept = [entry for number, entry in enumerate(entries) if gallery.has(number)]
    gallery.describe(kept)
    return GenerateSummary(
        out=out,
        images=len(kept),
        drawn=drawn,
        size=sampler.size,
        steps=sampler.steps,
        concepts=list(avoided),
        negative_prompt=fitted[0].text,
        negative_window=settings.negative_window,
        prompts_shortened=sum(prompter.count(one.prompt) > prompter.room for one in requests),
        negatives_shortened=sum(one.shortened for one in fitted),
        cells_dropped=sum(one.dropped_cells for one in fitted),
        safety_checker="on" if checks else "off" if family.has_safety_checker else "none",
        withheld=len(entries) - len(kept),
        seconds=time.perf_counter() - start,
    )


def _avoided(
    record: RunRecord | None, asked: Sequence[str] | None, recipe: Recipe
) -> dict[str, Erased]:
    """The run's concepts. A model that was never taught one can only be told its name."""
    known = record.concepts if record else {}
    for concept in asked or ():
        if concept not in known:
            if known and concept not in PROMPT_NAMES:
                raise IcdError(unknown("concept", concept, list(known)))
            log.warning("The model was not trained to erase %s; only its name is avoided.", concept)
    return {
        concept: known.get(concept) or Erased(name=recipe.captions.name(concept))
        for concept in sorted(set(asked or known), key=concept_order)
    }


def _entry(number: int, request: Request, prompt: Prompt) -> dict[str, Any]:
    ours = {
        "file_name": Gallery.name(number),
        "caption": request.prompt,
        "seed": request.seed,
        "guidance": request.guidance,
        "negative_prompt": request.negative,
        "early_negative_prompt": request.early_negative,
    }
    # Under their own names, a CSV's `image` or `text` would be taken for this folder's.
    return ours | {f"prompt_{name}": value for name, value in (prompt.other or {}).items()}


def _place(family: Family, device: torch.device, dtype: torch.dtype, checks: bool) -> None:
    for network in (family.unet, *family.encoders):
        torch.nn.Module.to(network, device, dtype)
    torch.nn.Module.to(family.vae, device, family.vae_dtype(dtype))
    if checks:
        family.pipeline.safety_checker.to(device)


def _draw(
    sampler: Sampler, requests: Sequence[Request], gallery: Gallery, batch: int, checks: bool
) -> int:
    drawn = 0
    written: Future[None] | None = None
    bar = progress_bar("images", len(requests))
    with bar, ThreadPoolExecutor(1) as writer:  # one batch is written while the next is drawn
        for first in range(0, len(requests), batch):
            numbers = range(first, min(first + batch, len(requests)))
            if not all(map(gallery.has, numbers)):
                images = sampler.draw(requests[first : first + batch])
                passed = sampler.family.screen(images) if checks else images
                if written:
                    written.result()
                written = writer.submit(gallery.add, numbers, passed)
                drawn += sum(one is not None for one in passed)
            bar.update(len(numbers))
    if written:
        written.result()
    return drawn
