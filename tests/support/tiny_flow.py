"""Flow-matching pipelines with the real classes and settings, at a tiny width and depth."""

import string

import diffusers
import transformers
from tokenizers.pre_tokenizers import ByteLevel

from support import tiny_models

T5_WIDTH = 32
SIZE = {"train.resolution": 32, "generate.width": 32, "generate.height": 32}
# What is made small. Given a real model's folder, all else is read from it.
SMALL_VAE = {"block_out_channels": [4, 4, 4, 4], "layers_per_block": 1, "norm_num_groups": 2}
SMALL_T5 = {"d_model": T5_WIDTH, "d_ff": 16, "d_kv": 4, "num_heads": 2, "num_layers": 1}
SMALL_CLIP = {"hidden_size": 8, "projection_dim": 8, "intermediate_size": 8}
SMALL_CLIP |= {"num_attention_heads": 2, "num_hidden_layers": 2}
SMALL_TRANSFORMER = {"num_layers": 2, "num_attention_heads": 2, "attention_head_dim": 8}
SMALL_TRANSFORMER |= {"joint_attention_dim": T5_WIDTH}


def pipeline(family, real=None):
    """`real` is a folder with a published model's configurations and tokenizers."""
    pipe = _qwen() if family == "qwen" else _flux(real) if family == "flux" else _sd3(family, real)
    for name, values in pipe.transformer.named_parameters():
        if "add_v_proj" in name or "text_embedder" in name:
            values.data *= 4  # so that the prompt shows plainly in the image
    return pipe


def _made(kind, real, name, made_up, small):
    config = kind.load_config(real / name) if real else made_up
    return kind.from_config(config | small)


def _vae(real, scale, shift):
    made_up = {
        "down_block_types": ["DownEncoderBlock2D"] * 4,
        "up_block_types": ["UpDecoderBlock2D"] * 4,
        "latent_channels": 16,
        "scaling_factor": scale,
        "shift_factor": shift,
        "use_quant_conv": False,
        "use_post_quant_conv": False,
    }
    return _made(diffusers.AutoencoderKL, real, "vae", made_up, SMALL_VAE)


def _scheduler(real, **made_up):
    return _made(diffusers.FlowMatchEulerDiscreteScheduler, real, "scheduler", made_up, {})


def _clip(kind, real, suffix, **options):
    if real:
        tokenizer = transformers.CLIPTokenizer.from_pretrained(real / f"tokenizer{suffix}")
        config = kind.config_class.from_pretrained(real / f"text_encoder{suffix}", **SMALL_CLIP)
    else:
        tokenizer = tiny_models.tokenizer(real=False, **options)
        ids = {"bos_token_id": 0, "eos_token_id": 2, "pad_token_id": 1}  # as wrong as the real
        config = kind.config_class(vocab_size=len(tokenizer), **ids, **SMALL_CLIP)
    return {f"tokenizer{suffix}": tokenizer, f"text_encoder{suffix}": kind(config).float()}


def _t5(real, suffix):
    if real:
        tokenizer = transformers.T5Tokenizer.from_pretrained(real / f"tokenizer{suffix}")
        config = transformers.T5Config.from_pretrained(real / f"text_encoder{suffix}", **SMALL_T5)
    else:
        pieces = ["<pad>", "</s>", "<unk>", "▁", *string.ascii_letters, *string.digits, *",."]
        tokenizer = transformers.T5Tokenizer(vocab=[(piece, -1.0) for piece in pieces], extra_ids=0)
        config = transformers.T5Config(
            vocab_size=len(tokenizer) + 28, feed_forward_proj="gated-gelu", **SMALL_T5
        )
    encoder = transformers.T5EncoderModel(config).float()
    return {f"tokenizer{suffix}": tokenizer, f"text_encoder{suffix}": encoder}


def _sd3(family, real):
    small = SMALL_TRANSFORMER | {"caption_projection_dim": 16, "pooled_projection_dim": 16}
    if family == "sd35":
        small |= {"qk_norm": "rms_norm", "dual_attention_layers": [0]}
    made_up = {"sample_size": 4, "pos_embed_max_size": 16}
    clip = transformers.CLIPTextModelWithProjection
    return diffusers.StableDiffusion3Pipeline(
        transformer=_made(diffusers.SD3Transformer2DModel, real, "transformer", made_up, small),
        scheduler=_scheduler(real, shift=3.0),
        vae=_vae(real, 1.5305, 0.0609),
        **_clip(clip, real, ""),
        **_clip(clip, real, "_2", pad_token="!"),
        **_t5(real, "_3"),
    )


def _flux(real):
    small = SMALL_TRANSFORMER | {"num_single_layers": 1, "pooled_projection_dim": 8}
    small["axes_dims_rope"] = [2, 2, 4]
    made_up = {"guidance_embeds": True}
    return diffusers.FluxPipeline(
        transformer=_made(diffusers.FluxTransformer2DModel, real, "transformer", made_up, small),
        scheduler=_scheduler(real, shift=3.0, use_dynamic_shifting=True),
        vae=_vae(real, 0.3611, 0.1159),
        **_clip(transformers.CLIPTextModel, real, ""),
        **_t5(real, "_2"),
    )


def qwen_tokenizer():
    """It spells byte by byte."""
    vocabulary = {letter: number for number, letter in enumerate(sorted(ByteLevel.alphabet()))}
    tokenizer = transformers.Qwen2Tokenizer(vocab=vocabulary, merges=[])
    tokenizer.add_tokens(["<|im_start|>", "<|im_end|>"], special_tokens=True)
    return tokenizer


def qwen_encoder(**text):
    vision = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 2}
    text |= {"bos_token_id": None, "eos_token_id": None}
    config = transformers.Qwen2_5_VLConfig(
        text_config=text, vision_config=vision | {"out_hidden_size": 8}
    )
    return transformers.Qwen2_5_VLForConditionalGeneration(config)


def _qwen():
    tokenizer = qwen_tokenizer()
    encoder = qwen_encoder(
        vocab_size=len(tokenizer) + 100,
        hidden_size=T5_WIDTH,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=1,
        rope_parameters={"rope_type": "default", "rope_theta": 1e6, "mrope_section": [2, 3, 3]},
    )
    shifting = {"max_image_seq_len": 8192, "max_shift": 0.9, "shift_terminal": 0.02}
    return diffusers.QwenImagePipeline(
        transformer=diffusers.QwenImageTransformer2DModel(
            axes_dims_rope=(2, 2, 4), **SMALL_TRANSFORMER
        ),
        scheduler=_scheduler(None, use_dynamic_shifting=True, **shifting),
        vae=diffusers.AutoencoderKLQwenImage(base_dim=4, num_res_blocks=1),
        text_encoder=encoder,
        tokenizer=tokenizer,
    )
