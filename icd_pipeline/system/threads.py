"""Cores and threads: how many to use, and work done in them ahead of whoever needs it."""

import os
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import TypeVar

from icd_pipeline.errors import IcdError

Item = TypeVar("Item")
Result = TypeVar("Result")


def count_cores(workers: int | None) -> int:
    """The value of `--workers`, or without it the cores that this process may use."""
    if workers is None:
        from loky import cpu_count  # it heeds affinity and a container's quota

        return int(cpu_count())
    if workers < 1:
        raise IcdError(f"--workers must be at least 1, not {workers}")
    return workers


@contextmanager
def limited_threads(workers: int | None) -> Iterator[None]:
    """Hold the networks that load inside it to so many threads; None leaves them their choice."""
    if workers is None:
        yield
        return
    count = count_cores(workers)
    with ExitStack() as restore:
        if (before := os.environ.get("OMP_NUM_THREADS")) is None:
            restore.callback(os.environ.pop, "OMP_NUM_THREADS", None)
        else:
            restore.callback(os.environ.update, OMP_NUM_THREADS=before)
        os.environ["OMP_NUM_THREADS"] = str(count)
        if torch := sys.modules.get("torch"):  # else it reads the variable when it is imported
            restore.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(count)
        yield


def prefetch(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int = 1,
    ahead: int | None = None,
    initializer: Callable[[], object] | None = None,
) -> Generator[Result, None, None]:
    """`map`, in order, with up to `ahead` results (two a thread by default) made in advance.

    Closing the generator cancels the work that has not begun.
    """
    ahead = 2 * threads if ahead is None else ahead
    pool = ThreadPoolExecutor(threads, initializer=initializer)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
