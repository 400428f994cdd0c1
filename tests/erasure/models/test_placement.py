import pytest
import torch
from torch import nn

from icd_pipeline.erasure.models import placement
from icd_pipeline.erasure.models.placement import Int8Linear, Savings, needed_savings


def network(weights):
    return nn.Linear(weights // 1000, 1000, bias=False, device="meta")


class Flux:
    large, denoiser, encoders = True, network(11_900_000_000), (network(4_900_000_000),)


@pytest.mark.parametrize(
    ("gib", "can_offload", "expected"),
    [
        (44.5, True, Savings(offload=False, quantise=False)),
        (31.5, True, Savings(offload=True, quantise=False)),
        (31.5, False, Savings(offload=False, quantise=True)),
        (22.3, True, Savings(offload=True, quantise=True)),
    ],
)
def test_the_least_that_makes_room_is_chosen(gib, can_offload, expected, monkeypatch):
    monkeypatch.setattr(placement, "capacity", lambda _: gib * 2**30)
    assert needed_savings(Flux, torch.device("cuda"), torch.bfloat16, can_offload) == expected


def test_an_8_bit_layer_is_within_a_percent_and_keeps_no_wide_copy():
    torch.manual_seed(0)
    layer, kept = nn.Linear(256, 128).requires_grad_(False), []
    inputs, gradient = torch.randn(3, 5, 256, requires_grad=True), torch.randn(3, 5, 128)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t) or t, lambda t: t):
        rounded = Int8Linear(layer)(inputs)
    assert sum(tensor.nbytes for tensor in kept) < 0.3 * layer.weight.nbytes
    exact = layer(inputs)
    gradients = [torch.autograd.grad(output, inputs, gradient)[0] for output in (rounded, exact)]
    for ours, theirs in ((rounded, exact), gradients):
        assert 0 < (ours - theirs).norm() < 0.01 * theirs.norm()
