"""The model in training: which of its weights learn, on which device and in which precision."""

from collections.abc import Collection
from typing import TYPE_CHECKING, NamedTuple

import torch
from peft import LoraConfig
from torch import Tensor, nn

from icd_pipeline.erasure.models.family import Family
from icd_pipeline.erasure.models.tokens import TrainedRows
from icd_pipeline.erasure.training.settings import Trainable
from icd_pipeline.recipe import Recipe
from icd_pipeline.records import derive_seed

if TYPE_CHECKING:
    from icd_pipeline.erasure.training.objectives.base import Objective


class StepInputs(NamedTuple):
    """What a loss is computed from, on the device. The last three are as in `Batch`."""

    latents: Tensor
    noise: Tensor
    timesteps: Tensor
    noisy_latents: Tensor
    target: Tensor
    input_ids: Tensor
    loss_weights: Tensor
    time_ids: Tensor

    def micro_batch(self, start: int, count: int) -> "StepInputs":
        return StepInputs(*(tensor[start : start + count] for tensor in self))


class TrainableModel(nn.Module):
    """A family's networks, frozen at first. Calling it gives the loss, so that DDP can wrap it."""

    def __init__(self, family: Family, objective: "Objective") -> None:
        super().__init__()
        self.family, self.unet, self.encoders = family, family.unet, nn.ModuleList(family.encoders)
        self.objective = objective
        self._originals: list[tuple[nn.Parameter, Tensor]] = []
        self._dtype = torch.float32

    def unfreeze(self, what: Trainable, token_ids: list[Collection[int]], recipe: Recipe) -> None:
        """Let `what` learn, and the embeddings of `token_ids`, given for each text encoder."""
        family, rank = self.family, recipe.train.lora_rank
        self.unet.requires_grad_(what in ("unet", "all"))
        self.encoders.requires_grad_(what == "all")
        if what == "cross_attention":
            for name, weights in self.unet.named_parameters():
                weights.requires_grad_(any(part in name for part in family.text_projections))
        if what == "lora":
            config = LoraConfig(r=rank, lora_alpha=rank, target_modules=list(family.lora_targets))
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(derive_seed(recipe.seed, "lora"))
                self.unet.add_adapter(config)
            for layer in self.unet.modules():
                if hasattr(layer, "cast_input_dtype_enabled"):
                    layer.cast_input_dtype_enabled = False  # to float32, which autocast undoes
        for encoder, ids in zip(family.encoders, token_ids, strict=True):
            if ids:
                table = encoder.get_input_embeddings()
                encoder.set_input_embeddings(TrainedRows(table, sorted(ids)))

    def trained(self) -> dict[str, nn.Parameter]:
        """The weights that learn, under the names that checkpoints store."""
        return {name: weights for name, weights in self.named_parameters() if weights.requires_grad}

    def place(self, device: torch.device, dtype: torch.dtype, restorable: bool) -> None:
        """Move to the device. Frozen matrices are rounded once, not by autocast in every step."""
        vae, self._dtype = self.family.vae, dtype
        if restorable:
            everything = (*self.parameters(), *vae.parameters())
            frozen = [weights for weights in everything if not weights.requires_grad]
            self._originals = [(weights, weights.data) for weights in frozen]
        for layer in self.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d) and not layer.weight.requires_grad:
                layer.to(dtype=dtype)
        self.to(device).eval()  # no dropout: a step depends on its seed alone
        nn.Module.to(vae, device, self.family.vae_dtype(dtype))
        self._device = device

    def restore(self) -> None:
        """Back to a plain model on the CPU, whose frozen weights are exactly those it came with."""
        self.zero_grad()
        for weights, original in self._originals:
            weights.data = original
        self.cpu()
        for encoder in self.family.encoders:
            if isinstance(rows := encoder.get_input_embeddings(), TrainedRows):
                encoder.set_input_embeddings(rows.merged())

    def autocast(self) -> torch.autocast:
        mixed = self._dtype != torch.float32
        return torch.autocast(self._device.type, self._dtype if mixed else None, enabled=mixed)

    def predict(self, inputs: StepInputs) -> Tensor:
        """The denoiser's output for the noisy latents and the prompts, in float32."""
        family, ids = self.family, inputs.input_ids.transpose(0, 1).contiguous().unbind()
        with self.autocast():
            text = family.encode_text(ids, unconditional=True)
            output = family.predict(inputs.noisy_latents, inputs.timesteps, text, inputs.time_ids)
        return output.float()

    def forward(self, inputs: StepInputs) -> Tensor:
        return self.objective.loss(self, inputs)
