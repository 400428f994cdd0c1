"""A tar again. Members that do not change are copied in long runs, with their very headers."""

import bz2
import gzip
import json
import lzma
import mmap
import os
import posixpath
import re
import shutil
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

import pyarrow as pa

from icd_pipeline.data.clean.owners import Owners
from icd_pipeline.data.clean.parts import CleanJob
from icd_pipeline.data.clean.receipts import Copy
from icd_pipeline.data.clean.rows import RowCleaner
from icd_pipeline.data.clean.shard_files import ShardFile, new_members
from icd_pipeline.data.clean.steps import Step, plan_steps
from icd_pipeline.data.clean.tables import clean_listing
from icd_pipeline.data.clean.trainers import mask_names
from icd_pipeline.data.clean.verdicts import CROPPED, UNMARKED, Verdict
from icd_pipeline.data.executors.tasks import Tick
from icd_pipeline.data.shards.counts import ShardCounter
from icd_pipeline.data.sources.tar_headers import BLOCK, Walk
from icd_pipeline.errors import BadFile
from icd_pipeline.system.storage import is_url

# How to read and to write each, by its first bytes. Images barely shrink, so levels are low.
_CODECS: dict[bytes, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    b"\x1f\x8b": (gzip.open, lambda out: gzip.GzipFile("", "wb", 1, out, mtime=0)),
    b"BZh": (bz2.open, partial(bz2.open, mode="wb")),
    b"\xfd7zXZ": (lzma.open, partial(lzma.open, mode="wb", preset=0)),
    b"\x28\xb5\x2f\xfd": (
        partial(pa.CompressedInputStream, compression="zstd"),
        # Arrow closes what it writes to, so it gets a handle of its own.
        lambda out: pa.CompressedOutputStream(os.fdopen(os.dup(out.fileno()), "wb"), "zstd"),
    ),
}
_NOT_PADDING = re.compile(rb"[^\0]")
# The name and size of a plain file with a short name, perhaps after a header of only its times.
_USUAL_HEADER = re.compile(
    rb"(?:.{156}x.{355}(?=(?:\d+ [acm]time=[\d.]+\n)+\0).{512})?"
    rb"(?=([^\0]{1,99})\0).{124}([0-7]{11})\0.{20}0.{188}\0.{166}",
    re.DOTALL,
)


class _Member(NamedTuple):
    name: str
    start: int  # of its headers, and of any folders' entries before them
    end: int
    offset: int  # of its data; for a link, of its target's
    size: int
    is_link: bool


_Round = dict[str, _Member]  # members whose names do not repeat


class TarFile(ShardFile):
    def write(self, job: CleanJob, copy: Copy, tick: Tick) -> None:
        try:
            with (
                _mapped(job.root / self.name) as (tar, compress),
                copy.open(self.name) as file,
                compress(file) as out,
            ):
                owners = self._write_members(job, tar, out, copy.tally, tick)
        except (tarfile.TarError, EOFError, ValueError, lzma.LZMAError) as error:
            raise BadFile(f"{self.name} is damaged, or is not a tar: {error}") from error
        for name, _, _ in self.beside:
            with copy.open(name) as file:
                if name.endswith(".json"):
                    file.write(_new_statistics((job.root / name).read_bytes(), copy.tally))
                else:
                    cleaner = RowCleaner(ShardCounter(), partial(owners.of_key, ""))
                    clean_listing(job.root / name, file, cleaner, job.reading, "key")

    def _write_members(
        self, job: CleanJob, tar: mmap.mmap, out: BinaryIO, tally: ShardCounter, tick: Tick
    ) -> Owners:
        view, rounds, ends = memoryview(tar), *_index(tar)
        # Where the copy differs from the source: a stretch, and what takes its place.
        edits: list[tuple[int, int, Iterator[bytes]]] = [(*end, iter(())) for end in ends]
        owners = Owners({})
        for members in rounds:

            def data(name: str, members: _Round = members) -> memoryview:
                return view[members[name].offset :][: members[name].size]

            samples = self.samples_among(job, members, data)
            owners = Owners(samples, in_tar=True)
            masks = mask_names(samples, None) if job.settings.marked == "mask" else {}
            names = members if masks else _unsettled(members, samples)
            steps = {step.name: step for step in plan_steps(names, owners, masks)}
            for name, member in names.items():
                step = steps.get(name)
                if step is None or member.is_link or _changes(step):
                    new = _replacement(job, tar, members, member, step, owners)
                    edits.append((member.start, member.end, new))
            for verdict in samples.values():
                verdict.count_in(tally)
            tick(len(samples))
        position = written = 0
        for start, end, new in sorted(edits, key=lambda edit: edit[0]):
            written += out.write(view[position:start]) + sum(map(out.write, new))
            position = end
        out.write(bytes(2 * BLOCK + -(written + 2 * BLOCK) % tarfile.RECORDSIZE))
        return owners


def _unsettled(members: _Round, samples: dict[str, Verdict]) -> _Round:
    """The members but those that have an unmarked image's stem, and so plainly stay as they are."""
    stems: dict[str, bool] = {}
    for name, verdict in samples.items():
        stem = name.rpartition(".")[0]
        stems[stem] = stems.get(stem, True) and verdict.outcome == UNMARKED
    return {
        name: member
        for name, member in members.items()
        if member.is_link or not stems.get(name.rpartition(".")[0])
    }


def _changes(step: Step) -> bool:
    if step.verdict is None:
        return step.lists_images
    return bool(step.mask) or step.verdict.outcome == CROPPED or not step.verdict.kept


def _replacement(
    job: CleanJob,
    tar: mmap.mmap,
    members: _Round,
    member: _Member,
    step: Step | None,
    owners: Owners,
) -> Iterator[bytes]:
    """The blocks that stand for a member. A link becomes a file, since its target may be gone."""

    def read(name: str) -> bytes:
        return tar[members[name].offset : members[name].offset + members[name].size]

    is_dropped = step is None or step.is_dropped
    is_extended = tar[member.start + 156 : member.start + 157] == tarfile.XHDTYPE
    has_only_its_header = member.offset - member.start == (3 if is_extended else 1) * BLOCK
    if is_dropped and has_only_its_header:  # the usual case, which spares tarfile's slow parsing
        return
    tar.seek(member.start)
    headers = tarfile.TarFile(fileobj=cast(BinaryIO, tar), encoding="utf-8")
    header = next(found for found in headers if found.isfile() or found.islnk() or found.issym())
    yield tar[member.start : header.offset]
    if step is None or is_dropped:
        return
    for name, data in new_members(job, step, owners, read):
        if name == member.name and not member.is_link and data == read(name):
            yield tar[header.offset : member.end]
            continue
        stored_name = posixpath.join(posixpath.dirname(header.name), posixpath.basename(name))
        new = header.replace(name=stored_name, linkname="")
        new.type, new.size = tarfile.REGTYPE, len(data)
        new.pax_headers = {}
        yield new.tobuf(encoding="utf-8") + data + bytes(-len(data) % BLOCK)


def _index(tar: mmap.mmap) -> tuple[list[_Round], list[tuple[int, int]]]:
    """The members, and the padding that ends each of the archives that the file may join."""
    rounds: list[_Round] = []
    ends, start = [], 0
    while start < len(tar):
        archive: list[_Round] = [{}]
        while member := _usual_member(tar, start) or _other_member(tar, start, archive[0]):
            if member.name not in archive[0]:
                archive[0][member.name] = member
            elif free := [members for members in archive if member.name not in members]:
                free[0][member.name] = member
            else:
                archive.append({member.name: member})
            start = member.end
        walk = Walk(cast(BinaryIO, tar), start)
        list(walk)  # past the last folders' entries
        if tar[walk.end : walk.end + BLOCK] != bytes(BLOCK):
            raise tarfile.ReadError(f"it is cut short or corrupt at byte {walk.end:,}")
        following = _NOT_PADDING.search(tar, walk.end)
        start = following.start() // BLOCK * BLOCK if following else len(tar)
        rounds += archive
        ends.append((walk.end, start))
    return rounds, ends


def _usual_member(tar: mmap.mmap, start: int) -> _Member | None:
    """`Walk` also checks each header's sum, which alone would take as long as the copying."""
    if not (found := _USUAL_HEADER.match(tar, start)):
        return None
    name, offset, size = found[1].decode(errors="surrogateescape"), found.end(), int(found[2], 8)
    return _Member(_plain(name), start, offset + size + -size % BLOCK, offset, size, False)


def _other_member(tar: mmap.mmap, start: int, earlier: _Round) -> _Member | None:
    walk = Walk(cast(BinaryIO, tar), start)
    if (header := next(iter(walk), None)) is None:
        return None
    data = earlier.get(_plain(header.link), header) if header.link else header
    return _Member(_plain(header.name), start, walk.end, data.offset, data.size, bool(header.link))


def _plain(name: str) -> str:
    return posixpath.normpath(name).lstrip("/") if "/" in name else name


@contextmanager
def _mapped(path: Path) -> Iterator[tuple[mmap.mmap, Callable[[Any], Any]]]:
    """The plain tar as memory, and how to compress a copy as the file is."""
    with ExitStack() as stack:
        file: Any = stack.enter_context(path.open("rb"))
        head = file.read(BLOCK)
        file.seek(0)
        codec = next((codec for magic, codec in _CODECS.items() if head.startswith(magic)), None)
        codec = None if head[257:262] == b"ustar" else codec  # a first member called BZh.jpg
        if codec or is_url(path):
            stream, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(codec[0](stream) if codec else stream, file, 1 << 20)
            file.flush()
        # It is unmapped with its last view, which a traceback may still hold.
        tar = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        yield tar, codec[1] if codec else _barely_buffered


def _barely_buffered(file: BinaryIO) -> BinaryIO:
    """The same file. A large buffer would copy each run of members once more."""
    return os.fdopen(file.fileno(), "wb", buffering=16 << 10, closefd=False)


def _new_statistics(data: bytes, tally: ShardCounter) -> bytes:
    """img2dataset's counts, by which loaders know a shard's length."""
    dropped = sum(count for key, count in tally.items() if key.startswith("skipped/"))
    with suppress(ValueError, KeyError, TypeError):
        counts = json.loads(data)
        for name in ("count", "successes"):
            counts[name] -= dropped
        if "success" in counts.get("status_dict", ()):
            counts["status_dict"]["success"] -= dropped
        return json.dumps(counts, indent=4).encode() if dropped else data
    return data
