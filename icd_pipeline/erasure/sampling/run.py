"""From a model and prompts to a folder of images."""

import logging
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import torch

from icd_pipeline.core.concepts import PROMPT_NAMES, choose_concepts
from icd_pipeline.erasure.models.family import Family
from icd_pipeline.erasure.models.placement import place_for_sampling
from icd_pipeline.erasure.models.prompts import Prompter
from icd_pipeline.erasure.models.record import Erased, RunRecord
from icd_pipeline.erasure.sampling import folder
from icd_pipeline.erasure.sampling.negative import Negatives
from icd_pipeline.erasure.sampling.prompts import Prompt, everyday_prompts
from icd_pipeline.erasure.sampling.sampler import Request, Sampler, settings_for
from icd_pipeline.erasure.sampling.summary import GenerateSummary
from icd_pipeline.errors import memory_advice
from icd_pipeline.recipe import Recipe
from icd_pipeline.records import Pixels, derive_seed
from icd_pipeline.system.devices import best_device
from icd_pipeline.system.progress import progress_bar
from icd_pipeline.system.threads import prefetch

log = logging.getLogger(__name__)

EVERYDAY_ON_CPU = 8  # all of them would take a CPU hours
LATENTS_AT_ONCE = 8 * 64 * 64  # eight images of SD 1.5


def generate_folder(
    family: Family,
    record: RunRecord | None,
    out: Path,
    prompts: Sequence[Prompt],
    recipe: Recipe,
    concepts: Sequence[str] | None,
    sampler: Sampler | None = None,
) -> GenerateSummary:
    """Generate the prompts' images, or everyday ones, into `out`. The same call resumes.

    Early steps avoid `concepts`, or else all that the model's `record` says it has erased.
    """
    device, start = best_device(), time.perf_counter()
    settings = settings_for(family, recipe.generate)
    if concepts or any(prompt.negative for prompt in prompts):
        family.require_negative_prompt("--concept" if concepts else "a prompt's negative prompt")
    avoided = _avoided(record, concepts or (), recipe) if settings.negative_window else {}
    sampler = sampler or Sampler(family, Prompter(family), settings)
    prompter = sampler.prompter
    negatives = Negatives(prompter, avoided, record.grid if record else None, settings)

    requests, entries, early_negatives = [], [], []
    for number, (prompt, seed) in enumerate(_seeded(prompts, recipe, device)):
        negative = ", ".join(filter(None, (prompt.negative, settings.negative_prompt)))
        early_negatives.append(negatives.prompt(negative, seed))
        guidance = sampler.guidance if prompt.guidance is None else prompt.guidance
        requests.append(Request(prompt.text, seed, guidance, negative, early_negatives[-1].text))
        entries.append(_entry(number, requests[-1], prompt))
    if avoided and any(request.guidance <= 1 for request in requests):
        log.warning("With a guidance of 1 or less, a negative prompt does nothing.")

    checks = settings.safety_checker and family.has_safety_checker
    unchecked: Literal["off", "none"] = "off" if family.has_safety_checker else "none"
    job = {
        "weights": family.fingerprint(),
        "prompts or seeds": derive_seed(*requests),
        "settings": [sampler.size, sampler.steps, sampler.window, sampler.negative_scale, checks],
    }
    with folder.claim_folder(out, job):
        folder.write_metadata(out, entries)  # first, so that no stopped run passes for a whole one
        if family.has_safety_checker and not checks:
            log.info("Generating without the model's safety checker.")
        with memory_advice("lower generate.batch_size and repeat the command; the images are kept"):
            place_for_sampling(family, device, family.compute_dtype(settings.precision, device))
            if checks:
                family.pipeline.safety_checker.to(device)
            batches = _missing_images(sampler, requests, out, settings.batch_size, checks)
            # One batch is written while the next is generated.
            generated = sum(prefetch(partial(folder.write_images, out), batches, ahead=1))
        kept = [entry for entry in entries if (out / entry["file_name"]).exists()]
        folder.write_metadata(out, kept)
    lengths = [prompter.count(request.prompt) for request in requests]
    return GenerateSummary(
        out=out,
        images=len(kept),
        drawn=generated,
        size=sampler.size,
        steps=sampler.steps,
        concepts=list(avoided),
        negative_prompt=early_negatives[0].text,
        negative_window=settings.negative_window,
        prompts_shortened=sum(length > prompter.room for length in lengths),
        negatives_shortened=sum(early.shortened for early in early_negatives),
        cells_dropped=sum(early.dropped_cells for early in early_negatives),
        safety_checker="on" if checks else unchecked,
        withheld=len(entries) - len(kept),
        seconds=time.perf_counter() - start,
    )


def _seeded(
    prompts: Sequence[Prompt], recipe: Recipe, device: torch.device
) -> Iterator[tuple[Prompt, int]]:
    """Each image's prompt and seed. A count beyond the prompts starts over with further seeds."""
    count, copies = recipe.generate.count, recipe.generate.images_per_prompt
    if not prompts:
        prompts = everyday_prompts()
        count = count or (EVERYDAY_ON_CPU if device.type == "cpu" else None)
    for number in range(count or len(prompts) * copies):
        turn, copy = divmod(number, copies)
        lap, position = divmod(turn, len(prompts))
        prompt = prompts[position]
        seed = recipe.seed + number if prompt.seed is None else prompt.seed + lap * copies + copy
        yield prompt, seed % 2**64


def _avoided(record: RunRecord | None, asked: Sequence[str], recipe: Recipe) -> dict[str, Erased]:
    """The run's concepts. A model that was never taught one can only be told its name."""
    erased = record.concepts if record else {}
    by_name = [concept for concept in asked if concept in PROMPT_NAMES or not erased]
    avoided = {}
    for concept in choose_concepts(asked, [*erased, *by_name], "the model"):
        if concept not in erased:
            log.warning("The model has no tokens for %s, so only its name is avoided.", concept)
        avoided[concept] = erased.get(concept) or Erased(name=recipe.captions.name(concept))
    return avoided


def _entry(number: int, request: Request, prompt: Prompt) -> dict[str, Any]:
    ours = {
        "file_name": folder.file_name(number),
        "caption": request.prompt,
        "seed": request.seed,
        "guidance": request.guidance,
        "negative_prompt": request.negative,
        "early_negative_prompt": request.early_negative,
    }
    # Under their own names, a CSV's `image` or `text` would be taken for this folder's.
    return ours | {f"prompt_{name}": value for name, value in (prompt.other or {}).items()}


def _missing_images(
    sampler: Sampler, requests: Sequence[Request], out: Path, batch_size: int | None, checks: bool
) -> Iterator[dict[int, Pixels]]:
    """Each batch that `out` lacks, by image number, less what the safety checker withholds."""
    _, height, width = sampler.family.latent_shape(sampler.size)
    batch_size = batch_size or max(1, LATENTS_AT_ONCE // (height * width))
    with progress_bar("images", len(requests)) as bar:
        for first in range(0, len(requests), batch_size):
            batch = requests[first : first + batch_size]
            numbers = range(first, first + len(batch))
            if not all((out / folder.file_name(number)).exists() for number in numbers):
                images = sampler.generate(batch)
                passed = enumerate(sampler.family.screen(images) if checks else images, first)
                yield {number: pixels for number, pixels in passed if pixels is not None}
            bar.update(len(batch))
