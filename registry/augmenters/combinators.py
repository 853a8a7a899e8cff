"""Steps that run other steps at random: torchvision's RandomApply, RandomChoice and RandomOrder."""

import functools
from collections.abc import Sequence

import tensorflow as tf

from ginfeed.registry.core.catalog import augmenter
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.parameters import NonNegative, Probability, is_ever
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.kernels import edits
from ginfeed.registry.steps import editing
from ginfeed.registry.steps.context import Context
from ginfeed.registry.steps.step import Step


@augmenter("maybe", needs=None)
@editing.step
def maybe(
    example: Example, ctx: Context, *, steps: Sequence[Step], probability: Probability | Sequence[Probability] = 0.5
) -> Example:
    """Applies a list of steps with some probability, like torchvision's `RandomApply`.

    Args:
        steps: The steps, of which all run, in order, or none. They must not add or remove fields or views.
        probability: The chance that they run, from 0 to 1. A list has one for each view.
    """
    if isinstance(probability, Sequence):
        if ctx.view >= len(probability):
            raise ConfigError(f"it has {len(probability)} probabilities, and there are more views. Give one for each.")
        probability = probability[ctx.view]

    def applied() -> Example:
        return functools.reduce(lambda changed, step: step(changed, ctx), steps, example)

    return ctx.switch(tf.cast(ctx.bernoulli("apply", probability), tf.int32), [lambda: example, applied], example)


@augmenter("one_of", needs=None)
@editing.step
def one_of(
    example: Example, ctx: Context, *, steps: Sequence[Step], weights: Sequence[NonNegative] | None = None
) -> Example:
    """Applies one step chosen at random from a list, like torchvision's `RandomChoice`.

    Args:
        steps: The steps to choose from. They must not add or remove fields or views.
        weights: One relative weight for each step, at least 0; they need not add up to 1. None is equal weights.
    """
    weights = [1.0] * len(steps) if weights is None else weights
    if len(weights) != len(steps) or not is_ever(sum(weights) > 0):
        raise ConfigError("it needs at least one step, and as many weights as steps, not all of them zero.")
    cumulative = [sum(weights[: count + 1]) / sum(weights) for count in range(len(steps))]
    choice = tf.reduce_sum(tf.cast(ctx.uniform("choice") >= cumulative, tf.int32))
    return ctx.switch(choice, [functools.partial(step, example, ctx) for step in steps], example)


@augmenter("random_order", needs=None)
@editing.step
def random_order(example: Example, ctx: Context, *, steps: Sequence[Step]) -> Example:
    """Applies a list of steps in random order, like torchvision's `RandomOrder`.

    Gives float32.

    Args:
        steps: The steps, each of which runs once. They must keep the image's size.
    """
    if not steps:
        return example
    order = random_permutation(ctx, len(steps))

    def to_float(example: Example) -> Example:
        return ctx.map_images(example, edits.to_float)

    def apply_next(example: Example, _: Context, rank: tf.Tensor) -> Example:
        choice = tf.gather(order, rank)
        return to_float(ctx.switch(choice, [functools.partial(step, example, ctx) for step in steps], example))

    return ctx.repeat(len(steps), apply_next, to_float(example))


def random_permutation(ctx: Context, count: int) -> tf.Tensor:
    """The numbers below `count`, in the order of random sort keys. Adding the number breaks ties."""
    numbers = tf.range(count)
    keys = ctx.integer("order", 0, 2**31 // count - 1, [count]) * count + numbers
    ranks = tf.reduce_sum(tf.cast(keys[:, None] > keys, tf.int32), axis=1)
    order = tf.reduce_sum(tf.where(ranks == numbers[:, None], numbers, 0), axis=1)
    if tf.executing_eagerly():
        ctx.note("order", 0, [order.numpy().tolist()])
    return order
