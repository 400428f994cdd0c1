"""Keep track of a dataset's shards: which are done, which are due, and what each is numbered."""

import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from icd_pipeline.data.executors.resume import drop_damaged, resume_manifest, survey
from icd_pipeline.data.executors.tasks import Task, changed_source
from icd_pipeline.data.shards.card import write_card
from icd_pipeline.data.shards.counts import Counts, add_up
from icd_pipeline.data.shards.croissant import write_croissant
from icd_pipeline.data.shards.manifest import Manifest, Shard
from icd_pipeline.data.sources.entries import printable
from icd_pipeline.data.sources.pieces import Piece
from icd_pipeline.errors import BadFile, IcdError
from icd_pipeline.records import TEST, checksum
from icd_pipeline.system.storage import remove_partial_files

_SAVE_EVERY = 30  # seconds; it only spares a resumed run some reading


@dataclass(frozen=True)
class Partition:
    """Which shards are this process's, among several that work on one OUT."""

    rank: int = 0
    world_size: int = 1

    def __post_init__(self) -> None:
        if not 0 <= self.rank < self.world_size:
            raise IcdError(
                f"--rank counts from 0 and must be below --world-size, "
                f"not {self.rank} of {self.world_size}"
            )


class Ledger:
    def __init__(self, out: Path, wanted: Manifest, partition: Partition) -> None:
        self.out, self.partition = out, partition
        self.manifest = resume_manifest(out, wanted, alone=partition.world_size == 1)
        drop_damaged(out)
        known, self.finished = survey(out, self.manifest)
        self.known = {(shard.source, shard.part): shard for shard in known.values()}
        self.failures: list[BadFile] = []
        self.shards_kept = self.shards_made = 0
        self._versions: dict[int, str] = {}  # of the source of every shard in the plan
        self._saved_at = time.monotonic()
        if self.manifest.complete and len(self.finished) < len(known):
            self._save()

    def require(self, files: Collection[str]) -> None:
        """Refuse a source that lacks a file from which a shard was made."""
        if gone := sorted({source for source, _ in self.known} - set(map(printable, files))):
            raise IcdError(
                f"{self.out} holds another source's work: shards of {gone[0]}, which this "
                "source does not have. Give a new OUT."
            )

    def tasks(self, pieces: Iterable[Piece | BadFile]) -> Iterator[Task]:
        """The pieces that this rank still has to make or compare, each with its number."""
        # The lowest free number goes to each new piece in turn. So the holes that a killed run
        # left are filled just as it would have filled them, and all ranks agree without a word.
        taken = {shard.number for shard in self.known.values()}
        free = (number for number in count(self.manifest.next_shard) if number not in taken)
        for piece in pieces:
            if isinstance(piece, BadFile):
                self.failures.append(piece)
                continue
            known = self.known.get((printable(piece.file), piece.part))
            number = known.number if known else piece.number
            if number is None:
                number = next(free)
            self._versions[number] = piece.version
            existing = self.finished.get(number)
            if number % self.partition.world_size != self.partition.rank:
                continue
            if existing and piece.version and existing.version == piece.version:
                self.shards_kept += 1
            else:
                yield Task(number, piece, existing)

    def record(self, task: Task, outcome: Shard | BadFile) -> None:
        if isinstance(outcome, BadFile):
            self.failures.append(outcome)
            return
        outcome.version = task.piece.version
        self.finished[task.number] = outcome
        self.shards_kept += task.existing is not None
        self.shards_made += task.existing is None
        if time.monotonic() - self._saved_at > _SAVE_EVERY:
            self.save_progress()

    def save_progress(self) -> None:
        if self.shards_made and self.partition.world_size == 1:  # a rank knows only its own part
            self._save()

    def counts(self) -> Counts:
        return add_up((shard.tally for shard in self.finished.values()), self.manifest.concepts)

    def finish(self) -> bool:
        """Write the manifest and the card if every shard is there, and say whether it is."""
        for shard in self.known.values():
            if shard.number not in self._versions:
                raise changed_source(shard)
        if self.partition.world_size > 1:
            self.finished = survey(self.out, self.manifest)[1] | self.finished
            if not self.finished.keys() >= self._versions.keys():
                return False
            for number, version in self._versions.items():  # each was compared by its own rank
                self.finished[number].version = self.finished[number].version or version
        self._save(complete=bool(self.counts().samples))
        remove_partial_files(self.out)
        remove_partial_files(self.out / TEST)
        return True

    def _save(self, complete: bool = False) -> None:
        manifest = self.manifest
        # A shard that is being made again stays listed, so that it keeps its number.
        shards = {shard.number: shard for shard in self.known.values()} | self.finished
        manifest.shards = [shards[number] for number in sorted(shards)]
        manifest.counts, manifest.complete, manifest.fingerprint = self.counts(), complete, ""
        if complete:
            manifest.next_shard = max(shards) + 1
            files = [file for shard in manifest.shards for file in shard.files.values()]
            manifest.fingerprint = checksum("".join(file.checksum for file in files).encode())
            write_card(self.out, manifest)
            write_croissant(self.out, manifest)
        manifest.save(self.out)
        self._saved_at = time.monotonic()
