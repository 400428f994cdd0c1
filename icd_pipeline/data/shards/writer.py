"""Write one shard: its tars first, and its main sidecar last, as the mark that it is complete."""

import io
import tarfile
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.json as pj
import pyarrow.parquet as pq
from pydantic_core import to_json

from icd_pipeline.data.shards.manifest import Shard, StoredFile
from icd_pipeline.data.shards.sidecar import FOOTER_KEY, SCHEMA, sidecar_name, tar_name
from icd_pipeline.records import SUCCESS, TEST, TRAIN, Row, running_checksum
from icd_pipeline.system.storage import explaining_write_faults, writing

ROW_GROUP = 2048
# With no time and no owner. Filling it in is ten times as fast as having tarfile make each.
_BLANK_HEADER = tarfile.TarInfo("").tobuf(tarfile.USTAR_FORMAT)
_BLANK_SUM = int(_BLANK_HEADER[148:154], 8)


class _Output(io.RawIOBase):
    """A file that takes its own checksum, and appears only once it is committed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._open = ExitStack()
        self._file = self._open.enter_context(writing(path))
        self._checksum = running_checksum()
        self._size = 0

    def write(self, data: Any) -> int:
        with explaining_write_faults(self._path):
            written = self._file.write(data)
        self._checksum.update(data)
        self._size += written
        return written

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def commit(self) -> StoredFile:
        self._open.close()
        return StoredFile(size=self._size, checksum=self._checksum.hexdigest())

    def abandon(self, error: BaseException) -> None:
        with suppress(Exception):  # the first fault is the one to report
            self._open.__exit__(type(error), error, None)


class _Sidecar:
    def __init__(self, output: _Output) -> None:
        self.parquet = pq.ParquetWriter(output, SCHEMA, compression="zstd")
        self.rows: list[Row] = []

    def flush(self) -> None:
        if self.rows:
            # By way of JSON, since converting Python objects makes Arrow import pandas.
            lines = b"\n".join(map(to_json, self.rows))
            read = pj.ReadOptions(use_threads=False, block_size=len(lines) + 1)
            table = pj.read_json(pa.BufferReader(lines), read, pj.ParseOptions(SCHEMA))
            self.parquet.write_table(table)
            self.rows = []


class ShardWriter(AbstractContextManager["ShardWriter"]):
    """No file is written for a split that holds no sample, but for the main sidecar."""

    def __init__(self, folder: Path, number: int) -> None:
        self._folder, self._number = folder, number
        self._outputs: dict[str, _Output] = {}
        self._sidecars: dict[str, _Sidecar] = {}

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if error:
            for sidecar in self._sidecars.values():
                with suppress(Exception):
                    sidecar.parquet.close()
            for output in self._outputs.values():
                output.abandon(error)

    def add(self, row: Row, image: bytes | None = None) -> None:
        """Store a row; and with an image, its three members in the tar."""
        if image and row["status"] == SUCCESS:
            tar = self._output(tar_name(self._number, row["split"]))
            row["offset"] = tar.tell() + tarfile.BLOCKSIZE
            members = {"jpg": image, "txt": row["prompt"].encode(), "json": to_json(row)}
            for suffix, data in members.items():
                tar.write(_member(f"{row['key']}.{suffix}", data))
        sidecar = self._sidecar(row["split"])
        sidecar.rows.append(row)
        if len(sidecar.rows) == ROW_GROUP:
            sidecar.flush()

    def add_table(self, table: pa.Table, split: str) -> None:
        self._sidecar(split).parquet.write_table(table, ROW_GROUP)

    def finish(self, shard: Shard) -> Shard:
        """Commit the files, and enter them in `shard`."""
        for split in (TEST, TRAIN):
            if (name := tar_name(self._number, split)) in self._outputs:
                self._outputs[name].write(bytes(2 * tarfile.BLOCKSIZE))
                shard.files[name] = self._outputs[name].commit()
            if split == TRAIN or split in self._sidecars:
                sidecar, name = self._sidecar(split), sidecar_name(self._number, split)
                sidecar.flush()
                if split == TRAIN:  # a run that was killed learns from this what it had finished
                    footer = shard.model_dump_json(exclude={"version"})
                    sidecar.parquet.add_key_value_metadata({FOOTER_KEY: footer})
                sidecar.parquet.close()
                shard.files[name] = self._outputs[name].commit()
        return shard

    def _output(self, name: str) -> _Output:
        if name not in self._outputs:
            self._outputs[name] = _Output(self._folder / name)
        return self._outputs[name]

    def _sidecar(self, split: str) -> _Sidecar:
        if split not in self._sidecars:
            self._sidecars[split] = _Sidecar(self._output(sidecar_name(self._number, split)))
        return self._sidecars[split]


def _member(name: str, data: bytes) -> bytes:
    header = bytearray(_BLANK_HEADER)
    encoded, size = name.encode(), b"%011o" % len(data)
    header[: len(encoded)], header[124:135] = encoded, size
    header[148:154] = b"%06o" % (_BLANK_SUM + sum(encoded) + sum(size) - 11 * ord("0"))
    return b"".join((header, data, bytes(-len(data) % tarfile.BLOCKSIZE)))
