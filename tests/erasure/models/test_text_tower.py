"""A `scratch` model with the frozen text tower of an open_clip model."""

import json

import open_clip
import pytest
import torch
from safetensors.torch import save_file

import icd_pipeline as icd
from icd_pipeline.erasure.models.families.scratch import Scratch
from icd_pipeline.erasure.models.loading import load
from icd_pipeline.erasure.models.prompts import Prompter
from icd_pipeline.erasure.models.settings import ModelSource
from support.tiny_data import BRIEF, PLAIN, marked, planned

PROMPTS = ["a red car", "", "a house by the sea", "a red car"]


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clip")
    config = {
        "embed_dim": 8,
        "quick_gelu": True,
        "vision_cfg": {"image_size": 8, "patch_size": 8, "layers": 1, "width": 64},
        "text_cfg": {"width": 256, "heads": 4, "layers": 1},
    }
    torch.manual_seed(0)
    model = open_clip.CLIP(**config).eval()
    save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    tower = {"text_tower": f"local-dir:{folder}", "compact": True, "prompt_length": 24}
    return model, {"train.scratch": tower, "train.resolution": 16}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return marked(tmp_path_factory.mktemp("tower"))


@pytest.fixture(scope="module")
def base(clip, dataset, tmp_path_factory):
    out, fields = tmp_path_factory.mktemp("tower") / "base", {"train.optimiser": "muon"}
    summary = icd.train(dataset, out, "scratch", overrides=BRIEF | PLAIN | clip[1] | fields)
    assert summary.trainable == "unet"
    return out


@torch.no_grad()
def test_after_training_it_still_encodes_as_open_clip_does(clip, base):
    family, _ = load(ModelSource(str(base)))
    assert isinstance(family, Scratch) and family.prompt_lengths == [24]
    ids = torch.from_numpy(Prompter(family).ids(PROMPTS))
    at_the_end = family.encode_ids(ids)["states"][range(4), ids[:, 0].argmax(1)]
    expected = clip[0].encode_text(open_clip.tokenize(PROMPTS))
    torch.testing.assert_close(at_the_end @ clip[0].text_projection, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("method", "keeps_states"), [("fill", True), ("paper", False)])
def test_prompts_are_encoded_once_unless_tokens_learn(dataset, base, method, keeps_states):
    model = planned(dataset, base, {"train.method": method}).trainable_model()
    assert bool(model.prompt_cache) == keeps_states


def test_a_tower_that_is_not_there_is_one_clear_error(dataset, tmp_path):
    fields = BRIEF | {"train.scratch.text_tower": f"local-dir:{tmp_path}/none"}
    with pytest.raises(icd.IcdError, match="cannot load the open_clip model"):
        icd.train(dataset, tmp_path / "out", "scratch", overrides=fields)


@pytest.mark.parametrize(
    ("settings", "is_word_sized", "rate"),
    [
        ({}, True, 0.001),
        ({"train.mode": "model"}, False, 0.1),
        ({"train.token_scale": 1}, False, 0.01),
    ],
)
def test_tokens_beside_a_caption_start_as_long_as_its_words(
    dataset, base, settings, is_word_sized, rate
):
    run = planned(dataset, base, settings)
    lengths = run.family.encoders[0].get_input_embeddings().weight.norm(dim=1)
    expected = lengths[:-64].mean().item() if is_word_sized else (256 / 2) ** 0.5
    assert lengths[-64:].tolist() == pytest.approx([expected] * 64, rel=0.01)
    assert run.choices.embedding_learning_rate == rate
