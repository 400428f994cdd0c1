"""What the network, part-way through a fit, sees in the training images."""

from collections.abc import Sequence
from random import Random

import numpy as np
import torch

from icd_pipeline.core.images import resize, size_of
from icd_pipeline.detector_training.fit.examples import (
    SURE,
    TAUGHT_ABSENT,
    Example,
    HardNegative,
    as_boxes,
)
from icd_pipeline.detector_training.fit.settings import FitSettings
from icd_pipeline.detectors.common.regions import Heat, find_regions, to_image
from icd_pipeline.detectors.heatmap.boxes import find_boxes
from icd_pipeline.detectors.heatmap.model_file import Calibration, input_size, zoom
from icd_pipeline.detectors.heatmap.network import HeatmapNetwork

SEARCHED = 2500  # images, at most
LEVEL = -0.5  # logits
# Confidences: of the least that may be an image's best guess, and of any further guess.
FAINTEST, LIKELY = 0.15, 0.45


def find_hard_negatives(
    network: HeatmapNetwork, examples: Sequence[Example], size: int, rng: Random, most: int
) -> list[HardNegative]:
    """The false alarms in at most `most` examples; random windows would seldom meet them."""
    hard_negatives = []
    for example in rng.sample(examples, min(len(examples), most, SEARCHED)):
        image = size_of(example.pixels)
        # Another scale each time brings up other mistakes.
        side = zoom(image, size) * (image[0] * image[1]) ** 0.5 * rng.uniform(0.6, 1.1)
        maps = _maps(network, example, max(1, round(side)))
        for logits, (concept, boxes) in zip(maps, example.boxes.items(), strict=True):
            spared = np.vstack([boxes, example.blind.get(concept, as_boxes([]))])
            is_complete = example.trust[concept] in (SURE, TAUGHT_ABSENT)
            for region in find_regions(logits, LEVEL) if is_complete else []:
                box = to_image(region.box, logits, image)
                overlaps = ((spared[:, :2] < box[2:]) & (spared[:, 2:] > box[:2])).all(1)
                if not overlaps.any():
                    hard_negatives.append(HardNegative(example, box, region.peak - LEVEL))
    return hard_negatives


def guess_boxes(
    network: HeatmapNetwork, examples: Sequence[Example], settings: FitSettings
) -> None:
    """Box the likeliest places in each example that is only said to hold a concept.

    The network learns from its guesses, so without a limit they merge until whole images are marks.
    """
    for example in filter(lambda example: example.unboxed, examples):
        maps = dict(zip(example.boxes, _maps(network, example, settings.size), strict=True))
        for concept in example.unboxed:
            image = size_of(example.pixels)
            findings = find_boxes(maps[concept], concept, Calibration(), image, FAINTEST)
            best = max((finding.confidence for finding in findings), default=0)
            likely = [found.box for found in findings if found.confidence >= min(best, LIKELY)]
            boxes = as_boxes(likely)
            shares = ((boxes[:, 2:] - boxes[:, :2]) / image).prod(1)
            example.boxes[concept] = boxes[shares <= settings.largest_guess]


@torch.no_grad()
def _maps(network: HeatmapNetwork, example: Example, size: int) -> Heat:
    pixels = torch.tensor(resize(example.pixels, input_size(size_of(example.pixels), size)))
    return network(pixels[None].to(network.head.weight.device))[0].float().cpu().numpy()
