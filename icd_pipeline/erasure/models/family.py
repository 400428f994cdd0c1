"""What the trainer and the sampler ask of a model.

The methods here are those of a latent UNet with one CLIP encoder. A family is a subclass, in a
file of `families/`, that overrides what it does otherwise; `loading` finds it there. A
flow-matching transformer starts from `FlowTransformer` instead.
"""

import hashlib
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from icd_pipeline.core.geometry import Size, View, crop_view
from icd_pipeline.erasure.models.noise import Diffusion, NoiseProcess
from icd_pipeline.erasure.models.saving import save_pipeline
from icd_pipeline.errors import IcdError
from icd_pipeline.recipe import Recipe
from icd_pipeline.records import Pixels
from icd_pipeline.system.devices import Precision, choose_dtype

Text = dict[str, Tensor]  # encoded prompts; every tensor has the batch first
PIXELS_AT_ONCE = 4 * 512 * 512  # through the VAE


class Snippets(NamedTuple):
    """What a model card's code needs to say in this family's way."""

    after_window: str = ""  # ends the negative prompt in a step callback, if the pipeline can
    after_tokens: str = ""  # follows the loading of embeddings
    left_out: str = ""  # arguments that load a pipeline without some component
    guidance_option: str = "guidance_scale"
    guides_only_with_negative: bool = False  # so even an empty one must be passed


class Family:
    title: ClassVar[str]
    pipeline_class: ClassVar[Any]
    snippets: Snippets
    denoiser_name: ClassVar[str] = "unet"  # among the pipeline's components
    # What names each text encoder's vectors in ComfyUI's and AUTOMATIC1111's embedding files.
    embedding_keys: tuple[str, ...] = ("emb_params",)
    encoder_suffixes: tuple[str, ...] = ("",)
    # Too large to hold in float32 or to copy: a run trains a LoRA, and writes only what it trained.
    large: ClassVar[bool] = False
    has_negative_prompt: ClassVar[bool] = True
    has_cross_attention: ClassVar[bool] = True  # in layers of its own, which some methods work on
    published: ClassVar[bool] = True  # users have checkpoints of it, and ComfyUI loads them
    moments: ClassVar[int] = 2  # what `encode_images` gives for each latent channel
    lora_targets: ClassVar[tuple[str, ...]] = ("to_q", "to_k", "to_v", "to_out.0")
    text_projections: ClassVar[tuple[str, ...]] = (".attn2.to_k.", ".attn2.to_v.")
    # For each `train.trainable`. The UNet's and the LoRA's are those of diffusers' examples.
    learning_rates: ClassVar[dict[str, float]] = {
        "unet": 1e-5,
        "cross_attention": 5e-5,
        "lora": 1e-4,
    }
    sampling_steps: int = 50
    guidance: ClassVar[float] = 7.5

    def __init__(self, pipeline: Any, pretrained: bool = True) -> None:
        self.pipeline, self.pretrained = pipeline, pretrained
        self.denoiser, self.vae = getattr(pipeline, self.denoiser_name), pipeline.vae
        self.file_fingerprint: str | None = None  # `loading` gives one to a large model
        self.tokenizers = [getattr(pipeline, f"tokenizer{end}") for end in self.encoder_suffixes]
        self.encoders = [getattr(pipeline, f"text_encoder{end}") for end in self.encoder_suffixes]
        for network in (self.denoiser, self.vae, *self.encoders):
            network.requires_grad_(False).eval()

    @classmethod
    def create(cls, name: str, recipe: Recipe, device: torch.device) -> Self | None:
        """A new, untrained model, if `--model name` asks this family for one."""
        return None

    @classmethod
    def matches_pipeline(cls, pipeline: Any) -> bool:
        """Whether a loaded pipeline is of this family, as one that `create` made must be."""
        return type(pipeline) is cls.pipeline_class

    @classmethod
    def matches_checkpoint(cls, tensor_names: Collection[str]) -> bool:
        """Whether a single-file checkpoint with these tensors is of this family."""
        return False

    @classmethod
    def compute_dtype(cls, precision: Precision, device: torch.device) -> torch.dtype:
        return choose_dtype(precision, device)

    def check(self, name: str) -> None:
        """Refuse a pipeline that has the family's class, and yet works otherwise."""
        config = self.denoiser.config
        if not config.in_channels == config.out_channels == self.latent_channels:
            raise IcdError(f"{name} is not a text-to-image model: its UNet takes other inputs")
        if config.time_cond_proj_dim:
            raise IcdError(f"{name} is distilled to need no guidance, which erasure relies on")

    def require_negative_prompt(self, what: str) -> None:
        if not self.has_negative_prompt:
            raise IcdError(f"{what} does not apply to {self.title}, which takes no negative prompt")

    def require_cross_attention(self, what: str) -> None:
        if not self.has_cross_attention:
            raise IcdError(
                f"{what} does not apply to {self.title}, which has no cross-attention layers"
            )

    @property
    def latent_channels(self) -> int:
        return self.vae.config.latent_channels

    @property
    def prompt_lengths(self) -> list[int]:
        """How many tokens each text encoder is given."""
        limits = [tokenizer.model_max_length for tokenizer in self.tokenizers]
        limits += [encoder.config.max_position_embeddings for encoder in self.encoders]
        return [min(limits)] * len(self.encoders)

    @property
    def has_costly_encoders(self) -> bool:
        """Whether training should keep each prompt's states, as long as no text weight learns."""
        return self.large

    @property
    def prompt_template(self) -> str:
        """The text that is tokenized, with {} for the prompt."""
        return "{}"

    @property
    def scale(self) -> int:
        """Pixels along one side of a latent."""
        return self.pipeline.vae_scale_factor

    @property
    def side_multiple(self) -> int:
        """Every image side must be a multiple of this."""
        return self.scale

    @property
    def size_multiple(self) -> int:
        """The denoiser halves image sides that are multiples of this with no remainder."""
        return self.scale * 2**self.denoiser.num_upsamplers

    @property
    def native_size(self) -> Size:
        side = self.denoiser.config.sample_size or 64
        height, width = (side, side) if isinstance(side, int) else side
        return width * self.scale, height * self.scale

    def latent_shape(self, size: Size) -> tuple[int, int, int]:
        """Channels, height and width, for an image of `size`."""
        return self.latent_channels, size[1] // self.scale, size[0] // self.scale

    @cached_property
    def noise_process(self) -> NoiseProcess:
        return Diffusion(self.pipeline.scheduler)

    def schedule_options(self, steps: int, size: Size) -> dict[str, Any]:
        """What the stock pipeline passes to its scheduler's `set_timesteps`."""
        return {}

    def guide(self, avoided: Tensor, wanted: Tensor, scales: Tensor) -> Tensor:
        """Classifier-free guidance, from the predictions for the negative prompt and the prompt."""
        return avoided + scales * (wanted - avoided)

    def default_steps_and_batch(self, trainable: str, device: torch.device) -> tuple[int, int]:
        return (100, 4) if device.type == "cpu" else (2000, 16)  # a CPU can only rehearse

    def default_learning_rate(self, trainable: str) -> float:
        if trainable != "embeddings" and trainable not in self.learning_rates:
            if trainable == "all":
                raise IcdError("train.trainable=all is for --model scratch only")
            known = " or ".join(self.learning_rates)
            raise IcdError(f"train.trainable for {self.title} is {known}, not {trainable}")
        return self.learning_rates.get(trainable, 0)

    def training_dtype(self, precision: Precision, device: torch.device) -> torch.dtype:
        return self.compute_dtype(precision, device)

    def attention_kernel(self, device: torch.device) -> AbstractContextManager[object]:
        """The context in which a training step's forward and backward passes run."""
        return nullcontext()

    def timestep_weights(self, timesteps: Tensor) -> Tensor | float:
        """The factor on each image's squared error."""
        return 1.0

    def encode_ids(self, ids: Tensor, unconditional: bool = False) -> Text:
        """`encode_text` for batch × tokenizers × tokens, as `Prompter.ids` gives them."""
        lengths = enumerate(self.prompt_lengths)
        batches = [ids[:, number, :length].contiguous() for number, length in lengths]
        return self.encode_text(batches, unconditional)

    def encode_text(self, ids: Sequence[Tensor], unconditional: bool = False) -> Text:
        """`ids` has a batch for each tokenizer. `unconditional`: "" stands for no prompt."""
        return {"states": self.encoders[0](ids[0]).last_hidden_state}

    def time_ids(self, image: Size, view: View) -> list[float]:
        """What the denoiser is told beside the timestep, such as the image's size and crop."""
        return []

    def sampling_time_ids(self, size: Size, guidance: float) -> list[float]:
        return self.time_ids(size, crop_view(size, size))

    def predict(self, latents: Tensor, timesteps: Tensor, text: Text, time_ids: Tensor) -> Tensor:
        """The denoiser's output. `timesteps` has one for each image, or one for all."""
        return self.denoiser(latents, timesteps, text["states"], return_dict=False)[0]

    def encode_images(self, images: Tensor) -> Tensor:
        """From pixels in [-1, 1], the latents' means and then log variances, as channels."""
        return self.vae.encode(images.to(self.vae.dtype)).latent_dist.parameters

    @torch.no_grad()
    def encode_pixels(self, pixels: Tensor) -> Tensor:
        """`encode_images` for uint8, batch × height × width × 3, a few images at a time."""
        at_once = max(1, PIXELS_AT_ONCE // (pixels.shape[1] * pixels.shape[2]))
        parts = pixels.permute(0, 3, 1, 2).contiguous().split(at_once)
        return torch.cat([self.encode_images(part / 127.5 - 1) for part in parts])

    def sample_latents(self, moments: Tensor, noise: Tensor) -> Tensor:
        """Normalised latents from the VAE's posterior, given standard normal `noise`."""
        mean, log_variance = moments.float().chunk(2, dim=1)
        return self.normalise(mean + (log_variance.clamp(-30, 20) / 2).exp() * noise)

    def normalise(self, latents: Tensor) -> Tensor:
        return latents * self.vae.config.scaling_factor

    def denormalise(self, latents: Tensor) -> Tensor:
        return latents / self.vae.config.scaling_factor

    def decode(self, latents: Tensor) -> Tensor:
        """From normalised latents, pixels in [-1, 1]."""
        # One at a time: a batch of large images takes more memory here than the denoiser.
        singles = self.denormalise(latents).to(self.vae.dtype).split(1)
        return torch.cat([self.vae.decode(single).sample for single in singles])

    def vae_dtype(self, dtype: torch.dtype) -> torch.dtype:
        """The VAE's precision beside a denoiser in `dtype`."""
        overflows = dtype == torch.float16 and self.vae.config.force_upcast
        return torch.float32 if overflows else dtype

    @property
    def has_safety_checker(self) -> bool:
        return getattr(self.pipeline, "safety_checker", None) is not None

    def screen(self, images: list[Pixels]) -> list[Pixels | None]:
        """The images, with None for each that the safety checker objects to."""
        levels = torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 127.5 - 1
        _, flags = self.pipeline.run_safety_checker(levels, self.denoiser.device, torch.float32)
        return [None if flag else image for image, flag in zip(images, flags, strict=True)]

    def save(self, folder: Path) -> None:
        save_pipeline(self.pipeline, folder)

    def checkpoint_tensors(self) -> dict[str, Tensor]:
        """The model as the one file that AUTOMATIC1111 and ComfyUI load; empty if there is none."""
        return {}

    def fingerprint(self) -> str:
        return self.file_fingerprint or fingerprint(self.denoiser, self.vae, *self.encoders)


def fingerprint(*networks: nn.Module, signs_only: bool = False) -> str:
    """Tells weights apart by up to a thousand values of each tensor, which takes no time.

    Their signs are the same in every precision that they may be loaded in.
    """
    digest = hashlib.blake2b(digest_size=12)
    for network in networks:
        for weights in network.parameters():
            values = weights.detach().flatten()
            values = values[:: len(values) // 1000 + 1].float().cpu()
            digest.update((values.signbit() if signs_only else values).numpy().tobytes())
    return digest.hexdigest()
