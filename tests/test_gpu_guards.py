"""What only a GPU would show, with stand-ins for it; and a rehearsal of `make gpu-check`."""

import io
import json
import os
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from icd_pipeline.data.executors import ray as on_ray
from icd_pipeline.detectors.heatmap import gpu
from icd_pipeline.detectors.heatmap.detector import BUNDLED
from icd_pipeline.detectors.heatmap.model_file import read_info
from icd_pipeline.erasure.training import checkpoint, cluster
from icd_pipeline.errors import IcdError
from icd_pipeline.system import devices
from support import TESTS, tiny_models
from support.tiny_data import built, planned

BENCHMARKS = TESTS.parent / "benchmarks"


def test_no_jpeg_is_decoded_while_another_threads_batch_is_on_the_device(monkeypatch):
    network = gpu.GpuNetwork(BUNDLED, read_info(BUNDLED), torch.device("cpu"))
    jpeg = io.BytesIO()
    Image.new("RGB", (8, 8)).save(jpeg, "JPEG")
    events, decode, together = [], gpu.decode_jpeg, threading.Barrier(4)

    def decoding(*arguments):
        assert torch.cpu.current_stream() is network._decoding
        events.append("decoding")
        return decode(*arguments)

    def running(images):
        time.sleep(0.05)  # lets the others in, if anything does
        events.append("maps are back")

    def detect(_):
        together.wait()
        network.run_jpegs([jpeg.getvalue()])

    monkeypatch.setattr(gpu, "decode_jpeg", decoding)
    monkeypatch.setattr(network, "_run", running)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(detect, range(4)))
    assert events == ["decoding", "maps are back"] * 4


def test_only_a_process_that_finished_leaves_its_group_at_exit(monkeypatch):
    at_exit = set()
    monkeypatch.setattr(
        cluster, "atexit", mock.Mock(register=at_exit.add, unregister=at_exit.discard)
    )
    state = mock.Mock(device="cpu", process_index=0, num_processes=2)
    monkeypatch.setattr(cluster, "PartialState", lambda **_: state)
    first = cluster.Cluster()
    first.wait()
    assert not at_exit
    first.finish()
    assert len(at_exit) == 1
    cluster.Cluster()  # a second run in the same program may fail, too
    assert not at_exit


def test_a_checkpoint_comes_to_the_host_one_tensor_at_a_time(tmp_path, monkeypatch):
    torch.manual_seed(0)
    tensors = {
        "odd": torch.randn(3).bfloat16(),
        "step": torch.tensor(7.0),
        "filters": torch.randn(2, 3, 4, 4).to(memory_format=torch.channels_last),
        "losses": torch.randn(5).double(),
        "none": torch.empty(0),
    }
    copies = []

    def to_host(tensor):
        assert all(storage() is None for storage in copies)
        copy = tensor.clone()
        copies.append(weakref.ref(copy.untyped_storage()))
        return copy

    with monkeypatch.context() as patch:
        patch.setattr(torch.Tensor, "cpu", to_host)
        checkpoint.save_file(tensors, tmp_path / "file", {"format": "1"})
    assert len(copies) == len(tensors)
    torch.testing.assert_close(load_file(tmp_path / "file"), tensors, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("gpus", "asked", "light", "actors", "share"),
    [
        (2, None, False, 32, 1 / 16),
        (2, 40, False, 40, 1 / 20),
        (2, None, True, 96, 0),
        (0, None, False, 96, 0),
    ],
)
def test_ray_starts_no_more_actors_than_its_gpus_hold(
    monkeypatch, gpus, asked, light, actors, share
):
    ray = mock.Mock(cluster_resources=lambda: {"CPU": 96.0, "GPU": float(gpus)})
    monkeypatch.setattr(on_ray, "ray", ray)
    with on_ray.start_actors(None, "auto", asked, light) as workers:
        assert len(workers) == actors
    assert ray.remote().options.call_args.kwargs["num_gpus"] == share


def gpu_check(*words):
    command = [sys.executable, BENCHMARKS / "gpu_check.py", *words]
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": "-1"}
    return subprocess.run(command, env=hidden, capture_output=True, text=True)


def test_gpu_check_is_rehearsed_and_its_parts_share_one_file(tmp_path):
    out = tmp_path / "result.json"
    assert "there is no NVIDIA GPU" in gpu_check("--out", out).stderr
    done = gpu_check("--rehearse", "--out", out, "--only=train/sd1/resumed", "--only=detect/ppocr")
    assert done.returncode == 0, done.stdout + done.stderr
    assert gpu_check("--rehearse", "--out", out, "annotate", "--seconds=0").returncode == 1
    statuses = {
        name: check["status"] for name, check in json.loads(out.read_text())["checks"].items()
    }
    assert statuses == {
        "train/sd1/resumed": "passed",
        "detect/ppocr": "skipped",
        "annotate": "failed",
    }


@pytest.mark.parametrize(
    ("found", "expected", "status"),
    [
        ([3, 4.1], [3, 4], "passed"),
        ([3, 5], [3, 4], "failed"),
        ([3, np.nan], [3, 4], "failed"),
        ([3], [3, 3], "failed"),
        ([0, 0], [0, 0], "failed"),  # such a check could never fail
    ],
)
def test_gpu_check_fails_what_differs(monkeypatch, found, expected, status):
    monkeypatch.syspath_prepend(BENCHMARKS)
    from gpu_check import compare

    assert compare({"x": np.array(found)}, {"x": np.array(expected)}, 0.05)["status"] == status


def test_a_real_model_is_not_trained_on_the_cpu_beside_an_idle_gpu(monkeypatch, tmp_path_factory):
    monkeypatch.setattr(devices, "best_device", lambda: torch.device("cpu"))
    monkeypatch.setattr(devices, "_why_gpu_is_idle", lambda: "the driver is too old")
    dataset = built(tmp_path_factory)
    with pytest.raises(IcdError, match="the driver is too old"):
        planned(dataset, tiny_models.checkpoint(tmp_path_factory), {})
    assert planned(dataset, "scratch", {}).plan.steps
