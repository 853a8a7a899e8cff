"""`Samples`: a few examples of a split as they are stored, from which steps learn what files do not declare."""

import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import tensorflow as tf

from ginfeed.registry.core import background, faults, tracing
from ginfeed.registry.steps.source import Split, example_at

SAMPLED = 8  # examples, unless they leave a doubt

_READERS = 8
_MOST_PARTS_UNTRACED = 4

_Result = TypeVar("_Result")


class Sample(NamedTuple):
    where: str
    fields: dict[str, Any]  # NumPy values, and bytes for files


class Samples:
    """Examples that are spread over a whole split, so that all its slices and all hosts see the same.

    Args:
        split: The split.
        indices: Those of the examples to draw from, if not all.
        spans: The indices of each split or source that is joined in it.
        convert: Changes each example's fields. If it raises a `DataError`, the example is left out.
    """

    def __init__(
        self,
        split: Split | None = None,
        indices: Sequence[int] | None = None,
        spans: Sequence[range] = (),
        convert: Callable[[dict[str, Any]], dict[str, Any]] = dict,
    ) -> None:
        self._split, self._spans, self._convert = split, [span for span in spans if span], convert
        self._indices = range(len(split or ())) if indices is None else indices
        self._traces_all = False
        self._results: dict[Hashable, Any] = {}
        self._first: dict[int, Sample | None] = {}

    @functools.cached_property
    def parts(self) -> list["Samples"]:
        """The samples of each joined split or source, whose files need not be alike."""
        if len(self._spans) <= 1:
            return [self]
        parts = [Samples(self._split, span, convert=self._convert) for span in self._spans]
        if len(parts) > _MOST_PARTS_UNTRACED:  # one trace then costs less than reading each part op by op
            for part in parts:
                part._traced, part._traces_all = self._traced, True
        return parts

    def examples(self, count: int = SAMPLED) -> Iterator[Sample]:
        """The readable ones among `count` examples. The first few span the split, and later ones fill the gaps."""
        for number, place in enumerate(itertools.islice(_spread(len(self._indices)), count)):
            index = int(self._indices[place])
            if number < SAMPLED and index not in self._first:
                self._first[index] = self._fetch(index, is_traced=self._traces_all)
            sample = self._first[index] if number < SAMPLED else self._fetch(index, is_traced=True)
            if sample:
                yield sample

    def of(self, field: str, count: int = SAMPLED) -> Iterator[tuple[str, Any]]:
        """Where each of those examples comes from, and its value of a field."""
        return ((where, fields[field]) for where, fields in self.examples(count) if field in fields)

    def all_of(self, field: str) -> Iterator[Any]:
        """A field's value in every readable example."""
        return (value for value in self.each_of(field) if value is not None)

    def each_of(self, field: str) -> Iterator[Any]:
        """A field's value in every example, or None in a bad record. They are read in parallel."""
        if (split := self._split) is None:
            return
        indices = tf.data.Dataset.from_tensor_slices(np.asarray(self._indices, np.int64))
        read = tf.autograph.experimental.do_not_convert(lambda index: example_at(split, index)[field])
        values = iter(indices.map(read, _READERS))

        def next_value(index: int) -> Any:
            with faults.skipping_bad_record():
                return self._convert({field: next(values).numpy()})[field]
            return None

        yield from background.prefetched(next_value, self._indices, 1, describe=split.describe, most_threads=1)

    def once(self, key: Hashable, function: Callable[[], _Result]) -> _Result:
        """Calls the function only the first time, since a step is traced and replayed many times."""
        if key not in self._results:
            with tf.init_scope(), tf.device("CPU"):
                self._results[key] = function()
        return self._results[key]

    def converted(self, convert: Callable[[dict[str, Any]], dict[str, Any]]) -> "Samples":
        """The same examples, as the steps after one that changes their form see them."""
        return self.once(convert, lambda: type(self)(self._split, self._indices, self._spans, convert))

    def release(self) -> None:
        """Frees the examples, and keeps what was learnt from them."""
        for samples in (self, *self.parts):
            samples._first.clear()
        for result in self._results.values():
            if isinstance(result, Samples):
                result.release()

    def _fetch(self, index: int, *, is_traced: bool) -> Sample | None:
        split = self._split
        assert split is not None

        def read() -> dict[str, Any]:
            with tf.device("CPU"):
                example = self._traced(tf.constant(index, tf.int64)) if is_traced else example_at(split, index)
                return self._convert({name: tf.convert_to_tensor(value).numpy() for name, value in example.items()})

        with tf.init_scope(), faults.skipping_bad_record():
            return Sample(split.describe(index), background.awaited(read, lambda: split.describe(index)))
        return None

    @functools.cached_property
    def _traced(self) -> Callable[[tf.Tensor], dict[str, tf.Tensor]]:
        """Several times as fast for each example, once it is traced."""
        return tracing.traced(lambda index: example_at(self._split, index))  # type: ignore[arg-type]


def _spread(length: int) -> Iterator[int]:
    """All numbers below `length`, on ever finer grids."""
    seen: set[int] = set()
    count = SAMPLED
    while len(seen) < length:
        grid = np.linspace(0, length - 1, count).astype(np.int64).tolist()
        yield from (place for place in dict.fromkeys(grid) if place not in seen)
        seen.update(grid)
        count = 2 * count - 1
