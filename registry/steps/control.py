"""The branches and loops behind `ctx.switch` and `ctx.repeat`. Unchanged fields bypass them, so they still compile.

`Conditions` is the list to which `ctx.require` appends. A tensor that is added inside a branch or loop cannot be used
outside it, so it is returned as one more output.
"""

import functools
from collections.abc import Callable, Sequence

import tensorflow as tf

from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.tensor_types import Example, IntLike

_CONDITION = "valid"  # the branch output that carries its conditions; no field can have this name


class Conditions(list[tf.Tensor]):
    """What a row must meet to be valid. It can hold only tensors of `graph`, the one that is being traced."""

    def __init__(self) -> None:
        self.graph = tf.compat.v1.get_default_graph()


def switch(
    choice: IntLike, branches: Sequence[Callable[[], Example]], example: Example, conditions: Conditions
) -> Example:
    """Runs `branches[choice]()`. A field whose dtype differs between the branches becomes float32."""
    if tf.executing_eagerly():
        return branches[int(choice)]()

    def changed_fields(branch: Callable[[], Example]) -> Example:
        result, added = collect_conditions(branch, conditions)
        require_same_fields(result, example)
        changed = {name: value for name, value in result.items() if value is not example[name]}
        return {**changed, _CONDITION: tf.reduce_all(added)} if added else changed

    traced = [
        tf.function(functools.partial(changed_fields, b), autograph=False).get_concrete_function() for b in branches
    ]
    unchanged = {**example, _CONDITION: tf.constant(True)}
    outcomes = [{**unchanged, **function.structured_outputs} for function in traced]
    dtypes = {}
    for name in sorted({name for function in traced for name in function.structured_outputs}):
        found = {outcome[name].dtype for outcome in outcomes}
        dtypes[name] = found.pop() if len(found) == 1 else tf.float32

    def run(function: Callable[[], Example]) -> Example:
        result = {**unchanged, **function()}
        return {name: tf.cast(result[name], dtype) for name, dtype in dtypes.items()}

    if not dtypes:
        return example
    result = tf.switch_case(tf.cast(choice, tf.int32), [functools.partial(run, function) for function in traced])
    conditions += [result.pop(_CONDITION)] if _CONDITION in result else []
    return {**example, **result}


def repeat(
    count: IntLike,
    iteration: Callable[[Example, tf.Tensor], Example],
    example: Example,
    loop_fields: Sequence[str],
    conditions: Conditions,
) -> Example:
    """Applies `iteration(example, number)` `count` times. It may change only `loop_fields`."""
    has_conditions = False

    def body(number: tf.Tensor, carried: Example, holds: tf.Tensor) -> tuple[tf.Tensor, Example, tf.Tensor]:
        nonlocal has_conditions
        result, added = collect_conditions(lambda: iteration({**example, **carried}, number), conditions)
        if others := [name for name in result if name not in carried and result[name] is not example.get(name)]:
            raise ConfigError(f"a repeated step may change only {', '.join(carried)}, not {', '.join(others)}.")
        has_conditions = bool(added)
        carried = {name: tf.ensure_shape(result[name], carried[name].shape) for name in carried}
        return number + 1, carried, functools.reduce(tf.logical_and, added, holds)

    start = tf.constant(0), {name: example[name] for name in loop_fields}, tf.constant(True)
    is_once = isinstance(count, int) and count == 1
    _, result, holds = body(*start) if is_once else tf.while_loop(lambda number, *_: number < count, body, start)
    conditions += [holds] if has_conditions else []
    return {**example, **result}


def require_same_fields(result: object, example: Example) -> None:
    if not isinstance(result, dict) or result.keys() != example.keys():
        raise ConfigError("a step that runs only sometimes cannot add or remove fields or views.")


def collect_conditions(function: Callable[[], Example], conditions: Conditions) -> tuple[Example, list[tf.Tensor]]:
    """The function's result, and the conditions that it added, which are taken out of `conditions`."""
    before, outer = len(conditions), conditions.graph
    conditions.graph = tf.compat.v1.get_default_graph()
    result, added = function(), conditions[before:]
    conditions.graph = outer
    del conditions[before:]
    return result, added
