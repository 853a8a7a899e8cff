"""Computes ahead on threads, for a Python loop. Unlike a wait inside TensorFlow, a wait for them ends at Ctrl-C."""

import atexit
import collections
import concurrent.futures
import itertools
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import TypeVar

Result = TypeVar("Result")

_SECONDS_AT_EXIT = 10

_unfinished: set[Future] = set()


def prefetched(compute: Callable[[int], Result], steps: Iterable[int], ahead: int) -> Iterator[Result]:
    """`map(compute, steps)`, which also works on the `ahead` steps after the one that it last gave or waits for."""
    jobs: queue.SimpleQueue[tuple[int, Future[Result]] | None] = queue.SimpleQueue()
    pending: collections.deque[Future[Result]] = collections.deque()
    steps, threads = iter(steps), 0

    def keep_pending(count: int) -> None:
        nonlocal threads
        for step in itertools.islice(steps, count - len(pending)):
            future: Future[Result] = Future()
            pending.append(future)
            _unfinished.add(future)
            future.add_done_callback(_unfinished.discard)
            jobs.put((step, future))
            if threads < len(pending):
                # The threads of a `ThreadPoolExecutor` would keep a process with a stalled read from ending.
                threading.Thread(target=_work, args=(compute, jobs), name="ginfeed stream", daemon=True).start()
                threads += 1

    def take() -> Result:
        result = pending.popleft().result()
        keep_pending(ahead)
        return result

    try:
        keep_pending(1)  # the first has all cores to itself
        while pending:
            yield take()
            keep_pending(ahead + 1)
    finally:
        for future in pending:
            future.cancel()
        for _ in range(threads):
            jobs.put(None)


def _work(compute: Callable[[int], object], jobs: queue.SimpleQueue) -> None:
    while job := jobs.get():
        _run(compute, *job)
        del job  # an idle thread must not hold a batch


def _run(compute: Callable[[int], object], step: int, future: Future) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(compute(step))
        except BaseException as error:
            future.set_exception(error)


@atexit.register
def _finish() -> None:
    """A thread that comes back from TensorFlow while Python shuts down would abort the process."""
    concurrent.futures.wait([future for future in _unfinished.copy() if not future.cancel()], _SECONDS_AT_EXIT)
