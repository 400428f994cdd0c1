"""The latent cache: the VAE's mean and variance of each example that a run shows."""

import hashlib
import logging
import math
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from icd_pipeline.core.geometry import Size
from icd_pipeline.erasure.models.family import Family, fingerprint
from icd_pipeline.erasure.training.cluster import Cluster
from icd_pipeline.erasure.training.data.images import ImageReader
from icd_pipeline.erasure.training.data.plan import BatchPlan, Example
from icd_pipeline.erasure.training.estimates import clock, disk_size, require_room
from icd_pipeline.system.progress import progress_bar
from icd_pipeline.system.storage import writing

log = logging.getLogger(__name__)

FORMAT = 1
PIECE = 64  # examples in a file


class Piece(NamedTuple):
    path: Path  # named by all that its contents depend on, so a stale example is never read
    examples: list[Example]


class LatentCache:
    def __init__(self, folder: Path, plan: BatchPlan, examples: Sequence[Example], family: Family):
        self._folder, self._family = folder, family
        self._dtype = np.dtype(np.float32 if family.vae.dtype == torch.float32 else np.float16)
        maker = (FORMAT, fingerprint(family.vae), family.vae.dtype)

        def stored_order(example: Example) -> tuple[object, ...]:
            sample = plan.samples[example.sample]
            return sample.shard, sample.position, example.view

        self._pieces: list[Piece] = []
        ordered = sorted(examples, key=stored_order)
        for size in sorted(plan.buckets):
            bucket = [example for example in ordered if example.view.size == size]
            for start in range(0, len(bucket), PIECE):
                part = bucket[start : start + PIECE]
                rows = [plan.row(example) for example in part]
                images = [(row["key"], row["checksum"], row["length"]) for row in rows]
                contents = repr((maker, images, [example.view for example in part])).encode()
                if any(boxes := list(map(plan.filled_boxes, part))):
                    contents += repr(boxes).encode()
                name = hashlib.blake2b(contents, digest_size=16).hexdigest()
                self._pieces.append(Piece(folder / f"{name}.latents", part))
        self._places = {
            example: (piece.path, position)
            for piece in self._pieces
            for position, example in enumerate(piece.examples)
        }

    def read(self, examples: Sequence[Example]) -> Tensor:
        """The cached moments of examples of one size."""
        shape = self._shape(examples[0].view.size)
        count = math.prod(shape)
        moments = [
            np.fromfile(path, self._dtype, count, offset=position * count * self._dtype.itemsize)
            for path, position in map(self._places.__getitem__, examples)
        ]
        return torch.from_numpy(np.stack(moments)).view(-1, *shape)

    def fill(self, reader: ImageReader, cluster: Cluster) -> None:
        """Encode what an earlier run has not; the processes share the pieces."""
        self._folder.mkdir(parents=True, exist_ok=True)
        missing = [
            piece
            for piece in self._pieces
            if not (piece.path.is_file() and piece.path.stat().st_size == self._bytes(piece))
        ]
        needed = sum(map(self._bytes, missing))
        advice = "--set train.cache_dir=FOLDER, or train.cache=false"
        require_room(self._folder, needed, "the latent cache", advice)
        cluster.wait()  # all have seen the same pieces missing
        if pieces := missing[cluster.rank :: cluster.size]:
            count = sum(len(piece.examples) for piece in pieces)
            seconds = count * self._seconds_each(reader.read(pieces[0].examples[:4]), cluster)
            log.info("Caching latents: %s on disk, about %s.", disk_size(needed), clock(seconds))
            pixels = cluster.prefetch(lambda piece: reader.read(piece.examples), pieces)
            bar = progress_bar("images", count, disable=not cluster.leads)
            with closing(pixels), bar:
                for piece, images in zip(pieces, pixels, strict=True):
                    moments = self._family.encode_pixels(images.to(cluster.device)).float().cpu()
                    with writing(piece.path) as file:
                        file.write(moments.numpy().astype(self._dtype).tobytes())
                    bar.update(len(images))
        cluster.wait()

    def _seconds_each(self, pixels: Tensor, cluster: Cluster) -> float:
        for _ in range(1 if cluster.device.type == "cpu" else 2):  # a GPU's first call is slow
            start = time.perf_counter()
            self._family.encode_pixels(pixels.to(cluster.device)).cpu()
        return (time.perf_counter() - start) / len(pixels)

    def _shape(self, size: Size) -> tuple[int, int, int]:
        channels, height, width = self._family.latent_shape(size)
        return channels * self._family.moments, height, width

    def _bytes(self, piece: Piece) -> int:
        each = math.prod(self._shape(piece.examples[0].view.size)) * self._dtype.itemsize
        return each * len(piece.examples)
