"""The accuracy table of docs/detectors.md.

    python benchmarks/detectors.py [DETECTOR ...] [--write]

Every detector is scored at the default threshold on the same quarter of each set: the files whose
number leaves 3 over 4, on which nothing was trained or tuned. `--write` updates the page.
"""

import argparse
import tempfile
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import easyocr_en_models
from fit_stamps import write_stamps

from icd_pipeline.commands.score_detector import score_detector
from icd_pipeline.detectors import parse_detector

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "detectors.md"
PART = "3/4"

CRAFT = Path(easyocr_en_models.model_dir(), "craft_mlt_25k.pth")
DETECTORS = {name: name for name in ("bundled", "zxing", "ppocr", "clip")}
DETECTORS["easyocr"] = {"name": "easyocr", "weights": CRAFT}


class Row(NamedTuple):
    title: str
    concept: str
    figure: str
    target: float  # the bundled detector's


ROWS = [
    Row("qr-boofcv: F1 on cells", "qr", "cell.f1", 0.97),
    Row("text-borndigital: F1 on cells", "text", "cell.f1", 0.91),
    Row("text-scene: F1 on cells", "text", "cell.f1", 0.65),
    Row("watermark-stock: AUC by image", "watermark", "image.auc", 0.97),
    Row("watermark-stock: share found", "watermark", "image.recall", 0.85),
    Row("watermark-shop: AUC by image", "watermark", "image.auc", 0.88),
    Row("app stamps: F1 on cells", "watermark", "cell.f1", 0.6),
    Row("photos-flickr: false QR codes", "qr", "image.false_alarms", 0.005),
    Row("photos-flickr: false watermarks", "watermark", "image.false_alarms", 0.02),
]


def measure(name: str, data: Path, stamps: Path) -> dict[str, str]:
    """The detector's column, by row title."""
    detector, column = parse_detector(DETECTORS[name]), {}
    for title, concept, figure, target in ROWS:
        folder = title.partition(":")[0]
        source, part = (stamps, "0/1") if folder == "app stamps" else (data / folder, PART)
        if concept not in detector.concepts():
            continue
        clean = figure.endswith("false_alarms")
        options = {"recipe": "annotate", "part": part, "clean": clean}
        summary = score_detector(source, detectors=[detector], concepts=[concept], **options)
        value = attrgetter(figure)(summary.scores[0])
        column[title] = f"{value:.1%}" if clean else f"{value:.3f}"
        verdict = "met" if (value <= target if clean else value >= target) else "MISSED"
        against = f", target {target}: {verdict}" if name == "bundled" else ""
        counted = f"{summary.images} images{against}"
        print(f"{name:8} {title:34} {column[title]:>6} ({counted})", flush=True)
    return column


def write(name: str, column: dict[str, str]) -> None:
    rows = [line.split(" | ") for line in PAGE.read_text().split("\n")]
    index = next(cells for cells in rows if cells[0] == "| Set and measure").index(f"`{name}`")
    for cells in rows:
        if figure := column.get(cells[0].removeprefix("| ")):
            cells[index] = figure
    PAGE.write_text("\n".join(" | ".join(cells) for cells in rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detectors", nargs="*", default=list(DETECTORS), help="default: all")
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data")
    parser.add_argument("--write", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_stamps(stamps := Path(folder, "stamps"))
        for name in arguments.detectors:
            column = measure(name, arguments.data, stamps)
            if arguments.write:
                write(name, column)
