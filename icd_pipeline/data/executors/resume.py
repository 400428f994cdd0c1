"""Whether OUT holds this run's work, and which of its shards are finished."""

import json
import logging
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from icd_pipeline.data.shards.additions import line_marks
from icd_pipeline.data.shards.card import card_text
from icd_pipeline.data.shards.counts import add_up
from icd_pipeline.data.shards.manifest import (
    BEFORE,
    CORRECTIONS,
    MANIFEST,
    Kind,
    Manifest,
    Shard,
    StoredFile,
    read_manifest,
)
from icd_pipeline.data.shards.sidecar import FOOTER_KEY, SHARD_FILE, sidecar_name
from icd_pipeline.errors import IcdError
from icd_pipeline.records import TEST, checksum
from icd_pipeline.system.output import differences, refuse_other_work
from icd_pipeline.system.storage import is_url, redact, walk
from icd_pipeline.system.threads import prefetch

log = logging.getLogger(__name__)

DAMAGED = "damaged.json"  # the numbers of the shards that `icd verify` found bad
# These sections do not shape the shards, so they may change between two runs.
LATER_SECTIONS = ("train", "generate", "fit")


# An annotation leaves its images as they are.
_RENDERING = ("size", "resize", "jpeg_quality")
# Ends the name of a fingerprint that changes with our releases, and not by the user's choice.
_OUR_WEIGHTS = " (bundled)"


def resume_manifest(out: Path, wanted: Manifest, alone: bool) -> Manifest:
    """The manifest to go on from; other work in OUT is refused. `alone`: no other rank writes."""
    wanted = wanted.public()
    if not (out / MANIFEST).exists():
        wanted.save(out)
    if (stored := read_manifest(out)) is None:
        raise IcdError(
            f"{redact(str(out))} already holds other files, such as {MANIFEST}; give a new OUT"
        )
    if stored.complete and not stored.card:
        stored.card = line_marks(card_text(stored))
    stored = stored.public()
    # Marks are drawn in the recipe's order, which comparing two mappings does not see.
    same_order = list(stored.recipe.get("inject", ())) == list(wanted.recipe.get("inject", ()))
    if same_order and not differences(_identity(stored), _identity(wanted)):
        later = {name: wanted.recipe[name] for name in LATER_SECTIONS if name in wanted.recipe}
        update = {"source": wanted.source, "recipe": stored.recipe | later, "runs": wanted.runs}
        if _our_weights(stored) != _our_weights(wanted):
            update["runs"] = stored.runs  # so that a later annotation runs the new weights on all
            if not stored.complete:
                warn_of_new_weights("bundled")
        return stored.model_copy(update=update)
    _, finished = survey(out, stored)
    counts = add_up(shard.tally for shard in finished.values())
    if counts.samples or stored.counts.samples or not alone:
        refuse_other_work(out, _identity(stored), _identity(wanted))
        raise IcdError(
            f"{redact(str(out))} holds other work: inject is in another order. Give a new OUT."
        )
    for number in finished:  # a first try in which every sample failed must not bar a second
        (out / sidecar_name(number)).unlink()
    wanted.save(out)
    return wanted


def warn_of_new_weights(detector: str) -> None:
    log.warning(
        "the detector %s has changed since this dataset was begun. Earlier images keep their "
        "labels, and any new ones get the new detector's. To label all alike, annotate it into a "
        "new OUT.",
        detector,
    )


def shaping(kind: Kind, recipe: dict[str, Any], free: Collection[str] = ()) -> dict[str, Any]:
    """The fields of a stored recipe that decide what its shards hold, less the `free` ones."""
    ignored = {*LATER_SECTIONS, *free, *(_RENDERING if kind == "annotate" else ())}
    return {name: value for name, value in recipe.items() if name not in ignored}


def _our_weights(manifest: Manifest) -> dict[str, str]:
    fingerprints = manifest.fingerprints.items()
    return {name: value for name, value in fingerprints if name.endswith(_OUR_WEIGHTS)}


def _identity(manifest: Manifest) -> dict[str, Any]:
    root = manifest.source.root
    fingerprints = dict(manifest.fingerprints.items() - _our_weights(manifest).items())
    if BEFORE not in fingerprints:  # then they are the source's, and an older run did not note them
        fingerprints.pop(CORRECTIONS, None)
    return {
        "the command": manifest.kind,
        "the source": str(Path(root).resolve()) if Path(root).is_absolute() else root,
        **shaping(manifest.kind, manifest.recipe),
        "the version of": manifest.detectors,
        "the content of": fingerprints,
    }


def damaged_shards(out: Path) -> list[int]:
    return json.loads((out / DAMAGED).read_bytes()) if (out / DAMAGED).is_file() else []


def drop_damaged(out: Path) -> None:
    """Without its sidecar a shard counts as unfinished, and is made again."""
    with suppress(FileNotFoundError):
        for number in damaged_shards(out):
            (out / sidecar_name(number)).unlink(missing_ok=True)
        (out / DAMAGED).unlink()


def shard_files(out: Path) -> dict[str, int]:
    """The tars and sidecars that are there, with their sizes."""
    sizes = {file.name: file.size for file in walk(out, deep=False)}
    sizes |= {f"{TEST}/{file.name}": file.size for file in walk(out / TEST, deep=False)}
    return {name: size for name, size in sizes.items() if SHARD_FILE.fullmatch(name)}


def survey(out: Path, manifest: Manifest) -> tuple[dict[int, Shard], dict[int, Shard]]:
    """Every shard that was ever made, and those of them whose files are all there."""
    sizes = shard_files(out)

    def whole(shard: Shard) -> bool:
        return all(sizes.get(name) == file.size for name, file in shard.files.items())

    known = {shard.number: shard for shard in manifest.shards}
    finished = {number: shard for number, shard in known.items() if whole(shard)}
    numbers = {int(found[2]) for name in sizes if (found := SHARD_FILE.fullmatch(name))}
    unlisted = [n for n in sorted(numbers - finished.keys()) if sidecar_name(n) in sizes]
    for shard in prefetch(partial(_from_footer, out), unlisted, threads=16 if is_url(out) else 1):
        if shard and whole(shard):
            known[shard.number] = finished[shard.number] = shard
    return known, finished


def _from_footer(out: Path, number: int) -> Shard | None:
    name = sidecar_name(number)
    try:
        data = (out / name).read_bytes()
        footer = pq.read_metadata(pa.BufferReader(data)).metadata
        shard = Shard.model_validate_json(footer[FOOTER_KEY.encode()])
    except (FileNotFoundError, pa.ArrowException, KeyError, ValueError):
        return None
    shard.files[name] = StoredFile(size=len(data), checksum=checksum(data))
    return shard if shard.number == number else None
