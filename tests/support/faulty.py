"""Detectors and injectors that go wrong in the ways that real ones do."""

import os
import signal
import time

from icd_pipeline.detectors import Detector
from icd_pipeline.records import Finding


class Corner(Detector):
    """Finds a mark in each top left corner; slowly, and it crashes on images of one width."""

    seconds: float = 0
    fatal_width: int = 0
    copies: int = 1

    def concepts(self):
        return ["mark"]

    def detect(self, images, floor):
        time.sleep(self.seconds)
        print("a library that talks")
        if any(image.shape[1] == self.fatal_width for image in images):
            os.kill(os.getpid(), signal.SIGKILL)
        return [
            [Finding("mark", image[0, 0, 0] / 255, (0, 0, 9, 9))] * self.copies for image in images
        ]


def corner(**fields):
    return {"name": "support.faulty:Corner", **fields}
