"""Made-up examples with the traced shapes and dtypes, on which a `numpy=True` step is called to infer its output."""

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from ginfeed.registry.core.fields import PER_PIXEL, Kind
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.steps.context import Context
from ginfeed.registry.steps.numpy_fields import Arrays

# For images whose size varies. The last few tell a step that fixes the size from one that only bounds it.
SIZES = (
    (256, 320), (333, 250), (288, 288), (240, 427), (301, 263), (272, 352), (360, 270), (257, 259),
    (24, 40), (57, 33), (640, 1400), (1300, 700),
)  # fmt: skip


def example_like(example: Example, ctx: Context, number: int) -> Arrays:
    """Probe example `number`: plausible arrays for the tensors of `example`. There is one for each of `SIZES`."""
    generator = np.random.default_rng(number)
    shapes = {name: _shape(value.shape, ctx.kind(name), number) for name, value in example.items()}
    images = [shapes[name] for name in ctx.fields(example, "image", "mask") if len(shapes[name]) >= 3]
    height, width = images[0][-3:-1] if images else SIZES[number]

    def values(name: str, dtype: tf.DType) -> ArrayLike:
        kind, shape = ctx.kind(name), shapes[name]
        if kind == "image":
            pixels = generator.integers(0, 256, shape, np.uint8)
            return pixels if ctx.pixel_range == "0..255" else pixels / 255
        if kind == "boxes" and shape[-1:] == [4]:
            return np.array([width, height, 3 * width, 3 * height]) / 4
        if kind == "keypoints" and shape[-1:] == [3]:
            return np.array([width / 2, height / 2, 2])
        if kind == "label" and dtype.is_floating and shape:
            return np.arange(shape[-1]) == number % max(shape[-1], 1)
        if kind in ("label", "mask"):
            return generator.integers(0, ctx.num_classes if kind == "label" and ctx.knows_classes else 2, shape)
        return name != "boxes_crowd"

    def array(name: str, dtype: tf.DType) -> np.ndarray:
        if dtype == tf.string:
            return np.full(shapes[name], b"0", object)
        return np.broadcast_to(values(name, dtype), shapes[name]).astype(dtype.as_numpy_dtype)

    return {name: array(name, value.dtype) for name, value in example.items()}


def value_like(tensor: tf.Tensor, number: int) -> np.ndarray:
    """A probe value for a tensor that is not a field: a key, a position, a loop's iteration or a magnitude."""
    if tensor.dtype == tf.uint64:
        return np.random.default_rng(number).integers(0, 2**63, tuple(tensor.shape), np.uint64)
    return np.full(tuple(tensor.shape), number % 10, tensor.dtype.as_numpy_dtype)


def _shape(known: tf.TensorShape, kind: Kind, number: int) -> list[int]:
    """The static shape, with a guess for each unknown axis."""
    guesses = [2 + number % 3] * known.rank
    if kind in PER_PIXEL and known.rank >= 3:
        guesses[-3:] = [*SIZES[number], 3 if kind == "image" else 1]
    if kind == "per_box" and known.rank >= 3:  # instance masks
        guesses[-2:] = SIZES[number]
    return [guess if side is None else side for side, guess in zip(known, guesses, strict=True)]
