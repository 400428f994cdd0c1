"""Fill the page's template. Its style and script are inlined, and nothing else may load."""

import base64
import hashlib
import math
import shlex
from importlib.resources import files
from typing import Any

import cv2
import numpy as np
from jinja2 import Environment, StrictUndefined

from icd_pipeline.core.captions import CORRECTED
from icd_pipeline.core.concepts import PROMPT_NAMES
from icd_pipeline.core.geometry import Grid
from icd_pipeline.data.report.gallery import Gallery, origin
from icd_pipeline.data.report.lengths import ROOM
from icd_pipeline.data.report.privacy import without_folders
from icd_pipeline.data.report.statistics import STOPS, ConceptStatistics, Histogram, Statistics
from icd_pipeline.data.shards.counts import percent
from icd_pipeline.data.shards.dataset import Dataset

SIGNATURE = '<meta name="generator" content="icd report">'
COLOURS = 8  # that page.css defines
SCRIPTS = ("labels.js", "pictures.js", "sliders.js", "gallery.js")


def render(dataset: Dataset, statistics: Statistics, gallery: Gallery) -> str:
    """The whole report as one HTML text."""
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "count": "{:,}".format,
        "of": _share,
        "percent": percent,
        "without_folders": lambda text: without_folders(text, [dataset.manifest.source.root]),
    }
    style, script = _asset("page.css"), "\n".join(map(_asset, SCRIPTS))
    return environment.from_string(_asset("page.html.j2")).render(
        signature=SIGNATURE,
        policy=f"default-src 'none'; img-src data:; style-src {_csp_hash(style)}; "
        f"script-src {_csp_hash(script)}; base-uri 'none'; form-action 'none'",
        style=style,
        script=script,
        title=dataset.path.name,
        manifest=dataset.manifest,
        counts=dataset.manifest.counts,
        grid=dataset.captions.grid,
        colours=_colours(statistics),
        room=ROOM,
        statistics=statistics,
        gallery=gallery,
        heat_map=_heat_map,
        heat_scale=_heat_map(np.arange(256), Grid(1, 256)),
        bands=_bands,
        median=_median,
        origin=origin,
        name=dataset.captions.name,
        data=_script_data(dataset, statistics, gallery),
    )


def _asset(name: str) -> str:
    return files("icd_pipeline.data.report").joinpath(name).read_text(encoding="utf-8")


def _csp_hash(inlined: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(inlined.encode()).digest()).decode()}'"


def _colours(statistics: Statistics) -> dict[str, str]:
    """CSS classes. A built-in concept has the same one in every report."""
    keys = dict.fromkeys([*PROMPT_NAMES, *(concept.key for concept in statistics.concepts)])
    return {key: f"c{index % COLOURS}" for index, key in enumerate(keys)}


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


def _script_data(dataset: Dataset, statistics: Statistics, gallery: Gallery) -> dict[str, Any]:
    floor = dataset.manifest.recipe["detection_floor"]
    colours = _colours(statistics)
    return {
        "total": dataset.manifest.counts.samples,
        "grid": dataset.captions.grid._asdict(),
        "labels": dataset.captions.labels,
        "corrected": CORRECTED,
        # `icd caption` refuses a threshold below what was stored.
        "lowestStop": max(1, math.ceil(round(floor * 100, 6))),
        "concepts": [_concept_data(concept, colours) for concept in statistics.concepts],
        "samples": gallery.samples,
    }


def _concept_data(concept: ConceptStatistics, colours: dict[str, str]) -> dict[str, Any]:
    return {
        "key": concept.key,
        "name": concept.name,
        "colour": colours[concept.key],
        "stored": concept.threshold,
        "setting": shlex.quote(f"captions.thresholds.{concept.key}="),
        "labelled": concept.labelled,
        "injected": concept.injected,
        "bestIfInjected": concept.best_if_injected.tolist(),
        "bestOtherwise": concept.best_otherwise.tolist(),
    }
