"""Gamma and Gaussian noise, which work on images of any depth and number of bands."""

import tensorflow as tf

from ginfeed.registry.core.catalog import augmenter
from ginfeed.registry.core.parameters import Factor, Positive, drawn
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.steps.context import Context


@augmenter("gamma", needs=("0..255", "0..1"))
def gamma(example: Example, ctx: Context, *, gamma: Positive | tuple[Positive, Positive] = (0.7, 1.5)) -> Example:
    """Gamma correction: raises values, on the 0..1 scale, to a power, like torchvision's `adjust_gamma`.

    Values are first clipped to their range. uint8 is rounded and stays uint8, and floats stay unrounded.

    Args:
        gamma: The power, above 0: less than 1 brightens, and more than 1 darkens. A pair is a range to draw from.
    """
    power, white = drawn(ctx, "gamma", gamma), _white(ctx)

    def corrected(values: tf.Tensor) -> tf.Tensor:
        return white * tf.clip_by_value(tf.cast(values, tf.float32) / white, 0, 1) ** power

    def apply(image: tf.Tensor) -> tf.Tensor:
        if image.dtype != tf.uint8:
            return corrected(image)
        return tf.gather(tf.cast(corrected(tf.range(256)) + 0.5, tf.uint8), tf.cast(image, tf.int32))

    return ctx.map_images(example, apply)


@augmenter("gaussian_noise", needs=("0..255", "0..1"))
def gaussian_noise(example: Example, ctx: Context, *, sigma: Factor = 0.1, clip: bool = True) -> Example:
    """Adds Gaussian noise to each value, like torchvision's `GaussianNoise`.

    Gives float32.

    Args:
        sigma: The standard deviation, at least 0. Always on the 0..1 scale. A pair is a range to draw from.
        clip: If True, the result is clipped to its range, 0..255 or 0..1.
    """
    std, white, noisy = drawn(ctx, "sigma", sigma), _white(ctx), dict(example)
    for name in ctx.fields(example, "image"):
        image = tf.cast(example[name], tf.float32)
        shape = image.shape.as_list() if image.shape.is_fully_defined() else tf.unstack(tf.shape(image))
        noise = ctx.normal(f"{name}_noise", std=std * white, shape=shape)
        values = image + tf.ensure_shape(noise, image.shape)
        noisy[name] = tf.clip_by_value(values, 0, white) if clip else values
    return noisy


def _white(ctx: Context) -> float:
    return 255.0 if ctx.pixel_range == "0..255" else 1.0
