"""Small sources to test on, and ways to read what was made of them with no code of ours."""

import io
import json
import subprocess
import sys
import tarfile

import numpy as np
import pyarrow.parquet as pq
from PIL import Image

ICD = [sys.executable, "-m", "icd_pipeline"]
QUICK = ["detectors=[]", "size=64"]


def picture(seed=0, size=(96, 72), kind="JPEG", **options):
    coarse = np.random.default_rng(seed).integers(0, 256, (3, 4, 3), np.uint8)
    buffer = io.BytesIO()
    Image.fromarray(coarse).resize(size, Image.BICUBIC).save(buffer, kind, **options)
    return buffer.getvalue()


def tar_bytes(members, mode="w"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as tar:
        for name, data in members.items() if isinstance(members, dict) else members:
            header = tarfile.TarInfo(name)
            data = data.encode() if isinstance(data, str) else data
            header.size = len(data)
            tar.addfile(header, io.BytesIO(data))
    return buffer.getvalue()


def write_files(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return folder


def samples(count, start=0):
    members = {}
    for index in range(start, start + count):
        members[f"{index:06d}.jpg"] = picture(index)
        members[f"{index:06d}.txt"] = f"photo {index}"
        members[f"{index:06d}.json"] = json.dumps({"url": f"https://example.org/{index}"})
    return members


def write_shards(folder, shards, each, first=0):
    numbers = range(first, first + shards)
    return write_files(
        folder, {f"{n:05d}.tar": tar_bytes(samples(each, n * each)) for n in numbers}
    )


def rows_of(out, pattern="**/*.parquet"):
    return [row for path in sorted(out.glob(pattern)) for row in pq.read_table(path).to_pylist()]


def members_of(out):
    members = {}
    for path in sorted(out.glob("**/*.tar")):
        with tarfile.open(path) as tar:
            members |= {member.name: tar.extractfile(member).read() for member in tar}
    return members


def contents(folder):
    """Every file, hidden ones too."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def run_icd(*words, **options):
    return subprocess.run([*ICD, *map(str, words)], capture_output=True, text=True, **options)
