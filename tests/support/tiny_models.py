"""Checkpoints with Stable Diffusion's real classes, layout and vocabulary, at a tiny width."""

import contextlib
import json
import re
from functools import cache
from pathlib import Path

import numpy as np
import torch
from diffusers import (
    AutoencoderKL,
    DDIMScheduler,
    EulerDiscreteScheduler,
    PNDMScheduler,
    StableDiffusionPipeline,
    StableDiffusionXLPipeline,
    UNet2DConditionModel,
)
from diffusers.pipelines.stable_diffusion import StableDiffusionSafetyChecker
from PIL import Image
from safetensors.torch import load_file, save_file
from transformers import (
    CLIPConfig,
    CLIPImageProcessor,
    CLIPTextConfig,
    CLIPTextModel,
    CLIPTextModelWithProjection,
    CLIPTokenizer,
)

from icd_pipeline.erasure.models.clip_tokenizer import clip_tokenizer

FLOW_FAMILIES = ("sd3", "sd35", "flux", "qwen")
FAMILIES = ("sd1", "sd2", "sdxl", *FLOW_FAMILIES)
BETAS = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear"}


@cache
def _vocabulary():
    tokenizer = clip_tokenizer()
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    return tokenizer.get_vocab(), [tuple(pair) for pair in merges]


def tokenizer(real=True, **options):
    """CLIP's own, or one that spells letter by letter and loads in no time."""
    vocabulary, merges = _vocabulary()
    if not real:
        words = [*sorted(vocabulary, key=vocabulary.get)[:512], "<|startoftext|>", "<|endoftext|>"]
        vocabulary, merges = {word: index for index, word in enumerate(words)}, []
    return CLIPTokenizer(vocab=vocabulary, merges=merges, **{"model_max_length": 77} | options)


def _text(words, width):
    return CLIPTextConfig(
        vocab_size=len(words),
        hidden_size=width,
        projection_dim=width,
        intermediate_size=19,
        num_attention_heads=2,
        num_hidden_layers=2,
        bos_token_id=0,
        eos_token_id=2,  # wrong, as in the real checkpoints
        pad_token_id=1,
    )


def _unet(text_width, **options):
    unet = UNet2DConditionModel(
        sample_size=16,
        block_out_channels=(8, 16),
        layers_per_block=1,
        norm_num_groups=4,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        cross_attention_dim=text_width,
        attention_head_dim=2,
        **options,
    )
    for name, values in unet.named_parameters():
        if "attn2.to_v" in name or "add_embedding" in name:
            values.data *= 4  # so that the prompt shows plainly in the image
    return unet


def _vae():
    return AutoencoderKL(
        block_out_channels=(4, 8),
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
        norm_num_groups=2,
    )


def safety_parts():
    """A checker that objects to every image."""
    small = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    small["num_attention_heads"] = 2
    vision = small | {"image_size": 16, "patch_size": 8}
    checker = StableDiffusionSafetyChecker(
        CLIPConfig(text_config=small, vision_config=vision, projection_dim=8)
    )
    checker.concept_embeds_weights.data.fill_(-2)
    extractor = CLIPImageProcessor(size={"shortest_edge": 16}, crop_size=16)
    return {"safety_checker": checker, "feature_extractor": extractor}


def pipeline(family, real_vocabulary=False, checker=False):
    """`family` is one of `FAMILIES`. The UNets draw 32 px images; tell the others their size."""
    torch.manual_seed(0)
    if family in FLOW_FAMILIES:
        from support import tiny_flow

        return tiny_flow.pipeline(family)
    if family == "sdxl":
        first, second = tokenizer(real_vocabulary), tokenizer(real_vocabulary, pad_token="!")
        return StableDiffusionXLPipeline(
            vae=_vae(),
            text_encoder=CLIPTextModel(_text(first, 10)),
            text_encoder_2=CLIPTextModelWithProjection(_text(second, 12)),
            tokenizer=first,
            tokenizer_2=second,
            unet=_unet(
                22,
                use_linear_projection=True,
                addition_embed_type="text_time",
                addition_time_embed_dim=4,
                projection_class_embeddings_input_dim=6 * 4 + 12,
            ),
            scheduler=EulerDiscreteScheduler(**BETAS, steps_offset=1, timestep_spacing="leading"),
        )
    if family == "sd2":
        words = tokenizer(real_vocabulary, pad_token="!")
        scheduler = DDIMScheduler(
            **BETAS, prediction_type="v_prediction", clip_sample=False, steps_offset=1
        )
    else:
        words = tokenizer(real_vocabulary)
        scheduler = PNDMScheduler(**BETAS, skip_prk_steps=True, steps_offset=1)
    return StableDiffusionPipeline(
        vae=_vae(),
        text_encoder=CLIPTextModel(_text(words, 14)),
        tokenizer=words,
        unet=_unet(14, use_linear_projection=family == "sd2"),
        scheduler=scheduler,
        requires_safety_checker=checker,
        **(safety_parts() if checker else {"safety_checker": None, "feature_extractor": None}),
    )


@cache
def _saved(folder, *arguments):
    path = folder / "-".join(map(str, ("model", *arguments)))
    pipeline(*arguments).save_pretrained(path)
    return path


def checkpoint(tmp_path_factory, family="sd1", real_vocabulary=False, checker=False):
    """Saved once for all tests, which must not change it."""
    return _saved(tmp_path_factory.getbasetemp(), family, real_vocabulary, checker)


def weights(folder):
    """Every tensor of a saved pipeline, by component and name."""
    return {
        f"{file.parent.name}/{name.removeprefix('text_model.')}": tensor
        for file in sorted(folder.glob("*/*model*.safetensors"))
        for name, tensor in load_file(file).items()
    }


def changed(before, after):
    """The tensors that differ by so much as a bit; a table's new rows do not count."""
    assert before.keys() == after.keys()
    return {
        name
        for name, tensor in before.items()
        if after[name][: len(tensor)].numpy().tobytes() != tensor.float().numpy().tobytes()
    }


def snippets(run):
    """The model card's Python, by the heading above it, set to run in the card's folder."""
    card = (run / "README.md").read_text(encoding="utf-8")
    found = re.findall(r"^## ([^\n]+)\n\n```python\n(.*?)^```$", card, re.DOTALL | re.MULTILINE)
    return {heading: f"import os\nos.chdir({str(run)!r})\n{code}" for heading, code in found}


def execute(snippet):
    names = {}
    with contextlib.chdir("."):  # which a card's snippet leaves
        exec(snippet, names)
    return names


def distance(image, other):
    """The largest difference of any pixel, in levels of 255."""
    first, second = (Image.open(one) if isinstance(one, Path) else one for one in (image, other))
    return np.abs(np.asarray(first, int) - np.asarray(second, int)).max()


def write_single_file(pipe, path):
    """The SD 1.x pipeline under the tensor names of the original code."""
    resnet = {
        "norm1": "in_layers.0",
        "conv1": "in_layers.2",
        "norm2": "out_layers.0",
        "conv2": "out_layers.3",
        "time_emb_proj": "emb_layers.1",
        "conv_shortcut": "skip_connection",
    }
    unet = {
        "time_embedding.linear_1": "time_embed.0",
        "time_embedding.linear_2": "time_embed.2",
        "conv_in": "input_blocks.0.0",
        "conv_norm_out": "out.0",
        "conv_out": "out.2",
        "down_blocks.0.resnets.0": "input_blocks.1.0",
        "down_blocks.0.downsamplers.0.conv": "input_blocks.2.0.op",
        "down_blocks.1.resnets.0": "input_blocks.3.0",
        "down_blocks.1.attentions.0": "input_blocks.3.1",
        "mid_block.resnets.0": "middle_block.0",
        "mid_block.attentions.0": "middle_block.1",
        "mid_block.resnets.1": "middle_block.2",
        "up_blocks.0.upsamplers.0": "output_blocks.1.2",
        **{f"up_blocks.{n // 2}.resnets.{n % 2}": f"output_blocks.{n}.0" for n in range(4)},
        **{f"up_blocks.0.attentions.{n}": f"output_blocks.{n}.1" for n in range(2)},
    }
    vae = {
        "conv_norm_out": "norm_out",
        "conv_shortcut": "nin_shortcut",
        "mid_block.resnets.0": "mid.block_1",
        "mid_block.resnets.1": "mid.block_2",
        "mid_block.attentions.0": "mid.attn_1",
        "group_norm": "norm",
        "to_out.0": "proj_out",
        "to_": "",
        "resnets": "block",
        "samplers.0": "sample",
        "down_blocks": "down",
        "up_blocks.0": "up.1",
        "up_blocks.1": "up.0",
    }

    def renamed(name, table):
        for ours, theirs in table.items():
            name = name.replace(ours, theirs)
        return name

    tensors = {}
    for name, tensor in pipe.unet.state_dict().items():
        inner = renamed(name, resnet) if ".resnets." in name else name
        tensors[f"model.diffusion_model.{renamed(inner, unet)}"] = tensor
    for name, tensor in pipe.vae.state_dict().items():
        is_matrix = ".to_" in name and tensor.ndim == 2  # 1×1 convolutions in the original
        tensors[f"first_stage_model.{renamed(name, vae)}"] = (
            tensor[..., None, None] if is_matrix else tensor
        )
    for name, tensor in pipe.text_encoder.state_dict().items():
        inner = name.removeprefix("text_model.")  # which transformers 5.0 still has
        tensors[f"cond_stage_model.transformer.text_model.{inner}"] = tensor
    save_file(tensors, path)
    return path
