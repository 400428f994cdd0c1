"""`icd train` beside diffusers' example step, at SD 1.5's shape, and each mode's peak memory.

Targets, on an H100 or H200: 2.5 times the example's speed in both settings, the same loss curve
within noise, and under 5% of the time waiting for data; the whole UNet trains in 24 GB, a LoRA and
Model Removal in 12 GB, and a Flux LoRA in 48 GB and in 24 GB. It needs 80 GB of GPU memory and
40 GB of disk, and no download.
"""

import argparse
import gc
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import diffusers
import numpy as np
import torch
from harness import ICD, verdict
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from train_plain import plain_run
from train_shapes import write_checkpoint

from icd_pipeline import IcdError, build, train
from icd_pipeline.data.scenes import write_scenes

SETTINGS = {"data": ("Data Removal", (1e-5, 0.01)), "model": ("Model Removal", (0, 0.1))}
# What trains, and the gigabytes of the card that it is promised to fit, if any.
MEMORY_RUNS = {
    "sd15": [("embeddings", 12), ("cross_attention", None), ("lora", 12), ("unet", 24)],
    "sdxl": [("embeddings", None), ("cross_attention", None), ("lora", 24), ("unet", None)],
    "sd3": [("lora", 24)],
    "flux": [("lora", 48), ("lora", 24)],
}
WINDOW = 10  # steps whose mean losses are compared


def release_memory():
    gc.collect()
    torch.cuda.empty_cache()


def write_dataset(folder, count, side):
    source = write_scenes(folder / "scenes", count, side)
    settings = {"size": side, "detectors": [], "test_share": 0}
    build(source, folder / "dataset", "icd-qr", overrides=settings)
    return folder / "dataset"


def our_run(dataset, model, out, mode, rates, options):
    settings = {
        "mode": mode,
        "method": "paper",  # as in the example's step, whose loss curve it is compared with
        "steps": options.steps,
        "batch_size": options.batch,
        "micro_batch": options.batch,
        "precision": "bf16",
        "compile": options.compile,
        "cache": True,
        "previews": 0,
        "checkpoint_every": options.steps,
        # The example's objective and schedule, so that the curves compare.
        "contrast": False,
        "reweight": False,
        "token_scale": 1,
        "caption_dropout": 0,
        "schedule": "constant",
        "warmup": 0,
        "learning_rate": rates[0] or rates[1],
        "embedding_learning_rate": rates[1],
    }
    flags = [f"--set=train.{name}={value}" for name, value in settings.items()]
    command = [*ICD, "train", dataset, out, f"--model={model}", "--json", *flags]
    cold = os.environ | {"TORCHINDUCTOR_CACHE_DIR": f"{out}-compiled"}
    done = subprocess.run(list(map(str, command)), env=cold, stdout=subprocess.PIPE, check=True)
    events = EventAccumulator(str(out / "logs")).Reload().Scalars("loss")
    return json.loads(done.stdout), [event.value for event in events]


def curves_apart(ours, plain):
    """The largest gap between the windows' mean losses, in standard errors."""
    steps = min(len(ours), len(plain)) // WINDOW * WINDOW
    gaps = np.subtract(ours[:steps], plain[:steps])
    noise = np.diff(gaps).std() / math.sqrt(2)  # from step to step, so that a drift is not noise
    return np.abs(gaps.reshape(-1, WINDOW).mean(1)).max() / (noise / math.sqrt(WINDOW))


def compare(mode, dataset, model, out, device, options):
    title, rates = SETTINGS[mode]
    baseline = (dataset, model, rates, options.batch)
    plain, plain_losses, plain_peak = plain_run(*baseline, 3 * WINDOW, device)
    release_memory()
    flagged, _, _ = plain_run(*baseline, 7, device, allow_tf32=True)
    release_memory()
    ours, losses = our_run(dataset, model, out, mode, rates, options)

    speed, apart = ours["images_per_second"], curves_apart(losses, plain_losses)
    print(f"{title}, batch {options.batch}, on {ours['device']}")
    print(f"  the example: {plain:.1f} images/s; with --allow_tf32: {flagged:.1f}")
    print(
        f"  icd train, compile={ours['compiled']}: {speed:.1f} images/s, {speed / plain:.2f}× "
        f"(target 2.5×: {verdict(speed >= 2.5 * plain)}); {speed / flagged:.2f}× its best flags"
    )
    wait = ours["data_wait"]
    print(f"  waiting for data: {wait:.1%} (target 5%: {verdict(wait < 0.05)})")
    for name, curve in (("example", plain_losses), ("ours", losses[: len(plain_losses)])):
        print(f"  loss, {name}: {np.reshape(curve, (-1, WINDOW)).mean(1).round(4)}")
    print(f"  the curves are {apart:.1f} standard errors apart (target 3: {verdict(apart <= 3)})")
    saved = options.batch * (1 / plain - 1 / speed)
    setup = ours["warm_up_seconds"] + ours["cache_seconds"]
    print(
        f"  warm-up {ours['warm_up_seconds']:.0f} s, and {ours['cache_seconds']:.1f} s to cache "
        f"{ours['samples_planned']} images: "
        + (f"repaid after {setup / saved:.0f} steps" if saved > 0 else "never repaid")
    )
    if mode == "model":
        gain = ours["samples_available"] / ours["samples_planned"]
        print(f"  besides, an epoch without the clean samples is {gain:.2f}× shorter")
    if plain_peak:
        print(f"  peak memory: {ours['peak_gpu_gib']:.1f} GiB; the example {plain_peak:.1f}")


def peak_memory(family, mode, card, dataset, model, side, device):
    """With the default batch, and on a smaller card where one is promised."""
    out = dataset.with_name(f"{mode}-{card}")
    if device == "cuda":
        total = torch.cuda.get_device_properties(0).total_memory
        # A card's own context and driver take about a gigabyte.
        torch.cuda.set_per_process_memory_fraction(
            min(1.0, (card - 1) * 2**30 / total) if card else 1.0
        )
    settings = {"train.trainable": mode, "train.steps": 2, "generate.steps": 1}
    settings |= dict.fromkeys(("train.resolution", "generate.width", "generate.height"), side)
    title = f"{family}, {mode}" + (f", held to {card} GB" if card and device == "cuda" else "")
    try:
        # Two steps save no checkpoint, and SDXL would ask for 62 GB of disk and write 14.
        with (
            mock.patch("icd_pipeline.erasure.training.export.export"),
            mock.patch("icd_pipeline.erasure.training.run.require_room"),
        ):
            done = train(dataset, out, model, overrides=settings)
    except IcdError as error:
        print(f"{title}: {error} ({verdict(False)})")
        return
    peak = "unmeasured" if done.peak_gpu_gib is None else f"{done.peak_gpu_gib:.1f} GiB"
    print(
        f"{title}: {peak}, {done.batch_size} images in slices of {done.micro_batch}"
        + (", with gradient checkpointing" if done.gradient_checkpointing else "")
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rehearse", action="store_true", help="tiny shapes; the figures mean little"
    )
    parser.add_argument("--speed", choices=SETTINGS, action="append", help="of this mode alone")
    parser.add_argument(
        "--memory", choices=MEMORY_RUNS, action="append", help="of this family alone"
    )
    parser.add_argument("--compile", choices=["never", "blocks", "whole"])
    parser.add_argument("--steps", type=int, help="of `icd train`; at least 30")
    parser.add_argument("--batch", type=int)
    options, start = parser.parse_args(), time.monotonic()
    device, tiny = "cuda" if torch.cuda.is_available() else "cpu", options.rehearse
    if device == "cpu" and not tiny:
        parser.error("there is no GPU; --rehearse runs the same steps at a tiny shape")
    if not options.speed and not options.memory:
        options.speed, options.memory = SETTINGS, MEMORY_RUNS
    options.compile = options.compile or ("never" if tiny else "blocks")
    options.steps = options.steps or (30 if tiny else 100)
    options.batch = options.batch or (4 if tiny else 32)

    diffusers.utils.logging.set_verbosity_error()  # it remarks on every cast of a network
    sys.stdout.reconfigure(line_buffering=True)  # a run that is cut short keeps its figures
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for mode in options.speed or ():
            dataset = write_dataset(folder / f"{mode}-data", *((32, 32) if tiny else (512, 512)))
            model = write_checkpoint("sd15", folder / "sd15", device, tiny)
            compare(mode, dataset, model, folder / mode, device, options)
        for family in options.memory or ():
            side = 32 if tiny else 512 if family == "sd15" else 1024
            dataset = write_dataset(folder / f"{family}-data", 64, side)
            model = write_checkpoint(family, folder / family, device, tiny)
            for mode, card in MEMORY_RUNS[family]:
                release_memory()
                peak_memory(family, mode, card, dataset, model, side, device)
            shutil.rmtree(model)
    print(f"all of it took {time.monotonic() - start:.0f} s")


if __name__ == "__main__":
    main()
