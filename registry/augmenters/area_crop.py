"""The random crop of Inception and of `RandomResizedCrop`. Masks, boxes and keypoints follow the image."""

from typing import Annotated, Literal

import tensorflow as tf

from ginfeed.registry.core.catalog import augmenter
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.parameters import (
    DECIDES_A_SHAPE,
    Between,
    Fraction,
    Positive,
    Probability,
    Size,
    height_and_width,
)
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.geometry.lazy_image import LazyImage
from ginfeed.registry.geometry.transforms import Crop
from ginfeed.registry.kernels.resample import ImageSize
from ginfeed.registry.steps.context import Context
from ginfeed.registry.steps.scheduling import require_ordered
from ginfeed.registry.steps.step import Step


@augmenter("area_crop", needs=None, lazy=True)
def area_crop(
    example: Example,
    ctx: Context,
    *,
    min_area: Fraction = 0.08,
    max_area: Fraction = 1.0,
    min_aspect: Positive = 3 / 4,
    max_aspect: Positive = 4 / 3,
    aspect_of: Size | Literal["image"] = 1,
    min_cover: Probability = 0.0,
    attempts: Annotated[int, Between(1, 1000), DECIDES_A_SHAPE] = 10,
    fallback: Step | None = None,
    rule: Literal["tensorflow", "torchvision"] = "tensorflow",
) -> Example:
    """Random crop of random area and aspect ratio (Inception crop): the crop of torchvision's `RandomResizedCrop`.

    It does not resize: follow it with `resize`.

    Args:
        min_area: The smallest crop, as a fraction of the image's area, above 0.
        max_area: The largest crop, as a fraction of the image's area, at most 1.
        min_aspect: The lowest aspect ratio, width over height.
        max_aspect: The highest aspect ratio, width over height.
        aspect_of: A size, (height, width), by whose aspect ratio both limits are multiplied. A single number is a
            square, and 'image' the image's own size.
        min_cover: An attempt that covers less than this fraction of the image is rejected. It is TensorFlow's
            `min_object_covered`, from 0 to 1.
        attempts: The number of tries, from 1 to 1000.
        fallback: A crop step, such as `@augment.center_crop()`, to use if no attempt fits. By the rule 'tensorflow', it
            also replaces a crop of the whole image. None is the whole image or, by the rule 'torchvision', the largest
            centre crop within the aspect ratios.
        rule: How to draw. 'tensorflow' makes the aspect ratio and the height uniform, as
            `tf.image.sample_distorted_bounding_box` does. 'torchvision', which is timm's too, makes the ratio's
            logarithm and the area uniform.
    """
    require_ordered(ctx, min_area="max_area", min_cover="max_area", min_aspect="max_aspect")
    current = ctx.size(example)
    full_height, full_width = whole = [tf.cast(side, tf.float32) for side in current]
    min_pixels, max_pixels = min_area * full_height * full_width, max_area * full_height * full_width
    base_height, base_width = current if isinstance(aspect_of, str) else height_and_width(aspect_of)
    base_aspect = base_width / base_height
    if tf.is_tensor(base_aspect):
        base_aspect = tf.cast(base_aspect, tf.float32)
    narrowest, widest = min_aspect * base_aspect, max_aspect * base_aspect

    if rule == "torchvision":
        area = ctx.uniform("area", min_area, max_area, [attempts])
        log_aspect = ctx.uniform("log_aspect", tf.math.log(narrowest), tf.math.log(widest), [attempts])
        pixels, aspect = area * (full_height * full_width), tf.exp(log_aspect)
        heights, widths = tf.round(tf.sqrt(pixels / aspect)), tf.round(tf.sqrt(pixels * aspect))
        fits, tried = tf.minimum(heights, widths) > 0, {"area": area, "log_aspect": log_aspect}
        largest = tf.minimum(full_height, full_width / narrowest), tf.minimum(full_width, full_height * widest)
        whole = [tf.maximum(tf.round(side), 1) for side in largest]
    else:
        aspect = ctx.uniform("aspect", narrowest, widest, [attempts])
        tallest = tf.minimum(tf.round(tf.sqrt(max_pixels / aspect)), tf.math.ceil((full_width + 0.5) / aspect) - 1)
        tallest = tf.minimum(tallest, full_height)
        shortest = tf.minimum(tf.round(tf.sqrt(min_pixels / aspect)), tallest)
        heights = tf.cast(ctx.integer("height", shortest, tallest + 1, [attempts]), tf.float32)
        # Rounding may have put the area just outside its range.
        heights += tf.cast(heights * tf.round(heights * aspect) < min_pixels, tf.float32)
        heights -= tf.cast(heights * tf.round(heights * aspect) > max_pixels, tf.float32)
        widths = tf.round(heights * aspect)
        fits = (heights * widths >= min_pixels) & (heights * widths <= max_pixels)
        tried = {"aspect": aspect, "height": heights}
    fits &= (
        (heights <= full_height) & (widths <= full_width) & (heights * widths >= min_cover * full_height * full_width)
    )

    first = tf.reduce_min(tf.where(fits, tf.range(attempts), attempts))
    height, width = (
        tf.cast(tf.gather(tf.concat([sides, [otherwise]], 0), first), tf.int32)
        for sides, otherwise in zip((heights, widths), whole, strict=True)
    )
    top, left = ctx.integer("top", 0, current[0] - height + 1), ctx.integer("left", 0, current[1] - width + 1)
    window, other = Crop(top, left, height, width), fallback and _fallback_window(fallback, current, ctx)
    falls_back = first == attempts if rule == "torchvision" else (height == current[0]) & (width == current[1])
    if rule == "torchvision":
        other = other or Crop((current[0] - height) // 2, (current[1] - width) // 2, height, width)
    if other:
        window = Crop(*(tf.where(falls_back, *pair) for pair in zip(other, window, strict=True)))
    if tf.executing_eagerly():
        for name, values in tried.items():
            ctx.note(name, first, [*(f"{value:.4g}" for value in values), "none fits"])
        ctx.note("top", window.top)
        ctx.note("left", window.left)
    return ctx.warp(example, window)


def _fallback_window(crop: Step, current: ImageSize, ctx: Context) -> Crop:
    """The window that a crop step would take, found by running it on a lazy image that has a size but no pixels."""
    placeholder = LazyImage.of(tf.zeros([0, 0, 3]), None)._replace(sizes=(current,))
    match crop({"image": placeholder}, ctx)["image"].transforms if crop.entry.lazy else ():
        case [] if crop.entry.lazy:
            return Crop(0, 0, *current)
        case [Crop() as window]:
            return window
    raise ConfigError(f"its fallback must do nothing but crop, as @augment.center_crop() does; {crop!r} does more.")
