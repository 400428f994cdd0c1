"""The training step. Only the prompt cache waits for the GPU; else the host runs ahead of it."""

import math
import re
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from icd_pipeline.erasure.training.data.batches import Batch
from icd_pipeline.erasure.training.job import TrainingJob
from icd_pipeline.erasure.training.memory import plan_slices
from icd_pipeline.erasure.training.model import StepInputs, TrainableModel
from icd_pipeline.errors import IcdError
from icd_pipeline.records import derive_seed
from icd_pipeline.system.muon import Muon


class Trainer:
    def __init__(self, job: TrainingJob, model: TrainableModel, probe: Batch) -> None:
        """`probe` is any batch; it shows how much memory an image takes."""
        self.job, self.model, self.weights = job, model, model.trained()
        self.device = job.cluster.device
        self._generator = torch.Generator(self.device)
        self.slicing = plan_slices(
            job.settings,
            job.choices.batch_size,
            model,
            lambda count: model(self.prepare(0, probe).micro_batch(0, count)),
        )
        if self.slicing.gradient_checkpointing:
            model.denoiser.enable_gradient_checkpointing()
        self._compute_loss: Any = model
        if job.cluster.size > 1:
            self._compute_loss = DistributedDataParallel(
                model, broadcast_buffers=False, gradient_as_bucket_view=True
            )
        self.optimiser = _optimiser(self.weights, job)
        self.scaler = torch.GradScaler(self.device.type, enabled=job.choices.dtype == torch.float16)

    def prepare(self, step: int, batch: Batch) -> StepInputs:
        """The step's first half: encode the images, and add noise at random timesteps."""
        job, family, noise_process = self.job, self.job.family, self.job.noise_process
        images, input_ids, loss_weights, time_ids = (
            tensor.to(self.device, non_blocking=tensor.is_pinned())
            for tensor in (batch.images, batch.input_ids, batch.loss_weights, batch.time_ids)
        )
        # Sampled for all processes' images, so that their number does not change the result.
        count = job.plan.batch_size
        generator = self._generator.manual_seed(derive_seed(job.recipe.seed, "noise", step))
        shape = (2, count, family.latent_channels, *loss_weights.shape[2:])
        noises = torch.randn(shape, generator=generator, device=self.device)
        vae_noise, noise = noises[:, job.rank_slice]
        timesteps = noise_process.sample_timesteps(count, generator, job.settings.noise_shift)
        timesteps = timesteps[job.rank_slice]

        moments = family.encode_pixels(images) if images.dtype == torch.uint8 else images
        latents = family.sample_latents(moments, vae_noise)
        noisy_latents = noise_process.add_noise(latents, noise, timesteps)
        target = noise_process.target(latents, noise, timesteps)
        return StepInputs(
            latents, noise, timesteps, noisy_latents, target, input_ids, loss_weights, time_ids
        )

    def step(self, step: int, batch: Batch) -> Tensor:
        """Take optimiser step number `step`, from 0. Returns the loss of this process's images."""
        if self.model.prompt_cache:
            with self.model.autocast():
                self.model.prompt_cache.prepare(batch.input_ids)
        inputs = self.prepare(step, batch)
        count, size = len(inputs.latents), self.slicing.micro_batch
        losses = []
        for start in range(0, count, size):
            micro_batch = inputs.micro_batch(start, size)
            defers_sync = self.job.cluster.size > 1 and start + size < count
            sync = self._compute_loss.no_sync() if defers_sync else nullcontext()
            with sync, self.job.family.attention_kernel(self.device):
                loss = self._compute_loss(micro_batch) * (len(micro_batch.latents) / count)
                self.scaler.scale(loss).backward()
            losses.append(loss.detach())

        for group in self.optimiser.param_groups:
            group["lr"] = group["peak"] * self.lr_factor(step)
        self.scaler.unscale_(self.optimiser)
        nn.utils.clip_grad_norm_(self.weights.values(), self.job.settings.max_grad_norm)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.optimiser.zero_grad()
        return torch.stack(losses).sum()

    def lr_factor(self, step: int) -> float:
        """The share of the peak learning rates: a linear warm-up, then `train.schedule`."""
        settings, steps = self.job.settings, self.job.plan.steps
        warmup = round(settings.warmup * steps)
        if step < warmup:
            return (step + 1) / warmup
        if settings.schedule == "constant":
            return 1.0
        return (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2

    def weights_are_finite(self) -> bool:
        finite = [weights.isfinite().all() for weights in self.weights.values()]
        return bool(torch.stack(finite).all())


def _optimiser(trained: dict[str, nn.Parameter], job: TrainingJob) -> torch.optim.AdamW:
    settings, choices, is_muon = job.settings, job.choices, job.settings.optimiser == "muon"
    if is_muon and choices.dtype == torch.float16:
        raise IcdError("train.optimiser=muon needs train.precision=bf16 or fp32")
    groups: list[dict[str, Any]] = [
        {"params": [], "peak": choices.learning_rate},
        {"params": [], "peak": choices.learning_rate, "matrices": True},
        {"params": [], "peak": choices.embedding_learning_rate, "weight_decay": 0.0},
    ]
    others, matrices, embeddings = (group["params"] for group in groups)
    for name, weights in trained.items():
        # Muon is for the hidden layers: not for tables, nor for what reads and writes the image.
        is_outer = re.search(r"_embedding\.weight|\.conv_(in|out)\.", name)
        # Nor for what pools a text tower's states: there it would cost as much as all the step.
        pools_tower = job.family.has_costly_encoders and ".add_embedding.pool." in name
        if name.endswith(".rows"):
            embeddings.append(weights)
        elif is_muon and weights.ndim > 1 and not (is_outer or pools_tower):
            matrices.append(weights)
        else:
            others.append(weights)
    groups = [group for group in groups if group["params"]]
    if is_muon:
        return Muon(groups, settings.weight_decay, choices.dtype)
    return torch.optim.AdamW(groups, weight_decay=settings.weight_decay, fused=True)
