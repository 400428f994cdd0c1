"""Qwen-Image: a chat model as its text encoder, and a video autoencoder given a single frame."""

from collections.abc import Sequence

from diffusers import QwenImagePipeline
from torch import Tensor

from icd_pipeline.erasure.models.family import Snippets, Text
from icd_pipeline.erasure.models.flow_transformer import PATCH, FlowTransformer, pack, unpack
from icd_pipeline.errors import IcdError

PROMPT_LENGTH = 512  # after the chat's opening, whose states are dropped


class QwenImage(FlowTransformer):
    title = "Qwen-Image"
    pipeline_class = QwenImagePipeline
    embedding_keys = ("qwen25_7b",)
    guidance = 4.0
    snippets = Snippets(guidance_option="true_cfg_scale", guides_only_with_negative=True)

    def check(self, name: str) -> None:
        super().check(name)
        if self.denoiser.config.guidance_embeds:
            raise IcdError(f"{name} is distilled to need no guidance, which is not supported")

    @property
    def latent_channels(self) -> int:
        return self.vae.config.z_dim

    @property
    def prompt_lengths(self) -> list[int]:
        return [self.pipeline.prompt_template_encode_start_idx + PROMPT_LENGTH]

    @property
    def prompt_template(self) -> str:
        return self.pipeline.prompt_template_encode

    def encode_text(self, ids: Sequence[Tensor], unconditional: bool = False) -> Text:
        # A token sees only those before it, so the padding at the end needs no mask here.
        states = self.encoders[0].model.language_model(ids[0], use_cache=False).last_hidden_state
        is_word = ids[0] != self.tokenizers[0].pad_token_id
        before_padding = is_word.flip(1).cumsum(1).flip(1) > 0
        return {"states": states[:, -PROMPT_LENGTH:], "mask": before_padding[:, -PROMPT_LENGTH:]}

    def predict(self, latents: Tensor, timesteps: Tensor, text: Text, time_ids: Tensor) -> Tensor:
        frame = 1, latents.shape[2] // PATCH, latents.shape[3] // PATCH
        patches = self.denoiser(
            hidden_states=pack(latents),
            timestep=timesteps.expand(len(latents)) / 1000,
            encoder_hidden_states=text["states"],
            encoder_hidden_states_mask=text["mask"],
            img_shapes=[[frame]] * len(latents),
            return_dict=False,
        )[0]
        return unpack(patches, latents)

    def guide(self, avoided: Tensor, wanted: Tensor, scales: Tensor) -> Tensor:
        """Guidance turns each patch's prediction, and keeps its length."""
        guided = pack(super().guide(avoided, wanted, scales))
        ratio = pack(wanted).norm(dim=-1, keepdim=True) / guided.norm(dim=-1, keepdim=True)
        return unpack(guided * ratio, wanted)

    def encode_images(self, images: Tensor) -> Tensor:
        return super().encode_images(images[:, :, None])[:, :, 0]

    def decode(self, latents: Tensor) -> Tensor:
        return super().decode(latents[:, :, None])[:, :, 0]

    def normalise(self, latents: Tensor) -> Tensor:
        mean, deviation = self._statistics(latents)
        return (latents - mean) / deviation

    def denormalise(self, latents: Tensor) -> Tensor:
        mean, deviation = self._statistics(latents)
        return latents * deviation + mean

    def _statistics(self, like: Tensor) -> tuple[Tensor, ...]:
        """Each channel's mean and deviation, for latents with or without an axis of frames."""
        both = like.new_tensor([self.vae.config.latents_mean, self.vae.config.latents_std])
        return both.view(2, -1, *[1] * (like.ndim - 2)).unbind()
