"""Runs a program on each row of a batch in parallel, so that a bad record spoils its own row and no other."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from ginfeed import compiling, program
from ginfeed.program import Node, Slot, Values

plain = tf.autograph.experimental.do_not_convert  # tf.data would otherwise rewrite our functions, which is slow


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class RowRunner:
    """Fills `wanted`. If one of the first `guarded` nodes fails, the row gets zeros, and `opened` is false."""

    def __init__(self, nodes: Sequence[Node], guarded: int, wanted: Sequence[Slot], opened: Slot) -> None:
        made = {slot for node in nodes for slot in node.outputs}
        self._outputs = [slot for slot in wanted if slot in made and slot is not opened] + [opened]
        self._between = program.needs(nodes[guarded:], self._outputs)
        self._inputs = [slot for slot in program.needs(nodes, self._outputs) if not slot.shared]
        self._front = compiling.compiled_in_runs(nodes[:guarded], self._between)
        self._back = compiling.compiled_in_runs(nodes[guarded:], self._outputs)
        self._passed = [slot for slot in wanted if slot not in self._outputs and not slot.shared]
        self.nodes = [*self._front, *self._back]
        self.slots = [*self._outputs, *self._passed]

    def batches(
        self,
        keys: tf.data.Dataset,
        read: Callable[[tf.Tensor], tuple[Values, Any]],
        shared: Callable[[], Values],
    ) -> tf.data.Dataset:
        """For each key, `read` gives a batch's values and a tag. Yields the tensors of `slots`, and the tag."""
        between = [slot for slot in self._between if not slot.shared]

        def stage(nodes: Sequence[Node], before: Sequence[Slot], after: Sequence[Slot]) -> Callable[..., Any]:
            @plain
            def run(*tensors: tf.Tensor) -> tuple[tf.Tensor, ...]:
                values = program.run(nodes, {**shared(), **dict(zip(before, tensors, strict=True))})
                return tuple(values[slot] for slot in after)

            return run

        @plain
        def row_or_blank(*row: tf.Tensor) -> tf.data.Dataset:
            opened = tf.data.Dataset.from_tensors(row).map(stage(self._front, self._inputs, between)).ignore_errors()
            blank = tf.data.Dataset.from_tensors(tuple(slot.zeros() for slot in self._outputs))
            return opened.map(stage(self._back, between, self._outputs)).concatenate(blank).take(1)

        @plain
        def one_batch(key: tf.Tensor) -> tf.data.Dataset:
            values, tag = read(key)
            rows = tf.data.Dataset.from_tensor_slices(tuple(values[slot] for slot in self._inputs))
            count = values[self._inputs[0]].shape[0]
            whole = stage(self.nodes, self._inputs, self._outputs)
            careful = rows.interleave(row_or_blank, cores(), num_parallel_calls=cores(), deterministic=True)
            batch = or_else(_mapped_into_batch(rows, whole, count), careful.batch(count, drop_remainder=True))
            rest = tf.data.Dataset.from_tensors((tuple(values[slot] for slot in self._passed), tag))
            return tf.data.Dataset.zip(batch, rest)

        # This works on one batch, and starts on the next two.
        batches = keys.interleave(one_batch, cycle_length=1, num_parallel_calls=1, deterministic=True)
        return batches.map(plain(lambda made, rest: ((*made, *rest[0]), rest[1])))


def or_else(hopeful: tf.data.Dataset, careful: tf.data.Dataset) -> tf.data.Dataset:
    """Guarding each row costs a tenth of a JPEG's time, so it is done only for a batch that has failed."""
    return hopeful.ignore_errors().concatenate(careful).take(1)


def _mapped_into_batch(rows: tf.data.Dataset, function: Callable[..., Any], count: int) -> tf.data.Dataset:
    """Copies each result into the batch while it is in the core's cache. tf.data fuses only outer datasets so."""
    traced = tf.function(function, autograph=False).get_concrete_function(*rows.element_spec)
    specs = tuple(tf.TensorSpec([count, *row.shape], row.dtype) for row in traced.structured_outputs)
    variant = tf.raw_ops.MapAndBatchDataset(
        input_dataset=tf.data.experimental.to_variant(rows),
        other_arguments=traced.captured_inputs,
        batch_size=count,
        num_parallel_calls=cores(),
        drop_remainder=True,
        f=traced,
        output_types=[spec.dtype for spec in specs],
        output_shapes=[spec.shape for spec in specs],
        preserve_cardinality=True,
    )
    return tf.data.experimental.from_variant(variant, specs)
