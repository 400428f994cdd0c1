"""Boxes from a network that only judges whole images, be it a CNN or a transformer.

A place's relevance is activation × gradient, summed over channels (HiResCAM), at the last layer
whose places still bear on the verdict. For a CNN with a linear head that is exactly its class
activation map; for a ViT it follows what each patch hands the class token in the last block.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from icd_pipeline.core.images import resize, size_of
from icd_pipeline.detectors.common.inputs import Normalisation
from icd_pipeline.detectors.common.regions import Heat, relevance_findings
from icd_pipeline.detectors.common.runtime import with_gradients
from icd_pipeline.errors import IcdError
from icd_pipeline.records import Finding, Pixels
from icd_pipeline.system.devices import best_device

Judge = Callable[[Tensor], Mapping[str, Tensor]]  # a batch in; each concept's log-odds out
MAX_BATCH = 16
MAX_EXTRA_TOKENS = 8  # class, distillation and register tokens, which come before the patches


class Locator:
    def __init__(
        self, network: nn.Module, judge: Judge, side: int, normalisation: Normalisation
    ) -> None:
        """`judge` calls `network`, on whole images squashed to `side`: a crop loses corners."""
        self.judge, self.side, self.normalisation = judge, side, normalisation
        self.device = best_device()
        network.eval().requires_grad_(False).to(self.device)
        self.layer = self._last_spatial_layer(network)

    def find(self, images: Sequence[Pixels], floor: float, extent: float) -> list[list[Finding]]:
        """Each image's findings; a box holds the places above `extent` of the peak relevance."""
        found: list[list[Finding]] = [[] for _ in images]
        for start in range(0, len(images), MAX_BATCH):
            verdicts = self._verdicts(images[start : start + MAX_BATCH])
            for concept, pairs in verdicts.items():
                for index, (confidence, relevance) in enumerate(pairs, start):
                    size = size_of(images[index])
                    findings = relevance_findings(relevance, concept, confidence, size, extent)
                    found[index] += [finding for finding in findings if finding.confidence >= floor]
        return found

    @with_gradients()
    def _verdicts(self, images: Sequence[Pixels]) -> dict[str, list[tuple[float, Heat]]]:
        squares = [resize(image, (self.side, self.side)) for image in images]
        batch = torch.from_numpy(self.normalisation.batch(squares)).to(self.device)
        tapped: list[Tensor] = []

        def tap(_module: nn.Module, _inputs: Any, output: Tensor) -> Tensor:
            # Gradients start here, so only the head is ever run backwards.
            tapped[:] = [output.detach().requires_grad_()]
            return tapped[0].clone()

        with self.layer.register_forward_hook(tap):
            log_odds = self.judge(batch)
        verdicts = {}
        for concept, odds in log_odds.items():
            (gradient,) = torch.autograd.grad(odds.sum(), tapped, retain_graph=True)
            maps = _relevance(tapped[0].detach(), gradient)
            verdicts[concept] = list(zip(odds.sigmoid().tolist(), maps.cpu().numpy(), strict=True))
        return verdicts

    def _last_spatial_layer(self, network: nn.Module) -> nn.Module:
        outputs: list[tuple[nn.Module, Tensor]] = []

        def note(module: nn.Module, _inputs: Any, output: Any) -> None:
            spatial = isinstance(output, Tensor) and _places(output) is not None
            if spatial and output.requires_grad and len(output) == 1:
                outputs.append((module, output))

        # These may hold attention matrices, which are square but are not pictures.
        passed_over = nn.Identity | nn.Dropout | nn.Softmax
        layers = [layer for layer in network.modules() if not isinstance(layer, passed_over)]
        hooks = [layer.register_forward_hook(note) for layer in layers]
        noise = torch.randn(1, 3, self.side, self.side, generator=torch.Generator().manual_seed(0))
        verdict = next(iter(self.judge(noise.to(self.device).requires_grad_()).values()))
        for hook in hooks:
            hook.remove()
        for layer, output in reversed(outputs):
            (gradient,) = torch.autograd.grad(verdict, output, retain_graph=True, allow_unused=True)
            slopes = None if gradient is None else _places(gradient)
            if slopes is not None and slopes.any():
                return layer
        raise IcdError("the detector's model has no layer that says where in an image it looked")


def _places(values: Tensor) -> Tensor | None:
    """A layer's values as batch × side × side × channels; None if it has no places."""
    if values.ndim == 4 and values.shape[2] == values.shape[3] > 1:
        return values.movedim(1, 3)
    if values.ndim == 4 and values.shape[1] == values.shape[2] > 1:
        return values
    if values.ndim == 3 and values.shape[2] > 1:
        side = math.isqrt(values.shape[1])
        if side > 1 and values.shape[1] - side**2 <= MAX_EXTRA_TOKENS:
            return values[:, -(side**2) :].unflatten(1, (side, side))
    return None


def _relevance(activation: Tensor, gradient: Tensor) -> Tensor:
    places, slopes = _places(activation), _places(gradient)
    assert places is not None and slopes is not None
    if activation.ndim == 3:
        # What all tokens share says nothing about where, and attention piles up on a few of them.
        # Left alone, the first swamps the map and the second shrinks a box to a dot.
        places = places - places.mean((1, 2), keepdim=True)
        slopes = slopes / slopes.norm(dim=3, keepdim=True).clamp(min=1e-20) ** 0.75
    return (places * slopes).sum(3)
