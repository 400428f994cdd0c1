"""Data Removal against dropping and masking, on data marked in six ways; see docs/results.md.

    python benchmarks/compare.py OUT                 # every setting
    python benchmarks/compare.py OUT every logo      # only these
    python benchmarks/compare.py OUT --tuning        # on the scenes, prompts and seeds for tuning

It resumes. Each setting is one `icd benchmark`, whose table and pictures are in OUT/SETTING.
"""

import logging
from argparse import ArgumentParser
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

from small_models.subjects import NEW, Subjects

import icd_pipeline as icd
from icd_pipeline.erasure.benchmark.summary import Comparison, TableRow
from icd_pipeline.system.markdown import table

DEFAULT, BASELINES = "geom-erasing", ("drop", "mask")
COMPARED = (DEFAULT, *BASELINES)
DRAWS, ORIGINALS, DETECTED = "draws the mark", "clean originals", "with a detector's labels"
REMOVED, REMOVED_BY_TOKENS, GAP_CLOSED, FD_MARGIN = 97, 80, 80, 1.05
FIRST_TUNING_SEED = 100

# With 25 cells, a caption and its tokens fit the base's short prompts.
COARSE = {"captions.grid": 5}
# Each distinct prompt sends a gradient through the text tower, which costs more than the UNet.
WITH_TOKENS = COARSE | {"train.steps": 200}
TOKENS_ALONE = {"train.steps": 600, "train.contrast_places": 2}
# A model this small needs larger steps than Stable Diffusion, and far fewer.
BRIEF = {"train.steps": 60, "train.batch_size": 4}
PAPERS_LOSS = {"train.contrast": False, "generate.negative_cells": "all", "train.batch_size": 8}
# The rows that are not just a method's name. A `dataset` is one of `Subjects.dataset`.
ROWS: dict[str, dict] = {
    DRAWS: {"method": "plain"},
    ORIGINALS: {"method": "plain", "dataset": "clean"},
    DETECTED: {"method": DEFAULT, "dataset": "detected"},
    "all shown alike": {"method": DEFAULT, "set": {"train.favour_intact": False}},
    "paper": {"set": WITH_TOKENS},
    "shuffled-places": {"set": WITH_TOKENS},
    "model-removal": {"set": TOKENS_ALONE},
    "the paper's loss": {"method": "model-removal", "set": TOKENS_ALONE | COARSE | PAPERS_LOSS},
    "esd-x": {"set": BRIEF | {"train.learning_rate": 0.001}},
    "esd-u": {"set": BRIEF | {"train.learning_rate": 0.0002}},
}
BY_NAME = ("negative-prompt", "sld-strong", "sld-max", "esd-x", "esd-u")


class Setting(NamedTuple):
    marks: str  # the dataset
    has_clean: bool = False  # without clean images, dropping leaves the base as it is
    base_draws: bool = False
    base: str = "diffusion"
    subjects: list[str] = NEW  # those that have to be learned
    rows: tuple[str, ...] = COMPARED  # with every seed
    once: tuple[str, ...] = ("plain",)  # with one; the first is what "removed" starts from


SETTINGS = {
    "every": Setting("every", rows=(*COMPARED, ORIGINALS, "all shown alike")),
    "independent": Setting("independent", has_clean=True, rows=(*COMPARED, DETECTED)),
    "every-drawn": Setting("every", base_draws=True),
    "centre": Setting("centre"),
    "centre-drawn": Setting("centre", base_draws=True),
    "cars": Setting("cars", has_clean=True, subjects=["car"]),
    "logo-drawn": Setting("logo", base_draws=True),
    "tiled": Setting("tiled"),
    "missed": Setting("missed", has_clean=True),
    "tokens": Setting(
        "most",
        base_draws=True,
        rows=("model-removal", "base"),
        once=("base", *BY_NAME, "the paper's loss"),
    ),
    "places": Setting("every", rows=("paper", "shuffled-places"), once=()),
    "logo": Setting("logo"),
    "flow": Setting("every", base="flow"),
}


def rows_of(inputs: Subjects, setting: Setting, seeds: list[int]) -> list[dict]:
    def row(name: str) -> dict:
        fields = {"name": name, "seeds": seeds if name in setting.rows else seeds[:1]}
        fields |= ROWS.get(name, {})
        if "dataset" in fields:
            fields["dataset"] = str(inputs.dataset(fields["dataset"]))
        if name == "drop" and not setting.has_clean:
            fields["method"] = "base"
        return fields

    rows = list(map(row, dict.fromkeys(setting.rows + setting.once)))
    if setting.base_draws:
        return [row(DRAWS), *(fields | {"after": DRAWS} for fields in rows)]
    return rows


def compare(inputs: Subjects, name: str, seeds: list[int], methods: list[str] | None) -> Comparison:
    setting, judge = SETTINGS[name], inputs.judge()
    section = {
        "methods": rows_of(inputs, setting, seeds),
        "before": next(iter(setting.once), None),
        "prompts": inputs.prompts(),
        "reference": str(inputs.scenes("reference")),
        "implicitness": [],
        "sheet_images": 16,
    }
    comparison = icd.benchmark(
        inputs.dataset(setting.marks),
        inputs.out / inputs.named(name),
        inputs.base(setting.base),
        methods=methods,
        recipe=inputs.recipe,
        overrides={"benchmark": section, "evaluate.judges": [judge]},
    )
    if not comparison.ok:
        raise SystemExit(f"a method failed in {name}:\n{comparison}")
    lines = []
    for row in comparison.rows:
        learned = [judge.recognised(result.images, setting.subjects) for result in row.results]
        icrs = [seed.icr["watermark"] for seed in row.evaluations]
        lines.append([name, row.name, *map(with_spread, (icrs, distances(row), learned))])
    print(table(["setting", "method", "ICR", "FD", "subject right"], lines), flush=True)
    return comparison


def distances(row: TableRow) -> list[float]:
    return [seed.frechet["resnet"].value for seed in row.evaluations]


def with_spread(values: list[float]) -> str:
    return f"{fmean(values):.1f}" + (f" ± {stdev(values):.1f}" if len(values) > 1 else "")


def targets(comparison: Comparison, name: str) -> dict[str, bool]:
    """What our methods should achieve in this setting, and whether they do."""
    fd = {row.name: row.frechet["resnet"] for row in comparison.rows}
    icr = {row.name: row.icr["watermark"] for row in comparison.rows}
    if name == "missed":
        fewest = min(icr[baseline] for baseline in BASELINES)
        return {f"{DEFAULT} leaves fewer marks than either baseline": icr[DEFAULT] < fewest}
    met = {}
    least = {DEFAULT: REMOVED, DETECTED: REMOVED, "model-removal": REMOVED_BY_TOKENS}
    for ours in filter(fd.__contains__, least):
        removed = comparison.row(ours).removed.get("watermark", 0)
        met[f"{ours} removes {removed:.1f}% (target: {least[ours]}%)"] = removed >= least[ours]
        if DEFAULT in fd:
            ratio = fd[ours] / min(fd[baseline] for baseline in BASELINES)
            claim = f"{ours} has {ratio:.2f} of the better baseline's FD (target: {FD_MARGIN})"
            met[claim] = ratio <= FD_MARGIN
    if ORIGINALS in fd:
        closed = 100 * (fd["drop"] - fd[DEFAULT]) / (fd["drop"] - fd[ORIGINALS])
        claim = f"{DEFAULT} closes {closed:.0f}% of the gap in FD (target: {GAP_CLOSED}%)"
        met[claim] = closed >= GAP_CLOSED
    return met


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("settings", nargs="*", help=f"of {', '.join(SETTINGS)} (default: all)")
    parser.add_argument("--seeds", type=int, default=3, help="of the rows compared (default: 3)")
    parser.add_argument("--method", action="append", help="only this row; may be repeated")
    parser.add_argument("--tuning", action="store_true", help="other scenes, prompts and seeds")
    parser.add_argument("--rehearse", action="store_true", help="every step, far too briefly")
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.settings) - set(SETTINGS):
        parser.error(f"there is no setting {unknown.pop()}")
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("icd_pipeline").setLevel(logging.INFO)
    inputs = Subjects(arguments.out, arguments.rehearse, arguments.tuning)
    first = FIRST_TUNING_SEED if arguments.tuning else 0
    seeds = list(range(first, first + arguments.seeds))
    for name in arguments.settings or SETTINGS:
        comparison = compare(inputs, name, seeds, arguments.method)
        for target, is_met in ({} if arguments.method else targets(comparison, name)).items():
            print(f"{name}: {target}: {'met' if is_met else 'MISSED'}", flush=True)
