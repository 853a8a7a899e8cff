"""Fills boxes of an image with noise or a constant. A box is int32 [4]: its top, left, bottom and right."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ginfeed.registry.kernels import color_uint8, edits
from ginfeed.registry.kernels.resample import image_size


class Paint(NamedTuple):
    """A value becomes `clip(noise * std + mean, low, high) * gain`. The first two may differ by channel."""

    mean: float | tuple[float, ...]
    std: float | tuple[float, ...]
    low: float = -math.inf
    high: float = math.inf
    gain: float = 1.0


def erase(image: tf.Tensor, boxes: Sequence[tf.Tensor], noise: tf.Tensor | None, paint: Paint) -> tf.Tensor:
    """Gives float32. `noise` has the image's shape, or is None if `std` is 0."""
    inside = tf.reduce_any([color_uint8.box_mask(image_size(image), *tf.unstack(box)) for box in boxes], 0)
    values = tf.convert_to_tensor(paint.mean, tf.float32) if noise is None else noise * paint.std + paint.mean
    return tf.where(inside, tf.clip_by_value(values, paint.low, paint.high) * paint.gain, tf.cast(image, tf.float32))


def erase_draft(image: edits.Draft, boxes: Sequence[tf.Tensor], key: tf.Tensor, paint: Paint) -> tf.Tensor:
    """`erase` with the noise of a normal draw that has this key. Only the part in the boxes is ever computed."""
    key_parts = tf.bitwise.bitwise_and(
        tf.bitwise.right_shift(key, np.arange(0, 64, 16, dtype=np.uint64)), np.uint64(0xFFFF)
    )
    mean, std = (tf.convert_to_tensor(each, tf.float32) + tf.zeros(3) for each in (paint.mean, paint.std))
    erased = edits.to_float(image)
    for box in boxes:
        erased = edits.apply(erased, edits.Edit.ERASE, box, key_parts, mean, std, paint.low, paint.high, paint.gain)
    return erased
