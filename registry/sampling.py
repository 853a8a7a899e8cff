"""Computes a resize and the crops, pad and flips after it in one go: only the pixels that are kept.

All of these act on rows and columns apart, so each output row and column can be traced back to the source.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from ginfeed.registry.geometry import Crop, Flip, Geometry, Pad, Resize
from ginfeed.registry.kernels import resample
from ginfeed.registry.kernels.resample import Extent, extent_of

# XLA compiles once for each shape, so a window is padded to one of a few.
_SIDES = tuple(2**power for power in range(8, 29))


class _Axis(NamedTuple):
    """For each place on an axis of the output: the two places of the window that it lies between."""

    first: tf.Tensor
    second: tf.Tensor
    weight: tf.Tensor
    is_inside: tf.Tensor  # false on padding


def start_of_chain(moves: Sequence[Geometry]) -> int | None:
    """Where the moves that `sample` can take begin, if it would save work."""
    for start, move in reversed(list(enumerate(moves))):
        if isinstance(move, Resize):
            kinds = [type(later) for later in moves[start + 1 :]]
            fits = set(kinds) <= {Crop, Pad, Flip} and kinds.count(Pad) <= 1 and (Crop in kinds or Pad in kinds)
            return start if fits and move.method == "bilinear" and not move.antialias else None
    return None


def sample(
    read: Callable[[Crop | None], tf.Tensor], moves: Sequence[Any], extents: Sequence[Extent], ignore_label: int | None
) -> tf.Tensor:
    """`extents` are those before each move and, fixed, after the last. `read` gives a window of the source."""
    is_mask, is_fixed = ignore_label is not None, all(isinstance(side, int) for side in extents[0])
    fill = ignore_label if is_mask else next((move.fill for move in moves if isinstance(move, Pad)), 0)

    def trace_back() -> tuple[list[_Axis], list[tf.Tensor]]:
        axes = [_trace_back(axis, moves, extents, is_mask) for axis in (0, 1)]
        if is_fixed:
            return axes, []
        starts = [tf.reduce_min(axis.first) for axis in axes]
        sides = [tf.reduce_max(axis.second) + 1 - start for axis, start in zip(axes, starts, strict=True)]
        axes = [a._replace(first=a.first - s, second=a.second - s) for a, s in zip(axes, starts, strict=True)]
        padded = [tf.reduce_min(tf.where(side <= _SIDES, _SIDES, _SIDES[-1])) for side in sides]
        return axes, [*starts, *sides, *padded]

    def interpolate(pixels: tf.Tensor, axes: list[_Axis]) -> tf.Tensor:
        if is_mask:
            return _nearest(pixels, axes[0], axes[1], fill)
        # Without a barrier XLA fuses both passes, and computes each value of the first several times.
        is_compiled = not (is_fixed or tf.executing_eagerly())
        return _bilinear(pixels, axes[0], axes[1], fill, _barrier if is_compiled else tf.identity)

    if is_fixed:
        return interpolate(read(None), trace_back()[0])
    axes, (top, left, height, width, padded_height, padded_width) = _compiled(trace_back)()
    window = read(Crop(top, left, height, width))
    channels = window.shape[2]
    rows = tf.pad(
        tf.reshape(window, [height, -1]), [[0, padded_height - height], [0, (padded_width - width) * channels]]
    )
    return _compiled(lambda rows: interpolate(tf.reshape(rows, [tf.shape(rows)[0], -1, channels]), axes))(rows)


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return function if tf.executing_eagerly() else tf.function(function, jit_compile=True, autograph=False)


def _trace_back(axis: int, moves: Sequence[Any], extents: Sequence[Extent], is_mask: bool) -> _Axis:
    places = tf.range(extents[-1][axis])
    is_inside = tf.ones_like(places, tf.bool)
    for move, before in reversed(list(zip(moves[1:], extents[1:-1], strict=True))):
        if isinstance(move, Crop):
            places += (move.top, move.left)[axis]
        elif isinstance(move, Pad):
            places -= (move.top, move.left)[axis]
            is_inside = (places >= 0) & (places < before[axis])
        elif move.vertical == (axis == 0):
            places = tf.where(move.applies, before[axis] - 1 - places, places)
    arguments = places, extents[0][axis], extents[1][axis], moves[0].align_corners
    if is_mask:
        taken = resample.nearest(*arguments)
        return _Axis(taken, taken, tf.zeros([]), is_inside)
    first, second, weight = resample.neighbours(*arguments)
    return _Axis(first, second, weight, is_inside)


def _nearest(mask: tf.Tensor, rows: _Axis, columns: _Axis, fill: Any) -> tf.Tensor:
    taken = tf.gather(tf.gather(mask, rows.first), columns.first, axis=1)
    return tf.where((rows.is_inside[:, None] & columns.is_inside)[..., None], taken, fill)


def _bilinear(image: tf.Tensor, rows: _Axis, columns: _Axis, fill: Any, computed: Callable[..., Any]) -> tf.Tensor:
    """Across, then down. Works on flat rows, as XLA vectorises badly over a last axis of three."""
    channels = image.shape[2]
    flat = tf.reshape(image, [extent_of(image)[0], -1])
    values = (tf.reshape(places[:, None] * channels + tf.range(channels), [-1]) for places in columns[:2])
    left, right = (tf.cast(tf.gather(flat, computed(places), axis=1), tf.float32) for places in values)
    weight, is_inside = (computed(tf.repeat(of_columns, channels)) for of_columns in columns[2:])
    across = computed(tf.where(is_inside, left + (right - left) * weight, float(fill)))
    above, below = (tf.gather(across, places) for places in rows[:2])
    blended = tf.where(rows.is_inside[:, None], above + (below - above) * rows.weight[:, None], float(fill))
    return tf.reshape(blended, [rows.first.shape[0], columns.first.shape[0], channels])


def _barrier(values: tf.Tensor) -> tf.Tensor:
    return tf.ensure_shape(xla.optimization_barrier(values)[0], values.shape)
