"""The paper's second test of implicitness: does the word's cross-attention map find the concept?"""

import math
from collections.abc import Sequence
from itertools import islice
from statistics import fmean

import numpy as np
import torch
from diffusers import DDPMScheduler
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from icd_pipeline.core.captions import defuse, label
from icd_pipeline.core.geometry import Grid, crop_view
from icd_pipeline.core.images import decode, render
from icd_pipeline.detector_training.score.metrics import auc, cell_truth
from icd_pipeline.erasure.methods.attention import cross_attention, mention
from icd_pipeline.erasure.methods.method import Trial
from icd_pipeline.erasure.models.loading import load
from icd_pipeline.erasure.models.prompts import Prompter
from icd_pipeline.erasure.sampling.sampler import Sampler
from icd_pipeline.erasure.training.latents import encode
from icd_pipeline.erasure.training.plan import image_size
from icd_pipeline.records import Pixels
from icd_pipeline.system.devices import best_device

IMAGES = 48
NOISE_LEVELS = (0.25, 0.5, 0.75)
# A mark stands out to any word, so the name's map means something only beside another word's.
CONTROL = "picture"


def attention_aucs(trial: Trial, concept: str) -> tuple[float | None, float | None]:
    """How well the name's map, and the control's, rank marked images' cells: 0.5 is chance."""
    family, _ = load(trial.source)
    for network in (family.unet, family.vae, *family.encoders):
        torch.nn.Module.to(network, best_device())
    sampler = Sampler(family, Prompter(family), trial.recipe.generate)
    captions, size = trial.recipe.captions, sampler.size
    views = ((row, crop_view(image_size(row), size)) for row in trial.dataset.rows())
    boxed = ((row, view, label(row, captions, [concept], view)) for row, view in views)
    marked = list(islice((one for one in boxed if one[2]), IMAGES))
    encoded = trial.dataset.images([row for row, _, _ in marked])
    aucs: list[list[float]] = [[], []]
    for seed, ((row, view, boxes), data) in enumerate(zip(marked, encoded, strict=True)):
        pixels = render(decode(data)[0], view)
        truth = cell_truth(boxes[concept], size, captions.grid)
        framing = family.framing(image_size(row), view)
        for own, word in zip(aucs, (captions.name(concept), CONTROL), strict=True):
            text = defuse(row["caption"]), word
            heat = word_map(sampler, pixels, framing, text, captions.grid, seed)
            if (score := auc(heat, truth)) is not None:  # a mark on every cell has none
                own.append(score)
    name, control = (fmean(own) if own else None for own in aucs)
    return name, control


@torch.no_grad()
def word_map(
    sampler: Sampler,
    pixels: Pixels,
    framing: Sequence[float],
    caption_and_word: tuple[str, str],
    grid: Grid,
    seed: int,
) -> np.ndarray:
    """Rows × columns: the attention to the word, over all layers, heads and noise levels."""
    family, count = sampler.family, len(NOISE_LEVELS)
    device, said = family.unet.device, mention(sampler.prompter, *caption_and_word)
    shape = family.latent_shape(sampler.size)
    generator = torch.Generator().manual_seed(seed)
    jitter, *noises = torch.randn(1 + count, *shape, generator=generator).to(device)
    latents = family.draw_latents(encode(family, torch.tensor(pixels)[None].to(device)), jitter)
    scheduler = DDPMScheduler.from_config(family.pipeline.scheduler.config)
    timesteps = (torch.tensor(NOISE_LEVELS, device=device) * len(scheduler)).long()
    noisy = scheduler.add_noise(latents, torch.stack(noises), timesteps)
    with cross_attention(family.unet) as maps:
        text = sampler.encode([said.prompt] * count)
        family.predict(noisy, timesteps, text, noisy.new_tensor([framing] * count))
    cells = [_on_grid(one[..., said.tokens].mean((0, 1, 3)), shape[1:], grid) for one in maps]
    return torch.stack(cells).mean(0).cpu().numpy()


def _on_grid(places: Tensor, latent: Sequence[int], grid: Grid) -> Tensor:
    shrunk = 2 ** round(math.log2(math.prod(latent) / len(places)) / 2)
    return adaptive_avg_pool2d(
        places.view(1, -(-latent[0] // shrunk), -1), (grid.rows, grid.columns)
    )[0]
