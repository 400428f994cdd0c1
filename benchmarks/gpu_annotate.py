"""`icd annotate` on an NVIDIA GPU, with JPEGs decoded there: its speed, and its cells against the
CPU's. This has not been run on a GPU yet.

python benchmarks/gpu_annotate.py [SHARDS]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from icd_pipeline.commands.build import build
from icd_pipeline.data.shards.dataset import Dataset

PHOTOS = Path("../shared/data/photos-flickr")
TARGET_RATE, TARGET_AGREEMENT = 5000, 0.99
CELLS = 3 * 8 * 8  # of an image: three concepts


def write_shards(folder: Path, copies: int) -> int:
    """Links to one shard of 512 px squares, half with each kind of mark; how many it holds."""
    marks = {"qr": {}, "watermark": {}, "text": {}}
    summary = build(PHOTOS, folder / "marked", {"inject": marks})
    (folder / "shards").mkdir()
    for number in range(copies):
        (folder / f"shards/{number:05d}.tar").hardlink_to(folder / "marked/00000.tar")
    return summary.samples


def annotate_seconds(shards: Path, out: Path, **options: object) -> float:
    """The whole command, with its start-up."""
    command = [sys.executable, "-m", "icd_pipeline", "annotate", shards, out]
    start = time.monotonic()
    subprocess.run([*command, "--set", "detectors=bundled"], check=True, **options)
    return time.monotonic() - start


def named_cells(folder: Path) -> list[set[tuple[str, int]]]:
    return [
        {(one["concept"], index) for one in row["cells"] for index in one["indices"]}
        for row in Dataset(folder).rows()
    ]


def print_agreement(gpu: Path, cpu: Path) -> None:
    pairs = list(zip(named_cells(gpu), named_cells(cpu), strict=True))
    differing, named = sum(len(a ^ b) for a, b in pairs), sum(len(a | b) for a, b in pairs)
    agreement = 1 - differing / (CELLS * len(pairs))
    print(f"cells that agree: {agreement:.2%}, target {TARGET_AGREEMENT:.0%}")
    print(f"of those that either device names: {1 - differing / named:.2%}")


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs an NVIDIA GPU.")
    copies = int(sys.argv[1]) if sys.argv[1:] else 800
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        count, shards = copies * write_shards(scratch, copies), scratch / "shards"
        first = annotate_seconds(shards / "00000.tar", scratch / "gpu")
        annotate_seconds(
            shards / "00000.tar", scratch / "cpu", env={**os.environ, "CUDA_VISIBLE_DEVICES": ""}
        )
        seconds = annotate_seconds(shards, scratch / "all")
        print(f"{torch.cuda.get_device_name()}, {len(os.sched_getaffinity(0))} cores")
        print(f"{count / seconds:.0f} images a second with start-up, target {TARGET_RATE}")
        print(f"one shard alone, which is mostly start-up: {first:.0f} s")
        print_agreement(scratch / "gpu", scratch / "cpu")
