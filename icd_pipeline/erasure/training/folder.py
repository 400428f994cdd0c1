"""OUT: whose it is, whether its run can go on, and where things go in it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from icd_pipeline.erasure.models.record import RECORD, RunRecord
from icd_pipeline.errors import IcdError
from icd_pipeline.system.storage import write_text

WORK = "unfinished"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.logs, self.samples = path / "logs", path / "samples"
        self.work = path / WORK  # all that a finished run no longer needs
        self.checkpoint = self.work / "checkpoint.safetensors"

    def earlier_run(self) -> RunRecord | None:
        """Refuses a folder that holds anything else.

        A run that has saved nothing yet has nothing to lose, and counts as none.
        """
        if self.path.exists() and not self.path.is_dir():
            raise IcdError(f"{self.path} is a file; OUT must be a folder")
        record = RunRecord.read(self.path)
        if record is None and self.path.exists():
            others = sorted(one.name for one in self.path.iterdir() if not one.name.startswith("."))
            if self.work.joinpath("lock").exists():  # stopped before it wrote its record
                others.remove(WORK)
            if others:
                raise IcdError(
                    f"{self.path} holds {others[0]} and is not a run; choose another OUT"
                )
        return record if record and (record.finished or self.checkpoint.exists()) else None

    def check_same(self, earlier: RunRecord | None, identity: dict[str, Any]) -> None:
        if earlier:
            differences = [
                f"{key} was {was!r} and is now {identity[key]!r}"
                for key, was in earlier.identity.items()
                if key in identity and was != identity[key]
            ]
            if differences:
                raise IcdError(
                    f"{self.path} holds another run: {'; '.join(differences[:4])}. "
                    "Repeat that run's command, or choose another OUT"
                )

    @contextmanager
    def claimed(self, record: RunRecord) -> Iterator[None]:
        self.work.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.work / "lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise IcdError(f"another `icd train` is at work in {self.path}") from None
        try:
            if not self.checkpoint.exists():  # those of an attempt that came to nothing
                for sheet in self.samples.glob("step-*.png"):
                    sheet.unlink()
            self.write(record)
            yield
        finally:
            lock.release()

    def write(self, record: RunRecord) -> None:
        write_text(self.path / RECORD, record.model_dump_json())

    def tidy(self) -> None:
        shutil.rmtree(self.work, ignore_errors=True)
