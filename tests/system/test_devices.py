"""No GPU is needed: where one would answer, a stand-in does."""

import subprocess
import sys

import pytest
import torch

from icd_pipeline.errors import IcdError
from icd_pipeline.system.devices import best_device, choose_dtype, refuse_idle_gpu, visible_gpus


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    """Where to put the only program on the PATH."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return tmp_path / "nvidia-smi"


def write_program(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


@pytest.mark.parametrize(
    ("variable", "expected"),
    [("", []), ("-1", []), ("3,5", ["3", "5"]), ("0,-1,2", ["0"]), ("GPU-1f", ["GPU-1f"])],
)
def test_the_variable_says_which_gpus_are_visible(nvidia_smi, monkeypatch, variable, expected):
    write_program(nvidia_smi, "echo GPU-a")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", variable)
    assert visible_gpus() == expected


def test_without_the_variable_the_driver_is_asked(nvidia_smi):
    assert visible_gpus() == []
    write_program(nvidia_smi, "echo GPU-a; echo GPU-b")
    assert visible_gpus() == ["GPU-a", "GPU-b"]
    write_program(nvidia_smi, "echo No devices were found; exit 6")
    assert visible_gpus() == []


def test_counting_gpus_does_not_load_torch(nvidia_smi):
    code = "import sys, icd_pipeline.system.devices as d; d.visible_gpus(); "
    subprocess.run([sys.executable, "-c", code + "sys.exit('torch' in sys.modules)"], check=True)


def test_the_best_device_is_the_cpu_or_a_gpu_that_works(monkeypatch):
    def full(*_, **__):
        raise RuntimeError("out of memory")

    choose = best_device.__wrapped__  # past the cache, which other tests share
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    monkeypatch.setattr(torch, "ones", full)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: None)
    assert choose().type == "cpu"
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    with pytest.raises(IcdError, match=r"GPU cannot be used \(out of memory\)"):
        choose()
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert choose().type == "cuda"


@pytest.mark.parametrize(
    ("precision", "device", "has_bf16", "expected"),
    [
        ("auto", "cpu", True, torch.float32),
        ("auto", "cuda", True, torch.bfloat16),
        ("auto", "cuda", False, torch.float16),
        ("bf16", "cpu", False, torch.bfloat16),
        ("fp16", "cuda", True, torch.float16),
        ("fp32", "cuda", True, torch.float32),
    ],
)
def test_the_number_format(monkeypatch, precision, device, has_bf16, expected):
    def supported(including_emulation=True):
        return has_bf16 or including_emulation

    monkeypatch.setattr(torch.cuda, "is_bf16_supported", supported)
    assert choose_dtype(precision, torch.device(device)) == expected


def test_a_gpu_that_torch_cannot_use_is_not_passed_over_in_silence(nvidia_smi, monkeypatch, caplog):
    def too_old():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12040).")

    monkeypatch.setattr(torch.cuda, "init", too_old)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: None)
    monkeypatch.setattr("icd_pipeline.system.devices.best_device", best_device.__wrapped__)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    refuse_idle_gpu()  # the variable names a card that the machine does not have
    write_program(nvidia_smi, "echo GPU-a")
    with pytest.raises(IcdError, match=r"driver on your system is too old.*Update the driver"):
        refuse_idle_gpu()
    assert "Running on the CPU" in caplog.text
    for hidden in ("", "-1"):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", hidden)
        refuse_idle_gpu()
