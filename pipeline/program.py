"""A straight-line program of traced TensorFlow functions, which can be cut, pruned and compiled in runs.

Each step is traced once, into a node. Nodes pass values through slots. How the slots make up examples,
views and deferred pictures is known only while tracing; running a program needs none of it.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import tensorflow as tf

# XLA drops assertions without a word.
_NEVER_COMPILED = {
    "Assert": "it holds an assertion",
    "PyFunc": "it calls Python",
    "EagerPyFunc": "it calls Python",
}


class Slot:
    """Stands for a tensor: one row's, unless it is `shared` by all rows."""

    def __init__(self, shape: Any, dtype: tf.DType, shared: bool = False) -> None:
        self.shape, self.dtype, self.shared = tf.TensorShape(shape), dtype, shared

    @property
    def spec(self) -> tf.TensorSpec:
        return tf.TensorSpec(self.shape, self.dtype)

    def zeros(self) -> tf.Tensor:
        return tf.zeros(
            [1 if side is None else side for side in self.shape] if self.shape.rank else [], self.dtype
        )


Values = dict[Slot, tf.Tensor]


@dataclasses.dataclass(frozen=True, eq=False)
class Node:
    name: str
    function: Callable[..., Sequence[tf.Tensor]]
    inputs: Sequence[Slot]
    outputs: Sequence[Slot]
    obstacle: str | None  # why XLA cannot compile it


def slots_in(tree: Any) -> list[Slot]:
    return list(dict.fromkeys(leaf for leaf in tf.nest.flatten(tree) if isinstance(leaf, Slot)))


def fill(tree: Any, values: Values) -> Any:
    return tf.nest.map_structure(lambda leaf: values[leaf] if isinstance(leaf, Slot) else leaf, tree)


def trace(name: str, function: Callable[..., Any], *arguments: Any) -> tuple[Node, Any]:
    """Traces a function of structures that hold slots. Gives its node, and its result in slots."""
    offered = slots_in(arguments)
    outputs: Values = {}
    results = []

    def flat(*tensors: tf.Tensor) -> list[tf.Tensor]:
        slot_of = {id(tensor): slot for tensor, slot in zip(tensors, offered, strict=True)}

        def to_slot(leaf: Any) -> Any:
            if tf.is_tensor(leaf) and id(leaf) not in slot_of:
                slot_of[id(leaf)] = Slot(leaf.shape, leaf.dtype)
                outputs[slot_of[id(leaf)]] = leaf
            return slot_of.get(id(leaf), leaf)

        result = function(*fill(arguments, dict(zip(offered, tensors, strict=True))))
        results.append(tf.nest.map_structure(to_slot, result))
        return list(outputs.values())

    traced = _concrete(flat, offered)
    used = [slot for slot, tensor in zip(offered, traced.inputs, strict=False) if tensor.consumers()]

    def call(*tensors: tf.Tensor) -> Sequence[tf.Tensor]:
        given = dict(zip(used, tensors, strict=True))
        return traced(*(given[slot] if slot in given else slot.zeros() for slot in offered))

    return Node(name, call, used, list(outputs), _obstacle(traced, used)), results[0]


def run(nodes: Iterable[Node], values: Values) -> Values:
    values = dict(values)
    for node in nodes:
        values.update(zip(node.outputs, node.function(*(values[slot] for slot in node.inputs)), strict=True))
    return values


def pruned(nodes: Sequence[Node], wanted: Iterable[Slot]) -> list[Node]:
    """Without the nodes whose results are never used. One that only asserts or calls Python stays."""
    needed, kept = set(wanted), []
    for node in reversed(nodes):
        if needed.intersection(node.outputs) or (
            not node.outputs and node.obstacle in _NEVER_COMPILED.values()
        ):
            needed.update(node.inputs)
            kept.append(node)
    return kept[::-1]


def needs(nodes: Sequence[Node], wanted: Iterable[Slot]) -> list[Slot]:
    """The slots that must be filled before `nodes` run, if `wanted` are to be filled after."""
    made = {slot for node in nodes for slot in node.outputs}
    read = itertools.chain(*(node.inputs for node in nodes), wanted)
    return list(dict.fromkeys(slot for slot in read if slot not in made))


def joined(nodes: Sequence[Node], wanted: Iterable[Slot], compiled: bool) -> Node:
    """One node that does the work of several."""
    inputs, wanted = needs(nodes, ()), set(wanted)
    outputs = [slot for node in nodes for slot in node.outputs if slot in wanted]

    def together(*tensors: tf.Tensor) -> list[tf.Tensor]:
        return fill(outputs, run(nodes, dict(zip(inputs, tensors, strict=True))))

    function = tf.function(together, jit_compile=True, autograph=False) if compiled else together
    obstacle = next((node.obstacle for node in nodes if node.obstacle), None)
    return Node(" + ".join(node.name for node in nodes), function, inputs, outputs, obstacle)


def probed(nodes: Sequence[Node]) -> list[Node]:
    """Marks the nodes that XLA refuses although their shapes are fixed. It would say so only at the first batch."""

    def compiles(some: Sequence[Node]) -> bool:
        whole: Any = joined(some, (slot for node in some for slot in node.outputs), compiled=True)
        try:
            whole.function.experimental_get_compiler_ir(*(slot.spec for slot in whole.inputs))(stage="hlo")
        except (ValueError, tf.errors.OpError):
            return False
        return True

    result: list[Node] = []
    for free, run_of in itertools.groupby(nodes, lambda node: node.obstacle is None):
        some = list(run_of)
        if free and not compiles(some):
            some = [
                n if compiles([n]) else dataclasses.replace(n, obstacle="XLA lacks one of its ops")
                for n in some
            ]
        result += some
    return result


def compiled_in_runs(nodes: Sequence[Node], wanted: Sequence[Slot]) -> list[Node]:
    """Joins each run of nodes that XLA can compile into one compiled node."""
    result: list[Node] = []
    done = 0
    for free, run_of in itertools.groupby(nodes, lambda node: node.obstacle is None):
        some = list(run_of)
        done += len(some)
        result += [joined(some, needs(nodes[done:], wanted), compiled=True)] if free else some
    return result


def over_rows(node: Node) -> Callable[[Values, int], Values]:
    """Applies a node to each row of a batch in one loop, compiled if the node can be."""

    # Only a loop gives a row the same bits at every batch size; vectorising does not.
    @tf.function(jit_compile=node.obstacle is None, autograph=False)
    def loop(rows: list[tf.Tensor], shared: list[tf.Tensor]) -> list[tf.Tensor]:
        def one(row: list[tf.Tensor]) -> list[tf.Tensor]:
            values = dict(zip([*row_slots, *shared_slots], [*row[1:], *shared], strict=True))
            return list(node.function(*fill(list(node.inputs), values)))

        return tf.map_fn(one, rows, fn_output_signature=[slot.spec for slot in node.outputs])

    def apply(values: Values, count: int) -> Values:
        rows = [tf.range(count), *fill(row_slots, values)]
        if count == 1:  # XLA would unroll a loop of one and fuse it differently, which changes low bits
            outputs = [
                twice[:1]
                for twice in loop([tf.concat([row, row], 0) for row in rows], fill(shared_slots, values))
            ]
        else:
            outputs = loop(rows, fill(shared_slots, values))
        return {**values, **dict(zip(node.outputs, outputs, strict=True))}

    row_slots = [slot for slot in node.inputs if not slot.shared]
    shared_slots = [slot for slot in node.inputs if slot.shared]
    return apply if node.outputs else lambda values, count: values


def _concrete(function: Callable[..., Any], inputs: Sequence[Slot]) -> Any:
    return tf.function(function, autograph=False).get_concrete_function(*(slot.spec for slot in inputs))


def _obstacle(traced: Any, inputs: Sequence[Slot]) -> str | None:
    if any(slot.dtype == tf.string for slot in inputs):
        return "it reads bytes or text"
    definition = traced.graph.as_graph_def(add_shapes=True)
    operations = [operation for operation in definition.node if operation.op != "Placeholder"]
    operations += [operation for function in definition.library.function for operation in function.node_def]
    for operation in operations:
        if operation.op in _NEVER_COMPILED:
            return _NEVER_COMPILED[operation.op]
    # XLA accepts some shapes that depend on values, and then computes wrong pixels or recompiles for each.
    shapes = [slot.shape for slot in inputs]
    shapes += [
        tf.TensorShape(shape)
        for operation in operations
        for shape in operation.attr["_output_shapes"].list.shape
    ]
    return None if all(shape.is_fully_defined() for shape in shapes) else "its shapes vary"
