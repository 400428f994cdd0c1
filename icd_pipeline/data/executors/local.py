"""Workers on this machine."""

import threading
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor

from icd_pipeline.data.executors.child import Child, Died, tick
from icd_pipeline.data.executors.dispatch import Worker
from icd_pipeline.data.executors.tasks import Job, Task
from icd_pipeline.data.shards.manifest import Shard
from icd_pipeline.system.devices import PROCESSES_A_GPU, visible_gpus


def fitting_gpus(cores: int) -> int:
    """How many processes to start unasked: each takes a share of a GPU's memory for itself."""
    gpus = visible_gpus()
    return min(cores, PROCESSES_A_GPU * len(gpus)) if gpus else cores


def start_processes(job: Job, count: int) -> list["ProcessWorker"]:
    """The machine's GPUs are dealt out among them in turn."""
    gpus = visible_gpus()
    return [ProcessWorker(job, gpus[index % len(gpus)] if gpus else None) for index in range(count)]


class ProcessWorker(Worker):
    def __init__(self, job: Job, gpu: str | None) -> None:
        self._child = Child(job, {"CUDA_VISIBLE_DEVICES": gpu} if gpu else {})

    def submit(self, task: Task) -> Future[Shard]:
        return self._child.call("run", task, tick, on_tick=self.tick)

    def recover(self, error: BaseException) -> bool:
        if died := isinstance(error, Died):
            self._child.restart()
        return died

    def close(self) -> None:
        self._child.close()


class ThreadWorker(Worker):
    """For a job so small that starting a process would take as long as doing it."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._pool = ThreadPoolExecutor(1)
        self._closed = threading.Event()

    def submit(self, task: Task) -> Future[Shard]:
        return self._pool.submit(self._job.run, task, self.tick)

    def tick(self, samples: int) -> None:
        if self._closed.is_set():
            raise CancelledError
        super().tick(samples)

    def close(self) -> None:
        self._closed.set()
        self._pool.shutdown()
