"""Colour kernels on uint8 [H, W, 3], as AutoAugment and its successors define them.

XLA vectorises badly over a last axis of three. So the TensorFlow versions work on flat rows or channel by channel.
"""

from collections.abc import Callable

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from ginfeed.registry.core.tensor_types import FloatLike, IntLike
from ginfeed.registry.kernels import edits
from ginfeed.registry.kernels.edits import Edit
from ginfeed.registry.kernels.resample import ImageSize, image_size

GREY_WEIGHTS = (0.2989, 0.5870, 0.1140)
_TABLE_STARTS = (0, 256, 512)


def to_uint8(image: tf.Tensor) -> tf.Tensor:
    """Casts to uint8: clips to 0..255 and truncates."""
    if image.dtype == tf.uint8:
        return image
    if edits.takes(image, tf.float32, channels=None):
        return edits.apply(image, Edit.TO_UINT8, dtype=tf.uint8)
    return tf.cast(tf.clip_by_value(image, 0, 255), tf.uint8)


def invert(image: tf.Tensor) -> tf.Tensor:
    """Maps each value to 255 less it."""
    if edits.takes(image, tf.uint8):
        return edits.apply(image, Edit.INVERT)
    return tf.bitwise.invert(image)


def posterize(image: tf.Tensor, bits: IntLike) -> tf.Tensor:
    """Keeps the highest `bits` bits of each value."""
    if edits.takes(image, tf.uint8):
        return edits.apply(image, Edit.POSTERIZE, bits)
    return tf.bitwise.bitwise_and(image, tf.cast(256 - tf.bitwise.left_shift(1, 8 - bits), tf.uint8))


def solarize(image: tf.Tensor, threshold: IntLike) -> tf.Tensor:
    """Inverts the values at or above `threshold`."""
    if edits.takes(image, tf.uint8):
        return edits.apply(image, Edit.SOLARIZE, threshold)
    return tf.where(tf.cast(image, tf.int32) < threshold, image, tf.bitwise.invert(image))


def solarize_add(image: tf.Tensor, addition: IntLike, threshold: IntLike = 128) -> tf.Tensor:
    """Adds `addition` to the values below `threshold`."""
    if edits.takes(image, tf.uint8):
        return edits.apply(image, Edit.SOLARIZE_ADD, addition, threshold)
    values = tf.cast(image, tf.int32)
    return to_uint8(tf.where(values < threshold, values + addition, values))


def brightness(image: tf.Tensor, factor: FloatLike) -> tf.Tensor:
    """Changes the brightness: a `factor` of 0 gives black, and 1 the image as it is."""
    if edits.takes(image, tf.uint8):
        return edits.apply(image, Edit.BRIGHTNESS, factor)
    return to_uint8(_to_float(image) * factor)


def grayscale(image: tf.Tensor) -> tf.Tensor:
    """Converts to grey, in three equal channels."""
    return color(image, 0.0)


def color(image: tf.Tensor, factor: FloatLike) -> tf.Tensor:
    """Changes the saturation: a `factor` of 0 gives grey, and 1 the image as it is."""
    if edits.takes(image, tf.uint8):
        return edits.apply(image, Edit.COLOR, factor)
    if image.shape.is_fully_defined() and not tf.executing_eagerly():
        # Fused with the step before it, this takes up to twenty times as long.
        image = tf.ensure_shape(xla.optimization_barrier(image)[0], image.shape)
    channels = [_to_float(channel) for channel in tf.unstack(image, axis=-1)]
    grey = sum(channel * (1 / 255) * weight for channel, weight in zip(channels, GREY_WEIGHTS, strict=True))
    grey = tf.floor(grey * 255.5)
    return tf.stack([blend(grey, channel, factor) for channel in channels], axis=-1)


def contrast(image: tf.Tensor, factor: FloatLike) -> tf.Tensor:
    """Changes the contrast: a `factor` of 0 gives each channel's mean, and 1 the image as it is."""
    if edits.takes(image, tf.uint8):
        return edits.apply(image, Edit.CONTRAST, factor)
    mean = channel_means(image) / 255
    return to_uint8((mean + factor * (_to_float(image) * (1 / 255) - mean)) * 255.5)


def autocontrast(image: tf.Tensor) -> tf.Tensor:
    """Stretches each channel to span 0..255. A constant channel is unchanged."""
    if edits.takes(image, tf.uint8):
        return edits.apply(image, Edit.AUTOCONTRAST)
    low, high = (_to_float(_reduce_pixels(reduce, image)) for reduce in (tf.reduce_min, tf.reduce_max))
    low, high = tf.where(high > low, low, 0.0), tf.where(high > low, high, 255.0)
    # The true quotient is a multiple of 1/255 or more away from the next integer, so 0.001 only undoes rounding.
    return to_uint8((_to_float(image) - low) * (255 / (high - low)) + 0.001)


def equalize(image: tf.Tensor) -> tf.Tensor:
    """Equalises each channel's histogram."""
    if edits.takes(image, tf.uint8):
        return edits.apply(image, Edit.EQUALIZE)
    entries = tf.cast(image, tf.int32) + _TABLE_STARTS
    flat = tf.reshape(entries, [-1])
    counts = tf.reshape(tf.math.unsorted_segment_sum(tf.ones_like(flat), flat, 3 * 256), [3, 256])
    below = tf.cumsum(counts, axis=1, exclusive=True)
    step = tf.reduce_max(tf.where(counts > 0, below, 0), axis=1, keepdims=True) // 255
    table = tf.where(step > 0, (below + step // 2) // tf.maximum(step, 1), tf.range(256))
    return tf.gather(tf.reshape(to_uint8(table), [-1]), entries)


def sharpness(image: tf.Tensor, factor: FloatLike, rounds: bool = False) -> tf.Tensor:
    """Changes the sharpness: a `factor` of 0 gives a 3 by 3 blur, and 1 the image as it is. The border is unchanged.

    The blur loses its fraction, unless it `rounds`.
    """
    if edits.takes(image, tf.uint8):
        return edits.apply(image, Edit.SHARPNESS, factor, rounds)
    height, width = image_size(image)
    rows = tf.reshape(_to_float(image), [height, width * 3])
    padded = tf.pad(rows, [[1, 1], [3, 3]])
    triples = padded[:-2] + padded[1:-1] + padded[2:]
    smooth = tf.floor((triples[:, :-6] + triples[:, 3:-3] + triples[:, 6:] + 4 * rows + (0.5 + 6 * rounds)) * (1 / 13))
    inner = _in_range(height, 1, height - 1)[:, None] & _in_range(width * 3, 3, width * 3 - 3)
    return tf.reshape(blend(tf.where(inner, smooth, rows), rows, factor), [height, width, 3])


def box_mask(size: ImageSize, top: IntLike, left: IntLike, bottom: IntLike, right: IntLike) -> tf.Tensor:
    """A bool [H, W, 1] mask that is true inside a box. The box may reach outside the image."""
    return (_in_range(size[0], top, bottom)[:, None] & _in_range(size[1], left, right))[..., None]


def cutout(image: tf.Tensor, centre_y: IntLike, centre_x: IntLike, half_size: IntLike, fill: int) -> tf.Tensor:
    """Fills a square of side `2 * half_size`, as far as it lies in the image."""
    corners = centre_y - half_size, centre_x - half_size, centre_y + half_size, centre_x + half_size
    if edits.takes(image, tf.uint8):
        return edits.apply(image, Edit.CUTOUT, *corners, fill)
    return tf.where(box_mask(image_size(image), *corners), tf.cast(fill, image.dtype), image)


def channel_means(image: tf.Tensor) -> tf.Tensor:
    """The mean of each channel, as float32. It also takes float32 images."""
    return _reduce_pixels(tf.reduce_mean, _to_float(image))


def _reduce_pixels(reduce: Callable[[tf.Tensor, int], tf.Tensor], image: tf.Tensor) -> tf.Tensor:
    """Reduces over height and width, to one value for each channel."""
    height, width = image_size(image)
    channels = image.shape[2]
    return reduce(tf.reshape(reduce(tf.reshape(image, [height, width * channels]), 0), [width, channels]), 0)


def _in_range(length: IntLike, start: IntLike, stop: IntLike) -> tf.Tensor:
    positions = tf.range(length)
    return (positions >= start) & (positions < stop)


def blend(degenerate: tf.Tensor, values: tf.Tensor, factor: FloatLike) -> tf.Tensor:
    """Interpolates from `degenerate` at a `factor` of 0 to `values` at 1, and extrapolates beyond."""
    return to_uint8(degenerate + factor * (values - degenerate))


def _to_float(values: tf.Tensor) -> tf.Tensor:
    return tf.cast(values, tf.float32)
