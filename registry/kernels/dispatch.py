"""Chooses between a kernel's native op and its TensorFlow version, and calls native ops."""

import tensorflow as tf

from ginfeed.registry.kernels import native


def is_native(image: tf.Tensor, *dtypes: tf.DType, channels: int | None = 3, has_slow_twin: bool = False) -> bool:
    """Whether to use a native op that takes [H, W, channels] images of these dtypes. `channels=None` takes any."""
    fits = image.dtype in dtypes and image.shape.rank == 3 and channels in (None, image.shape[2])
    return fits and native.suits(image, has_slow_twin)


def run_native(op: str, image: tf.Tensor, *arguments: object, shape: list[int | None] | None = None) -> tf.Tensor:
    """Runs a native op. Its result has the image's shape, unless `shape` is given."""
    result = getattr(native.ops(), native.OP_PREFIX.lower() + "_" + op)(image, *arguments)
    result.set_shape(image.shape if shape is None else shape)
    return result
