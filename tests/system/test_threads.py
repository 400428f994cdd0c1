import os
import threading
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from icd_pipeline.errors import IcdError
from icd_pipeline.system.threads import count_cores, limited_threads, prefetch


def test_workers_are_as_given_or_the_cores():
    assert count_cores(1000) == 1000
    assert 1 <= count_cores(None) <= os.cpu_count()
    with pytest.raises(IcdError, match="at least 1, not 0"):
        count_cores(0)


@pytest.mark.parametrize("before", [None, "5"])
def test_a_thread_limit_ends_with_its_context(monkeypatch, before):
    import torch

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    if before:
        monkeypatch.setenv("OMP_NUM_THREADS", before)

    def limits():
        return os.environ.get("OMP_NUM_THREADS"), torch.get_num_threads()

    at_first = limits()
    with limited_threads(None):
        assert limits() == at_first
    with pytest.raises(ZeroDivisionError), limited_threads(3):
        assert limits() == ("3", 3)
        raise ZeroDivisionError
    assert limits() == at_first


@given(st.lists(st.integers()), st.integers(1, 3), st.none() | st.integers(0, 5))
def test_prefetch_is_map(items, threads, ahead):
    assert list(prefetch(str, items, threads, ahead)) == list(map(str, items))


def test_results_keep_their_order_when_a_later_one_ends_first():
    second_ended = threading.Event()

    def work(item):
        if item == 0:
            assert second_ended.wait(30)
        second_ended.set()
        return item

    assert list(prefetch(work, [0, 1], threads=2)) == [0, 1]


@pytest.mark.parametrize(("threads", "ahead", "read"), [(1, None, 3), (3, None, 7), (2, 0, 1)])
def test_an_endless_input_is_read_only_so_far_ahead(threads, ahead, read):
    items = count()
    results = prefetch(str, items, threads, ahead)
    assert next(results) == "0"
    results.close()
    assert next(items) == read


def test_an_error_comes_in_its_turn():
    results = prefetch(lambda number: 6 // number, [2, 3, 0, 1], threads=2)
    assert [next(results), next(results)] == [3, 2]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_threads_are_initialised_and_end_on_closing():
    initialised = []
    results = prefetch(
        lambda _: threading.current_thread(),
        count(),
        initializer=lambda: initialised.append(threading.current_thread()),
    )
    worker = next(results)
    results.close()
    assert initialised == [worker]
    assert not worker.is_alive()
