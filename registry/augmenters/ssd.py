"""The augmentations of SSD (Liu et al., 2016), as torchvision has them. Many later detectors use them too."""

from collections.abc import Sequence
from typing import Annotated

import tensorflow as tf

from ginfeed.registry.augmenters.color_checks import require_rgb
from ginfeed.registry.augmenters.colors import apply_uint8
from ginfeed.registry.augmenters.combinators import random_permutation
from ginfeed.registry.core.catalog import augmenter
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.parameters import (
    DECIDES_A_SHAPE,
    Amount,
    Between,
    Factor,
    Fraction,
    Level,
    Positive,
    Probability,
    drawn,
)
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.geometry.transforms import Crop, Pad, xy
from ginfeed.registry.kernels import color_pillow
from ginfeed.registry.steps.context import Context
from ginfeed.registry.steps.scheduling import require_ordered

_Zoom = Annotated[float, Between(1, 16)]

# After that many, the image stays whole. torchvision has no limit, and at worst one image in five million needs more.
_MOST_ROUNDS = 100


@augmenter("zoom_out", lazy=True)
def zoom_out(
    example: Example,
    ctx: Context,
    *,
    probability: Probability = 0.5,
    min_side: _Zoom = 1.0,
    max_side: _Zoom = 4.0,
    fill: Level | tuple[Level, Level, Level] = 0,
) -> Example:
    """Puts the image at a random place on a larger canvas, so that objects shrink, like torchvision's `RandomZoomOut`.

    Args:
        probability: The chance that it does so, from 0 to 1.
        min_side: The lowest factor for the canvas's sides, from 1 to 16.
        max_side: The highest factor for the canvas's sides, from 1 to 16.
        fill: The canvas's level, from 0 to 255, or one for each channel. Masks are padded with IGNORE_LABEL.
    """
    require_ordered(ctx, min_side="max_side")
    sides = tf.cast(tf.stack(ctx.size(example)), tf.float32)
    factor = tf.where(ctx.bernoulli("zoom", probability), ctx.uniform("factor", min_side, max_side), 1.0)
    canvas = tf.floor(sides * factor)
    top, left = tf.unstack(tf.cast((canvas - sides) * ctx.uniform("corner", shape=[2]), tf.int32))
    height, width = tf.unstack(tf.cast(canvas, tf.int32))
    return ctx.warp(example, Pad(top, left, height, width, fill))


@augmenter("iou_crop", needs=None, lazy=True)
def iou_crop(
    example: Example,
    ctx: Context,
    *,
    probability: Probability = 1.0,
    min_side: Fraction = 0.3,
    max_side: Fraction = 1.0,
    min_aspect: Positive = 0.5,
    max_aspect: Positive = 2.0,
    thresholds: Sequence[Probability] = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0),
    attempts: Annotated[int, Between(1, 1000), DECIDES_A_SHAPE] = 40,
) -> Example:
    """Random crop that overlaps an object enough, like torchvision's `RandomIoUCrop`.

    It draws a threshold, and looks for a crop that holds the centre of a box and has at least that IoU with it. If it
    finds none, it draws another. Boxes whose centres are outside the crop are dropped.

    Args:
        probability: The chance that it is tried at all, from 0 to 1.
        min_side: The shortest height or width of a crop, as a fraction of the image's, above 0.
        max_side: The longest height or width of a crop, as a fraction of the image's, at most 1.
        min_aspect: The lowest aspect ratio, width over height.
        max_aspect: The highest aspect ratio, width over height.
        thresholds: Those to draw from. 1 stands for no crop.
        attempts: The number of crops that are tried for each threshold, from 1 to 1000.
    """
    require_ordered(ctx, min_side="max_side", min_aspect="max_aspect")
    if "boxes" not in example:
        raise ConfigError("it needs boxes. Start from ssd.gin.")
    if not thresholds:
        raise ConfigError("it needs at least one threshold.")
    boxes, valid, extent = example["boxes"], example["boxes_valid"], xy(ctx.size(example))
    whole = tf.concat([[0.0, 0.0], extent], 0)

    def one_round(number: tf.Tensor, *_: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """The next round's number, whether to stop, whether a crop was found, and that crop."""
        own = ctx.iteration(number)
        threshold = tf.gather(tf.cast(thresholds, tf.float32), own.integer("threshold", 0, len(thresholds)))
        sides = tf.floor(extent * own.uniform("sides", min_side, max_side, [attempts, 2]))
        starts = tf.floor((extent - sides) * own.uniform("corners", shape=[attempts, 2]))
        crops = tf.concat([starts, starts + sides], 1)
        overlaps = _iou(crops[:, None], boxes) >= threshold
        fits = tf.reduce_any(valid & _holds_centre(crops[:, None], boxes) & overlaps, 1) & (threshold < 1)
        fits &= (sides[:, 0] >= min_aspect * sides[:, 1]) & (sides[:, 0] <= max_aspect * sides[:, 1])
        first = tf.reduce_min(tf.where(fits, tf.range(attempts), attempts))
        is_found = first < attempts
        return number + 1, is_found | (threshold >= 1), is_found, tf.gather(tf.concat([crops, [whole]], 0), first)

    start = tf.constant(0), ~ctx.bernoulli("crop", probability), tf.constant(False), whole
    _, _, is_found, crop = tf.while_loop(lambda number, done, *_: ~done & (number < _MOST_ROUNDS), one_round, start)
    kept = {**example, "boxes_valid": valid & (_holds_centre(crop, boxes) | ~is_found)}
    left, top, right, bottom = tf.unstack(tf.cast(crop, tf.int32))
    return ctx.warp(kept, Crop(top, left, bottom - top, right - left))


@augmenter("photometric_jitter")
def photometric_jitter(
    example: Example,
    ctx: Context,
    *,
    brightness: Factor = (0.875, 1.125),
    contrast: Factor = (0.5, 1.5),
    saturation: Factor = (0.5, 1.5),
    hue: Amount = (-0.05, 0.05),
    probability: Probability = 0.5,
) -> Example:
    """Colour jitter that may also shuffle the channels, like torchvision's `RandomPhotometricDistort`.

    The order is brightness, saturation, hue, with contrast second or last at equal odds, and then the channels. Each
    amount is a number, or a pair to draw it from uniformly. Gives uint8.

    Args:
        brightness: A factor: 0 gives black and 1 no change.
        contrast: A factor: 0 gives the mean and 1 no change.
        saturation: A factor: 0 gives grey and 1 no change.
        hue: A shift, as a fraction of the colour wheel.
        probability: The chance of each of the five changes, from 0 to 1.
    """
    require_rgb(example, ctx)
    amounts = []
    for name, amount in zip(color_pillow.CHANGES, (brightness, contrast, saturation, hue), strict=True):
        applies, no_change = ctx.bernoulli(f"changes_{name}", probability), 0.0 if name == "hue" else 1.0
        amounts.append(tf.where(applies, tf.cast(drawn(ctx, name, amount), tf.float32), no_change))
    order = tf.where(ctx.bernoulli("contrast_last"), [0, 2, 3, 1], [0, 1, 2, 3])  # places in CHANGES
    example = apply_uint8(example, ctx, color_pillow.jitter, order, tf.gather(amounts, order))

    def shuffled() -> Example:
        channels = random_permutation(ctx, 3)
        return ctx.map_images(example, lambda image: tf.gather(image, channels, axis=2))

    shuffles = tf.cast(ctx.bernoulli("changes_channels", probability), tf.int32)
    return ctx.switch(shuffles, [lambda: example, shuffled], example)


def _holds_centre(crops: tf.Tensor, boxes: tf.Tensor) -> tf.Tensor:
    centres = (boxes[..., :2] + boxes[..., 2:]) / 2
    return tf.reduce_all((crops[..., :2] < centres) & (centres < crops[..., 2:]), -1)


def _iou(one: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
    def area(first: tf.Tensor, last: tf.Tensor) -> tf.Tensor:
        return tf.reduce_prod(tf.maximum(last - first, 0.0), -1)

    shared = area(tf.maximum(one[..., :2], other[..., :2]), tf.minimum(one[..., 2:], other[..., 2:]))
    return shared / tf.maximum(area(one[..., :2], one[..., 2:]) + area(other[..., :2], other[..., 2:]) - shared, 1e-9)
