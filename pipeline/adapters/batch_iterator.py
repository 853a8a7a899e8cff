"""`BatchIterator`: what the `iterate` methods loop over. Unlike a generator, it survives an error and Ctrl-C."""

import logging
import threading
import types
from collections.abc import Callable, Generator, Iterator
from typing import NoReturn, Self

from ginfeed import forks
from ginfeed.adapters.keras_adapter import Batch

Start = Callable[[range, int], Iterator[Batch]]  # gives these rows of each batch, from a step on


class BatchIterator(Generator[Batch, None, None]):
    """A host's batches from a step on. It counts them, so that it can start again where it was interrupted."""

    def __init__(self, start: Start, rows: Callable[[], range], step: int) -> None:
        self._start, self._own_rows, self.step = start, rows, step
        self._rows, self._lock = rows(), threading.Lock()
        self._batches: Iterator[Batch] | None = start(self._rows, step)

    def __next__(self) -> Batch:
        forks.refuse_child()
        with self._lock:  # threads may share an iterator, and each batch then goes to one of them
            return self._next()

    def _next(self) -> Batch:
        # A process group may have started since the last batch.
        if (rows := self._own_rows()) != self._rows or self._batches is None:
            self._rows, self._batches = rows, self._start(rows, self.step)
        try:
            batch = next(self._batches)
        except StopIteration:
            raise
        except BaseException:
            self._batches = None
            raise
        self.step += 1
        return batch

    def send(self, value: None) -> Batch:
        return next(self)

    def throw(self, *error: object) -> Batch:
        """Ends the stream and its threads for good, as it does a generator. `close` calls it."""
        self._batches, self._start = iter(()), lambda *_: iter(())
        return super().throw(*error)  # type: ignore[call-overload]

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise TypeError("A running iterator cannot be copied or pickled. Pass the pipeline, and a start_step.")

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return types.GeneratorType  # Keras's `fit` takes no other kind of iterator


class EvaluationIterator(BatchIterator):
    """A `BatchIterator` that ends. Its length is that of the whole pass."""

    def __init__(self, start: Start, rows: Callable[[], range], step: int, length: int) -> None:
        super().__init__(start, rows, step)
        self._length, self._end = length, step + length

    def __iter__(self) -> Self:
        if self._length and self.step == self._end:
            logging.getLogger("ginfeed").warning(
                "This evaluation iterator has ended, so a second loop gets none of its batches. Make one for each "
                "pass. Give Keras a dataset, from make_input_fn."
            )
        return self

    def __len__(self) -> int:
        return self._length
