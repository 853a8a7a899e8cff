"""Finds the images whose picture would be lost as plain 8-bit RGB: dim 16-bit ones, and those drawn in alpha alone."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from ginfeed.registry.core.tensor_types import FloatLike

DIM = 64  # an image whose high bytes are below this has at most 14 of its 16 bits in use
HOT = 200  # one value in so many may be a hot pixel, or a saturated one
DIM_ERROR = (
    "it has 16 bits a sample and uses at most 14, so its high 8 bits are nearly black. Bind "
    "decode.image.value_range to the values of black and white, such as (0, 4095) for 12 bits."
)
LEAST_SHOWN = 0.1  # of a picture, by `shown_share`
ALPHA_ERROR = (
    "its picture is in its alpha band, and would be one flat colour without it. Bind decode.image.background = 255 "
    "to lay it on white, or 0 for black."
)

_SAME_COLOR, _FAINT_ALPHA = 16, 32  # in levels of 255
_STRIDE, _MOSTLY = 3, 0.85


def shown_share(bands: np.ndarray | tf.Tensor, white: FloatLike, span: float | None = None) -> FloatLike:
    """How much of the outline in the last band, alpha, the other bands show too. It is 0 for black ink on black.

    It is the number of visible pixels that differ from the colour under the hidden ones, over the number of visible or
    of hidden pixels, whichever are fewer. A mostly translucent colour, other than grey, is a tint and no drawing.
    `span` is the colours' distance from black to white, if that is not `white`.
    """
    cast, total, most = (tf.cast, tf.reduce_sum, tf.reduce_max) if tf.is_tensor(bands) else (np.asarray, np.sum, np.max)
    xp = tf if tf.is_tensor(bands) else np
    colors = cast(bands[..., :-1], "float32") * (255 / (span or white))
    alpha = cast(bands[..., -1:], "float32") * (255 / white)
    lowest, highest = -most(-alpha), most(alpha)
    visible = cast(alpha > (lowest + highest) / 2, "float32")
    num_visible, num_hidden = total(visible), total(1 - visible)
    ground = total(colors * (1 - visible), (0, 1)) / xp.maximum(num_hidden, 1)
    shown = total(visible[..., 0] * cast(most(abs(colors - ground), 2) > _SAME_COLOR, "float32"))
    is_translucent = 2 * total(cast((alpha > 0) & (alpha < 255), "float32")) >= num_visible + num_hidden
    is_tint = is_translucent & (most(ground) + most(-ground) > _SAME_COLOR)
    is_drawing = (highest - lowest >= _FAINT_ALPHA) & ~is_tint
    return xp.where(is_drawing, shown / xp.maximum(xp.minimum(num_visible, num_hidden), 1), 1.0)


def keeps_picture(
    colors: tf.Tensor, with_alpha: Callable[[], tf.Tensor], white: FloatLike = 255.0, span: float | None = None
) -> tf.Tensor:
    """Whether these colours show the picture without its alpha. `with_alpha` gives all bands.

    It is called only if most pixels have one colour, which is quick to see, and true wherever the picture is lost.
    """
    levels = tf.cast(colors[::_STRIDE, ::_STRIDE], tf.float32) * (255 / (span or white))
    distances = tf.reduce_max(tf.abs(levels - tf.reduce_mean(levels, [0, 1])), 2)
    is_flat = tf.reduce_mean(tf.cast(distances <= 2 * _SAME_COLOR, tf.float32)) >= _MOSTLY
    return tf.cond(is_flat, lambda: shown_share(with_alpha(), white, span) >= LEAST_SHOWN, lambda: True)


def is_lost_without_alpha(bands: np.ndarray, white: float, span: float | None = None) -> bool:
    """Whether the picture is in the last band alone."""
    return bool(bands[..., -1].min() < bands[..., -1].max() and shown_share(bands, white, span) < LEAST_SHOWN)
