"""From five corrected images of a real mark that the detector misses, find its other images.

    python benchmarks/fit_corrected.py [MARK ...] [--init DETECTOR.onnx]

A folder holds the mark's images of watermark-web among clean ones. It is annotated, five images get
a box, and `icd fit-detector` is given that dataset and nothing else. The fitted detector is scored
on the mark's other images, which the fit saw with no label, and on clean images that it never saw.
"""

import argparse
import json
import shutil
import tempfile
import time
from pathlib import Path

from web_images import WEB, web_rows

from icd_pipeline.commands.annotate import annotate
from icd_pipeline.commands.fit_detector import fit_detector
from icd_pipeline.data.corrections.apply import Review, write_corrected
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.detectors.heatmap.detector import BUNDLED

BOXES = json.loads((Path(__file__).parent / "fit_corrected.json").read_text())  # model-labelled
TARGETS = "targets: 90% found, 2% false alarms, 180 s"


def gather(rows: list[dict], folder: Path) -> Path:
    folder.mkdir()
    for row in rows:
        shutil.copy(WEB / row["file_name"], folder)
    return folder


def flagged(images: Path, detector: Path, concept: str) -> int:
    notes = images.with_name(f"{images.name}-by-{detector.stem}")
    annotate(images, notes, {"detectors": [str(detector)]}, workers=1)
    return sum(
        any(cells["concept"] == concept for cells in row["cells"]) for row in Dataset(notes).rows()
    )


def close_the_loop(mark: str, concept: str, init: Path, scratch: Path) -> None:
    marked = [row for row in web_rows() if row["mark"] == mark]
    clean = [row for row in web_rows("calibrate") if not row["watermark"]]
    photos = gather(marked + clean, scratch / "photos")
    annotate(photos, scratch / "notes", {"detectors": [str(init)]}, workers=1)
    reviews = {
        row["key"]: Review([concept], [(concept, box)])
        for row in Dataset(scratch / "notes").rows()
        if (box := BOXES[mark].get(Path(row["source_key"]).stem))
    }
    write_corrected(scratch / "notes", scratch / "corrected", reviews)

    started, fitted = time.process_time(), scratch / "fitted.onnx"
    options = {"concepts": [concept], "overrides": {"fit.init": init}, "workers": 1}
    fit_detector(scratch / "corrected", fitted, **options)
    seconds = time.process_time() - started

    rest = [row for row in marked if Path(row["file_name"]).stem not in BOXES[mark]]
    unseen = [row for row in web_rows("score") if not row["watermark"]]
    others, negatives = gather(rest, scratch / "others"), gather(unseen, scratch / "clean")
    before, after = flagged(others, init, "watermark"), flagged(others, fitted, concept)
    alarms = flagged(negatives, fitted, concept)
    print(f"{mark}: {after} of {len(rest)} found ({before} before), in {seconds:.0f} s of CPU")
    print(f"  false alarms: {alarms} of {len(unseen)}, {alarms / len(unseen):.1%} ({TARGETS})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("marks", nargs="*", default=list(BOXES))
    parser.add_argument("--concept", default="watermark")
    parser.add_argument("--init", type=Path, default=BUNDLED, help="one that never saw the mark")
    arguments = parser.parse_args()
    for name in arguments.marks:
        with tempfile.TemporaryDirectory() as folder:
            close_the_loop(name, arguments.concept, arguments.init, Path(folder))
