"""SDXL: two text encoders, a pooled prompt, and conditioning on the image's size and crop."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from diffusers import AutoencoderKL, StableDiffusionXLPipeline
from torch import Tensor

from icd_pipeline.core.geometry import Size, View
from icd_pipeline.erasure.models import checkpoint_names
from icd_pipeline.erasure.models.family import Family, Snippets, Text


class StableDiffusionXL(Family):
    title = "Stable Diffusion XL"
    pipeline_class = StableDiffusionXLPipeline
    embedding_keys = ("clip_l", "clip_g")
    encoder_suffixes = ("", "_2")
    guidance = 5.0
    snippets = Snippets(
        after_window="text, empty, pooled, empty_pooled = pipe.encode_prompt(prompt)\n"
        'tensors["prompt_embeds"] = torch.cat([empty, text])\n'
        'tensors["add_text_embeds"] = torch.cat([empty_pooled, pooled])',
        after_tokens="# Old checkpoints pool at the highest token id: now a location token's.\n"
        "pipe.text_encoder_2.text_model.eos_token_id = pipe.tokenizer_2.eos_token_id",
    )

    @classmethod
    def matches_pipeline(cls, pipeline: Any) -> bool:
        return (
            super().matches_pipeline(pipeline)
            and pipeline.text_encoder is not None  # the refiner has none
            and isinstance(pipeline.vae, AutoencoderKL)
        )

    @classmethod
    def matches_checkpoint(cls, tensor_names: Collection[str]) -> bool:
        return any(name.startswith("conditioner.embedders.1.model.") for name in tensor_names)

    def checkpoint_tensors(self) -> dict[str, Tensor]:
        first, second = zip(self.encoders, self.tokenizers, strict=True)
        return (
            checkpoint_names.unet_and_vae(self.pipeline)
            | checkpoint_names.clip(*first, "conditioner.embedders.0.transformer.")
            | checkpoint_names.open_clip(*second, "conditioner.embedders.1.model.")
        )

    def encode_text(self, ids: Sequence[Tensor], unconditional: bool = False) -> Text:
        first, second = (
            encoder(input_ids, output_hidden_states=True)
            for encoder, input_ids in zip(self.encoders, ids, strict=True)
        )
        states = torch.cat([first.hidden_states[-2], second.hidden_states[-2]], dim=-1)
        pooled = second.text_embeds
        if unconditional and self.pipeline.config.force_zeros_for_empty_prompt:
            tokenizer = self.tokenizers[0]
            # Both places: a tokenizer may spell an unknown first letter as its end token.
            said = (ids[0][:, 1] != tokenizer.eos_token_id) | (
                ids[0][:, 2:] != tokenizer.pad_token_id
            ).any(dim=1)
            states, pooled = states * said[:, None, None], pooled * said[:, None]
        return {"states": states, "pooled": pooled}

    def time_ids(self, image: Size, view: View) -> list[float]:
        """The source's size, the crop's corner after scaling, and the view's size; y first."""
        left, top, right, _ = view.window
        zoom = view.size[0] / (right - left)
        corner = round(top * zoom), round((image[0] - right if view.flip else left) * zoom)
        return [image[1], image[0], *corner, view.size[1], view.size[0]]

    def predict(self, noisy: Tensor, timesteps: Tensor, text: Text, time_ids: Tensor) -> Tensor:
        added = {"text_embeds": text["pooled"], "time_ids": time_ids}
        return self.denoiser(
            noisy, timesteps, text["states"], added_cond_kwargs=added, return_dict=False
        )[0]

    def normalise(self, latents: Tensor) -> Tensor:
        mean, deviation = self._statistics(latents)
        return super().normalise(latents - mean) / deviation

    def denormalise(self, latents: Tensor) -> Tensor:
        mean, deviation = self._statistics(latents)
        return super().denormalise(latents * deviation) + mean

    def _statistics(self, like: Tensor) -> tuple[Tensor | float, Tensor | float]:
        """Some of SDXL's descendants standardise each latent channel."""
        config = self.vae.config
        if config.latents_mean is None or config.latents_std is None:
            return 0.0, 1.0
        mean, deviation = like.new_tensor([config.latents_mean, config.latents_std])
        return mean[:, None, None], deviation[:, None, None]
