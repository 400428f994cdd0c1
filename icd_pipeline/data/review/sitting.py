"""One sitting of a review: what the page can ask for and do, with no word of HTTP."""

import threading
from itertools import count
from typing import Any, Literal

from icd_pipeline.core.geometry import pixel_box
from icd_pipeline.data.report import assets
from icd_pipeline.data.report.batches import sought_concepts
from icd_pipeline.data.review.index import Index, Query, Selection
from icd_pipeline.data.review.journal import Decision, Decisions
from icd_pipeline.data.review.output import Output
from icd_pipeline.data.review.samples import Samples
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.data.sources.entries import printable
from icd_pipeline.detectors.batch import MAX_DETECTIONS
from icd_pipeline.errors import IcdError
from icd_pipeline.records import Row
from icd_pipeline.system.storage import redact

PAGE = 24  # samples; it fills rows of 2, 3, 4, 6 and 8
KEPT_SELECTIONS = 8  # for a few tabs


class Sitting:
    def __init__(
        self, splits: list[Dataset], output: Output, concepts: list[str], chosen: str
    ) -> None:
        """The page begins with the `chosen` concept, or with all if that is empty."""
        self._chosen = chosen
        self._dataset, self._output, self._concepts = splits[0], output, concepts
        self.index = Index(splits, concepts)
        self.samples = Samples(splits, output.captions)
        self.finished = threading.Event()
        self._selections: dict[int, Selection] = {}
        self._numbers = count()

    def page_data(self) -> dict[str, Any]:
        stored = self._dataset.manifest.counts
        return assets.labels_data(self._output.captions, self._concepts) | {
            "title": printable(self._dataset.path.name),
            "out": printable(str(self._output.folder)),
            "total": stored.samples,
            "sought": bool(sought_concepts(self._dataset)),
            "added": [key for key in self._output.added if key not in stored.concepts],
            "chosen": self._chosen,
            "page": PAGE,
        }

    def state(self) -> dict[str, Any]:
        journal = self._output.journal
        return {
            "reviewed": len(journal.decisions),
            "undo": journal.can("undo"),
            "redo": journal.can("redo"),
            "read": self.index.rows,
            "complete": self.index.complete,
            "fault": redact(self.index.fault or self._output.fault),
        }

    def select(self, query: Query) -> dict[str, Any]:
        """Answer a query under a number, by which `selected` gives its pages."""
        if query.concept and query.concept not in self._concepts:
            raise KeyError(query.concept)
        complete, number = self.index.complete, next(self._numbers)
        selection = self._selections[number] = self.index.select(query, self._output.decisions())
        self._selections.pop(number - KEPT_SELECTIONS, None)
        return {"number": number, "length": len(selection), "complete": complete}

    def selected(self, number: int, start: int) -> list[dict[str, Any]]:
        if (selection := self._selections.get(number)) is None:
            raise IcdError("this list is out of date; reload the page")
        return self._describe(selection.keys(start, start + PAGE))

    def decide(self, decisions: list[Decision]) -> dict[str, Any]:
        """Save the decisions, as one step for undo."""
        rows = self.samples.rows([decision.key for decision in decisions])
        step: Decisions = {}
        for row, decision in zip(rows, decisions, strict=True):
            if unknown := decision.review().all_concepts().difference(self._concepts):
                raise KeyError(min(unknown))
            image = row["checksum"] or ""
            whole = decision.over(self._output.journal.decisions.get(image))
            _check_boxes(row, whole)  # or OUT could never follow the journal
            step[image] = decision
        return self._answer(self._output.record(step) if step else {})

    def retrace(self, step: Literal["undo", "redo"]) -> dict[str, Any]:
        return self._answer(self._output.record(step))

    def _answer(self, changed: Decisions) -> dict[str, Any]:
        keys = [decision.key for decision in changed.values()]
        return {"samples": self._describe(keys), "state": self.state()}

    def _describe(self, keys: list[str]) -> list[dict[str, Any]]:
        return self.samples.describe(keys, self._output.journal.decisions)


def _check_boxes(row: Row, decision: Decision) -> None:
    size = row["width"] or 0, row["height"] or 0
    if any(pixel_box(box, size) != box for _, box in decision.labels):
        raise IcdError("a box is empty or lies outside the image")
    if len(decision.labels) > MAX_DETECTIONS:
        raise IcdError(f"an image holds at most {MAX_DETECTIONS:,} boxes")
