"""The paper's second test of implicitness: does the word's cross-attention map find the concept?"""

import math
from collections.abc import Sequence
from itertools import islice
from statistics import fmean

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from icd_pipeline.core.captions import escape_location_tokens, label
from icd_pipeline.core.geometry import Grid, ceil_div, crop_view
from icd_pipeline.core.images import decode, render
from icd_pipeline.detector_training.score.metrics import auc, cell_truth
from icd_pipeline.erasure.methods.method import Trial
from icd_pipeline.erasure.models.attention import cross_attention, mention
from icd_pipeline.erasure.models.loading import load
from icd_pipeline.erasure.models.prompts import Prompter
from icd_pipeline.erasure.sampling.sampler import Sampler
from icd_pipeline.erasure.training.geom_erasing import image_size
from icd_pipeline.records import Pixels
from icd_pipeline.system.devices import best_device

IMAGES = 48
NOISE_LEVELS = (0.25, 0.5, 0.75)
# A mark stands out to any word, so the name's map means something only beside another word's.
CONTROL = "picture"


def attention_aucs(trial: Trial, concept: str) -> tuple[float | None, float | None]:
    """How well the name's map, and the control's, rank marked images' cells: 0.5 is chance."""
    family, _ = load(trial.source)
    if not family.has_cross_attention:
        return None, None
    for network in (family.denoiser, family.vae, *family.encoders):
        torch.nn.Module.to(network, best_device())
    sampler = Sampler(family, Prompter(family), trial.recipe.generate)
    captions, size = trial.recipe.captions, sampler.size
    views = ((row, crop_view(image_size(row), size)) for row in trial.dataset.rows())
    boxed = ((row, view, label(row, captions, [concept], view)) for row, view in views)
    marked = list(islice(((row, view, boxes) for row, view, boxes in boxed if boxes), IMAGES))
    encoded = trial.dataset.images([row for row, _, _ in marked])
    aucs: list[list[float]] = [[], []]
    for seed, ((row, view, boxes), data) in enumerate(zip(marked, encoded, strict=True)):
        pixels = render(decode(data)[0], view)
        truth = cell_truth(boxes[concept], size, captions.grid)
        time_ids = family.time_ids(image_size(row), view)
        for scores, word in zip(aucs, (captions.name(concept), CONTROL), strict=True):
            text = escape_location_tokens(row["caption"]), word
            heat = word_map(sampler, pixels, time_ids, text, captions.grid, seed)
            if (score := auc(heat, truth)) is not None:  # a mark on every cell has none
                scores.append(score)
    name, control = (fmean(scores) if scores else None for scores in aucs)
    return name, control


@torch.no_grad()
def word_map(
    sampler: Sampler,
    pixels: Pixels,
    time_ids: Sequence[float],
    caption_and_word: tuple[str, str],
    grid: Grid,
    seed: int,
) -> np.ndarray:
    """Rows × columns: the attention to the word, over all layers, heads and noise levels."""
    family, count = sampler.family, len(NOISE_LEVELS)
    device, said = family.denoiser.device, mention(sampler.prompter, *caption_and_word)
    shape = family.latent_shape(sampler.size)
    generator = torch.Generator().manual_seed(seed)
    vae_noise, *noises = torch.randn(1 + count, *shape, generator=generator).to(device)
    moments = family.encode_pixels(torch.tensor(pixels)[None].to(device))
    latents = family.sample_latents(moments, vae_noise)
    noise_process = family.noise_process
    timesteps = (torch.tensor(NOISE_LEVELS, device=device) * noise_process.num_timesteps).long()
    noisy_latents = noise_process.add_noise(latents, torch.stack(noises), timesteps)
    with cross_attention(family.denoiser) as maps:
        text = sampler.encode([said.prompt] * count)
        family.predict(noisy_latents, timesteps, text, noisy_latents.new_tensor([time_ids] * count))
    cells = [_on_grid(layer[..., said.tokens].mean((0, 1, 3)), shape[1:], grid) for layer in maps]
    return torch.stack(cells).mean(0).cpu().numpy()


def _on_grid(places: Tensor, latent: Sequence[int], grid: Grid) -> Tensor:
    shrunk = 2 ** round(math.log2(math.prod(latent) / len(places)) / 2)
    image = places.view(1, ceil_div(latent[0], shrunk), -1)
    return adaptive_avg_pool2d(image, (grid.rows, grid.columns))[0]
