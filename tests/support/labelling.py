"""A detector whose findings follow from an image's colour, and a stand-in for labelling tools."""

import io
import json

import pytest
from PIL import Image

import icd_pipeline as icd
from icd_pipeline.data.executors import local

SIZE = 40, 32
SEEN = []  # (concept, image) for each image that a Reader was shown


def photo(number):
    """Its red is its number, which so outlives cropping and JPEG."""
    buffer = io.BytesIO()
    Image.new("RGB", SIZE, (number * 5, 90, 90)).save(buffer, "JPEG", quality=100)
    return buffer.getvalue()


def number_of(pixels):
    return round(int(pixels[0, 0, 0]) / 5)


def finding(number):
    """The confidence and box of what a Reader finds in photo `number`."""
    return (0.2, 0.55, 0.9)[number % 3], (number % 7, number // 7, 20 + number % 5, 20)


class Reader(icd.Detector):
    name: str = "reader"
    concept: str = "watermark"

    def concepts(self):
        return [self.concept]

    def detect(self, images, floor):
        SEEN.extend((self.concept, number_of(image)) for image in images)
        return [[icd.Finding(self.concept, *finding(number_of(image)))] for image in images]


@pytest.fixture
def in_this_process(monkeypatch):
    """Workers are threads, so that runs start at once and SEEN is filled."""
    monkeypatch.setattr(local, "start_processes", lambda job, count: [local.ThreadWorker(job)])
    SEEN.clear()


def write_coco(path, boxes, concepts=("watermark",), **fields):
    """`boxes` are {file name: [(concept, (x0, y0, x1, y1))]}; `fields` go to every image."""
    images = [{"id": id, "file_name": name, **fields} for id, name in enumerate(boxes)]
    annotations = [
        {"image_id": id, "category_id": concepts.index(concept), "bbox": [x0, y0, x1 - x0, y1 - y0]}
        for id, labels in enumerate(boxes.values())
        for concept, (x0, y0, x1, y1) in labels
    ]
    categories = [{"id": id, "name": name} for id, name in enumerate(concepts)]
    coco = {"images": images, "annotations": annotations, "categories": categories}
    path.write_text(json.dumps(coco))
    return path


def read_coco(folder):
    """What a tool keeps of an export: {file name: [(concept, box)]}."""
    boxes = {}
    for path in sorted(folder.glob("annotations/*.json")):
        coco = json.loads(path.read_text())
        concepts = {category["id"]: category["name"] for category in coco["categories"]}
        names = {image["id"]: image["file_name"] for image in coco["images"]}
        boxes |= {name: [] for name in names.values()}
        for label in coco["annotations"]:
            x, y, width, height = label["bbox"]
            box = x, y, x + width, y + height
            boxes[names[label["image_id"]]].append((concepts[label["category_id"]], box))
    return boxes


def labels_of(row, concept="watermark", threshold=0.5):
    found = (box for box in row["detections"] if box["concept"] == concept)
    return {tuple(box["box"]) for box in found if box["confidence"] >= threshold}
