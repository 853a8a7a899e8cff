"""Steps that change the range of the pixels."""

import numpy as np
import tensorflow as tf

from ginfeed.registry.catalog import augmenter
from ginfeed.registry.context import Context
from ginfeed.registry.fields import Example
from ginfeed.registry.parameters import Positive


@augmenter("rescale", gives="0..1")
def rescale(example: Example, ctx: Context) -> Example:
    """Divides by 255."""
    return ctx.map_images(example, lambda image: tf.cast(image, tf.float32) / 255)


@augmenter("normalize", needs=("0..255", "0..1"), gives="normalized")
def normalize(
    example: Example,
    ctx: Context,
    *,
    mean: float | tuple[float, float, float] = (0.485, 0.456, 0.406),
    std: Positive | tuple[Positive, Positive, Positive] = (0.229, 0.224, 0.225),
) -> Example:
    """Subtracts a mean and divides by a deviation, both on the 0..1 scale. The defaults are ImageNet's."""
    white = 255 if ctx.pixel_range == "0..255" else 1
    offset, factor = np.float32(np.multiply(mean, white)), np.float32(1 / np.multiply(std, white))
    return ctx.map_images(example, lambda image: (tf.cast(image, tf.float32) - offset) * factor)
