"""Time, memory and size of `icd report` on a million annotations, as a command of its own.

python benchmarks/report.py [SAMPLES [FOLDER OF JPEGS]]

The boxes are caption.py's. The captions are made up to be hard on the token count: all differ,
they average 21 words drawn by Zipf's law from CLIP's vocabulary, with capitals and punctuation,
and one word in 30 occurs nowhere else. The URLs spread over some 100,000 hosts.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from caption import write_annotations

from icd_pipeline.core.clip_vocabulary import clip_vocabulary
from icd_pipeline.data.shards.manifest import read_manifest
from icd_pipeline.records import checksum

TARGET_SECONDS, TARGET_MEGABYTES = 30, 20


def joined(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


def zipf(rng: np.random.Generator, kinds: int, count: int) -> np.ndarray:
    return (kinds ** rng.random(count)).astype(int) - 1


def made_up_captions(rng: np.random.Generator, words: pa.Array, count: int) -> pa.Array:
    ends = np.cumsum([0, *rng.lognormal(2.8, 0.7, count).astype(int) + 1])
    drawn = words.take(zipf(rng, len(words), ends[-1]))
    rare = joined(drawn, pa.array(rng.integers(10**6, size=len(drawn))).cast("string"))
    drawn = pc.if_else(rng.random(len(drawn)) < 1 / 30, rare, drawn)
    drawn = pc.if_else(rng.random(len(drawn)) < 0.25, pc.ascii_capitalize(drawn), drawn)
    marks = pa.array([".", ",", *[""] * 18]).take(rng.integers(20, size=len(drawn)))
    return pc.binary_join(pa.ListArray.from_arrays(ends, joined(drawn, marks)), " ")


def write_dataset(folder: Path, samples: int, photos: Path) -> None:
    write_annotations(folder, samples)
    manifest = read_manifest(folder)
    manifest.source.root = str(photos.resolve())
    manifest.save(folder)
    files = {path.name: path.read_bytes() for path in sorted(photos.glob("*.jpg"))[:500]}
    spans = pa.Table.from_pylist(
        [
            {"source": name, "offset": 0, "length": len(data), "checksum": checksum(data)}
            for name, data in files.items()
        ]
    )
    whole = [word[:-4] for word in clip_vocabulary()[0] if word.endswith("</w>")]
    words = pa.array([word for word in whole if word.isascii() and word.isalpha()][52:])
    rng = np.random.default_rng(0)
    for path in sorted(folder.glob("*.parquet")):
        table = pq.read_table(path)
        columns = dict(zip(table.column_names, table.columns, strict=True))
        chosen = spans.take(rng.integers(len(spans), size=len(table)))
        columns |= zip(chosen.column_names, chosen.columns, strict=True)
        columns["caption"] = made_up_captions(rng, words, len(table))
        hosts = pa.array(zipf(rng, 150_000, len(table))).cast("string")
        columns["metadata"] = joined(
            '{"key":"',
            table["key"],
            '","url":"https://images.site',
            hosts,
            ".example/wp-content/uploads/2020/02/",
            table["checksum"],
            '.jpg?fit=1024","status":"success","exif":"{}","original_width":1024}',
        )
        pq.write_table(pa.table(columns), path, compression="zstd")


def main(samples: str = "1000000", photos: str = "../shared/data/photos-flickr/images") -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_dataset(Path(folder), int(samples), Path(photos))
        command = [sys.executable, "-m", "icd_pipeline", "report", folder, "--json"]
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            summary = json.load(process.stdout)
            usage = os.wait4(process.pid, 0)[2]
        seconds = time.perf_counter() - start
        size = Path(summary["path"]).stat().st_size
    print(
        f"{summary['samples']:,} rows in {seconds:.1f} s (target {TARGET_SECONDS}), "
        f"{usage.ru_utime + usage.ru_stime:.1f} s of CPU, {usage.ru_maxrss / 1024:.0f} MiB; "
        f"{summary['images'] - summary['images_missing']} pictures in {size / 1e6:.1f} MB "
        f"(target {TARGET_MEGABYTES}); {summary['prompts_shortened']:,} prompts to shorten"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
