"""A split of a pipeline, in training or in evaluation: its plan, and each host's batches."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from ginfeed import cache
from ginfeed.bad_records import Reporter, plain_message
from ginfeed.config import Config
from ginfeed.data import Selection
from ginfeed.plan import Plan, Planner
from ginfeed.registry.errors import DataError
from ginfeed.registry.fields import Example
from ginfeed.rows import plain
from ginfeed.stream import Stream


class Feed:
    def __init__(self, config: Config, selection: Selection, training: bool, count_classes: Callable[[], int | None]):
        self.config, self.selection, self.training = config, selection, training
        planner = Planner(config, selection, training, count_classes)
        self.plan = planner.plan()
        self._reporter = Reporter(config, selection, training, planner, self.plan.size)
        self._streams: dict[range, Stream] = {}

    @property
    def steps_per_epoch(self) -> int:
        whole, rest = divmod(len(self.selection), self.config.batch_size)
        return whole if self.training else whole + bool(rest)

    @property
    def element_spec(self) -> dict[str, tf.TensorSpec]:
        rows = {name: self.plan.row_spec(name) for name in self.plan.fields}
        rows |= {"index": tf.TensorSpec([], tf.int64), "valid": tf.TensorSpec([], tf.bool)}
        return {name: tf.TensorSpec([self.config.batch_size, *row.shape], row.dtype) for name, row in rows.items()}

    def dataset(self, rows: range, start: int, replicas: int, pad: bool) -> tf.data.Dataset:
        """The batches of some rows, each cut into one piece for each replica."""
        tagged = self._tagged(rows, start, None)
        dataset = tagged.map(plain(lambda step, batch: self._reporter.report_in_graph(step, rows.start, batch)))
        if replicas > 1:
            dataset = dataset.rebatch(len(rows) // replicas, drop_remainder=True)
        if not pad and not self.training:
            dataset = dataset.filter(plain(lambda batch: batch["index"][0] >= 0))
            dataset = dataset.map(plain(lambda batch: _unpadded(batch, tf.math.count_nonzero(batch["index"] >= 0))))
        else:
            # A distribution strategy keeps the batch axis static only if it knows that the stream is endless.
            count = tf.data.INFINITE_CARDINALITY if self.training else max(self.steps_per_epoch - start, 0) * replicas
            dataset = dataset.apply(tf.data.experimental.assert_cardinality(count))
        return dataset.prefetch(replicas)

    def arrays(self, rows: range, start: int, stop: int | None, pad: bool) -> Iterator[dict[str, np.ndarray]]:
        tagged = self._tagged(rows, start, stop)

        def reported() -> Iterator[dict[str, np.ndarray]]:
            try:
                with tf.device("CPU"):
                    iterator = tagged.as_numpy_iterator()
                for step, batch in iterator:
                    if not batch["valid"].all():
                        self._reporter.report(step, rows.start, batch["index"], batch["valid"])
                        batch = batch if pad else _unpadded(batch, np.count_nonzero(batch["index"] >= 0))
                    if len(batch["index"]):
                        yield batch
            except tf.errors.OpError as error:
                raise DataError(f"A step failed on '{self.selection.name}': {plain_message(error)}") from error

        return reported()

    @functools.cached_property
    def _source(self) -> tuple[Plan, cache.Read]:
        if self.config.cache:
            return cache.cached(self.plan, self.selection)
        return self.plan, cache.reader(self.plan, self.selection)

    def _tagged(self, rows: range, start: int, stop: int | None) -> tf.data.Dataset:
        if rows not in self._streams:
            with tf.init_scope():
                self._streams[rows] = Stream(self.config, self.selection, self.training, *self._source, rows)
        if stop is None:
            stop = np.iinfo(np.int64).max if self.training else self.steps_per_epoch
        options = tf.data.Options()
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
        options.threading.max_intra_op_parallelism = 1  # rows and batches are the units of parallel work
        return self._streams[rows].batches(tf.data.Dataset.range(start, stop), dict).with_options(options)


def _unpadded(batch: Example, count: Any) -> Example:
    return {name: rows[:count] for name, rows in batch.items()}
