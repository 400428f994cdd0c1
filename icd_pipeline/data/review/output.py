"""OUT during a review: the journal first, and the corrected dataset a moment behind it.

While it is behind, its manifest says that it is unfinished. So after a kill, other commands either
read every correction or refuse OUT.
"""

import io
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, redirect_stderr
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError
from tqdm import tqdm

from icd_pipeline.core.captions import CaptionSettings
from icd_pipeline.data.corrections.apply import (
    A_REVIEW,
    CaptionSummary,
    Review,
    rows_where,
    write_corrected,
)
from icd_pipeline.data.executors.child import Child, Died
from icd_pipeline.data.executors.resume import shard_files
from icd_pipeline.data.executors.run import ExecutorOptions
from icd_pipeline.data.review.journal import Decisions, Journal, Line
from icd_pipeline.data.shards.additions import with_additions
from icd_pipeline.data.shards.card import CARD
from icd_pipeline.data.shards.counts import Counts
from icd_pipeline.data.shards.dataset import Dataset
from icd_pipeline.data.shards.manifest import CORRECTIONS, read_manifest
from icd_pipeline.errors import IcdError
from icd_pipeline.records import checksum
from icd_pipeline.system.output import claim
from icd_pipeline.system.storage import redact, write_text

WORK = ".review"  # hidden, so that it is no part of the dataset
ORIGIN, JOURNAL = "origin.json", "journal.jsonl"
PAUSE = 1.0  # seconds, at least, between two writes of the dataset


class Origin(BaseModel):
    """What the journal's decisions are about."""

    dataset: str  # the checksum of its path; the path itself would travel with OUT
    fingerprint: str
    added: list[str]  # concepts that are drawn besides the dataset's own


@dataclass
class Writer:
    dataset: Path
    out: Path
    captions: CaptionSettings

    def write(self, reviews: dict[str, Review], workers: int | None = None) -> CaptionSummary:
        executor = ExecutorOptions(workers)
        return write_corrected(
            self.dataset, self.out, reviews, captions=self.captions, executor=executor, replace=True
        )

    def write_quietly(self, reviews: dict[str, Review]) -> CaptionSummary:
        tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a kill would leak
        with redirect_stderr(io.StringIO()):  # its progress bars would bury the page's address
            return self.write(reviews, workers=1)


class Output:
    def __init__(self, dataset: Dataset, folder: Path, journal: Journal, added: list[str]) -> None:
        self.folder, self.journal, self.added = folder, journal, added
        self.captions = _naming(dataset.captions, added)
        self.fault = ""  # why the last write of the dataset failed
        self._writer = Writer(dataset.path, folder, self.captions)
        self._child = Child(self._writer)  # a process, so that the page stays quick
        self._lock = threading.Lock()
        self._behind, self._closed = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._keep_up, daemon=True)
        manifest = read_manifest(folder)
        up_to_date = manifest.complete if manifest else not journal.steps
        if not up_to_date:
            self._behind.set()
        self._thread.start()

    def decisions(self) -> Decisions:
        with self._lock:
            return dict(self.journal.decisions)

    def record(self, line: Line) -> Decisions:
        """See `Journal.add`."""
        with self._lock:
            if self._closed.is_set():
                raise IcdError("the review has ended")
            if not self._behind.is_set():
                _mark_unfinished(self.folder)
                self._behind.set()
            return self.journal.add(line)

    def _reviews(self) -> dict[str, Review]:
        return {decision.key: decision.review() for decision in self.journal.decisions.values()}

    def _keep_up(self) -> None:
        pause = PAUSE
        while self._behind.wait() and not self._closed.wait(pause):
            started = time.monotonic()
            try:
                self._write_once()
                self.fault = ""
            except (IcdError, Died) as error:
                self.fault = f"Your work is saved, but OUT cannot be brought up to date: {error}"
                with self._lock:
                    if isinstance(error, Died) and not self._closed.is_set():
                        self._child.restart()
            pause = max(PAUSE, time.monotonic() - started)  # half a core at most

    def _write_once(self) -> None:
        with self._lock:
            if self._closed.is_set():
                return
            steps = self.journal.steps
            written = self._child.call("write_quietly", self._reviews())
        written.result()
        with self._lock:
            if steps == self.journal.steps and not self._closed.is_set():
                self._behind.clear()
            else:
                _mark_unfinished(self.folder)

    def close(self) -> None:
        with self._lock:
            if self._closed.is_set():
                return
            self._closed.set()
            interrupted = self._behind.is_set()
            self._behind.set()
        self._child.close()
        self._thread.join()
        if interrupted:
            time.sleep(0.3)  # a killed writer's own worker takes a moment to notice

    def finish(self) -> CaptionSummary:
        """Bring the dataset up to date, on every core."""
        self.close()
        return self._writer.write(self._reviews())


def known_concepts(dataset: Dataset) -> list[str]:
    return list(filter(dataset.captions.wants, dataset.manifest.counts.concepts))


def _mark_unfinished(folder: Path) -> None:
    if (manifest := read_manifest(folder)) and manifest.complete:
        manifest.complete = False
        manifest.save(folder)


def _drop_shards(folder: Path) -> None:
    """They all follow from the journal, and will be written again."""
    if manifest := read_manifest(folder):
        if manifest.card and (folder / CARD).is_file():  # only what its publisher added stays
            card = (folder / CARD).read_text(encoding="utf-8", errors="replace")
            write_text(folder / CARD, with_additions("", card, manifest.card))
        manifest.card = ""
        manifest.complete, manifest.shards, manifest.counts = False, [], Counts()
        manifest.save(folder)
    for name in shard_files(folder):
        (folder / name).unlink()


def _naming(captions: CaptionSettings, added: list[str]) -> CaptionSettings:
    """The settings under which prompts name the added concepts too."""
    if captions.concepts is None or not added:
        return captions
    return captions.model_copy(update={"concepts": sorted({*captions.concepts, *added})})


@contextmanager
def open_output(dataset: Dataset, folder: Path, added: list[str]) -> Iterator[Output]:
    """Claim `folder`, with the work of earlier sittings on this dataset. Other work is refused."""
    work = folder / WORK
    with ExitStack() as stack:
        # Each write of the dataset locks OUT itself, so the sitting locks its own folder.
        stack.enter_context(claim(folder, f"{WORK}/{ORIGIN}", [dataset.path], lock=False))
        stack.enter_context(claim(work, ORIGIN))
        journal, earlier = Journal(work / JOURNAL), _read_origin(work / ORIGIN)
        origin = Origin(
            dataset=checksum(redact(str(dataset.path)).encode(errors="surrogateescape")),
            fingerprint=dataset.manifest.fingerprint,
            added=sorted(journal.concepts.union(added).difference(known_concepts(dataset))),
        )
        if earlier:
            _refuse_other_work(dataset, folder, journal, earlier, origin)
            captions = _naming(dataset.captions, origin.added)
            same_prompts = captions == _naming(dataset.captions, earlier.added)
            if earlier.fingerprint != origin.fingerprint or not same_prompts:
                _drop_shards(folder)
        write_text(work / ORIGIN, origin.model_dump_json())
        yield stack.enter_context(closing(Output(dataset, folder, journal, origin.added)))


def _refuse_other_work(
    dataset: Dataset, folder: Path, journal: Journal, earlier: Origin, origin: Origin
) -> None:
    manifest = read_manifest(folder)
    if manifest and manifest.fingerprints.get(CORRECTIONS) != A_REVIEW:
        raise IcdError(f"{folder} holds a dataset that is no review's; give a new OUT")
    if earlier.fingerprint != origin.fingerprint and (manifest or journal.steps):
        # An annotation may have grown since. Its old rows then still have their images.
        images = {row["key"]: row["checksum"] for row in rows_where(dataset, "key", journal.images)}
        if earlier.dataset != origin.dataset or images != journal.images:
            raise IcdError(f"{folder} holds the review of another dataset; give a new OUT")


def _read_origin(path: Path) -> Origin | None:
    try:
        return Origin.model_validate_json(path.read_bytes()) if path.exists() else None
    except ValidationError:
        raise IcdError(f"{path} is damaged") from None
