"""One flat table for pandas and DuckDB: a row a sample, and a plain value in every cell."""

import hashlib
import json
import re
from collections import Counter, defaultdict
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from icd_pipeline.core.captions import caption_row, label
from icd_pipeline.core.geometry import Grid, cell_coverage
from icd_pipeline.data.export.samples import Export
from icd_pipeline.data.shards.privacy import public_metadata, public_name
from icd_pipeline.data.sources.columns import find_column
from icd_pipeline.data.sources.pieces import batched
from icd_pipeline.data.sources.rows import LINK_COLUMNS
from icd_pipeline.records import Row
from icd_pipeline.system.storage import writing

TABLE = "labels.parquet"
_MOST_FIELDS = 500
_BATCH_ROWS, _BATCH_BYTES = 8192, 64 << 20
_OUR_COLUMNS = {
    **dict.fromkeys(("key", "source", "source_key", "split", "caption", "prompt"), pa.string()),
    **dict.fromkeys(("width", "height"), pa.int32()),
    "url_md5": pa.string(),
}


class _Column(NamedTuple):
    """Of one of the source's own fields."""

    name: str
    type: pa.DataType


def write_table(export: Export) -> None:
    types = dict(_OUR_COLUMNS)
    for concept in export.classes:
        types |= {f"has_{concept}": pa.bool_()}
        types |= dict.fromkeys((f"{concept}_score", f"{concept}_area"), pa.float64())
    fields = _source_columns(export, taken=set(map(str.casefold, types)))
    schema = pa.schema([*types.items(), *fields.values()])
    with writing(export.folder / TABLE) as file, pq.ParquetWriter(file, schema) as writer:
        for split in export.splits:
            for rows in batched(split.rows(), _BATCH_ROWS, _metadata_bytes, _BATCH_BYTES):
                flat = [_flat(row, export, fields) for row in rows]
                writer.write_table(pa.Table.from_pylist(flat, schema))
                export.summary.samples[split.split] += len(rows)
                export.bar.update(len(rows))


def _flat(row: Row, export: Export, fields: dict[str, _Column]) -> dict[str, Any]:
    captions, size = export.recipe.captions, (row["width"] or 1, row["height"] or 1)
    caption_row(row, captions)
    flat: dict[str, Any] = {name: value for name, value in row.items() if name in _OUR_COLUMNS}
    flat["url_md5"] = _url_md5(row)
    flat |= {"source": public_name(row["source"]), "source_key": public_name(row["source_key"])}
    boxes, scores = label(row, captions), dict.fromkeys(export.classes, 0.0)
    for detection in row["detections"]:
        concept = detection["concept"]
        scores[concept] = max(scores.get(concept, 0), detection["confidence"])
    for concept in export.classes:
        is_there = concept in boxes
        area = cell_coverage(boxes[concept], size, Grid(1, 1))[0] if is_there else 0
        flat |= {f"has_{concept}": is_there, f"{concept}_area": float(area)}
        flat[f"{concept}_score"] = scores[concept]
    for name, value in _fields(row).items():
        if name in fields and value is not None:
            as_json = fields[name].type == pa.string() and not isinstance(value, str)
            flat[fields[name].name] = json.dumps(value, ensure_ascii=False) if as_json else value
    return flat


def _metadata_bytes(row: Row) -> int:
    return len(row["metadata"])


def _fields(row: Row) -> dict[str, Any]:
    return json.loads(public_metadata(row["metadata"] or "{}"))


def _url_md5(row: Row) -> str | None:
    """To join by, since the `url` column loses whatever may be a signature."""
    fields = json.loads(row["metadata"] or "{}")
    url = fields.get(find_column(fields, None, LINK_COLUMNS))
    if not isinstance(url, str):
        return None
    url = re.sub(r"(?<=://)[^/]*@", "", url, count=1)  # a weak password could be found from it
    return hashlib.md5(url.encode(), usedforsecurity=False).hexdigest()


def _source_columns(export: Export, taken: set[str]) -> dict[str, _Column]:
    """A first pass, since a field may appear, or change its type, in any row."""
    kinds: dict[str, set[str]] = defaultdict(set)
    counts: Counter[str] = Counter()
    for split in export.splits:
        for row in split.rows(columns=["metadata"]):
            fields = _fields(row)
            counts.update(fields.keys())
            for name, value in fields.items():
                kinds[name].add(_kind(value))
    common = dict(counts.most_common(_MOST_FIELDS))
    if len(counts) > len(common):
        export.summary.note = f"Of the source's {len(counts):,} fields, the rarest are left out."
    columns = {}
    for field in filter(common.__contains__, kinds):
        name = field or "meta_"
        while name.casefold() in taken:  # DuckDB ignores case
            name = f"meta_{name}"
        taken.add(name.casefold())
        columns[field] = _Column(name, _arrow_type(kinds[field] - {"NoneType"}))
    return columns


def _kind(value: Any) -> str:
    if type(value) is int and abs(value) > 2**53:  # which a float would round
        return "long" if abs(value) < 2**63 else "str"
    return type(value).__name__


def _arrow_type(kinds: set[str]) -> pa.DataType:
    """Text stays text, whatever it looks like; and what no one type holds becomes JSON text."""
    if kinds == {"bool"}:
        return pa.bool_()
    if kinds and kinds <= {"int", "long"}:
        return pa.int64()
    return pa.float64() if kinds and kinds <= {"int", "float"} else pa.string()
