"""The training step that diffusers' text-to-image example takes, as the baseline.

New token embeddings train as in its textual-inversion example: the whole table is optimised and
the old rows are put back. Its batches lie ready in memory, so it pays nothing for reading them.
"""

import io
import time
from statistics import median

import numpy as np
import torch
from diffusers import DDPMScheduler
from PIL import Image

from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.erasure.models.loading import load
from icd_pipeline.erasure.models.settings import ModelSource
from icd_pipeline.erasure.models.tokens import add_location_tokens


def plain_run(dataset, model, rates, batch, steps, device, allow_tf32=False):
    """Images a second, each step's loss, and peak GiB. `rates`: the UNet's or 0, the tokens'."""
    data, (family, _) = Dataset(dataset), load(ModelSource(str(model)))
    add_location_tokens(family, data.captions.grid)
    unet, vae, (encoder,), (tokenizer,) = (
        family.denoiser,
        family.vae,
        family.encoders,
        family.tokenizers,
    )
    scheduler = DDPMScheduler.from_config(family.pipeline.scheduler.config)
    rows = [row for row in data.rows() if rates[0] or row["cells"]]
    pixels = np.stack([np.array(Image.open(io.BytesIO(image))) for image in data.images(rows)])
    images = torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous()
    prompts = [row["prompt"] for row in rows]
    ids = tokenizer(prompts, padding="max_length", truncation=True, return_tensors="pt").input_ids

    torch.backends.cudnn.benchmark = False
    torch.set_float32_matmul_precision("high" if allow_tf32 else "highest")
    unet.to(device).requires_grad_(bool(rates[0])).train()
    vae.to(device, torch.bfloat16)
    table = encoder.to(device).get_input_embeddings().weight.requires_grad_()
    old_rows = table.detach()[: -data.captions.grid.cells].clone()
    groups = [{"params": [table], "lr": rates[1], "weight_decay": 0}]
    if rates[0]:
        groups.append({"params": list(unet.parameters()), "lr": rates[0]})
    optimiser = torch.optim.AdamW(groups)
    trained = [weights for group in groups for weights in group["params"]]

    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
    torch.manual_seed(0)
    losses, seconds = [], []
    for _ in range(steps):
        chosen = torch.randperm(len(rows))[:batch]
        values = images[chosen] / 127.5 - 1
        start = time.perf_counter()
        latents = vae.encode(values.to(device).bfloat16()).latent_dist.sample()
        latents = latents * vae.config.scaling_factor
        noise = torch.randn_like(latents)
        timesteps = torch.randint(scheduler.config.num_train_timesteps, (batch,), device=device)
        noisy = scheduler.add_noise(latents, noise, timesteps)
        with torch.autocast(device, torch.bfloat16):
            predicted = unet(noisy, timesteps, encoder(ids[chosen].to(device))[0]).sample
        loss = torch.nn.functional.mse_loss(predicted.float(), noise.float())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimiser.step()
        optimiser.zero_grad()
        table.data[: len(old_rows)] = old_rows
        losses.append(loss.item())
        seconds.append(time.perf_counter() - start)
    torch.set_float32_matmul_precision("highest")
    peak = torch.cuda.max_memory_allocated() / 2**30 if device == "cuda" else None
    return batch / median(seconds[2:]), losses, peak
