"""Flips, quarter turns, affine and perspective warps. Masks, boxes and keypoints follow the image."""

from typing import Annotated

import tensorflow as tf

from ginfeed.registry.core.catalog import augmenter
from ginfeed.registry.core.parameters import (
    DECIDES_A_SHAPE,
    Amount,
    Between,
    Fill,
    Interpolation,
    Positive,
    Probability,
    drawn,
    drawn_method,
)
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.geometry.transforms import Affine, Flip, QuarterTurn, xy
from ginfeed.registry.kernels import matrices
from ginfeed.registry.steps import editing
from ginfeed.registry.steps.context import Context

_Shear = Annotated[float, Between(-89, 89)]


@augmenter("flip", needs=None, lazy=True)
def flip(example: Example, ctx: Context, *, probability: Probability = 0.5, vertical: bool = False) -> Example:
    """Mirrors left and right at random: a horizontal flip, like torchvision's `RandomHorizontalFlip`.

    Args:
        probability: The chance of a flip, from 0 to 1.
        vertical: If True, it mirrors top and bottom instead, like `RandomVerticalFlip`.
    """
    return ctx.warp(example, Flip(ctx.bernoulli("flip", probability), vertical))


@augmenter("quarter_turn", needs=None, lazy=True)
def quarter_turn(
    example: Example, ctx: Context, *, turns: Annotated[int, Between(0, 3), DECIDES_A_SHAPE] | None = None
) -> Example:
    """Rotates by a random multiple of 90 degrees, like Albumentations' `RandomRotate90` and PyTorch's `torch.rot90`.

    No pixel is changed or lost. With `flip`, it gives all eight orientations of a satellite or microscope image. A turn
    swaps the height and width, so make the image square first, or fix its size later.

    Args:
        turns: The number of anticlockwise quarter turns, from 0 to 3. None draws it uniformly.
    """
    return ctx.warp(example, QuarterTurn(ctx.integer("turns", 0, 4) if turns is None else turns))


@augmenter("rotate")
@editing.step
def rotate(
    example: Example,
    ctx: Context,
    *,
    degrees: Amount = (-30.0, 30.0),
    fill: Fill = 128,
    method: Interpolation = "nearest",
) -> Example:
    """Rotates about the centre, like torchvision's `RandomRotation` and Pillow's `Image.rotate`.

    A single number is a fixed angle, where torchvision reads it as a range around 0.

    Args:
        degrees: The angle in degrees, anticlockwise. A pair is a range to draw from.
        fill: The level, from 0 to 255, of the uncovered border, or one each for red, green and blue. Masks get
            IGNORE_LABEL. 'mirror' and 'reflect' reflect image and masks, with and without repeating the last pixel.
        method: The interpolation: 'nearest', 'bilinear', 'bicubic', or 'random' for one of the last two.
    """
    matrix = matrices.rotation(drawn(ctx, "degrees", degrees), ctx.size(example))
    return ctx.warp(example, Affine(matrix, fill, drawn_method(ctx, method)))


@augmenter("shear_x")
@editing.step
def shear_x(
    example: Example, ctx: Context, *, shear: Amount = (-0.3, 0.3), fill: Fill = 128, method: Interpolation = "nearest"
) -> Example:
    """Shears horizontally, like timm's `shear_x` and Model Garden's.

    The top row stays in place. `affine` takes degrees instead, and shears about the centre.

    Args:
        shear: The tangent of the angle: a row moves left by this times its distance from the top. A pair is a range to
            draw from.
        fill: The level, from 0 to 255, of the uncovered border, or one each for red, green and blue. Masks get
            IGNORE_LABEL. 'mirror' and 'reflect' reflect image and masks, with and without repeating the last pixel.
        method: The interpolation: 'nearest', 'bilinear', 'bicubic', or 'random' for one of the last two.
    """
    matrix = matrices.shear(x=drawn(ctx, "shear", shear))
    return ctx.warp(example, Affine(matrix, fill, drawn_method(ctx, method)))


@augmenter("shear_y")
@editing.step
def shear_y(
    example: Example, ctx: Context, *, shear: Amount = (-0.3, 0.3), fill: Fill = 128, method: Interpolation = "nearest"
) -> Example:
    """Shears vertically, like timm's `shear_y` and Model Garden's.

    The left column stays in place. `affine` takes degrees instead, and shears about the centre.

    Args:
        shear: The tangent of the angle: a column moves up by this times its distance from the left. A pair is a range
            to draw from.
        fill: The level, from 0 to 255, of the uncovered border, or one each for red, green and blue. Masks get
            IGNORE_LABEL. 'mirror' and 'reflect' reflect image and masks, with and without repeating the last pixel.
        method: The interpolation: 'nearest', 'bilinear', 'bicubic', or 'random' for one of the last two.
    """
    matrix = matrices.shear(y=drawn(ctx, "shear", shear))
    return ctx.warp(example, Affine(matrix, fill, drawn_method(ctx, method)))


@augmenter("translate_x")
@editing.step
def translate_x(
    example: Example, ctx: Context, *, pixels: Amount = (-4.0, 4.0), fill: Fill = 128, method: Interpolation = "nearest"
) -> Example:
    """Translates (shifts) horizontally, like timm's `translate_x_abs`.

    `affine` takes a fraction of the width instead.

    Args:
        pixels: The shift in pixels; a positive one moves the content left. A pair is a range to draw from.
        fill: The level, from 0 to 255, of the uncovered border, or one each for red, green and blue. Masks get
            IGNORE_LABEL. 'mirror' and 'reflect' reflect image and masks, with and without repeating the last pixel.
        method: The interpolation: 'nearest', 'bilinear', 'bicubic', or 'random' for one of the last two.
    """
    matrix = matrices.translation(x=drawn(ctx, "pixels", pixels))
    return ctx.warp(example, Affine(matrix, fill, drawn_method(ctx, method)))


@augmenter("translate_y")
@editing.step
def translate_y(
    example: Example, ctx: Context, *, pixels: Amount = (-4.0, 4.0), fill: Fill = 128, method: Interpolation = "nearest"
) -> Example:
    """Translates (shifts) vertically, like timm's `translate_y_abs`.

    `affine` takes a fraction of the height instead.

    Args:
        pixels: The shift in pixels; a positive one moves the content up. A pair is a range to draw from.
        fill: The level, from 0 to 255, of the uncovered border, or one each for red, green and blue. Masks get
            IGNORE_LABEL. 'mirror' and 'reflect' reflect image and masks, with and without repeating the last pixel.
        method: The interpolation: 'nearest', 'bilinear', 'bicubic', or 'random' for one of the last two.
    """
    matrix = matrices.translation(y=drawn(ctx, "pixels", pixels))
    return ctx.warp(example, Affine(matrix, fill, drawn_method(ctx, method)))


@augmenter("affine")
@editing.step
def affine(
    example: Example,
    ctx: Context,
    *,
    degrees: Amount = 0.0,
    scale: Positive | tuple[Positive, Positive] = 1.0,
    shear_x: _Shear | tuple[_Shear, _Shear] = 0.0,
    shear_y: _Shear | tuple[_Shear, _Shear] = 0.0,
    translate_x: Amount = 0.0,
    translate_y: Amount = 0.0,
    fill: Fill = 0,
    method: Interpolation = "nearest",
) -> Example:
    """Rotates, scales, shears and translates in one warp about the centre, like torchvision's `RandomAffine`.

    Each amount is a number, or a pair to draw it from uniformly. torchvision reads a single number as a range around 0.

    Args:
        degrees: The angle in degrees. It is clockwise, as in torchvision, and unlike that of `rotate`.
        scale: The factor for both sides, above 0.
        shear_x: The angle of a horizontal shear, in degrees from -89 to 89.
        shear_y: The angle of a vertical shear, in degrees from -89 to 89.
        translate_x: The shift to the right, as a fraction of the width. It is rounded to whole pixels.
        translate_y: The shift downwards, as a fraction of the height. It is rounded to whole pixels.
        fill: The level, from 0 to 255, of the uncovered border, or one each for red, green and blue. Masks get
            IGNORE_LABEL. 'mirror' and 'reflect' reflect image and masks, with and without repeating the last pixel.
        method: The interpolation: 'nearest', 'bilinear', 'bicubic', or 'random' for one of the last two.
    """
    size = ctx.size(example)
    angle, factor = drawn(ctx, "degrees", degrees), drawn(ctx, "scale", scale)
    shears = drawn(ctx, "shear_x", shear_x), drawn(ctx, "shear_y", shear_y)
    shift = tf.round(xy(size) * [drawn(ctx, "translate_x", translate_x), drawn(ctx, "translate_y", translate_y)])
    matrix = matrices.about_centre(size, angle, factor, shears, (shift[0], shift[1]))
    return ctx.warp(example, Affine(matrix, fill, drawn_method(ctx, method)))


@augmenter("perspective")
@editing.step
def perspective(
    example: Example,
    ctx: Context,
    *,
    distortion: Annotated[float, Between(0, 1)] = 0.5,
    probability: Probability = 0.5,
    fill: Fill = 0,
    method: Interpolation = "bilinear",
) -> Example:
    """Random perspective warp, which moves each corner inwards, like torchvision's `RandomPerspective`.

    Args:
        distortion: How far a corner can move, as a fraction of the way to the centre, from 0 to 1.
        probability: The chance of a warp, from 0 to 1.
        fill: The level, from 0 to 255, of the uncovered border, or one each for red, green and blue. Masks get
            IGNORE_LABEL. 'mirror' and 'reflect' reflect image and masks, with and without repeating the last pixel.
        method: The interpolation: 'nearest', 'bilinear', 'bicubic', or 'random' for one of the last two.
    """

    def warped() -> Example:
        sides = xy(size := ctx.size(example))
        farthest = tf.floor(distortion * (sides // 2) + 1e-4)  # float32 can fall just short of a whole number
        inwards = tf.cast(ctx.integer("inwards", 0, farthest + 1, [4, 2]), tf.float32)
        corners = tf.where([[False, False], [True, False], [True, True], [False, True]], sides - 1 - inwards, inwards)
        return ctx.warp(example, Affine(matrices.perspective(size, corners), fill, drawn_method(ctx, method)))

    return ctx.switch(tf.cast(ctx.bernoulli("apply", probability), tf.int32), [lambda: example, warped], example)
