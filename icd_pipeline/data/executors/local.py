"""Workers on this machine."""

import threading
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor

from icd_pipeline.data.executors.child import Child, Died, tick
from icd_pipeline.data.executors.tasks import Job, Task
from icd_pipeline.data.shards.manifest import Shard
from icd_pipeline.system.devices import visible_gpus

_PROCESSES_A_GPU = 16


def fitting_gpus(cores: int) -> int:
    """How many processes to start unasked: each takes a share of a GPU's memory for itself."""
    return min(cores, _PROCESSES_A_GPU * len(visible_gpus()) or cores)


def start_processes(job: Job, count: int) -> list["ProcessWorker"]:
    """The machine's GPUs are dealt out among them in turn."""
    gpus = visible_gpus()
    return [ProcessWorker(job, gpus[index % len(gpus)] if gpus else None) for index in range(count)]


class ProcessWorker:
    def __init__(self, job: Job, gpu: str | None) -> None:
        self._child = Child(job, {"CUDA_VISIBLE_DEVICES": gpu} if gpu else {})

    def ready(self) -> bool:
        return True

    def submit(self, task: Task) -> Future[Shard]:
        return self._child.call("run", task, tick)

    def recover(self, error: BaseException) -> bool:
        if isinstance(error, Died):
            self._child.restart()
        return isinstance(error, Died)

    def ticks(self) -> int:
        return self._child.ticks

    def close(self) -> None:
        self._child.close()


class ThreadWorker:
    """For a job so small that starting a process would take as long as doing it."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._pool = ThreadPoolExecutor(1)
        self._closed = threading.Event()
        self._done = 0

    def ready(self) -> bool:
        return True

    def submit(self, task: Task) -> Future[Shard]:
        return self._pool.submit(self._job.run, task, self._tick)

    def _tick(self, samples: int) -> None:
        if self._closed.is_set():
            raise CancelledError
        self._done += samples

    def recover(self, error: BaseException) -> bool:
        return False

    def ticks(self) -> int:
        return self._done

    def close(self) -> None:
        self._closed.set()
        self._pool.shutdown()
