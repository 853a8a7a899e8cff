"""`CACHE = True`: does once, for a whole split, the first part of a plan, and keeps the result in memory."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
import tqdm

from ginfeed import program
from ginfeed.data import Selection
from ginfeed.plan import Plan
from ginfeed.program import Slot, Values
from ginfeed.rows import RowRunner

_ROWS_AT_ONCE = 512

# Gives a batch of rows, from their places in the unsliced split and in the selection.
Read = Callable[[tf.Tensor, tf.Tensor], Values]


def reader(plan: Plan, selection: Selection) -> Read:
    """Reads from the source itself."""

    def read(indices: tf.Tensor, offsets: tf.Tensor) -> Values:
        rows = selection.split.read(indices)
        values = {slot: tf.ensure_shape(rows[name], [*indices.shape, *slot.shape]) for name, slot in plan.row.items()}
        return {**values, plan.opened: tf.ones(indices.shape, tf.bool)}

    return read


def cached(plan: Plan, selection: Selection) -> tuple[Plan, Read]:
    """What is left of the plan, and the reader that feeds it.

    Pictures of one size are kept decoded. Others are kept as files, which are several times smaller.
    """
    placed = set(program.slots_in(plan.place))

    def live_after(count: int) -> list[Slot]:
        return [
            slot for slot in program.needs(plan.nodes[count:], plan.wanted) if slot not in placed and not slot.shared
        ]

    varies = any(slot in placed or slot.shared for node in plan.nodes[: plan.decoded] for slot in node.inputs)
    is_fixed = all(slot.shape.is_fully_defined() for slot in live_after(plan.decoded))
    cut = plan.decoded if is_fixed and not varies else plan.fetched
    if not any(node.obstacle for node in plan.nodes[:cut]):
        return plan, reader(plan, selection)  # the source is in memory already

    before, after = list(plan.nodes[:cut]), list(plan.nodes[cut:])
    kept = []
    for slot in live_after(cut):
        if not slot.shape.is_fully_defined():
            packing, packed = program.trace("pack", tf.io.serialize_tensor, slot)
            unpacking, _ = program.trace(
                "unpack",
                lambda text, s=slot: tf.ensure_shape(tf.io.parse_tensor(text, s.dtype), s.shape),
                packed,
            )
            before.append(packing)
            after.insert(0, dataclasses.replace(unpacking, outputs=[slot]))
            slot = packed
        kept.append(slot)
    tables = _filled(RowRunner(before, len(before), kept, plan.opened), reader(plan, selection), selection)

    unpacked = len(after) - len(plan.nodes[cut:])
    rest = dataclasses.replace(plan, nodes=after, guarded=max(plan.guarded - cut, 0) + unpacked)
    return rest, lambda indices, offsets: {slot: tf.gather(table, offsets) for slot, table in tables.items()}


def _filled(runner: RowRunner, read: Read, selection: Selection) -> Values:
    count = len(selection)
    at_once = min(count, _ROWS_AT_ONCE)

    def read_from(start: tf.Tensor) -> tuple[Values, Any]:
        offsets = tf.minimum(start + tf.range(at_once, dtype=tf.int64), count - 1)
        return read(selection.indices(offsets), offsets), start

    tables = [np.empty([count, *slot.shape], slot.dtype.as_numpy_dtype) for slot in runner.slots]
    chunks = runner.batches(tf.data.Dataset.range(0, count, at_once), read_from, dict)
    with tqdm.tqdm(total=count, desc=f"Caching {selection.name}", unit=" examples", delay=2, disable=None) as progress:
        for chunk, start in chunks.as_numpy_iterator():
            for table, rows in zip(tables, chunk, strict=True):
                table[start : start + at_once] = rows[: count - start]
            progress.update(min(at_once, count - start))
    return {slot: tf.constant(table, slot.dtype) for slot, table in zip(runner.slots, tables, strict=True)}
