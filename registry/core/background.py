"""Runs work on threads, for a caller who waits. Unlike a wait inside TensorFlow or a stalled read, Ctrl-C ends this."""

import atexit
import collections
import concurrent.futures
import itertools
import logging
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import TypeVar

from ginfeed.registry.core.text import printable

Result = TypeVar("Result")

_SECONDS_BEFORE_WARNING = 60
_SECONDS_AT_EXIT = 3

_unfinished: set[Future] = set()
_log = logging.getLogger("ginfeed")


def prefetched(
    compute: Callable[[int], Result],
    numbers: Iterable[int],
    ahead: int,
    *,
    describe: Callable[[int], str] | None = None,
    most_threads: int | None = None,
) -> Iterator[Result]:
    """`map(compute, numbers)`, which also works on the `ahead` numbers after the one that it last gave or waits for.

    After a long wait for a number, a warning names what `describe` gives for it.
    """
    jobs: queue.SimpleQueue[tuple[int, Future[Result]] | None] = queue.SimpleQueue()
    pending: collections.deque[tuple[int, Future[Result]]] = collections.deque()
    numbers, threads = iter(numbers), 0

    def keep_pending(count: int) -> None:
        nonlocal threads
        for number in itertools.islice(numbers, count - len(pending)):
            future: Future[Result] = Future()
            _unfinished.add(future)
            future.add_done_callback(_unfinished.discard)
            pending.append((number, future))
            jobs.put((number, future))
            if threads < min(len(pending), most_threads or len(pending)):
                # The threads of a `ThreadPoolExecutor` would keep a process with a stalled read from ending.
                threading.Thread(target=_work, args=(compute, jobs), name="ginfeed", daemon=True).start()
                threads += 1

    def take() -> Result:
        number, future = pending.popleft()
        if describe and not future.done() and not concurrent.futures.wait([future], _SECONDS_BEFORE_WARNING).done:
            _log.warning("Still waiting for %s. Has its storage stalled? Ctrl-C stops.", printable(describe(number)))
        if future.exception():
            concurrent.futures.wait([later for _, later in pending if not later.cancel()], _SECONDS_AT_EXIT)
        result = future.result()
        keep_pending(ahead)
        return result

    try:
        keep_pending(1)  # the first has all cores to itself
        while pending:
            yield take()
            keep_pending(ahead + 1)
    finally:
        for _, future in pending:
            future.cancel()
        for _ in range(threads):
            jobs.put(None)


def awaited(read: Callable[[], Result], describe: Callable[[], str]) -> Result:
    """The result of one call that may stall."""
    (result,) = prefetched(lambda _: read(), [0], 0, describe=lambda _: describe())
    return result


def one_ahead(items: Iterator[Result], describe: Callable[[int], str] | None = None) -> Iterator[Result]:
    """The same items, none of which may be None. Each is made on another thread, before it is asked for."""
    results = prefetched(lambda _: next(items, None), itertools.count(), 1, describe=describe, most_threads=1)
    return itertools.takewhile(lambda item: item is not None, results)  # type: ignore[arg-type]


def _work(compute: Callable[[int], object], jobs: queue.SimpleQueue) -> None:
    while job := jobs.get():
        _run(compute, *job)
        del job  # an idle thread must not hold a batch


def _run(compute: Callable[[int], object], number: int, future: Future) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(compute(number))
        except BaseException as error:
            future.set_exception(error)


@atexit.register
def _finish() -> None:
    """A thread that comes back from TensorFlow while Python shuts down would abort the process."""
    concurrent.futures.wait([future for future in _unfinished.copy() if not future.cancel()], _SECONDS_AT_EXIT)
