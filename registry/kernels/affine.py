"""Affine and perspective warps of [H, W, C] images and masks of any dtype."""

import functools
from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np
import tensorflow as tf

from ginfeed.registry.core.tensor_types import FloatLike, IntLike
from ginfeed.registry.kernels import edits
from ginfeed.registry.kernels.borders import BORDERS, Border, reflected
from ginfeed.registry.kernels.dispatch import run_native
from ginfeed.registry.kernels.resample import image_size

Matrix: TypeAlias = tf.Tensor | np.ndarray | Sequence[Sequence[FloatLike]]  # [2, 3] or, for a perspective, [3, 3]
FillValue: TypeAlias = float | tuple[float, ...] | Literal["mirror", "reflect"]
WarpMethod: TypeAlias = Literal["nearest", "bilinear", "bicubic"] | tf.Tensor  # a bool is true for bicubic

_TAPS = {"nearest": 1, "bilinear": 2, "bicubic": 4}
# Each tap's weight, as a polynomial in the position's fraction. The cubic is that of Pillow's warps.
_LINEAR = [[1, -1, 0, 0], [0, 1, 0, 0]]
_CUBIC = [[0, -1, 2, -1], [1, 0, -2, 1], [0, 1, 1, -1], [0, 0, -1, 1]]
# A perspective's edges often pass exactly through pixel centres. Rounding errors must not decide their side.
_TIE_BREAK = 1e-3
# Released streams warped images of up to this size with fused multiply-adds, and larger ones without.
_SMALL_PIXELS = 32_768 // 3


def affine(
    pixels: tf.Tensor,
    matrix: Matrix,
    fill: FillValue,
    method: WarpMethod = "nearest",
    size: tuple[int, int] | None = None,
) -> tf.Tensor:
    """Warps as Pillow's `Image.transform` does: output pixel (x, y) is the input at `matrix @ (x, y, 1)`.

    Where that lies outside the image, it is `fill`: a number, one for each channel, or a kind of reflection. The
    result has the input's height and width, or `size`.
    """
    border: Border = fill if isinstance(fill, str) else "constant"
    constant, matrix = _fill_pixel(0 if isinstance(fill, str) else fill, pixels), tf.cast(matrix, tf.float32)
    if edits.takes(pixels, tf.uint8, tf.int32, tf.float32, channels=None, has_slow_twin=str(method) != "nearest"):
        taps = _TAPS[method] if isinstance(method, str) else tf.where(method, 4, 2)
        if isinstance(pixels, edits.Draft):
            return edits.apply(pixels, edits.Edit.AFFINE, BORDERS.index(border), taps, constant, matrix)
        shape = None if size is None else [*size, pixels.shape[2]]
        return run_native("affine", pixels, matrix, constant, BORDERS.index(border), taps, size or (0, 0), shape=shape)
    height, width = image_size(pixels)
    y, x = (tf.cast(tf.range(side), tf.float32) for side in size or (height, width))
    x, y = x[None, :], y[:, None]
    rows = [tf.unstack(row) for row in tf.unstack(matrix)]
    across, down = (_sum_along(a, x, b * y, height * width <= _SMALL_PIXELS) + c for a, b, c in rows[:2])
    depth = [a * x + b * y + c for a, b, c in rows[2:]]
    across, down = (across / depth[0], down / depth[0]) if depth else (across, down)
    column, row = (_round_half_away(each + _TIE_BREAK if depth else each) for each in (across, down))
    inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
    flat = tf.reshape(pixels, [-1, pixels.shape[2]])
    if not isinstance(method, str):
        terms = tf.where(method, _CUBIC, [[0] * 4, *_LINEAR, [0] * 4])
        sampled = _interpolated(pixels, across, down, border, tf.cast(terms, tf.float32))
    elif method != "nearest":
        sampled = _interpolated(pixels, across, down, border, np.array(_CUBIC if method == "bicubic" else _LINEAR, "f"))
    elif border == "constant":
        sampled = tf.gather(flat, tf.where(inside, row * width + column, 0))
    else:
        sampled = tf.gather(flat, reflected(row, height, border) * width + reflected(column, width, border))
    return tf.where(inside[..., None], sampled, constant) if border == "constant" else sampled


def _sum_along(slope: tf.Tensor, x: tf.Tensor, rest: tf.Tensor, rounds_once: bool | tf.Tensor) -> tf.Tensor:
    """`slope * x + rest`. How often it is rounded decides which pixel a shear's ties take."""

    def once() -> tf.Tensor:
        return tf.cast(tf.cast(slope, tf.float64) * tf.cast(x, tf.float64) + tf.cast(rest, tf.float64), tf.float32)

    def twice() -> tf.Tensor:
        return slope * x + rest

    return tf.cond(rounds_once, once, twice) if tf.is_tensor(rounds_once) else once() if rounds_once else twice()


def _fill_pixel(fill: float | tuple[float, ...], pixels: tf.Tensor) -> tf.Tensor:
    levels = fill if isinstance(fill, tuple) else (fill,) * pixels.shape[2]
    if any(map(tf.is_tensor, levels)):
        return tf.stack([tf.cast(level, pixels.dtype) for level in levels])
    return tf.constant(np.array(levels).astype(pixels.dtype.as_numpy_dtype))


def _round_half_away(position: tf.Tensor) -> tf.Tensor:
    return tf.cast(position + tf.where(position < 0, -0.5, 0.5), tf.int32)


def _interpolated(pixels: tf.Tensor, across: tf.Tensor, down: tf.Tensor, border: Border, terms: tf.Tensor) -> tf.Tensor:
    height, width = image_size(pixels)
    flat, rows = tf.reshape(tf.cast(pixels, tf.float32), [-1, pixels.shape[2]]), _taps(down, height, border, terms)
    total = functools.reduce(
        tf.add,
        (
            of_column * functools.reduce(tf.add, (of * tf.gather(flat, row * width + column) for row, of in rows))
            for column, of_column in _taps(across, width, border, terms)
        ),
    )
    # Pillow drops the fraction. The nudge keeps a flat area from losing a level to rounding.
    return tf.saturate_cast(total + 1e-3 if pixels.dtype.is_integer else total, pixels.dtype)


def _taps(positions: tf.Tensor, side: IntLike, border: Border, terms: tf.Tensor) -> list[tuple[tf.Tensor, tf.Tensor]]:
    """The indices and weights of each tap along one axis. Taps beyond the edge repeat it."""
    length = tf.cast(side, tf.float32)
    if border != "constant":
        edge = 0.5 * (border == "mirror")
        period, moved = 2 * tf.maximum(length - 1 + 2 * edge, 1.0), positions + edge
        positions = tf.abs(moved - period * tf.floor(moved / period + 0.5)) - edge
    positions = tf.clip_by_value(positions, -0.5, length - 0.5)
    whole = tf.floor(positions)
    first, part = tf.cast(whole, tf.int32) + 1 - terms.shape[0] // 2, (positions - whole)[..., None]
    return [
        (tf.clip_by_value(first + tap, 0, side - 1), a + part * (b + part * (c + part * d)))
        for tap, (a, b, c, d) in enumerate(map(tf.unstack, tf.unstack(terms)))
    ]
