"""Refuses a step whose randomness does not come from `ctx`.

Random TensorFlow ops show in its graph. A draw in Python shows when a second call gives another result.
"""

import concurrent.futures
import contextlib
import hashlib
import inspect
import itertools
import numbers
import random
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from ginfeed.registry.core.errors import ConfigError

_Generator: TypeAlias = np.random.Generator | np.random.RandomState | random.Random

_RANDOM_OP = re.compile(
    r"(?!Stateless).*(Random|Rng|Multinomial|TruncatedNormal|SampleDistorted|CandidateSampler|ShuffleDataset).*"
    r"|Stateful(Uniform|StandardNormal).*"
)
_WRITING_OP = re.compile(r"Assign\w*VariableOp|ResourceScatter\w+|ResourceStridedSliceAssign")

# Two tosses of a coin agree half of the time, so a step is called this often if a generator may have been used.
_CALLS_IF_SUSPECT = 24
# The chance that another thread draws in each of this many rounds, and in no pause as long, is under one in 10**6.
_ROUNDS_TO_REFUSE = 10

_USE_CTX = "Draw from ctx, as in ctx.uniform('name'), or pass seed=ctx.seed('name') to a tf.random.stateless_* op."


class RandomnessCheck:
    """Checks a step's function for randomness from outside `ctx`: once for training, and once for evaluation."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._function, self._lock = function, threading.RLock()
        self._passed: set[bool] = set()  # the values of `training` that have been checked

    def check_graph(self, call: Callable[[], object], training: bool) -> None:
        """Checks a TensorFlow step. `call` applies it to tensors, and is traced into graphs that are thrown away."""
        if training not in self._passed and _is_nondeterministic(self._function, [lambda: _graph_digests(call)]):
            raise ConfigError(
                "it draws from NumPy or Python, or keeps state. Its code runs only while it is traced, so one value "
                f"would be frozen for all examples, and another in the next run. {_USE_CTX} For NumPy code, register "
                "the step with numpy=True."
            )
        self._passed.add(training)

    def check_numpy(self, calls: Sequence[Callable[[], object]], training: bool) -> None:
        """Checks a NumPy step, also on several threads. Each of `calls` applies it and returns something to compare."""
        with self._lock:
            if training in self._passed:
                return
            if _is_nondeterministic(self._function, calls):
                raise ConfigError(
                    "it uses a global or unseeded generator, or keeps state, so its batches would not repeat. Make a "
                    "generator in each call: np.random.default_rng(ctx.seed('name'))."
                )
            with concurrent.futures.ThreadPoolExecutor(4) as threads:
                threaded = list(threads.map(lambda call: call(), [*calls] * 4))
            if threaded != [call() for call in calls] * 4:
                raise ConfigError(
                    "it gives other results on several threads than on one. Calls must not share what they seed or "
                    "change, so make that in each call, or keep one for each thread in a threading.local()."
                )
            self._passed.add(training)


def _is_nondeterministic(function: Callable[..., object], calls: Sequence[Callable[[], object]]) -> bool:
    """Whether one of `calls` gives another result when it is repeated, or they use a shared generator."""
    generators = _generators_of(function)
    expected = [call() for call in calls]
    only_step_draws = True
    for rounds in itertools.count(1):
        started, states = time.perf_counter(), [_generator_states(generators)]
        with _detect_unseeded() as fresh_seeds:
            for call, result in zip(calls, expected, strict=True):
                if call() != result:
                    return True
                states.append(_generator_states(generators))
        has_drawn = len(set(states)) > 1
        if rounds == 1 and not has_drawn and not fresh_seeds:
            break
        # The trainer's threads may draw from the same generators, but they would also do so while we pause.
        if only_step_draws := only_step_draws and has_drawn:
            time.sleep(time.perf_counter() - started)
            only_step_draws = _generator_states(generators) == states[-1]
        if only_step_draws and rounds == _ROUNDS_TO_REFUSE:
            return True
        if not only_step_draws and rounds * len(calls) >= _CALLS_IF_SUSPECT:
            break
    return False


def _graph_digests(call: Callable[[], object]) -> list[bytes]:
    """Hashes of what the graph of `call` computes, without names, which differ from trace to trace.

    It raises if the graph has a stateful random op or writes a variable.
    """

    def with_constants() -> None:
        for leaf in tf.nest.flatten(call()):
            if isinstance(leaf, numbers.Real | np.generic | np.ndarray):
                tf.constant(leaf)

    graph = tf.function(with_constants, autograph=False).get_concrete_function().graph.as_graph_def()
    bodies = [graph.node, *(inner.node_def for inner in graph.library.function)]
    types = {operation.op for body in bodies for operation in body}
    name = min(filter(_RANDOM_OP.fullmatch, types), default=None)
    if name:
        raise ConfigError(
            f"it uses TensorFlow's own random state (the op {name}), so its batches would not repeat. {_USE_CTX}"
        )
    if any(map(_WRITING_OP.fullmatch, types)):
        raise ConfigError(
            f"it changes a variable, as a Keras random layer does, so its batches would not repeat. {_USE_CTX}"
        )
    return sorted(hashlib.sha256(b"".join(map(_op_signature, body))).digest() for body in bodies)


def _op_signature(operation: tf.compat.v1.NodeDef) -> bytes:
    """An op's type and its attributes, except those that may hold a name."""

    def is_compared(value: tf.compat.v1.AttrValue) -> bool:
        is_text = value.HasField("s") or value.list.s or value.tensor.dtype == tf.string.as_datatype_enum
        return not (is_text or value.HasField("func") or value.list.func)

    values = [
        value for name, value in sorted(operation.attr.items()) if not name.startswith("_") and is_compared(value)
    ]
    kind = re.sub(r"_\d+$", "", operation.op)  # a call may have its function's numbered name
    return b"".join([kind.encode(), *(value.SerializeToString(deterministic=True) for value in values)])


def _generators_of(function: Callable[..., object]) -> list[_Generator]:
    """The random generators in a function's module, closure and keyword defaults."""
    function = inspect.unwrap(function)
    if not inspect.isfunction(function):
        return []
    held = [*function.__globals__.values(), *(function.__kwdefaults__ or {}).values()]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # not assigned yet
            held.append(cell.cell_contents)
    return [each for each in held if type(each) in (np.random.Generator, np.random.RandomState, random.Random)]


def _generator_states(generators: Sequence[_Generator]) -> tuple[object, ...]:
    """The states of these generators and of the global ones, in a hashable form."""

    states: list[object] = [random.getstate(), np.random.get_state(legacy=False)]
    for generator in generators:
        if isinstance(generator, random.Random):
            states.append(generator.getstate())
        elif isinstance(generator, np.random.RandomState):
            states.append(generator.get_state(legacy=False))
        else:
            states.append(generator.bit_generator.state)
    leaves = [leaf for state in states for leaf in (tf.nest.flatten(state) if isinstance(state, dict) else [state])]
    return tuple(leaf.tobytes() if isinstance(leaf, np.ndarray) else leaf for leaf in leaves)


@contextlib.contextmanager
def _detect_unseeded() -> Iterator[list[str]]:
    """Yields a list that gets an item whenever this thread makes a generator without a seed."""
    events: list[str] = []
    from_system, seeding = random.SystemRandom.getrandbits.__code__, random.Random.seed.__code__

    def on_event(frame: FrameType, event: str, _: object) -> None:
        if frame.f_code is from_system or (frame.f_code is seeding and frame.f_locals["a"] is None):
            events.append(event)

    if sys.getprofile() is not None:  # a running profiler could not be restored afterwards
        yield events
        return
    sys.setprofile(on_event)
    try:
        yield events
    finally:
        sys.setprofile(None)
