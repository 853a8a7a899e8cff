"""A straight-line program of traced TensorFlow functions, which can be cut, pruned and joined.

Each step is traced once, into a node. Nodes pass values through symbolic tensors. How those make up examples,
views and lazy images is known only while tracing; running a program needs none of it.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from ginfeed.registry.geometry.sampling import Sampler
from ginfeed.registry.kernels import native

NATIVE = "it runs native kernels"

# XLA drops assertions without a word.
_CALLS_PYTHON = "it calls Python"
_NEVER_COMPILED = {"Assert": "it holds an assertion"}
_NEVER_COMPILED |= dict.fromkeys(["PyFunc", "PyFuncStateless", "EagerPyFunc"], _CALLS_PYTHON)

# Ops that XLA always compiles, and for each the first of the inputs that decide a shape, which must be constants.
_BASIC_OPS: dict[str, int | None] = {"Range": 0, "Fill": 0, "ConcatV2": -1, "GatherV2": 2}
_BASIC_OPS |= dict.fromkeys("All Any Max Min Sum ExpandDims Reshape StridedSlice".split(), 1)
_BASIC_OPS |= dict.fromkeys(
    "Const Placeholder Identity Cast Pack Unpack SelectV2 StatelessWhile AddV2 Sub Mul RealDiv FloorDiv FloorMod Sqrt "
    "Ceil Floor Round ClipByValue Maximum Minimum BitwiseXor RightShift Equal NotEqual Greater GreaterEqual Less "
    "LessEqual EnsureShape LogicalAnd LogicalNot LogicalOr".split()
)


class SymbolicTensor:
    """Stands for a tensor: one row's, unless it is `shared` by all rows."""

    def __init__(self, shape: tf.TensorShape | Sequence[int | None], dtype: tf.DType, shared: bool = False) -> None:
        self.shape, self.dtype, self.shared = tf.TensorShape(shape), dtype, shared

    @property
    def spec(self) -> tf.TensorSpec:
        return tf.TensorSpec(self.shape, self.dtype)

    def zeros(self) -> tf.Tensor:
        return tf.zeros([1 if side is None else side for side in self.shape] if self.shape.rank else [], self.dtype)

    def sides(self, values: "Values") -> list[int | tf.Tensor]:
        """Its shape in a batch. Where two sides are open, they are the height and width of `BATCH_SHAPE`."""
        if self.shape.is_fully_defined():
            return self.shape.as_list()
        open_sides = iter(tf.unstack(values[BATCH_SHAPE]))
        return [next(open_sides) if side is None else side for side in self.shape]

    def count(self, pixels: int) -> int:
        """How many values it holds in a batch whose shape has so many pixels."""
        known = math.prod(side for side in self.shape if side is not None)
        return known if self.shape.is_fully_defined() else known * pixels


Values = dict[SymbolicTensor, tf.Tensor]

# Where batches differ in shape: the height and width of this one, and the most pixels that any has.
BATCH_SHAPE = SymbolicTensor([2], tf.int32, shared=True)
MOST_PIXELS = SymbolicTensor([], tf.int64, shared=True)


class Loop(NamedTuple):
    """Nodes that run once for each frame of a clip."""

    nodes: Sequence["Node"]
    counter: SymbolicTensor
    length: int
    outputs: Sequence[SymbolicTensor]  # of one frame
    conditions: Sequence[SymbolicTensor]
    compiled: Sequence["Node"] = ()  # the same nodes, as they run


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Node:
    """One traced function of a program, and what XLA can do with it."""

    name: str
    function: Callable[..., Sequence[tf.Tensor]]
    inputs: Sequence[SymbolicTensor]
    outputs: Sequence[SymbolicTensor]
    jit_blocker: str | None  # why XLA cannot compile it
    operations: frozenset[str] = frozenset()  # the types of its ops
    parts: Sequence["Node"] = ()  # if it joins several
    is_basic: bool = False  # whether XLA surely compiles it, once for all values of its inputs
    sampler: Sampler | None = None  # if `function` is its `render`
    loop: Loop | None = None  # if `function` runs that

    @property
    def calls_python(self) -> bool:
        return any(_NEVER_COMPILED.get(operation) == _CALLS_PYTHON for operation in self.operations)


def symbols_in(tree: object) -> list[SymbolicTensor]:
    return list(dict.fromkeys(leaf for leaf in tf.nest.flatten(tree) if isinstance(leaf, SymbolicTensor)))


def fill(tree: Any, values: Values) -> Any:
    return tf.nest.map_structure(lambda leaf: values[leaf] if isinstance(leaf, SymbolicTensor) else leaf, tree)


def trace(name: str, function: Callable[..., Any], *arguments: object) -> tuple[Node, Any]:
    """Traces a function of structures that hold symbolic tensors. Gives its node, and its symbolic result."""
    offered = symbols_in(arguments)
    outputs: Values = {}
    results = []

    def flat(*tensors: tf.Tensor) -> list[tf.Tensor]:
        symbol_of = {id(tensor): symbol for tensor, symbol in zip(tensors, offered, strict=True)}

        def to_symbol(leaf: Any) -> object:
            if tf.is_tensor(leaf) and id(leaf) not in symbol_of:
                symbol_of[id(leaf)] = SymbolicTensor(leaf.shape, leaf.dtype)
                outputs[symbol_of[id(leaf)]] = leaf
            return symbol_of.get(id(leaf), leaf)

        result = function(*fill(arguments, dict(zip(offered, tensors, strict=True))))
        results.append(tf.nest.map_structure(to_symbol, result))
        return list(outputs.values())

    traced = _concrete(flat, offered)
    used = [symbol for symbol, tensor in zip(offered, traced.inputs, strict=False) if tensor.consumers()]

    def call(*tensors: tf.Tensor) -> Sequence[tf.Tensor]:
        given = dict(zip(used, tensors, strict=True))
        return traced(*(given[symbol] if symbol in given else symbol.zeros() for symbol in offered))

    definition = traced.graph.as_graph_def(add_shapes=True)
    operations = [operation for operation in definition.node if operation.op != "Placeholder"]
    operations += [operation for inner in definition.library.function for operation in inner.node_def]
    types = frozenset(operation.op for operation in operations)
    is_basic = all(map(_is_basic, [definition.node, *(inner.node_def for inner in definition.library.function)]))
    jit_blocker = _jit_blocker(operations, used, list(outputs))
    node = Node(
        name=name,
        function=call,
        inputs=used,
        outputs=list(outputs),
        jit_blocker=jit_blocker,
        operations=types,
        is_basic=is_basic,
    )
    return node, results[0]


def run(nodes: Iterable[Node], values: Values) -> Values:
    values = dict(values)
    for node in nodes:
        values.update(zip(node.outputs, node.function(*(values[symbol] for symbol in node.inputs)), strict=True))
    return values


def pruned(nodes: Sequence[Node], wanted: Iterable[SymbolicTensor]) -> list[Node]:
    """Without the nodes whose results are never used. One that only asserts or calls Python stays."""
    needed, kept = set(wanted), []
    for node in reversed(nodes):
        if needed.intersection(node.outputs) or (not node.outputs and node.operations & _NEVER_COMPILED.keys()):
            needed.update(node.inputs)
            kept.append(node)
    return kept[::-1]


def needs(nodes: Sequence[Node], wanted: Iterable[SymbolicTensor]) -> list[SymbolicTensor]:
    """The tensors that need values before `nodes` run, if `wanted` are to have values after."""
    made = {symbol for node in nodes for symbol in node.outputs}
    read = itertools.chain(*(node.inputs for node in nodes), wanted)
    return list(dict.fromkeys(symbol for symbol in read if symbol not in made))


def runs(
    nodes: Sequence[Node], wanted: Sequence[SymbolicTensor], test: Callable[[Node], bool]
) -> Iterator[tuple[bool, list[Node], list[SymbolicTensor]]]:
    """Each run of nodes with the same result of `test`: that result, the nodes, and what is needed after them."""
    done = 0
    for result, run_of in itertools.groupby(nodes, test):
        done += len(run := list(run_of))
        yield result, run, needs(nodes[done:], wanted)


def joined(nodes: Sequence[Node], wanted: Iterable[SymbolicTensor]) -> Node:
    """One node that does the work of several."""
    inputs, wanted = needs(nodes, ()), set(wanted)
    outputs = [symbol for node in nodes for symbol in node.outputs if symbol in wanted]

    def together(*tensors: tf.Tensor) -> list[tf.Tensor]:
        return fill(outputs, run(nodes, dict(zip(inputs, tensors, strict=True))))

    jit_blocker = next((node.jit_blocker for node in nodes if node.jit_blocker), None)
    name, is_basic = " + ".join(node.name for node in nodes), all(node.is_basic for node in nodes)
    return Node(
        name=name,
        function=together,
        inputs=inputs,
        outputs=outputs,
        jit_blocker=jit_blocker,
        parts=nodes,
        is_basic=is_basic,
    )


def _concrete(
    function: Callable[..., list[tf.Tensor]], inputs: Sequence[SymbolicTensor]
) -> tf.types.experimental.ConcreteFunction:
    return tf.function(function, autograph=False).get_concrete_function(*(symbol.spec for symbol in inputs))


def _is_basic(graph: Sequence[NodeDef]) -> bool:
    constants = {operation.name for operation in graph if operation.op in ("Const", "Range")}  # a basic Range is one

    def is_basic(operation: NodeDef) -> bool:
        first = _BASIC_OPS.get(operation.op)
        return first is None or all(name.partition(":")[0] in constants for name in operation.input[first:])

    return all(operation.op in _BASIC_OPS and is_basic(operation) for operation in graph)


def _jit_blocker(
    operations: Sequence[NodeDef], inputs: Sequence[SymbolicTensor], outputs: Sequence[SymbolicTensor]
) -> str | None:
    if any(symbol.dtype == tf.string for symbol in (*inputs, *outputs)):
        return "it reads bytes or text"
    for operation in operations:
        if operation.op in _NEVER_COMPILED:
            return _NEVER_COMPILED[operation.op]
    if any(operation.op.startswith(native.OP_PREFIX) for operation in operations):
        return NATIVE
    # XLA accepts some shapes that depend on values, and then computes wrong pixels or recompiles for each.
    shapes = [symbol.shape for symbol in inputs]
    shapes += [
        tf.TensorShape(shape) for operation in operations for shape in operation.attr["_output_shapes"].list.shape
    ]
    return None if all(shape.is_fully_defined() for shape in shapes) else "its shapes vary"
