"""Colour jitter in HSV, on 8-bit RGB: YOLO's gains, and mmsegmentation's photometric distortion."""

import tensorflow as tf

from ginfeed.registry.augmenters.color_checks import require_rgb
from ginfeed.registry.augmenters.colors import apply_uint8
from ginfeed.registry.core.catalog import augmenter
from ginfeed.registry.core.parameters import Amount, Factor, Probability, drawn
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.kernels import color_hsv
from ginfeed.registry.steps import editing
from ginfeed.registry.steps.context import Context


@augmenter("hsv_jitter")
@editing.step
def hsv_jitter(
    example: Example, ctx: Context, *, hue: Probability = 0.015, saturation: Probability = 0.7, value: Probability = 0.4
) -> Example:
    """Random hue, saturation and value, like Ultralytics' `RandomHSV`. The nearest is torchvision's `ColorJitter`.

    Unlike OpenCV, it does not round the hue and saturation to 8 bits on the way. Gives uint8.

    Args:
        hue: YOLO's `hsv_h`, from 0 to 1. The shift is drawn uniformly, up to this much of the colour wheel either way.
        saturation: YOLO's `hsv_s`, from 0 to 1. The gain of HSV's S is drawn uniformly within this of 1.
        value: YOLO's `hsv_v`, from 0 to 1. The gain of HSV's V is drawn uniformly within this of 1.
    """
    amounts = color_hsv.Amounts(
        hue=ctx.uniform("hue", -hue, hue),
        saturation=ctx.uniform("saturation", 1 - saturation, 1 + saturation),
        value=ctx.uniform("value", 1 - value, 1 + value),
    )
    require_rgb(example, ctx)
    return apply_uint8(example, ctx, color_hsv.distort, amounts)


@augmenter("photometric_distortion")
@editing.step
def photometric_distortion(
    example: Example,
    ctx: Context,
    *,
    brightness: Amount = (-32, 32),
    contrast: Factor = (0.5, 1.5),
    saturation: Factor = (0.5, 1.5),
    hue: Amount = (-0.1, 0.1),
    probability: Probability = 0.5,
) -> Example:
    """Photometric distortion, like mmsegmentation's `PhotoMetricDistortion`.

    The nearest is torchvision's `RandomPhotometricDistort`. The order is brightness, saturation, hue, with contrast
    second or last at equal odds. Each amount is a number, or a pair to draw it from uniformly. Unlike OpenCV, it does
    not round the hue and saturation to 8 bits on the way. Gives uint8.

    Args:
        brightness: What is added to the pixels, in levels.
        contrast: A factor that multiplies the pixels: 0 gives black and 1 no change.
        saturation: A factor for HSV's S: 0 gives grey and 1 no change.
        hue: A shift, as a fraction of the colour wheel. mmsegmentation's `hue_delta` of 18 is 0.1.
        probability: The chance of each of the four changes, from 0 to 1.
    """

    def perhaps(name: str, amount: float | tuple[float, float], no_change: float) -> tf.Tensor:
        applies = ctx.bernoulli(f"changes_{name}", probability)
        return tf.where(applies, tf.cast(drawn(ctx, name, amount), tf.float32), no_change)

    gain, is_last = perhaps("contrast", contrast, 1.0), ctx.bernoulli("contrast_last")
    amounts = color_hsv.Amounts(
        addition=perhaps("brightness", brightness, 0.0),
        first_gain=tf.where(is_last, 1.0, gain),
        saturation=perhaps("saturation", saturation, 1.0),
        hue=perhaps("hue", hue, 0.0),
        last_gain=tf.where(is_last, gain, 1.0),
    )
    require_rgb(example, ctx)
    return apply_uint8(example, ctx, color_hsv.distort, amounts)
