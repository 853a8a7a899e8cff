"""Kernels that change the bands of uint8 or float32 [H, W, C] in 0..255. uint8 is rounded as Pillow rounds it."""

import tensorflow as tf

LUMA_WEIGHTS = (19595 / 2**16, 38470 / 2**16, 7471 / 2**16)  # Pillow's form of 0.299, 0.587 and 0.114


def luma(image: tf.Tensor) -> tf.Tensor:
    """RGB to one grey channel, as Pillow's `convert('L')`."""
    channels = tf.split(tf.cast(image, tf.float32), 3, axis=-1)
    grey = sum(channel * weight for channel, weight in zip(channels, LUMA_WEIGHTS, strict=True))
    return _in_dtype(grey, image.dtype)


def composite(image: tf.Tensor, opacity: tf.Tensor, background: float | tuple[float, ...]) -> tf.Tensor:
    """Lays an image on a plain background, as Pillow's `alpha_composite`. `opacity` is [H, W, 1] in 0..1."""
    color = tf.constant(background, tf.float32)
    return _in_dtype(tf.cast(image, tf.float32) * opacity + color * (1 - opacity), image.dtype)


def _in_dtype(values: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return tf.cast(values + 0.5, dtype) if dtype == tf.uint8 else values
