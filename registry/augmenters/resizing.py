"""Steps that resize. Images become float32 by default, masks take the nearest pixel, and boxes and keypoints follow."""

import functools
import math
from collections.abc import Callable
from typing import Annotated, Literal

import numpy as np
import tensorflow as tf

from ginfeed.registry.core.catalog import augmenter
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.parameters import (
    DECIDES_A_SHAPE,
    Between,
    Count,
    Fraction,
    NonNegative,
    Side,
    Size,
    drawn,
    drawn_method,
    height_and_width,
)
from ginfeed.registry.core.tensor_types import Example, IntLike
from ginfeed.registry.geometry.transforms import Crop, Pad, Resize
from ginfeed.registry.kernels.resample import ImageSize, Method
from ginfeed.registry.steps.context import Context, running_step, state_of
from ginfeed.registry.steps.scheduling import require_ordered

_Scale = Annotated[float, Between(0, 64)]
_Ratio = Annotated[float, Between(0, 64, excludes_low=True)]
_SizeLimit = Size | Annotated[int, Between(0, 0)] | tuple[()] | tuple[int, int] | None  # 0 and () mean None


@augmenter("resize", needs=None, lazy=True)
def resize(
    example: Example,
    ctx: Context,
    *,
    size: Size,
    method: Method | Literal["random"] = "bilinear",
    antialias: bool = False,
    rounded: bool = False,
) -> Example:
    """Resizes to a fixed size, ignoring the aspect ratio, like torchvision's `Resize((height, width))`.

    It computes what `tf.image.resize` does or, with `antialias` and `rounded`, what Pillow does. A single number means
    a square; to resize the shorter side, as torchvision then does, use `resize_to_cover`.

    Args:
        size: The result's size in pixels: a side, or (height, width).
        method: The interpolation: 'bilinear', 'bicubic', 'nearest', 'area' or 'lanczos3'. 'random' draws bilinear or
            bicubic, as timm does.
        antialias: If True, it filters when shrinking, as Pillow does, and torchvision by default.
        rounded: If True, it clips and rounds to uint8, as Pillow does. If False, it gives unrounded float32.
    """
    return ctx.warp(example, Resize(*height_and_width(size), drawn_method(ctx, method), antialias, rounded=rounded))


@augmenter("resize_to_cover", needs=None, lazy=True)
def resize_to_cover(
    example: Example,
    ctx: Context,
    *,
    size: Size,
    fraction: Annotated[Fraction, DECIDES_A_SHAPE] = 1.0,
    method: Method = "bilinear",
    antialias: bool = False,
    rounded: bool = False,
    floor_size: bool = False,
) -> Example:
    """Resizes the shorter side and keeps the aspect ratio, like torchvision's `Resize(size)`.

    The result is the smallest that covers `size` / `fraction` on both axes.

    Args:
        size: The size of the crop that follows, in pixels: a side, or (height, width).
        fraction: How much of the resized side that crop takes, above 0 and at most 1: timm's `crop_pct`. A size of 224
            at 0.875 resizes the shorter side to 256.
        method: The interpolation: 'bilinear', 'bicubic', 'nearest', 'area' or 'lanczos3'.
        antialias: If True, it filters when shrinking, as Pillow does, and torchvision by default.
        rounded: If True, it clips and rounds to uint8, as Pillow does. If False, it gives unrounded float32.
        floor_size: If True, `size` / `fraction` is rounded down, as in timm: 224 / 0.95 is 235, and not 236.
    """
    height, width = (_enlarged(side, fraction, floor_size) for side in height_and_width(size))
    scaled = _scaled_to(ctx.size(example), (height, width), cover=True)
    return ctx.warp(example, Resize(*scaled, method, antialias, rounded=rounded))


def _enlarged(side: IntLike, fraction: float, floors: bool) -> IntLike:
    if isinstance(side, int):
        return math.floor(side / fraction) if floors else round(side / fraction)
    exact = tf.cast(side, tf.float64) / fraction
    return tf.cast(exact if floors else tf.round(exact), tf.int32)


@augmenter("cover_and_crop", needs=None, lazy=True)
def cover_and_crop(
    example: Example,
    ctx: Context,
    *,
    size: Size,
    crop_at: Literal["random", "center"] = "random",
    method: Method = "bicubic",
) -> Example:
    """Resizes to just cover a size, with antialiasing, and crops to it, as diffusion models are trained.

    It adds what SDXL is conditioned on: `original_size`, and `crop_corner`, the crop's top and left in the resized
    image. The nearest is torchvision's `Resize` and then `RandomCrop`. Gives uint8.

    Args:
        size: The result's size in pixels: a side, or (height, width).
        crop_at: 'random' or 'center'. Evaluation always takes the centre.
        method: The interpolation: 'bilinear', 'bicubic', 'nearest', 'area' or 'lanczos3'.
    """
    current, wanted = ctx.size(example), height_and_width(size)
    sides, goal = (tf.cast(tf.stack(each), tf.int64) for each in (current, wanted))
    # Each side as if the other just reached its goal, rounded to the nearest pixel.
    scaled = (2 * sides * goal[::-1] + sides[::-1]) // tf.maximum(2 * sides[::-1], 1)
    covering = tf.cast(tf.maximum(scaled, goal), tf.int32)
    slack = covering - tf.stack(wanted)
    corner = ctx.integer("corner", 0, slack + 1, [2]) if crop_at == "random" and ctx.training else slack // 2
    is_rounded = ctx.pixel_range == "0..255" and not ctx.is_deep
    resized = ctx.warp(example, Resize(covering[0], covering[1], method, antialias=True, rounded=is_rounded))
    cropped = ctx.warp(resized, Crop(corner[0], corner[1], *wanted))
    return {"original_size": tf.stack(current), **cropped, "crop_corner": corner}


@augmenter("resize_to_fit", needs=None, lazy=True)
def resize_to_fit(
    example: Example,
    ctx: Context,
    *,
    longer_side: Side,
    shorter_side: Side | None = None,
    ratio: _Ratio | tuple[_Ratio, _Ratio] = 1.0,
    max_size: Size | None = None,
    rounded: bool = False,
    rule: Literal["mmcv", "detr"] = "mmcv",
) -> Example:
    """Resizes to limits on the longer and the shorter side, like mmcv's `Resize` and `RandomResize` with `keep_ratio`.

    The nearest is torchvision's `Resize(size, max_size)`. The result is the largest within the limits that keeps the
    aspect ratio, with each side rounded to the nearest pixel. It is bilinear with no antialiasing, and adds the fields
    `original_size` and `resized_size`.

    Args:
        longer_side: The limit on the longer side, in pixels.
        shorter_side: The limit on the shorter side, in pixels. None is no limit.
        ratio: Multiplies both limits, which are then rounded down. Above 0 and at most 64. A pair is a range to draw
            from: mmcv's `ratio_range`.
        max_size: A further limit in pixels, such as the size that a later step pads to: a side, or (height, width).
            `ratio` does not change it.
        rounded: If True, it rounds to uint8, as OpenCV does. If False, it gives unrounded float32.
        rule: 'detr' does as Hugging Face's `DetrImageProcessor`: it rounds the longer side down, and antialiases. It
            takes no `ratio` or `max_size`.
    """
    if rule == "detr":
        if ratio != 1 or max_size:
            raise ConfigError("by the rule 'detr' it takes no ratio or max_size. Remove those.")
        size = _detr_size(ctx.size(example), shorter_side or longer_side, longer_side)
        return _with_size_fields(example, ctx.warp(example, Resize(*size, antialias=True, rounded=rounded)), ctx)
    if shorter_side and shorter_side > longer_side:
        raise ConfigError(f"its shorter_side, {shorter_side}, is above its longer_side, {longer_side}. Raise that.")
    current, factor = ctx.size(example), drawn(ctx, "ratio", ratio)
    is_constant = not any(map(tf.is_tensor, tf.nest.flatten([factor, max_size])))

    def fitted(size: ImageSize) -> ImageSize:
        # A static size is worked out in NumPy, so that the result is static too.
        is_static = is_constant and all(isinstance(side, int) for side in size)
        xp, cast = (np, np.asarray) if is_static else (tf, tf.cast)
        sides = cast(xp.stack(size), "int64")
        scale = tf.cast(factor, tf.float64) if tf.is_tensor(factor) else np.float64(factor)
        limits = cast(scale * np.array([longer_side, shorter_side or longer_side], float), "int64")
        limits = xp.where(sides[0] > sides[1], limits, limits[::-1])  # of the height and the width
        if max_size:
            limits = xp.minimum(limits, cast(xp.stack(height_and_width(max_size)), "int64"))
        # In integers, since a float scale can lose a pixel. Each side is as if the other reached its limit.
        scaled = (2 * sides * limits[::-1] + sides[::-1]) // xp.maximum(2 * sides[::-1], 1)
        result = cast(xp.maximum(xp.minimum(scaled, limits), 1), "int32")
        height, width = result.tolist() if is_static else tf.unstack(result)
        return height, width

    state = state_of(ctx)
    all_sizes = state.all_sizes
    resized = ctx.warp(example, Resize(*fitted(current), rounded=rounded))
    if all_sizes and is_constant:
        fitted_sizes = functools.partial(_mapped, fitted, all_sizes)
        state.all_sizes = functools.partial(state.samples.once, running_step(ctx), fitted_sizes)
    return _with_size_fields(example, resized, ctx)


def _detr_size(current: ImageSize, shorter_side: int, longer_side: int) -> ImageSize:
    """In float64, and in the order of Hugging Face's operations, since their rounding decides the last pixel."""
    sides = tf.cast(tf.stack(current), tf.float64)
    shorter, longer = tf.reduce_min(sides), tf.reduce_max(sides)
    exact = tf.where(longer / shorter * shorter_side > longer_side, longer_side * shorter / longer, shorter_side)
    scaled = tf.where(sides == shorter, tf.round(exact), tf.floor(exact * longer / shorter))
    height, width = tf.unstack(tf.cast(tf.maximum(tf.where(tf.round(exact) == shorter, sides, scaled), 1), tf.int32))
    return height, width


def _mapped(function: Callable[[ImageSize], ImageSize], all_sizes: Callable[[], np.ndarray]) -> np.ndarray:
    return np.array([function((height, width)) for height, width in all_sizes().tolist()], int).reshape(-1, 2)


@augmenter("resize_to_range", needs=None, lazy=True)
def resize_to_range(
    example: Example,
    ctx: Context,
    *,
    crop_size: Size,
    min_size: _SizeLimit = None,
    max_size: _SizeLimit = None,
    factor: Annotated[Count, DECIDES_A_SHAPE] | None = None,
) -> Example:
    """Resizes into a range of sizes and keeps the aspect ratio, as DeepLab2's `resize_to_range`.

    The nearest is torchvision's `RandomShortestSize` with one `min_size`. It is bilinear with aligned corners, and adds
    the fields `original_size` and `resized_size`. In training it resizes only if a limit is set. Each size is in
    pixels: a side, or (height, width).

    Args:
        crop_size: The size of the crop that follows. `max_size` must not be above it.
        min_size: The image is scaled, up or down, to just cover this. None or 0 is no limit.
        max_size: The image is then shrunk to fit this, if it is larger. None or 0 is no limit in training, and
            `crop_size` in evaluation.
        factor: If set, each side is rounded up to a multiple of this plus 1, as a network with this output stride
            needs.
            `max_size` is first rounded down to such a number, so that it still holds.
    """
    crop, (lower, upper) = height_and_width(crop_size), map(_parse_limit, (min_size, max_size))
    if upper and (upper[0] > crop[0] or upper[1] > crop[1]):
        raise ConfigError(
            f"augment.resize_to_range.max_size, {upper}, is above the crop, {crop}. Lower it, or raise IMAGE_SIZE."
        )
    current = ctx.size(example)
    if ctx.training and not lower and not upper:
        return _with_size_fields(example, example, ctx)
    if lower:
        current = _scaled_to(current, lower, cover=True)
    if upper := upper or (None if ctx.training else crop):
        height, width = (side - (side - 1) % (factor or 1) for side in upper)
        fitted, fits = _scaled_to(current, (height, width), cover=False), (current[0] <= height) & (current[1] <= width)
        current = _where(fits, current[0], fitted[0]), _where(fits, current[1], fitted[1])
    height, width = (side + (1 - side) % (factor or 1) for side in current)
    return _with_size_fields(example, ctx.warp(example, Resize(height, width, align_corners=True)), ctx)


@augmenter("random_scale", needs=None, lazy=True)
def random_scale(
    example: Example,
    ctx: Context,
    *,
    min_scale: _Scale = 0.5,
    max_scale: Annotated[float, Between(0, 64, excludes_low=True)] = 2.0,
    step: NonNegative = 0.25,
    relative_to: Size | None = None,
    align_corners: bool = True,
) -> Example:
    """Scale jitter: resizes by a random factor and keeps the aspect ratio, like torchvision's `ScaleJitter`.

    The defaults are DeepLab2's style; for torchvision's, set `relative_to`, `step = 0` and `align_corners = False`. It
    is bilinear with no antialiasing, and adds the fields `original_size` and `resized_size`.

    Args:
        min_scale: The lowest factor for the sides, from 0 to 64.
        max_scale: The highest factor for the sides, above 0 and at most 64.
        step: The factor is one of evenly spaced values about this far apart, both ends included. With 0, it is uniform
            over the range.
        relative_to: A size in pixels that the image just fits at a factor of 1: torchvision's `target_size`. With None,
            1 is the image's own size.
        align_corners: If True, the centres of the corner pixels stay in the corners, as in DeepLab2.
    """
    require_ordered(ctx, min_scale="max_scale")
    is_scheduled = any(map(tf.is_tensor, (min_scale, max_scale, step)))
    if is_scheduled:
        min_scale, max_scale, step = (tf.cast(each, tf.float64) for each in (min_scale, max_scale, step))
        intervals = tf.floor(tf.math.divide_no_nan(max_scale - min_scale, step) + 1e-5)  # they came as float32
        stepped = tf.cast(ctx.integer("scale", 0, intervals + 1), tf.float64) / tf.maximum(intervals, 1)
        share = tf.where(step > 0, stepped, tf.cast(ctx.uniform("scale"), tf.float64))
    elif min_scale == max_scale:
        share = 0.0
    elif step:
        intervals = math.floor((max_scale - min_scale) / step + 1e-9)
        share = tf.cast(ctx.integer("scale", 0, intervals + 1), tf.float64) / max(intervals, 1)
    else:
        share = tf.cast(ctx.uniform("scale"), tf.float64)
    sides = tf.cast(tf.stack(ctx.size(example)), tf.float64)
    scale = min_scale + share * (max_scale - min_scale)
    ctx.note("factor", scale)
    if relative_to:
        scale *= tf.reduce_min(tf.cast(tf.stack(height_and_width(relative_to)), tf.float64) / sides)
    height, width = tf.unstack(tf.maximum(tf.cast(sides * scale + 1e-6, tf.int32), 1))  # 10 * 0.7 must be 7
    return _with_size_fields(example, ctx.warp(example, Resize(height, width, align_corners=align_corners)), ctx)


@augmenter("keep_resized")
def keep_resized(
    example: Example, ctx: Context, *, size: Size, fill: Annotated[float, Between(0, 255)] = 127.5
) -> Example:
    """Saves a copy of the image as the field `resized_image`, as DeepLab2 does. Later steps leave it alone.

    The copy is float32, and is padded below and on the right. torchvision and timm have no counterpart.

    Args:
        size: The padded size in pixels: a side, or (height, width). A larger image is a bad record.
        fill: The padding's level, from 0 to 255.
    """
    current, (height, width) = ctx.size(example), height_and_width(size)
    message = (
        f"it is {{}} by {{}} pixels, which resized_image cannot hold. Raise augment.keep_resized.size from {size}."
    )
    ctx.require(tf.stack(current) <= (height, width), message, *current)
    image = tf.cast(example["image"][:height, :width], tf.float32)
    ctx.declare("resized_image", "other")
    return {**example, "resized_image": ctx.warp({"image": image}, Pad(0, 0, height, width, fill))["image"]}


def _with_size_fields(before: Example, after: Example, ctx: Context) -> Example:
    """Adds `resized_size`, and `original_size` unless an earlier step has."""
    return {"original_size": tf.stack(ctx.size(before)), **after, "resized_size": tf.stack(ctx.size(after))}


def _parse_limit(size: _SizeLimit) -> tuple[int, int] | None:
    """A height and width, or None for no limit. As in DeepLab2, a size that is empty or holds a 0 is no limit."""
    if not size:
        return None
    sides = height_and_width(size)
    if min(sides) < 0:
        raise ConfigError(f"the size {size} has a negative side. Give a height and width in pixels, or None.")
    return sides if all(sides) else None


def _scaled_to(current: ImageSize, goal: ImageSize, cover: bool) -> ImageSize:
    """`current`, scaled to just cover `goal` or just fit it. In integers, since a float scale can lose a pixel."""
    height, width, *size = (side if isinstance(side, int) else tf.cast(side, tf.int64) for side in (*current, *goal))
    by_height = size[0] * width >= size[1] * height if cover else size[0] * width <= size[1] * height
    sides = _where(by_height, size[0], height * size[1] // width), _where(by_height, width * size[0] // height, size[1])
    height, width = (_where(side < 1, 1, side) for side in sides)
    return height, width


def _where(condition: bool | tf.Tensor, if_true: int | tf.Tensor, if_false: int | tf.Tensor) -> int | tf.Tensor:
    """`tf.where` for sides, which leaves a static side a Python int."""
    if isinstance(condition, bool):
        return if_true if condition else if_false
    return tf.where(condition, tf.cast(if_true, tf.int32), tf.cast(if_false, tf.int32))
