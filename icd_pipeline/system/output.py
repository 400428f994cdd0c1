"""Claiming an OUT. Every command that writes a folder goes through `claim`."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from icd_pipeline.errors import IcdError
from icd_pipeline.system.storage import (
    as_path,
    explaining_write_faults,
    is_litter,
    is_url,
    redact,
    refuse_inside,
    walk,
)

LOCK = ".lock"
DIFFERENCES_SHOWN = 6


@contextmanager
def claim(
    out: Path, marker: str | None, inputs: Iterable[Path] = (), lock: bool = True
) -> Iterator[None]:
    """Make `out` if need be, and be its only writer for as long as the context lasts.

    `marker` is the file that the command writes first. A folder that holds anything but lacks it
    is someone else's, and is refused; with no marker, the folder must be empty. `out` may not lie
    inside any of `inputs`. Ranks that write side by side pass `lock=False`.
    """
    for folder in inputs:
        refuse_inside(as_path(out), as_path(folder))
    if not is_url(out):
        if out.exists() and not out.is_dir():
            raise IcdError(f"{out} is a file; OUT must be a folder")
        with explaining_write_faults(out):
            out.mkdir(parents=True, exist_ok=True)
    present = walk(out) if is_url(out) else out.iterdir()
    other = next((entry.name for entry in present if not is_litter(entry.name)), None)
    # The marker is looked for last, since another rank may have begun in between.
    if other and not (marker and (out / marker).exists()):
        raise IcdError(
            f"{redact(str(out))} already holds other files, such as {other}; give a new OUT"
        )
    # An object store has no locks. Runs are safe side by side there, as each file appears whole.
    with _locked(out) if lock and not is_url(out) else nullcontext():
        yield


def local_folder(out: str | os.PathLike[str]) -> Path:
    """OUT for a command whose libraries write to this machine's disk only."""
    if is_url(out):
        raise IcdError("OUT must be a folder on this machine, not a URL")
    return Path(out).expanduser()


def refuse_other_work(out: Path, stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    """Stop, naming what differs, unless the work in `out` was asked for as this run's is."""
    if changed := differences(stored, wanted):
        fault = redact(f"{out} holds other work: {'; '.join(changed[:DIFFERENCES_SHOWN])}")
        raise IcdError(f"{fault}. Repeat the command that made it, or give a new OUT.")


def differences(stored: Any, wanted: Any, place: str = "") -> list[str]:
    """A phrase such as "captions.threshold was 0.5, and is now 0.3" for each changed value."""
    if stored == wanted:
        return []
    if _is_list_of_sections(stored) and _is_list_of_sections(wanted) and len(stored) == len(wanted):
        stored, wanted = dict(enumerate(stored)), dict(enumerate(wanted))
    if not (isinstance(stored, Mapping) and isinstance(wanted, Mapping)):
        return [f"{place} was {_briefly(stored)}, and is now {_briefly(wanted)}"]
    joint = " " if place.endswith(" of") else "."
    prefix = place + joint if place else ""
    return [
        difference
        for key in {**stored, **wanted}
        for difference in differences(stored.get(key), wanted.get(key), f"{prefix}{key}")
    ]


def _is_list_of_sections(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(entry, dict) for entry in value)


def _briefly(value: Any) -> str:
    if value is None:
        return "absent"
    if isinstance(value, dict):
        return "present"
    if _is_list_of_sections(value):
        return str([section.get("name", section) for section in value])
    return str(value)


@contextmanager
def _locked(out: Path) -> Iterator[None]:
    from filelock import FileLock, Timeout

    lock = FileLock(out / LOCK)
    try:
        lock.acquire(timeout=1)  # a killed run's workers take a moment to let go
    except Timeout:
        raise IcdError(f"another run is writing to {out}; wait for it to end") from None
    try:
        yield
    finally:
        with suppress(OSError):
            (out / LOCK).unlink()
        lock.release()
