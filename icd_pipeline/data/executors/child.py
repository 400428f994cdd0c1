"""A child process that holds one object and runs its methods, and is replaced if it dies."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from icd_pipeline.data.executors.tasks import Tick
from icd_pipeline.errors import IcdError
from icd_pipeline.system.storage import is_storage_fault, redact

# One thread a library: the cores are shared out by process, and results do not depend on them.
ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1"
)

_parent: Connection | None = None


class Died(Exception):
    """The process ended without an answer."""


class Child:
    def __init__(self, held: object, environment: Mapping[str, str] | None = None) -> None:
        # cloudpickle can send a detector that the user's script or notebook defines.
        self._held = cloudpickle.dumps(held)
        self._environment = ONE_THREAD | dict(environment or {})
        self._listener = ThreadPoolExecutor(1)
        self._start()

    def _start(self) -> None:
        self._pipe, far_end = multiprocessing.Pipe()
        arguments = (far_end, self._held, self._environment, os.getpid())
        make_process: Any
        if _can_fork():
            make_process = multiprocessing.get_context("fork").Process
        else:
            from loky.backend import get_context  # it needs no `if __name__ == "__main__"`

            make_process = partial(get_context().Process, env=self._environment)
        self._process = make_process(target=_serve, args=arguments)
        self._process.start()
        far_end.close()

    def call(self, method: str, *arguments: object, on_tick: Tick = lambda _: None) -> Future[Any]:
        """The future raises `Died` if the process did; `restart` then makes another."""
        return self._listener.submit(self._ask, method, arguments, on_tick)

    def _ask(self, method: str, arguments: tuple[object, ...], on_tick: Tick) -> Any:
        try:
            self._pipe.send((method, arguments))
            while isinstance(answer := self._pipe.recv(), int):
                on_tick(answer)
        except (EOFError, OSError):
            raise Died from None
        result, error = answer
        if error:
            raise error
        return result

    def restart(self) -> None:
        self._kill()
        self._pipe.close()
        self._start()

    def close(self) -> None:
        self._kill()
        self._listener.shutdown()
        self._pipe.close()

    def _kill(self) -> None:
        if self._process.is_alive():
            os.kill(self._process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))
        self._process.join()


def _can_fork() -> bool:
    """Forking spares each worker half a second of imports, but only a process with no thread
    pool survives it. The `icd` command is one, since it keeps OpenCV to one thread."""
    return (
        sys.platform == "linux"
        and os.environ.get("OPENCV_FOR_THREADS_NUM") == "1"
        and threading.active_count() == 1
        and not {"torch", "onnxruntime", "ray", "datasets"} & sys.modules.keys()
    )


def tick(samples: int) -> None:
    if _parent:
        _parent.send(samples)


def _serve(parent: Connection, held: bytes, environment: dict[str, str], parent_id: int) -> None:
    global _parent
    _parent = parent
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    os.environ.update(environment)
    os.dup2(2, 1)  # standard output is for the summary, whatever a library prints
    threading.Thread(target=_end_with, args=(parent_id,), daemon=True).start()
    gc.freeze()  # or each collection would walk, and so copy, all that was imported
    target = None
    answer: tuple[Any, Exception | None]
    with suppress(EOFError, OSError):
        while True:
            method, arguments = parent.recv()
            try:
                target = target or cloudpickle.loads(held)
                answer = getattr(target, method)(*arguments), None
            except Exception as error:
                answer = None, sendable(error)
            parent.send(answer)


def sendable(error: Exception) -> Exception:
    """Not every exception can be sent to another process, but its story can."""
    if isinstance(error, IcdError):
        return error
    if is_storage_fault(error):
        return IcdError(redact(f"{type(error).__name__}: {error}"))
    story = "".join(traceback.format_exception(error))
    return RuntimeError(redact(f"{error}\n\nIn a worker:\n{story}"))


def _end_with(parent_id: int) -> None:
    while os.getppid() == parent_id:
        time.sleep(0.1)
    os._exit(0)
