"""Moves the channels of images before their rows, as PyTorch wants them."""

import tensorflow as tf

from ginfeed.registry.kernels import native
from ginfeed.registry.kernels.dispatch import run_native


def channels_first(images: tf.Tensor) -> tf.Tensor:
    """From [..., H, W, C] to [..., C, H, W]. The dtype is one that a batch's images can have."""
    *leading, height, width, channels = range(images.shape.rank)
    order = [*leading, channels, height, width]
    count = images.shape[-3:].num_elements()
    if native.enabled() and (count is None or count > native.SMALL_IMAGE):
        return run_native("channels_first", images, shape=[images.shape[axis] for axis in order])
    return tf.transpose(images, order)
