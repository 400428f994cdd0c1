"""Stable Diffusion 3 and 3.5: two CLIP encoders and T5, which a checkpoint may leave out."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from diffusers import StableDiffusion3Pipeline
from torch import Tensor, nn

from icd_pipeline.core.geometry import Size
from icd_pipeline.erasure.models.family import Snippets, Text
from icd_pipeline.erasure.models.flow_transformer import FlowTransformer
from icd_pipeline.erasure.models.noise import FlowMatching, NoiseProcess

T5_LENGTH = 256


class StableDiffusion3(FlowTransformer):
    title = "Stable Diffusion 3"
    pipeline_class = StableDiffusion3Pipeline
    embedding_keys: tuple[str, ...] = ("clip_l", "clip_g", "t5xxl")
    encoder_suffixes: tuple[str, ...] = ("", "_2", "_3")
    packs_patches = False
    sampling_steps = 28
    guidance = 7.0
    snippets = Snippets(
        after_window="text, empty, pooled, empty_pooled = pipe.encode_prompt(prompt, None, None)\n"
        'tensors["prompt_embeds"] = torch.cat([empty, text])\n'
        'tensors["pooled_prompt_embeds"] = torch.cat([empty_pooled, pooled])',
        after_tokens="# These encoders pool at the highest token id: now a location token's.\n"
        "pipe.text_encoder.text_model.eos_token_id = pipe.tokenizer.eos_token_id\n"
        "pipe.text_encoder_2.text_model.eos_token_id = pipe.tokenizer_2.eos_token_id",
    )

    def __init__(self, pipeline: Any) -> None:
        if pipeline.text_encoder_3 is None:
            self.encoder_suffixes, self.embedding_keys = ("", "_2"), self.embedding_keys[:2]
            left_out = "text_encoder_3=None, tokenizer_3=None, "
            self.snippets = self.snippets._replace(left_out=left_out)
        super().__init__(pipeline)

    @property
    def prompt_lengths(self) -> list[int]:
        clip = self.pipeline.tokenizer_max_length
        return [clip, clip, T5_LENGTH][: len(self.encoders)]

    @cached_property
    def noise_process(self) -> NoiseProcess:
        return FlowMatching(self.pipeline.scheduler, logit_normal=True)

    def timestep_weights(self, timesteps: Tensor) -> Tensor:
        """diffusers' script takes the error in the clean latents, which is this much smaller."""
        _, noise_scale = self.noise_process.scales(timesteps)
        return noise_scale.square()

    def schedule_options(self, steps: int, size: Size) -> dict[str, Any]:
        return {"mu": super().schedule_options(steps, size)["mu"]}  # the scheduler's own steps

    def encode_text(self, ids: Sequence[Tensor], unconditional: bool = False) -> Text:
        clips = [self.encoders[number](ids[number], output_hidden_states=True) for number in (0, 1)]
        states = torch.cat([clip.hidden_states[-2] for clip in clips], dim=-1)
        width = self.denoiser.config.joint_attention_dim
        states = nn.functional.pad(states, (0, width - states.shape[-1]))
        if len(self.encoders) == 3:
            t5_states = self.encoders[2](ids[2]).last_hidden_state.to(states.dtype)
        else:
            t5_states = states.new_zeros(len(states), T5_LENGTH, width)
        pooled = torch.cat([clip.text_embeds for clip in clips], dim=-1)
        return {"states": torch.cat([states, t5_states], dim=1), "pooled": pooled}

    def predict(self, latents: Tensor, timesteps: Tensor, text: Text, time_ids: Tensor) -> Tensor:
        return self.denoiser(
            hidden_states=latents,
            timestep=timesteps.expand(len(latents)),
            encoder_hidden_states=text["states"],
            pooled_projections=text["pooled"],
            return_dict=False,
        )[0]
