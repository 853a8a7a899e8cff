"""The colour ops of Pillow's ImageOps and ImageEnhance, which AutoAugment uses, each as a step of its own.

They clip to 0..255, drop any fraction, and give uint8. On images of more than 8 bits, brightness, contrast and
grayscale keep the fraction, and the others are refused. They always apply: for a probability, wrap one in `maybe`.
"""

from collections.abc import Callable
from typing import Annotated

import tensorflow as tf

from ginfeed.registry.augmenters.color_checks import require_8_bits, require_rgb
from ginfeed.registry.core.catalog import augmenter
from ginfeed.registry.core.parameters import Between, ColorRule, Factor, drawn
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.kernels import bands, color_float, color_pillow, color_uint8
from ginfeed.registry.steps import editing
from ginfeed.registry.steps.context import Context

Threshold = Annotated[int, Between(0, 256)]


def kernel_of(name: str, rule: ColorRule) -> Callable[..., tf.Tensor]:
    """A uint8 colour kernel. Most are the same by both rules."""
    return getattr(color_pillow if rule == "pillow" and hasattr(color_pillow, name) else color_uint8, name)


def apply_uint8(
    example: Example, ctx: Context, kernel: Callable[..., tf.Tensor], *arguments: float | tf.Tensor
) -> Example:
    """Applies a kernel of `kernels/color_uint8.py` to every image, after clipping and truncating it to uint8."""
    require_8_bits(ctx)
    return ctx.map_images(example, lambda image: kernel(color_uint8.to_uint8(image), *arguments))


@augmenter("autocontrast")
@editing.step
def autocontrast(example: Example, ctx: Context) -> Example:
    """Autocontrast, like Pillow's `ImageOps.autocontrast` and torchvision's `RandomAutocontrast(p=1)`.

    It stretches each channel so that its lowest value becomes 0 and its highest 255. Gives uint8.
    """
    return apply_uint8(example, ctx, color_uint8.autocontrast)


@augmenter("equalize")
@editing.step
def equalize(example: Example, ctx: Context) -> Example:
    """Histogram equalisation, like Pillow's `ImageOps.equalize` and torchvision's `RandomEqualize(p=1)`.

    Each channel is equalised separately. Gives uint8.
    """
    require_rgb(example, ctx)
    return apply_uint8(example, ctx, color_uint8.equalize)


@augmenter("invert")
@editing.step
def invert(example: Example, ctx: Context) -> Example:
    """Inverts the colours, like Pillow's `ImageOps.invert` and torchvision's `RandomInvert(p=1)`.

    A value v becomes 255 - v. Gives uint8.
    """
    return apply_uint8(example, ctx, color_uint8.invert)


@augmenter("grayscale", needs=("0..255", "0..1"))
@editing.step
def grayscale(example: Example, ctx: Context, *, rule: ColorRule = "model_garden") -> Example:
    """Converts to greyscale in three equal channels, like torchvision's `Grayscale(3)`.

    Pixels in 0..255 become uint8. Those in 0..1, or of more than 8 bits, stay unrounded.

    Args:
        rule: Whose rounding of the grey level to reproduce: 'model_garden' or 'pillow'.
    """
    require_rgb(example, ctx)
    if ctx.pixel_range == "0..1" or ctx.is_deep:
        return ctx.map_images(example, color_float.grayscale)
    return apply_uint8(example, ctx, kernel_of("grayscale", rule))


@augmenter("posterize")
@editing.step
def posterize(example: Example, ctx: Context, *, bits: Annotated[int, Between(1, 8)] = 4) -> Example:
    """Posterises, like Pillow's `ImageOps.posterize` and torchvision's `RandomPosterize(bits, p=1)`.

    Gives uint8.

    Args:
        bits: How many of each value's top bits are kept, from 1 to 8. 8 changes nothing.
    """
    return apply_uint8(example, ctx, color_uint8.posterize, bits)


@augmenter("solarize")
@editing.step
def solarize(example: Example, ctx: Context, *, threshold: Threshold = 128) -> Example:
    """Solarises, like Pillow's `ImageOps.solarize` and torchvision's `RandomSolarize(threshold, p=1)`.

    Gives uint8.

    Args:
        threshold: A level from 0 to 256. Values at or above it are inverted, so 256 changes nothing.
    """
    return apply_uint8(example, ctx, color_uint8.solarize, threshold)


@augmenter("solarize_add")
@editing.step
def solarize_add(
    example: Example, ctx: Context, *, addition: Annotated[int, Between(-255, 255)] = 55, threshold: Threshold = 128
) -> Example:
    """SolarizeAdd: adds a constant to the dark values, like timm's `solarize_add` and Model Garden's.

    Despite its name, it inverts nothing. Gives uint8.

    Args:
        addition: In levels, from -255 to 255. The sum is clipped to 0..255.
        threshold: A level from 0 to 256. Only values below it change.
    """
    return apply_uint8(example, ctx, color_uint8.solarize_add, addition, threshold)


@augmenter("color")
@editing.step
def color(example: Example, ctx: Context, *, factor: Factor = (0.1, 1.9), rule: ColorRule = "model_garden") -> Example:
    """Changes the saturation, like Pillow's `ImageEnhance.Color` and torchvision's `adjust_saturation`.

    Gives uint8.

    Args:
        factor: 0 gives grey, 1 no change, and more than 1 stronger colours. A pair is a range to draw from.
        rule: Whose rounding of the grey level to reproduce: 'model_garden' or 'pillow'.
    """
    require_rgb(example, ctx)
    return apply_uint8(example, ctx, kernel_of("color", rule), drawn(ctx, "factor", factor))


@augmenter("brightness")
@editing.step
def brightness(example: Example, ctx: Context, *, factor: Factor = (0.1, 1.9)) -> Example:
    """Changes the brightness, like Pillow's `ImageEnhance.Brightness` and torchvision's `adjust_brightness`.

    Gives uint8 or, for images of more than 8 bits, float32 that is clipped to 0..255.

    Args:
        factor: Multiplies the pixels: 0 gives black and 1 no change. A pair is a range to draw from.
    """
    amount = drawn(ctx, "factor", factor)
    if ctx.is_deep:
        return ctx.map_images(example, lambda image: tf.clip_by_value(tf.cast(image, tf.float32) * amount, 0, 255))
    return apply_uint8(example, ctx, color_uint8.brightness, amount)


@augmenter("contrast")
@editing.step
def contrast(
    example: Example, ctx: Context, *, factor: Factor = (0.1, 1.9), rule: ColorRule = "model_garden"
) -> Example:
    """Changes the contrast, like Pillow's `ImageEnhance.Contrast` and torchvision's `adjust_contrast`.

    Gives uint8 or, for images of more than 8 bits, float32 that is clipped to 0..255.

    Args:
        factor: 0 gives the mean, 1 no change, and more than 1 more contrast. A pair is a range to draw from.
        rule: 'model_garden' pivots on each channel's own mean, and 'pillow' on the mean grey level or, without RGB, on
            the mean of all channels.
    """
    amount = drawn(ctx, "factor", factor)

    def unrounded(image: tf.Tensor) -> tf.Tensor:
        mean = color_uint8.channel_means(values := tf.cast(image, tf.float32))
        if rule == "pillow":
            mean = bands.luma(mean) if image.shape[2] == 3 else tf.reduce_mean(mean)
        return tf.clip_by_value(mean + amount * (values - mean), 0, 255)

    if ctx.is_deep:
        return ctx.map_images(example, unrounded)
    return apply_uint8(example, ctx, kernel_of("contrast", rule), amount)


@augmenter("sharpness")
@editing.step
def sharpness(
    example: Example, ctx: Context, *, factor: Factor = (0.1, 1.9), rule: ColorRule = "model_garden"
) -> Example:
    """Changes the sharpness, like Pillow's `ImageEnhance.Sharpness` and torchvision's `adjust_sharpness`.

    Gives uint8.

    Args:
        factor: 0 gives a 3 by 3 blur, 1 no change, and more than 1 a sharper image. A pair is a range to draw from.
        rule: Whose rounding of the blur to reproduce: 'model_garden' or 'pillow'.
    """
    require_rgb(example, ctx)
    return apply_uint8(example, ctx, kernel_of("sharpness", rule), drawn(ctx, "factor", factor))
