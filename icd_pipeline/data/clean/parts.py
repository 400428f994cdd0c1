"""The job of `icd clean`: one part of the source becomes one part of the copy."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from icd_pipeline.data.clean.receipts import Copy
from icd_pipeline.data.clean.verdicts import CleanSettings
from icd_pipeline.data.executors.tasks import Task, Tick
from icd_pipeline.data.shards.manifest import Shard
from icd_pipeline.data.sources.settings import SourceSettings
from icd_pipeline.records import checksum


@dataclass
class CleanJob:
    root: Path
    reading: SourceSettings
    settings: CleanSettings
    out: Path

    def run(self, task: Task, tick: Tick) -> Shard:
        part: Part = task.piece.payload
        copy = Copy(self.out)
        try:
            part.write(self, copy, tick)
            copy.finish(part.key)
        except BaseException:
            copy.abandon()
            raise
        return task.shard(part.key, copy.tally)


class Part(ABC):
    def __init__(self, name: str, *inputs: object) -> None:
        """`inputs` are all that decides what it writes, the settings aside."""
        self.name = name
        self.key = checksum(ascii((name, inputs)).encode())

    @abstractmethod
    def write(self, job: CleanJob, copy: Copy, tick: Tick) -> None: ...
