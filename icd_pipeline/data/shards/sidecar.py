"""The sidecar's schema, a skipped row, and the names of a shard's files."""

import re
from collections.abc import Iterable, Sequence
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from icd_pipeline.core.captions import CORRECTED
from icd_pipeline.records import LEFT_OUT, TRAIN, Detection, Row

_BOX = pa.list_(pa.int32())
_DETECTION = {"concept": pa.string(), "detector": pa.string(), "confidence": pa.float64()}
SCHEMA = pa.schema(
    {
        "key": pa.string(),
        "source": pa.string(),
        "source_key": pa.string(),
        "split": pa.string(),
        "status": pa.string(),
        "error_message": pa.string(),
        "width": pa.int32(),
        "height": pa.int32(),
        "caption": pa.string(),
        "prompt": pa.string(),
        "detections": pa.list_(pa.struct({**_DETECTION, "box": _BOX})),
        "injected": pa.list_(pa.struct({"concept": pa.string(), "box": _BOX})),
        "reviewed": pa.list_(pa.string()),
        "cells": pa.list_(pa.struct({"concept": pa.string(), "indices": pa.list_(pa.int32())})),
        "metadata": pa.string(),
        "offset": pa.int64(),
        "length": pa.int64(),
        "checksum": pa.string(),
        "source_checksum": pa.string(),
    }
)
LATER_COLUMNS = ("reviewed", "source_checksum")
# The key under which a shard's main sidecar describes the shard, in its parquet footer.
FOOTER_KEY = "icd.shard"
SHARD_FILE = re.compile(r"(test/)?(\d{5,})\.(tar|parquet)")


def read_columns(file: BinaryIO, columns: Sequence[str] | None = None) -> pa.Table:
    """A sidecar's columns, in today's schema. The first release lacked two of them."""
    parquet = pq.ParquetFile(file, pre_buffer=False)
    wanted = list(SCHEMA.names if columns is None else columns)
    missing = set(wanted).intersection(LATER_COLUMNS).difference(parquet.schema_arrow.names)
    if not missing:
        return parquet.read(wanted, use_threads=False)
    needed = "detections" if "reviewed" in missing else "key"
    table = parquet.read(list({*wanted, needed} - missing), use_threads=False)
    if "reviewed" in missing:
        reviewed = map(corrected_concepts, table["detections"].to_pylist())
        table = table.append_column("reviewed", pa.array(reviewed, SCHEMA.field("reviewed").type))
    if "source_checksum" in missing:
        table = table.append_column("source_checksum", pa.nulls(len(table), pa.string()))
    return table.select(wanted)


def corrected_concepts(detections: Iterable[Detection]) -> list[str]:
    """What a row without `reviewed` shows of a person's work."""
    return sorted({box["concept"] for box in detections if box["detector"] == CORRECTED})


def sidecar_name(shard: int, split: str = TRAIN) -> str:
    return _name(shard, split, "parquet")


def tar_name(shard: int, split: str = TRAIN) -> str:
    return _name(shard, split, "tar")


def _name(shard: int, split: str, suffix: str) -> str:
    return f"{'' if split == TRAIN else split + '/'}{shard:05d}.{suffix}"


def sample_key(shard: int, index: int) -> str:
    return f"{shard:05d}_{index:05d}"


def shard_of(key: str) -> int:
    return int(key.partition("_")[0])


def skip_row(row: Row, status: str, detail: str) -> None:
    """Take the sample out of the dataset. It keeps its row, as every source sample does."""
    row["status"], row["error_message"], row["split"] = status, detail, TRAIN
    row["width"] = row["height"] = row["offset"] = row["length"] = row["checksum"] = None
    row["detections"], row["injected"], row["reviewed"], row["cells"] = [], [], [], []
    row["prompt"] = ""


def leave_out(row: Row, detail: str) -> None:
    """Skip the sample, and keep what says which image it is and what was found in it."""
    kept = row["checksum"], row["detections"], row["reviewed"]
    skip_row(row, LEFT_OUT, detail)
    row["checksum"], row["detections"], row["reviewed"] = kept
    row["metadata"] = "{}"
