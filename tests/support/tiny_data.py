"""Small datasets whose marks are rectangles of pure colour, so that pixels tell where they are."""

import json
import re
from functools import cache, partial
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image

from icd_pipeline import annotate, build
from icd_pipeline.data.scenes import write_scenes
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.detectors import Detector
from icd_pipeline.erasure.models.settings import ModelSource
from icd_pipeline.erasure.training.data.batches import make_batch
from icd_pipeline.erasure.training.data.images import ImageReader
from icd_pipeline.erasure.training.job import TrainingJob
from icd_pipeline.recipe import load_recipe
from icd_pipeline.records import Finding

CHANNELS = {"qr": 0, "watermark": 2}  # backgrounds use green alone
BRIEF = {"train.steps": 3, "train.batch_size": 2, "train.previews": 0, "generate.steps": 4}
QUICK = BRIEF | {"train.method": "paper"}  # which leaves the most to check: tokens and exports
PLAIN = {"train.name": False, "train.location": False, "train.reweight": False}


class Colours(Detector):
    def concepts(self):
        return list(CHANNELS)

    def detect(self, images, floor):
        return [
            [
                Finding(concept, 1.0, box)
                for concept, channel in CHANNELS.items()
                if (box := Image.fromarray(image[..., channel]).getbbox())
            ]
            for image in images
        ]


def write_marked(folder, count, sizes, concepts=("qr",), caption="photo {}"):
    """Of n concepts, image i has the first i % (n + 1)."""
    folder.mkdir(parents=True)
    random, lines = Random(0), []
    for number in range(count):
        width, height = sizes[number % len(sizes)]
        pixels = np.zeros((height, width, 3), np.uint8)
        pixels[..., 1] = np.random.default_rng(number).integers(0, 256, (height, width))
        for concept in concepts[: number % (len(concepts) + 1)]:
            x, y = random.randrange(width - 2), random.randrange(height - 2)
            across, down = random.randint(2, width // 2), random.randint(2, height // 2)
            pixels[y : y + down, x : x + across, CHANNELS[concept]] = 255
        Image.fromarray(pixels).save(folder / f"{number:03d}.png")
        lines.append(json.dumps({"file_name": f"{number:03d}.png", "text": caption.format(number)}))
    (folder / "metadata.jsonl").write_text("\n".join(lines))
    return folder


def annotated(source, out, **fields):
    annotate(source, out, {"detectors": [Colours(name="tiny_data:Colours")], **fields}, workers=1)
    return out


def marked(folder, count=12, sizes=((32, 32),), **options):
    return annotated(write_marked(folder / "source", count, sizes, **options), folder / "dataset")


@cache
def _built(folder):
    source = write_scenes(folder / "train-scenes", 26, 64)
    settings = {"size": 64, "detectors": [], "shard_size": 11, "test_share": 0.15}
    build(source, folder / "train-dataset", "icd-qr", overrides=settings, workers=1)
    return folder / "train-dataset"


def built(tmp_path_factory):
    """Scenes with QR codes in three uneven shards, made once for all tests."""
    return _built(tmp_path_factory.getbasetemp())


def planned(dataset, model, overrides, concepts=None):
    """A job that is loaded and planned, and has written nothing."""
    data = Dataset(dataset)
    recipe = load_recipe(None, QUICK | overrides, base=data.recipe_base)
    return TrainingJob(
        data, Path(dataset) / "never-written", ModelSource(str(model)), recipe, concepts
    )


def batches_of(run, folder):
    return partial(make_batch, run, ImageReader(run.dataset, run.plan, folder).read)


def coloured_cells(image, concept, rows, columns):
    ys, xs = np.nonzero(image[..., CHANNELS[concept]].numpy())
    return sorted(
        {y * rows // 32 * columns + x * columns // 32 for y, x in zip(ys, xs, strict=True)}
    )


def read_prompt(run, ids):
    text = run.family.tokenizers[0].decode(ids[0], skip_special_tokens=True)
    return re.sub(r"\s+", "", text)
