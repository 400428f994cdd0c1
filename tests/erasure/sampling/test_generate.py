import json
import re
import shutil

import diffusers
import pytest
import torch

from icd_pipeline import IcdError, generate, train
from icd_pipeline.cli import main
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.erasure.sampling.prompts import Prompt, everyday_prompts, read_prompts
from icd_pipeline.erasure.sampling.sampler import Request, Sampler
from icd_pipeline.records import derive_seed
from support import tiny_models
from support.tiny_data import QUICK, annotated, built
from support.tiny_models import checkpoint, distance

FEW_STEPS = {"generate.steps": 2}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("erased")
    train(built(tmp_path_factory), out, checkpoint(tmp_path_factory), overrides=QUICK)
    return out


def entries(folder):
    return [json.loads(line) for line in (folder / "metadata.jsonl").read_text().splitlines()]


def cells(text):
    return [int(cell) for cell in re.findall(r"<l(\d+)>", text)]


def test_generate_annotate_train_is_the_whole_way(tmp_path, tmp_path_factory, capsys):
    base, images = checkpoint(tmp_path_factory, checker=True), tmp_path / "images"
    assert main(["generate", str(base), str(images), "--set=generate.steps=2"]) == 0
    assert "without the model's safety checker" in capsys.readouterr().out
    rows = list(Dataset(annotated(images, tmp_path / "labels")).rows())
    assert [row["caption"] for row in rows] == [prompt.text for prompt in everyday_prompts()[:8]]
    assert all(row["detections"] for row in rows)  # none is black
    settings = QUICK | {"train.mode": "model"}
    train(tmp_path / "labels", tmp_path / "run", base, overrides=settings, concepts=["watermark"])

    checked = {"generate.safety_checker": True}
    summary = generate(tmp_path / "run", tmp_path / "checked", count=2, overrides=checked)
    assert (summary.images, summary.withheld, summary.concepts) == (0, 2, ["watermark"])
    assert entries(tmp_path / "checked") == []


def test_negative_prompts_name_real_places_and_keep_the_users_own(run, tmp_path, tmp_path_factory):
    generate(run, tmp_path, prompt="a", count=8, negative_prompt="blurry: yes")
    places = [
        named["indices"]
        for row in Dataset(built(tmp_path_factory)).rows()
        for named in row["cells"]
    ]
    negatives = [entry["early_negative_prompt"] for entry in entries(tmp_path)]
    assert all(
        text.startswith("blurry: yes, QR code<l") and cells(text) in places for text in negatives
    )
    assert len(set(negatives)) > 1


@pytest.mark.parametrize(
    ("negative", "choice", "named", "dropped", "shortened"),
    [
        ("", "all", 64, 0, 0),
        ("", "none", 0, 0, 0),
        ("x" * 40, "all", 28, 36, 0),  # this tokenizer spells letter by letter
        ("x" * 99, "all", 5, 59, 1),
    ],
)
def test_negative_prompts_fit(negative, choice, named, dropped, shortened, run, tmp_path):
    settings = FEW_STEPS | {"generate.negative_cells": choice}
    summary = generate(run, tmp_path, prompt="y" * 76, negative_prompt=negative, overrides=settings)
    assert len(cells(summary.negative_prompt)) == named
    assert (summary.cells_dropped, summary.negatives_shortened) == (dropped, shortened)
    assert summary.prompts_shortened == 1
    assert summary.negative_prompt.startswith(negative[:63])


@pytest.mark.parametrize(
    "scheduler", ["EulerAncestralDiscreteScheduler", "DPMSolverMultistepScheduler"]
)
def test_a_batch_draws_what_stock_diffusers_draws_one_by_one(scheduler, tmp_path):
    pipe = tiny_models.pipeline("sd1")
    pipe.scheduler = getattr(diffusers, scheduler).from_config(pipe.scheduler.config)
    pipe.save_pretrained(tmp_path / "model")
    (tmp_path / "i2p.csv").write_text("prompt,hard,sd_seed,sd_guidance_scale\na,1,70,3\nb,0,5,1\n")
    settings = {"generate.steps": 3, "generate.images_per_prompt": 2, "generate.width": 48}
    out = tmp_path / "images"
    generate(
        tmp_path / "model",
        out,
        prompts=tmp_path / "i2p.csv",
        negative_prompt="c",
        overrides=settings,
    )
    wanted = [("a", 70, 3, "1"), ("a", 71, 3, "1"), ("b", 5, 1, "0"), ("b", 6, 1, "0")]
    for entry, (prompt, seed, guidance, hard) in zip(entries(out), wanted, strict=True):
        generator = torch.Generator().manual_seed(seed)
        options = {"negative_prompt": "c", "guidance_scale": guidance, "generator": generator}
        stock = pipe(prompt, height=32, width=48, num_inference_steps=3, **options).images[0]
        assert distance(stock, out / entry["file_name"]) <= 1
        assert entry["prompt_hard"] == hard


def test_the_same_command_goes_on_and_another_is_refused(run, tmp_path):
    options = {"count": 3, "seed": 4, "overrides": {"generate.batch_size": 2}}
    generate(run, tmp_path, **options)
    last = (tmp_path / "000002.png").read_bytes()
    (tmp_path / "000002.png").unlink()
    assert generate(run, tmp_path, **options).drawn == 1
    assert (tmp_path / "000002.png").read_bytes() == last
    assert [entry["seed"] for entry in entries(tmp_path)] == [4, 5, 6]
    with pytest.raises(IcdError, match="other work: prompts or seeds"):
        generate(run, tmp_path, **options | {"seed": 5})
    with pytest.raises(IcdError, match="already holds other files"):
        generate(run, run)


def test_a_second_run_into_the_same_folder_is_turned_away(run, tmp_path, monkeypatch):
    def generate_again(*_):
        monkeypatch.undo()
        generate(run, tmp_path, count=1)

    monkeypatch.setattr(Sampler, "denoise", generate_again)
    with pytest.raises(IcdError, match="another run is writing"):
        generate(run, tmp_path, count=1)
    assert generate(run, tmp_path, count=1).drawn == 1


def test_the_hash_that_a_stopped_folder_holds_stays_the_same():
    stored = "Request(prompt='a', seed=4, guidance=7.5, negative='b', early_negative='c')"
    assert derive_seed(Request("a", 4, 7.5, "b", "c")) == derive_seed(stored)


def test_a_run_on_the_hub_still_knows_its_concepts(run, tmp_path, monkeypatch):
    cached, commit = tmp_path / "hub/models--someone--erased", "0" * 40
    shutil.copytree(run, cached / "snapshots" / commit)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert generate("someone/erased", tmp_path / "images", count=1).concepts == ["qr"]
    with pytest.raises(IcdError, match="cannot load the model someone/else"):
        generate("someone/else", tmp_path / "none")


def test_concepts(run, tmp_path, tmp_path_factory):
    base, options = checkpoint(tmp_path_factory), {"prompt": "a", "overrides": FEW_STEPS}
    assert generate(base, tmp_path / "stock", **options).negative_prompt == ""
    named = generate(base, tmp_path / "named", concepts=["qr"], **options)
    assert named.negative_prompt == "QR code"
    with pytest.raises(IcdError, match="did you mean 'qr'"):
        generate(run, tmp_path / "typo", concepts=["qrs"], **options)
    off = generate(run, tmp_path / "off", prompt="a", overrides={"generate.negative_window": 0})
    assert (off.concepts, off.negative_prompt) == ([], "")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_prompt_files_read_the_same_however_they_were_saved(encoding, tmp_path):
    text = "a café in Málaga, at night"
    (tmp_path / "p.txt").write_bytes(f"{text}\r\n\r\nNone\r\n".encode(encoding))
    assert read_prompts([], tmp_path / "p.txt", None) == [Prompt(text), Prompt("None")]
    table = f"My prompts;;\r\nPrompt;Seed;Guidance scale\r\n{text};7;7,5\r\nNone;;\r\n;;\r\n"
    (tmp_path / "p.CSV").write_bytes(table.encode(encoding))
    read = read_prompts([], tmp_path / "p.CSV", None)
    assert [prompt[:3] for prompt in read] == [(text, 7, 7.5), ("None", None, None)]


def test_a_dataset_gives_its_test_captions(tmp_path_factory):
    dataset = built(tmp_path_factory)
    captions = [row["caption"] for row in Dataset(dataset, "test").rows()]
    assert captions and [prompt.text for prompt in read_prompts([], dataset, None)] == captions


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("p.txt", "\n \n", "holds no prompts"),
        ("p.csv", "a,b\n1,2\n", "no header"),
        ("p.csv", "prompt,seed\ndog,many\n", "prompt 1: the seed 'many'"),
        ("p.csv", "prompt,guidance\ndog,nan\n", "no guidance scale"),
        ("p.xlsx", "PK", "a .txt or .csv"),
    ],
)
def test_wrong_prompt_files(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(IcdError, match=message):
        read_prompts([], tmp_path / name, None)
