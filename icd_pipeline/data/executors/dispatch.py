"""Hand tasks to workers, and try again when one dies. It knows nothing of what a task does."""

import logging
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from itertools import islice

from icd_pipeline.data.executors.tasks import Task, Tick
from icd_pipeline.data.shards.manifest import Shard
from icd_pipeline.errors import BadFile

MAX_DEATHS = 10
_POLL = 0.1
log = logging.getLogger(__name__)


class Worker(ABC):
    samples_done = 0

    def tick(self, samples: int) -> None:
        self.samples_done += samples

    def ready(self) -> bool:
        """False while it waits for a place on a cluster."""
        return True

    @abstractmethod
    def submit(self, task: Task) -> Future[Shard]: ...

    def recover(self, error: BaseException) -> bool:
        """If the error means that the worker died, replace it and say so."""
        return False

    @abstractmethod
    def close(self) -> None: ...


def dispatch(
    tasks: Iterator[Task], workers: Sequence[Worker], tick: Tick
) -> Iterator[tuple[Task, Shard | BadFile]]:
    """Each task with its outcome, as they finish. Only one task is planned ahead."""
    idle, done = list(workers), 0
    running: dict[Future[Shard], tuple[Worker, Task]] = {}
    waiting = deque(islice(tasks, 1))
    while waiting or running:
        # Nothing new is written while a changed source may be about to stop the run.
        comparing = any(task.existing for _, task in running.values())
        due = waiting and (waiting[0].existing or not comparing)
        if due and (free := next((worker for worker in idle if worker.ready()), None)):
            idle.remove(free)
            running[free.submit(waiting[0])] = free, waiting[0]
            waiting.popleft()
            if not waiting:
                waiting.extend(islice(tasks, 1))
            continue
        if not running:
            time.sleep(_POLL)
        finished, _ = wait(running, timeout=_POLL, return_when=FIRST_COMPLETED)
        before, done = done, sum(worker.samples_done for worker in workers)
        tick(done - before)
        for future in finished:
            worker, task = running.pop(future)
            idle.append(worker)
            error = future.exception()
            if error and worker.recover(error):
                task.deaths += 1
                if task.deaths < MAX_DEATHS:
                    log.warning("A worker died; shard %05d is tried again.", task.number)
                    waiting.appendleft(task)
                    continue
                error = BadFile(f"{MAX_DEATHS} workers died on {task.piece.file}; is memory short?")
            yield task, error if isinstance(error, BadFile) else future.result()
