"""What flows between the stages. A `Row` is exactly a sidecar's row, and a sample's KEY.json."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import numpy as np
import xxhash
from numpy.typing import NDArray

Box = tuple[float, float, float, float]  # x0, y0, x1, y1; see core/geometry.py
Pixels = NDArray[np.uint8]  # height × width × 3, RGB, upright
SUCCESS = "success"
LEFT_OUT = "left_out"  # by `icd mix`
TRAIN, TEST = "train", "test"


class Finding(NamedTuple):
    """What a detector saw in one image, in that image's pixels."""

    concept: str
    confidence: float
    box: Box


class Detection(TypedDict):
    concept: str
    detector: str
    confidence: float
    box: list[int]


class Mark(TypedDict):
    """Something that was injected: the ground truth."""

    concept: str
    box: list[int]


class Cells(TypedDict):
    concept: str
    indices: list[int]


class Row(TypedDict):
    key: str
    source: str
    source_key: str
    split: str
    status: str
    error_message: str | None
    width: int | None
    height: int | None
    caption: str
    prompt: str
    detections: list[Detection]
    injected: list[Mark]
    reviewed: list[str]  # the concepts whose labels a person has settled
    cells: list[Cells]
    metadata: str
    # Where the encoded image lies (in the shard's tar, or for annotations in the source file),
    # so that a trainer can fetch it alone and notice if it has changed.
    offset: int | None
    length: int | None
    checksum: str | None
    source_checksum: str | None  # of the image that this one was built from, if it was


@dataclass(slots=True)
class Sample:
    """One source sample, with its image still encoded."""

    source: str
    source_key: str
    caption: str = ""
    image: bytes = b""
    offset: int | None = None  # of the image in `source`, where it can be read from there directly
    metadata: dict[str, Any] = field(default_factory=dict)
    status: str = SUCCESS
    error_message: str | None = None
    # What is known already, if the source is one of our own datasets.
    built: bool = False
    annotated: bool = False
    key: str = ""  # if it is to keep the one that it has
    size: tuple[int, int] | None = None  # if an annotation's detectors have all seen it
    source_checksum: str | None = None
    held_out: bool = False
    injected: list[Mark] = field(default_factory=list)
    detections: list[Detection] = field(default_factory=list)
    reviewed: list[str] = field(default_factory=list)


class Finished(NamedTuple):
    """A sample on its way into a shard."""

    row: Row
    image: bytes
    notes: tuple[str, ...] = ()  # what a build did to the image, such as "cropped"


def image_identity(row: Row) -> str:
    """What all copies of an image share, whatever was drawn into them."""
    return row["source_checksum"] or row["checksum"] or ""


def derive_seed(*parts: object) -> int:
    """A 63-bit seed that depends on the parts alone, and is the same on every machine."""
    text = "\0".join(map(str, parts)).encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest()) >> 1


def checksum(data: bytes | memoryview) -> str:
    return xxhash.xxh3_64_hexdigest(data)


def running_checksum() -> xxhash.xxh3_64:
    """`checksum` of what is fed to it in parts."""
    return xxhash.xxh3_64()


def checksum_files(paths: Iterable[Path]) -> str:
    """`checksum` of the files' bytes, joined in this order."""
    digest = running_checksum()
    for path in paths:
        with path.open("rb") as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
    return digest.hexdigest()
