"""Colour kernels on float32 [H, W, 3] in 0..1, which agree with `tf.image`. `clip` clips a result to 0..1."""

import tensorflow as tf

from ginfeed.registry.core.tensor_types import FloatLike
from ginfeed.registry.kernels import edits
from ginfeed.registry.kernels.color_uint8 import GREY_WEIGHTS, channel_means
from ginfeed.registry.kernels.edits import Edit


def add(image: tf.Tensor, delta: FloatLike, clip: bool = False) -> tf.Tensor:
    """Adds to every value, as `tf.image.adjust_brightness` does."""
    if edits.takes(image, tf.float32):
        return edits.apply(image, Edit.FLOAT_SCALE, 1, delta, clip)
    return _clipped(image + delta, clip)


def multiply(image: tf.Tensor, factor: FloatLike, clip: bool = False) -> tf.Tensor:
    """Multiplies every value, as torchvision's `adjust_brightness` does."""
    if edits.takes(image, tf.float32):
        return edits.apply(image, Edit.FLOAT_SCALE, factor, 0, clip)
    return _clipped(image * factor, clip)


def grayscale(image: tf.Tensor) -> tf.Tensor:
    """Converts to grey, in three equal channels."""
    if edits.takes(image, tf.float32):
        return edits.apply(image, Edit.FLOAT_GRAYSCALE)
    grey = sum(channel * weight for channel, weight in zip(tf.unstack(image, axis=-1), GREY_WEIGHTS, strict=True))
    return tf.stack([grey] * 3, axis=-1)


def contrast(image: tf.Tensor, factor: FloatLike, clip: bool = False) -> tf.Tensor:
    """Changes the contrast about each channel's mean, as `tf.image.adjust_contrast` does."""
    if edits.takes(image, tf.float32):
        return edits.apply(image, Edit.FLOAT_CONTRAST, factor, clip)
    mean = channel_means(image)
    return _clipped(mean + factor * (image - mean), clip)


def saturation(image: tf.Tensor, factor: FloatLike, clip: bool = False) -> tf.Tensor:
    """Changes the saturation, as `tf.image.adjust_saturation` does.

    It scales HSV's S, up to 1. With hue and value fixed, that scales each channel's distance from the largest.
    """
    if edits.takes(image, tf.float32):
        return edits.apply(image, Edit.FLOAT_SATURATION, factor, clip)
    channels, value, chroma = _value_and_chroma(image)
    scale = tf.where(value > 0, tf.minimum(factor, value / tf.maximum(chroma, 1e-20)), 0.0)
    return _clipped(tf.stack([value - (value - channel) * scale for channel in channels], axis=-1), clip)


def hue(image: tf.Tensor, turns: FloatLike, clip: bool = False) -> tf.Tensor:
    """Shifts the hue by a fraction of the colour wheel, as `tf.image.adjust_hue` does."""
    if edits.takes(image, tf.float32):
        return edits.apply(image, Edit.FLOAT_HUE, turns, clip)
    (red, green, blue), value, chroma = _value_and_chroma(image)
    scaled = tf.where(
        value == red, green - blue, tf.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    )
    sixths = scaled / tf.maximum(chroma, 1e-20) + 6 * turns
    angle = sixths - 6 * tf.floor(sixths * (1 / 6))  # in sixths of a turn: red is at 0, green at 2 and blue at 4
    drops = 2 - tf.abs(angle - 3), tf.abs(angle - 2) - 1, tf.abs(angle - 4) - 1
    return _clipped(tf.stack([value - chroma * _clipped(drop) for drop in drops], axis=-1), clip)


def clip(image: tf.Tensor, white: float) -> tf.Tensor:
    """Clips to the range from 0 to `white`. It also takes uint8."""
    if isinstance(image, edits.Draft):
        return image if image.dtype == tf.uint8 else edits.apply(image, Edit.FLOAT_CLIP, white)
    return tf.clip_by_value(image, 0, white)


def _clipped(values: tf.Tensor, clip: bool = True) -> tf.Tensor:
    return tf.clip_by_value(values, 0.0, 1.0) if clip else values


def _value_and_chroma(image: tf.Tensor) -> tuple[list[tf.Tensor], tf.Tensor, tf.Tensor]:
    """The three channels, their maximum (HSV's V), and their maximum less their minimum."""
    red, green, blue = channels = tf.unstack(image, axis=-1)
    value = tf.maximum(red, tf.maximum(green, blue))
    return channels, value, value - tf.minimum(red, tf.minimum(green, blue))
