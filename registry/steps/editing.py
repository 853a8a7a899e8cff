"""Editing steps: built-ins that only add to tables of edits (`kernels/edits.py`), and so compile into a few numbers.

The engine gives such a step a `Draft` for each image and mask. Its branches then all run, and one's table is picked.
Called in any other way, as from a plugin, the same step gets pixels.
"""

import functools
from collections.abc import Callable, Sequence
from typing import TypeVar

import tensorflow as tf

from ginfeed.registry.core.tensor_types import Example, IntLike
from ginfeed.registry.kernels import edits
from ginfeed.registry.kernels.edits import Draft
from ginfeed.registry.steps import control
from ginfeed.registry.steps.bound_entry import BoundEntry
from ginfeed.registry.steps.control import Conditions

Function = TypeVar("Function", bound=Callable[..., object])

_FUNCTIONS: set[Callable[..., object]] = set()


def step(function: Function) -> Function:
    """Marks a step that uses pixels only through `ctx.warp` with an `Affine`, and kernels that take a `Draft`."""
    _FUNCTIONS.add(function)
    return function


def only_edits(bound: BoundEntry) -> bool:
    """Whether a step is marked, and all in its arguments. A scheduled count would leave a table's length open."""
    if bound.entry.family == "schedule":
        return not getattr(bound, "is_integer", False)
    inner = [value for value in tf.nest.flatten(list(bound.arguments.values())) if isinstance(value, BoundEntry)]
    return bound.entry.function in _FUNCTIONS and all(map(only_edits, inner))


def has_drafts(example: Example) -> bool:
    return any(isinstance(value, Draft) for value in example.values())


def switch(
    choice: IntLike, branches: Sequence[Callable[[], Example]], example: Example, conditions: Conditions
) -> Example:
    """`control.switch`, for an example with drafts."""
    results = []
    for number, branch in enumerate(branches):
        result, added = control.collect_conditions(branch, conditions)
        control.require_same_fields(result, example)
        conditions += [tf.not_equal(choice, number) | condition for condition in added]
        results.append(result)

    def picked(values: list[tf.Tensor | Draft]) -> tf.Tensor | Draft:
        if all(value is values[0] for value in values):
            return values[0]
        if len({value.dtype for value in values}) > 1:
            values = [edits.to_float(value) for value in values]
        return edits.chosen(choice, values) if isinstance(values[0], Draft) else tf.gather(tf.stack(values), choice)

    return {name: picked([result[name] for result in results]) for name in example}


def repeat(
    count: int,
    iteration: Callable[[Example, tf.Tensor], Example],
    example: Example,
    loop_fields: Sequence[str],
    conditions: Conditions,
) -> Example:
    """`control.repeat`, for an example with drafts. Each iteration gives one row of each draft's table."""
    if count == 1:
        return iteration(example, tf.constant(0))
    blanks = {name: value.blank() for name, value in example.items() if isinstance(value, Draft)}
    others = {name: example[name] for name in loop_fields if name not in blanks}
    has_conditions = False

    def once(number: tf.Tensor, carried: Example) -> tuple[Example, Example, tf.Tensor]:
        nonlocal has_conditions
        result, added = control.collect_conditions(lambda: iteration(example | blanks | carried, number), conditions)
        has_conditions = bool(added)
        tables = {name: result[name].table for name in blanks if result[name].table is not None}
        changed = {name: result[name] for name in carried if result[name] is not carried[name]}
        return tables, changed, functools.reduce(tf.logical_and, added, tf.constant(True))

    traced = tf.function(once, autograph=False).get_concrete_function(tf.TensorSpec([], tf.int32), others)
    rows, changed, _ = traced.structured_outputs

    def body(number: tf.Tensor, tables: Example, carried: Example, holds: tf.Tensor) -> tuple[object, ...]:
        own, carried, is_valid = traced(number, others | carried)
        is_own = tf.range(count)[:, None] == number
        return number + 1, {name: tf.where(is_own, own[name], tables[name]) for name in own}, carried, holds & is_valid

    empty = {name: tf.zeros([count, *row.shape]) for name, row in rows.items()}
    start = tf.constant(0), empty, {name: others[name] for name in changed}, tf.constant(True)
    _, tables, carried, holds = tf.while_loop(lambda number, *_: number < count, body, start)
    if has_conditions:
        conditions.append(holds)
    drafts = {name: example[name].then(tf.reshape(table, [-1]), example[name].dtype) for name, table in tables.items()}
    return example | carried | drafts
