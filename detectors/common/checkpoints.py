"""Read weights from users' files without running any code that a file names."""

import io
import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from icd_pipeline.detectors.common.runtime import loading

# All that a pickled array needs: its class, its type, and the functions that refill it.
_ARRAY_PARTS = {
    ("_codecs", "encode"),
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.numeric", "_frombuffer"),
}


class _Ignored:
    """Stands in for whatever else a training checkpoint holds, such as its optimiser."""

    def __init__(self, *_: Any) -> None: ...

    def __setstate__(self, _: Any) -> None: ...


class _ArrayReader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core")
        if (module, name) not in _ARRAY_PARTS:
            raise pickle.UnpicklingError(f"it holds {module}.{name}, which is not an array")
        return super().find_class(module, name)


def read_tensors(path: Path) -> dict[str, torch.Tensor]:
    """A file's tensors by name. A file of one bare array gives it the name ""."""
    with loading(path):
        content = _read(path)
        if isinstance(content, np.ndarray | torch.Tensor):
            content = {"": content}
        for wrapper in ("state_dict", "model_state_dict", "model"):
            if isinstance(content.get(wrapper), dict):
                content = content[wrapper]
        return {
            # DataParallel saves every name with this prefix.
            name.removeprefix("module."): torch.tensor(value)
            if isinstance(value, np.ndarray)
            else value.detach()
            for name, value in content.items()
            if isinstance(value, np.ndarray | torch.Tensor)
        }


def _read(path: Path) -> Any:
    match path.suffix.lower():
        case ".safetensors":
            return safetensors.torch.load_file(path)
        case ".npy":
            return np.load(path)
        case ".npz":
            with np.load(path) as arrays:
                return dict(arrays)
        case ".p" | ".pkl":
            return _ArrayReader(io.BytesIO(path.read_bytes())).load()
    listed = zipfile.is_zipfile(path)  # files from before PyTorch 1.6 cannot be listed
    foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path) if listed else []
    with torch.serialization.safe_globals([(_Ignored, name) for name in foreign]):
        return torch.load(path, map_location="cpu", weights_only=True)
