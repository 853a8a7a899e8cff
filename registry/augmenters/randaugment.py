"""RandAugment (Cubuk et al., 2020) and TrivialAugment (Müller and Hutter, 2021), which pick ops uniformly."""

from collections.abc import Sequence
from typing import Annotated, get_args

import tensorflow as tf

from ginfeed.registry.augmenters.op_pool import Magnitude, Op, OpName, PixelConstants, Pool, Ranges
from ginfeed.registry.core.catalog import augmenter
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.parameters import (
    Between,
    ColorRule,
    Fill,
    Interpolation,
    NonNegative,
    Probability,
    drawn,
    is_ever,
)
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.kernels import color_uint8
from ginfeed.registry.steps import editing
from ginfeed.registry.steps.context import Context

_DEFAULTS = PixelConstants(translate=100, cutout=40)
_Bins = Annotated[int, Between(2)]


@augmenter("randaugment")
@editing.step
def randaugment(
    example: Example,
    ctx: Context,
    *,
    layers: Annotated[int, Between(1, 100)] = 2,
    magnitude: Magnitude | tuple[Magnitude, Magnitude] = 10.0,
    magnitude_std: NonNegative = 0.0,
    probability: Probability = 1.0,
    ops: Sequence[Op] = get_args(OpName),
    extra_ops: Sequence[Op] = (),
    exclude: Sequence[OpName] = (),
    translate_const: NonNegative | None = None,
    cutout_const: NonNegative | None = None,
    fill: Fill = 128,
    solarize_wraps: bool = False,
    bins: _Bins | None = None,
    ranges: Ranges | None = None,
    rule: ColorRule = "model_garden",
    method: Interpolation = "nearest",
) -> Example:
    """RandAugment: applies several random ops at one magnitude, like Model Garden's `RandAugment`.

    The default magnitudes are not timm's or torchvision's, where higher is always stronger. Here the factor of color,
    contrast, brightness and sharpness goes from 0.1 to 1.9, so 5 changes nothing, and posterize and solarize get milder
    as the magnitude rises. For timm's `rand-m9-mstd0.5-inc1`, use augment/timm_randaugment.gin. Gives uint8.

    Args:
        layers: The number of ops applied in turn, from 1 to 100: the paper's N. Each is picked uniformly from the pool.
        magnitude: From 0 to 10: the paper's M. At 10, rotate turns by 30 degrees and shear is 0.3, either way;
            posterize keeps 4 bits, solarize's threshold is 256, and solarize_add adds 110. A pair is a range, from
            which each layer draws.
        magnitude_std: The standard deviation of normal noise on each layer's magnitude, which stays within 0 to 10.
        probability: The chance that each layer's op is applied, from 0 to 1.
        ops: The pool, as op names or steps. A step that has a parameter `magnitude` gets the layer's, as a tensor.
        extra_ops: Op names or steps to add to the pool.
        exclude: Op names to take out of the pool.
        translate_const: The shift at magnitude 10, in pixels. None is 100/224 of the width or height.
        cutout_const: Half the side of cutout's square at magnitude 10, in pixels. None is 40/224 of the shorter side.
        fill: What lies in the border that rotate, shear and translate uncover, as for `rotate`.
        solarize_wraps: If True, solarize's threshold of 256 at magnitude 10 wraps to 0 and inverts every pixel, as in
            the published code. If False, it changes nothing.
        bins: If set, a drawn magnitude is one of this many evenly spaced values, both ends included.
        ranges: For any op, its argument at magnitudes 0 and 10, such as `{'solarize': (256, 0)}`. Shifts are fractions
            of the side. Whole numbers are rounded towards the first. A factor that starts at 1 goes up or down at
            random, as an angle or shift goes either way.
        rule: Whose definitions of the ops to use: 'model_garden' or 'pillow'. They differ in contrast, and by rounding.
        method: The interpolation of rotate, shear and translate, as for `rotate`.
    """
    candidates = [op for op in (*ops, *extra_ops) if op not in exclude]
    if not candidates:
        raise ConfigError("its pool is empty. Add to `ops`, or take something out of `exclude`.")
    skip_op: list[Op] = ["identity"] if is_ever(probability < 1) else []
    pool = Pool(
        ops=[*candidates, *skip_op],
        size=ctx.size(example),
        translate_const=translate_const,
        cutout_const=cutout_const,
        defaults=_DEFAULTS,
        fill=fill,
        solarize_wraps=solarize_wraps,
        ranges=ranges,
        rule=rule,
        method=method,
    )

    def layer(example: Example, ctx: Context, _: tf.Tensor) -> Example:
        choice, layer_magnitude = ctx.integer("op", 0, len(candidates)), _drawn(ctx, "level", magnitude, bins)
        if skip_op:
            choice = tf.where(ctx.bernoulli("keep", probability), choice, len(candidates))
        if is_ever(magnitude_std > 0):
            layer_magnitude = tf.clip_by_value(ctx.normal("magnitude", layer_magnitude, magnitude_std), 0, 10)
        return pool.apply(example, ctx, choice, layer_magnitude)

    return ctx.repeat(layers, layer, ctx.map_images(example, color_uint8.to_uint8))


@augmenter("trivialaugment")
@editing.step
def trivialaugment(
    example: Example,
    ctx: Context,
    *,
    ops: Sequence[Op] = tuple(op for op in get_args(OpName) if op not in ("invert", "solarize_add", "cutout")),
    translate_const: NonNegative | None = None,
    cutout_const: NonNegative | None = None,
    fill: Fill = 128,
    bins: _Bins | None = None,
    ranges: Ranges | None = None,
    rule: ColorRule = "model_garden",
    method: Interpolation = "nearest",
) -> Example:
    """TrivialAugment: applies one random op at a random magnitude, like torchvision's `TrivialAugmentWide`.

    The magnitude is uniform from 0 to 10 on the scale of `randaugment`. For torchvision's wider ranges, use
    augment/trivialaugment_wide.gin. Gives uint8.

    Args:
        ops: The pool to pick from uniformly, as op names or steps.
        translate_const: The shift at magnitude 10, in pixels. None is 100/224 of the width or height.
        cutout_const: Half the side of cutout's square at magnitude 10, in pixels. None is 40/224 of the shorter side.
        fill: What lies in the border that rotate, shear and translate uncover, as for `rotate`.
        bins: If set, the magnitude is one of this many evenly spaced values, both ends included.
        ranges: For any op, its argument at magnitudes 0 and 10, as for `randaugment`.
        rule: Whose definitions of the ops to use: 'model_garden' or 'pillow'.
        method: The interpolation of rotate, shear and translate, as for `rotate`.
    """
    if not ops:
        raise ConfigError("its pool is empty. Add to `ops`.")
    pool = Pool(
        ops=ops,
        size=ctx.size(example),
        translate_const=translate_const,
        cutout_const=cutout_const,
        defaults=_DEFAULTS,
        fill=fill,
        ranges=ranges,
        rule=rule,
        method=method,
    )
    choice, magnitude = ctx.integer("op", 0, len(ops)), _drawn(ctx, "magnitude", (0.0, 10.0), bins)
    return pool.apply(ctx.map_images(example, color_uint8.to_uint8), ctx, choice, magnitude)


def _drawn(ctx: Context, name: str, magnitude: float | tuple[float, float], bins: int | None) -> float | tf.Tensor:
    if bins is None or not isinstance(magnitude, tuple):
        return drawn(ctx, name, magnitude)
    low, high = magnitude
    value = low + tf.cast(ctx.integer(name, 0, bins), tf.float32) * (high - low) / tf.cast(bins - 1, tf.float32)
    ctx.note(name, value)
    return value
