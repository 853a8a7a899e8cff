"""Runs a program on each row of a batch in parallel, so that a bad record spoils its own row and no other."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from ginfeed.compiler import graph_calls, program, xla
from ginfeed.compiler.graph_calls import flat_mapped, mapped
from ginfeed.compiler.program import Node, SymbolicTensor, Values
from ginfeed.runtime import in_place, threads

_from_tensors = tf.data.Dataset.from_tensors


class RowRunner:
    """The nodes that run on each row apart, compiled where they can be.

    They give `outputs`. If one of the first `guarded` nodes fails, the row gets zeros, and `opened` is false.
    """

    def __init__(
        self, nodes: Sequence[Node], guarded: int, wanted: Sequence[SymbolicTensor], opened: SymbolicTensor
    ) -> None:
        made = {symbol for node in nodes for symbol in node.outputs}
        self.outputs = [symbol for symbol in wanted if symbol in made and symbol is not opened] + [opened]
        between = program.needs(nodes[guarded:], self.outputs)
        self._inputs = [symbol for symbol in program.needs(nodes, self.outputs) if not symbol.shared]
        self._between = [symbol for symbol in between if not symbol.shared]
        self._front = xla.compiled_in_runs(nodes[:guarded], between)
        self._back = xla.compiled_in_runs(nodes[guarded:], self.outputs)
        self.nodes = [*self._front, *self._back]
        for node in self.nodes:
            if not any(part.operations & {"While", "StatelessWhile"} for part in node.parts):  # zeros may not end it
                xla.compile_ahead(node)

    def run(self, values: Values, shared: Callable[[], Values], step: tf.Tensor) -> tf.data.Dataset:
        """A dataset whose one element is the tensors of `outputs`. Only a dataset can recover from an error."""
        columns = tuple(values[symbol] for symbol in self._inputs)
        count = columns[0].shape[0]

        def all_rows(*tensors: tf.Tensor) -> tuple[tf.Tensor, ...]:
            given = shared() | dict(zip(self._inputs, tensors, strict=True))
            return program.fill(tuple(self.outputs), in_place.map_rows(self.nodes, self.outputs, given, count, step))

        def row_or_blank(*row: tf.Tensor) -> tf.data.Dataset:
            front = mapped(_from_tensors(row), _function_of(self._front, self._inputs, self._between, shared))
            back = mapped(front.ignore_errors(), _function_of(self._back, self._between, self.outputs, shared))
            blanks = tuple(tf.zeros(symbol.sides(shared()), symbol.dtype) for symbol in self.outputs)
            return _or_else(back, _from_tensors(blanks))

        unguarded = mapped(_from_tensors(columns), all_rows).ignore_errors()
        # Guarding each row costs a tenth of a JPEG's time, so it is done only for a batch that has failed.
        guarded = flat_mapped(tf.data.Dataset.from_tensor_slices(columns), row_or_blank, threads.cores())
        return _or_else(unguarded, guarded.batch(count, drop_remainder=True))


def _function_of(
    nodes: Sequence[Node],
    inputs: Sequence[SymbolicTensor],
    outputs: Sequence[SymbolicTensor],
    shared: Callable[[], Values],
) -> Callable[..., tuple[tf.Tensor, ...]]:
    def run(*tensors: tf.Tensor) -> list[tf.Tensor]:
        return program.fill(list(outputs), program.run(nodes, shared() | dict(zip(inputs, tensors, strict=True))))

    return lambda *tensors: tuple(graph_calls.call(run, *tensors))


def _or_else(first: tf.data.Dataset, second: tf.data.Dataset) -> tf.data.Dataset:
    return first.concatenate(second).take(1)
