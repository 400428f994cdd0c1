"""Fill the page's template. Its style and script are inlined, and nothing else may load."""

import base64
import hashlib
import math
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from icd_pipeline.core.geometry import Grid
from icd_pipeline.data.report import assets
from icd_pipeline.data.report.gallery import Gallery, origin
from icd_pipeline.data.report.lengths import ROOM
from icd_pipeline.data.report.privacy import dataset_paths, without_folders
from icd_pipeline.data.report.statistics import STOPS, Histogram, Statistics, Tally
from icd_pipeline.data.shards.counts import percent
from icd_pipeline.data.shards.dataset import Dataset

SIGNATURE = '<meta name="generator" content="icd report">'
SCRIPTS = (*assets.SHARED_SCRIPTS, "report/sliders.js", "report/commands.js", "report/gallery.js")


def render(dataset: Dataset, statistics: Statistics, gallery: Gallery, path: Path) -> str:
    """The whole report as one HTML text, which is to lie at `path`."""
    environment = assets.template_environment()
    environment.filters |= {
        "count": "{:,}".format,
        "of": _share,
        "percent": percent,
        "without_folders": lambda text: without_folders(text, [dataset.manifest.source.root]),
    }
    style = assets.read_assets(assets.SHARED_STYLE, "report/page.css")
    script = assets.read_assets(*SCRIPTS)
    return environment.from_string(assets.read_assets("report/page.html.j2")).render(
        signature=SIGNATURE,
        policy=f"default-src 'none'; img-src data:; style-src {_csp_hash(style)}; "
        f"script-src {_csp_hash(script)}; base-uri 'none'; form-action 'none'",
        style=style,
        script=script,
        title=dataset.path.name,
        manifest=dataset.manifest,
        counts=dataset.manifest.counts,
        grid=dataset.captions.grid,
        colours=assets.colours(concept.key for concept in statistics.concepts),
        room=ROOM,
        statistics=statistics,
        gallery=gallery,
        heat_map=_heat_map,
        heat_scale=_heat_map(np.arange(256), Grid(1, 256)),
        bands=_bands,
        median=_median,
        origin=origin,
        name=dataset.captions.name,
        data=_script_data(dataset, statistics, gallery, path),
    )


def _csp_hash(inlined: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(inlined.encode()).digest()).decode()}'"


def _share(part: int, whole: int) -> str:
    """Never "0.0%" for something that is there."""
    return "<0.1%" if 0 < 2000 * part < whole else percent(part / whole if whole else None)


def _heat_map(cells: Histogram, grid: Grid) -> str:
    """A PNG with a pixel for each cell."""
    levels = (cells * 255 / max(cells.max(), 1)).astype(np.uint8).reshape(grid)
    _, png = cv2.imencode(".png", cv2.applyColorMap(levels, cv2.COLORMAP_MAGMA))
    return "data:image/png;base64," + base64.b64encode(png.tobytes()).decode()


def _bands(histogram: Histogram) -> list[int]:
    """Twenty bins; the last one takes a confidence of 1 too."""
    return np.add.reduceat(histogram, range(0, 100, 5)).tolist()


def _median(histogram: Histogram) -> float:
    return float(STOPS[histogram.cumsum().searchsorted(histogram.sum() / 2)])


def _script_data(
    dataset: Dataset, statistics: Statistics, gallery: Gallery, path: Path
) -> dict[str, Any]:
    data = assets.labels_data(dataset.captions, [concept.key for concept in statistics.concepts])
    for entry, concept in zip(data["concepts"], statistics.concepts, strict=True):
        entry["sought"] = concept.sought
        entry["all"], entry["train"] = _tally_data(concept.all), _tally_data(concept.train)
    floor = dataset.manifest.recipe["detection_floor"]
    from_report, from_shell = dataset_paths(dataset.path, path)
    return data | {
        "total": dataset.manifest.counts.samples,
        "train": dataset.manifest.counts.train,
        # `icd caption` refuses a threshold below what was stored.
        "lowestStop": max(1, math.ceil(round(floor * 100, 6))),
        "dataset": {"fromReport": from_report, "fromShell": from_shell},
        "samples": gallery.samples,
    }


def _tally_data(tally: Tally) -> dict[str, Any]:
    return {
        "labelled": tally.labelled,
        "injected": tally.injected,
        "bestIfInjected": tally.best_if_injected.tolist(),
        "bestOtherwise": tally.best_otherwise.tolist(),
    }
