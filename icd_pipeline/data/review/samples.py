"""Rows and images by key, as the page asks for them."""

import threading
from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from icd_pipeline.core import images
from icd_pipeline.core.captions import CORRECTED, CaptionSettings, accepted_labels
from icd_pipeline.data.corrections.exported import exported_boxes
from icd_pipeline.data.report.batches import sought_concepts
from icd_pipeline.data.report.domains import hosts_of
from icd_pipeline.data.report.gallery import LONGEST_SIDE, UNSAFE
from icd_pipeline.data.review.journal import Decision, Decisions
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.data.shards.sidecar import shard_of
from icd_pipeline.errors import BadSample, IcdError
from icd_pipeline.records import Row

KEPT_ROWS = 2000
READ_TOGETHER = 72  # three pages
LARGEST_SIDE = 16_384  # browsers draw little more


class Samples:
    def __init__(self, splits: Sequence[Dataset], captions: CaptionSettings) -> None:
        self._splits, self._captions = splits, captions
        self._sought = sought_concepts(splits[0])
        self._shards = [set(split.shards) for split in splits]
        self._rows: OrderedDict[str, Row] = OrderedDict()  # the last that were read, oldest first
        self._streamed: dict[str, bytes] = {}
        self._rows_lock, self._stream_lock = threading.Lock(), threading.Lock()

    def rows(self, keys: Sequence[str]) -> list[Row]:
        """Raises `KeyError` for a key that is no sample's."""
        with self._rows_lock:
            found = {key: self._rows[key] for key in keys if key in self._rows}
        by_shard = defaultdict(list)
        for key in keys:
            if key not in found:
                with suppress(ValueError):
                    by_shard[shard_of(key)].append(key)
        read: dict[str, Row] = {}
        for shard, wanted in by_shard.items():
            for split, shards in zip(self._splits, self._shards, strict=True):
                if shard in shards:
                    table = split.table(shard)
                    table = table.filter(pc.is_in(table["key"], pa.array(wanted)))
                    read |= {row["key"]: row for row in table.to_pylist()}
        with self._rows_lock:
            self._rows.update(read)
            while len(self._rows) > KEPT_ROWS:
                self._rows.popitem(last=False)
        found |= read
        return [found[key] for key in keys]

    def describe(self, keys: Sequence[str], decisions: Decisions) -> list[dict[str, Any]]:
        """Samples for the page's script. Each mark says whether it `counts` as a label."""
        rows = self.rows(keys)
        hosts = hosts_of(pa.array([row["metadata"] for row in rows], pa.string())).to_pylist()
        return [
            self._describe(row, decisions.get(row["checksum"] or "")) | {"host": host}
            for row, host in zip(rows, hosts, strict=True)
        ]

    def _describe(self, row: Row, decision: Decision | None) -> dict[str, Any]:
        captions = self._captions
        settled = decision.concepts if decision else []
        _, accepted = accepted_labels(row, captions)
        labels: list[Any] = exported_boxes(row, captions)
        marks = [label | {"counts": True} for label in labels if label["concept"] not in settled]
        for concept, box in decision.labels if decision else ():
            mark: dict[str, Any] = {"concept": concept, "box": list(box)}
            if mark not in labels:  # an injected mark that stands stays what it is
                mark |= {"detector": CORRECTED, "confidence": 1.0}
            marks.append(mark | {"counts": True})
        # The other detections stay on offer, also after a decision.
        taken = {(mark["concept"], *mark["box"]) for mark in marks}
        for detection in row["detections"]:
            rejected = detection["concept"] in settled or detection not in accepted
            if rejected and (detection["concept"], *detection["box"]) not in taken:
                marks.append({**detection, "counts": False})
        found = {
            box["concept"]
            for box in row["detections"]
            if box["confidence"] >= captions.threshold_for(box["concept"])
        }
        injected = {mark["concept"] for mark in row["injected"]}
        address = f"images/{row['key']}"
        return {
            "key": row["key"],
            "checksum": row["checksum"],
            "origin": " · ".join(dict.fromkeys([row["source"], row["source_key"]])),
            "split": row["split"],
            "width": row["width"],
            "height": row["height"],
            "caption": row["caption"],
            "marks": marks,
            "missed": sorted((injected & self._sought) - found),
            "reviewed": sorted({*row["reviewed"], *settled}),
            "unsafe": UNSAFE in injected | {box["concept"] for box in row["detections"]},
            "picture": f"{address}?small",
            "full": address,
        }

    def jpeg(self, row: Row, small: bool) -> bytes:
        """The image as the detectors saw it, whatever its format and orientation."""
        data = self._encoded(row)
        side = LONGEST_SIDE if small else LARGEST_SIDE
        size = images.plain_jpeg_size(data)
        if size and max(size) <= side:
            return data
        pixels, _ = images.decode(data, at_least=side, forgiving=True)
        return images.encode_jpeg(images.shrink_to(pixels, side), 85 if small else 95)

    def _encoded(self, row: Row) -> bytes:
        dataset = self._splits[0]
        if dataset.has_place(row):
            return dataset.images([row])[0]
        # Its file must be read from the start, so one pass also fetches those that come next.
        with self._stream_lock:
            if row["key"] not in self._streamed:
                with self._rows_lock:
                    recent = list(self._rows.values())[-READ_TOGETHER:]
                keys = {other["key"] for other in recent}
                self._streamed = {k: data for k, data in self._streamed.items() if k in keys}
                rows = [row, *(other for other in recent if other["source"] == row["source"])]
                rows = [other for other in rows if other["key"] not in self._streamed]
                try:
                    fetched = dataset.images(rows)
                except (IcdError, BadSample):  # the fault may be another image's
                    return dataset.images([row])[0]
                self._streamed |= zip((other["key"] for other in rows), fetched, strict=True)
            return self._streamed[row["key"]]
