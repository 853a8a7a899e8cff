"""Crops of a given size or fraction, and padding. Masks, boxes and keypoints follow the image."""

from typing import Annotated, Literal

import numpy as np
import tensorflow as tf

from ginfeed.registry.augmenters.views import ViewCount
from ginfeed.registry.core.catalog import augmenter
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.fields import PIXEL_MASK
from ginfeed.registry.core.parameters import (
    DECIDES_A_SHAPE,
    Between,
    Finite,
    Fraction,
    Level,
    Size,
    height_and_width,
    is_ever,
)
from ginfeed.registry.core.tensor_types import Example, IntLike
from ginfeed.registry.geometry.mixed_crop import first_mixed_crop
from ginfeed.registry.geometry.transforms import Affine, Crop, Flip, Pad
from ginfeed.registry.kernels import matrices
from ginfeed.registry.kernels.resample import ImageSize
from ginfeed.registry.steps.context import Context, running_step, state_of

CenterRule = Literal["model_garden", "resnet", "inception", "simclr"]
Position = Literal["random", "center", "top_left"] | tuple[Annotated[int, Between(0)], Annotated[int, Between(0)]]

_LEAST_PADDED_SIDE = 1024
_STRIDE = 32  # what most networks downsample by


@augmenter("pad_crop", lazy=True)
def pad_crop(
    example: Example,
    ctx: Context,
    *,
    padding: Annotated[int, Between(0, 1024)] = 4,
    fill: Level | Literal["mirror", "reflect"] = 0,
) -> Example:
    """Random crop with padding, as is usual for CIFAR, like torchvision's `RandomCrop(size, padding)`.

    The crop has the size of the image before padding.

    Args:
        padding: Pixels added on each of the four sides, from 0 to 1024.
        fill: The padding's level, from 0 to 255. Masks are padded with IGNORE_LABEL. 'reflect' and 'mirror' reflect
            both instead, as torchvision's `padding_mode` 'reflect' and 'symmetric' do.
    """
    height, width = ctx.size(example)
    top, left = (ctx.integer(name, 0, 2 * padding + 1) for name in ("top", "left"))
    if isinstance(fill, str):
        shift = (tf.cast(offset - padding, tf.float32) for offset in (left, top))
        return ctx.warp(example, Affine(matrices.translation(*shift), fill))
    padded = ctx.warp(example, Pad(padding, padding, height + 2 * padding, width + 2 * padding, fill))
    return ctx.warp(padded, Crop(top, left, height, width))


@augmenter("center_crop", needs=None, lazy=True)
def center_crop(
    example: Example,
    ctx: Context,
    *,
    fraction: Fraction | None = None,
    rule: CenterRule = "model_garden",
    output_size: Size = 224,
) -> Example:
    """Centre crop of a fraction of the image, like Model Garden's `center_crop_image`.

    It does not resize: follow it with `resize`. For torchvision's `CenterCrop`, which takes a size in pixels, use
    `crop_or_pad` with both positions at 'center'.

    Args:
        fraction: The crop's side over the image's shorter side, above 0 and at most 1. None is 0.875 or, by the rule
            'resnet', S / (S + 32), where S is the shorter side of `output_size`.
        rule: Whose crop to reproduce. 'model_garden' and 'resnet' keep a square, and round its position differently.
            'inception' keeps `fraction` of each side. 'simclr' is 'model_garden', but does not crop if no side of
            `output_size` is above 32.
        output_size: The size that a later step resizes to, in pixels: a side, or (height, width). Only 'resnet' and
            'simclr' use it.
    """
    if rule == "simclr" and max(height_and_width(output_size)) <= 32:
        return example
    if fraction is None and rule == "resnet":
        shorter = _smaller(*height_and_width(output_size))
        fraction = shorter / (shorter + 32)
    elif fraction is None:
        fraction = 0.875
    return ctx.warp(example, center_window(ctx.size(example), fraction, rule))


@augmenter("crop_or_pad", lazy=True)
def crop_or_pad(
    example: Example,
    ctx: Context,
    *,
    size: Size,
    crop_at: Position | None = "random",
    pad_at: Position = "random",
    fill: Annotated[float, Between(0, 255)] = 0.0,
) -> Example:
    """Crops or pads to a fixed size, like timm's `RandomCropOrPad` or, at 'center', torchvision's `CenterCrop`.

    Each axis is padded if it is too short and cropped if it is too long. A position is 'random', 'center', 'top_left',
    or an offset (top, left) in pixels, which is lowered if it does not fit.

    Args:
        size: The result's size in pixels: a side, or (height, width).
        crop_at: The position of the crop in the image. With None, an image that would have to be cropped is a bad
            record.
        pad_at: The position of the image in the padded result.
        fill: The padding's level, from 0 to 255; one with a fraction makes the image float32. Masks are padded with
            IGNORE_LABEL.
    """
    current, wanted = ctx.size(example), height_and_width(size)
    canvas = _larger_sides(current, wanted)

    def offsets(name: str, position: Position, inner: ImageSize) -> list[int | tf.Tensor]:
        slack = [whole - part for whole, part in zip(canvas, inner, strict=True)]
        if position == "random":
            return [ctx.integer(f"{name}_{end}", 0, room + 1) for end, room in zip(("top", "left"), slack, strict=True)]
        if position == "center":
            return [_half_to_even(room) for room in slack]
        if position == "top_left":
            return [0, 0]
        return [tf.minimum(*pair) for pair in zip(position, slack, strict=True)]

    if crop_at is None:
        _require_room(ctx, current, wanted, "IMAGE_SIZE")
    top, left = offsets("pad", pad_at, current)
    padded = ctx.warp(example, Pad(top, left, canvas[0], canvas[1], fill))
    top, left = offsets("crop", crop_at or "top_left", wanted)
    return ctx.warp(padded, Crop(top, left, *wanted))


@augmenter("random_crop", needs=None, lazy=True)
def random_crop(
    example: Example,
    ctx: Context,
    *,
    size: Size,
    cat_max_ratio: Fraction = 1.0,
    attempts: Annotated[int, Between(1, 100), DECIDES_A_SHAPE] = 10,
) -> Example:
    """Random crop that can avoid crops of mostly one class, like mmsegmentation's `RandomCrop`.

    A side that is shorter than `size` stays as it is: follow it with `pad_to_size`. For torchvision's
    `RandomCrop(pad_if_needed=True)`, use `crop_or_pad`.

    Args:
        size: The crop's size in pixels: a side, or (height, width).
        cat_max_ratio: A crop is drawn again unless each id of `mask` has less than this share of its pixels, above 0
            and at most 1. Pixels of IGNORE_LABEL do not count. With 1, any crop will do, and it needs no mask.
        attempts: How many crops are checked, from 1 to 100. If all fail, one more is drawn and kept.
    """
    current = ctx.size(example)
    height, width = map(_smaller, current, height_and_width(size))
    is_checked = is_ever(cat_max_ratio < 1)
    if is_checked and "mask" not in ctx.fields(example, "mask"):
        raise ConfigError(
            "its cat_max_ratio counts the classes of the field 'mask', and there is none. Add 'mask' to "
            "Pipeline.fields, or bind augment.random_crop.cat_max_ratio = 1."
        )
    positions = tf.stack([current[0] - height + 1, current[1] - width + 1])
    corners = ctx.integer("corner", 0, positions, [attempts + 1 if is_checked else 1, 2])
    number = 0
    if is_checked:
        number = first_mixed_crop(example["mask"], corners, (height, width), ctx.ignore_label, cat_max_ratio)
        if tf.is_tensor(cat_max_ratio):  # a schedule may reach 1
            number = tf.where(cat_max_ratio < 1, number, 0)
        ctx.note("attempt", number + 1)
    top, left = tf.unstack(tf.gather(corners, number))
    ctx.note("top", top)
    ctx.note("left", left)
    return ctx.warp(example, Crop(top, left, height, width))


@augmenter("pad_to_size", needs=None, lazy=True)
def pad_to_size(
    example: Example, ctx: Context, *, size: Size | None, fill: Finite = 0.0, mask: bool = False
) -> Example:
    """Pads below and on the right to a fixed size, like mmcv's `Pad`. The nearest is torchvision's `Pad`.

    Unlike `crop_or_pad`, it may follow `normalize`.

    Args:
        size: The result's size in pixels: a side, or (height, width). A larger image is a bad record. None is 1,024 a
            side or, after `resize_to_fit`, as much more as the split's images need, in steps of 32.
        fill: The padding's value, on the scale that the pixels have here: after `normalize`, 0 is the mean colour.
            Masks are padded with IGNORE_LABEL.
        mask: If True, it adds `pixel_mask`, a bool [H, W] that is false in the padding, as DETR takes it. No step that
            moves pixels may then follow.
    """
    current, wanted = ctx.size(example), _size_for_all(ctx) if size is None else height_and_width(size)
    _require_room(ctx, current, wanted, "EVAL_SIZE" if size is None else "augment.pad_to_size.size")
    padded = ctx.warp(example, Pad(0, 0, *_larger_sides(current, wanted), fill))
    padded = ctx.warp(padded, Crop(0, 0, *wanted))  # so that even a bad record has the size
    if not mask:
        return padded
    ctx.declare(PIXEL_MASK, "other")
    state_of(ctx).fixed_by = repr(running_step(ctx))
    rows, columns = (tf.range(whole) < part for whole, part in zip(wanted, current, strict=True))
    return {**padded, PIXEL_MASK: rows[:, None] & columns}


def _require_room(ctx: Context, current: ImageSize, wanted: ImageSize, binding: str) -> None:
    message = f"it is {{}} by {{}} pixels, and only {{}} by {{}} fit. Raise {binding}."
    ctx.require(tf.stack(current) <= tf.stack(wanted), message, *current, *wanted)


@augmenter("ten_crop", needs=None)
def ten_crop(example: Example, ctx: Context, *, size: Size) -> list[Example]:
    """Ten views for evaluation: the four corners and the centre, and their flips, like torchvision's `TenCrop`.

    The views are in torchvision's order, and become axis 1 of the batch. Put it after `resize_to_cover`.

    Args:
        size: Each crop's size in pixels: a side, or (height, width). A smaller image is a bad record.
    """
    current, wanted = ctx.size(example), height_and_width(size)
    padded, (down, across) = _large_enough(example, ctx, current, wanted)
    corners = [(0, 0), (0, across), (down, 0), (down, across), (_half_to_even(down), _half_to_even(across))]
    return [ctx.warp(each, Crop(*corner, *wanted)) for each in (padded, ctx.warp(padded, Flip())) for corner in corners]


@augmenter("spaced_crops", needs=None, lazy=True)
def spaced_crops(example: Example, ctx: Context, *, size: Size, count: ViewCount = 3) -> Example | list[Example]:
    """Evenly spaced crops from one end of the image to the other, as views: the three crops of video evaluation.

    Put it after `resize_to_cover`. The nearest is torchvision's `FiveCrop`.

    Args:
        size: Each crop's size in pixels: a side, or (height, width). A smaller image is a bad record.
        count: The number of crops, from 1 to 64. One is the centre, and makes no axis of views.
    """
    current, wanted = ctx.size(example), height_and_width(size)
    padded, (down, across) = _large_enough(example, ctx, current, wanted)
    if count == 1:
        return ctx.warp(padded, Crop(_half_to_even(down), _half_to_even(across), *wanted))
    corners = [(down * number // (count - 1), across * number // (count - 1)) for number in range(count)]
    return [ctx.warp(padded, Crop(*corner, *wanted)) for corner in corners]


def _large_enough(
    example: Example, ctx: Context, current: ImageSize, wanted: tuple[int, int]
) -> tuple[Example, ImageSize]:
    """Requires room for a crop, and gives the pixels to spare. It pads so that even a bad record can be cropped."""
    message = f"it is {{}} by {{}} pixels, too small for crops of {wanted}. Put @augment.resize_to_cover() first."
    ctx.require(tf.stack(current) >= wanted, message, *current)
    height, width = _larger_sides(current, wanted)
    return ctx.warp(example, Pad(0, 0, height, width)), (height - wanted[0], width - wanted[1])


def _size_for_all(ctx: Context) -> tuple[int, int]:
    all_sizes = state_of(ctx).all_sizes
    largest = (all_sizes() if all_sizes else np.zeros([0, 2], int)).max(0, initial=_LEAST_PADDED_SIDE)
    height, width = (-(-largest // _STRIDE) * _STRIDE).tolist()
    return height, width


def _larger_sides(current: ImageSize, wanted: ImageSize) -> ImageSize:
    """The size that holds both. A static side stays a Python int."""
    height, width = (
        max(a, b) if isinstance(a, int) and isinstance(b, int) else tf.maximum(a, b)
        for a, b in zip(current, wanted, strict=True)
    )
    return height, width


def _smaller(one: IntLike, other: IntLike) -> IntLike:
    return min(one, other) if isinstance(one, int) and isinstance(other, int) else tf.minimum(one, other)


def _half_to_even(room: IntLike) -> IntLike:
    """Half a number, rounded as in torchvision."""
    return room // 2 + room % 4 // 3


def center_window(current: ImageSize, fraction: float, rule: CenterRule) -> Crop:
    """The window of a centre crop. The rules differ in rounding, which published evaluation figures depend on."""
    # A static size is worked out in NumPy, so that the window is static too.
    is_static = all(isinstance(side, int) for side in current) and not tf.is_tensor(fraction)
    xp, cast = (np, np.asarray) if is_static else (tf, tf.cast)
    sides = cast(xp.stack(current), "float64" if rule == "inception" else "float32")
    fraction = tf.cast(fraction, sides.dtype) if tf.is_tensor(fraction) else fraction
    if rule == "inception":
        corner = (sides - sides * fraction) // 2
        size = sides - 2 * corner
    else:
        exact = xp.maximum(xp.minimum(sides, sides[::-1]) * fraction, 1.0)
        size = xp.floor(exact)
        corner = (sides - size + 1 if rule == "resnet" else sides - exact) // 2
    numbers = corner[0], corner[1], size[0], size[1]
    return Crop(*(int(number) if is_static else tf.cast(number, tf.int32) for number in numbers))
