"""One optimiser step. Nothing in it waits for the GPU, so the host runs ahead of it."""

import math
import re
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.parallel import DistributedDataParallel

from icd_pipeline.erasure.training.batches import Batch
from icd_pipeline.erasure.training.cluster import Cluster
from icd_pipeline.erasure.training.defaults import Choices
from icd_pipeline.erasure.training.latents import encode
from icd_pipeline.erasure.training.memory import plan_slices
from icd_pipeline.erasure.training.settings import TrainSettings
from icd_pipeline.erasure.training.trainee import Inputs, Trainee
from icd_pipeline.errors import IcdError
from icd_pipeline.recipe import Recipe
from icd_pipeline.records import derive_seed
from icd_pipeline.system.muon import Muon


class Learner:
    def __init__(
        self, trainee: Trainee, recipe: Recipe, choices: Choices, cluster: Cluster, probe: Batch
    ) -> None:
        """`probe` is any batch; it shows how much memory an image takes."""
        self.trainee, self.weights = trainee, trainee.trained()
        self._settings, self._seed = recipe.train, recipe.seed
        self._steps, self._cluster = choices.steps, cluster
        self._generator = torch.Generator(cluster.device)

        self.slicing = plan_slices(
            recipe.train,
            choices.batch_size,
            trainee,
            lambda count: trainee(self.inputs(0, probe).part(0, count)),
        )
        if self.slicing.gradient_checkpointing:
            trainee.unet.enable_gradient_checkpointing()
        self._model: nn.Module = trainee
        if cluster.size > 1:
            self._model = DistributedDataParallel(
                trainee, broadcast_buffers=False, gradient_as_bucket_view=True
            )

        self.optimiser = _optimiser(self.weights, recipe.train, choices)
        self.scaler = torch.GradScaler(cluster.device.type, enabled=choices.dtype == torch.float16)

    def inputs(self, step: int, batch: Batch) -> Inputs:
        cluster, family = self._cluster, self.trainee.family
        images, ids, weights, framing = (
            one.to(cluster.device, non_blocking=one.is_pinned())
            for one in (batch.images, batch.ids, batch.weights, batch.framing)
        )
        moments = encode(family, images) if images.dtype == torch.uint8 else images
        # Drawn for all processes' samples, so that their number does not change the result.
        everyone = len(ids) * cluster.size
        own = cluster.own(everyone)
        generator = self._generator.manual_seed(derive_seed(self._seed, "noise", step))
        shape = (2, everyone, family.unet.config.in_channels, *weights.shape[2:])
        jitter, noise = torch.randn(shape, generator=generator, device=cluster.device)[:, own]
        levels = len(self.trainee.kept_signal)
        timesteps = torch.randint(levels, (everyone,), generator=generator, device=cluster.device)
        if (shift := self._settings.noise_shift) != 1:
            share = (timesteps + 0.5) / levels
            timesteps = (levels * shift * share / (1 + (shift - 1) * share)).long()
        latents = family.draw_latents(moments, jitter)
        return Inputs(latents, noise, timesteps[own], ids, weights, framing)

    def step(self, step: int, batch: Batch) -> Tensor:
        """The loss of this process's samples."""
        inputs, size = self.inputs(step, batch), self.slicing.micro_batch
        count = len(inputs.ids)
        losses = []
        for start in range(0, count, size):
            part, model = inputs.part(start, size), self._model
            waits = isinstance(model, DistributedDataParallel) and start + size < count
            with model.no_sync() if waits else nullcontext(), self._attention():  # type: ignore[operator]
                loss = model(part) * (len(part.ids) / count)
                self.scaler.scale(loss).backward()
            losses.append(loss.detach())
        for group in self.optimiser.param_groups:
            group["lr"] = group["peak"] * self.rate(step)
        self.scaler.unscale_(self.optimiser)
        nn.utils.clip_grad_norm_(self.weights.values(), self._settings.max_grad_norm)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.optimiser.zero_grad()
        return torch.stack(losses).sum()

    def _attention(self) -> AbstractContextManager[object]:
        """On a CPU, the fused kernel's backward pass would take 40% of a small model's step."""
        is_small = self._cluster.device.type == "cpu" and not self.trainee.family.has_latents
        return sdpa_kernel(SDPBackend.MATH) if is_small else nullcontext()

    def rate(self, step: int) -> float:
        """The share of the peak learning rates."""
        warmup = round(self._settings.warmup * self._steps)
        if step < warmup:
            return (step + 1) / warmup
        if self._settings.schedule == "constant":
            return 1.0
        return (1 + math.cos(math.pi * (step - warmup) / (self._steps - warmup))) / 2

    def is_finite(self) -> bool:
        return bool(torch.stack([one.isfinite().all() for one in self.weights.values()]).all())


def _optimiser(
    weights: dict[str, nn.Parameter], settings: TrainSettings, choices: Choices
) -> torch.optim.AdamW:
    is_muon = settings.optimiser == "muon"
    if is_muon and choices.dtype == torch.float16:
        raise IcdError("train.optimiser=muon needs train.precision=bf16 or fp32")
    rows: list[nn.Parameter] = []
    matrices: list[nn.Parameter] = []
    others: list[nn.Parameter] = []
    for name, one in weights.items():
        # Muon is for the hidden layers: not for tables, nor for what reads and writes the image.
        is_hidden = one.ndim > 1 and not re.search(r"_embedding\.weight|\.conv_(in|out)\.", name)
        kind = rows if name.endswith(".rows") else matrices if is_muon and is_hidden else others
        kind.append(one)
    groups: list[dict[str, Any]] = [
        {"params": others, "peak": choices.learning_rate},
        {"params": matrices, "peak": choices.learning_rate, "matrices": True},
        {"params": rows, "peak": choices.embedding_learning_rate, "weight_decay": 0.0},
    ]
    groups = [group for group in groups if group["params"]]
    if is_muon:
        return Muon(groups, settings.weight_decay, choices.dtype)
    return torch.optim.AdamW(groups, weight_decay=settings.weight_decay, fused=True)
