"""A comparison's two pictures."""

from itertools import chain, islice
from typing import BinaryIO

from matplotlib import colormaps, rc_context
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFont, ImageOps

from icd_pipeline.core.geometry import ceil_div
from icd_pipeline.data.samples import read_samples
from icd_pipeline.erasure.benchmark.summary import Comparison, TableRow
from icd_pipeline.erasure.evaluation.batches import ImageBatches
from icd_pipeline.erasure.evaluation.summary import metric_name
from icd_pipeline.records import TRAIN

MARKERS = "os^Dv"
LARGEST_TILE, SMALLEST_TILE = 192, 64


def plot(comparison: Comparison, file: BinaryIO, file_format: str) -> None:
    """ICR with its interval, against the best measure of quality that there is."""
    concepts = comparison.concepts
    figure = Figure(figsize=(3 + 5 * len(concepts), 5.5), layout="constrained")
    # Publishers refuse the Type 3 fonts that a PDF would have by default.
    with rc_context({"text.parse_math": False, "pdf.fonttype": 42}):
        panels = figure.subplots(1, len(concepts), squeeze=False)[0]
        for axes, concept in zip(panels, concepts, strict=True):
            rows = [row for row in comparison.rows if concept in row.icr]
            measure, qualities = _quality(rows)
            points, names = [], []
            for index, (row, quality) in enumerate(zip(rows, qualities, strict=True)):
                icr, (low, high) = row.icr[concept], row.interval[concept]
                if quality is not None:
                    style = {"color": colormaps["tab10"](index % 10), "elinewidth": 0.7}
                    reach = [[max(0, icr - low)], [max(0, high - icr)]]
                    marker = MARKERS[index // 10 % len(MARKERS)]
                    points.append(axes.errorbar(quality, icr, reach, fmt=marker, **style))
                    names.append(row.name)
            axes.set(xlabel=measure, ylabel=f"ICR of {concept} in %, with its 95% interval")
            axes.grid(alpha=0.3)
        figure.legend(points, names, loc="outside right upper", fontsize="small")
        figure.savefig(file, format=file_format, dpi=100)


def _quality(rows: list[TableRow]) -> tuple[str, list[float | None]]:
    if key := next((key for row in rows for key in row.frechet), None):
        return f"{metric_name(key)} (lower is better)", [row.frechet.get(key) for row in rows]
    if any(row.clip_score is not None for row in rows):
        return "CLIP score (higher is better)", [row.clip_score for row in rows]
    return "row of the table (no image quality was measured)", [*range(1, len(rows) + 1)]


def sheet(comparison: Comparison, columns: int, file: BinaryIO) -> None:
    """A line for each method, with the first images of its first seed."""
    lines = {}
    for row in filter(lambda row: row.results, comparison.rows):
        batches = ImageBatches(read_samples(row.results[0].images, splits=[TRAIN]), LARGEST_TILE)
        first = islice(chain.from_iterable(batches), columns)
        lines[row.name] = [Image.fromarray(image.pixels) for image in first]
    side = min(max(max(images[0].size) for images in lines.values()), LARGEST_TILE)
    side *= ceil_div(SMALLEST_TILE, side)
    font = ImageFont.load_default(13)
    margin, step = 12 + int(max(map(font.getlength, lines))), side + 2
    page = Image.new("RGB", (margin + columns * step, len(lines) * step), "white")
    for line, (name, images) in enumerate(lines.items()):
        ImageDraw.Draw(page).text((4, line * step + side // 2 - 8), name, "black", font)
        for column, image in enumerate(images):
            small = max(image.size) < side
            method = Image.Resampling.NEAREST if small else Image.Resampling.LANCZOS
            tile = ImageOps.contain(image, (side, side), method)
            page.paste(tile, (margin + column * step, line * step))
    page.save(file, "PNG")
