"""Steps that cover up rectangles of the image: random erasing and cutout. They leave masks and boxes alone."""

import math
from typing import Annotated, Literal

import numpy as np
import tensorflow as tf

from ginfeed.registry.augmenters.color_checks import require_one_a_channel
from ginfeed.registry.augmenters.colors import apply_uint8
from ginfeed.registry.augmenters.normalization import IMAGENET_MEAN, IMAGENET_STD
from ginfeed.registry.core.catalog import augmenter
from ginfeed.registry.core.parameters import DECIDES_A_SHAPE, Between, Finite, Fraction, Level, Positive, Probability
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.kernels import color_uint8, erasing
from ginfeed.registry.kernels.edits import Draft
from ginfeed.registry.steps import editing, warping
from ginfeed.registry.steps.context import Context, key_of, state_of
from ginfeed.registry.steps.scheduling import require_ordered

_SmallCount = Annotated[int, Between(1, 100)]


@augmenter("random_erasing", needs=None)
@editing.step
def random_erasing(
    example: Example,
    ctx: Context,
    *,
    probability: Probability = 0.25,
    min_area: Fraction = 0.02,
    max_area: Fraction = 1 / 3,
    min_aspect: Positive = 0.3,
    max_aspect: Positive = 1 / 0.3,
    min_count: _SmallCount = 1,
    max_count: Annotated[_SmallCount, DECIDES_A_SHAPE] = 1,
    attempts: Annotated[_SmallCount, DECIDES_A_SHAPE] = 10,
    fill: Literal["noise"] | Finite | tuple[Finite, ...] = "noise",
    rule: Literal["model_garden", "timm"] = "model_garden",
) -> Example:
    """Random erasing: fills random rectangles with noise or a constant, like torchvision's `RandomErasing`.

    Gives float32.

    Args:
        probability: The chance that an example is erased at all, from 0 to 1.
        min_area: The smallest rectangle, as a fraction of the image's area, above 0.
        max_area: The largest rectangle, as a fraction of the image's area, at most 1.
        min_aspect: The lowest aspect ratio, height over width. The ratio is drawn log-uniformly.
        max_aspect: The highest aspect ratio, height over width.
        min_count: The fewest rectangles, from 1 to 100.
        max_count: The most rectangles, from 1 to 100.
        attempts: The number of tries for each rectangle, from 1 to 100. If none fits in the image, it is left out.
        fill: A value on the pixels' current scale, one for each channel, or 'noise'. On normalised pixels the noise is
            standard normal. On others it gets ImageNet's mean and standard deviation, averaged if the image is not
            RGB, and is clipped.
        rule: 'model_garden' rounds sides to even numbers. 'timm', which is torchvision's too, rounds them to whole
            ones, and divides each area by the number of rectangles.
    """
    require_ordered(ctx, min_area="max_area", min_aspect="max_aspect", min_count="max_count")
    require_one_a_channel(example, ctx, "augment.random_erasing.fill = 0", fill=fill)
    size = ctx.size(example)
    warping.require_paintable(example, size, state_of(ctx))
    height, width = (tf.cast(side, tf.float32) for side in size)

    def draw_box(ctx: Context, count: tf.Tensor) -> tf.Tensor:
        """Its top, left, bottom and right."""
        fraction = ctx.uniform("area", min_area, max_area, [attempts])
        log_aspect = ctx.uniform("log_aspect", _log(min_aspect), _log(max_aspect), [attempts])
        area, aspect, unit = fraction * height * width, tf.exp(log_aspect), 2
        if rule == "timm":
            area, unit = area / tf.cast(count, tf.float32), 1
        heights, widths = (unit * tf.round(tf.sqrt(square) / unit) for square in (area * aspect, area / aspect))
        fits = (heights < height) & (widths < width)
        is_first = fits & (tf.cumsum(tf.cast(fits, tf.int32)) == 1)
        used = [tf.reduce_sum(tf.where(is_first, tried, 0.0)) for tried in (fraction, log_aspect, heights, widths)]
        ctx.note("area", used[0])
        ctx.note("log_aspect", used[1])
        box_height, box_width = (tf.cast(side, tf.int32) for side in used[2:])
        top, left = ctx.integer("top", 0, size[0] - box_height + 1), ctx.integer("left", 0, size[1] - box_width + 1)
        return tf.stack([top, left, top + box_height, left + box_width])

    def filled(image: tf.Tensor, boxes: list[tf.Tensor]) -> tf.Tensor:
        paint = _paint(fill, image.shape[2], ctx)
        if isinstance(image, Draft):
            return erasing.erase_draft(image, boxes, key_of(ctx, "noise"), paint)
        noise = ctx.normal("noise", shape=[*size, image.shape[2]]) if isinstance(fill, str) else None
        return erasing.erase(image, boxes, noise, paint)

    def erased() -> Example:
        count = ctx.integer("count", min_count, max_count + 1)
        boxes = [tf.where(number < count, draw_box(ctx.iteration(number), count), 0) for number in range(max_count)]
        return ctx.map_images(example, lambda image: filled(image, boxes))

    return ctx.switch(tf.cast(ctx.bernoulli("erase", probability), tf.int32), [lambda: example, erased], example)


def _paint(fill: str | float | tuple[float, ...], channels: int, ctx: Context) -> erasing.Paint:
    if not isinstance(fill, str):
        return erasing.Paint(mean=fill, std=0.0)
    if ctx.pixel_range == "normalized":
        return erasing.Paint(mean=0.0, std=1.0)
    mean, std = (x if channels == 3 else float(np.mean(x)) for x in (IMAGENET_MEAN, IMAGENET_STD))
    return erasing.Paint(mean=mean, std=std, low=0.0, high=1.0, gain=255.0 if ctx.pixel_range == "0..255" else 1.0)


@augmenter("cutout")
@editing.step
def cutout(
    example: Example,
    ctx: Context,
    *,
    half_size: Annotated[int, Between(0, 2**20)] = 8,
    centre_y: int | None = None,
    centre_x: int | None = None,
    fill: Level = 128,
) -> Example:
    """Cutout: fills a square at a random position with one level, like Model Garden's `cutout`.

    Unlike the rectangle of torchvision's `RandomErasing`, the square has a fixed size and may reach past the border.
    Gives uint8.

    Args:
        half_size: Half the square's side, in pixels.
        centre_y: The row of its centre, in pixels from the top. None draws it uniformly.
        centre_x: The column of its centre, in pixels from the left. None draws it uniformly.
        fill: The square's level, from 0 to 255.
    """
    height, width = ctx.size(example)
    warping.require_paintable(example, (height, width), state_of(ctx))
    y = ctx.integer("centre_y", 0, height) if centre_y is None else centre_y
    x = ctx.integer("centre_x", 0, width) if centre_x is None else centre_x
    return apply_uint8(example, ctx, color_uint8.cutout, y, x, half_size, fill)


def _log(number: float | tf.Tensor) -> float | tf.Tensor:
    return tf.math.log(number) if tf.is_tensor(number) else math.log(number)
