"""The model in training: which of its weights learn, and the weighted diffusion loss."""

from collections.abc import Collection
from typing import NamedTuple

import torch
from diffusers import DDPMScheduler
from peft import LoraConfig
from torch import Tensor, nn

from icd_pipeline.erasure.models.family import Family
from icd_pipeline.erasure.models.tokens import TrainedRows
from icd_pipeline.erasure.training.settings import Trainable
from icd_pipeline.errors import IcdError

LORA_TARGETS = ["to_q", "to_k", "to_v", "to_out.0"]
CROSS_ATTENTION = (".attn2.to_k.", ".attn2.to_v.")
HIGHEST_DETAIL_WEIGHT = 20


class Inputs(NamedTuple):
    latents: Tensor
    noise: Tensor
    timesteps: Tensor
    ids: Tensor
    weights: Tensor
    framing: Tensor

    def part(self, start: int, count: int) -> "Inputs":
        return Inputs(*(one[start : start + count] for one in self))


class Trainee(nn.Module):
    """Calling it gives the loss. Another objective is a subclass with its own `forward`."""

    kept_signal: Tensor

    def __init__(
        self, family: Family, trainable: Trainable, rows: list[Collection[int]], lora_rank: int
    ) -> None:
        """`rows` has the token ids that learn, for each text encoder."""
        super().__init__()
        self.family, self.unet, self.encoders = family, family.unet, nn.ModuleList(family.encoders)
        self._exact: list[tuple[nn.Parameter, Tensor]] = []
        self._dtype = torch.float32

        if "beta_schedule" not in family.pipeline.scheduler.config:  # DDPM would make one up
            kind = type(family.pipeline.scheduler).__name__
            raise IcdError(f"the model's noise schedule ({kind}) cannot be trained here")
        scheduler = DDPMScheduler.from_config(family.pipeline.scheduler.config)
        self.predicts = scheduler.config.prediction_type
        if self.predicts not in ("epsilon", "v_prediction", "sample"):
            raise IcdError(f"the model predicts {self.predicts!r}, which cannot be trained here")
        self.register_buffer("kept_signal", scheduler.alphas_cumprod, persistent=False)

        self.unet.requires_grad_(trainable in ("unet", "all"))
        self.encoders.requires_grad_(trainable == "all")
        if trainable == "cross_attention":
            for name, weights in self.unet.named_parameters():
                weights.requires_grad_(any(part in name for part in CROSS_ATTENTION))
        if trainable == "lora":
            self.unet.add_adapter(
                LoraConfig(r=lora_rank, lora_alpha=lora_rank, target_modules=LORA_TARGETS)
            )
            for layer in self.unet.modules():
                if hasattr(layer, "cast_input_dtype_enabled"):
                    layer.cast_input_dtype_enabled = False  # to float32, which autocast undoes
        for encoder, ids in zip(family.encoders, rows, strict=True):
            if ids:
                encoder.set_input_embeddings(
                    TrainedRows(encoder.get_input_embeddings(), sorted(ids))
                )
        self.eval()  # no dropout: a step depends on its seed alone

    def trained(self) -> dict[str, nn.Parameter]:
        return {name: one for name, one in self.named_parameters() if one.requires_grad}

    def place(self, device: torch.device, dtype: torch.dtype, restorable: bool) -> None:
        """Move to the device. Frozen matrices are rounded once, not by autocast in every step."""
        vae, self._dtype = self.family.vae, dtype
        if restorable:
            everything = (*self.parameters(), *vae.parameters())
            self._exact = [(one, one.data) for one in everything if not one.requires_grad]
        for layer in self.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d) and not layer.weight.requires_grad:
                layer.to(dtype=dtype)
        self.to(device)
        if self.family.has_latents:
            nn.Module.to(vae, device, self.family.vae_dtype(dtype))

    def autocast(self) -> torch.autocast:
        device = self.kept_signal.device.type
        mixed = self._dtype != torch.float32
        return torch.autocast(device, self._dtype if mixed else None, enabled=mixed)

    def restore(self) -> None:
        """Back to a plain model on the CPU, whose frozen weights are exactly those it came with."""
        self.zero_grad()
        for weights, exact in self._exact:
            weights.data = exact
        self.cpu()
        for encoder in self.family.encoders:
            if isinstance(rows := encoder.get_input_embeddings(), TrainedRows):
                encoder.set_input_embeddings(rows.merged())

    def mixture(self, timesteps: Tensor) -> tuple[Tensor, Tensor]:
        """How much of the latents, and of the noise, a noisy input holds."""
        kept = self.kept_signal[timesteps].view(-1, 1, 1, 1)
        return kept.sqrt(), (1 - kept).sqrt()

    def forward(self, inputs: Inputs) -> Tensor:
        signal, spread = self.mixture(inputs.timesteps)
        noisy = signal * inputs.latents + spread * inputs.noise
        if self.predicts == "v_prediction":
            target = signal * inputs.noise - spread * inputs.latents
        else:
            target = inputs.noise if self.predicts == "epsilon" else inputs.latents
        errors = self.errors(noisy, target, inputs)
        if self.predicts == "sample" and not self.family.has_latents:
            # The error in v, up to a limit; or the steps that draw the detail would hardly count.
            errors = errors * spread.pow(-2).clamp(max=HIGHEST_DETAIL_WEIGHT)
        return errors.mean()

    def errors(self, noisy: Tensor, target: Tensor, inputs: Inputs) -> Tensor:
        return inputs.weights * (self.predict(noisy, inputs) - target).square()

    def predict(self, noisy: Tensor, inputs: Inputs) -> Tensor:
        with self.autocast():
            ids = inputs.ids.transpose(0, 1).contiguous().unbind()
            text = self.family.encode_text(ids, unconditional=True)
            return self.family.predict(noisy, inputs.timesteps, text, inputs.framing).float()
