"""Turns the schedules among a step's arguments into their values at a row's step."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf

from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.parameters import Between
from ginfeed.registry.kernels.resample import ImageSize
from ginfeed.registry.steps.batch_shapes import Shapes
from ginfeed.registry.steps.bound_entry import BoundEntry
from ginfeed.registry.steps.context import Context, row_values_of, running_step, state_of


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Scheduled(BoundEntry):
    """A schedule in the place of a number, with what that parameter's annotation says of the number."""

    is_integer: bool = False
    limits: tuple[Between, ...] = ()

    def at(self, step: tf.Tensor) -> tf.Tensor:
        """float32 or, rounded, int32."""
        with self.blamed():
            value = tf.cast(self.entry.function(step, **self.arguments), tf.float64)
            if value.shape.rank:
                raise ConfigError(f"it must give one number, not {value.shape}.")
        return tf.cast(tf.round(value), tf.int32) if self.is_integer else tf.cast(value, tf.float32)

    @functools.cached_property
    def samples(self) -> Mapping[int, float]:
        """Its value at the steps that its own arguments name, and at steps far apart."""
        numbers = [key for x in self.arguments.values() for key in (x if isinstance(x, Mapping) else [x])]
        steps = sorted({0, *(16**power for power in range(10)), *(x for x in numbers if type(x) is int and x > 0)})
        with tf.init_scope():
            self.randomness_check.check_graph(lambda: self.at(tf.constant(0, tf.int64)), training=True)
        return {step: self.number_at(step) for step in steps}

    def number_at(self, step: int) -> float:
        with tf.init_scope():
            return self.at(tf.constant(step, tf.int64)).numpy().item()


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class BatchShape(Scheduled):
    """A schedule in the place of a size. All rows of a batch get the same height and width from it."""

    def shapes(self, training: bool) -> Shapes:
        with self.blamed():
            return self.entry.function(training, **self.arguments)

    def sides(self, ctx: Context) -> ImageSize:
        """The height and width of the row's batch: ints, if there is only one size."""
        shapes = self.shapes(ctx.training)
        if len(shapes.sizes) == 1:
            return shapes.sizes[0]
        sides = shapes.sides(tf.reshape(row_values_of(ctx).metadata.shape, [-1])[0])
        state_of(ctx).batch_sides.append(sides)
        return sides

    @functools.cached_property
    def samples(self) -> Mapping[int, float]:
        return {}

    def number_at(self, step: int) -> Any:
        return self.shapes(training=True).sizes[0]


def batch_shapes_in(value: object) -> Iterator[BatchShape]:
    """Those in the arguments of some steps, and of the steps in those."""
    if isinstance(value, BatchShape):
        yield value
    elif isinstance(value, BoundEntry):
        yield from batch_shapes_in(value.arguments)
    elif isinstance(value, list | tuple | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from batch_shapes_in(item)


def schedules_in(value: object) -> Iterator[Scheduled]:
    """Those in an argument, but not those of the steps in it."""
    if isinstance(value, Scheduled):
        yield value
    elif isinstance(value, list | tuple | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from schedules_in(item)


def current_values(step: BoundEntry, ctx: Context) -> dict[str, object]:
    """The step's arguments that hold schedules, with tensors in their place. Evaluation has those of step 0."""

    def current(name: str, value: object) -> object:
        if not isinstance(value, Scheduled):
            return value
        if isinstance(value, BatchShape):
            return value.sides(ctx)
        for at, sample in value.samples.items():
            for limits in value.limits:
                if float(f"{sample:.7g}") not in limits:
                    raise ConfigError(f"{name} must be {limits}, and {value!r} gives {sample:g} at step {at:,}.")
        number = value.at(tf.reshape(ctx.step, [-1])[0] if ctx.training else tf.constant(0, tf.int64))
        ctx.note(name, number)
        return number

    scheduled = {name: value for name, value in step.arguments.items() if any(schedules_in(value))}
    return {name: tf.nest.map_structure(functools.partial(current, name), value) for name, value in scheduled.items()}


def values_at(step: BoundEntry, number: int) -> dict[str, Any]:
    """All of a step's arguments, with plain numbers in place of schedules."""

    def plain(value: object) -> object:
        return value.number_at(number) if isinstance(value, Scheduled) else value

    given = {name: each.default for name, each in step.entry.parameters.items()} | dict(step.arguments)
    return {name: tf.nest.map_structure(plain, x) if any(schedules_in(x)) else x for name, x in given.items()}


def require_ordered(ctx: Context, **highest: str) -> None:
    """A `ConfigError` if a parameter is above another, as in `min_area='max_area'`, at any sample of the schedules."""
    step = running_step(ctx)
    assert step
    numbers = sorted({number for each in schedules_in(step.arguments) for number in each.samples})
    for number in numbers or [0]:
        values = values_at(step, number)
        for low, high in highest.items():
            if values[low] > values[high] + 1e-6:
                when = f" at step {number:,}" if numbers else ""
                raise ConfigError(
                    f"{low} must not be above {high}, and they are {values[low]:g} and {values[high]:g}{when}."
                )
