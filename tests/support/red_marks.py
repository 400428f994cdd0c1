"""Green photos whose watermarks are rectangles of pure red, and a detector that needs no model."""

import io
from unittest import mock

import cv2
import numpy as np
from PIL import Image

from icd_pipeline import annotate
from icd_pipeline.data.executors import local
from icd_pipeline.detectors import Detector
from icd_pipeline.records import Finding

CORNER = [(160, 100, 200, 120)]
CENTRE = [(80, 50, 120, 70)]
TILES = [(x, y, x + 10, y + 6) for x in (20, 90, 160) for y in (15, 55, 95)]


def photo(seed, boxes=(), kind="PNG", **options):
    pixels = np.zeros((120, 200, 3), np.uint8)
    pixels[..., 1] = np.random.default_rng(seed).integers(0, 256, 200)
    for x0, y0, x1, y1 in boxes:
        pixels[y0:y1, x0:x1] = 255, 0, 0
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, kind, **options)
    return buffer.getvalue()


def red(image):
    return np.array(image)[..., 0] > 128


class RedMarks(Detector):
    name: str = "support.red_marks:RedMarks"

    def concepts(self):
        return ["qr", "watermark"]

    def detect(self, images, floor):
        blobs = [cv2.connectedComponentsWithStats(red(image).view(np.uint8))[2] for image in images]
        return [
            [Finding("watermark", 0.9, (x, y, x + w, y + h)) for x, y, w, h, _ in found[1:]]
            for found in blobs
        ]


def annotated(source, out, **fields):
    with in_this_process():
        annotate(source, out, {"detectors": [RedMarks()], **fields}, workers=1)
    return out


def in_this_process():
    """Starting a worker takes far longer than any of these tiny runs."""
    return mock.patch.object(local, "start_processes", lambda job, _: [local.ThreadWorker(job)])
