"""Check this machine's GPU: every path against the CPU's result, then speed and memory.

Each part ends within 9 minutes, downloads nothing, and adds to one result file. Each check has a
process of its own, so that a failure hides no other. docs/gpu.md explains the results.
"""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from fnmatch import fnmatch
from importlib.metadata import packages_distributions, version
from pathlib import Path
from typing import NamedTuple

import numpy as np

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))  # so that a checkout works without being installed

from icd_pipeline.system.devices import visible_gpus  # noqa: E402
from icd_pipeline.system.threads import count_cores  # noqa: E402

PART_SECONDS = 520
MOST_AT_ONCE = 16  # each process takes about a gigabyte of the GPU
FAMILIES = ("sd1", "sdxl", "sd35", "flux", "qwen")  # of tests/support/tiny_models.py
# The largest distance from the CPU's result, as a share of that result's length.
FULL_PRECISION, HALF_PRECISION = 0.05, 0.15
BENCHMARKS = {
    "annotate": ["gpu_annotate.py"],
    "speed": ["train.py", "--speed=data"],
    "speed-embeddings": ["train.py", "--speed=model"],
    "memory-sd15": ["train.py", "--memory=sd15"],
    "memory-sdxl": ["train.py", "--memory=sdxl"],
    "memory-sd3": ["train.py", "--memory=sd3"],
    "memory-flux": ["train.py", "--memory=flux"],
}
PROGRESS = re.compile(r"\[\d\d:\d\d")  # a progress bar's clock
PARTS = ("paths", *BENCHMARKS)


class Check(NamedTuple):
    """A function of gpu_paths.py. Its reference is the same call on the CPU with no `options`."""

    name: str
    function: str
    subject: str
    tolerance: float
    options: dict = {}
    needs: tuple[str, ...] = ()  # distributions

    @property
    def reference(self):
        return self.function, self.subject


def all_checks(half="auto"):
    """The slowest first, so that the others run beside them. `half` is a precision."""
    ways = {
        "compiled": (HALF_PRECISION, {"precision": half, "compile": "blocks", "previews": 0}),
        "resumed": (FULL_PRECISION, {"interrupted": True}),
        "half": (
            HALF_PRECISION,
            {"precision": half, "cache": True, "gradient_checkpointing": True},
        ),
    }
    checks = [
        Check(f"train/{family}/{way}", "train", family, *ways[way])
        for way in ways
        for family in FAMILIES
    ]
    for name, subject, options in (
        ("sd1/fp16", "sd1", {"precision": "fp16"}),
        ("sd1/lora", "sd1:lora", {"precision": half}),
        ("sd1/embeddings", "sd1:embeddings", {"precision": half}),
        ("flux/small-card", "flux", {"precision": half, "offload": True, "quantise": True}),
        ("scratch", "scratch", {"precision": half}),
    ):
        checks.append(Check(f"train/{name}", "train", subject, HALF_PRECISION, options))
    checks += [
        Check(f"generate/{family}", "generate", family, HALF_PRECISION, {"precision": half})
        for family in FAMILIES
    ]
    checks.append(Check("fit-detector", "fit", "qr", 0.5))
    detectors = {
        "bundled": ("timm",),
        "classifier": ("timm",),
        "clip": ("open_clip_torch",),
        "easyocr": ("easyocr",),
        "yolo": ("ultralytics",),
        "ppocr": ("rapidocr", "onnxruntime-gpu"),
        "nudenet": ("nudenet", "onnxruntime-gpu"),
    }
    for name, needs in detectors.items():
        checks.append(Check(f"detect/{name}", "detect", name, 0.25, needs=needs))
    return checks


def run_script(arguments, deadline, **variables):
    """Its exit status, or None if the part's time ran out; and what it printed."""
    path = os.pathsep.join(filter(None, [str(HERE.parent), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "HF_HUB_OFFLINE": "1"} | variables
    script, *words = map(str, arguments)
    if time.monotonic() > deadline:
        return None, ""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            [sys.executable, "-u", HERE / script, *words],
            env=environment,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            status = process.wait(deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            status = None
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)  # with the workers that it started
        log.seek(0)
        return status, log.read()


def path_result(function, subject, options, on_gpu, deadline):
    """The arrays that a function of gpu_paths.py returns; RuntimeError if it gives none."""
    variables = {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "2"}
    if not on_gpu:
        variables["CUDA_VISIBLE_DEVICES"] = ""
    with tempfile.TemporaryDirectory() as folder:
        words = ["gpu_paths.py", folder, function, subject, json.dumps(options)]
        status, output = run_script(words, deadline, **variables)
        if status != 0:
            ending = "ran out of time" if status is None else f"ended with status {status}"
            raise RuntimeError(
                f"on the {'GPU' if on_gpu else 'CPU'}, it {ending}:\n{output[-3000:]}"
            )
        with np.load(Path(folder, "result.npz")) as arrays:
            return dict(arrays)


def compare(arrays, reference, tolerance):
    distances = {}
    for name, values in arrays.items():
        expected = reference[name].astype(float)
        if values.shape != expected.shape:
            return {"status": "failed", "detail": f"{name}: {values.shape}, not {expected.shape}"}
        if not expected.any():
            return {"status": "failed", "detail": f"the CPU gave no {name} to compare with"}
        distances[name] = np.linalg.norm(values - expected) / np.linalg.norm(expected)
    agrees = all(distance <= tolerance for distance in distances.values())  # NaN does not
    listed = ", ".join(f"{name} {distance:.2%}" for name, distance in distances.items())
    detail = f"from the CPU's: {listed} (limit {tolerance:.0%})"
    return {"status": "passed" if agrees else "failed", "detail": detail}


def check_paths(checks, rehearse, deadline):
    """Yields each check's name and outcome, as they finish."""
    distributions = packages_distributions()
    installed = {*distributions, *(name for names in distributions.values() for name in names)}
    runnable = []
    for check in checks:
        if missing := [name for name in check.needs if name not in installed]:
            yield check.name, {"status": "skipped", "detail": f"needs {' and '.join(missing)}"}
        else:
            runnable.append(check)
    pool = ThreadPoolExecutor(min(count_cores(None), MOST_AT_ONCE))
    runs, references = {}, {}
    try:
        for check in runnable:
            run = pool.submit(path_result, *check.reference, check.options, not rehearse, deadline)
            runs[run] = check
            if check.reference not in references:
                reference = pool.submit(path_result, *check.reference, {}, False, deadline)
                references[check.reference] = reference
        for run in as_completed(runs):
            check = runs[run]
            try:
                reference = references[check.reference].result()
                yield check.name, compare(run.result(), reference, check.tolerance)
            except RuntimeError as error:
                yield check.name, {"status": "failed", "detail": str(error)}
    finally:
        pool.shutdown(cancel_futures=True)


def run_benchmark(part, rehearse, deadline):
    words = [*BENCHMARKS[part], *(["--rehearse"] if rehearse else [])]
    variables = {"CUDA_VISIBLE_DEVICES": ""} if rehearse else {}
    status, output = run_script(words, deadline, **variables)
    lines = [line for line in output.splitlines() if line.strip() and not PROGRESS.search(line)]
    detail = "\n".join(lines)
    if status is None:
        detail += "\nIt ran out of time."
    outcome = "failed" if status != 0 else "missed" if "MISSED" in detail else "passed"
    if rehearse and outcome == "missed":  # the targets are for a GPU
        outcome = "passed"
    return {"status": outcome, "detail": "\n" + detail[-6000:]}


def describe_machine(rehearse):
    """Results of several calls share a file as long as this stays the same."""
    query = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"]
    gpu = "none: a rehearsal" if rehearse else subprocess.check_output(query, text=True).strip()
    libraries = {name: version(name) for name in ("torch", "diffusers", "transformers", "peft")}
    return {"gpu": gpu, "cores": count_cores(None), **libraries}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; or all")
    parser.add_argument("--only", action="append", metavar="PATTERN", help="such as 'train/sdxl/*'")
    parser.add_argument("--rehearse", action="store_true", help="on the CPU, at tiny shapes")
    parser.add_argument("--out", type=Path, default=Path("gpu-check.json"))
    parser.add_argument("--seconds", type=int, default=PART_SECONDS, help="the most for a part")
    options = parser.parse_args()
    patterns = options.only or ["*"]
    known = all_checks("bf16" if options.rehearse else "auto")
    checks = [check for check in known if any(fnmatch(check.name, p) for p in patterns)]
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}; choose from {', '.join(PARTS)}")
    if not checks:
        parser.error(f"--only matches none of {', '.join(check.name for check in known)}")
    if not options.rehearse and not visible_gpus():
        parser.error("there is no NVIDIA GPU; --rehearse runs the same steps on the CPU")

    report = {"machine": describe_machine(options.rehearse), "checks": {}}
    if options.out.exists():
        earlier = json.loads(options.out.read_text())
        if earlier.get("machine") != report["machine"]:
            parser.error(
                f"{options.out} is of another machine or a rehearsal; choose another --out"
            )
        report = earlier
    statuses = []
    for part in options.parts or (["paths"] if options.only else PARTS):
        start = time.monotonic()
        deadline = start + options.seconds
        if part == "paths":
            outcomes = check_paths(checks, options.rehearse, deadline)
        else:
            outcomes = [(part, run_benchmark(part, options.rehearse, deadline))]
        for name, outcome in outcomes:
            print(f"{outcome['status']:8} {name:26} {outcome['detail']}", flush=True)
            statuses.append(outcome["status"])
            report["checks"][name] = outcome
            options.out.write_text(json.dumps(report, indent=2, ensure_ascii=False) + "\n")
        print(f"{part} took {time.monotonic() - start:.0f} s", flush=True)
    counts = ", ".join(f"{statuses.count(status)} {status}" for status in sorted(set(statuses)))
    print(f"{counts}; the results are in {options.out}")
    return "failed" in statuses


if __name__ == "__main__":
    sys.exit(main())
