"""The paper's comparison on `--model scratch`; docs/reproduction.md has its tables.

    python benchmarks/reproduce.py OUT                    # drawn scenes at 32 px, for a CPU
    python benchmarks/reproduce.py OUT --photos FOLDER    # captioned photos at 64 px, for a GPU
    python benchmarks/reproduce.py OUT sweeps qr          # only these comparisons

It calls nothing but the `icd` commands, as Python functions to spare their imports, and resumes.
"""

import logging
import multiprocessing
import os
import time
from argparse import ArgumentParser
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from small_models.inputs import CONCEPTS, RECIPES, SmallModels

import icd_pipeline as icd
from icd_pipeline.system.threads import count_cores

# The longest first.
PARTS = ("watermark", "sweeps", "qr", "text", "missed", "tiled", "two", "loose")
SEEDS, TUNING_SEEDS = [0, 1, 2], [100, 101]
DEFAULT, MODEL_REMOVAL, ALL_STEPS = "Data Removal", "Model Removal", "all steps, all cells"
NEVER_MARKED, CLEAN_TUNED = "never saw a mark", "fine-tuned on clean data"
ABLATION = ["name-only", "repeated-name", "name-and-location"]  # on watermarks, as in the paper
THRESHOLDS = (0.1, 0.5, 0.99)
STRONG = {"generate.negative_scale": 6.5}  # at a guidance of 2, the push of one of 7.5
WITH_GAPS = {
    **{
        f"inside_weight {weight}, {name}": {"train.inside_weight": weight} | sampling
        for weight in (1, 0.25, 0)
        for name, sampling in {
            "window 0": {"generate.negative_window": 0},
            "window 0.15": {},
            "scale 6.5": STRONG,
            "scale 6.5, window 0.5": STRONG | {"generate.negative_window": 0.5},
        }.items()
    },
    **{
        f"scale 6.5, cells {cells}": STRONG | {"generate.negative_cells": cells}
        for cells in ("none", "typical", "all")
    },
}
TRUTH = ", injected truth"


def compare(inputs: SmallModels, part: str) -> None:
    tuning = part in ("sweeps", "missed")
    data = "qr" if tuning or part == "loose" else part
    seeds = TUNING_SEEDS if tuning else SEEDS
    rows = [
        {"name": "base", "seeds": seeds if part in CONCEPTS else seeds[:1]},
        {"name": NEVER_MARKED, "model": str(inputs.model("never-marked"))},
        *rows_of(inputs, part),
    ]
    if inputs.rehearse:
        rows = [row | {"set": row.get("set", {}) | {"train.steps": 2}} for row in rows]
    section = {
        "methods": rows,
        "clean": NEVER_MARKED,
        "seeds": seeds[:1],
        "prompts": inputs.prompts(tuning),
        "reference": str(inputs.source("tuning")) if tuning else None,
        "implicitness": ["base", DEFAULT] if part in CONCEPTS else [],
        "sheet_images": 16,
    }
    judge = inputs.detector("judge-tiled-final" if part == "tiled" else "judge-final")
    comparison = icd.benchmark(
        inputs.dataset(data),
        inputs.out / part,
        inputs.model(data),
        recipe=inputs.recipe,
        overrides={"benchmark": section, "evaluate.judges": [str(judge)]},
        concepts=list(inputs.marks(data)),
    )
    print(f"\n## {part}\n\n{comparison}\n", flush=True)
    if not comparison.ok:
        raise SystemExit(f"a method failed in {part}")
    if part in CONCEPTS:
        print("\n".join(targets(comparison, part)), flush=True)


def rows_of(inputs: SmallModels, part: str) -> list[dict]:
    file = "small-sweeps.yaml" if part == "sweeps" else "small-methods.yaml"
    recipe = icd.load_recipe(RECIPES / file)
    listed = {row.name: row.model_dump(exclude_unset=True) for row in recipe.benchmark.methods}
    erasing = {"name": DEFAULT, "method": "geom-erasing"}
    bundled = {"dataset": str(inputs.dataset("qr-bundled"))}  # whose threshold the default is
    if part == "sweeps":
        return list(listed.values()) + [
            erasing | bundled | {"name": f"threshold {level}", "set": {"captions.threshold": level}}
            for level in THRESHOLDS
        ]
    if part == "missed":  # with right labels every setting erases all, so these have gaps
        gaps = {"captions.threshold": THRESHOLDS[-1]}
        return [bundled | {"name": "drop", "set": gaps}] + [
            erasing | bundled | {"name": name, "set": gaps | more}
            for name, more in WITH_GAPS.items()
        ]
    if part in CONCEPTS:  # the first is the paper's "trained on clean data"
        clean = {"name": CLEAN_TUNED, "method": "plain", "dataset": str(inputs.dataset("clean"))}
        ablation = [{"name": name} for name in ABLATION if part == "watermark"]
        return [clean | {"set": {"train.marked_share": None}}, *listed.values(), *ablation]
    if part == "loose":
        return [erasing | {"dataset": str(inputs.dataset("qr-loose"))}]
    if part == "two":
        return [listed[MODEL_REMOVAL]]
    whole = erasing | {"name": "every cell", "dataset": str(inputs.dataset("tiled-whole"))}
    always = {"set": {"generate.negative_window": 1}}
    return [
        erasing,
        whole,
        *(row | always | {"name": f"{row['name']}, all steps"} for row in (erasing, whole)),
    ]


def targets(comparison, concept: str) -> list[str]:
    lines = []

    def check(what: str, value: float, holds: bool, target: str) -> None:
        lines.append(f"{concept}: {what} {value:.1f} ({target}) {'met' if holds else 'MISSED'}")

    def distance(name: str) -> float:
        return next(iter(comparison.row(name).frechet.values()))

    start = comparison.row("base").icr[concept]
    check("the base model's ICR", start, start >= 15, "15 or more")
    for name, least in ((DEFAULT, 97), (MODEL_REMOVAL, 70)):
        for row in (name, name + TRUTH):
            removed = comparison.row(row).removed.get(concept, 0)
            check(f"{row} removes", removed, removed >= least, f"{least}% or more")
    for row in (DEFAULT, DEFAULT + TRUTH):
        for other, factor in ((NEVER_MARKED, 1.1), (CLEAN_TUNED, 1.1), (ALL_STEPS, 1)):
            value, most = distance(row), factor * distance(other)
            check(f"{row}: distance", value, value < most, f"under {most:.1f}, from '{other}'")
    return lines


def work(task: partial) -> None:
    logging.basicConfig(format="%(asctime)s %(process)d %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("icd_pipeline").setLevel(logging.INFO)
    task()


def reproduce(inputs: SmallModels, parts: list[str], workers: int) -> None:
    """A model this small gains little from a second thread, so each core has a task of its own."""
    bases = [partial(inputs.make_base, name) for name in ("clean", *CONCEPTS, "two", "tiled")]
    stages = [
        [partial(inputs.make_sources)],
        [partial(inputs.make_pretrained), partial(inputs.make_datasets)],
        [partial(inputs.make_judges), *bases],
        [partial(compare, inputs, part) for part in parts],
    ]
    os.environ["OMP_NUM_THREADS"] = str(max(1, count_cores(None) // workers))
    # Or glibc hands each step's activations back to the system, and faults them in again.
    os.environ["MALLOC_TRIM_THRESHOLD_"] = os.environ["MALLOC_MMAP_THRESHOLD_"] = str(2**30)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        for stage in stages:
            list(pool.map(work, stage))


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--photos", type=Path, help="captioned photos, in place of drawn scenes")
    parser.add_argument("--workers", type=int, default=2, help="processes (default: 2)")
    parser.add_argument("--rehearse", action="store_true", help="every step, far too briefly")
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    began = time.monotonic()
    inputs = SmallModels(arguments.out, arguments.photos, arguments.rehearse)
    reproduce(inputs, arguments.parts or list(PARTS), arguments.workers)
    print(f"This took {(time.monotonic() - began) / 60:.1f} minutes (target on two cores: 60).")
