"""The kernel that changes the hue, saturation and value of a uint8 RGB image, between changes of its levels."""

from typing import NamedTuple

import tensorflow as tf

from ginfeed.registry.core.tensor_types import FloatLike
from ginfeed.registry.kernels import edits

# The fixed point of hsv.cc: a sixth of the colour wheel, all of it, and a level.
_SIXTH, _CIRCLE, _LEVEL = 4096, 6 * 4096, 128


class Amounts(NamedTuple):
    """The changes that `distort` makes, in their order. Each default changes nothing. As in hsv.cc."""

    addition: FloatLike = 0.0  # to every level
    first_gain: FloatLike = 1.0  # of every level
    hue: FloatLike = 0.0  # a shift, as a fraction of the colour wheel
    saturation: FloatLike = 1.0  # the gain of HSV's S
    value: FloatLike = 1.0  # the gain of HSV's V
    last_gain: FloatLike = 1.0  # of every level


def distort(image: tf.Tensor, amounts: Amounts) -> tf.Tensor:
    """Makes the changes in turn. One of the levels clips and drops the fraction, and those in HSV round once."""
    numbers = tf.convert_to_tensor(list(amounts), tf.float32)
    if edits.takes(image, tf.uint8, has_slow_twin=True):
        return edits.apply(image, edits.Edit.HSV, numbers)
    addition, first_gain, hue, saturation, value, last_gain = tf.unstack(numbers)
    levels = _as_levels(_as_levels(tf.cast(image, tf.float32) + tf.floor(addition)) * first_gain)
    return tf.cast(_as_levels(_change_hsv(levels, hue, saturation, value) * last_gain), tf.uint8)


def _as_levels(values: tf.Tensor) -> tf.Tensor:
    return tf.floor(tf.clip_by_value(values, 0, 255))


def _change_hsv(levels: tf.Tensor, turns: tf.Tensor, saturation: tf.Tensor, gain: tf.Tensor) -> tf.Tensor:
    red, green, blue = tf.unstack(levels, 3, axis=-1)
    high = tf.maximum(red, tf.maximum(green, blue))
    spread = high - tf.minimum(red, tf.minimum(green, blue))
    from_others = tf.where(high == green, blue - red + 2 * spread, red - green + 4 * spread)
    hue = tf.cast(tf.where(high == red, green - blue, from_others) * (_SIXTH / tf.maximum(spread, 1)), tf.int32)
    hue = (hue + tf.cast((turns - tf.floor(turns)) * _CIRCLE, tf.int32)) % _CIRCLE  # red is at 0, green at two sixths
    value = tf.minimum(high * gain, 255) * _LEVEL
    chroma = tf.cast(value * tf.minimum(spread * saturation / tf.maximum(high, 1), 1) * 2, tf.int32)
    drops = 2 * _SIXTH - tf.abs(hue - 3 * _SIXTH), tf.abs(hue - 2 * _SIXTH) - _SIXTH, tf.abs(hue - 4 * _SIXTH) - _SIXTH
    top = tf.cast(value, tf.int32) + _LEVEL // 2
    channels = [(top - tf.clip_by_value(drop, 0, _SIXTH) * chroma // (2 * _SIXTH)) // _LEVEL for drop in drops]
    return tf.cast(tf.stack(channels, -1), tf.float32)
