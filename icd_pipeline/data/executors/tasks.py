"""The unit of work: one piece of the source becomes one shard."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from icd_pipeline.data.shards.counts import ShardCounter
from icd_pipeline.data.shards.manifest import Shard
from icd_pipeline.data.sources.entries import printable
from icd_pipeline.data.sources.pieces import Piece
from icd_pipeline.data.sources.source import REST
from icd_pipeline.errors import IcdError

Tick = Callable[[int], object]  # told how many more samples are done


@dataclass
class Task:
    number: int
    piece: Piece
    existing: Shard | None = None  # if it is done already, and only its source is to be compared
    follow: bool = False  # if the source has changed, the shard is made again and not refused
    split_by_name: bool = False
    threads: int = 1
    deaths: int = 0  # workers that died on it

    def shard(self, content: str, tally: ShardCounter) -> Shard:
        return Shard(
            number=self.number,
            source=printable(self.piece.file),
            part=self.piece.part,
            content=content,
            files={},
            tally=dict(sorted(tally.items())),
        )


class Job(Protocol):
    def run(self, task: Task, tick: Tick) -> Shard:
        """Make or check one shard, in a worker. BadFile fails this task alone."""


def changed_source(shard: Shard) -> IcdError:
    name = "the source's set of images" if shard.source == REST else f"the source {shard.source}"
    return IcdError(
        f"{name} has changed since shard {shard.number:05d} was made from it. "
        "Give a new OUT, or put the source back as it was."
    )
