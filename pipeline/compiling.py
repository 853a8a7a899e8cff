"""Hands runs of a program's nodes to XLA, for one row or in a loop over many."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from ginfeed import program
from ginfeed.program import Node, Slot, Values


def probed(nodes: Sequence[Node]) -> list[Node]:
    """Marks the nodes that XLA refuses although their shapes are fixed. It would say so only at the first batch."""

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


def compiled_in_runs(nodes: Sequence[Node], wanted: Sequence[Slot]) -> list[Node]:
    """Joins each run of nodes that XLA can compile into one compiled node."""
    result: list[Node] = []
    done = 0
    for free, run_of in itertools.groupby(nodes, lambda node: node.obstacle is None):
        some = list(run_of)
        done += len(some)
        result += [_compiled(program.joined(some, program.needs(nodes[done:], wanted)))] if free else some
    return result


def over_rows(node: Node) -> Callable[[Values, int], Values]:
    """Applies a node to each row of a batch in one loop, compiled if the node can be."""

    # Only a loop gives a row the same bits at every batch size; vectorising does not.
    @tf.function(jit_compile=node.obstacle is None, autograph=False)
    def loop(inputs: list[tf.Tensor], count: int) -> list[tf.Tensor]:
        def turn(row: tf.Tensor, inputs: list[tf.Tensor], outputs: list[tf.TensorArray]) -> list[tf.TensorArray]:
            given = [x if slot.shared else tf.gather(x, row) for slot, x in zip(node.inputs, inputs, strict=True)]
            return [rows.write(row, x) for rows, x in zip(outputs, node.function(*given), strict=True)]

        empty = [tf.TensorArray(slot.dtype, count, element_shape=slot.shape) for slot in node.outputs]
        return [rows.stack() for rows in _repeated(turn, count, inputs, empty)]

    def apply(values: Values, count: int) -> Values:
        if count == 1:  # XLA would unroll a loop of one and fuse it differently, which changes low bits
            doubled = [values[slot] if slot.shared else tf.concat([values[slot]] * 2, 0) for slot in node.inputs]
            outputs = [twice[:1] for twice in loop(doubled, 2)]
        else:
            outputs = loop(program.fill(list(node.inputs), values), count)
        return {**values, **dict(zip(node.outputs, outputs, strict=True))}

    return apply if node.outputs else lambda values, count: values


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
        return number + 1, [tf.reshape(x, x.shape) for x in inputs], turn(number, inputs, outputs)

    return tf.while_loop(lambda number, *_: number < count, body, (0, inputs, outputs))[2]
