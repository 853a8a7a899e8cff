"""Padding and resizing kernels for [H, W, C] of any dtype, and the types for an image's size and parts."""

import functools
from typing import Literal, NamedTuple, TypeAlias

import tensorflow as tf
from numpy.typing import ArrayLike

from ginfeed.registry.core.tensor_types import IntLike
from ginfeed.registry.kernels.edits import Draft

ImageSize: TypeAlias = tuple[IntLike, IntLike]  # height and width: ints where they are static, else int32 tensors
Method = Literal["bilinear", "bicubic", "nearest", "area", "lanczos3"]


class Patch(NamedTuple):
    """A rectangle of an image's pixels, with the position of its top left corner in the image."""

    pixels: tf.Tensor
    top: IntLike
    left: IntLike

    def crop(self, top: IntLike, left: IntLike, height: IntLike, width: IntLike) -> tf.Tensor:
        """The pixels of a window, given in the image's coordinates. It must lie inside the patch."""
        channels = self.pixels.shape[2]
        # Two axes are sliced four times as fast as three.
        rows = tf.reshape(self.pixels, [_axis_length(self.pixels, 0), -1])
        window = tf.slice(rows, [top - self.top, channels * (left - self.left)], [height, channels * width])
        return tf.reshape(window, [height, width, channels])


def image_size(pixels: tf.Tensor) -> ImageSize:
    """The height and width of [..., H, W, C] pixels."""
    if isinstance(pixels, Draft):
        return pixels.size
    return _axis_length(pixels, -3), _axis_length(pixels, -2)


def _axis_length(pixels: tf.Tensor, axis: int) -> IntLike:
    return tf.shape(pixels)[axis] if pixels.shape[axis] is None else pixels.shape[axis]


def pad(pixels: tf.Tensor, corner: tuple[IntLike, IntLike], canvas: ImageSize, fill: ArrayLike) -> tf.Tensor:
    """Pads to the size `canvas`, with the image's top left at `corner`. `fill` is one value, or one a channel."""
    value = tf.cast(fill, pixels.dtype)
    if value.shape.rank:
        is_inside = pad(tf.ones_like(pixels[..., :1]), corner, canvas, 0) > 0
        return tf.where(is_inside, pad(pixels, corner, canvas, 0), value)
    if any(map(tf.is_tensor, corner)) and not any(map(tf.is_tensor, (*canvas, *image_size(pixels)))):
        # XLA cannot compile random margins, but it can compile a random crop of static margins.
        down, across = (whole - side for whole, side in zip(canvas, image_size(pixels), strict=True))
        padded = pad(pixels, (down, across), (canvas[0] + down, canvas[1] + across), fill)
        return tf.slice(padded, [down - corner[0], across - corner[1], 0], [*canvas, pixels.shape[2]])
    margins = [
        [start, whole - side - start] for start, whole, side in zip(corner, canvas, image_size(pixels), strict=True)
    ]
    return tf.pad(pixels, [*margins, [0, 0]], constant_values=value)


def resize(image: tf.Tensor, size: ImageSize, method: Method | tf.Tensor, antialias: bool) -> tf.Tensor:
    """`tf.image.resize`, with a float32 result for every method. A bool is true for bicubic and false for bilinear."""
    if not isinstance(method, str):
        return tf.cond(method, *(functools.partial(resize, image, size, x, antialias) for x in ("bicubic", "bilinear")))
    return tf.cast(tf.image.resize(image, size, method, antialias=antialias), tf.float32)


def nearest_indices(indices: tf.Tensor, before: IntLike, after: IntLike, align_corners: bool) -> tf.Tensor:
    """The input index that nearest-neighbour resizing reads for each output index, rounded as TensorFlow does.

    `before` and `after` are the lengths of the axis.
    """
    steps, scale = tf.cast(indices, tf.float32), _resize_scale(before, after, align_corners)
    position = steps * scale if align_corners else (steps + 0.5) * scale
    below = tf.floor(position)
    nearest = tf.where(position >= below + 0.5, below + 1, below) if align_corners else below
    return tf.clip_by_value(tf.cast(nearest, tf.int32), 0, before - 1)


def _resize_scale(before: IntLike, after: IntLike, align_corners: bool) -> tf.Tensor:
    # XLA multiplies by a reciprocal in place of dividing. In float64, that still rounds to the right float32.
    before, after = (tf.cast(side, tf.float64) - int(align_corners) for side in (before, after))
    return tf.cast(before / tf.maximum(after, 1), tf.float32)
