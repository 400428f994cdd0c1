"""Samples a second of `icd caption` on annotations, from the command's start to its end.

python benchmarks/caption.py [SAMPLES]

The annotations are made up, with the shape of web data: a third of the images hold text (1 to 12
boxes), a tenth a watermark, 2% a QR code, and each has three detections below the threshold.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from random import Random

import pyarrow as pa

from icd_pipeline.core.captions import caption_row
from icd_pipeline.data.jobs.from_source import stored_form
from icd_pipeline.data.shards.counts import add_up, count_row
from icd_pipeline.data.shards.manifest import Manifest, Origin, Shard
from icd_pipeline.data.shards.sidecar import SCHEMA, sample_key
from icd_pipeline.data.shards.writer import ShardWriter
from icd_pipeline.recipe import load_recipe

TARGET = 50_000
SHARD_SIZE = 1000  # the default; img2dataset's 10,000 cost less a sample
DISTINCT_SHARDS = 10  # the others repeat these under their own keys
RECIPE = load_recipe()


def made_up_row(rng: Random) -> dict:
    width, height = rng.randint(300, 1600), rng.randint(300, 1600)

    def detection(concept: str, low: float, high: float) -> dict:
        across, down = int(width * rng.uniform(0.05, 0.4)), int(height * rng.uniform(0.03, 0.15))
        x, y = rng.randrange(width - across), rng.randrange(height - down)
        box, confidence = [x, y, x + across, y + down], round(rng.uniform(low, high), 4)
        return {"concept": concept, "detector": "bundled", "confidence": confidence, "box": box}

    sure = ["text"] * rng.randint(1, 12) * (rng.random() < 1 / 3)
    sure += ["watermark"] * (rng.random() < 0.1) + ["qr"] * (rng.random() < 0.02)
    doubtful = rng.choices(["text", "watermark"], k=3)
    name = rng.randbytes(8).hex()
    return dict.fromkeys(SCHEMA.names) | {
        "source": "shard.tar",
        "source_key": name,
        "split": "train",
        "status": "success",
        "width": width,
        "height": height,
        "caption": " ".join(rng.randbytes(3).hex() for _ in range(rng.randint(4, 25))),
        "detections": [detection(one, 0.5, 1) for one in sure]
        + [detection(one, 0.01, 0.45) for one in doubtful],
        "injected": [],
        "reviewed": [],
        "metadata": json.dumps({"url": f"https://example.com/{rng.randbytes(30).hex()}.jpg"}),
        "offset": rng.randrange(10**9),
        "length": rng.randrange(10**6),
        "checksum": name,
    }


def write_annotations(folder: Path, samples: int) -> None:
    rng, distinct, shards = Random(0), [], []
    for _ in range(DISTINCT_SHARDS):
        rows, tally = [made_up_row(rng) for _ in range(SHARD_SIZE)], Counter()
        for row in rows:
            caption_row(row, RECIPE.captions)
            count_row(tally, row, RECIPE.captions, [])
        distinct.append((pa.Table.from_pylist(rows, SCHEMA), tally))
    for number in range(samples // SHARD_SIZE):
        table, tally = distinct[number % DISTINCT_SHARDS]
        keys = pa.array([sample_key(number, index) for index in range(SHARD_SIZE)])
        shard = Shard(
            number=number, source=f"{number}.tar", part=None, content="", files={}, tally=tally
        )
        with ShardWriter(folder, number) as writer:
            writer.add_table(table.set_column(0, "key", keys), "train")
            shards.append(writer.finish(shard))
    Manifest(
        kind="annotate",
        complete=True,
        seed=0,
        source=Origin(location="", root=""),
        recipe=stored_form(RECIPE),
        concepts=["qr", "watermark", "text"],
        detectors={"bundled": {}},
        fingerprints={},
        counts=add_up(shard.tally for shard in shards),
        shards=shards,
    ).save(folder)


def main(samples: int = 1_000_000) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_annotations(Path(folder, "old"), samples)
        command = [sys.executable, "-m", "icd_pipeline", "caption", "old", "new", "--json"]
        command += ["--workers", "2", "--set", "captions.grid=16"]
        start = time.perf_counter()
        done = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE)
        seconds = time.perf_counter() - start
    samples = json.loads(done.stdout)["processed"]
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    print(
        f"{samples:,} samples in {seconds:.1f} s on 2 workers: {samples / seconds:,.0f} a second "
        f"(target {TARGET:,}); {1e6 * cpu / samples:.1f} µs of CPU each"
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
