"""Checkpoints of the published models' exact shapes, with random weights."""

import sys
from pathlib import Path

import torch
from diffusers import (
    AutoencoderKL,
    DDIMScheduler,
    FluxTransformer2DModel,
    SD3Transformer2DModel,
    StableDiffusionPipeline,
    StableDiffusionXLPipeline,
    UNet2DConditionModel,
)
from transformers import (
    CLIPTextConfig,
    CLIPTextModel,
    CLIPTextModelWithProjection,
    T5Config,
    T5EncoderModel,
)

from icd_pipeline.erasure.models.clip_tokenizer import clip_tokenizer

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from support import tiny_models

PUBLISHED_SIZES = {
    "sd15": 859_520_964,
    "sdxl": 2_567_463_684,
    "sd3": 2_028_328_000,
    "flux": 11_901_408_320,
}
VAE_WIDTHS = (128, 256, 512, 512)
UNETS = {
    "sd15": {"sample_size": 64, "cross_attention_dim": 768},  # the class's defaults do the rest
    "sdxl": {
        "sample_size": 128,
        "block_out_channels": (320, 640, 1280),
        "down_block_types": ("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
        "up_block_types": ("CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
        "transformer_layers_per_block": (1, 2, 10),
        "attention_head_dim": (5, 10, 20),
        "cross_attention_dim": 2048,
        "use_linear_projection": True,
        "addition_embed_type": "text_time",
        "addition_time_embed_dim": 256,
        "projection_class_embeddings_input_dim": 2816,
    },
}


def text_config(width, layers, activation):
    return CLIPTextConfig(
        hidden_size=width,
        projection_dim=width,
        intermediate_size=4 * width,
        num_hidden_layers=layers,
        num_attention_heads=max(1, width // 64),
        hidden_act=activation,
    )


def unet_pipeline(family, tiny):
    """`tiny` keeps the classes and shrinks everything, for a rehearsal."""
    unet, vae_widths = dict(UNETS[family]), VAE_WIDTHS
    first, second = text_config(768, 12, "quick_gelu"), text_config(1280, 32, "gelu")
    if tiny:
        vae_widths, first, second = (32,) * 4, text_config(8, 2, "gelu"), text_config(8, 2, "gelu")
        unet |= {
            "sample_size": 4,
            "block_out_channels": (32, 32),
            "down_block_types": ("DownBlock2D", "CrossAttnDownBlock2D"),
            "up_block_types": ("CrossAttnUpBlock2D", "UpBlock2D"),
            "layers_per_block": 1,
            "transformer_layers_per_block": 1,
            "attention_head_dim": 2,
            "cross_attention_dim": 16 if family == "sdxl" else 8,
            "projection_class_embeddings_input_dim": 6 * 256 + 8,
        }
    parts = {
        "unet": UNet2DConditionModel(**unet),
        "vae": AutoencoderKL(
            block_out_channels=vae_widths,
            down_block_types=("DownEncoderBlock2D",) * 4,
            up_block_types=("UpDecoderBlock2D",) * 4,
            layers_per_block=2,
        ),
        "text_encoder": CLIPTextModel(first),
        "tokenizer": clip_tokenizer(),
        "scheduler": DDIMScheduler(
            beta_start=0.00085,
            beta_end=0.012,
            beta_schedule="scaled_linear",
            clip_sample=False,
            steps_offset=1,
        ),
    }
    assert tiny or parts["unet"].num_parameters() == PUBLISHED_SIZES[family]
    if family == "sdxl":
        return StableDiffusionXLPipeline(
            **parts,
            text_encoder_2=CLIPTextModelWithProjection(second),
            tokenizer_2=clip_tokenizer(),
        )
    return StableDiffusionPipeline(
        **parts, safety_checker=None, feature_extractor=None, requires_safety_checker=False
    )


def transformer_pipeline(family, tiny):
    """The tests' tiny pipeline, with networks of full size in place of its own."""
    with torch.device("cpu"):
        small = tiny_models.pipeline(family)
    if tiny:
        return small
    sizes = {"d_model": 4096, "d_ff": 10240, "num_layers": 24, "num_heads": 64}
    t5 = T5EncoderModel(T5Config(**sizes, feed_forward_proj="gated-gelu"))
    clip = text_config(768, 12, "quick_gelu")
    if family == "flux":
        parts = {
            "transformer": FluxTransformer2DModel(guidance_embeds=True),
            "text_encoder": CLIPTextModel(clip),
            "text_encoder_2": t5,
        }
    else:
        sizes = {"num_layers": 24, "num_attention_heads": 24, "caption_projection_dim": 1536}
        parts = {
            "transformer": SD3Transformer2DModel(**sizes, pos_embed_max_size=192),
            "text_encoder": CLIPTextModelWithProjection(clip),
            "text_encoder_2": CLIPTextModelWithProjection(text_config(1280, 32, "gelu")),
            "text_encoder_3": t5,
        }
    assert parts["transformer"].num_parameters() == PUBLISHED_SIZES[family]
    vae = dict(
        small.vae.config, block_out_channels=VAE_WIDTHS, layers_per_block=2, norm_num_groups=32
    )
    return type(small)(**small.components | parts | {"vae": AutoencoderKL.from_config(vae)})


def write_checkpoint(family, folder, device, tiny):
    torch.manual_seed(0)
    make = unet_pipeline if family in UNETS else transformer_pipeline
    with torch.device(device):  # a CPU takes a minute to draw SDXL's weights
        made = make(family, tiny)
    dtype = torch.float16 if family in UNETS else torch.bfloat16
    made.to(dtype, silence_dtype_warnings=True).save_pretrained(folder)
    return folder
