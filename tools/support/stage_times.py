"""Runs the stages of a stream one by one, on real rows, to see what each costs."""

import dataclasses
import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np
import tensorflow as tf

from ginfeed.compiler.program import Node, SymbolicTensor, Values
from ginfeed.registry.core import faults
from ginfeed.runtime.split_loader import SplitLoader
from ginfeed.runtime.stream import Stream

Key = TypeVar("Key")

_MAX_ROWS = 256
_MAX_SINGLE_ROWS = 48  # for the stages that run on one row at a time
_ROUNDS = 5


@dataclasses.dataclass(frozen=True)
class StageTime:
    """Some of a plan's nodes that run together, and what they cost."""

    nodes: Sequence[Node]  # none for the first stage, which finds the examples of a batch
    microseconds: float  # of CPU time, for one example


def measure(loader: SplitLoader) -> Iterator[StageTime]:
    """Times each stage. It leaves out what passing rows between stages costs, and copying them into a batch."""
    stages, config = loader.stages, loader.config
    plan, shared = stages.plan, loader.input_reader({})()
    stream = Stream(
        config, loader.selection, training=loader.training, stages=stages, own=range(min(config.batch_size, _MAX_ROWS))
    )
    step, first = SymbolicTensor([], tf.int64), tf.constant(0, tf.int64)
    seconds, values = _time_per_batch(lambda given: stream.read(stream.locate(given[step])), {step: first})
    count, shared = len(values[plan.opened]), shared | stream.shape_of(stream.locate(first))
    yield StageTime((), seconds / count * 1e6)

    if stages.early:
        seconds, drawn = _time_per_batch(lambda given: stages.draw(given, count), values | shared)
        values |= drawn
        yield StageTime(stages.early, seconds / count * 1e6)
    if stages.runner:
        rows = [{**shared, **{s: x[n] for s, x in values.items()}} for n in range(min(count, _MAX_SINGLE_ROWS))]
        for node in stages.runner.nodes:
            microseconds, rows = _time_per_row(node, rows)
            if not rows:
                return
            yield StageTime(node.parts or [node], microseconds)
        repeated = list(itertools.islice(itertools.cycle(rows), count))
        symbols = [*values, *stages.runner.outputs]
        values = {symbol: tf.stack([row[symbol] for row in repeated]) for symbol in symbols}

    values, valid = {**values, **shared}, tf.ones(count, tf.bool)
    if stages.looped:
        seconds, values = _time_per_batch(lambda given: stages.loop(given, count, first), values)
        yield StageTime(stages.looped, seconds / count * 1e6)
    if mixing := plan.mixing:
        seconds, _ = _time_per_batch(lambda given: stream.mix(mixing, given, valid, first)[0], values)
        yield StageTime(mixing.nodes, seconds / count * 1e6)


def _time_per_row(node: Node, rows: Sequence[Values]) -> tuple[float, list[Values]]:
    """A node's mean microseconds a row, less the cost of an empty call, and its results for the rows that pass."""
    specs = [symbol.spec for symbol in node.inputs]
    graph, empty = (
        tf.function(function, autograph=False).get_concrete_function(*specs)
        for function in (
            lambda *inputs: list(node.function(*inputs)),
            lambda *inputs: [tf.zeros([])] * len(node.outputs),
        )
    )
    kept, costs = [], []
    for row in rows:
        inputs = [row[symbol] for symbol in node.inputs]
        try:
            kept.append({**row, **dict(zip(node.outputs, graph(*inputs), strict=True))})
        except faults.FAILURES:
            continue
        costs.append(_min_seconds(graph, inputs, 2) - _min_seconds(empty, inputs, 2))
    return max(float(np.mean(costs or 0)), 0) * 1e6, kept


def _time_per_batch(
    function: Callable[[Values], Mapping[Key, tf.Tensor]], values: Values
) -> tuple[float, dict[Key, tf.Tensor]]:
    """The CPU seconds that `function` takes as a graph, and its result."""
    keys: list[Key] = []

    def flat(*tensors: tf.Tensor) -> list[tf.Tensor]:
        result = function(dict(zip(values, tensors, strict=True)))
        keys[:] = result
        return list(result.values())

    inputs = list(values.values())
    graph = tf.function(flat, autograph=False).get_concrete_function(*inputs)
    results = dict(zip(keys, graph(*inputs), strict=True))
    return _min_seconds(graph, inputs, _ROUNDS), results


def _min_seconds(graph: Callable[..., object], inputs: Sequence[tf.Tensor], rounds: int) -> float:
    def once() -> float:
        began = time.process_time()
        graph(*inputs)
        return time.process_time() - began

    return min(once() for _ in range(rounds))
