"""Detection speed against the libraries' own calls, side by side.

    python benchmarks/detectors_speed.py [ppocr] [annotate]

rapidocr is timed three times: as it comes, which enlarges an image to 736 px on its shorter side;
set to the 512 px at which the adapter reads; and at its fastest, with the longer side held to 512.
Its loading is never timed; `icd annotate`'s is. `--earlier FOLDER` also times that checkout's.
"""

import argparse
import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import zxingcpp
from PIL import Image
from rapidocr import RapidOCR

from icd_pipeline.commands.build import build
from icd_pipeline.core.geometry import Grid
from icd_pipeline.core.images import decode, size_of
from icd_pipeline.detector_training.score.labelled import Part, read_labelled
from icd_pipeline.detector_training.score.metrics import cell_scores, cell_truth, rates
from icd_pipeline.detectors import parse_detector
from icd_pipeline.system.threads import limited_threads

PPOCR_TARGET, ANNOTATE_TARGET, EARLIER_TARGET = 2, 5, 1.5
BASELINES = {
    "rapidocr as it comes": ("min", 736),
    "rapidocr at 512 px": ("min", 512),
    "rapidocr within 512 px": ("max", 512),
}
GRID = Grid(8, 8)
ICD = [sys.executable, "-m", "icd_pipeline"]


class Speed(NamedTuple):
    images_a_second: float
    cpu_seconds: float  # for one image; steadier than the clock on a busy machine

    def __str__(self) -> str:
        return f"{self.images_a_second:7.1f} images/s, {1000 * self.cpu_seconds:5.1f} ms of CPU"

    def against(self, other: "Speed") -> str:
        by_clock = self.images_a_second / other.images_a_second
        by_cpu = other.cpu_seconds / self.cpu_seconds
        return f"{other}; ours {by_clock:.1f}× by the clock, {by_cpu:.1f}× by CPU"


def rapidocr_detector(side: tuple[str, int], cores: int):
    settings = {
        "Det.limit_type": side[0],
        "Det.limit_side_len": side[1],
        "EngineConfig.onnxruntime.intra_op_num_threads": cores,
    }
    engine = RapidOCR(params={"Global.log_level": "error", **settings})

    def detect(image):
        boxes = engine(image[..., ::-1].copy(), use_det=True, use_cls=False, use_rec=False).boxes
        return [] if boxes is None else [(1, (*box.min(0), *box.max(0))) for box in boxes]

    detect(np.zeros((64, 64, 3), np.uint8))
    return detect


def compare_ppocr(data: Path, cores: int, count: int) -> None:
    adapter = parse_detector("ppocr")
    with limited_threads(cores):
        adapter.detect([np.zeros((64, 64, 3), np.uint8)], 0.5)
    runners = {"ppocr adapter": lambda image: [hit[1:] for hit in adapter.detect([image], 0.5)[0]]}
    runners |= {name: rapidocr_detector(side, cores) for name, side in BASELINES.items()}
    for name in ("text-borndigital", "text-scene", "photos-flickr"):
        labelled = read_labelled(data / name, ["text"], part=Part(3, 4), clean=True)
        seconds, scores, truth = dict.fromkeys(runners, 0.0), {key: [] for key in runners}, []
        for sample, labels in islice(labelled, count):
            image, _ = decode(sample.image)
            truth.append(cell_truth(labels["text"].boxes, size_of(image), GRID))
            for runner, detect in runners.items():  # in turns, so that noise hits all alike
                start = time.perf_counter()
                found = detect(image)
                seconds[runner] += time.perf_counter() - start
                scores[runner].append(cell_scores(found, size_of(image), GRID))
        print(f"{name}, {len(truth)} images (target: {PPOCR_TARGET}× rapidocr as it comes)")
        for runner, spent in seconds.items():
            f1, flagged = rates(scores[runner], truth).f1, np.any(scores[runner], 1).mean()
            quality = f"text in {flagged:.0%} of images" if f1 is None else f"F1 on cells {f1:.3f}"
            ratio = spent / seconds["ppocr adapter"]
            print(f"  {runner:22}{len(truth) / spent:7.1f} images/s  ours {ratio:.1f}×  {quality}")


def plain_loop(shard: Path, detect_text, count: int) -> Speed:
    start, cpu, done = time.perf_counter(), time.process_time(), []
    with tarfile.open(shard) as tar:
        for member in islice((file for file in tar if file.name.endswith(".jpg")), count):
            image = np.array(Image.open(io.BytesIO(tar.extractfile(member).read())).convert("RGB"))
            codes = zxingcpp.read_barcodes(image, zxingcpp.BarcodeFormat.QRCode)
            done.append((codes, detect_text(image)))
    return Speed(len(done) / (time.perf_counter() - start), (time.process_time() - cpu) / len(done))


def annotate_speed(checkout: Path, shards: Path, total: int, cores: int) -> Speed:
    command = [*ICD, "annotate", shards, tempfile.mkdtemp(dir=shards.parent), f"--workers={cores}"]
    start, before = time.perf_counter(), os.times()
    subprocess.run(command, check=True, stdout=sys.stderr, cwd=checkout)
    cpu = sum(os.times()[2:4]) - sum(before[2:4])
    return Speed(total / (time.perf_counter() - start), cpu / total)


def compare_annotate(data: Path, cores: int, count: int, copies: int, earlier: Path | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        built, shards = Path(folder, "built"), Path(folder, "shards")
        overrides = {"detectors": [], "test_share": 0}
        build(data / "photos-flickr", built, "icd-qr", overrides=overrides, workers=cores)
        shards.mkdir()
        for number, shard in enumerate(sorted(built.glob("*.tar")) * copies):
            shutil.copy(shard, shards / f"{number:05}.tar")
        total = copies * len(list((data / "photos-flickr" / "images").iterdir()))
        ours = annotate_speed(Path(__file__).resolve().parents[1], shards, total, cores)
        print(f"icd annotate, {total} images: {ours} (target {ANNOTATE_TARGET}× rapidocr's speed)")
        if earlier:
            theirs = annotate_speed(earlier, shards, total, cores)
            print(f"  {earlier} (target {EARLIER_TARGET}×) {ours.against(theirs)}")
        for name, side in BASELINES.items():
            theirs = plain_loop(shards / "00000.tar", rapidocr_detector(side, cores), count)
            print(f"  zxing-cpp + {name:22}{ours.against(theirs)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["ppocr", "annotate"])
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--count", type=int, default=100, help="images for each slow loop")
    parser.add_argument("--copies", type=int, default=6, help="of the photos, for `icd annotate`")
    parser.add_argument("--earlier", type=Path, help="a checkout of an earlier version")
    arguments = parser.parse_args()
    if "ppocr" in arguments.parts:
        compare_ppocr(arguments.data, arguments.cores, arguments.count)
    if "annotate" in arguments.parts:
        compare_annotate(
            arguments.data, arguments.cores, arguments.count, arguments.copies, arguments.earlier
        )
