"""What the benchmarks of building share: sources of any size, timing, and verdicts."""

import io
import json
import subprocess
import sys
import tarfile
import time
from collections.abc import Sequence
from pathlib import Path

from icd_pipeline.data.samples import read_samples

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
ICD = [sys.executable, "-m", "icd_pipeline"]


def write_shards(photos: Path, folder: Path, shards: int, each: int) -> Path:
    """Tars laid out as img2dataset's are, with the photos over and over."""
    pool = [sample for sample in read_samples(photos) if sample.image]
    folder.mkdir(parents=True)
    for shard in range(shards):
        with tarfile.open(folder / f"{shard:05d}.tar", "w") as tar:
            for index in range(shard * each, (shard + 1) * each):
                sample = pool[index % len(pool)]
                fields = {"url": f"https://example.org/{index}.jpg", "key": f"{index:09d}"}
                members = {
                    "jpg": sample.image,
                    "txt": sample.caption.encode(),
                    "json": json.dumps(fields).encode(),
                }
                for suffix, data in members.items():
                    header = tarfile.TarInfo(f"{index:09d}.{suffix}")
                    header.size = len(data)
                    tar.addfile(header, io.BytesIO(data))
    return folder


def seconds(command: Sequence[object]) -> float:
    """The whole command's wall time, start-up included."""
    started = time.perf_counter()
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - started


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"
