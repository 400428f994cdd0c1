"""Keep track of a dataset's shards: which are done, which are due, and what each is numbered."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from icd_pipeline.data.executors.resume import drop_damaged, resume_manifest, shard_files, survey
from icd_pipeline.data.executors.tasks import Task, changed_source
from icd_pipeline.data.shards.card import write_card
from icd_pipeline.data.shards.counts import Counts, add_up
from icd_pipeline.data.shards.croissant import write_croissant
from icd_pipeline.data.shards.manifest import Manifest, Shard
from icd_pipeline.data.shards.sidecar import sidecar_name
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
    """With `follow`, shards whose source has changed or gone are made again or dropped."""

    def __init__(
        self, out: Path, wanted: Manifest, partition: Partition, follow: bool = False
    ) -> None:
        self.out, self.partition, self._follow = out, partition, follow
        self.manifest = resume_manifest(out, wanted, alone=partition.world_size == 1)
        if self.manifest.split_by_name is None and self.manifest.next_shard:
            self.manifest.split_by_name = self.manifest.next_shard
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
        gone = sorted({source for source, _ in self.known} - set(map(printable, files)))
        if gone and not self._follow:
            raise IcdError(
                f"{self.out} holds another source's work: shards of {gone[0]}, which this "
                "source does not have. Give a new OUT."
            )

    def drop(self, outdated: Callable[[Shard], bool]) -> None:
        """Have these shards made again."""
        if numbers := [number for number, shard in self.finished.items() if outdated(shard)]:
            for number in numbers:
                del self.finished[number]
            self.known = {(shard.source, shard.part): shard for shard in self.finished.values()}
            self._save()
            for number in numbers:
                (self.out / sidecar_name(number)).unlink()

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
                boundary = self.manifest.split_by_name
                by_name = boundary is None or number < boundary
                yield Task(number, piece, existing, self._follow, by_name)

    def record(self, task: Task, outcome: Shard | BadFile) -> None:
        if isinstance(outcome, BadFile):
            self.failures.append(outcome)
            return
        outcome.version = task.piece.version
        self.finished[task.number] = outcome
        kept = task.existing is not None and task.existing.content == outcome.content
        self.shards_kept += kept
        self.shards_made += not kept
        if time.monotonic() - self._saved_at > _SAVE_EVERY:
            self.save_progress()

    def save_progress(self) -> None:
        if self.shards_made and self.partition.world_size == 1:  # a rank knows only its own part
            self._save()

    def counts(self) -> Counts:
        return add_up((shard.tally for shard in self.finished.values()), self.manifest.concepts)

    def gather(self) -> bool:
        """Take in the other ranks' shards, and say whether every shard of the plan is there."""
        for shard in self.known.values():
            if shard.number not in self._versions and not self._follow:
                raise changed_source(shard)
        if self.partition.world_size > 1:
            self.finished = survey(self.out, self.manifest)[1] | self.finished
            if not self.finished.keys() >= self._versions.keys():
                return False
            for number, version in self._versions.items():  # each was compared by its own rank
                self.finished[number].version = self.finished[number].version or version
        self.finished = {number: self.finished[number] for number in sorted(self._versions)}
        self.manifest.shards = list(self.finished.values())
        return True

    def finish(self) -> None:
        """After `gather`, write the manifest and the card."""
        if self.counts().samples:
            complete_manifest(self.out, self.manifest)
        else:
            self._save()
        if self._follow:
            remove_stray_shards(self.out, self.manifest)
        remove_partial_files(self.out)
        remove_partial_files(self.out / TEST)

    def _save(self) -> None:
        manifest = self.manifest
        # A shard that is being made again stays listed, so that it keeps its number.
        shards = {shard.number: shard for shard in self.known.values()} | self.finished
        manifest.shards = [shards[number] for number in sorted(shards)]
        manifest.counts, manifest.complete, manifest.fingerprint = self.counts(), False, ""
        manifest.save(self.out)
        self._saved_at = time.monotonic()


def complete_manifest(out: Path, manifest: Manifest) -> None:
    """Add up the shards, and write the card, the Croissant file and last the manifest."""
    shards = manifest.shards
    manifest.counts = add_up((shard.tally for shard in shards), manifest.concepts)
    manifest.next_shard = max(manifest.next_shard, shards[-1].number + 1)
    if manifest.split_by_name is None:
        manifest.split_by_name = manifest.next_shard
    files = [file for shard in shards for file in shard.files.values()]
    manifest.fingerprint = checksum("".join(file.checksum for file in files).encode())
    manifest.complete = True
    write_card(out, manifest)
    write_croissant(out, manifest)
    manifest.save(out)


def remove_stray_shards(out: Path, manifest: Manifest) -> None:
    """Remove the files of shards, and of their splits, that the source no longer fills."""
    listed = {name for shard in manifest.shards for name in shard.files}
    for name in shard_files(out).keys() - listed:
        (out / name).unlink(missing_ok=True)
