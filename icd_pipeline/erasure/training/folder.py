"""OUT: whether its run can go on, and where things go in it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from icd_pipeline.erasure.models.record import RECORD, RunRecord
from icd_pipeline.system.output import claim, refuse_other_work
from icd_pipeline.system.storage import write_text


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.logs, self.samples = path / "logs", path / "samples"
        self.work = path / "unfinished"  # all that a finished run no longer needs
        self.checkpoint = self.work / "checkpoint.safetensors"

    def earlier_run(self) -> RunRecord | None:
        """The run in the folder, unless it has saved nothing. Anything but a run is refused."""
        if not self.path.exists():
            return None
        with claim(self.path, RECORD, lock=False):
            record = RunRecord.read(self.path)
        return record if record and (record.finished or self.checkpoint.exists()) else None

    def refuse_other_run(self, earlier: RunRecord | None, record: RunRecord) -> None:
        if earlier:
            wanted = _as_far_as(earlier.identity, record.identity)
            refuse_other_work(self.path, earlier.identity, wanted)

    @contextmanager
    def claimed(self, record: RunRecord) -> Iterator[None]:
        """Lock the folder, write the record, and clear what a stopped attempt left."""
        with claim(self.path, RECORD):
            self.write(record)
            self.work.mkdir(exist_ok=True)
            stale_sheets = [] if self.checkpoint.exists() else self.samples.glob("step-*.png")
            for file in (*stale_sheets, *self.work.glob("*.spool")):
                file.unlink()
            yield

    def write(self, record: RunRecord) -> None:
        write_text(self.path / RECORD, record.model_dump_json())

    def tidy(self) -> None:
        shutil.rmtree(self.work, ignore_errors=True)


def _as_far_as(earlier: dict[str, Any], identity: dict[str, Any]) -> dict[str, Any]:
    """Without the settings that are newer than the earlier run, which cannot have been changed."""
    known = {key: identity.get(key) for key in earlier}
    known["train.scratch"] = {
        key: identity["train.scratch"].get(key) for key in earlier["train.scratch"]
    }
    return known
