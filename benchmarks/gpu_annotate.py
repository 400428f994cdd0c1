"""`icd annotate` on an NVIDIA GPU, with JPEGs decoded there: its speed, and its cells against the
CPU's. The images are 512 px scenes with a photo's grain, half of them with a QR code.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import ICD, verdict
from PIL import Image

from icd_pipeline import build
from icd_pipeline.data.scenes import write_scenes
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.system.devices import visible_gpus
from icd_pipeline.system.threads import count_cores

TARGET_RATE, TARGET_AGREEMENT = 5000, 0.99
CELLS = 3 * 8 * 8  # of an image: three concepts
GRAIN = 6  # levels of noise, without which a scene's JPEG is far smaller than a photo's


def write_shards(folder: Path, each: int, copies: int) -> Path:
    """Links to one shard."""
    scenes, rng = write_scenes(folder / "scenes", each, 512), np.random.default_rng(0)
    grain = rng.normal(0, GRAIN, (512, 512, 1))
    for file in scenes.glob("*.jpg"):
        pixels = np.asarray(Image.open(file)) + grain
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, quality=95)
    build(scenes, folder / "marked", "icd-qr", overrides={"detectors": [], "test_share": 0})
    (folder / "shards").mkdir()
    for number in range(copies):
        (folder / f"shards/{number:05d}.tar").hardlink_to(folder / "marked/00000.tar")
    return folder / "shards"


def annotate(shards: Path, out: Path, **variables: str) -> tuple[int, float]:
    """The images, and the whole command's seconds with its start-up."""
    command = [*ICD, "annotate", shards, out, "--set", "detectors=bundled", "--json"]
    start = time.monotonic()
    summary = subprocess.check_output(command, env=os.environ | variables)
    return json.loads(summary)["samples"], time.monotonic() - start


def named_cells(folder: Path) -> list[set[tuple[str, int]]]:
    return [
        {(cells["concept"], index) for cells in row["cells"] for index in cells["indices"]}
        for row in Dataset(folder).rows()
    ]


def print_agreement(gpu: Path, cpu: Path) -> None:
    pairs = list(zip(named_cells(gpu), named_cells(cpu), strict=True))
    differing, named = sum(len(a ^ b) for a, b in pairs), sum(len(a | b) for a, b in pairs)
    agreement = 1 - differing / (CELLS * len(pairs))
    met = verdict(agreement >= TARGET_AGREEMENT)
    print(f"cells that agree: {agreement:.2%} (target {TARGET_AGREEMENT:.0%}: {met})")
    print(f"of those that either device names: {1 - differing / named:.2%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shards", nargs="?", type=int, default=320, help="of 500 images each")
    parser.add_argument("--rehearse", action="store_true", help="a few images, with no GPU")
    options = parser.parse_args()
    if not options.rehearse and not visible_gpus():
        parser.error("there is no GPU; --rehearse runs the same steps on a few images")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        shards = write_shards(scratch, *((8, 2) if options.rehearse else (500, options.shards)))
        each, first = annotate(shards / "00000.tar", scratch / "gpu")
        annotate(shards / "00000.tar", scratch / "cpu", CUDA_VISIBLE_DEVICES="")
        print_agreement(scratch / "gpu", scratch / "cpu")
        size = (shards / "00000.tar").stat().st_size / each / 1000
        print(f"one shard alone, which is mostly start-up: {first:.0f} s; {size:.0f} kB an image")
        count, seconds = annotate(shards, scratch / "all")
        met = verdict(count / seconds >= TARGET_RATE)
        print(f"{count} images on {count_cores(None)} cores in {seconds:.0f} s")
        print(f"{count / seconds:.0f} images a second with start-up (target {TARGET_RATE}: {met})")


if __name__ == "__main__":
    main()
