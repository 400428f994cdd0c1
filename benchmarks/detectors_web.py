"""The table of docs/detectors.md on web images, tiled marks and large photos; and the judge's.

    python benchmarks/detectors_web.py [web] [drawn] [large] [judge] [--detector D] [--tuning]

Nothing was trained or tuned on these images, marks or logos. `--tuning` takes the images that are
set aside for making choices instead. Pillow draws the marks, with no code or font of the injectors.
"""

import argparse
import io
import time
from collections.abc import Iterator
from pathlib import Path
from random import Random

import numpy as np
import qrcode
from fit_stamps import FONTS, font, word
from harness import DATA, verdict
from PIL import Image, ImageDraw
from web_images import DRAWINGS, GENERATED, WEB, web_rows

from icd_pipeline.core.geometry import Box, Grid
from icd_pipeline.core.images import decode
from icd_pipeline.detector_training.score.metrics import cell_scores, cell_truth, rates
from icd_pipeline.detectors import Detector, parse_detector
from icd_pipeline.detectors.batch import detect_batch
from icd_pipeline.erasure.evaluation.judges import BundledJudge
from icd_pipeline.recipe import load_recipe
from icd_pipeline.system.threads import limited_threads

GRID, FLOOR = Grid(8, 8), load_recipe("annotate").detection_floor
# Model-labelled: the held-out drawings that hold lettering, or may.
LETTERED = (893, 907, 916, 918, 963, 984, 1020, 1024, 1056, 1111, 1163, 1190)
CAR_LOGOS = sorted((DATA / "logos/images").glob("*.png"))[353:]
LARGE, LARGE_COUNT = (4000, 3000), 30


def scores(detector: Detector, data: bytes) -> dict[str, np.ndarray]:
    """Each concept's confidence in each cell."""
    [(size, detections)] = detect_batch([data], [detector], FLOOR)
    found = {concept: [] for concept in detector.concepts()}
    for detection in detections:
        found[detection["concept"]].append((detection["confidence"], detection["box"]))
    return {concept: cell_scores(boxes, size, GRID) for concept, boxes in found.items()}


def report(title: str, hits: list[bool], target: float | None = None) -> None:
    """A target under a half is a ceiling."""
    share, against = np.mean(hits), ""
    if target:
        is_met = share <= target if target < 0.5 else share >= target
        against = f", target {target:.0%}: {verdict(is_met)}"
    print(f"{title:42} {share:6.1%} ({sum(hits)} of {len(hits)}{against})", flush=True)


def jpeg(picture: Image.Image) -> bytes:
    picture.save(file := io.BytesIO(), "JPEG", quality=88)
    return file.getvalue()


def photos(tuning: bool) -> Iterator[Image.Image]:
    paths = sorted((DATA / "photos-flickr/images").glob("*.jpg"))[1 if tuning else 3 :: 4]
    return (Image.open(path).convert("RGB") for path in paths)


def web(detector: Detector, tuning: bool) -> None:
    rows = web_rows("calibrate" if tuning else "score")
    found = [scores(detector, (WEB / row["file_name"]).read_bytes()) for row in rows]
    peaks = np.array([cells["watermark"].max() for cells in found])
    marked = np.array([row["watermark"] for row in rows])
    report("web watermarks found", list(peaks[marked] >= 0.5), 0.9)
    report("false alarms on clean web images", list(peaks[~marked] >= 0.5), 0.02)
    print(f"{'AUC':42} {rates(peaks, marked).auc:6.3f} (target 0.985)")
    texts = [
        cells["text"].max() >= 0.5
        for row, cells in zip(rows, found, strict=True)
        if row["kind"] in DRAWINGS and not row["watermark"]
        if int(Path(row["file_name"]).stem) not in LETTERED
    ]
    report("text in drawings that have none", texts, 0.04)
    for mark in sorted({row["mark"] for row in rows} - {""}):
        hits = [peak >= 0.5 for row, peak in zip(rows, peaks, strict=True) if row["mark"] == mark]
        if len(hits) >= 5:
            report(f"  {mark}", hits)


def tile(photo: Image.Image, rng: Random) -> list[Box]:
    """A faint name all over the photo, level or tilted, as on a stock preview."""
    em, name = min(photo.size) * rng.uniform(0.04, 0.07), word(rng) + rng.choice(("stock", "pix"))
    mask = Image.new("L", (round(em * 12), round(em * 2)))
    ImageDraw.Draw(mask).text(
        (0, 0), name, round(rng.uniform(60, 130)), font(rng.choice(FONTS), em)
    )
    mask = mask.rotate(rng.choice((0, 30, 45)), Image.Resampling.BICUBIC, expand=True)
    mask = mask.crop(mask.getbbox())
    across, down = (
        round(mask.width * rng.uniform(1.2, 1.7)),
        round(mask.height + em * rng.uniform(1, 3)),
    )
    boxes = []
    for row, y in enumerate(range(-rng.randrange(down), photo.height, down)):
        for x in range(-(row % 2) * across // 2, photo.width, across):
            photo.paste("white", (x, y), mask)
            boxes.append((x, y, x + mask.width, y + mask.height))
    return boxes


def drawn(detector: Detector, tuning: bool) -> None:
    rng, cells, logos = Random(tuning), [], []
    for photo, path in zip(photos(tuning), CAR_LOGOS[tuning::2] * 3, strict=False):
        tiled = photo.copy()
        truth = cell_truth(tile(tiled, rng), photo.size, GRID)
        cells += list(scores(detector, jpeg(tiled))["watermark"][truth] >= 0.5)
        logo = Image.open(path).convert("RGBA")
        logo.thumbnail([round(min(photo.size) * rng.uniform(0.12, 0.25))] * 2)
        x, y = (rng.choice((4, a - b - 4)) for a, b in zip(photo.size, logo.size, strict=True))
        photo.paste(logo, (x, y), logo)
        logos.append(
            is_found(detector, photo, "watermark", (x, y, x + logo.width, y + logo.height))
        )
    report("cells of a tiled mark that are named", cells, 0.9)
    report("real logos in a corner found", logos)


def is_found(detector: Detector, photo: Image.Image, concept: str, box: Box) -> bool:
    cells = scores(detector, jpeg(photo))[concept]
    return cells[cell_truth([box], photo.size, GRID)].max() >= 0.5


def large(detector: Detector, tuning: bool) -> None:
    """Enlarged photos with a little noise, which stands in for a camera's fine detail."""
    rng, codes, credits, alarms, ours, decoding = Random(tuning), [], [], [], 0.0, 0.0
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (*LARGE[::-1], 3), np.uint8))
    for _, small in zip(range(LARGE_COUNT), photos(tuning), strict=False):
        photo = Image.blend(small.resize(LARGE), noise, 0.04)
        data, started = jpeg(photo), time.process_time()
        cells = scores(detector, data)
        ours, started = ours + time.process_time() - started, time.process_time()
        decode(data)
        decoding += time.process_time() - started
        alarms.append(max(cells["qr"].max(), cells["watermark"].max()) >= 0.5)

        x, y = rng.randrange(3900), rng.randrange(300, 2500)
        code = qrcode.make(f"https://example.com/{word(rng)}").get_image()
        photo.paste(code.convert("RGB").resize((100, 100), Image.Resampling.NEAREST), (x, y))
        at = rng.choice((40, 3300)), rng.choice((40, 2910))
        text = rng.choice((f"© {word(rng).title()} {word(rng).title()}", f"www.{word(rng)}.com"))
        pen, face = ImageDraw.Draw(photo), font(rng.choice(FONTS), 40)
        line = pen.textbbox(at, text, face)
        is_light = np.mean(photo.crop(line)) > 160
        pen.text(at, text, "black" if is_light else "white", face)
        cells = scores(detector, jpeg(photo))
        codes.append(cells["qr"][cell_truth([(x, y, x + 100, y + 100)], LARGE, GRID)].max() >= 0.5)
        credits.append(cells["watermark"][cell_truth([line], LARGE, GRID)].max() >= 0.5)
    report("100 px QR codes in 4,000 px photos", codes, 0.9)
    report("40 px credits in 4,000 px photos", credits, 0.9)
    report("false alarms in those photos, unmarked", alarms)
    cost = f"{ours / decoding:.1f}× its decoding, {1000 * ours / LARGE_COUNT:.0f} ms"
    print(f"a 12-megapixel photo costs {cost} (target 3×: {verdict(ours <= 3 * decoding)})")


def judge(_: Detector, __: bool) -> None:
    """It learns from the images for tuning, so it has none."""
    network, rows = BundledJudge(), web_rows("score")
    groups = {
        kind: [row for row in rows if row["kind"] == kind and not row["watermark"]]
        for kind in GENERATED
    }
    groups["marked web images"] = [row for row in rows if row["watermark"]]
    for name, group in groups.items():
        found = [scores(network, (WEB / row["file_name"]).read_bytes()) for row in group]
        for concept in network.concepts():
            report(f"judge, {name}: {concept}", [cells[concept].max() >= 0.5 for cells in found])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (web, drawn, large, judge)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--detector", default="bundled")
    parser.add_argument("--tuning", action="store_true")
    arguments = parser.parse_args()
    with limited_threads(1):
        for name in arguments.parts:
            parts[name](parse_detector(arguments.detector), arguments.tuning)
