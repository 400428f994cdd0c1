"""How building scales: with the source's size, with workers, on Ray, and to 50,000 shards."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from harness import DATA, ICD, seconds, verdict, write_shards

from icd_pipeline.data.samples import read_samples
from icd_pipeline.data.shards.manifest import StoredFile, read_manifest

PARTS = ("growth", "workers", "resume", "ray")
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", default=PARTS, help=" ".join(PARTS))
parser.add_argument("--ray-samples", type=int, default=24_000)
options = parser.parse_args()


def watch(command):
    """Seconds, and the peak memory in MB of the parent and of its largest worker."""
    started, peaks = time.perf_counter(), {}
    run = subprocess.Popen(
        [str(word) for word in command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    while run.poll() is None:
        with suppress(psutil.Error):
            for process in [psutil.Process(run.pid), *psutil.Process(run.pid).children()]:
                peaks[process.pid] = max(peaks.get(process.pid, 0), process.memory_info().rss / 1e6)
        time.sleep(0.2)
    if run.returncode:
        sys.exit(f"failed: {command}")
    return time.perf_counter() - started, peaks.pop(run.pid), max(peaks.values())


def flat_folder(folder, count):
    photos = [sample for sample in read_samples(DATA / "photos-small") if sample.image]
    folder.mkdir()
    for index in range(count):
        (folder / f"{index:07d}.jpg").write_bytes(photos[index % len(photos)].image)
        (folder / f"{index:07d}.txt").write_text(photos[index % len(photos)].caption)
    return folder


def growth(scratch):
    layouts = {
        "tars of 1,000": lambda to, n: write_shards(DATA / "photos-small", to, n // 1000, 1000),
        "one tar": lambda to, n: write_shards(DATA / "photos-small", to, 1, n),
        "one folder": flat_folder,
    }
    flags = ["--recipe", "icd-qr", "--set", "detectors=[]", "--set", "size=128"]
    for name, write in layouts.items():
        figures = []
        for count in (10_000, 100_000):
            source, out = write(scratch / "in", count), scratch / "out"
            os.sync()
            took, parent, worker = watch([*ICD, "build", source, out, *flags])
            figures.append((took / count * 1000, parent, worker))
            shutil.rmtree(source), shutil.rmtree(out)
        small, large = figures
        met = all(after < 1.1 * before for before, after in zip(small, large, strict=True))
        print(
            f"{name}, 10,000 → 100,000: {small[0]:.3f} → {large[0]:.3f} ms a sample; parent "
            f"{small[1]:.0f} → {large[1]:.0f} MB, worker {small[2]:.0f} → {large[2]:.0f} MB "
            f"(target under +10%: {verdict(met)})"
        )


def workers(scratch):
    source = write_shards(DATA / "photos-flickr", scratch / "in", 8, 400)
    one, two = (watch([*ICD, "annotate", source, scratch / str(n), "--workers", n]) for n in (1, 2))
    print(
        f"annotate: {3200 / one[0]:.0f} images/s with one worker, {3200 / two[0]:.0f} with two: "
        f"{one[0] / two[0]:.2f}× (target 1.8×: {verdict(one[0] >= 1.8 * two[0])}); a worker "
        f"peaks at {two[2]:.0f} MB (target 1,000: {verdict(two[2] < 1000)})"
    )


def resume(scratch, count=50_000):
    """One real shard, linked and listed 50,000 times. The source's tars hold no image to read."""
    source, out = write_shards(DATA / "photos-small", scratch / "in", 1, 1), scratch / "out"
    shutil.copy2(source / "00000.tar", source / "00001.tar")
    command = [*ICD, "build", source, out, "--recipe", "icd-qr", "--set", "detectors=[]"]
    command += ["--set", "test_share=0"]
    seconds(command)
    manifest = read_manifest(out)
    first = manifest.shards[0]
    for number in range(2, count):
        name = f"{number:05d}"
        (source / f"{name}.tar").write_bytes(b"not a tar")
        status = (source / f"{name}.tar").stat()
        files: dict[str, StoredFile] = {}
        for old, stored in first.files.items():
            files[name + Path(old).suffix] = stored
            os.link(out / old, out / (name + Path(old).suffix))
        changes = {"number": number, "source": f"{name}.tar", "files": files}
        changes["version"] = f"{status.st_size}-{status.st_mtime_ns}"
        manifest.shards.append(first.model_copy(update=changes))
    manifest.save(out)
    took = seconds(command)
    print(
        f"planning and resuming {count:,} shards: {took:.1f} s (target 10 s: {verdict(took < 10)})"
    )


def ray(scratch):
    # With no such file in its home, Ray's head asks cloud providers' metadata servers who it is.
    (scratch / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    os.environ.update(
        HOME=str(scratch), RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"
    )
    from ray.cluster_utils import Cluster

    source = write_shards(DATA / "photos-flickr", scratch / "in", options.ray_samples // 500, 500)
    local = seconds([*ICD, "annotate", source, scratch / "local", "--workers", 2])
    head = {"num_cpus": 2, "include_dashboard": False, "node_ip_address": "127.0.0.1"}
    cluster = Cluster(initialize_head=True, head_node_args=head)
    try:
        remote = seconds([*ICD, "annotate", source, scratch / "ray", "--ray", cluster.address])
    finally:
        cluster.shutdown()
    print(
        f"annotate {options.ray_samples:,} images: {local:.0f} s locally, {remote:.0f} s on Ray: "
        f"{remote / local - 1:+.1%} (target under 10%: {verdict(remote < 1.1 * local)})"
    )


for part in options.parts:
    with tempfile.TemporaryDirectory() as folder:
        {"growth": growth, "workers": workers, "resume": resume, "ray": ray}[part](Path(folder))
