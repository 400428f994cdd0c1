"""The model in training: which of its weights learn, on which device and in which precision."""

import re
import warnings
from collections.abc import Collection
from typing import TYPE_CHECKING, NamedTuple

import torch
from peft import LoraConfig
from torch import Tensor, nn

from icd_pipeline.erasure.models.adapter import EARLIER, lora_names
from icd_pipeline.erasure.models.family import Family, Text
from icd_pipeline.erasure.models.placement import Savings, move_to_device
from icd_pipeline.erasure.models.prompt_cache import PromptCache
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
        self.family, self.denoiser = family, family.denoiser
        self.encoders = nn.ModuleList(family.encoders)
        self.objective = objective
        self.prompt_cache: PromptCache | None = None
        self._originals: list[tuple[nn.Parameter, Tensor]] = []
        self._dtype = torch.float32

    def unfreeze(self, what: Trainable, token_ids: list[Collection[int]], recipe: Recipe) -> None:
        """Let `what` learn, and the embeddings of `token_ids`, given for each text encoder."""
        family, rank = self.family, recipe.train.lora_rank
        self.denoiser.requires_grad_(what in ("unet", "all"))
        self.encoders.requires_grad_(what == "all")
        if what == "cross_attention":
            for name, weights in self.denoiser.named_parameters():
                weights.requires_grad_(any(part in name for part in family.text_projections))
        if what == "lora":
            self._add_lora(rank, derive_seed(recipe.seed, "lora"))
        for encoder, ids in zip(family.encoders, token_ids, strict=True):
            if ids:
                table = encoder.get_input_embeddings()
                encoder.set_input_embeddings(TrainedRows(table, sorted(ids)))

    def _add_lora(self, rank: int, seed: int) -> None:
        targets = list(self.family.lora_targets)
        with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Already found a `peft_config`")
            torch.default_generator.manual_seed(seed)
            self.denoiser.add_adapter(LoraConfig(r=rank, lora_alpha=rank, target_modules=targets))
        self.denoiser.set_adapter(lora_names(self.family))  # an earlier run's goes on acting
        for name, weights in self.denoiser.named_parameters():
            weights.requires_grad_(".lora_" in name and f".{EARLIER}." not in name)
            if weights.requires_grad:  # beside 16-bit weights it was made in 16 bits
                weights.data = weights.data.float()
        for layer in self.denoiser.modules():
            if hasattr(layer, "cast_input_dtype_enabled"):
                layer.cast_input_dtype_enabled = False  # to float32, which autocast undoes

    def trained(self) -> dict[str, nn.Parameter]:
        """The weights that learn, under the names that checkpoints store."""
        return {
            re.sub(r"^denoiser\.", "unet.", name): weights
            for name, weights in self.named_parameters()
            if weights.requires_grad
        }

    def place(
        self, device: torch.device, dtype: torch.dtype, savings: Savings, restorable: bool
    ) -> None:
        """Move to the device. Frozen matrices are rounded once, not by autocast in every step."""
        family, self._device, self._dtype = self.family, device, dtype
        if restorable:
            everything = (*self.parameters(), *family.vae.parameters())
            frozen = [weights for weights in everything if not weights.requires_grad]
            self._originals = [(weights, weights.data) for weights in frozen]
        for layer in self.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d) and not layer.weight.requires_grad:
                layer.to(dtype=dtype)
        self.eval()  # no dropout: a step depends on its seed alone
        move_to_device(family, device, savings)
        self.objective.to(device)
        nn.Module.to(family.vae, device, family.vae_dtype(dtype))
        text_learns = any(weights.requires_grad for weights in self.encoders.parameters())
        if family.has_costly_encoders and not text_learns:
            self.prompt_cache = PromptCache(family, device)
            self.encoders = nn.ModuleList()  # so that DDP does not look for them on the device

    def restore(self) -> None:
        """Back to a plain model; if `restorable`, on the CPU and with its exact frozen weights."""
        self.zero_grad()
        for weights, original in self._originals:
            weights.data = original
        if self._originals:
            self.cpu()
        for encoder in self.family.encoders:
            if isinstance(rows := encoder.get_input_embeddings(), TrainedRows):
                encoder.set_input_embeddings(rows.merged())

    def autocast(self) -> torch.autocast:
        mixed = self._dtype != torch.float32
        return torch.autocast(self._device.type, self._dtype if mixed else None, enabled=mixed)

    def encode(self, input_ids: Tensor) -> Text:
        """The prompts' states. They need a gradient only where some text weights learn."""
        with self.autocast():
            if self.prompt_cache:
                return self.prompt_cache.encode(input_ids)
            return self.family.encode_ids(input_ids, unconditional=True)

    def predict(self, inputs: StepInputs) -> Tensor:
        """The denoiser's output for the noisy latents and the prompts, in float32."""
        noisy_latents, text = inputs.noisy_latents, self.encode(inputs.input_ids)
        with self.autocast():
            output = self.family.predict(noisy_latents, inputs.timesteps, text, inputs.time_ids)
        return output.float()

    def forward(self, inputs: StepInputs) -> Tensor:
        return self.objective.loss(self, inputs)
