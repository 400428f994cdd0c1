"""The verdicts on one source file's images, found by content so that none is ever stale."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import cached_property
from itertools import tee
from pathlib import Path

import numpy as np
import pyarrow as pa

from icd_pipeline.core import images
from icd_pipeline.core.captions import ConceptBoxes, label
from icd_pipeline.data.clean.verdicts import CleanSettings, Verdict, judge
from icd_pipeline.data.shards.dataset import read_sidecar
from icd_pipeline.data.shards.manifest import Shard
from icd_pipeline.data.sources.entries import Entry, SpanReader, load, printable
from icd_pipeline.data.sources.settings import SourceSettings
from icd_pipeline.errors import BadFile, BadSample
from icd_pipeline.records import LEFT_OUT, SUCCESS, Row, checksum

_NAMING = ("source", "source_key", "status", "checksum", "width", "height")
CHANGED = "is new, or has changed since it was annotated"


def changed_image(name: str) -> BadFile:
    return BadFile(f"{printable(name)} {CHANGED}")


class Labels:
    """It is light until it is first asked, so that the worker reads the sidecars."""

    def __init__(self, dataset: Path, shards: Sequence[Shard], settings: CleanSettings) -> None:
        self._dataset, self._settings = dataset, settings
        self._sidecars = [name for shard in shards for name in shard.sidecars().values()]
        self.version = [file.checksum for shard in shards for file in shard.files.values()]

    def of_image(self, image: bytes | memoryview) -> Verdict | None:
        return self._index.verdicts.get(checksum(image))

    def of_file(self, name: str) -> Verdict | None:
        """The verdict on the image that had this name. Whoever reads it checks its checksum."""
        return self._index.verdicts.get(self._index.checksums.get(printable(name), ""))

    def of_entries(
        self, entries: Iterable[Entry], root: Path, settings: SourceSettings
    ) -> Iterator[Verdict]:
        """The verdict on each entry, also on one that was skipped; BadFile for one never seen."""
        entries, to_load = tee(entries)
        with closing(SpanReader(root)) as reader:
            for entry, sample in zip(entries, load(to_load, root, settings), strict=True):
                image = sample.image
                if entry.image and not image:  # its caption was at fault
                    with suppress(BadSample):
                        image = reader.read(entry.image)
                verdict = self.of_image(image)
                if verdict is None:
                    stored = self._index.skipped.get((sample.source, sample.source_key))
                    status = sample.status if sample.status != SUCCESS else _fault(image, stored)
                    if status is None:
                        parts = dict.fromkeys([sample.source, sample.source_key])
                        raise changed_image(": ".join(parts))
                    verdict = Verdict(status, checksum(image))
                yield verdict

    @cached_property
    def _index(self) -> "_Index":
        index = _Index()
        for name in self._sidecars:
            index.add(read_sidecar(self._dataset, name), self._settings)
        return index


def _fault(image: bytes, stored: str | None) -> str | None:
    """Why an image has no label, or None if it should have one."""
    if stored in (LEFT_OUT, "crashed_worker"):
        return stored
    try:
        images.decode(image, at_least=1)
    except BadSample as error:
        return error.status
    return None


class _Index:
    def __init__(self) -> None:
        self.verdicts: dict[str, Verdict] = {}  # by checksum
        self.checksums: dict[str, str] = {}  # by file name
        self.skipped: dict[tuple[str, str], str] = {}
        self._marks: dict[str, ConceptBoxes] = {}  # by checksum; copies of an image pool theirs

    def add(self, sidecar: pa.Table, settings: CleanSettings) -> None:
        for row in _maybe_marked(sidecar, settings):
            for concept, boxes in label(row, settings.captions).items():
                pooled = self._marks.setdefault(row["checksum"] or "", {}).setdefault(concept, [])
                pooled += [box for box in boxes if box not in pooled]
        columns = (sidecar[name].to_pylist() for name in _NAMING)
        for source, key, status, content, *size in zip(*columns, strict=True):
            if status == SUCCESS:
                marks = self._marks.get(content, {})
                self.verdicts[content] = judge(content, (size[0], size[1]), marks, settings)
                self.checksums[source] = content
            else:
                self.skipped[source, key] = status


def _maybe_marked(sidecar: pa.Table, settings: CleanSettings) -> list[Row]:
    """Most rows hold only faint detections, and making Python objects of them would be slow."""
    captions = settings.captions
    lowest = min([captions.threshold, *captions.thresholds.values()])
    detections, injected = (sidecar[name].combine_chunks() for name in ("detections", "injected"))
    # Through buffers, since `to_numpy` and `pa.array` would have each worker import pandas.
    confidences = np.from_dlpack(detections.flatten().field("confidence"))
    strong = np.from_dlpack(detections.value_parent_indices())[confidences >= lowest]
    rows = np.union1d(strong, np.from_dlpack(injected.value_parent_indices()))
    indices = pa.Array.from_buffers(pa.int64(), len(rows), [None, pa.py_buffer(rows)])
    return sidecar.drop_columns(["cells", "metadata"]).take(indices).to_pylist()
