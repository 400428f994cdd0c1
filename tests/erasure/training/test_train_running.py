"""Kills, several processes, and the ways in which a run can go wrong."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from filelock import FileLock
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from icd_pipeline import IcdError, generate, load_recipe, train
from icd_pipeline.cli import main
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.erasure.models.settings import ModelSource
from icd_pipeline.erasure.training.model import TrainableModel
from icd_pipeline.erasure.training.objectives.base import Objective
from icd_pipeline.erasure.training.run import train_model
from icd_pipeline.erasure.training.trainer import Trainer
from support.tiny_data import QUICK, built, marked
from support.tiny_models import changed, checkpoint, weights

# Once between two checkpoints, and once with half of a checkpoint written.
KILLED_TWICE = """
import os, signal, sys
from icd_pipeline.cli import main
from icd_pipeline.erasure.training import checkpoint
from icd_pipeline.erasure.training import job
from icd_pipeline.erasure.training import trainer
from icd_pipeline.erasure.training import run

def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)

def between():
    step = trainer.Trainer.step
    trainer.Trainer.step = lambda self, n, batch: die() if n == 4 else step(self, n, batch)

def while_saving():
    save = checkpoint.save_file
    def half(tensors, path, notes):
        save(tensors, path, notes)
        if len(tensors["losses"]) == 9:
            os.truncate(path, 1000)
            die()
    checkpoint.save_file = half

for sabotage in (between, while_saving):
    if not os.fork():  # the imports are paid for once
        sabotage()
        os._exit(main(sys.argv[1:]))
    print(os.WTERMSIG(os.wait()[1]), flush=True)
"""


@pytest.fixture
def dataset(tmp_path_factory):
    return built(tmp_path_factory)


@pytest.fixture
def base(tmp_path_factory):
    return checkpoint(tmp_path_factory)


def command(dataset, out, model, settings):
    flags = [f"--set={field}={value}" for field, value in settings.items()]
    return ["train", str(dataset), str(out), f"--model={model}", *flags]


def logged_losses(run):
    events = EventAccumulator(str(run / "logs")).Reload().Scalars("loss")
    return {event.step: event.value for event in events}


def test_killed_twice_it_ends_as_if_never_stopped(dataset, base, tmp_path):
    settings = QUICK | {"train.steps": 11, "train.batch_size": 5, "train.checkpoint_every": 3}
    settings |= {"train.flip": True, "train.views": 2, "train.previews": 1, "train.cache": True}
    whole = train(dataset, tmp_path / "whole", base, overrides=settings)

    out = tmp_path / "killed"
    environment = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    arguments = [sys.executable, "-c", KILLED_TWICE, *command(dataset, out, base, settings)]
    killed = subprocess.run(arguments, env=environment, capture_output=True, text=True, timeout=600)
    assert killed.stdout.split() == [str(signal.SIGKILL.value)] * 2, killed.stderr
    assert "Resuming after step 3" in killed.stderr
    with pytest.raises(IcdError, match="unfinished run"):
        generate(out, tmp_path / "images")
    with pytest.raises(IcdError, match=r"train\.steps was 11, and is now 12"):
        train(dataset, out, base, overrides=settings | {"train.steps": 12})

    resumed = train(dataset, out, base, overrides=settings)
    assert resumed.resumed_from == 6
    assert not changed(weights(tmp_path / "whole"), weights(out))
    assert (resumed.loss_start, resumed.loss_end) == (whole.loss_start, whole.loss_end)
    assert logged_losses(out) == logged_losses(tmp_path / "whole")
    assert resumed.sheet.read_bytes() == whole.sheet.read_bytes()
    assert Image.open(resumed.sheet).size == (128, 256)  # before, and after
    assert not (out / "unfinished").exists()

    written = (out / "model_index.json").stat().st_mtime_ns
    assert train(dataset, out, base, overrides=settings).resumed_from == 11
    assert (out / "model_index.json").stat().st_mtime_ns == written


@pytest.mark.parametrize("what", [{"train.trainable": "lora"}, {"train.mode": "model"}])
def test_two_processes_on_three_uneven_shards_learn_what_one_does(what, dataset, base, tmp_path):
    data = Dataset(dataset)
    sizes = [len(data.table(shard)) for shard in data.shards]
    assert len(sizes) == 3 and len(set(sizes)) > 1
    settings = QUICK | what | {"train.steps": 9, "train.cache": True}
    settings |= {"train.micro_batch": 2, "train.checkpoint_every": 4, "train.previews": 1}
    alone = train(dataset, tmp_path / "one", base, overrides=settings | {"train.batch_size": 6})

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = ["torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    launch += [f"--master-port={port}", "-m", "icd_pipeline"]
    words = command(dataset, tmp_path / "two", base, settings | {"train.batch_size": 3})
    done = subprocess.run(
        [sys.executable, "-m", *launch, *words, "--json"],
        env=os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    summary = json.loads(done.stdout)
    assert summary["processes"] == 2
    shown = [row for row in data.rows() if row["cells"] or "train.mode" not in what]
    assert summary["steps_per_epoch"] * 6 == len(shown) + summary["repeats_per_epoch"]
    assert summary["loss_end"] == pytest.approx(alone.loss_end, rel=1e-5)
    assert logged_losses(tmp_path / "two") == pytest.approx(logged_losses(tmp_path / "one"), 1e-5)
    one, two = weights(tmp_path / "one"), weights(tmp_path / "two")
    torch.testing.assert_close(two, one, atol=1e-4, rtol=0)


def run_out_of_memory(loss):
    return torch.empty(2**60, dtype=torch.uint8)


@pytest.mark.parametrize(
    ("fault", "message"),
    [(lambda loss: loss * torch.nan, "not finite at step 3"), (run_out_of_memory, "micro_batch")],
)
def test_a_fault_leaves_the_checkpoint_intact(fault, message, dataset, base, tmp_path, monkeypatch):
    settings = QUICK | {"train.steps": 4, "train.checkpoint_every": 1}
    forward, calls = TrainableModel.forward, iter(range(99))
    with monkeypatch.context() as patch, pytest.raises(IcdError, match=message):
        patch.setattr(
            TrainableModel,
            "forward",
            lambda *given: fault(forward(*given)) if next(calls) == 2 else forward(*given),
        )
        train(dataset, tmp_path, base, overrides=settings)
    summary = train(dataset, tmp_path, base, overrides=settings | {"train.micro_batch": 1})
    assert summary.resumed_from == 2
    assert all(tensor.isfinite().all() for tensor in weights(tmp_path).values())


def test_weights_spoilt_by_the_last_step_are_not_saved(dataset, base, tmp_path, monkeypatch):
    monkeypatch.setattr(Trainer, "lr_factor", lambda _, step: float("nan") if step == 2 else 1)
    with pytest.raises(IcdError, match="weights are not finite"):
        train(dataset, tmp_path, base, overrides=QUICK)
    assert not (tmp_path / "model_index.json").exists()


def test_wrong_datasets_are_refused_before_anything_is_written(dataset, base, tmp_path):
    unfinished = shutil.copytree(dataset, tmp_path / "unfinished")
    manifest = unfinished / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"complete": true', '"complete": false'))
    cases = [
        (unfinished, None, "is unfinished"),
        (marked(tmp_path / "clean", concepts=()), None, "no training sample has a concept"),
        (marked(tmp_path / "two", concepts=("qr", "watermark")), None, "with --concept"),
        (marked(tmp_path / "mute", caption=" "), None, "caption_template"),
        (dataset, ["text"], "not in the training split: .*'text'.*qr"),
    ]
    for data, concepts, message in cases:
        with pytest.raises(IcdError, match=message):
            train(data, tmp_path / "out", base, overrides=QUICK, concepts=concepts)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train.mode": "model", "train.trainable": "lora"}, "embeddings alone"),
        ({"train.mode": "model", "train.location": False}, "no embeddings to train"),
        ({"train.views": "fresh", "train.cache": True}, "cannot be cached"),
        ({"train.resolution": 33}, "multiple of 2"),
        ({"train.trainable": "all"}, "scratch only"),
        ({"train.steps": 0}, "train.steps"),
    ],
)
def test_wrong_settings_end_in_one_line(settings, message, dataset, base, tmp_path, capsys):
    assert main(command(dataset, tmp_path, base, settings)) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_out_is_never_someone_elses(dataset, base, tmp_path):
    for taken in (base, dataset, base / "model_index.json"):
        with pytest.raises(IcdError, match="OUT"):
            train(dataset, taken, base, overrides=QUICK)
    with FileLock(tmp_path / ".lock"), pytest.raises(IcdError, match="another run is writing"):
        train(dataset, tmp_path, base, overrides=QUICK)
    train(dataset, tmp_path, base, overrides=QUICK)
    with pytest.raises(IcdError, match="seed was 0, and is now 1"):
        train(dataset, tmp_path, base, overrides=QUICK | {"seed": 1})


def test_a_run_that_saved_nothing_is_replaced(dataset, base, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(IcdError, match="not finite"):
        patch.setattr(Trainer, "step", lambda *_: torch.tensor(torch.nan))
        train(dataset, tmp_path, base, overrides=QUICK | {"seed": 1})
    assert (tmp_path / "icd.json").exists()
    assert train(dataset, tmp_path, base, overrides=QUICK).resumed_from == 0


def test_an_objective_is_one_class(dataset, base, tmp_path):
    class ShrinkOutputBias(Objective):
        def unfreeze(self, model, job):
            model.denoiser.conv_out.bias.requires_grad_()

        def loss(self, model, inputs):
            return model.denoiser.conv_out.bias.square().sum()

    recipe, source = load_recipe(None, QUICK), ModelSource(str(base))
    train_model(Dataset(dataset), tmp_path, source, recipe, None, ShrinkOutputBias)
    before, after, bias = weights(base), weights(tmp_path), "unet/conv_out.bias"
    assert changed(before, after) == {bias} and after[bias].norm() < before[bias].norm()


def test_a_full_disk_is_found_before_the_training(dataset, base, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(IcdError, match="the result would take"):
        train(dataset, tmp_path, base, overrides=QUICK)


def test_a_source_that_changed_after_annotation_is_named(base, tmp_path):
    data = marked(tmp_path, 2)
    shutil.copy(tmp_path / "source/000.png", tmp_path / "source/001.png")
    with pytest.raises(IcdError, match=r"001\.png"):
        train(data, tmp_path / "out", base, overrides=QUICK)


def test_the_recipe_names_an_objective_by_its_file(dataset, base, tmp_path):
    train(dataset, tmp_path / "fmn", base, overrides=QUICK | {"train.objective": "fmn"})
    learned = changed(weights(base), weights(tmp_path / "fmn"))
    assert learned and all(".attn2." in name for name in learned)
    with pytest.raises(IcdError, match="did you mean 'diffusion'"):
        train(dataset, tmp_path / "typo", base, overrides=QUICK | {"train.objective": "difusion"})
    with pytest.raises(IcdError, match="objective"):
        load_recipe(None, {"train.objective": "os:system"})
