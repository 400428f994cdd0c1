"""Users' LoRAs and single-file checkpoints give the right model, or a refusal that says why."""

import copy
import json
import logging
from types import SimpleNamespace

import pytest
import torch
from diffusers import DDPMScheduler, FluxPipeline, FluxTransformer2DModel, UNet2DConditionModel
from diffusers.loaders.single_file_utils import convert_ldm_unet_checkpoint
from peft import (
    LoHaConfig,
    LoKrConfig,
    LoraConfig,
    get_peft_model,
    get_peft_model_state_dict,
    inject_adapter_in_model,
)
from safetensors.torch import load_file, save_file
from torch import nn

from icd_pipeline import generate, train
from icd_pipeline.erasure.models.loading import load
from icd_pipeline.erasure.models.lora import merge_lora
from icd_pipeline.erasure.models.original_names import unet_layer_names
from icd_pipeline.erasure.models.settings import ModelSource
from icd_pipeline.errors import IcdError
from support import tiny_models
from support.tiny_data import QUICK, built

ATTENTION = "down_blocks.1.attentions.0.transformer_blocks.0.attn2"
TARGETS = ["to_k", "to_out.0", "proj_in", "conv1"]
FILE = "file.safetensors"
MARK = torch.tensor([])


def kohya(path, prefix="lora_unet"):
    return f"{prefix}_{path.replace('.', '_')}"


def saved(folder, tensors, header=None):
    save_file({name: value.contiguous() for name, value in tensors.items()}, folder / FILE, header)
    return str(folder / FILE)


def prediction(unet):
    generator = torch.Generator().manual_seed(0)
    latents = torch.randn(1, 4, 16, 16, generator=generator)
    text = torch.randn(1, 5, unet.config.cross_attention_dim, generator=generator)
    return unet(latents, 500, text).sample


def randomise(network):
    for weights in network.parameters():
        if weights.requires_grad:
            weights.data += torch.randn_like(weights) / 4


@pytest.mark.parametrize(
    "config",
    [
        LoraConfig(r=2, lora_alpha=3, target_modules=TARGETS, rank_pattern={"to_k": 4}),
        LoraConfig(r=2, lora_alpha=3, target_modules=TARGETS, use_dora=True),
        LoHaConfig(r=2, alpha=3, target_modules=TARGETS),
        LoHaConfig(r=2, alpha=3, target_modules=TARGETS, use_effective_conv2d=True),
        LoKrConfig(r=1, alpha=3, target_modules=TARGETS),
        LoKrConfig(r=1, alpha=3, target_modules=TARGETS, use_effective_conv2d=True),
    ],
    ids=["resized", "dora", "loha", "loha-tucker", "lokr", "lokr-tucker"],
)
def test_a_merged_kohya_file_predicts_what_pefts_unmerged_layers_do(config, tmp_path):
    pipe = tiny_models.pipeline("sd1")
    plain, adapted = (
        prediction(pipe.unet),
        inject_adapter_in_model(config, copy.deepcopy(pipe.unet)),
    )
    randomise(adapted)
    renamed = {"lora_A": "lora_down", "lora_B": "lora_up"}
    tensors = {}
    for path, layer in adapted.named_modules():
        if hasattr(layer, "base_layer"):
            tensors[f"{kohya(path)}.alpha"] = torch.tensor(3.0)
            for name, weights in layer.named_parameters():
                part, _, *rest = name.split(".")
                if part == "lora_magnitude_vector":
                    tensors[f"{kohya(path)}.dora_scale"] = weights.reshape(-1, 1)
                elif part != "base_layer":
                    tensors[".".join([kohya(path), renamed.get(part, part), *rest])] = weights
    merge_lora(pipe, saved(tmp_path, tensors))
    torch.testing.assert_close(prediction(pipe.unet), prediction(adapted), atol=1e-4, rtol=0)
    assert not torch.allclose(prediction(pipe.unet), plain, atol=1e-2)


@pytest.mark.parametrize("writer", ["diffusers", "peft"])
@pytest.mark.parametrize(
    "settings", [{"alpha_pattern": {"to_k": 1}}, {"use_rslora": True}, {"use_dora": True}]
)
def test_pefts_own_settings_count(writer, settings, tmp_path):
    pipe = tiny_models.pipeline("sd1")
    config = LoraConfig(r=4, lora_alpha=6, target_modules=TARGETS, **settings)
    adapted = get_peft_model(copy.deepcopy(pipe.unet), config)
    randomise(adapted)
    if writer == "peft":
        adapted.save_pretrained(tmp_path, save_embedding_layers=False)
    else:
        weights = get_peft_model_state_dict(adapted, save_embedding_layers=False)
        layers = {name.removeprefix("base_model.model."): value for name, value in weights.items()}
        pipe.save_lora_weights(tmp_path, layers, unet_lora_adapter_metadata=config.to_dict())
    merge_lora(pipe, str(tmp_path))
    torch.testing.assert_close(prediction(pipe.unet), prediction(adapted), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("stem", "layer"),
    [
        (f"unet.{ATTENTION}.to_q.lora.", f"unet.{ATTENTION}.to_q"),
        (f"{ATTENTION}.processor.to_out_lora.", f"unet.{ATTENTION}.to_out.0"),
        (
            "lora_unet_input_blocks_3_1_transformer_blocks_0_attn2_to_k.lora_",
            f"unet.{ATTENTION}.to_k",
        ),
        ("diffusion_model.label_emb.0.2.lora_", "unet.add_embedding.linear_2"),
        ("lora_te1_text_model_encoder_layers_1_mlp_fc1.lora_", "text_encoder.layers.1.mlp.fc1"),
        ("lora_te2_text_projection.lora_", "text_encoder_2.text_projection"),
        (
            "text_encoder_2.text_model.encoder.layers.0.self_attn.to_v_lora.",
            "text_encoder_2.layers.0.self_attn.v_proj",
        ),
    ],
)
def test_each_way_to_name_a_layer_changes_that_layer_alone(stem, layer, tmp_path):
    pipe = tiny_models.pipeline("sdxl")
    networks = nn.ModuleDict(
        {n: pipe.components[n] for n in ("unet", "text_encoder", "text_encoder_2")}
    )
    before = copy.deepcopy(networks.state_dict())
    component, _, path = layer.partition(".")
    (name,) = (n for n in before if n.startswith(f"{component}.") and n.endswith(f".{path}.weight"))
    up, down = torch.randn(before[name].shape[0], 2), torch.randn(2, before[name].shape[1])
    merge_lora(pipe, saved(tmp_path, {f"{stem}up.weight": up, f"{stem}down.weight": down}))
    torch.testing.assert_close(networks.state_dict(), before | {name: before[name] + up @ down})


@pytest.mark.parametrize("attends", [(True, True, True, False), (False, True, True)])
def test_the_original_names_are_those_that_diffusers_converts_back(attends):
    with torch.device("meta"):
        unet = UNet2DConditionModel(
            block_out_channels=(320, 640, 1280, 1280)[: len(attends)],
            down_block_types=["CrossAttn" * on + "DownBlock2D" for on in attends],
            up_block_types=["CrossAttn" * on + "UpBlock2D" for on in attends[::-1]],
        )
    names, original = unet_layer_names(unet), {}
    for name in unet.state_dict():
        path, _, end = name.rpartition(".")
        original[f"model.diffusion_model.{names[path]}.{end}"] = name
    converted = convert_ldm_unet_checkpoint(original, unet.config)
    assert converted == {name: name for name in unet.state_dict()}


def test_a_dora_along_the_inputs_and_plain_differences(tmp_path):
    pipe = tiny_models.pipeline("sd1")
    layer, norm = pipe.unet.get_submodule(f"{ATTENTION}.to_k"), pipe.unet.conv_norm_out
    up, down, lengths = torch.randn(16, 2), torch.randn(2, 14), torch.rand(1, 14) + 1
    expected = lengths * nn.functional.normalize(layer.weight + up @ down, dim=0)
    parts = {"lora_up.weight": up, "lora_down.weight": down, "dora_scale": lengths}
    tensors = {f"{kohya(ATTENTION)}_to_k.{part}": value for part, value in parts.items()}
    tensors |= {f"lora_unet_out_0.{part}": torch.ones(8) for part in ("diff", "diff_b")}
    merge_lora(pipe, saved(tmp_path, tensors))
    torch.testing.assert_close(layer.weight, expected)
    assert (norm.weight == 2).all() and (norm.bias == 1).all()


@pytest.mark.parametrize("alpha", [None, 0.5])
def test_a_transformers_fused_layer_is_split(alpha, tmp_path):
    with torch.device("meta"):  # diffusers splits only at Flux's real width
        transformer = FluxTransformer2DModel(num_layers=1, num_single_layers=0)
    attention = transformer.transformer_blocks[0].attn
    layers = [attention.to_q, attention.to_k, attention.to_v]
    for layer in layers:
        layer.to_empty(device="cpu").requires_grad_(False)
        layer.weight.zero_(), layer.bias.zero_()
    pipe = SimpleNamespace(transformer=transformer, lora_state_dict=FluxPipeline.lora_state_dict)
    up, down, stem = torch.randn(3 * 3072, 2), torch.randn(2, 3072), "lora_unet_double_blocks_0"
    parts = {"lora_up.weight": up, "lora_down.weight": down}
    parts |= {"alpha": torch.tensor(alpha)} if alpha else {}
    tensors = {f"{stem}_img_attn_qkv.{part}": value for part, value in parts.items()}
    merge_lora(pipe, saved(tmp_path, tensors))
    merged = torch.cat([layer.weight[:, :8] for layer in layers])
    torch.testing.assert_close(merged, up @ down[:, :8] * (alpha or 2) / 2)

    tensors |= {f"{stem}_unheard_of.{part}": value.clone() for part, value in parts.items()}
    with pytest.raises(IcdError, match="for another model"):
        merge_lora(pipe, saved(tmp_path, tensors))


def test_loras_that_cannot_be_merged_whole_are_refused(tmp_path, tmp_path_factory, caplog):
    base, stem = tiny_models.checkpoint(tmp_path_factory), f"{kohya(ATTENTION)}_to_k"
    up, down = f"{stem}.lora_up.weight", f"{stem}.lora_down.weight"
    good = {up: torch.ones(16, 2), down: torch.ones(2, 14)}
    cases = [
        (
            {name.replace("blocks_0", "blocks_9"): good[name].clone() for name in good},
            "another model",
        ),
        ({down: torch.ones(2, 768)}, "does not fit"),
        ({up: torch.ones(14, 2), down: torch.ones(2, 16)}, "does not fit"),
        ({up: torch.full((16, 2), torch.nan)}, "not finite"),
        ({"lora_unet_conv_in.lora_up.weight": torch.ones(8, 2)}, "lacks its 'down'"),
        ({"lora_unet_conv_in.oft_blocks": torch.ones(2, 4, 4)}, "it is an OFT"),
        ({"emb_params": torch.ones(1, 14)}, "emb_params is of no known kind"),
    ]
    for tensors, message in cases:
        with pytest.raises(IcdError, match=message):
            load(ModelSource.of(base, saved(tmp_path, good | tensors), None))
    bundled = saved(tmp_path, good | {"bundle_emb.hero.emb_params": torch.ones(2, 14)})
    with caplog.at_level(logging.WARNING, "icd_pipeline"):
        load(ModelSource.of(base, bundled, None))
    assert "hero" in caplog.text


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """The tensors of a single file, whose weights differ from those of the `config` folder."""
    pipe = tiny_models.pipeline("sd1")
    for network in (pipe.text_encoder, pipe.vae):
        randomise(network)
    return load_file(tiny_models.write_single_file(pipe, tmp_path_factory.mktemp("whole") / FILE))


@pytest.fixture
def loaded(tmp_path, tmp_path_factory):
    def load_tensors(tensors, header=None, config="sd1"):
        folder = config and tiny_models.checkpoint(tmp_path_factory, config)
        return load(ModelSource.of(saved(tmp_path, tensors, header), None, folder))[0]

    return load_tensors


@pytest.mark.parametrize(
    ("marks", "header", "expected", "zero_snr"),
    [
        ({}, None, "epsilon", False),
        (
            {"alphas_cumprod": torch.tensor([1, 0.0047])},
            {"ss_v_parameterization": "False"},
            "epsilon",
            False,
        ),
        ({"v_pred": MARK}, {"modelspec.prediction_type": "epsilon"}, "v_prediction", False),
        ({"v_pred": MARK, "ztsnr": MARK.clone()}, None, "v_prediction", True),
        ({}, {"modelspec.prediction_type": "v"}, "v_prediction", False),
        (
            {},
            {"ss_v_parameterization": "True", "ss_zero_terminal_snr": "True"},
            "v_prediction",
            True,
        ),
        ({"v_pred": MARK, "alphas_cumprod": torch.tensor([1, 0.0])}, None, "v_prediction", True),
    ],
)
def test_a_files_marks_overrule_the_config(
    whole, loaded, tmp_path, marks, header, expected, zero_snr
):
    family = loaded(whole | marks, header)
    assert family.noise_process.prediction_type == expected
    family.pipeline.save_pretrained(tmp_path / "saved")
    index = json.loads((tmp_path / "saved/model_index.json").read_text())
    assert index["scheduler"][1] == type(family.pipeline.scheduler).__name__
    stored = DDPMScheduler.from_pretrained(tmp_path / "saved", subfolder="scheduler")
    assert stored.config.prediction_type == expected
    for scheduler in (stored, family.noise_process.scheduler, family.pipeline.scheduler):
        assert (scheduler.alphas_cumprod[-1] < 1e-6) == zero_snr


def test_automatic1111s_yaml_beside_the_file_is_a_mark(whole, loaded, tmp_path):
    (tmp_path / "file.yaml").write_text("model: {params: {parameterization: v}}")
    family = loaded(whole, {"modelspec.prediction_type": "epsilon"})
    assert family.noise_process.prediction_type == "v_prediction"


def without(tensors, part):
    return {name: value for name, value in tensors.items() if part not in name}


def test_a_file_without_a_vae_gets_the_configs(whole, loaded):
    family = loaded(without(whole, "first_stage_model."))
    torch.testing.assert_close(
        family.vae.state_dict(), tiny_models.pipeline("sd1").vae.state_dict()
    )


def test_a_text_encoder_under_early_names_is_the_files_own(whole, loaded):
    expected = copy.deepcopy(loaded(whole).encoders[0].state_dict())
    early = {name.replace("text_model.", ""): value for name, value in whole.items()}
    torch.testing.assert_close(loaded(early).encoders[0].state_dict(), expected)


def test_checkpoints_that_would_load_wrongly_are_refused(whole, loaded):
    cases = [
        (without(whole, "first_stage_model."), None, None, "no VAE; give --config"),
        (without(whole, "model.diffusion_model."), None, "sd1", "no UNet"),
        (without(whole, "final_layer_norm.bias"), None, "sd1", "lacks .*final_layer_norm"),
        (without(whole, "position_embedding"), None, "sd1", "lacks .*position_embedding"),
        (whole | {"ztsnr": MARK}, None, "sd1", "cannot predict noise"),
        (whole | {"edm_vpred.sigma_max": torch.ones(1)}, None, "sd1", "EDM"),
        (whole | {"model.diffusion_model.scaled_fp8": MARK}, None, "sd1", "quantised"),
        (whole, {"modelspec.prediction_type": "flow"}, "sd1", "predicts 'flow'"),
    ]
    for tensors, header, config, message in cases:
        with pytest.raises(IcdError, match=message):
            loaded(tensors, header, config)
    for_sd2 = {
        name: value[..., 0, 0]
        if "diffusion_model" in name and ".proj_" in name and value.ndim == 4
        else value
        for name, value in whole.items()
    }
    with pytest.raises(IcdError, match="--config says v_prediction"):
        loaded(for_sd2, {"modelspec.prediction_type": "epsilon"}, "sd2")


def test_the_cards_code_gives_the_model_that_the_run_started_from(
    whole, tmp_path, tmp_path_factory
):
    run, config = tmp_path / "run", tiny_models.checkpoint(tmp_path_factory)
    marked = without(whole, "first_stage_model.") | {"v_pred": MARK, "ztsnr": MARK.clone()}
    save_file(marked, tmp_path / "mix.safetensors")
    parts = {
        "lora_up.weight": (16, 2),
        "lora_down.weight": (2, 14),
        "dora_scale": (16, 1),
        "alpha": (),
    }
    dora = {
        f"{kohya(ATTENTION)}_to_v.{part}": torch.rand(shape) * 9 for part, shape in parts.items()
    }
    settings = QUICK | {"train.trainable": "lora", "train.steps": 1}
    files = {"lora": saved(tmp_path, dora), "config": config}
    train(built(tmp_path_factory), run, tmp_path / "mix.safetensors", overrides=settings, **files)
    generate(run, tmp_path / "images", prompt="a dog on a beach")
    (ours,) = (tmp_path / "images").glob("*.png")
    for heading in ("The full pipeline", "The LoRA, on the base model"):
        image = tiny_models.execute(tiny_models.snippets(run)[heading])["image"]
        assert tiny_models.distance(image, ours) <= 1
