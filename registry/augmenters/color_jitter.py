"""Colour jitter: Model Garden's and torchvision's on uint8, and SimCLR's and Inception's on floats in 0..1."""

import functools
from collections.abc import Callable, Sequence
from typing import Literal

import tensorflow as tf

from ginfeed.registry.augmenters.color_checks import require_rgb
from ginfeed.registry.augmenters.colors import apply_uint8
from ginfeed.registry.augmenters.combinators import random_permutation
from ginfeed.registry.core.catalog import augmenter
from ginfeed.registry.core.parameters import Amount, Factor, NonNegative, at_least, drawn
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.kernels import color_float, color_pillow, color_uint8
from ginfeed.registry.steps import editing
from ginfeed.registry.steps.context import Context

_INCEPTION_ORDERS = (
    ("brightness", "saturation", "hue", "contrast"),
    ("saturation", "brightness", "contrast", "hue"),
    ("contrast", "hue", "brightness", "saturation"),
    ("hue", "saturation", "contrast", "brightness"),
)


def _apply_clipped(example: Example, ctx: Context, kernel: Callable[..., tf.Tensor], amount: tf.Tensor) -> Example:
    return ctx.map_images(example, lambda image: kernel(image, amount, clip=True))


def _draw_factor(ctx: Context, max_delta: float) -> tf.Tensor:
    return ctx.uniform("factor", at_least(0.0, 1 - max_delta), 1 + max_delta)


@augmenter("color_jitter")
@editing.step
def color_jitter(
    example: Example,
    ctx: Context,
    *,
    strength: NonNegative = 0.4,
    brightness: Factor | None = None,
    contrast: Factor | None = None,
    saturation: Factor | None = None,
    hue: Amount | None = None,
    rule: Literal["model_garden", "torchvision"] = "model_garden",
) -> Example:
    """Colour jitter of brightness, contrast, saturation and hue, like torchvision's `ColorJitter`.

    A single number is a fixed amount here, where torchvision reads it as a range around no change. Gives uint8.

    Args:
        strength: A factor that is None is drawn uniformly from 1 - strength (at least 0) to 1 + strength.
        brightness: A factor: 0 gives black and 1 no change. A pair is a range to draw from.
        contrast: A factor: 0 gives the mean and 1 no change. A pair is a range to draw from.
        saturation: A factor: 0 gives grey and 1 no change. A pair is a range to draw from.
        hue: A shift, as a fraction of the colour wheel. A pair is a range to draw from, and None is no shift.
        rule: 'model_garden' makes the changes in the order above, and pivots contrast on each channel's mean.
            'torchvision' makes them in random order, as Pillow defines them.
    """
    require_rgb(example, ctx)
    factors = {"brightness": brightness, "contrast": contrast, "saturation": saturation}
    usual = at_least(0.0, 1 - strength), 1 + strength
    amounts = [drawn(ctx, name, usual if factor is None else factor) for name, factor in factors.items()]
    amounts += [] if hue is None else [drawn(ctx, "hue", hue)]
    if rule == "torchvision":
        order = random_permutation(ctx, len(amounts))
        return apply_uint8(example, ctx, color_pillow.jitter, order, tf.gather(amounts, order))
    kernels = color_uint8.brightness, color_uint8.contrast, color_uint8.color, color_pillow.hue
    for kernel, amount in zip(kernels, amounts, strict=False):
        example = apply_uint8(example, ctx, kernel, amount)
    return example


@augmenter("jitter_brightness", needs="0..1")
@editing.step
def jitter_brightness(
    example: Example, ctx: Context, *, strength: NonNegative = 1.0, additive: bool = False
) -> Example:
    """Random brightness as in SimCLR, like torchvision's `ColorJitter(brightness=0.8 * strength)`.

    The result is clipped to 0..1.

    Args:
        strength: At least 0. The factor is drawn uniformly within `0.8 * strength` of 1, and is never below 0.
        additive: If True, adds a value within `0.8 * strength` of 0 instead of multiplying, as SimCLR v1 does.
    """
    if additive:
        return _apply_clipped(example, ctx, color_float.add, ctx.uniform("delta", -0.8 * strength, 0.8 * strength))
    return _apply_clipped(example, ctx, color_float.multiply, _draw_factor(ctx, 0.8 * strength))


@augmenter("jitter_contrast", needs="0..1")
@editing.step
def jitter_contrast(example: Example, ctx: Context, *, strength: NonNegative = 1.0) -> Example:
    """Random contrast as in SimCLR, like torchvision's `ColorJitter(contrast=0.8 * strength)`.

    It pivots on each channel's own mean, where torchvision uses the mean grey level. The result is clipped to 0..1.

    Args:
        strength: At least 0. The factor is drawn uniformly within `0.8 * strength` of 1, and is never below 0.
    """
    return _apply_clipped(example, ctx, color_float.contrast, _draw_factor(ctx, 0.8 * strength))


@augmenter("jitter_saturation", needs="0..1")
@editing.step
def jitter_saturation(example: Example, ctx: Context, *, strength: NonNegative = 1.0) -> Example:
    """Random saturation as in SimCLR, like torchvision's `ColorJitter(saturation=0.8 * strength)`.

    It scales the S of HSV, as `tf.image.adjust_saturation` does, where torchvision blends with the greyscale image. The
    result is clipped to 0..1.

    Args:
        strength: At least 0. The factor is drawn uniformly within `0.8 * strength` of 1, and is never below 0.
    """
    require_rgb(example, ctx)
    return _apply_clipped(example, ctx, color_float.saturation, _draw_factor(ctx, 0.8 * strength))


@augmenter("jitter_hue", needs="0..1")
@editing.step
def jitter_hue(example: Example, ctx: Context, *, strength: NonNegative = 1.0) -> Example:
    """Random hue shift as in SimCLR, like torchvision's `ColorJitter(hue=0.2 * strength)`.

    The result is clipped to 0..1.

    Args:
        strength: At least 0. The shift is drawn uniformly, up to `0.2 * strength` of the colour wheel either way.
    """
    require_rgb(example, ctx)
    return _apply_clipped(example, ctx, color_float.hue, ctx.uniform("turns", -0.2 * strength, 0.2 * strength))


@augmenter("inception_color", needs="0..1")
@editing.step
def inception_color(
    example: Example,
    ctx: Context,
    *,
    fast_mode: bool = True,
    brightness: Amount = (-32 / 255, 32 / 255),
    saturation: Factor = (0.5, 1.5),
    hue: Amount = (-0.2, 0.2),
    contrast: Factor = (0.5, 1.5),
    ordering: Literal[0, 1, 2, 3] | None = None,
) -> Example:
    """Inception's colour distortion, as `distort_color` in TF-Slim. The nearest is torchvision's `ColorJitter`.

    Unlike there, brightness is added, saturation is the S of HSV, and the result is clipped to 0..1 only at the end.
    Each amount is a number, or a pair to draw it from uniformly.

    Args:
        fast_mode: If True, only brightness and saturation change. If False, hue and contrast do too.
        brightness: What is added to the pixels, on the 0..1 scale.
        saturation: A factor: 0 gives grey and 1 no change.
        hue: A shift, as a fraction of the colour wheel.
        contrast: A factor: 0 gives each channel's mean and 1 no change.
        ordering: The order of the changes, by their initials: 0 is BSHC, 1 SBCH, 2 CHBS and 3 HSCB; None draws one. In
            fast mode, None and 0 are BS, and the rest are SB.
    """
    require_rgb(example, ctx)
    adjustments: dict[str, tuple[Callable[..., tf.Tensor], float | tf.Tensor]] = {
        "brightness": (color_float.add, drawn(ctx, "brightness", brightness)),
        "saturation": (color_float.saturation, drawn(ctx, "saturation", saturation)),
    }

    def in_order(names: Sequence[str]) -> Example:
        def adjust(image: tf.Tensor) -> tf.Tensor:
            for name in names:
                kernel, amount = adjustments[name]
                image = kernel(image, amount, clip=name == names[-1])
            return image

        return ctx.map_images(example, adjust)

    if fast_mode:
        return in_order(("saturation", "brightness") if ordering else ("brightness", "saturation"))
    adjustments["hue"] = color_float.hue, drawn(ctx, "hue", hue)
    adjustments["contrast"] = color_float.contrast, drawn(ctx, "contrast", contrast)
    if ordering is not None:
        return in_order(_INCEPTION_ORDERS[ordering])
    branches = [functools.partial(in_order, names) for names in _INCEPTION_ORDERS]
    return ctx.switch(ctx.integer("ordering", 0, len(branches)), branches, example)
