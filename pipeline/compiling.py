"""Hands runs of a program's nodes to XLA, for one row or in a loop over many."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import tensorflow as tf

from ginfeed import program, xla_settings
from ginfeed.program import Node, Slot, Values

# No obstacle to compiling, but to looping over the batch.
FEW_SHAPES = "it is compiled for each of a few sizes"

_TINY = 128  # values
_CONTROL_FLOW = {"Case", "If", "While", "StatelessCase", "StatelessIf", "StatelessWhile"}


def probed(nodes: Sequence[Node]) -> list[Node]:
    """Marks the nodes that XLA refuses although their shapes are fixed. It would say so only at the first batch."""
    xla_settings.keep_rows_on_one_core()

    def compiles(some: Sequence[Node]) -> bool:
        whole = program.joined(some, (slot for node in some for slot in node.outputs))
        function = tf.function(whole.function, jit_compile=True, autograph=False)
        try:
            function.experimental_get_compiler_ir(*(slot.spec for slot in whole.inputs))(stage="hlo")
        except (ValueError, tf.errors.OpError):
            return False
        return True

    result: list[Node] = []
    for free, run_of in itertools.groupby(nodes, lambda node: node.obstacle is None):
        some = list(run_of)
        if free and not compiles(some):
            some = [n if compiles([n]) else dataclasses.replace(n, obstacle="XLA lacks one of its ops") for n in some]
        result += some
    return result


def in_few_runs(nodes: Sequence[Node]) -> list[Node]:
    """Puts compiled nodes together, and as late as can be: each call of XLA costs, and the last run can loop."""
    depths: dict[Node, int] = {}  # runs, counted from the end. The even ones are compiled.
    for node in reversed(nodes):
        after = max((depth for user, depth in depths.items() if set(node.outputs) & set(user.inputs)), default=0)
        depths[node] = after + (after + (not _is_compiled(node))) % 2
    early = program.pruned(nodes, [slot for node in nodes if node.obstacle for slot in node.outputs])
    return sorted(nodes, key=lambda node: (-depths[node], node not in early))


def _is_compiled(node: Node) -> bool:
    return node.obstacle in (None, FEW_SHAPES)


def compiled_in_runs(nodes: Sequence[Node], wanted: Sequence[Slot]) -> list[Node]:
    """Joins each run of nodes that XLA can compile into one compiled node."""
    result: list[Node] = []
    done = 0
    for free, run_of in itertools.groupby(nodes, _is_compiled):
        run = list(run_of)
        # What is slow to compile must not be compiled again for each size.
        cut = max((number + 1 for number, node in enumerate(run) if node.obstacle), default=0)
        is_slow = any(node.operations & _CONTROL_FLOW for node in run[cut:])
        for some in filter(None, [run[:cut], run[cut:]] if is_slow else [run]):
            done += len(some)
            result += [_compiled(program.joined(some, program.needs(nodes[done:], wanted)))] if free else some
    return result


def over_rows(nodes: Sequence[Node], wanted: Iterable[Slot]) -> Callable[[Values, int], Values]:
    """Applies nodes to each row of a batch in a loop, compiled if they all can be."""
    # XLA runs a short loop body in order, but schedules a long one, which costs more than cropping a small
    # image does. So the nodes that only draw and check numbers get a loop of their own.
    early: list[Node] = []
    late: list[Node] = []
    for node in nodes:
        is_free = not any(set(earlier.outputs) & set(node.inputs) for earlier in late)
        is_tiny = all((slot.shape.num_elements() or 0) <= _TINY for slot in (*node.inputs, *node.outputs))
        (early if is_free and is_tiny else late).append(node)
    whole = program.joined(nodes, wanted)
    parts = [program.joined(early, program.needs(late, whole.outputs)), program.joined(late, whole.outputs)]

    @tf.function(jit_compile=whole.obstacle is None, autograph=False)
    def loops(inputs: list[tf.Tensor], count: int) -> list[tf.Tensor]:
        values = dict(zip(whole.inputs, inputs, strict=True))
        for part in (part for part in parts if part.outputs):
            values.update(zip(part.outputs, _looped(part, values, count), strict=True))
        return program.fill(list(whole.outputs), values)

    def apply(values: Values, count: int) -> Values:
        if count == 1:  # XLA would unroll a loop of one and fuse it differently, which changes low bits
            doubled = [values[slot] if slot.shared else tf.concat([values[slot]] * 2, 0) for slot in whole.inputs]
            outputs = [twice[:1] for twice in loops(doubled, 2)]
        else:
            outputs = loops(program.fill(list(whole.inputs), values), count)
        return {**values, **dict(zip(whole.outputs, outputs, strict=True))}

    return apply if whole.outputs else lambda values, count: values


def _looped(node: Node, values: Values, count: int) -> list[tf.Tensor]:
    """Only a loop gives a row the same bits at every batch size; vectorising does not."""

    def turn(row: tf.Tensor, inputs: list[tf.Tensor], outputs: list[tf.TensorArray]) -> list[tf.TensorArray]:
        given = [x if slot.shared else tf.gather(x, row) for slot, x in zip(node.inputs, inputs, strict=True)]
        return [rows.write(row, x) for rows, x in zip(outputs, node.function(*given), strict=True)]

    empty = [tf.TensorArray(slot.dtype, count, element_shape=slot.shape) for slot in node.outputs]
    return [rows.stack() for rows in _repeated(turn, count, program.fill(list(node.inputs), values), empty)]


def _compiled(node: Node) -> Node:
    def once(*inputs: tf.Tensor) -> list[tf.Tensor]:
        blank = [slot.zeros() for slot in node.outputs]
        return _repeated(lambda _, given, __: list(node.function(*given)), 1, list(inputs), blank)

    return dataclasses.replace(node, function=tf.function(once, jit_compile=True, autograph=False))


def _repeated(turn: Callable[..., list[Any]], count: int, inputs: list[tf.Tensor], outputs: list[Any]) -> list[Any]:
    """Repeats `outputs = turn(number, inputs, outputs)`.

    If an input decides where a slice starts, TensorFlow makes it a constant and compiles again for each of its
    values. It does not look inside a loop that seems to change the input, as the idle reshape here does.
    """

    def body(number: tf.Tensor, inputs: list[tf.Tensor], outputs: list[Any]) -> tuple[Any, ...]:
        return number + 1, [_as_if_changed(x) for x in inputs], turn(number, inputs, outputs)

    return tf.while_loop(lambda number, *_: number < count, body, (0, inputs, outputs))[2]


def _as_if_changed(x: tf.Tensor) -> tf.Tensor:
    return tf.reshape(x, x.shape) if x.shape.is_fully_defined() else x
