"""Blurs of uint8 or float32 [H, W, C]. A kernel is symmetric, and has a weight for each distance from its centre."""

import numpy as np
import tensorflow as tf

from ginfeed.registry.core.tensor_types import FloatLike
from ginfeed.registry.kernels import edits
from ginfeed.registry.kernels.borders import BORDERS, Border, reflected
from ginfeed.registry.kernels.resample import image_size


def gaussian(sigma: FloatLike, radius: int) -> tf.Tensor:
    """A Gaussian, sampled at each pixel. `sigma` is in pixels."""
    squares = np.arange(-radius, radius + 1, dtype=np.float32) ** 2
    return tf.nn.softmax(-0.5 * squares / tf.maximum(tf.square(sigma), 1e-6))[radius:]


def three_boxes(sigma: FloatLike, radius: int) -> tf.Tensor:
    """Pillow's stand-in for a Gaussian: three box blurs of the same variance (Gwosdek et al., 2011).

    It reaches `3 * ceil(sigma)` pixels at most.
    """
    square = tf.square(sigma)
    whole = tf.floor(tf.sqrt(square + 0.25) - 0.5)
    after = whole + 1
    half = after + (whole + after) * (whole * after - square) / (2 * square - 6 * after * after)
    places = np.arange(-radius, radius + 1, dtype=np.float32)
    box = tf.clip_by_value(half - np.abs(places[:, None] - places), 0, 1)
    weights = tf.reduce_sum(box * tf.reduce_sum(box * box[radius], 1), 1)
    return weights[radius:] / tf.reduce_sum(weights)


def blur(image: tf.Tensor, weights: tf.Tensor, border: Border) -> tf.Tensor:
    """Blurs along both axes. A constant border is zeros, and uint8 is rounded."""
    if edits.takes(image, tf.uint8, tf.float32, channels=None, has_slow_twin=True):
        return edits.apply(image, edits.Edit.BLUR, BORDERS.index(border), weights)
    (height, width), channels, radius = image_size(image), image.shape[2], weights.shape[0] - 1
    padded = tf.cast(image, tf.float32)
    if border == "constant":
        padded = tf.pad(padded, [[radius, radius], [radius, radius], [0, 0]])
    else:
        for axis, side in enumerate((height, width)):
            padded = tf.gather(padded, reflected(tf.range(-radius, side + radius), side, border), axis=axis)
    # Sums of shifted flat rows vectorise; a depthwise convolution over three channels does not.
    rows, half = tf.reshape(padded, [height + 2 * radius, -1]), tf.unstack(weights)
    length, taps = width * channels, list(enumerate([*half[:0:-1], *half]))
    rows = tf.add_n([weight * rows[:, channels * tap : channels * tap + length] for tap, weight in taps])
    rows = tf.add_n([weight * rows[tap : tap + height] for tap, weight in taps])
    rows = tf.saturate_cast(tf.round(rows), tf.uint8) if image.dtype == tf.uint8 else rows
    return tf.reshape(rows, [height, width, channels])
