"""`icd clean --marked drop` on tars beside `cp`. Target: half its speed, start-up included.

Then the share of real marks that a second annotation still finds in a cropped copy.
"""

import argparse
import resource
import shutil
import tempfile
from pathlib import Path

from harness import DATA, ICD, seconds, verdict, write_shards

import icd_pipeline as icd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--photos", type=Path, default=DATA / "photos-flickr")
parser.add_argument("--marked", type=Path, nargs="*", default=sorted(DATA.glob("watermark-s*")))
parser.add_argument("--shards", type=int, default=8)
parser.add_argument("--each", type=int, default=5000)
parser.add_argument("--workers", type=int, default=2)
options = parser.parse_args()


class OneInFive(icd.Detector):
    """It spares the benchmark a long annotation; cleaning only reads the stored boxes."""

    name: str = "one-in-five"

    def concepts(self):
        return ["watermark"]

    def detect(self, images, floor):
        confidences = [0.9 if image[0].sum() % 5 == 0 else 0.02 for image in images]
        return [[icd.Finding("watermark", value, (0, 0, 8, 8))] for value in confidences]


def timed(command, out):
    """Wall time and CPU time."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    wall = seconds(command)
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    shutil.rmtree(out)
    return wall, cpu


with tempfile.TemporaryDirectory() as scratch:
    labels, out = Path(scratch, "labels"), Path(scratch, "out")
    source = write_shards(options.photos, Path(scratch, "in"), options.shards, options.each)
    icd.annotate(source, labels, {"detectors": [OneInFive()]}, workers=options.workers)
    megabytes = sum(path.stat().st_size for path in source.iterdir()) / 1e6
    commands = {
        "cp": ["cp", "-r", "--reflink=never", source, out],
        "icd clean": [*ICD, "clean", labels, out, "--workers", options.workers],
    }
    runs = [{name: timed(words, out) for name, words in commands.items()} for _ in range(3)]
    best = {name: min(run[name] for run in runs) for name in commands}
    for name, (wall, cpu) in best.items():
        print(f"{name}: {megabytes:,.0f} MB in {wall:.2f} s, with {cpu:.2f} s of CPU")
    ratio = best["cp"][0] / best["icd clean"][0]
    print(f"{ratio:.2f}× the speed of cp (target 0.5×: {verdict(ratio >= 0.5)})")

    for folder in options.marked:
        before, cropped, after = (Path(scratch, f"{folder.name}-{n}") for n in range(3))
        chosen = {"concepts": ["watermark"], "workers": options.workers}
        icd.annotate(folder, before, **chosen)
        summary = icd.clean(before, cropped, "crop", **chosen)
        left = icd.annotate(cropped, after, **chosen).concepts["watermark"].samples
        print(
            f"{folder.name}: {summary.concepts['watermark']} marked, {summary.cropped} cropped; "
            f"a watermark is still found in {left}"
        )
