"""Kernels that move pixels, for [H, W, C] of any dtype."""

from typing import Any, Literal

import tensorflow as tf

Extent = tuple[Any, Any]  # height and width: ints where they are fixed, else int32 tensors
Method = Literal["bilinear", "bicubic", "nearest", "area", "lanczos3"]


def extent_of(pixels: tf.Tensor) -> Extent:
    height, width = (tf.shape(pixels)[axis] if pixels.shape[axis] is None else pixels.shape[axis] for axis in (-3, -2))
    return height, width


def pad(pixels: tf.Tensor, corner: Extent, canvas: Extent, fill: float) -> tf.Tensor:
    margins = [
        [start, whole - side - start] for start, whole, side in zip(corner, canvas, extent_of(pixels), strict=True)
    ]
    return tf.pad(pixels, [*margins, [0, 0]], constant_values=tf.cast(fill, pixels.dtype))


def resize(image: tf.Tensor, extent: Extent, method: Method, antialias: bool) -> tf.Tensor:
    return tf.cast(tf.image.resize(image, extent, method, antialias=antialias), tf.float32)


def affine(pixels: tf.Tensor, matrix: Any, fill: float | Literal["mirror"]) -> tf.Tensor:
    height, width = extent_of(pixels)
    x, y = tf.cast(tf.range(width), tf.float32)[None, :], tf.cast(tf.range(height), tf.float32)[:, None]
    column, row = (
        _round_half_away(a * x + b * y + c) for a, b, c in map(tf.unstack, tf.unstack(tf.cast(matrix, tf.float32)))
    )
    flat = tf.reshape(pixels, [-1, pixels.shape[2]])
    if fill == "mirror":
        return tf.gather(flat, _mirror(row, height) * width + _mirror(column, width))
    inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
    taken = tf.gather(flat, tf.where(inside, row * width + column, 0))
    return tf.where(inside[..., None], taken, tf.cast(fill, pixels.dtype))


def _round_half_away(position: tf.Tensor) -> tf.Tensor:
    return tf.cast(position + tf.where(position < 0, -0.5, 0.5), tf.int32)


def _mirror(position: tf.Tensor, side: Any) -> tf.Tensor:
    position %= 2 * side
    return tf.minimum(position, 2 * side - 1 - position)
