"""A fitted detector's ONNX file: what it says about itself, and how it is shown an image."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

import cv2
import numpy as np
from pydantic import BaseModel, Field

from icd_pipeline.core.geometry import Box, Size
from icd_pipeline.core.images import resize
from icd_pipeline.core.settings import Concept
from icd_pipeline.detectors.common.regions import Heat
from icd_pipeline.detectors.common.runtime import loading, open_session
from icd_pipeline.errors import IcdError
from icd_pipeline.records import Pixels

METADATA_KEY = "icd_pipeline"
BACKBONE_NAME = r"^[\w.-]+$"
FLOAT_PREFIX = "float/"  # of the weights that a file of 8-bit integers keeps for torch
STRIDE = 4  # input pixels to one of the heat map
MULTIPLE = 32  # of the input's sides
MAX_ZOOM = 2.0
MAX_LENGTH = 8  # of the input's longer side, in `size`s: a bound on what a thin strip costs


Closer = Annotated[int, Field(ge=0, le=4096)]


class Calibration(BaseModel, frozen=True):
    """`outline` and `threshold` are logits of the heat map."""

    outline: float = 0  # where a box's edge lies
    threshold: float = 0  # the peak that has a confidence of 0.5
    tiled: bool = False  # whether blobs all over an image are one mark, as large as the image
    place: Box | None = None  # where the mark usually is, in shares of the image's sides


class ModelInfo(BaseModel, frozen=True):
    version: Literal[1, 2] = 2
    # A name in timm's own list: with a prefix, a file could have us fetch from any hub repository.
    backbone: Annotated[str, Field(pattern=BACKBONE_NAME)]
    size: Annotated[int, Field(ge=MULTIPLE, le=4096)]
    closer: Closer = 0  # the size of a second look at images at least that large; 0 for none
    concepts: dict[Concept, Calibration]  # in the order of the heat maps


def read_info(path: Path) -> ModelInfo:
    """What the file says of itself; IcdError if `icd fit-detector` did not write it."""
    metadata = open_session(path).get_modelmeta().custom_metadata_map
    if METADATA_KEY not in metadata:
        raise IcdError(f"{path} is an ONNX model, but not one that `icd fit-detector` wrote")
    with loading(f"{path}, which a later version may have written"):
        return ModelInfo.model_validate_json(metadata[METADATA_KEY])


def heat_maps(session: Any, image: Pixels, size: Size) -> Heat:
    """Concepts × rows × columns of logits, which span the whole image, seen at that size."""
    pixels: np.ndarray = resize(image, size)
    if session.get_inputs()[0].shape[3] == 4:  # as a network of 8-bit integers has
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2RGBA)
    return session.run(None, {"pixels": pixels[None]})[0][0]


def zoom(image: Size, size: int) -> float:
    """The scale that gives the image the area of a square of `size`, within limits."""
    return min(size / math.sqrt(image[0] * image[1]), MAX_ZOOM, MAX_LENGTH * size / max(image))


def input_size(image: Size, size: int) -> Size:
    """The zoomed image's size, rounded to what the network takes."""
    width, height = (max(1, round(side * zoom(image, size) / MULTIPLE)) for side in image)
    return width * MULTIPLE, height * MULTIPLE
