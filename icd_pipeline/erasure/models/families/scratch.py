"""A small model that starts from nothing and denoises pixels.

It is a stock Stable Diffusion pipeline whose autoencoder passes pixels through unchanged, so
diffusers loads it like any other.
"""

import json
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import torch
from diffusers import (
    AutoencoderTiny,
    DDIMScheduler,
    DPMSolverMultistepScheduler,
    UNet2DConditionModel,
)
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import CLIPTextConfig, CLIPTextModel

from icd_pipeline.erasure.models.clip_tokenizer import clip_tokenizer
from icd_pipeline.erasure.models.families.stable_diffusion import StableDiffusion
from icd_pipeline.erasure.models.family import Text
from icd_pipeline.erasure.models.noise import Diffusion, FlowMatching, NoiseProcess
from icd_pipeline.erasure.models.settings import SCRATCH, ScratchSettings
from icd_pipeline.erasure.models.text_tower import load_text_tower
from icd_pipeline.errors import IcdError
from icd_pipeline.recipe import Recipe
from icd_pipeline.system.devices import Precision, choose_dtype, has_fast_bf16

LOWEST_SIDE = 8
HIGHEST_DETAIL_WEIGHT = 20
# The tiny decoder starts with a tanh, which is linear for latents scaled down by this much.
HEADROOM = 100.0
TOWER_WIDTH = 256  # from here on, the text encoder costs more than the UNet


class Scratch(StableDiffusion):
    title = "a small pixel-space model"
    published = False
    moments = 1
    learning_rates: ClassVar = {"all": 2e-3, "unet": 5e-4, "cross_attention": 2e-3, "lora": 2e-3}
    sampling_steps = 20
    guidance = 3.0

    @classmethod
    def create(cls, name: str, recipe: Recipe, device: torch.device) -> Self | None:
        if name != SCRATCH:
            return None
        if (recipe.train.resolution or 0) % 8:
            raise IcdError("train.resolution must be a multiple of 8 for --model scratch")
        largest = 32 if device.type == "cpu" else 64
        side = recipe.train.resolution or min(recipe.size, largest) // 8 * 8
        settings, tokenizer = recipe.train.scratch, clip_tokenizer()
        tokenizer.model_max_length = settings.prompt_length
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(recipe.seed)
            vae, encoder = _pass_through(), _text_encoder(settings, tokenizer)
            pipeline = cls.pipeline_class(
                vae=vae,
                text_encoder=encoder,
                tokenizer=tokenizer,
                unet=_unet(settings, side, encoder.config.hidden_size),
                scheduler=_scheduler(settings),
                safety_checker=None,
                feature_extractor=None,
                requires_safety_checker=False,
            )
        return cls(pipeline, pretrained=False)

    @classmethod
    def matches_pipeline(cls, pipeline: Any) -> bool:
        return (
            type(pipeline) is cls.pipeline_class
            and isinstance(pipeline.vae, AutoencoderTiny)
            and pipeline.vae.config.scaling_factor == HEADROOM
        )

    @classmethod
    def matches_checkpoint(cls, tensor_names: object) -> bool:
        return False

    @cached_property
    def noise_process(self) -> NoiseProcess:
        scheduler = self.pipeline.scheduler
        is_flow = scheduler.config.get("use_flow_sigmas")
        return FlowMatching(scheduler) if is_flow else Diffusion(scheduler)

    @property
    def has_costly_encoders(self) -> bool:
        return self.encoders[0].config.hidden_size >= TOWER_WIDTH

    def default_steps_and_batch(self, trainable: str, device: torch.device) -> tuple[int, int]:
        from_nothing, batch_size = (1000, 32) if device.type == "cpu" else (3000, 256)
        steps = {"all": from_nothing, "embeddings": 800}.get(self._as_whole(trainable), 400)
        return steps, batch_size

    def default_learning_rate(self, trainable: str) -> float:
        return super().default_learning_rate(self._as_whole(trainable))

    def _as_whole(self, trainable: str) -> str:
        """Beside a frozen text tower, a new model's UNet is all that there is to train."""
        return "all" if trainable == "unet" and not self.pretrained else trainable

    def training_dtype(self, precision: Precision, device: torch.device) -> torch.dtype:
        prefers_bf16 = precision == "auto" and has_fast_bf16(device)  # on a CPU too
        return torch.bfloat16 if prefers_bf16 else choose_dtype(precision, device)

    def vae_dtype(self, dtype: torch.dtype) -> torch.dtype:
        return torch.float32  # it never runs, and cached pixels are stored in its precision

    def attention_kernel(self, device: torch.device) -> AbstractContextManager[object]:
        """On a CPU, the fused kernel's backward pass would take 40% of the step."""
        return sdpa_kernel(SDPBackend.MATH) if device.type == "cpu" else nullcontext()

    def timestep_weights(self, timesteps: Tensor) -> Tensor | float:
        """The error in v, up to a limit; or the steps that draw the detail would hardly count."""
        if self.noise_process.prediction_type != "sample":
            return 1.0
        _, noise_scale = self.noise_process.scales(timesteps)
        return noise_scale.pow(-2).clamp(max=HIGHEST_DETAIL_WEIGHT)

    def encode_text(self, ids: Sequence[Tensor], unconditional: bool = False) -> Text:
        if not self.has_costly_encoders:
            return super().encode_text(ids, unconditional)
        distinct, positions = ids[0].unique(dim=0, return_inverse=True)
        return {"states": super().encode_text([distinct])["states"][positions]}

    def save(self, folder: Path) -> None:
        super().save(folder)
        # The autoencoder writes a field that it then warns about on loading.
        path = folder / "vae" / "config.json"
        config = json.loads(path.read_bytes())
        config.pop("block_out_channels", None)
        path.write_text(json.dumps(config, indent=2))

    def checkpoint_tensors(self) -> dict[str, Tensor]:
        return {}

    def encode_images(self, images: Tensor) -> Tensor:
        return images

    def sample_latents(self, moments: Tensor, noise: Tensor) -> Tensor:
        return moments.float()

    def decode(self, latents: Tensor) -> Tensor:
        return latents


def _scheduler(settings: ScratchSettings) -> Any:
    """A velocity holds the noise, which a compact model's few channels pass on as speckle."""
    if settings.flow:
        # Of the first order it is Euler's method, in a class that this pipeline accepts.
        return DPMSolverMultistepScheduler(
            use_flow_sigmas=True,
            solver_order=1,
            prediction_type="sample" if settings.compact else "flow_prediction",
            steps_offset=1,
        )
    # Predicting v on a cosine schedule gets the colours right early in training.
    return DDIMScheduler(
        beta_schedule="squaredcos_cap_v2",
        prediction_type="sample" if settings.compact else "v_prediction",
        timestep_spacing="trailing",
        clip_sample=False,
        steps_offset=1,
    )


def _text_encoder(settings: ScratchSettings, tokenizer: Any) -> CLIPTextModel:
    if settings.text_tower:
        return load_text_tower(settings.text_tower, tokenizer)
    config = CLIPTextConfig(
        vocab_size=len(tokenizer),
        hidden_size=settings.text_width,
        intermediate_size=2 * settings.text_width,
        num_hidden_layers=settings.text_layers,
        num_attention_heads=settings.text_width // 16,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    encoder = CLIPTextModel(config)
    # Words start as loud as location tokens, and are not drowned by the first layer's output.
    nn.init.normal_(encoder.get_input_embeddings().weight, std=0.5)
    return encoder


class Level(NamedTuple):
    width: int
    layers: int
    attends_down: bool
    attends_up: bool


def _levels(settings: ScratchSettings, side: int) -> list[Level]:
    count, width, layers = (
        max(2, (side // LOWEST_SIDE).bit_length()),
        settings.width,
        settings.layers,
    )
    if settings.compact:  # its one attention is the middle block's
        carrying = [Level(width, 0, False, False)] * (count - 1)
        return [*carrying, Level(4 * width, layers, False, False)]
    if settings.thin:  # the upper levels only carry the detail; one more below makes up for them
        lowest = [Level(2 * width, layers, True, False), Level(4 * width, layers, False, True)]
        return [Level(width, 0, False, False)] * (count - 1) + lowest
    # Attention starts at a quarter of the side: above that it would cost more than all the rest.
    attends = [level >= min(2, count - 1) for level in range(count)]
    return [Level(width * min(2**level, 4), layers, on, on) for level, on in enumerate(attends)]


def _unet(settings: ScratchSettings, side: int, text_width: int) -> nn.Module:
    levels = _levels(settings, side)
    # As in SDXL, the pooled prompt joins the timestep, and so reaches every block.
    pooling = {"addition_embed_type": "text", "addition_embed_type_num_heads": 4}
    unet = UNet2DConditionModel(
        sample_size=side,
        in_channels=3,
        out_channels=3,
        block_out_channels=[level.width for level in levels],
        down_block_types=["CrossAttn" * level.attends_down + "DownBlock2D" for level in levels],
        up_block_types=["CrossAttn" * level.attends_up + "UpBlock2D" for level in levels[::-1]],
        layers_per_block=[level.layers for level in levels],
        cross_attention_dim=text_width,
        attention_head_dim=max(1, settings.width // 8),  # diffusers' name for the head count
        norm_num_groups=4 if settings.thin or settings.compact else 8,
        use_linear_projection=True,
        resnet_time_scale_shift="scale_shift",
        **(pooling if settings.compact else {}),
    )
    for name, weights in unet.named_parameters():
        if ".conv2." in name or name.startswith("conv_out."):
            nn.init.zeros_(weights)  # each block starts as the identity, which learns faster
    return unet


@torch.no_grad()
def _pass_through() -> nn.Module:
    vae = AutoencoderTiny(
        encoder_block_out_channels=(3,),
        decoder_block_out_channels=(3,),
        num_encoder_blocks=(0,),
        num_decoder_blocks=(0,),
        latent_channels=3,
        scaling_factor=HEADROOM,
    )
    # Inside, it keeps pixels in [0, 1]; latents are pixels in [-1, 1] over HEADROOM.
    lines = [(1, 0), (2 / HEADROOM, -1 / HEADROOM), (HEADROOM / 2, 0.5), (1, 0)]
    convolutions = [layer for layer in vae.modules() if isinstance(layer, nn.Conv2d)]
    for layer, (slope, offset) in zip(convolutions, lines, strict=True):
        assert layer.bias is not None
        nn.init.dirac_(layer.weight).mul_(slope)
        layer.bias.fill_(offset)
    return vae
