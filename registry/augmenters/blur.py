"""Gaussian blur."""

import math
from typing import Annotated, Literal

import tensorflow as tf

from ginfeed.registry.core.catalog import augmenter
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.parameters import DECIDES_A_SHAPE, Between, Positive, drawn
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.kernels import blur, edits
from ginfeed.registry.kernels.borders import Border
from ginfeed.registry.steps import editing
from ginfeed.registry.steps.context import Context

_MAX_RADIUS = 128
_BORDERS: dict[str, Border] = {"simclr": "constant", "torchvision": "reflect", "pillow": "mirror"}


@augmenter("gaussian_blur", needs=None)
@editing.step
def gaussian_blur(
    example: Example,
    ctx: Context,
    *,
    sigma: Positive | tuple[Positive, Positive] = (0.1, 2.0),
    radius: Annotated[int, Between(0, _MAX_RADIUS), DECIDES_A_SHAPE] | None = None,
    rule: Literal["simclr", "torchvision", "pillow"] = "simclr",
) -> Example:
    """Gaussian blur, like torchvision's `GaussianBlur` and Pillow's `ImageFilter.GaussianBlur`.

    Args:
        sigma: The standard deviation in pixels, above 0, which Pillow calls the radius. A pair is a range to draw from.
        radius: In pixels, from 0 to 128; the kernel size is twice this plus 1. None is a twentieth of the image's
            height, which must then be fixed. By the rule 'pillow', it is three times the highest `sigma`, rounded up.
        rule: Whose blur to reproduce. 'simclr' pads with zeros, so borders darken, and gives float32. 'torchvision' and
            'pillow' reflect the borders, and keep uint8. Pillow's kernel is three box blurs.
    """
    height, std = ctx.size(example)[0], drawn(ctx, "sigma", sigma)
    if radius is None and rule == "pillow":
        highest = sigma[1] if isinstance(sigma, tuple) else sigma
        if tf.is_tensor(highest):
            raise ConfigError(
                "its `sigma` is scheduled, but its radius is fixed. Bind `radius` to 3 times the highest."
            )
        radius = min(3 * math.ceil(highest), _MAX_RADIUS)
    if radius is None and not isinstance(height, int):
        raise ConfigError("its radius follows from the height, which is not fixed yet. Resize first, or bind `radius`.")
    weights = (blur.three_boxes if rule == "pillow" else blur.gaussian)(std, height // 20 if radius is None else radius)

    def blurred(image: tf.Tensor) -> tf.Tensor:
        is_kept = rule != "simclr" and image.dtype == tf.uint8
        return blur.blur(image if is_kept else edits.to_float(image), weights, _BORDERS[rule])

    return ctx.map_images(example, blurred)
