"""Flux.1, dev and schnell. Both are distilled to need no negative prompt, and so take none."""

from collections.abc import Sequence
from typing import Any

import torch
from diffusers import FluxPipeline
from torch import Tensor

from icd_pipeline.core.geometry import Size, View
from icd_pipeline.erasure.models.family import Snippets, Text
from icd_pipeline.erasure.models.flow_transformer import PATCH, FlowTransformer, pack, unpack

T5_LENGTH = 512
SCHNELL_STEPS = 4


class Flux(FlowTransformer):
    title = "Flux.1"
    pipeline_class = FluxPipeline
    embedding_keys = ("clip_l", "t5xxl")
    encoder_suffixes = ("", "_2")
    has_negative_prompt = False
    sampling_steps = 28
    guidance = 3.5
    snippets = Snippets(
        after_tokens="# CLIP pools at the highest token id: now a location token's.\n"
        'clip = getattr(pipe.text_encoder, "text_model", pipe.text_encoder)\n'
        "clip.eos_token_id = pipe.tokenizer.eos_token_id"
    )

    def __init__(self, pipeline: Any) -> None:
        super().__init__(pipeline)
        if not self.denoiser.config.guidance_embeds:
            self.sampling_steps = SCHNELL_STEPS

    @property
    def prompt_lengths(self) -> list[int]:
        return [self.pipeline.tokenizer_max_length, T5_LENGTH]

    def encode_text(self, ids: Sequence[Tensor], unconditional: bool = False) -> Text:
        clip, t5 = self.encoders
        pooled = clip(ids[0]).pooler_output
        return {"states": t5(ids[1]).last_hidden_state.to(pooled.dtype), "pooled": pooled}

    def time_ids(self, image: Size, view: View) -> list[float]:
        """The guidance to imitate. Real images are what no guidance, a scale of 1, should give."""
        return [1.0]

    def sampling_time_ids(self, size: Size, guidance: float) -> list[float]:
        return [guidance]

    def predict(self, latents: Tensor, timesteps: Tensor, text: Text, time_ids: Tensor) -> Tensor:
        sides = (1, latents.shape[2] // PATCH, latents.shape[3] // PATCH)
        axes = [torch.arange(side, device=latents.device) for side in sides]
        places = torch.cartesian_prod(*axes).float()  # frame, row and column of each patch
        patches = self.denoiser(
            hidden_states=pack(latents),
            timestep=timesteps.expand(len(latents)) / 1000,
            guidance=time_ids[:, 0] if self.denoiser.config.guidance_embeds else None,
            encoder_hidden_states=text["states"],
            pooled_projections=text["pooled"],
            txt_ids=places.new_zeros(text["states"].shape[1], 3),
            img_ids=places,
            return_dict=False,
        )[0]
        return unpack(patches, latents)
