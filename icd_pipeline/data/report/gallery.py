"""The chosen samples as the page's script wants them, with thumbnails, within a budget of bytes."""

import base64
from typing import Any, NamedTuple

from jinja2.utils import htmlsafe_json_dumps

from icd_pipeline.core import images
from icd_pipeline.data.report.privacy import shareable, without_folders
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.data.shards.sidecar import shard_of
from icd_pipeline.errors import BadSample, IcdError
from icd_pipeline.records import Mark, Row

GALLERY_BYTES = 17_000_000
JPEG_BYTES = 11_000_000  # of those, before base64 adds a third
LONGEST_SIDE = 512  # a faint watermark does not survive much less
UNSAFE = "unsafe"


class Gallery(NamedTuple):
    samples: list[dict[str, Any]]
    missing: int  # of the samples, those without a picture
    fault: str  # why the first of those has none


def fetch_gallery(dataset: Dataset, rows: list[Row]) -> Gallery:
    """Read the rows' images. One that cannot be read leaves its sample without a picture."""
    pictures, faults = {}, []
    given_up = set()
    for row in sorted(rows, key=lambda row: row["key"]):  # one pass over a streamed source
        if shard_of(row["key"]) in given_up:
            continue
        try:
            pictures[row["key"]] = _thumbnail(dataset.images([row])[0], JPEG_BYTES // len(rows))
        except (IcdError, BadSample, OSError) as error:
            faults.append(str(error))
            if row["offset"] is None:  # each further try would search the whole file again
                given_up.add(shard_of(row["key"]))
    samples, size = [], 0
    for row in rows:
        sample = _sample(row, pictures.get(row["key"]))
        cost = len(htmlsafe_json_dumps(sample))
        if size + cost <= GALLERY_BYTES:
            samples.append(sample)
            size += cost
    roots = dataset.path, dataset.manifest.source.root
    fault = without_folders(faults[0], roots) if faults else ""
    return Gallery(samples, sum(not sample["picture"] for sample in samples), fault)


def _thumbnail(data: bytes, max_bytes: int) -> str:
    pixels, _ = images.decode(data, at_least=LONGEST_SIDE, forgiving=True)
    scale = min(1, LONGEST_SIDE / max(images.size_of(pixels)))
    while len(jpeg := images.encode_jpeg(images.rescale(pixels, scale), 78)) > max_bytes:
        scale *= 0.85
    return "data:image/jpeg;base64," + base64.b64encode(jpeg).decode()


def _sample(row: Row, picture: str | None) -> dict[str, Any]:
    marks: list[Mark] = [*row["injected"], *row["detections"]]
    return {
        "key": row["key"],
        "origin": origin(row["source"], row["source_key"]),
        "split": row["split"],
        "width": row["width"],
        "height": row["height"],
        "caption": shareable(row["caption"]),
        "marks": marks,  # an injected one has no detector and no confidence
        # At any confidence: a detection just below the threshold may well be right.
        "unsafe": any(mark["concept"] == UNSAFE for mark in marks),
        "picture": picture,
    }


def origin(source: str, source_key: str) -> str:
    """Where a sample came from, with no absolute path in it."""
    return " · ".join(map(without_folders, dict.fromkeys([source, source_key])))
