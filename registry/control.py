"""Branches and loops over whole examples. Fields that nothing changes go around them, so they still compile."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from ginfeed.registry.errors import ConfigError
from ginfeed.registry.fields import Example


def switch(choice: tf.Tensor, branches: Sequence[Callable[[], Example]], example: Example) -> Example:
    if tf.executing_eagerly():
        return branches[int(choice)]()

    def changes(branch: Callable[[], Example]) -> Example:
        result = branch()
        if not isinstance(result, dict) or result.keys() != example.keys():
            raise ConfigError("a step that runs only sometimes cannot add or remove fields or views.")
        return {name: value for name, value in result.items() if value is not example[name]}

    traced = [tf.function(lambda b=b: changes(b), autograph=False).get_concrete_function() for b in branches]
    outcomes = [{**example, **function.structured_outputs} for function in traced]
    dtypes = {}
    for name in sorted({name for function in traced for name in function.structured_outputs}):
        found = {outcome[name].dtype for outcome in outcomes}
        dtypes[name] = found.pop() if len(found) == 1 else tf.float32

    def run(function: Callable[[], Example]) -> Example:
        result = {**example, **function()}
        return {name: tf.cast(result[name], dtype) for name, dtype in dtypes.items()}

    if not dtypes:
        return example
    return {**example, **tf.switch_case(tf.cast(choice, tf.int32), [lambda f=f: run(f) for f in traced])}


def repeat(
    count: Any, turn: Callable[[Example, tf.Tensor], Example], example: Example, changing: Sequence[str]
) -> Example:
    def body(number: tf.Tensor, carried: Example) -> tuple[tf.Tensor, Example]:
        result = turn({**example, **carried}, number)
        if others := [name for name in result if name not in carried and result[name] is not example.get(name)]:
            raise ConfigError(f"a repeated step may change only {', '.join(carried)}, not {', '.join(others)}.")
        return number + 1, {name: tf.ensure_shape(result[name], carried[name].shape) for name in carried}

    start = tf.constant(0), {name: example[name] for name in changing}
    if isinstance(count, int) and count == 1:
        return {**example, **body(*start)[1]}
    return {**example, **tf.while_loop(lambda number, _: number < count, body, start)[1]}
