"""Workers on a Ray cluster: actors that keep their models loaded."""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from icd_pipeline.core.geometry import ceil_div
from icd_pipeline.data.executors.child import ONE_THREAD, sendable
from icd_pipeline.data.executors.dispatch import Worker
from icd_pipeline.data.executors.tasks import Job, Task
from icd_pipeline.data.shards.manifest import Shard
from icd_pipeline.errors import IcdError
from icd_pipeline.system.devices import PROCESSES_A_GPU

try:
    import ray
except ImportError:
    raise IcdError("--ray needs the extra `ray`: pip install 'icd-pipeline[ray]'") from None

_DEATHS = (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError)


class _Actor:
    def __init__(self, job: Job) -> None:
        self._job = job

    def started(self) -> None:
        pass

    def run(self, task: Task) -> Shard | Exception:
        try:
            return self._job.run(task, lambda samples: None)
        except Exception as error:  # raised, Ray would put a traceback into its message
            return sendable(error)


class RayWorker(Worker):
    def __init__(self, job: Any, gpus: float) -> None:
        self._job, self._gpus = job, gpus
        self._start()

    def _start(self) -> None:
        options = {"num_cpus": 1, "num_gpus": self._gpus, "runtime_env": {"env_vars": ONE_THREAD}}
        self._actor = ray.remote(_Actor).options(**options).remote(self._job)
        self._started: Future[None] = self._actor.started.remote().future()

    def ready(self) -> bool:
        # An actor whose node is gone may wait for ever for another, so it gets no task till then.
        if not self._started.done():
            return False
        error = self._started.exception()
        if error and getattr(error, "actor_init_failed", False):
            raise IcdError(f"a Ray worker cannot start; is icd-pipeline on every node? {error}")
        return not (error and self.recover(error))

    def submit(self, task: Task) -> Future[Shard]:
        outcome: Future[Shard] = Future()

        def pass_on(answer: Future[Shard | Exception]) -> None:
            result = answer.exception() or answer.result()
            if isinstance(result, BaseException):
                outcome.set_exception(result)
            else:
                self.tick(result.rows())
                outcome.set_result(result)

        self._actor.run.remote(task).future().add_done_callback(pass_on)
        return outcome

    def recover(self, error: BaseException) -> bool:
        if isinstance(error, _DEATHS):
            self.close()
            self._start()
        return isinstance(error, _DEATHS)

    def close(self) -> None:
        ray.kill(self._actor)


@contextmanager
def start_actors(
    job: Job, address: str, count: int | None, light: bool
) -> Iterator[list[RayWorker]]:
    """An actor for each of the cluster's cores, or as many as its GPUs hold if they run models."""
    joined_here = not ray.is_initialized()
    if joined_here:
        if address == "local":  # Ray would start a cluster, which asks cloud providers who it is
            raise IcdError("--ray joins a running cluster; on one machine, leave it out")
        try:
            ray.init(address, log_to_driver=False, logging_level="ERROR")
        except (ConnectionError, ValueError) as error:
            raise IcdError(f"cannot reach the Ray cluster at {address}: {error}") from None
    workers: list[RayWorker] = []
    try:
        resources = ray.cluster_resources()
        cores = max(1, int(resources.get("CPU", 1)))
        gpus = 0 if light else int(resources.get("GPU", 0))
        count = count or (min(cores, PROCESSES_A_GPU * gpus) if gpus else cores)
        # Ray counts GPUs in ten-thousandths, so each actor's part is rounded down to one.
        gpus_each = (10_000 // ceil_div(count, gpus)) / 10_000 if gpus else 0
        stored = ray.put(job)
        workers += [RayWorker(stored, gpus_each) for _ in range(count)]
        yield workers
    finally:
        for worker in workers:
            worker.close()
        if joined_here:
            ray.shutdown()
