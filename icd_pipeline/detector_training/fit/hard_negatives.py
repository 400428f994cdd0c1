"""Where the network, part-way through a fit, sees something that is not there."""

from collections.abc import Sequence
from random import Random

import torch

from icd_pipeline.core.images import resize, size_of
from icd_pipeline.detector_training.fit.examples import SURE, Example, HardNegative
from icd_pipeline.detectors.common.regions import find_regions, to_image
from icd_pipeline.detectors.heatmap.model_file import input_size, zoom
from icd_pipeline.detectors.heatmap.network import HeatmapNetwork

SEARCHED = 4000  # images, at most
LEVEL = -0.5  # logits


@torch.no_grad()
def find_hard_negatives(
    network: HeatmapNetwork, examples: Sequence[Example], size: int, rng: Random, most: int
) -> list[HardNegative]:
    """The false alarms in at most `most` examples; random windows would seldom meet them."""
    hard_negatives = []
    for example in rng.sample(examples, min(len(examples), most, SEARCHED)):
        image = size_of(example.pixels)
        # Another scale each time brings up other mistakes.
        side = zoom(image, size) * (image[0] * image[1]) ** 0.5 * rng.uniform(0.6, 1.1)
        pixels = torch.tensor(resize(example.pixels, input_size(image, max(1, round(side)))))
        maps = network(pixels[None].to(network.head.weight.device))[0].float().cpu().numpy()
        for logits, (concept, boxes) in zip(maps, example.boxes.items(), strict=True):
            for region in find_regions(logits, LEVEL) if example.trust[concept] == SURE else []:
                box = to_image(region.box, logits, image)
                overlaps = ((boxes[:, :2] < box[2:]) & (boxes[:, 2:] > box[:2])).all(1)
                if not overlaps.any():
                    hard_negatives.append(HardNegative(example, box, region.peak - LEVEL))
    return hard_negatives
