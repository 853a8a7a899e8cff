"""`CACHE = True`: does once, for a whole split, the first part of a plan, and keeps the result in memory."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
import tqdm

from ginfeed.compiler import graph_calls, program
from ginfeed.compiler.plan import Plan
from ginfeed.compiler.program import Node, SymbolicTensor, Values
from ginfeed.data.selection import Selection
from ginfeed.registry.core import background, faults
from ginfeed.runtime import memory, stalls
from ginfeed.runtime.reading import Read, reader
from ginfeed.runtime.rows import RowRunner
from ginfeed.runtime.threads import cores, on_shared_threads

_ROWS_AT_ONCE, _BYTES_AT_ONCE = 512, 32 << 20
_FILES_SAMPLED = 32
_REMEDY = "Bind CACHE = 'disk' to keep decoded images on disk, up to CACHE_GB, or CACHE = False."


def cached(plan: Plan, selection: Selection) -> tuple[Plan, Read]:
    """What is left of the plan, and the reader that feeds it.

    In memory, images of one size are kept decoded. Others are kept as files, which are several times smaller.
    """
    metadata = set(program.symbols_in(plan.metadata))

    def live_after(count: int) -> list[SymbolicTensor]:
        return [
            symbol
            for symbol in program.needs(plan.nodes[count:], plan.wanted)
            if symbol not in metadata and not symbol.shared
        ]

    varies = any(symbol in metadata or symbol.shared for node in plan.nodes[: plan.decoded] for symbol in node.inputs)
    is_fixed = all(symbol.shape.is_fully_defined() for symbol in live_after(plan.decoded))
    cut = plan.decoded if is_fixed and not varies else plan.fetched
    if not any(node.jit_blocker for node in plan.nodes[:cut]):
        return plan, reader(plan, selection)  # the source is in memory already

    before, after = list(plan.nodes[:cut]), list(plan.nodes[cut:])
    kept = []
    for symbol in live_after(cut):
        if not symbol.shape.is_fully_defined():
            packing, packed = program.trace("pack", tf.io.serialize_tensor, symbol)
            unpacking, _ = program.trace(
                "unpack",
                lambda text, s=symbol: tf.ensure_shape(tf.io.parse_tensor(text, s.dtype), s.shape),
                packed,
            )
            before.append(packing)
            after.insert(0, dataclasses.replace(unpacking, outputs=[symbol]))
            symbol = packed
        kept.append(symbol)
    read, count = reader(plan, selection), len(selection)
    files = [symbol for symbol in kept if symbol.dtype == tf.string]
    row_bytes = sum(symbol.shape.num_elements() * symbol.dtype.size for symbol in kept if symbol not in files)
    row_bytes += _mean_length(files, before, read, selection) if files else 0
    size = f"{count * row_bytes / 1e9:,.1f} GB" + (", going by a sample" if files else "")
    what = f"With CACHE = True, the {count:,} examples of '{selection.name}' are {size}. As tf.data copies them"
    memory.refuse(f"{what} once at the start, they", 2 * count * row_bytes, _REMEDY)
    at_once = min(count, _ROWS_AT_ONCE, max(cores(), _BYTES_AT_ONCE // max(row_bytes, 1)))
    tables = _filled(before, kept, opened=plan.opened, read=read, selection=selection, at_once=at_once)

    unpacked = len(after) - len(plan.nodes[cut:])
    rest = dataclasses.replace(plan, nodes=after, guarded=max(plan.guarded - cut, 0) + unpacked)
    return rest, lambda indices, offsets: {symbol: tf.gather(table, offsets) for symbol, table in tables.items()}


def _mean_length(files: Sequence[SymbolicTensor], nodes: Sequence[Node], read: Read, selection: Selection) -> int:
    """The bytes that an example has in these tensors, over a sample that is spread evenly."""
    nodes, lengths = program.pruned(nodes, files), []
    with tf.init_scope():
        offsets = tf.constant(np.unique(np.linspace(0, len(selection) - 1, _FILES_SAMPLED).astype(np.int64)))
        indices = selection.indices(offsets)
        rows = read(indices, offsets)
        for number, index in enumerate(indices):
            row = {symbol: tensor[number] for symbol, tensor in rows.items()}
            describe = functools.partial(selection.split.describe, int(index))
            with faults.skipping_bad_record():
                values = background.awaited(functools.partial(program.run, nodes, row), describe)
                lengths.append(sum(int(tf.reduce_sum(tf.strings.length(values[symbol]))) for symbol in files))
    return sum(lengths) // max(len(lengths), 1)


def _filled(
    nodes: Sequence[Node],
    wanted: Sequence[SymbolicTensor],
    *,
    opened: SymbolicTensor,
    read: Read,
    selection: Selection,
    at_once: int,
) -> Values:
    """A table for each of `wanted` and for `opened`, with a row for each example."""
    count, kept = len(selection), list(dict.fromkeys([*wanted, opened]))

    def chunk_from(start: tf.Tensor) -> tf.data.Dataset:
        offsets = tf.minimum(start + tf.range(at_once, dtype=tf.int64), count - 1)
        values = read(selection.indices(offsets), offsets)

        def with_offsets(*made: tf.Tensor) -> tuple[tuple[tf.Tensor, ...], tf.Tensor]:
            known = values | dict(zip(runner.outputs, made, strict=True))
            return program.fill(tuple(kept), known), tf.cast(offsets, tf.int32)

        return graph_calls.mapped(runner.run(values, dict, start), with_offsets)

    def blocking(number: int) -> str:
        records = selection.all_indices()[number * at_once :][:at_once]
        return stalls.blocking_record(selection.split, records) or f"the examples of '{selection.name}'"

    runner = RowRunner(nodes, len(nodes), kept, opened)
    tables = [tf.zeros([count, *symbol.shape], symbol.dtype) for symbol in kept]
    chunks = graph_calls.flat_mapped(tf.data.Dataset.range(0, count, at_once), chunk_from, ahead=1)
    with tqdm.tqdm(total=count, desc=f"Caching {selection.name}", unit=" examples", delay=2, disable=None) as progress:
        for chunk, offsets in background.one_ahead(iter(on_shared_threads(chunks)), blocking):
            # A NumPy table would have to be copied into a tensor.
            tables = [tf.raw_ops.InplaceUpdate(x=x, i=offsets, v=rows) for x, rows in zip(tables, chunk, strict=True)]
            progress.update(int(offsets[-1] - offsets[0]) + 1)
    return dict(zip(kept, tables, strict=True))
