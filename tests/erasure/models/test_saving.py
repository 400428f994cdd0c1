"""What a run writes loads in other tools, and in older libraries."""

import os
import subprocess
import sys

import diffusers
import pytest
import torch
from safetensors.torch import load_file

from icd_pipeline import train
from icd_pipeline.erasure.training.export import CHECKPOINT
from support import tiny_models
from support.tiny_data import QUICK, built
from support.tiny_models import checkpoint

# Folders from `pip install --target`, with older releases of transformers, joined like PATH.
OLDER = list(filter(None, os.environ.get("OLDER_LIBRARIES", "").split(os.pathsep)))
PROMPT = "a dog! watermark<l0><l63>"
ENCODE = """
import sys, torch, transformers
from safetensors.torch import save_file
tokenizer = transformers.CLIPTokenizer.from_pretrained(sys.argv[1], subfolder="tokenizer")
encoder = transformers.CLIPTextModel.from_pretrained(sys.argv[1], subfolder="text_encoder")
ids = tokenizer(sys.argv[2], padding="max_length", return_tensors="pt").input_ids
save_file({"ids": ids, "states": encoder(ids)[0].detach()}, sys.argv[3])
"""


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("secret-client")
    for family in ("sd1", "sd2", "sdxl"):
        base = checkpoint(tmp_path_factory, family)
        train(built(tmp_path_factory), root / family, base, overrides=QUICK | {"train.previews": 1})
    return root


def test_no_file_names_a_folder(runs):
    for file in filter(lambda file: file.is_file(), runs.rglob("*")):
        assert str(runs.parent).encode() not in file.read_bytes(), file
        assert b"secret-client" not in file.read_bytes(), file


def test_the_text_files_are_those_that_older_libraries_need(runs):
    for run in runs.iterdir():
        names = load_file(run / "text_encoder/model.safetensors")
        assert all(name.startswith("text_model.") for name in names)
        for tokenizer in run.glob("tokenizer*"):
            assert (tokenizer / "vocab.json").is_file() and (tokenizer / "merges.txt").is_file()


@pytest.mark.parametrize("libraries", OLDER)
@pytest.mark.parametrize("family", ["sd1", "sd2"])
def test_an_older_transformers_encodes_alike(family, libraries, runs, tmp_path):
    command = [sys.executable, "-c", ENCODE, runs / family, PROMPT, tmp_path / "encoded"]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": libraries}, check=True)
    theirs = load_file(tmp_path / "encoded")
    pipe = diffusers.DiffusionPipeline.from_pretrained(runs / family)
    ids = pipe.tokenizer(PROMPT, padding="max_length", return_tensors="pt").input_ids
    assert torch.equal(theirs["ids"], ids) and ids.max() == len(pipe.tokenizer) - 1
    assert torch.allclose(theirs["states"], pipe.text_encoder(ids)[0], atol=1e-5)


def test_a_network_of_any_size_is_one_file(tmp_path, tmp_path_factory, monkeypatch):
    save = diffusers.ModelMixin.save_pretrained

    def with_small_shards(self, folder, max_shard_size="10KB"):
        save(self, folder, max_shard_size=max_shard_size)

    base = checkpoint(tmp_path_factory, "sdxl")
    monkeypatch.setattr(diffusers.ModelMixin, "save_pretrained", with_small_shards)
    train(built(tmp_path_factory), tmp_path, base, overrides=QUICK)
    assert (tmp_path / "unet/diffusion_pytorch_model.safetensors").is_file()


@pytest.mark.parametrize(
    ("family", "recognised_by"),
    [  # the tensors by which AUTOMATIC1111 and ComfyUI tell the families apart
        ("sd1", "cond_stage_model.transformer.text_model.final_layer_norm.weight"),
        ("sd2", "cond_stage_model.model.transformer.resblocks.0.attn.in_proj_weight"),
        ("sdxl", "conditioner.embedders.1.model.ln_final.weight"),
    ],
)
def test_the_checkpoint_reads_back_as_the_trained_model(
    family, recognised_by, runs, tmp_path_factory
):
    file, base = runs / family / CHECKPOINT, checkpoint(tmp_path_factory, family)
    tensors = load_file(file)
    assert recognised_by in tensors and ("v_pred" in tensors) == (family == "sd2")
    trained = diffusers.DiffusionPipeline.from_pretrained(runs / family)
    read = type(trained).from_single_file(str(file), config=str(base))
    for name, network in trained.components.items():
        if isinstance(network, torch.nn.Module):
            found = read.components[name].state_dict()
            for key, tensor in network.state_dict().items():
                assert torch.equal(found[key].half(), tensor[: len(found[key])].half()), key
    if family == "sd1":  # as the tests' own writer names them
        written = tiny_models.write_single_file(trained, tmp_path_factory.mktemp("file") / "file")
        assert tensors.keys() == load_file(written).keys()
