"""What each kind of LoRA does to one layer: the arithmetic of the tools that train them."""

import torch
from torch import Tensor

Parts = dict[str, Tensor]  # a layer's tensors in a LoRA file, by the names below

# Each part's name here, by the endings that files give it.
PART_NAMES = {
    "lora_down.weight": "down",
    "lora_up.weight": "up",
    "lora_mid.weight": "mid",
    "lora_A.weight": "down",
    "lora_B.weight": "up",
    "lora_A.default.weight": "down",
    "lora_B.default.weight": "up",
    "lora.down.weight": "down",
    "lora.up.weight": "up",
    "lora_linear_layer.down.weight": "down",
    "lora_linear_layer.up.weight": "up",
    "down.weight": "down",
    "up.weight": "up",
    "lora_magnitude_vector": "magnitude",
    "lora_magnitude_vector.weight": "magnitude",
    "w_norm": "diff",
    "b_norm": "diff_b",
    **{name: name for name in ("alpha", "dora_scale", "diff", "diff_b")},
    **{f"hada_{end}": f"hada_{end}" for end in ("w1_a", "w1_b", "w2_a", "w2_b", "t1", "t2")},
    **{f"lokr_{end}": f"lokr_{end}" for end in ("w1", "w1_a", "w1_b", "w2", "w2_a", "w2_b", "t2")},
}


def merged_weight(weight: Tensor, parts: Parts) -> Tensor:
    """KeyError if a part is missing, and ValueError if the parts are for another shape."""
    change = _change(parts)
    if change.shape[0] != weight.shape[0] or change.numel() != weight.numel():
        raise ValueError(f"it has the shape {list(change.shape)}, not {list(weight.shape)}")
    merged = weight + change.reshape(weight.shape)
    if "magnitude" in parts:  # peft's DoRA has one for each output, in any shape
        return _with_lengths(merged, parts["magnitude"], axis=0)
    if "dora_scale" in parts:  # LyCORIS's is a column for the outputs, or a row for the inputs
        lengths = parts["dora_scale"]
        return _with_lengths(merged, lengths, axis=0 if len(lengths) == len(weight) else 1)
    return merged


def scale(parts: Parts, rank: int) -> float:
    return float(parts["alpha"]) / rank if "alpha" in parts else 1.0


def _change(parts: Parts) -> Tensor:
    if "diff" in parts:
        return parts["diff"]
    if any(name.startswith("hada_") for name in parts):
        first = _product(parts["hada_w1_a"], parts["hada_w1_b"], parts.get("hada_t1"))
        second = _product(parts["hada_w2_a"], parts["hada_w2_b"], parts.get("hada_t2"))
        return first * second * scale(parts, len(parts["hada_w1_b"]))
    if any(name.startswith("lokr_") for name in parts):
        return _kronecker(parts)
    up, down = parts["up"].flatten(1), parts["down"]
    product = _product(up.T, down, parts["mid"]) if "mid" in parts else _product(up, down)
    return product * scale(parts, len(down))


def _product(left: Tensor, right: Tensor, core: Tensor | None = None) -> Tensor:
    """With a `core`, a convolution in Tucker's form, in which `left` has the rank first."""
    if core is None:
        return left @ right.flatten(1)
    return torch.einsum("abhw,ao,bi->oihw", core, left, right.flatten(1))


def _kronecker(parts: Parts) -> Tensor:
    """Alpha counts only if one of the two factors is itself of low rank."""
    factors, strength = [], 1.0
    for name, core in (("lokr_w1", None), ("lokr_w2", parts.get("lokr_t2"))):
        if name in parts:
            factors.append(parts[name].flatten(1))
        else:
            factors.append(_product(parts[f"{name}_a"], parts[f"{name}_b"], core).flatten(1))
            strength = scale(parts, len(parts[f"{name}_b"]))
    return torch.kron(factors[0].contiguous(), factors[1].contiguous()) * strength


def _with_lengths(weight: Tensor, lengths: Tensor, axis: int) -> Tensor:
    others = [dimension for dimension in range(weight.ndim) if dimension != axis]
    norms = torch.linalg.vector_norm(weight, dim=others, keepdim=True)
    return weight * lengths.reshape(norms.shape) / norms.clamp(min=1e-12)
