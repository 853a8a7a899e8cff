"""`NumpyContext`, the `ctx` argument of a `numpy=True` step."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.geometry.transforms import Geometry
from ginfeed.registry.steps.context import Context
from ginfeed.registry.steps.numpy_fields import Arrays

Seed: TypeAlias = int | list[int]  # a list in a mixer


class NumpyContext:
    """Wraps a `Context` that runs eagerly, and returns NumPy values instead of tensors.

    With `is_probe`, the example is a made-up one from `probe_examples`, so `require` does nothing.
    """

    def __init__(self, ctx: Context, seeds: Mapping[str, Seed] | None = None, is_probe: bool = False) -> None:
        self.wrapped, self._is_probe = ctx, is_probe
        self.seeds = dict(seeds or {})  # those drawn so far; the graph draws them in advance, as eager ops are slow

    def __getattr__(self, name: str) -> Any:
        if name in ("switch", "repeat"):
            raise ConfigError(f"ctx.{name} is for TensorFlow code. With numpy=True, use Python's `if` and `for`.")
        if not callable(value := getattr(self.wrapped, name)):
            return self._convert(value)
        return lambda *arguments, **keywords: self._convert(value(*arguments, **keywords))

    def seed(self, name: str) -> Seed:
        """Draws a Python int below 2**31, which every library takes. In a mixer, a list with one for each row."""
        if name not in self.seeds:
            self.seeds[name] = self.wrapped.seed(name).numpy()[..., 0].tolist()
        return self.seeds[name]

    def size(self, example: Arrays) -> tuple[int, int]:
        return self._convert(self.wrapped.size(to_tensors(example)))

    def warp(self, example: Arrays, move: Geometry) -> Arrays:
        given = to_tensors(example)
        warped = self.wrapped.warp(given, move)
        return {name: example[name] if value is given[name] else value.numpy() for name, value in warped.items()}

    def require(self, condition: ArrayLike, message: str, *values: ArrayLike) -> None:
        if not self._is_probe and not np.all(condition):
            self.wrapped.require(tf.constant(False), message, *values)

    def _convert(self, value: object) -> Any:
        if isinstance(value, Context):
            return NumpyContext(value, is_probe=self._is_probe)
        return tf.nest.map_structure(to_numpy, value)


def to_numpy(value: object) -> object:
    """A tensor's value in NumPy, and anything else as it is."""
    return value.numpy() if isinstance(value, tf.Tensor | tf.Variable) else value


def to_tensors(example: Mapping[str, object]) -> Example:
    return {name: tf.convert_to_tensor(value) for name, value in example.items()}
