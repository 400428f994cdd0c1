"""One safetensors file: the trained weights, the optimiser's state, and the progress so far."""

import json
import os
from pathlib import Path

import torch
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from torch import Tensor

from icd_pipeline.erasure.training.data.batches import Truncations
from icd_pipeline.erasure.training.model import TrainableModel
from icd_pipeline.erasure.training.trainer import Trainer
from icd_pipeline.errors import IcdError
from icd_pipeline.system.storage import explaining_write_faults

FORMAT = "1"
STATE = ("step", "exp_avg", "exp_avg_sq", "momentum")  # AdamW's, or Muon's
DTYPE_CODES = {
    torch.float64: "F64",
    torch.float32: "F32",
    torch.bfloat16: "BF16",
    torch.float16: "F16",
    torch.int64: "I64",
}


class Progress(BaseModel):
    losses: list[float] = []  # one for each step done
    truncations: Truncations = Truncations()


def size(model: TrainableModel) -> int:
    """The bytes of a checkpoint: each trained value, and its two moments."""
    return 3 * sum(weights.nbytes for weights in model.trained().values())


def save(path: Path, trainer: Trainer, progress: Progress) -> None:
    tensors = {"losses": torch.tensor(progress.losses, dtype=torch.float64)}
    for name, weights in trainer.weights.items():
        tensors[f"weights/{name}"] = weights.detach()
        state = trainer.optimiser.state.get(weights, {})
        tensors |= {f"{key}/{name}": value for key, value in state.items()}
    notes = {
        "format": FORMAT,
        "cuts": json.dumps(progress.truncations),
        "scaler": json.dumps(trainer.scaler.state_dict()),
    }
    partial = path.with_suffix(".partial")
    with explaining_write_faults(path):
        try:
            save_file(tensors, partial, notes)
        except OSError:
            partial.unlink(missing_ok=True)
            raise
        partial.replace(path)


def save_file(tensors: dict[str, Tensor], path: Path, notes: dict[str, str]) -> None:
    """As safetensors' own, which first copies all from the GPU; this copies one at a time."""
    # The widest numbers first, so that every tensor is aligned.
    names = sorted(tensors, key=lambda name: -tensors[name].element_size())
    header: dict[str, object] = {"__metadata__": notes}
    offset = 0
    for name in names:
        tensor = tensors[name]
        header[name] = {
            "dtype": DTYPE_CODES[tensor.dtype],
            "shape": list(tensor.shape),
            "data_offsets": [offset, offset + tensor.nbytes],
        }
        offset += tensor.nbytes
    encoded = json.dumps(header).encode()
    encoded += b" " * (-len(encoded) % 8)
    with path.open("wb") as file:
        file.write(len(encoded).to_bytes(8, "little") + encoded)
        for name in names:
            file.write(tensors[name].cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
        file.flush()
        os.fsync(file.fileno())  # or a power cut could lose the old one and the new


@torch.no_grad()
def load(path: Path, trainer: Trainer) -> Progress:
    """Restore the trainer from the checkpoint, if there is one; returns how far it had come."""
    if not path.exists():
        return Progress()
    try:
        with safe_open(path, "pt") as file:
            notes, names = file.metadata(), set(file.keys())
            if notes["format"] != FORMAT:
                raise IcdError(f"{path} was written by a later icd-pipeline; upgrade to resume")
            for name, weights in trainer.weights.items():
                weights.copy_(file.get_tensor(f"weights/{name}"))
                if stored := [key for key in STATE if f"{key}/{name}" in names]:
                    trainer.optimiser.state[weights] = {
                        key: file.get_tensor(f"{key}/{name}").to(weights.device, copy=True)
                        for key in stored
                    }
            if scaler := json.loads(notes["scaler"]):
                trainer.scaler.load_state_dict(scaler)
            losses = file.get_tensor("losses").tolist()
            return Progress(losses=losses, truncations=json.loads(notes["cuts"]))
    except (SafetensorError, KeyError, TypeError) as error:
        raise IcdError(f"{path} is damaged ({error}); delete it to start again") from error
