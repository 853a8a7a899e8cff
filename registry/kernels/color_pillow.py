"""Pillow's definitions of the uint8 colour kernels that `color_uint8` defines otherwise, and colour jitter."""

import functools
from collections.abc import Sequence

import tensorflow as tf

from ginfeed.registry.core.tensor_types import FloatLike
from ginfeed.registry.kernels import color_float, color_uint8, edits
from ginfeed.registry.kernels.color_uint8 import blend, to_uint8
from ginfeed.registry.kernels.edits import Edit

CHANGES = ("brightness", "contrast", "saturation", "hue")
_EDITS = [int(edit) for edit in (Edit.BRIGHTNESS, Edit.PILLOW_CONTRAST, Edit.PILLOW_COLOR, Edit.PILLOW_HUE)]


def color(image: tf.Tensor, factor: FloatLike) -> tf.Tensor:
    """Changes the saturation, as `ImageEnhance.Color` does."""
    return jitter(image, [CHANGES.index("saturation")], [factor])


def grayscale(image: tf.Tensor) -> tf.Tensor:
    """Converts to Pillow's mode L, in three equal channels."""
    return color(image, 0.0)


def contrast(image: tf.Tensor, factor: FloatLike) -> tf.Tensor:
    """Changes the contrast about the mean grey level, as `ImageEnhance.Contrast` does."""
    if image.shape[2] != 3:
        return _contrast(image, factor)
    return jitter(image, [CHANGES.index("contrast")], [factor])


def sharpness(image: tf.Tensor, factor: FloatLike) -> tf.Tensor:
    """Changes the sharpness, as `ImageEnhance.Sharpness` does."""
    return color_uint8.sharpness(image, factor, rounds=True)


def hue(image: tf.Tensor, turns: FloatLike) -> tf.Tensor:
    """Shifts the hue by a fraction of the colour wheel. Pillow would also round the hue and saturation to 8 bits."""
    return jitter(image, [CHANGES.index("hue")], [turns])


def jitter(image: tf.Tensor, changes: Sequence[int] | tf.Tensor, amounts: Sequence[FloatLike] | tf.Tensor) -> tf.Tensor:
    """Makes some of `CHANGES` in turn. Each has an amount: a factor or, for the hue, a shift."""
    amounts = tf.convert_to_tensor(amounts, tf.float32)
    if edits.takes(image, tf.uint8, has_slow_twin=True):
        return edits.apply_each(image, tf.gather(_EDITS, changes), amounts)
    twins = color_uint8.brightness, _contrast, _saturation, _hue
    if isinstance(changes, Sequence):
        for change, amount in zip(changes, tf.unstack(amounts), strict=True):
            image = twins[change](image, amount)
        return image

    def turn(number: tf.Tensor, current: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        branches = [functools.partial(twin, current, tf.gather(amounts, number)) for twin in twins]
        return number + 1, tf.ensure_shape(tf.switch_case(tf.gather(changes, number), branches), image.shape)

    return tf.while_loop(lambda number, _: number < changes.shape[0], turn, (tf.constant(0), image))[1]


def _luma(channels: Sequence[tf.Tensor]) -> tf.Tensor:
    red, green, blue = channels
    return tf.floor((red * 19595 + green * 38470 + blue * 7471 + 32768) * 2.0**-16)


def _contrast(image: tf.Tensor, factor: FloatLike) -> tf.Tensor:
    values = tf.cast(image, tf.float32)
    grey = _luma(tf.unstack(values, axis=-1)) if image.shape[2] == 3 else values
    mean = tf.reduce_mean(tf.cast(grey, tf.float64))
    return blend(tf.cast(tf.floor(mean + 0.5), tf.float32), values, factor)


def _saturation(image: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    grey = _luma(channels := tf.unstack(tf.cast(image, tf.float32), axis=-1))
    return tf.stack([blend(grey, channel, factor) for channel in channels], -1)


def _hue(image: tf.Tensor, turns: tf.Tensor) -> tf.Tensor:
    return to_uint8(color_float.hue(tf.cast(image, tf.float32), turns) + 0.5)
