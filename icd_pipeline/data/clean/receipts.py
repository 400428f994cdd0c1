"""Which parts of a copy are finished. Each leaves a receipt, named by all that it was made from."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from pydantic import BaseModel

from icd_pipeline.data.shards.counts import ShardCounter
from icd_pipeline.data.sources.entries import printable
from icd_pipeline.errors import IcdError
from icd_pipeline.system.output import refuse_other_work
from icd_pipeline.system.storage import describe, redact, walk, write_text, writing

_FOLDER = ".icd-clean"  # hidden, so that no trainer or reader takes it for data
_SETTINGS = "settings.json"
MARKER = f"{_FOLDER}/{_SETTINGS}"


class Receipt(BaseModel):
    tally: dict[str, int]
    files: dict[str, str]  # each one's version, by name


class Copy:
    """The files that one part writes."""

    def __init__(self, out: Path) -> None:
        self.out = out
        self.files: dict[str, str] = {}
        self.tally = ShardCounter()

    @contextmanager
    def open(self, name: str) -> Iterator[BinaryIO]:
        with writing(self.out / name) as file:
            yield file
        self.files[name] = describe(self.out, name).version

    def write(self, name: str, data: bytes) -> None:
        with self.open(name) as file:
            file.write(data)

    def finish(self, key: str) -> None:
        # Python's json, because a file's name need not be valid text.
        receipt = json.dumps({"tally": self.tally, "files": self.files})
        write_text(self.out / _FOLDER / f"{key}.json", receipt)

    def abandon(self) -> None:
        for name in self.files:
            with suppress(OSError):
                (self.out / name).unlink()


@dataclass
class Receipts:
    out: Path

    def require_settings(self, wanted: Mapping[str, Any]) -> None:
        """Refuse a copy that was made otherwise, unless it came out with no sample at all."""
        with suppress(FileNotFoundError):
            stored = json.loads((self.out / MARKER).read_bytes())
            if stored == wanted:
                return
            keys = self.keys()
            counts = (name for key in keys for name in self.read(key).tally)
            if not keys or any(name.startswith("samples/") for name in counts):
                refuse_other_work(self.out, stored, wanted)
            self.remove(keys)
        write_text(self.out / MARKER, json.dumps(wanted, indent=2))

    def keys(self) -> set[str]:
        names = (file.name for file in walk(self.out / _FOLDER, deep=False))
        return {name.removesuffix(".json") for name in names if name != _SETTINGS}

    def read(self, key: str) -> Receipt:
        return Receipt.model_construct(**json.loads(self._path(key).read_bytes()))

    def finished(self, keys: Collection[str]) -> set[str]:
        """Those of the parts whose files are all there."""
        stored = self.keys().intersection(keys)
        present = self._versions() if stored else {}
        return {key for key in stored if self.read(key).files.keys() <= present.keys()}

    def remove(self, keys: Collection[str]) -> None:
        """Delete these parts' files, unless the user has edited one."""
        present = self._versions() if keys else {}
        for key in keys:
            for name, version in self.read(key).files.items():
                if present.get(name, version) != version:
                    raise IcdError(
                        f"{redact(printable(str(self.out / name)))} was edited, and the copy has "
                        "to be written again. Move that file away, or give a new OUT."
                    )
        for key in keys:
            for name in self.read(key).files.keys() & present.keys():
                (self.out / name).unlink()
            self._path(key).unlink()

    def _versions(self) -> dict[str, str]:
        return {file.name: file.version for file in walk(self.out)}

    def _path(self, key: str) -> Path:
        return self.out / _FOLDER / f"{key}.json"
