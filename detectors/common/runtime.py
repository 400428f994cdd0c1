"""Where a detector's network runs, and where its weights come from."""

import os
import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from icd_pipeline.errors import IcdError

if TYPE_CHECKING:
    from onnxruntime import InferenceSession


def open_session(model: Path | bytes) -> "InferenceSession":
    """An ONNX model, on a GPU where onnxruntime has one; else on OMP_NUM_THREADS threads."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    # onnxruntime reads neither the variable nor this process's share of the machine.
    threads = os.environ.get("OMP_NUM_THREADS", "")
    options.intra_op_num_threads = int(threads) if threads.isdigit() else 0
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers: list[str | tuple[str, dict[str, str]]] = ["CPUExecutionProvider"]
    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        with redirect_stdout(sys.stderr):  # CUDA's libraries lie in pip's folders, off the path
            onnxruntime.preload_dlls()
        # The default would time every kernel again for each new image size.
        providers.insert(0, ("CUDAExecutionProvider", {"cudnn_conv_algo_search": "HEURISTIC"}))
    with loading("the ONNX model" if isinstance(model, bytes) else model):
        return onnxruntime.InferenceSession(model, options, providers)


@contextmanager
def with_gradients() -> Iterator[None]:
    """Whatever the caller has switched off: weights loaded in inference mode give no maps."""
    import torch

    with torch.inference_mode(False), torch.enable_grad():
        yield


@contextmanager
def loading(what: object) -> Iterator[None]:
    """Libraries raise nearly anything for a wrong name, a damaged file or a hub out of reach."""
    try:
        yield
    except IcdError:
        raise
    except Exception as error:
        reason = textwrap.shorten(str(error), 400) or type(error).__name__
        raise IcdError(f"cannot load {what}: {reason}") from error


def existing(weights: Path, detector: str) -> Path:
    """The path, or an IcdError that says whose file is missing."""
    if not weights.is_file():
        raise IcdError(f"the {detector} detector's file {weights} does not exist")
    return weights


def require_extra(extra: str, package: str) -> None:
    """Say how to get a package that is an extra, named after its detector, for its licence."""
    if find_spec(package) is None:
        raise IcdError(
            f"the {extra} detector needs {package}, which is not installed by default because "
            f"it brings AGPL-3.0 terms: pip install 'icd-pipeline[{extra}]'"
        )


def package_file(package: str, pattern: str) -> Path:
    """A file inside an installed package, found without the cost of importing it."""
    spec = find_spec(package)
    matches = sorted(Path(spec.origin).parent.glob(pattern)) if spec and spec.origin else []
    if not matches:
        raise IcdError(f"{package}/{pattern} is missing; `pip install {package}` brings it")
    return matches[-1]
