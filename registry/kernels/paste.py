"""Pastes windows of several images onto one canvas."""

import tensorflow as tf

from ginfeed.registry.kernels.dispatch import is_native, run_native


def paste(images: tf.Tensor, windows: tf.Tensor, size: tf.Tensor, fill: float) -> tf.Tensor:
    """A canvas of `size` that holds `fill`, with windows of [N, H, W, C] images on it. Later ones lie on top.

    Each row of `windows` is an image's number, the window's top, left, height and width, and its top and left on the
    canvas.
    """
    _, height, width, channels = images.shape
    blank = tf.cast(fill, images.dtype)
    if is_native(images[0], tf.uint8, tf.int32, tf.float32, channels=None, has_slow_twin=True):
        return run_native("paste", images, windows, size, blank, shape=[None, None, channels])
    sources = tf.ensure_shape(tf.fill(size, -1), [None, None])
    for image, top, left, rows, columns, down, across in map(tf.unstack, tf.unstack(windows)):
        y, x = tf.range(size[0])[:, None] - down, tf.range(size[1]) - across
        is_inside = (y >= 0) & (y < rows) & (x >= 0) & (x < columns)
        sources = tf.where(is_inside, (image * height + top + y) * width + left + x, sources)
    return tf.where(
        sources[..., None] >= 0, tf.gather(tf.reshape(images, [-1, channels]), tf.maximum(sources, 0)), blank
    )
