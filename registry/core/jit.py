"""Has XLA compile a function once in a process, however many pipelines trace it.

TensorFlow knows a compiled function by its name, which is new at each trace, and never frees one.
"""

import collections
import hashlib
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.python.types.core import ConcreteFunction

Result = TypeVar("Result")

_MOST_KEPT = 64

_kept: collections.OrderedDict[bytes, ConcreteFunction] = collections.OrderedDict()
_lock = threading.Lock()


def compiled(function: Callable[..., list[tf.Tensor]], specs: Sequence[tf.TensorSpec]) -> ConcreteFunction:
    """The function, traced for XLA, or an earlier one with the same graph."""
    with tf.init_scope(), tf.device("CPU"):
        traced = tf.function(function, jit_compile=True, autograph=False).get_concrete_function(*specs)
    return traced if traced.captured_inputs else _first_like(traced)  # a split's tables are not ours to keep


def call(function: Callable[[], Result]) -> Result:
    """Calls a closure, compiled, from a graph that XLA cannot take whole. Outside of a graph it is not compiled."""
    if tf.executing_eagerly():
        return function()
    traced = tf.function(function, jit_compile=True, autograph=False).get_concrete_function()
    results = _first_like(traced)._call_flat([], traced.captured_inputs)
    return tf.nest.pack_sequence_as(traced.structured_outputs, tf.nest.flatten(results))


def _first_like(traced: ConcreteFunction) -> ConcreteFunction:
    graph = traced.graph.as_graph_def()
    library = {each.signature.name: each for each in graph.library.function}
    key = _digest(graph.node, [tensor.name for tensor in (*traced.inputs, *traced.outputs)], library, {})
    with _lock:
        _kept[key] = traced = _kept.pop(key, traced)
        if len(_kept) > _MOST_KEPT:
            _kept.popitem(last=False)
    return traced


def _digest(
    nodes: Sequence[NodeDef], ends: Sequence[object], library: Mapping[str, FunctionDef], known: dict[str, str]
) -> bytes:
    """A hash of a graph, in which each function that it calls stands as its own hash. It changes `nodes`."""

    def digest_of(name: str) -> str:
        if name not in known:
            called = library[name]
            results = [called.ret[result.name] for result in called.signature.output_arg]
            used = {*results, *(each for node in called.node_def for each in node.input)}
            # The name of an argument that is not used differs at each trace.
            arguments = [(each.name if each.name in used else "", each.type) for each in called.signature.input_arg]
            known[name] = _digest(called.node_def, [*arguments, *results], library, known).hex()
        return known[name]

    digest = hashlib.sha256(repr(ends).encode())
    for node in nodes:
        for attribute in node.attr.values():
            for function in (attribute.func, *attribute.list.func):
                if function.name in library:
                    function.name = digest_of(function.name)
        digest.update(node.SerializeToString(deterministic=True))
    return digest.digest()
