"""Runs a program on the rows of a batch in parallel, and writes each result straight into a recycled buffer."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from ginfeed.compiler import graph_calls, program, xla
from ginfeed.compiler.program import MOST_PIXELS, Loop, Node, SymbolicTensor, Values
from ginfeed.registry.kernels import native
from ginfeed.runtime.threads import cores

# Takes the values of some rows, their count and their step, and gives more values of those rows.
RowsFunction = Callable[[Values, int, tf.Tensor], Values]

_CHUNKS_A_CORE = 4  # so that a core with quick rows can take over some of another's
_purposes = itertools.count()


def map_rows(
    nodes: Sequence[Node], outputs: Sequence[SymbolicTensor], values: Values, count: int, step: tf.Tensor
) -> Values:
    """Adds `outputs` to the values of `count` rows, in buffers that belong to `step` alone.

    Threads take chunks of neighbouring rows, and share nothing while they work through one.
    """
    made = {symbol for node in nodes for symbol in node.outputs}
    inputs, outputs = program.needs(nodes, ()), [symbol for symbol in dict.fromkeys(outputs) if symbol in made]
    written = [symbol for symbol in outputs if native.enabled() and _is_plain_data(symbol)]
    listed = [symbol for symbol in outputs if symbol not in written]  # text or, without the native kernels, all
    size = -(-count // (_CHUNKS_A_CORE * cores()))

    def chunk(start: tf.Tensor, given: list[tf.Tensor], buffers: list[tf.Tensor]) -> list[tf.Tensor]:
        def one_row(row: tf.Tensor, done: tf.Tensor, lists: list[tf.TensorArray]) -> tuple[object, ...]:
            own = {symbol: x if symbol.shared else _row_of(x, row) for symbol, x in zip(inputs, given, strict=True)}
            own, marks = _run_into(nodes, own, dict(zip(written, buffers, strict=True)), row)
            lists = [rows.write(row - start, own[symbol]) for symbol, rows in zip(listed, lists, strict=True)]
            return row + 1, tf.add_n([done, *marks]), lists

        stop = tf.minimum(start + size, count)
        state = start, start, [tf.TensorArray(symbol.dtype, size, element_shape=symbol.shape) for symbol in listed]
        _, done, lists = tf.while_loop(lambda row, *_: row < stop, one_row, state, parallel_iterations=1)
        return [done, *(rows.stack() for rows in lists)]

    buffers = [_new_batch(symbol, count, step, values) for symbol in written]
    starts = tf.constant([*range(0, count, size)])
    done, *stacks = graph_calls.in_parallel(chunk, starts, program.fill(inputs, values), buffers)
    values = values | {symbol: _finished(buffer, done) for symbol, buffer in zip(written, buffers, strict=True)}
    for symbol, stack in zip(listed, stacks, strict=True):
        values[symbol] = tf.reshape(stack, [starts.shape[0] * size, *symbol.sides(values)])[:count]
    return values


def loop_rows(nodes: Sequence[Node], outputs: Sequence[SymbolicTensor]) -> RowsFunction:
    """Like `map_rows`, but on one thread, which suits small images: a sampler in one op, and other nodes in loops."""
    parts: list[Node | Callable[[Values, int], Values]] = []
    for is_sampler, run, needed in program.runs(nodes, outputs, lambda node: bool(node.sampler)):
        parts += run if is_sampler else [xla.loop(run, needed)]

    def apply(values: Values, count: int, step: tf.Tensor) -> Values:
        for part in parts:
            values = values | (_sampled(part, values, count, step) if isinstance(part, Node) else part(values, count))
        return values

    return apply


def _sampled(node: Node, values: Values, count: int, step: tf.Tensor) -> Values:
    assert node.sampler
    (image, fits), batch = node.outputs, _new_batch(node.outputs[0], count, step, values)
    fitting = node.sampler.render_into(batch, 0, *program.fill(list(node.inputs), values))
    return {image: _finished(batch, fitting), fits: fitting}


def _run_into(nodes: Sequence[Node], values: Values, buffers: Values, row: tf.Tensor) -> tuple[Values, list[tf.Tensor]]:
    """Also gives a mark for each write. TensorFlow would drop one that no result depends on."""
    read, copied = {symbol for node in nodes for symbol in node.inputs}, dict(buffers)
    marks = []
    for node in nodes:
        if node.sampler and (image := node.outputs[0]) in buffers and image not in read:
            fits = node.sampler.render_into(copied.pop(image), row, *program.fill(list(node.inputs), values))
            values = {**values, node.outputs[1]: fits}
            marks.append(tf.cast(fits, tf.int32))
        elif node.loop and all(stack in buffers and stack not in read for stack in node.outputs[:-1]):
            holds, mark = _loop_into(node.loop, values, [copied.pop(stack) for stack in node.outputs[:-1]], row)
            values = {**values, node.outputs[-1]: holds}
            marks.append(mark)
        else:
            values = program.run([node], values)
    return values, marks + [native.ops().ginfeed_write_row(buffer, row, values[s]) for s, buffer in copied.items()]


def _loop_into(loop: Loop, values: Values, buffers: list[tf.Tensor], row: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Writes each frame of a clip straight into the batch. Gives whether the loop's conditions held, and a mark."""
    by_frame = {
        symbol: tf.reshape(buffer, tf.concat([[-1], tf.shape(buffer)[2:]], 0))
        for symbol, buffer in zip(loop.outputs, buffers, strict=True)
    }

    def one_frame(number: tf.Tensor, holds: tf.Tensor, done: tf.Tensor) -> tuple[tf.Tensor, ...]:
        own, marks = _run_into(loop.compiled, {**values, loop.counter: number}, by_frame, row * loop.length + number)
        return number + 1, tf.reduce_all([holds, *program.fill(list(loop.conditions), own)]), tf.add_n([done, *marks])

    return tf.while_loop(lambda number, *_: number < loop.length, one_frame, (0, True, 0), parallel_iterations=1)[1:]


def _is_plain_data(symbol: SymbolicTensor) -> bool:
    return bool((symbol.dtype.is_numeric or symbol.dtype.is_bool) and symbol.count(pixels=1))


def _row_of(rows: tf.Tensor, row: tf.Tensor) -> tf.Tensor:
    is_large = (rows.shape[1:].num_elements() or 0) > native.SMALL_IMAGE
    return rows[row] if is_large else tf.gather(rows, row)  # a slice copies nothing, but takes more ops


def _new_batch(symbol: SymbolicTensor, count: int, step: tf.Tensor, values: Values) -> tf.Tensor:
    def buffer(shape: Sequence[int | tf.Tensor]) -> tf.Tensor:
        return native.ops().ginfeed_new_batch(shape, step, symbol.dtype, str(next(_purposes)))

    if symbol.shape.is_fully_defined():
        batch = buffer([count, *symbol.shape])
    else:  # buffers are recycled by their size, so batches of every shape take the start of one that fits all
        sides = tf.cast(tf.stack([count, *symbol.sides(values)]), tf.int64)
        flat = buffer([count * symbol.count(pixels=1) * values[MOST_PIXELS]])
        batch = tf.reshape(tf.slice(flat, [np.int64(0)], [tf.reduce_prod(sides)]), sides)
    batch.set_shape([count, *symbol.shape])
    return batch


def _finished(batch: tf.Tensor, done: tf.Tensor) -> tf.Tensor:
    finished = native.ops().ginfeed_finish_batch(batch, done)
    finished.set_shape(batch.shape)
    return finished
