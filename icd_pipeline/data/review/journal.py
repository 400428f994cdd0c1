"""Every decision of a review, in a file that only ever grows. OUT's shards follow from it."""

import os
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from icd_pipeline.data.corrections.apply import Review
from icd_pipeline.errors import IcdError
from icd_pipeline.system.storage import explaining_write_faults

Box = tuple[int, int, int, int]


class Decision(BaseModel):
    """Of `concepts`, an image holds just these `labels`."""

    key: str
    concepts: list[str]
    labels: list[tuple[str, Box]]

    def over(self, earlier: "Decision | None") -> "Decision":
        """This decision, with what an `earlier` one settled about other concepts."""
        concepts = {*self.concepts, *(concept for concept, _ in self.labels)}
        labels = self.labels
        if earlier:
            labels = labels + [label for label in earlier.labels if label[0] not in concepts]
            concepts.update(earlier.concepts)
        return Decision(key=self.key, concepts=sorted(concepts), labels=labels)

    def review(self) -> Review:
        return Review(self.concepts, self.labels)


# By the image's checksum, so that a decision holds for its copies too.
Decisions = dict[str, Decision]
Line = Decisions | Literal["undo", "redo"]


class _Entry(BaseModel):
    do: Line


class Journal:
    """One line for each step of the user's. Reading them again also restores what undo can do."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.decisions: Decisions = {}
        self.steps = 0
        self.images: dict[str, str] = {}  # the checksum of every key that a step names
        self.concepts: set[str] = set()  # all that a step names
        self._done: list[tuple[Decisions, Decisions]] = []  # each step, and what it replaced
        self._undone: list[Decisions] = []
        data = path.read_bytes() if path.exists() else b""
        self._size = data.rfind(b"\n") + 1  # a line cut by a kill was never reported as saved
        for number, text in enumerate(data[: self._size].splitlines(), 1):
            try:
                self._play(_Entry.model_validate_json(text).do)
            except ValidationError:
                raise IcdError(f"line {number} of {path} is damaged; mend or delete it") from None

    def can(self, step: Literal["undo", "redo"]) -> bool:
        return bool(self._done if step == "undo" else self._undone)

    def add(self, line: Line) -> Decisions:
        """Put a step on the disk, and take it. Returns the decisions that it made or took back."""
        data = _Entry(do=line).model_dump_json().encode() + b"\n"
        with explaining_write_faults(self.path), self.path.open("ab") as file:
            file.truncate(self._size)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        self._size += len(data)
        return self._play(line)

    def _play(self, line: Line) -> Decisions:
        self.steps += 1
        if isinstance(line, dict):
            self.images |= {decision.key: image for image, decision in line.items()}
            self.concepts.update(*(decision.review().all_concepts() for decision in line.values()))
            self._undone.clear()
            return self._decide(line)
        if not self.can(line):
            return {}
        if line == "redo":
            return self._decide(self._undone.pop())
        step, replaced = self._done.pop()
        self._undone.append(step)
        for image in step:
            del self.decisions[image]
        self.decisions |= replaced
        return step

    def _decide(self, step: Decisions) -> Decisions:
        replaced = {image: self.decisions[image] for image in step if image in self.decisions}
        self._done.append((step, replaced))
        self.decisions |= {image: new.over(replaced.get(image)) for image, new in step.items()}
        return step
