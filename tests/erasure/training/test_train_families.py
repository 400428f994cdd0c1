"""Each family in each mode: what changes, what does not, and what stock diffusers makes of it."""

import diffusers
import pytest
import torch
from peft import LoraConfig, get_peft_model_state_dict
from safetensors.torch import load_file

from icd_pipeline import IcdError, generate, train
from icd_pipeline.erasure.training.card import EXAMPLE_PROMPT
from support import tiny_models
from support.tiny_data import PLAIN, QUICK, built
from support.tiny_models import changed, checkpoint, distance, execute, snippets, weights

# Large enough that a LoRA or embedding that failed to load would show in the image.
LOUD = {"train.learning_rate": 0.03, "generate.negative_window": 0.4}


def drawn(run, out, **options):
    generate(run, out, prompt=EXAMPLE_PROMPT, **options)
    return out / "000000.png"


@pytest.mark.parametrize("trainable", ["embeddings", "cross_attention", "lora", "unet"])
@pytest.mark.parametrize("family", ["sd1", "sd2", "sdxl"])
def test_stock_diffusers_draws_what_generate_draws(family, trainable, tmp_path, tmp_path_factory):
    base, run = checkpoint(tmp_path_factory, family, real_vocabulary=True), tmp_path / "run"
    mode = {"train.mode": "model"} if trainable == "embeddings" else {"train.trainable": trainable}
    train(built(tmp_path_factory), run, base, overrides=QUICK | LOUD | mode)

    before, after = weights(base), weights(run)
    unet = {name for name in before if name.startswith("unet/")}
    expected = {
        "embeddings": set(),
        "cross_attention": {one for one in unet if "attn2.to_k" in one or "attn2.to_v" in one},
        "lora": {one for one in unet if ".to_" in one and one.endswith("weight")},
        "unet": unet,
    }
    assert changed(before, after) == expected[trainable]
    tables = [name for name in after if "token_embedding" in name]
    assert [len(after[name]) for name in tables] == [49408 + 64] * (2 if family == "sdxl" else 1)

    ours, card = drawn(run, tmp_path / "images"), snippets(run)
    whole_result = {
        "embeddings": ["The full pipeline", "The embeddings, on the base model"],
        "lora": ["The full pipeline", "The LoRA, on the base model"],
    }
    for heading in whole_result.get(trainable, ["The full pipeline"]):
        assert distance(execute(card[heading])["image"], ours) <= 1, heading


def test_the_comparison_notices_a_missing_window_or_a_wrong_pooling(tmp_path, tmp_path_factory):
    run, mode = tmp_path / "run", {"train.mode": "model"}
    base = checkpoint(tmp_path_factory, "sdxl")
    train(built(tmp_path_factory), run, base, overrides=QUICK | LOUD | mode)
    ours = drawn(run, tmp_path / "images")
    snippet = snippets(run)["The embeddings, on the base model"]
    for line in ("callback_on_step_end=", "pipe.text_encoder_2.text_model.eos_token_id"):
        assert distance(execute(snippet.replace(line, "#"))["image"], ours) > 3
    every_step = drawn(run, tmp_path / "all", overrides={"generate.negative_window": 1})
    stock = execute(snippet.replace("callback_on_step_end=", "#"))
    assert distance(stock["image"], every_step) <= 1

    # The one embedding for ComfyUI and AUTOMATIC1111 spells a negative prompt, for both encoders.
    typical = {"generate.negative_cells": "typical"}
    text = generate(run, tmp_path / "typical", prompt="a", overrides=typical).negative_prompt
    exported, pipe = load_file(run / "exports/icd-negative.safetensors"), stock["pipe"]
    assert exported.keys() == {"clip_l", "clip_g"}
    for key, encoder in (("clip_l", pipe.text_encoder), ("clip_g", pipe.text_encoder_2)):
        ids = pipe.tokenizer(text, add_special_tokens=False).input_ids
        assert torch.equal(exported[key], encoder.get_input_embeddings().weight[ids])


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_leaves_frozen_weights_exact(precision, tmp_path, tmp_path_factory):
    base = checkpoint(tmp_path_factory, checker=True)
    settings = {"train.precision": precision, "train.trainable": "cross_attention"}
    settings |= {"train.previews": 1, "train.gradient_checkpointing": True, "train.steps": 6}
    summary = train(built(tmp_path_factory), tmp_path, base, overrides=QUICK | settings)
    after = weights(tmp_path)
    differing = changed(weights(base), after)
    assert differing and all("attn2" in name for name in differing)
    assert any(name.startswith("safety_checker/") for name in after)
    assert tiny_models.Image.open(summary.sheet).getbbox()  # the checker would make it black


def test_a_download_with_only_the_fp16_variant(tmp_path, tmp_path_factory):
    base, run = tmp_path / "base", tmp_path / "run"
    tiny_models.pipeline("sd1").to(torch.float16).save_pretrained(base, variant="fp16")
    train(built(tmp_path_factory), run, base, overrides=QUICK | {"train.mode": "model"})
    assert not changed(weights(base), weights(run))
    ours = drawn(run, tmp_path / "images")
    assert [distance(execute(one)["image"], ours) <= 1 for one in snippets(run).values()] == [1, 1]


def test_a_single_file_with_the_users_own_lora(tmp_path, tmp_path_factory):
    pipe, run = tiny_models.pipeline("sd1"), tmp_path / "run"
    file = tiny_models.write_single_file(pipe, tmp_path / "it's a model.safetensors")
    pipe.unet.add_adapter(
        LoraConfig(r=2, lora_alpha=2, target_modules=["proj_in"], init_lora_weights=False)
    )
    pipe.save_lora_weights(
        tmp_path, get_peft_model_state_dict(pipe.unet), weight_name="my.safetensors"
    )
    base = checkpoint(tmp_path_factory)
    parts = {"lora": tmp_path / "my.safetensors", "config": base}
    settings = QUICK | LOUD | {"train.trainable": "lora"}
    train(built(tmp_path_factory), run, file, overrides=settings, **parts)

    differing = changed(weights(base), weights(run))
    assert any("proj_in" in name for name in differing)
    assert all("proj_in" in name or ".to_" in name for name in differing)
    ours, snippet = drawn(run, tmp_path / "images"), snippets(run)["The LoRA, on the base model"]
    assert distance(execute(snippet)["image"], ours) <= 1
    kohya = snippet.replace('run, weight_name="pytorch_lora_weights', 'run + "/exports/icd-lora')
    assert kohya != snippet and distance(execute(kohya)["image"], ours) <= 1


@pytest.mark.parametrize(
    "design", [{}, {"train.scratch.thin": True}, {"train.scratch.compact": True}]
)
def test_scratch_trains_a_base_that_a_second_run_erases(design, tmp_path, tmp_path_factory):
    dataset, base, run = built(tmp_path_factory), tmp_path / "base", tmp_path / "run"
    small = {"train.resolution": 16, "train.scratch.width": 8, "train.batch_size": 8} | design
    first = train(dataset, base, "scratch", overrides=QUICK | PLAIN | small | {"train.steps": 40})
    assert first.loss_end < 0.7 * first.loss_start
    assert first.concepts == [] and first.trained_values < 400_000  # not CLIP's whole table

    second = train(dataset, run, base, overrides=QUICK)
    assert second.trainable == "unet"
    assert {name.split("/")[0] for name in changed(weights(base), weights(run))} == {"unet"}
    stock = execute(snippets(run)["The full pipeline"])
    assert type(stock["pipe"]) is diffusers.StableDiffusionPipeline
    assert distance(stock["image"], drawn(run, tmp_path / "images")) <= 1


def test_an_erased_model_can_be_erased_again(tmp_path, tmp_path_factory):
    dataset, once, twice = built(tmp_path_factory), tmp_path / "once", tmp_path / "twice"
    settings = QUICK | {"train.mode": "model"}
    train(dataset, once, checkpoint(tmp_path_factory), overrides=settings)
    with pytest.raises(IcdError, match=r"captions.grid=8x8"):
        train(dataset, twice, once, overrides=settings | {"captions.grid": [4, 16]})
    train(dataset, twice, once, overrides=settings)
    (table,) = changed(weights(once), weights(twice))
    assert torch.equal(weights(once)[table][:-64], weights(twice)[table][:-64])
    snippet = snippets(twice)["The embeddings, on the base model"]
    assert distance(execute(snippet)["image"], drawn(twice, tmp_path / "images")) <= 1
