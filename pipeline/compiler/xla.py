"""Hands runs of a program's nodes to XLA, for one row or in a loop over many."""

import contextlib
import dataclasses
import functools
import itertools
import threading
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import TypeVar

import tensorflow as tf

from ginfeed.compiler import graph_calls, program
from ginfeed.compiler.program import Node, SymbolicTensor, Values
from ginfeed.registry.core import jit, tracing

_CPU = "/job:localhost/replica:0/task:0/device:CPU:0"
_TINY = 128  # values

_Outputs = TypeVar("_Outputs")

_compiled_ahead: weakref.WeakSet[Callable[..., object]] = weakref.WeakSet()


def probed(nodes: Sequence[Node]) -> list[Node]:
    """Marks the nodes that XLA refuses although their shapes are fixed. It would say so only at the first batch."""

    def compiles(some: Sequence[Node]) -> bool:
        whole = program.joined(some, (symbol for node in some for symbol in node.outputs))
        if whole.is_basic:
            return True
        function = tf.function(whole.function, jit_compile=True, autograph=False)
        try:
            # Without a device, TensorFlow would find one by drawing a number from the trainer's random generator.
            with warnings.catch_warnings(action="ignore"):
                function.experimental_get_compiler_ir(*(symbol.spec for symbol in whole.inputs))(
                    "hlo", device_name=_CPU
                )
        except (ValueError, tf.errors.OpError):
            return False
        return True

    result: list[Node] = []
    for free, run_of in itertools.groupby(nodes, lambda node: node.jit_blocker is None):
        some = list(run_of)
        if free and not compiles(some):
            some = [
                n if compiles([n]) else dataclasses.replace(n, jit_blocker="XLA lacks one of its ops") for n in some
            ]
        result += some
    return result


def in_few_runs(nodes: Sequence[Node]) -> list[Node]:
    """Puts compiled nodes together, since each call of XLA costs. Work on pixels goes late, where it can loop."""
    early, late = _numbers_first(nodes)
    depths: dict[Node, int] = {}  # runs, counted from the end. The even ones are compiled.
    for node in reversed(late):
        after = max((depth for user, depth in depths.items() if set(node.outputs) & set(user.inputs)), default=0)
        depths[node] = after + (after + bool(node.jit_blocker)) % 2
    needed = program.pruned(late, [symbol for node in late if node.jit_blocker for symbol in node.outputs])
    return early + sorted(late, key=lambda node: (-depths[node], node not in needed))


def numbers_apart(nodes: Sequence[Node]) -> tuple[list[Node], list[Node], list[Node]]:
    """Nodes for a loop before the others, those others, and nodes for a loop after them.

    This saves a call of XLA for each row, but only if no numbers are left between the others. If any are, none moves.
    """
    early, late = _numbers_first(nodes)
    others = program.pruned(late, [symbol for node in late if node.jit_blocker for symbol in node.outputs])
    last = [node for node in late if node not in others]
    if all(node.jit_blocker for node in others) and all(map(_has_only_numbers, last)):
        return early, others, last
    return [], list(nodes), []


def _numbers_first(nodes: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """The compiled nodes that only draw and check numbers and wait for no other kind, and the rest."""
    early: list[Node] = []
    late: list[Node] = []
    for node in nodes:
        is_free = not any(set(earlier.outputs) & set(node.inputs) for earlier in late)
        (early if is_free and _has_only_numbers(node) else late).append(node)
    return early, late


def _has_only_numbers(node: Node) -> bool:
    """Whether it is compiled, and its tensors are a few numbers or tables of edits, and no images."""
    shapes = [symbol.shape for symbol in (*node.inputs, *node.outputs)]
    return not node.jit_blocker and all(shape.rank == 1 or shape.num_elements() <= _TINY for shape in shapes)


def compiled_in_runs(nodes: Sequence[Node], wanted: Sequence[SymbolicTensor]) -> list[Node]:
    """Joins each run of nodes that XLA can compile into one compiled node."""
    result: list[Node] = []
    for free, run, needed in program.runs(nodes, wanted, lambda node: not node.jit_blocker):
        result += [_compiled(program.joined(run, needed))] if free else run
    return result


def loop(nodes: Sequence[Node], wanted: Sequence[SymbolicTensor]) -> Callable[[Values, int], Values]:
    """A function that runs the nodes on each of a number of rows. It is compiled if all of them can be."""
    # XLA runs a short loop body in order, but schedules a long one, which costs more than cropping a small
    # image does. So the nodes that only draw and check numbers get a loop of their own.
    early, late = _numbers_first(nodes)
    whole = program.joined(nodes, wanted)
    parts = [program.joined(early, program.needs(late, whole.outputs)), program.joined(late, whole.outputs)]

    @functools.cache
    def loops(count: int) -> Callable[..., list[tf.Tensor]]:
        def run(*inputs: tf.Tensor) -> list[tf.Tensor]:
            values = dict(zip(whole.inputs, inputs, strict=True))
            for part in (part for part in parts if part.outputs):
                values.update(zip(part.outputs, _looped(part, values, count), strict=True))
            return program.fill(list(whole.outputs), values)

        specs = [x.spec if x.shared else tf.TensorSpec([count, *x.shape], x.dtype) for x in whole.inputs]
        return tracing.traced(run) if whole.jit_blocker else jit.compiled(run, specs)

    def apply(values: Values, count: int) -> Values:
        if count == 1:  # XLA would unroll a loop of one and fuse it differently, which changes low bits
            doubled = [
                values[symbol] if symbol.shared else tf.concat([values[symbol]] * 2, 0) for symbol in whole.inputs
            ]
            outputs = [twice[:1] for twice in loops(2)(*doubled)]
        else:
            outputs = loops(count)(*program.fill(list(whole.inputs), values))
        return dict(zip(whole.outputs, outputs, strict=True))

    return apply if whole.outputs else lambda *_: {}


def _looped(node: Node, values: Values, count: int) -> list[tf.Tensor]:
    """Only a loop gives a row the same bits at every batch size; vectorising does not."""

    def iteration(row: tf.Tensor, inputs: list[tf.Tensor], outputs: list[tf.TensorArray]) -> list[tf.TensorArray]:
        given = [x if symbol.shared else tf.gather(x, row) for symbol, x in zip(node.inputs, inputs, strict=True)]
        return [rows.write(row, x) for rows, x in zip(outputs, node.function(*given), strict=True)]

    empty = [tf.TensorArray(symbol.dtype, count, element_shape=symbol.shape) for symbol in node.outputs]
    return [rows.stack() for rows in _repeated(iteration, count, program.fill(list(node.inputs), values), empty)]


def _compiled(node: Node) -> Node:
    def once(*inputs: tf.Tensor) -> list[tf.Tensor]:
        if node.is_basic:
            return list(node.function(*inputs))
        blank = [symbol.zeros() for symbol in node.outputs]
        return _repeated(lambda _, given, __: list(node.function(*given)), 1, list(inputs), blank)

    return dataclasses.replace(node, function=jit.compiled(once, [symbol.spec for symbol in node.inputs]))


def compile_ahead(node: Node) -> None:
    """Runs a compiled node on zeros on another thread, so that XLA works while Python builds the rest of the stream."""

    def call() -> None:
        with contextlib.suppress(tf.errors.OpError), tf.device("CPU"):  # the stream meets any error again
            # A call from Python would be compiled apart from one in a graph.
            graph_calls.call(lambda *inputs: node.function(*inputs), *(symbol.zeros() for symbol in node.inputs))

    if not node.jit_blocker and node.function not in _compiled_ahead:  # TensorFlow keeps the graph of each such call
        _compiled_ahead.add(node.function)
        threading.Thread(target=call, name="ginfeed compiler").start()


def _repeated(iteration: Callable[..., _Outputs], count: int, inputs: list[tf.Tensor], outputs: _Outputs) -> _Outputs:
    """Repeats `outputs = iteration(number, inputs, outputs)`.

    If an input decides where a slice starts, TensorFlow makes it a constant and compiles again for each of its
    values. It does not look inside a loop that seems to change the input, as the idle reshape here does.
    """

    def body(number: tf.Tensor, inputs: list[tf.Tensor], outputs: _Outputs) -> tuple[object, ...]:
        return number + 1, [_as_if_changed(x) for x in inputs], iteration(number, inputs, outputs)

    return tf.while_loop(lambda number, *_: number < count, body, (0, inputs, outputs))[2]


def _as_if_changed(x: tf.Tensor) -> tf.Tensor:
    return tf.reshape(x, x.shape) if x.shape.is_fully_defined() else x
