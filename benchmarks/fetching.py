"""What training fetches from S3, on a local stand-in for it (moto), at two numbers of rows.

Target: at most 1.5× the bytes of the images that it uses, or one read of a source that has no
random access. The dataset's manifest and sidecars are counted apart.
"""

import argparse
import io
import logging
import os
import shutil
import tarfile
import tempfile
import time
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import s3fs
from harness import verdict
from moto.server import ThreadedMotoServer

import icd_pipeline as icd
from icd_pipeline.core.images import encode_jpeg, resize
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.erasure.training.torch_dataset import TorchDataset

KINDS = ("built", "tar", "zip", "tar.gz", "parquet", "hf")
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, nargs="+", default=[2000, 20000])
parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
parser.add_argument("--used", type=int, default=60, help="how many images training takes")
options = parser.parse_args()
fetched: Counter[str] = Counter()  # bytes sent, for the source's images and for the labels


def start_store() -> s3fs.S3FileSystem:
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    serve = server._server.app  # type: ignore[union-attr]

    def counting(request: dict[str, Any], respond: Callable[..., Any]) -> Iterable[bytes]:
        body = b"".join(serve(request, respond))
        path = request["PATH_INFO"]
        is_label = "/out-" in path and not path.endswith(".tar")
        fetched["labels" if is_label else "images"] += len(body)
        return [body]

    server._server.app = counting  # type: ignore[union-attr]
    os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    os.environ["AWS_ACCESS_KEY_ID"] = os.environ["AWS_SECRET_ACCESS_KEY"] = "benchmark"
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    store = s3fs.S3FileSystem()
    store.mkdir("bucket")
    return store


def write_source(path: Path, kind: str, images: list[bytes]) -> None:
    if kind in ("parquet", "hf"):
        pq.write_table(pa.table({"image": images}), path, row_group_size=1000)
    elif kind == "zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for number, image in enumerate(images):
                archive.writestr(f"{number}.jpg", image)
    else:
        with tarfile.open(path, "w:gz" if kind == "tar.gz" else "w") as tar:
            for number, image in enumerate(images):
                header = tarfile.TarInfo(f"{number}.jpg")
                header.size = len(image)
                tar.addfile(header, io.BytesIO(image))


def prepare(scratch: Path, kind: str, images: list[bytes]) -> tuple[str, int]:
    """A dataset whose images lie in the store, and the size of its source. It is made on disk,
    since the stand-in is slow, and then told where its source has gone."""
    name = {"built": "a.tar", "hf": "train.parquet"}.get(kind, f"a.{kind}")
    source, out = scratch / "source" / name, scratch / "out"
    source.parent.mkdir()
    write_source(source, kind, images)
    folder, remote = str(source.parent), f"s3://bucket/{kind}-{len(images)}"
    given = f"hf:{folder}" if kind == "hf" else source
    command = icd.build if kind == "built" else icd.annotate
    command(given, out, {"detectors": [], "size": 64}, workers=1)
    store.put_file(source, f"{remote}/{name}")
    if kind == "hf":  # a dataset card may name its files by URL
        files = f"[{{config_name: default, data_files: '{remote}/{name}'}}]"
        (source.parent / "README.md").write_text(f"---\nconfigs: {files}\n---\n")
    else:
        manifest = out / "manifest.json"
        manifest.write_text(manifest.read_text().replace(folder, remote))
    stored = f"s3://bucket/out-{kind}-{len(images)}"
    store.put(f"{out}/", stored, recursive=True)
    size = source.stat().st_size
    source.unlink()
    shutil.rmtree(out)
    return stored, size


store = start_store()
for count in options.rows:
    coarse = np.random.default_rng(0).integers(0, 256, (count, 16, 16, 3), np.uint8)
    images = [encode_jpeg(resize(pixels, (64, 64)), 95) for pixels in coarse]
    for kind in options.kinds:
        with tempfile.TemporaryDirectory() as scratch:
            dataset, source_bytes = prepare(Path(scratch), kind, images)
            lengths = [row["length"] or 0 for row in Dataset(dataset).rows(columns=["length"])]
            chosen = Random(0).sample(range(count), options.used)
            fetched.clear()
            started = time.perf_counter()
            items = TorchDataset(dataset)
            for index in chosen:
                items[index]
            elapsed = time.perf_counter() - started
        used = fetched["images"] / sum(lengths[index] for index in chosen)
        reads = fetched["images"] / source_bytes
        met = used <= 1.5 if Dataset(dataset).random_access else reads <= 1.05
        print(
            f"{kind}, {count:,} rows: {used:.2f}× the bytes used, {reads:.2f} reads of the source "
            f"({verdict(met)}); labels {fetched['labels'] / 1e6:.2f} MB; {elapsed:.1f} s"
        )
