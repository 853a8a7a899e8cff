"""`service=`: has tf.data service workers compute a stream, and puts what they send back in order.

The dispatcher deals out step numbers, each once, so a worker that dies takes its steps with it. A batch is a
function of its step, so the trainer computes whichever is overdue itself.
"""

import concurrent.futures
import contextlib
import ctypes
import logging
import queue
import re
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping

import grpc
import numpy as np
import tensorflow as tf
from tensorflow.python.eager import cancellation  # the only way to end a wait for a worker

from ginfeed.compiler.plan import Plan
from ginfeed.registry.core.errors import ConfigError, DataError
from ginfeed.runtime import service_kernels
from ginfeed.runtime.stream import Bundle

_Answer = concurrent.futures.Future[tuple[Bundle, tf.Tensor]]  # and the marks of its worker

_BYTES_HELD, _BUNDLES_HELD = 2 << 30, (4, 256)  # that came early, at the trainer
_BYTES_REQUESTED, _REQUESTS = 512 << 20, (2, 32)  # on their way to it
_SECONDS_TO_ANSWER = 5
_SECONDS_OF_A_SILENCE, _SILENCES_BEFORE_WARNING = 1, 30  # after each, the dispatcher is asked whether it is there
_PACK = "Write the data as TFRecords with `ginfeed pack`"

_log = logging.getLogger("ginfeed")


def checked_address(service: object) -> str:
    """`HOST:PORT`, once a dispatcher has answered there. TensorFlow itself would retry for an hour."""
    spelled = re.fullmatch(r"(?:grpc://)?([\w.-]+:\d+|\[[\da-fA-F:.]+\]:\d+)", str(service))
    if not spelled:
        raise ConfigError(f"A dispatcher's address is HOST:PORT, such as 'localhost:5050', not {service!r}.")
    with grpc.insecure_channel(spelled[1]) as channel:
        try:
            channel.unary_unary("/tensorflow.data.DispatcherService/GetVersion")(b"", timeout=_SECONDS_TO_ANSWER)
        except grpc.RpcError as error:
            raise DataError(
                f"No dispatcher answers at {spelled[1]} ({error.code().name}). Check the address, or start one "
                "there with `ginfeed serve dispatcher`."
            ) from None
    return spelled[1]


def refuse_local_parts(plan: Plan, inputs: Mapping[str, object]) -> None:
    """Workers get a graph, and nothing else of this process."""
    if plan.reads_with_python:
        raise ConfigError(f"The source reads with Python, which service workers cannot run. {_PACK}, or drop service=.")
    for node in (*plan.nodes, *(plan.mixing.nodes if plan.mixing else ())):
        # Our own decoders call Pillow only for rare formats. `bundles` computes the batches that hold one.
        if node.calls_python and not re.fullmatch(r"(.*/)?decode\.\w+", node.name):
            remedy = _PACK if node.name == "fetch" else "Write it in TensorFlow ops"
            raise ConfigError(
                f"The step '{node.name}' calls Python, which service workers cannot run. {remedy}, or drop service=."
            )
    for name, value in inputs.items():
        if isinstance(value, tf.Variable):
            raise ConfigError(
                f"The input '{name}' is a variable, and service workers would not see it change. Pass its value, "
                "and make a new iterator with start_step when it changes."
            )


def bundles(
    address: str,
    name: str,
    endless: tf.data.Dataset,
    size: int,
    firsts: range,
    compute: Callable[[int], Bundle],
    is_sound: Callable[[Bundle], bool],
) -> Iterator[Bundle]:
    """The bundles that start at `firsts`. The dispatcher keeps one copy of `endless` for each `name`.

    It must go on past `firsts`, because only later arrivals show that a bundle is overdue. Such a one is computed
    here, as is one that fails `is_sound`, since a worker may be unable to read a record that this process can. `size`
    is a bundle's, in bytes.
    """
    with tf.device("CPU"):
        marked = service_kernels.with_marks(endless)
        remote = tf.data.experimental.service.from_dataset_id(
            tf.data.experimental.service.ShardingPolicy.DYNAMIC,
            checked_address(address),
            tf.data.experimental.service.register_dataset(address, marked, compression=None, dataset_id=name),
            marked.element_spec,
            max_outstanding_requests=int(np.clip(_BYTES_REQUESTED // size, *_REQUESTS)),
        )
    with contextlib.closing(_Arrivals(address, remote)) as arrivals:
        ordered = in_order(arrivals.next, firsts, int(np.clip(_BYTES_HELD // size, *_BUNDLES_HELD)))
        has_warned = False
        for first, bundle in zip(firsts, ordered, strict=True):
            if bundle is None:
                _log.info("Step %d is overdue from the service, so it is computed here.", first)
                bundle = compute(first)
            elif not is_sound(bundle):
                bundle = compute(first)
                if not has_warned:
                    has_warned = True
                    _log.warning(
                        "A service worker could not read a record of step %d that this process can. Such batches are "
                        "computed here, which is slower. Workers need the data at the same path, as JPEG or PNG.",
                        first,
                    )
            yield bundle


def in_order(arrive: Callable[[], Bundle], firsts: range, patience: int) -> Iterator[Bundle | None]:
    """One for each of `firsts`: its bundle, or None if `patience` later ones have come before it."""
    early: dict[int, Bundle | None] = {}
    for wanted in firsts:
        while wanted not in early and len(early) < patience:
            bundle = arrive()
            if (first := int(np.asarray(bundle[0])[0])) >= wanted:
                early[first] = bundle if first in firsts else None
        yield early.pop(wanted, None)


class _Arrivals:
    """Waits for workers on a thread, so that Ctrl-C and a lost dispatcher can end the wait."""

    def __init__(self, address: str, remote: tf.data.Dataset) -> None:
        self._address = address
        self._asked: queue.SimpleQueue[_Answer | None] = queue.SimpleQueue()
        self._is_lost = threading.Event()
        manager, held = cancellation.CancellationManager(), list[object]()
        thread = threading.Thread(target=_answer, args=(remote, manager, self._asked, held), daemon=True)
        thread.start()
        asked, is_lost = self._asked, self._is_lost

        def stop() -> None:
            asked.put(None)
            manager.start_cancel()
            if is_lost.is_set() or not _answers(address):
                # TensorFlow's iterator ends by telling the dispatcher, and waits without limit. So it never ends.
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(held))
            if thread is not threading.current_thread():
                thread.join(_SECONDS_TO_ANSWER)

        self.close = weakref.finalize(self, stop)  # which also runs at exit

    def next(self) -> Bundle:
        answer = _Answer()
        self._asked.put(answer)
        silences = 0
        while not concurrent.futures.wait([answer], _SECONDS_OF_A_SILENCE).done:
            try:
                checked_address(self._address)
            except DataError:
                self._is_lost.set()
                raise
            if (silences := silences + 1) == _SILENCES_BEFORE_WARNING:
                _log.warning(
                    "Still waiting for a batch from %s. Is a `ginfeed serve worker` running, with a --host that this "
                    "machine can reach? If the dispatcher was restarted, restart this job at its current step.",
                    self._address,
                )
        try:
            bundle, marks = answer.result()
        except tf.errors.NotFoundError as error:
            service_kernels.refuse_missing_ops(self._address, error)
            raise
        service_kernels.check_marks(marks)
        return bundle


def _answer(
    remote: tf.data.Dataset, manager: cancellation.CancellationManager, asked: queue.SimpleQueue, held: list[object]
) -> None:
    get_next = None
    while answer := asked.get():
        try:
            with tf.device("CPU"):
                if get_next is None:
                    held.append(iterator := iter(remote))
                    traced = tf.function(iterator.get_next, autograph=False).get_concrete_function()
                    get_next = manager.get_cancelable_function(traced)
                answer.set_result(get_next())
        except Exception as error:
            answer.set_exception(error)


def _answers(address: str) -> bool:
    try:
        return bool(checked_address(address))
    except DataError:
        return False
