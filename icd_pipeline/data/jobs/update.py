"""Bring a finished annotation up to date where it lies.

The shards that change are made in a hidden folder, while the annotation stays whole and is read
from. Only then do they take their place, by a step that is repeated if it was cut short.
"""

import logging
import shutil
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from pydantic import BaseModel
from pydantic_core import to_json

from icd_pipeline.data.executors.ledger import Ledger, complete_manifest, remove_stray_shards
from icd_pipeline.data.executors.resume import DAMAGED, damaged_shards, survey
from icd_pipeline.data.executors.run import ExecutorOptions, RunSpec, make_shards
from icd_pipeline.data.executors.summary import Changes, DatasetSummary
from icd_pipeline.data.jobs.build import BuildJob
from icd_pipeline.data.jobs.changes import compare
from icd_pipeline.data.shards.additions import line_marks
from icd_pipeline.data.shards.card import card_text
from icd_pipeline.data.shards.counts import add_up
from icd_pipeline.data.shards.dataset import Dataset, read_sidecar
from icd_pipeline.data.shards.manifest import (
    BEFORE,
    CORRECTIONS,
    MANIFEST,
    UPDATED,
    Manifest,
    Shard,
    read_manifest,
    sidecars_of,
)
from icd_pipeline.data.shards.set_aside import write_set_aside
from icd_pipeline.data.sources.pieces import Piece, PieceId
from icd_pipeline.errors import BadFile, IcdError
from icd_pipeline.records import checksum
from icd_pipeline.system.output import claim
from icd_pipeline.system.storage import is_url, redact, write_text, writing

_WORK = ".update"
_JOURNAL = f"{_WORK}/journal.json"
log = logging.getLogger(__name__)


class _Journal(BaseModel):
    """All that the last step needs."""

    staging: str
    sidecars: list[str]  # to copy from there
    manifest: Manifest
    set_aside: list[Any]


def open_for_update(out: Path, from_annotation: bool) -> Dataset | None:
    """The finished annotation in `out`, less its damaged shards; None if OUT holds no such thing.

    A damaged one that was never changed is None too, as resuming it gives the very same bytes.
    `from_annotation`: SOURCE is another annotation, as it is when OUT's own command is repeated.
    """
    if (out / _JOURNAL).is_file():
        with claim(out, MANIFEST):
            _replay(out)
    manifest = read_manifest(out) if (out / MANIFEST).is_file() else None
    if not (manifest and manifest.kind == "annotate" and manifest.complete):
        return None
    if not manifest.source.location:  # one dataset in memory cannot be told from another
        return None
    dataset = Dataset(out)
    dataset.manifest.card = manifest.card or line_marks(card_text(manifest))
    sound = survey(out, manifest)[1].keys() - damaged_shards(out)
    bad = [shard for shard in manifest.shards if shard.number not in sound]
    derived = BEFORE in manifest.fingerprints and not from_annotation
    if bad and not derived and UPDATED not in manifest.fingerprints:
        return None
    present = [name for name in sidecars_of(bad) if (out / name).exists()]
    if present and CORRECTIONS in manifest.fingerprints:
        raise IcdError(
            f"{redact(str(out / present[0]))} is of a damaged shard, and may hold corrections. "
            "Put a sound copy back, or remove it to have its images detected again."
        )
    if bad:
        log.warning("%d damaged shards are made again, from the detectors alone.", len(bad))
        dataset.manifest.shards = [shard for shard in manifest.shards if shard.number in sound]
    return dataset


def update(spec: RunSpec, before: Dataset, executor: ExecutorOptions) -> DatasetSummary:
    """Make the shards whose source has changed, and put them in the place of those in `before`."""
    started, out, old = time.perf_counter(), before.path, before.manifest
    alone = executor.partition.world_size == 1
    same_limit = old.recipe.get("limit") == spec.manifest.recipe.get("limit")
    kept: list[Shard] = []

    def outdated(known: Collection[PieceId]) -> Iterator[Piece | BadFile]:
        for piece in spec.pieces(known):
            shard = piece.payload if isinstance(piece, Piece) and piece.version else None
            if same_limit and shard and shard.version == cast(Piece, piece).version:
                kept.append(shard)
            else:
                yield piece

    # Work that a killed run left counts only for the same annotation and settings.
    staging = f"{_WORK}/{checksum(to_json([old.fingerprint, spec.manifest]))}"
    with claim(out, MANIFEST, lock=alone):
        ledger = Ledger(out / staging, spec.manifest.model_copy(), executor.partition, follow=True)
        job = replace(cast(BuildJob, spec.job), out=out / staging)
        processed = make_shards(replace(spec, job=job, pieces=outdated), ledger, executor)
        complete = ledger.gather()
        made, changes = list(ledger.finished.values()), Changes()
        if complete:
            with claim(out, MANIFEST, lock=not alone):  # of several ranks, one takes the last step
                made, changes = _commit(before, spec.manifest, staging, kept, made)
    shards = {shard.number: shard for shard in (*old.shards, *made)} if not complete else None
    final = list(shards.values()) if shards else spec.manifest.shards
    return DatasetSummary(
        **dict(add_up((shard.tally for shard in final), spec.manifest.concepts)),
        out=redact(str(out)),
        complete=complete,
        shards_made=len(made),
        shards_kept=len(final) - len(made),
        processed=processed,
        seconds=round(time.perf_counter() - started, 2),
        changes=changes,
    )


def _commit(
    before: Dataset, manifest: Manifest, staging: str, kept: list[Shard], staged: list[Shard]
) -> tuple[list[Shard], Changes]:
    """Enter the shards in `manifest`, and write it. Returns those that differ from `before`."""
    out, old = before.path, before.manifest
    by_number = {shard.number: shard for shard in old.shards}
    made = []
    for shard in staged:
        former = by_number.get(shard.number)
        if former and _same_rows(out, former, out / staging, shard):  # only touched or copied
            kept.append(former.model_copy(update={"version": shard.version}))
        else:
            made.append(shard)
    stay = {shard.number for shard in kept}
    replaced = [shard for shard in old.shards if shard.number not in stay]
    manifest.shards = sorted([*kept, *made], key=lambda shard: shard.number)
    if not add_up(shard.tally for shard in manifest.shards).samples:
        raise IcdError(f"no sample came through, so {redact(str(out))} is left as it was")
    now = read_manifest(out)
    if not now or now.fingerprint != old.fingerprint:
        raise IcdError(f"another run has changed {redact(str(out))}; run the command again")
    changes, set_aside = compare(before, replaced, out / staging, made)
    if made or replaced:
        manifest.fingerprints = manifest.fingerprints | {UPDATED: old.fingerprint}
    if not changes.new:  # then no image has missed a detector
        manifest.runs = old.runs
    journal = _Journal(
        staging=staging, sidecars=sidecars_of(made), manifest=manifest, set_aside=set_aside
    )
    write_text(out / _JOURNAL, journal.model_dump_json())
    _replay(out)
    return made, changes


def _same_rows(folder: Path, shard: Shard, other_folder: Path, other: Shard) -> bool:
    return shard.files.keys() == other.files.keys() and all(
        read_sidecar(folder, name).equals(read_sidecar(other_folder, name)) for name in shard.files
    )


def _replay(out: Path) -> None:
    journal = _Journal.model_validate_json((out / _JOURNAL).read_bytes())
    manifest = journal.manifest
    if journal.sidecars:
        manifest.save(out)  # as unfinished, so that nobody reads it half-way
    for name in journal.sidecars:
        with writing(out / name) as file:
            file.write((out / journal.staging / name).read_bytes())
    write_set_aside(out, journal.set_aside)
    complete_manifest(out, manifest)
    remove_stray_shards(out, manifest)
    with suppress(FileNotFoundError):
        (out / DAMAGED).unlink()
    (out / _JOURNAL).unlink()
    if is_url(out):
        work: Any = out / _WORK
        work.fs.rm(work.path, recursive=True)
    else:
        shutil.rmtree(out / _WORK, ignore_errors=True)
