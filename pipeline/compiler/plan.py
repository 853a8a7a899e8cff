"""`Plan`: a config, traced on a split. It is all that the runtime needs to know about the steps."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from ginfeed.compiler import program
from ginfeed.compiler.program import Node, SymbolicTensor
from ginfeed.registry.kernels import native
from ginfeed.registry.steps.batch_shapes import Shapes
from ginfeed.registry.steps.context import RowMetadata, TraceState

Symbols = dict[str, SymbolicTensor]  # an example, by field


@dataclasses.dataclass(frozen=True, kw_only=True)
class MixingPass:
    """The program of some mixers, whose tensors each hold a group of rows, or of the steps that follow, for one row."""

    group_size: int  # 1 for single rows, whose tensors have no axis for the group
    inputs: dict[SymbolicTensor, SymbolicTensor]  # from a row's tensor to the pass's
    outputs: dict[SymbolicTensor, SymbolicTensor]  # likewise
    conditions: Sequence[SymbolicTensor]  # the group's rows are bad records unless all of these hold
    nodes: Sequence[Node]

    @property
    def wanted(self) -> list[SymbolicTensor]:
        return [*self.outputs.values(), *self.conditions]

    @property
    def can_loop(self) -> bool:
        """Whether it runs best in one loop over the batch, and not on each group in parallel."""
        if any(node.sampler for node in self.nodes):
            return all(map(_can_loop, self.nodes)) and are_small(self.nodes)
        return are_small([program.joined(self.nodes, self.wanted)])


@dataclasses.dataclass(frozen=True, kw_only=True)
class Mixing:
    """The program of `Pipeline.mix`."""

    group_size: int  # how many neighbouring rows depend on each other
    passes: Sequence[MixingPass]

    @property
    def nodes(self) -> list[Node]:
        return [node for each in self.passes for node in each.nodes]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    """The program for one row, what goes into it, and what comes out."""

    metadata: RowMetadata  # of symbolic tensors
    row: Symbols  # what `Split.read` gives
    inputs: Mapping[str, tuple[SymbolicTensor, np.ndarray]]  # what steps declare with `ctx.input`, and its default
    opened: SymbolicTensor  # false for a record that could not be read or decoded

    nodes: Sequence[Node]
    fetched: int  # how many of `nodes` it takes to have the record,
    decoded: int  # to have decoded it,
    guarded: int  # and to be past all that a bad record can break
    mixing: Mixing | None

    fields: Symbols  # of the batch
    conditions: Sequence[SymbolicTensor]  # a row is a bad record unless all of these hold, `opened` among them
    fills: dict[str, float]  # what a field holds in a row that is not valid, if not zero

    size: tuple[int, int] | None  # the one that all images must have, if no step fixes it
    shapes: Shapes | None  # the sizes that batches take turns in, where fields have an open height and width
    reads_with_python: bool
    state: TraceState  # as the last step left it

    @property
    def wanted(self) -> list[SymbolicTensor]:
        """What `nodes` have to deliver."""
        return wanted_for(self.fields, self.conditions, self.mixing)

    @property
    def group_size(self) -> int:
        return self.mixing.group_size if self.mixing else 1

    @property
    def per_example(self) -> int:
        """How many of `nodes` run on each example apart. The rest run on the whole batch, one after another."""
        start = max((number + 1 for number, node in enumerate(self.nodes) if not _can_loop(node)), default=0)
        return start if are_small(self.nodes[start:]) else len(self.nodes)

    @property
    def row_bytes(self) -> int:
        """In the largest batch."""
        return sum(symbol.count(self.most_pixels) * symbol.dtype.size for symbol in self.fields.values())

    @property
    def most_pixels(self) -> int:
        return max(map(math.prod, self.shapes.sizes)) if self.shapes else 0

    def row_spec(self, field: str) -> tf.TensorSpec:
        return self.fields[field].spec


def wanted_for(fields: Symbols, conditions: Sequence[SymbolicTensor], mixing: Mixing | None) -> list[SymbolicTensor]:
    """What a row's nodes have to deliver for the batch to have these fields."""
    passes = mixing.passes if mixing else ()
    made = {symbol for each in passes for symbol in each.outputs}
    read = program.symbols_in([fields, [list(each.inputs) for each in passes], conditions])
    return [symbol for symbol in read if symbol not in made]


def _can_loop(node: Node) -> bool:
    symbols = *node.inputs, *node.outputs
    return (
        all(symbol.shape.is_fully_defined() and not symbol.shared for symbol in symbols)
        if node.sampler
        else not node.jit_blocker
    )


def are_small(nodes: Sequence[Node]) -> bool:
    """Whether to loop over the batch. A large image is better finished while it is still in the core's cache."""
    symbols = [symbol for node in nodes for symbol in (*node.inputs, *node.outputs) if not symbol.shared]
    if not all(symbol.shape.is_fully_defined() for symbol in symbols):
        return False
    return all(math.prod(symbol.shape[-3:]) <= native.SMALL_IMAGE for symbol in symbols)
