"""Whether OUT may be written to, and which of its shards are finished."""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from icd_pipeline.data.shards.manifest import Manifest, Shard, StoredFile, read_manifest
from icd_pipeline.data.shards.sidecar import FOOTER_KEY, SHARD_FILE, sidecar_name
from icd_pipeline.errors import IcdError
from icd_pipeline.records import TEST, checksum
from icd_pipeline.system.storage import explaining_write_faults, is_url, redact, walk

DAMAGED = "damaged.json"  # the numbers of the shards that `icd verify` found bad
# These sections do not shape the shards, so they may change between two runs.
_LATER_SECTIONS = ("train", "generate", "fit")


@contextmanager
def sole_writer(out: Path) -> Iterator[None]:
    """Turn a second run away. Runs that cannot lock, on object stores or as ranks, are still
    safe side by side: they write the same bytes, and each file appears whole."""
    if is_url(out):
        yield
        return
    from filelock import FileLock, Timeout

    if out.exists() and not out.is_dir():
        raise IcdError(f"{out} is a file; OUT must be a folder")
    with explaining_write_faults(out):
        out.mkdir(parents=True, exist_ok=True)
    lock = FileLock(out / ".lock")
    try:
        lock.acquire(timeout=1)  # a killed run's workers take a moment to let go
    except Timeout:
        raise IcdError(f"another run is writing to {out}; wait for it to end") from None
    try:
        yield
    finally:
        with suppress(OSError):
            (out / ".lock").unlink()
        lock.release()


def claim(out: Path, wanted: Manifest, alone: bool) -> Manifest:
    """The manifest to go on from. OUT that holds other work is refused."""
    where = redact(str(out))
    stored = read_manifest(out)
    if stored is None:
        stranger = next(walk(out), None)
        if stranger and (stored := read_manifest(out)) is None:  # another rank may have begun
            raise IcdError(
                f"{where} already holds other files, such as {stranger.name}; give a new OUT"
            )
    if stored is None:
        wanted.save(out)
        stored = read_manifest(out) or wanted
    if not (differences := _differences(_identity(stored), _identity(wanted))):
        later = {name: wanted.recipe[name] for name in _LATER_SECTIONS if name in wanted.recipe}
        kept = {k: v for k, v in stored.recipe.items() if k not in _LATER_SECTIONS}
        return stored.model_copy(update={"source": wanted.source, "recipe": kept | later})
    _, finished = survey(out, stored)
    barren = not any(key.startswith("samples/") for one in finished.values() for key in one.tally)
    if alone and barren and not stored.counts.samples:  # a failed first try must not bar a second
        for number in finished:
            (out / sidecar_name(number)).unlink()
        wanted.save(out)
        return wanted
    raise IcdError(f"{where} holds other work: {'; '.join(differences[:6])}. Give a new OUT.")


def _identity(manifest: Manifest) -> dict[str, Any]:
    return {
        "the command": manifest.kind,
        "the source": manifest.source.root,
        **{name: value for name, value in manifest.recipe.items() if name not in _LATER_SECTIONS},
        "the version of": manifest.detectors,
        "the content of": manifest.fingerprints,
    }


def _differences(stored: Any, wanted: Any, place: str = "") -> list[str]:
    if place == "detectors" and len(stored) == len(wanted):
        stored, wanted = dict(enumerate(stored)), dict(enumerate(wanted))
    if isinstance(stored, dict) and isinstance(wanted, dict):
        prefix = place + (" " if place.endswith(" of") else "." if place else "")
        found = [
            difference
            for key in stored | wanted
            for difference in _differences(stored.get(key), wanted.get(key), f"{prefix}{key}")
        ]
        if not found and place == "inject" and list(stored) != list(wanted):
            return ["inject is in another order"]
        return found
    return (
        [] if stored == wanted else [f"{place} was {_short(stored)}, and is now {_short(wanted)}"]
    )


def _short(value: Any) -> str:
    if isinstance(value, list):
        value = [one.get("name", one) if isinstance(one, dict) else one for one in value]
    return "absent" if value is None else "present" if isinstance(value, dict) else str(value)


def drop_damaged(out: Path) -> None:
    """Without its sidecar a shard counts as unfinished, and is made again."""
    with suppress(FileNotFoundError):
        for number in json.loads((out / DAMAGED).read_bytes()):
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
    with ThreadPoolExecutor(16 if is_url(out) else 1) as pool:
        for shard in pool.map(lambda number: _from_footer(out, number), unlisted):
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
