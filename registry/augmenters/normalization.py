"""Steps that change the range of the pixel values: rescaling, normalising, standardising and clipping."""

import numpy as np
import tensorflow as tf

from ginfeed.registry.augmenters.color_checks import require_one_a_channel
from ginfeed.registry.core.catalog import augmenter
from ginfeed.registry.core.parameters import Fraction, Probability
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.kernels import color_float
from ginfeed.registry.steps import editing
from ginfeed.registry.steps.context import Context

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@augmenter("rescale", gives="0..1", lazy=True)
def rescale(example: Example, ctx: Context) -> Example:
    """Scales pixels from 0..255 to 0..1, like torchvision's `ToDtype(torch.float32, scale=True)`."""
    return ctx.rescale(example, 0, 1 / 255)


@augmenter("normalize", needs=("0..255", "0..1"), gives="normalized", lazy=True)
def normalize(
    example: Example,
    ctx: Context,
    *,
    mean: Probability | tuple[Probability, ...] = IMAGENET_MEAN,
    std: Fraction | tuple[Fraction, ...] = IMAGENET_STD,
) -> Example:
    """Normalises each channel to (value - mean) / std, like torchvision's `Normalize`.

    It also takes pixels in 0..255, so it needs no `rescale` before it. The defaults are ImageNet's statistics.

    Args:
        mean: One number, or one for each channel. Always on the 0..1 scale.
        std: The standard deviation, above 0: one number, or one for each channel. Always on the 0..1 scale.
    """
    remedy = "augment.normalize.mean = 0.5 and augment.normalize.std = 0.25"
    require_one_a_channel(example, ctx, remedy, mean=mean, std=std)
    max_value = 255 if ctx.pixel_range == "0..255" else 1
    multiply = tf.multiply if any(map(tf.is_tensor, tf.nest.flatten([mean, std]))) else np.multiply
    return ctx.rescale(example, multiply(mean, max_value), 1 / multiply(std, max_value))


@augmenter("standardize", gives="normalized")
def standardize(example: Example, ctx: Context) -> Example:
    """Per-image standardisation to mean 0 and standard deviation 1, as `tf.image.per_image_standardization`.

    The statistics are taken over all channels together. torchvision and timm have no counterpart.
    """

    def standardized(image: tf.Tensor) -> tf.Tensor:
        values = tf.cast(image, tf.float32)
        for _ in range(2):  # the second pass takes out the first one's rounding, which a flat image would magnify
            values -= tf.reduce_mean(values)
        return values * tf.math.rsqrt(tf.maximum(tf.reduce_mean(values**2), 1 / tf.cast(tf.size(values), tf.float32)))

    return ctx.map_images(example, standardized)


@augmenter("clip", needs=("0..255", "0..1"))
@editing.step
def clip(example: Example, ctx: Context) -> Example:
    """Clips (clamps) pixels to their range, 0..255 or 0..1, like PyTorch's `torch.clamp`.

    Use it after bicubic resizing, which overshoots.
    """
    max_value = 255 if ctx.pixel_range == "0..255" else 1
    return ctx.map_images(example, lambda image: color_float.clip(image, max_value))
