"""Computes a resize, and the crops, pad and flips around it, in one go: only the pixels that are kept.

All of these act on rows and columns apart, so each output row and column can be traced back to the source.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from ginfeed.registry.geometry import Crop, Flip, Geometry, Pad, Resize
from ginfeed.registry.kernels import interpolation, resample
from ginfeed.registry.kernels.interpolation import Filter, Taps
from ginfeed.registry.kernels.resample import Extent

# XLA compiles once for each shape, so a window of any size is laid on a canvas of one of a few.
_SIDES = tuple(2**power for power in range(8, 29))


class Chain(NamedTuple):
    """Moves that `sample` can take."""

    moves: Sequence[Any]
    extents: Sequence[Extent]  # before each move and, fixed, after the last
    ignore_label: int | None  # set for masks


class Reading(NamedTuple):
    """What the places of one axis of the output read."""

    taps: Taps
    is_inside: Any  # false on padding, and None without a pad
    start: Any  # of the window


class _Axis(NamedTuple):
    places: tf.Tensor  # for each place of the output, the one that it had just after the resize
    is_inside: Any
    before: Any  # the axis's length before the resize
    after: Any
    start: Any  # place i before the resize is place `start + direction * i` of the source
    direction: Any


def start_of_chain(moves: Sequence[Geometry]) -> int | None:
    """Where the last moves that make a chain begin."""
    kinds = [type(move) for move in moves]
    if Resize not in kinds:
        return None
    start = len(kinds) - 1 - kinds[::-1].index(Resize)
    resize: Any = moves[start]
    if resize.method not in interpolation.RADII or set(kinds[start:]) - {Resize, Crop, Pad, Flip}:
        return None
    if kinds[start:].count(Pad) > 1:
        return None
    while start and kinds[start - 1] in (Crop, Flip):
        start -= 1
    return start


def traced_back(chain: Chain, margin: int | None) -> tuple[tf.Tensor | None, list[Reading]]:
    """What each axis reads. With a `margin`, that is from a window with so many more columns on each side.

    The window is given as its top, left, height and width, and then the margins that make it a canvas.
    """
    readings, starts, sides = [], [], []
    for number, whole in enumerate(chain.extents[0]):
        axis = _axis(number, chain)
        resizing, start = _filter(axis, chain), 0
        if margin is not None:
            ends = [axis.start + axis.direction * end for end in resizing.span()]
            start = tf.maximum(tf.minimum(*ends) - margin * number, 0)
            starts.append(start)
            sides.append(tf.minimum(tf.maximum(*ends) + 1 + margin * number, whole) - start)
        if chain.ignore_label is None:
            taps = _located(resizing.taps(), axis, start)
        else:
            nearest = resample.nearest(axis.places, axis.before, axis.after, _resize(chain).align_corners)
            taps = _located(Taps(nearest, None), axis, start)
        readings.append(Reading(taps, axis.is_inside, start))
    if margin is None:
        return None, readings
    size = tf.stack(sides)
    canvas = tf.reduce_min(tf.where(size[:, None] <= _SIDES, _SIDES, _SIDES[-1]), 1)
    down, across = tf.unstack(tf.maximum(canvas, tf.minimum(canvas[::-1], 2 * canvas)) - size)  # square, if nearly
    return tf.stack([*starts, *sides, 0, down, 0, across]), readings


def on_canvas(read: Callable[[Crop], tf.Tensor], window: tf.Tensor) -> tuple[tf.Tensor, int]:
    """[H, W * C], as TensorFlow pads two axes many times as fast as three, and C."""
    corners, margins = tf.unstack(tf.reshape(window, [2, 4]))
    pixels = read(crop := Crop(*tf.unstack(corners)))
    channels = pixels.shape[2]
    return tf.pad(tf.reshape(pixels, [crop.height, -1]), tf.reshape(margins, [2, 2]) * [[1], [channels]]), channels


def sample(source: tf.Tensor, channels: int, readings: Sequence[Reading], chain: Chain) -> tf.Tensor:
    """The chain's result, from its source or from the canvas."""

    def along(number: int, pixels: tf.Tensor) -> tf.Tensor:
        taps, _, start = readings[number]
        if chain.ignore_label is not None:
            return tf.gather(pixels, taps.pixels, axis=number)
        if not _resize(chain).antialias:
            return interpolation.blended(pixels, number, taps, None, None)
        resizing = _filter(axis := _axis(number, chain), chain)
        return interpolation.blended(
            pixels, number, taps, lambda skipped: _located(resizing.taps(skipped), axis, start), resizing.reach
        )

    pixels = along(0, tf.reshape(source, [resample.side_of(source, 0), -1]))
    if chain.ignore_label is None:  # else XLA fuses both passes, and computes each value of the first several times
        pixels = interpolation.computed(pixels)
    pixels = along(1, tf.reshape(pixels, [chain.extents[-1][0], -1, channels]))
    pixels = tf.ensure_shape(pixels, [*chain.extents[-1], channels])
    if not (pads := [move for move in chain.moves if isinstance(move, Pad)]):
        return pixels
    fill = float(pads[0].fill) if chain.ignore_label is None else chain.ignore_label
    return tf.where((readings[0].is_inside[:, None] & readings[1].is_inside)[..., None], pixels, fill)


def _located(taps: Taps, axis: _Axis, start: Any) -> Taps:
    """Taps whose pixels count from `start` in the source."""
    pixels = interpolation.computed(axis.start - start + axis.direction * taps.pixels)
    return Taps(pixels, None if taps.weights is None else interpolation.computed(taps.weights))


def _resize(chain: Chain) -> Resize:
    return next(move for move in chain.moves if isinstance(move, Resize))


def _filter(axis: _Axis, chain: Chain) -> Filter:
    resize = _resize(chain)
    return Filter(axis.places, axis.before, axis.after, resize.method, resize.antialias, resize.align_corners)


def _axis(number: int, chain: Chain) -> _Axis:
    lengths = [extent[number] for extent in chain.extents]
    # Place i is now at `start + direction * i`. A resize settles the places, and the sum begins again.
    places, is_inside, start, direction = tf.range(lengths[-1]), None, 0, 1
    for move, before, after in reversed(list(zip(chain.moves, lengths, lengths[1:], strict=False))):
        if isinstance(move, Resize):
            resized = start + direction * places, is_inside, before, after
            start, direction = 0, 1
        elif isinstance(move, Crop):
            start += (move.top, move.left)[number]
        elif isinstance(move, Pad):
            start -= (move.top, move.left)[number]
            is_inside = (start + direction * places >= 0) & (start + direction * places < before)
        elif move.vertical == (number == 0):
            start = tf.where(move.applies, before - 1 - start, start)
            direction = tf.where(move.applies, -direction, direction)
    return _Axis(*resized, start, direction)
