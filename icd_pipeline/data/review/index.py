"""What it takes to search, filter and sort every row. It is read while the page is in use."""

import re
import tempfile
import threading
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from icd_pipeline.data.report.batches import BATCH_ROWS, Batch, numpy_mask, sought_concepts
from icd_pipeline.data.report.domains import hosts_of
from icd_pipeline.data.review.journal import Decisions
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.data.sources.members import IMAGE_SUFFIXES
from icd_pipeline.errors import IcdError

SUGGESTIONS = 500  # of hosts, and of folders; any other can be typed

_COLUMNS = [
    *("key", "source", "source_key", "split", "caption", "metadata", "checksum"),
    *("detections", "injected", "cells", "reviewed"),
]
_IMAGE_FILE = rf"(?i)\.(?:{'|'.join(sorted(IMAGE_SUFFIXES))})$"

Mask = NDArray[np.bool_]


class Query(BaseModel):
    words: str = Field(default="", max_length=2000)
    concept: str = ""  # empty for any
    show: Literal["all", "boxed", "labelled", "clean", "missed"] = "all"
    status: Literal["all", "open", "reviewed"] = "all"
    host: str = Field(default="", max_length=300)
    folder: str = Field(default="", max_length=2000)
    order: Literal["doubtful", "surest", "faintest", "stored"] = "doubtful"


class Index:
    """A few columns for each row, mapped from temporary files so that they take no memory."""

    def __init__(self, splits: Sequence[Dataset], concepts: list[str]) -> None:
        self._splits, self._concepts = splits, concepts
        self._thresholds = {key: splits[0].captions.threshold_for(key) for key in concepts}
        self._sought = sought_concepts(splits[0])
        self._parts: list[pa.Table] = []
        self._begun, self._stopped = threading.Event(), threading.Event()
        self.rows = 0  # that have been read
        self.complete = False
        self.fault = ""

    def read(self) -> None:
        """Meant for a thread. `select` answers from the rows that it has read so far."""
        try:
            for table in self._tables():
                self._parts.append(_mapped(self._part(table)))
                self.rows += len(table)
                self._begun.set()
        except (IcdError, OSError) as error:
            self.fault = str(error)
        finally:
            self.complete = True
            self._begun.set()

    def stop(self) -> None:
        self._stopped.set()

    def _tables(self) -> Iterator[pa.Table]:
        pending: list[pa.Table] = []
        for split in self._splits:
            for shard in split.shards:
                if self._stopped.is_set():
                    return
                try:
                    pending.append(split.table(shard, _COLUMNS))
                except IcdError as error:  # the other shards can still be reviewed
                    self.fault = str(error)
                if sum(map(len, pending)) >= BATCH_ROWS:
                    yield pa.concat_tables(pending).combine_chunks()
                    pending = []
        if pending:
            yield pa.concat_tables(pending).combine_chunks()

    def _part(self, table: pa.Table) -> pa.Table:
        batch = Batch(table, self._concepts)
        source, name = table["source"], table["source_key"]
        path = pc.binary_join_element_wise(source, name, "/")
        text = pc.binary_join_element_wise(table["key"], path, table["caption"], "\n")
        # A tar or a table counts as a folder of its samples.
        path = pc.if_else(pc.match_substring_regex(source, _IMAGE_FILE), source, path)
        columns = {
            "key": table["key"],
            "checksum": table["checksum"],
            "text": pc.utf8_lower(text),
            "host": hosts_of(table["metadata"].combine_chunks()).fill_null(""),
            "folder": pc.replace_substring_regex(path, "/?[^/]*$", ""),
        }
        reviewed = table["reviewed"].combine_chunks()
        rows = pc.list_parent_indices(reviewed).to_numpy()
        for index, concept in enumerate(self._concepts):
            settled = np.zeros(len(table), bool)
            settled[rows[numpy_mask(pc.equal(reviewed.flatten(), concept))]] = True
            missed = batch.missed(index, self._thresholds[concept]) & (concept in self._sought)
            columns |= {
                f"best/{concept}": batch.best[index],
                f"labelled/{concept}": batch.labelled[index],
                f"missed/{concept}": missed,
                f"reviewed/{concept}": settled,
            }
        return pa.table(columns)

    def _table(self) -> pa.Table:
        self._begun.wait()
        if not self._parts:
            raise IcdError(self.fault or "the review has ended")
        return pa.concat_tables(list(self._parts))

    def commonest(self, column: Literal["host", "folder"]) -> list[tuple[str, int]]:
        """The values that most rows have, each with their number."""
        counts = pa.Table.from_struct_array(self._table()[column].value_counts())
        counts = counts.filter(pc.not_equal(counts["values"], ""))
        rows = counts.sort_by([("counts", "descending")])[:SUGGESTIONS].to_pylist()
        return [(row["values"], row["counts"]) for row in rows]

    def select(self, query: Query, decisions: Decisions) -> "Selection":
        """The rows that pass, with `decisions` in place of their stored labels."""
        table = self._table()
        concepts = [query.concept] if query.concept else self._concepts

        def matrix(kind: str) -> np.ndarray:
            return np.array([table[f"{kind}/{concept}"].to_numpy() for concept in concepts])

        best, labelled, reviewed = matrix("best"), matrix("labelled"), matrix("reviewed")
        places = pc.index_in(table["checksum"], pa.array(list(decisions), pa.string()))
        made = list(decisions.values())
        decided = np.flatnonzero(numpy_mask(places.is_valid()))
        for row, place in zip(decided, places.drop_null().to_pylist(), strict=True):
            for index, concept in enumerate(concepts):
                if concept in made[place].concepts:
                    reviewed[index, row] = True
                    labelled[index, row] = any(name == concept for name, _ in made[place].labels)

        done = reviewed.all(axis=0)
        passes = {"all": np.ones_like(done), "open": ~done, "reviewed": done}[query.status]
        passes = passes & _matches(table, query)
        if query.show == "boxed":
            passes &= (labelled | (best >= 0)).any(axis=0)
        elif query.show == "missed":
            passes &= matrix("missed").any(axis=0)
        elif query.show != "all":
            passes &= labelled.any(axis=0) == (query.show == "labelled")

        rows = np.flatnonzero(passes)
        if query.order == "doubtful":
            thresholds = np.array([[self._thresholds[concept]] for concept in concepts])
            # Confidences differ by 1 at most: images with no box come next, and the reviewed last.
            distance = np.where(reviewed, 3, np.where(best < 0, 2, abs(best - thresholds)))
            ranks = distance.min(axis=0)
        else:
            ranks = best.max(axis=0) * {"surest": -1, "faintest": 1, "stored": 0}[query.order]
        return Selection(table["key"], rows[ranks[rows].argsort(kind="stable")])


class Selection:
    """A query's answer. It keeps its order, however the labels change afterwards."""

    def __init__(self, keys: pa.ChunkedArray, rows: NDArray[np.intp]) -> None:
        self._keys, self._rows = keys, rows

    def __len__(self) -> int:
        return len(self._rows)

    def keys(self, start: int, stop: int) -> list[str]:
        return [self._keys[int(row)].as_py() for row in self._rows[start:stop]]


def _matches(table: pa.Table, query: Query) -> Mask:
    """Which rows hold all the words, come from the host or one under it, and lie in the folder."""
    words = pc.utf8_lower(query.words).as_py().split()
    patterns = [("text", re.escape(word)) for word in words]
    if host := query.host.strip().lower().removeprefix("www."):
        patterns.append(("host", rf"(?:^|\.){re.escape(host)}$"))
    if folder := query.folder.strip("/"):
        patterns.append(("folder", rf"^/?{re.escape(folder)}(?:/|$)"))
    passes = np.ones(len(table), bool)
    for column, pattern in patterns:
        passes &= numpy_mask(pc.match_substring_regex(table[column], pattern))
    return passes


def _mapped(table: pa.Table) -> pa.Table:
    """The same table, in a file that has no name left and goes when the process does."""
    with tempfile.NamedTemporaryFile(prefix="icd-review-") as file:
        with pa.ipc.new_file(file.name, table.schema) as writer:
            writer.write_table(table)
        with pa.memory_map(file.name) as mapping:
            return pa.ipc.open_file(mapping).read_all()
