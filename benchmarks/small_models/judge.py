"""A judge for scenes of 32 px, fitted in seconds. It finds marks, and names the subject."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional

from icd_pipeline.core.images import decode, resize, size_of
from icd_pipeline.data.samples import read_samples
from icd_pipeline.data.scenes import THINGS
from icd_pipeline.detectors import Detector
from icd_pipeline.erasure.training.torch_dataset import TorchDataset
from icd_pipeline.records import Finding, Pixels

SIDE, STEPS, BATCH, LEARNING_RATE = 32, 1500, 32, 0.004
FILLED = BATCH // 4
SUBJECTS = list(THINGS)
LAYERS = ((3, 16, 1), (16, 32, 2), (32, 32, 1), (32, 48, 2))  # channels in and out, and stride


class SceneJudge(Detector):
    name: str = "small_models.judge:SceneJudge"
    weights: Path

    def concepts(self) -> list[str]:
        return ["watermark"]

    def files(self) -> list[Path]:
        return [self.weights]

    def detect(self, images: Sequence[Pixels], floor: float) -> list[list[Finding]]:
        confidences = self._logits(_as_batch(images))[:, 0].sigmoid().tolist()
        return [
            [Finding("watermark", confidence, (0, 0, *size_of(image)))] * (confidence >= floor)
            for image, confidence in zip(images, confidences, strict=True)
        ]

    def recognised(self, source: Path, subjects: Sequence[str]) -> float:
        """Of the images whose caption asks for one of `subjects`, the percentage that show it."""
        images, asked = read_scenes(source)
        is_right = self._logits(images)[:, 1:].argmax(1) == asked
        counts = torch.isin(asked, torch.tensor(list(map(SUBJECTS.index, subjects))))
        return 100 * is_right[counts].float().mean().item()

    @cached_property
    def _network(self) -> nn.Module:
        network = _network()
        network.load_state_dict(load_file(self.weights))
        return network.eval()

    @torch.no_grad()
    def _logits(self, images: Tensor) -> Tensor:
        return self._network(images)


def subject_of(caption: str) -> str:
    return next(word for word in caption.split() if word in SUBJECTS)


def read_scenes(source: Path) -> tuple[Tensor, Tensor]:
    """The images, from -1 to 1, and the position of each one's subject in `SUBJECTS`."""
    samples = list(read_samples(source))
    subjects = [SUBJECTS.index(subject_of(sample.caption)) for sample in samples]
    return _as_batch(decode(sample.image)[0] for sample in samples), torch.tensor(subjects)


def fit_judge(pairs: Sequence[tuple[Path, Path]], path: Path) -> None:
    """Each pair is two datasets of the same scenes, without marks and with them.

    Marks fade to half and images blur, as they do when a small model draws them. A quarter of the
    clean examples have a box painted over, or any smooth patch would pass for a faded mark.
    """
    torch.manual_seed(0)
    clean, subjects = map(torch.cat, zip(*(read_scenes(pair[0]) for pair in pairs), strict=True))
    marked = torch.cat([read_scenes(pair[1])[0] for pair in pairs])
    items = (item for pair in pairs for item in TorchDataset(pair[1], size=SIDE, scale=1))
    filled = torch.stack([item["image"] for item in items])
    network = _network()
    optimiser = torch.optim.AdamW(network.parameters(), LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, STEPS)
    is_marked = (torch.arange(2 * BATCH) >= BATCH).float()
    for _ in range(STEPS):
        picked = torch.randint(len(clean), (BATCH,))
        faded = clean[picked].lerp(marked[picked], (1 + torch.rand(BATCH, 1, 1, 1)) / 2)
        images = torch.cat([clean[picked[:-FILLED]], filled[picked[-FILLED:]], faded])
        blur, grain = torch.rand(2, 2 * BATCH, 1, 1, 1)
        images = images.lerp(functional.avg_pool2d(images, 3, 1, 1, count_include_pad=False), blur)
        logits = network(images + 0.04 * grain * torch.randn_like(images))
        loss = functional.binary_cross_entropy_with_logits(logits[:, 0], is_marked)
        loss += functional.cross_entropy(logits[: BATCH - FILLED, 1:], subjects[picked[:-FILLED]])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    save_file(network.state_dict(), path)


def _as_batch(images: Iterable[Pixels]) -> Tensor:
    pixels = np.stack([resize(image, (SIDE, SIDE)) for image in images])
    return torch.from_numpy(pixels).permute(0, 3, 1, 2) / 127.5 - 1


def _network() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs, stride in LAYERS:
        layers += [nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
    head = nn.Linear(LAYERS[-1][1], 1 + len(SUBJECTS))
    return nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten(), head)
