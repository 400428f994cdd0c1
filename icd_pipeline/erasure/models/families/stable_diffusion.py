"""Stable Diffusion 1.x and 2.x. That 2.x may predict v is in its scheduler's configuration."""

from collections.abc import Collection
from typing import Any

from diffusers import AutoencoderKL, StableDiffusionPipeline
from torch import Tensor

from icd_pipeline.erasure.models import checkpoint_names
from icd_pipeline.erasure.models.family import Family, Snippets


class StableDiffusion(Family):
    title = "Stable Diffusion"
    pipeline_class = StableDiffusionPipeline
    snippets = Snippets(
        after_window="text, empty = pipe.encode_prompt(prompt, pipe.device, 1, True)\n"
        'tensors["prompt_embeds"] = torch.cat([empty, text])'
    )

    @classmethod
    def matches_pipeline(cls, pipeline: Any) -> bool:
        return super().matches_pipeline(pipeline) and isinstance(pipeline.vae, AutoencoderKL)

    @classmethod
    def matches_checkpoint(cls, tensor_names: Collection[str]) -> bool:
        # Checkpoints of 2.x name their one encoder in either of two ways.
        encoder = ("cond_stage_model.", "conditioner.embedders.0.model.")
        return any(name.startswith(encoder) for name in tensor_names)

    def checkpoint_tensors(self) -> dict[str, Tensor]:
        (encoder,), (tokenizer,) = self.encoders, self.tokenizers
        if self.denoiser.config.use_linear_projection:  # 2.x
            text = checkpoint_names.open_clip(encoder, tokenizer, "cond_stage_model.model.")
        else:
            text = checkpoint_names.clip(encoder, tokenizer, "cond_stage_model.transformer.")
        return checkpoint_names.unet_and_vae(self.pipeline) | text
