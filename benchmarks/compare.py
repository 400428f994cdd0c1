"""Data Removal against dropping and masking, on data marked in six ways; see docs/results.md.

    python benchmarks/compare.py OUT                 # every setting
    python benchmarks/compare.py OUT every logo      # only these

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
DRAWS, ORIGINALS = "draws the mark", "clean originals"
REMOVED, FD_MARGIN = 97, 1.05


class Setting(NamedTuple):
    marks: str  # the dataset
    has_clean: bool = False  # without clean images, dropping leaves the base as it is
    base_draws: bool = False
    base: str = "diffusion"
    subjects: list[str] = NEW  # those that have to be learned
    more: list[str] = []  # further methods, with one seed


SETTINGS = {
    "independent": Setting("independent", has_clean=True),
    "cars": Setting("cars", has_clean=True, subjects=["car"]),
    "every": Setting("every", more=[ORIGINALS, "paper", "shuffled-places"]),
    "every-drawn": Setting("every", base_draws=True),
    "centre-drawn": Setting("centre", base_draws=True),
    "logo-drawn": Setting("logo", base_draws=True),
    "tiled": Setting("tiled"),
    "missed": Setting("missed", has_clean=True),
    "flow": Setting("every", base="flow"),
}


def rows_of(inputs: Subjects, setting: Setting, seeds: list[int]) -> list[dict]:
    drop = {"name": "drop", "method": "drop" if setting.has_clean else "base"}
    compared = [{"name": DEFAULT}, {"name": "mask"}, drop]
    rows = [*(row | {"seeds": seeds} for row in compared), {"name": "plain"}]
    originals = {"method": "plain", "dataset": str(inputs.dataset("clean"))}
    rows += [{"name": name} | (originals if name == ORIGINALS else {}) for name in setting.more]
    if setting.base_draws:
        return [{"name": DRAWS, "method": "plain"}, *(row | {"after": DRAWS} for row in rows)]
    return rows


def compare(inputs: Subjects, name: str, seeds: list[int], methods: list[str] | None) -> Comparison:
    setting, judge = SETTINGS[name], inputs.judge()
    section = {
        "methods": rows_of(inputs, setting, seeds),
        "before": "plain",
        "prompts": inputs.prompts(),
        "reference": str(inputs.scenes("reference")),
        "implicitness": [],
        "sheet_images": 16,
    }
    comparison = icd.benchmark(
        inputs.dataset(setting.marks),
        inputs.out / name,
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
    """What the default should achieve in this setting, and whether it does."""
    ours, baselines = comparison.row(DEFAULT), list(map(comparison.row, BASELINES))
    if name == "missed":
        fewest = min(row.icr["watermark"] for row in baselines)
        return {"leaves fewer marks than either baseline": ours.icr["watermark"] < fewest}
    removed = ours.removed.get("watermark", 0)
    ratio = ours.frechet["resnet"] / min(row.frechet["resnet"] for row in baselines)
    return {
        f"removes {removed:.1f}% (target: {REMOVED}%)": removed >= REMOVED,
        f"has {ratio:.2f} of the better baseline's FD (target: {FD_MARGIN})": ratio <= FD_MARGIN,
    }


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("settings", nargs="*", help=f"of {', '.join(SETTINGS)} (default: all)")
    # The default was chosen with seeds from 100, and on other scenes.
    parser.add_argument("--seeds", type=int, default=3, help="of the three compared (default: 3)")
    parser.add_argument("--method", action="append", help="only this row; may be repeated")
    parser.add_argument("--rehearse", action="store_true", help="every step, far too briefly")
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.settings) - set(SETTINGS):
        parser.error(f"there is no setting {unknown.pop()}")
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("icd_pipeline").setLevel(logging.INFO)
    inputs = Subjects(arguments.out, arguments.rehearse)
    for name in arguments.settings or SETTINGS:
        comparison = compare(inputs, name, list(range(arguments.seeds)), arguments.method)
        for target, is_met in ({} if arguments.method else targets(comparison, name)).items():
            print(f"{name}: {DEFAULT} {target}: {'met' if is_met else 'MISSED'}", flush=True)
