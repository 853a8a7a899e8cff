import itertools
import threading

import pytest
from process_support import eventually

from ginfeed.registry.core.background import prefetched


def test_results_come_in_order_though_later_ones_finish_first():
    second_is_done = threading.Event()

    def compute(step):
        if step == 1:
            assert second_is_done.wait(300)
        if step == 2:
            second_is_done.set()
        return step * step

    assert list(prefetched(compute, range(6), ahead=2)) == [0, 1, 4, 9, 16, 25]


def test_it_works_as_far_ahead_as_it_is_told_and_its_threads_end_with_it():
    started, before = [], set(threading.enumerate())
    results = prefetched(started.append, itertools.count(), ahead=3)
    next(results), next(results)
    eventually(lambda: len(started) == 5)
    results.close()
    eventually(lambda: set(threading.enumerate()) <= before)
    assert sorted(started) == [0, 1, 2, 3, 4]


def test_an_error_is_raised_at_its_own_step():
    results = prefetched(lambda step: 6 // (2 - step), range(5), ahead=4)
    assert [next(results), next(results)] == [3, 6]
    with pytest.raises(ZeroDivisionError):
        next(results)
