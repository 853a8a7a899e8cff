"""Resizes one axis as `tf.image.resize` does, in ops that XLA compiles well. It cannot compile TensorFlow's own."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from ginfeed.registry.kernels.resample import scale_of

RADII = {"bilinear": 1, "bicubic": 2}
_TAPS_AT_ONCE = 4

_BICUBIC_STEPS = 1024  # TensorFlow looks its weights up in a table


def computed(values: tf.Tensor) -> tf.Tensor:
    """Makes XLA store the values, where it would work each out again at every use."""
    if tf.executing_eagerly():
        return values
    return tf.ensure_shape(xla.optimization_barrier(values)[0], values.shape)


class Taps(NamedTuple):
    """Both are [taps, places]: the pixels that each place reads, and their weights."""

    pixels: tf.Tensor
    weights: tf.Tensor


class Filter:
    """What some `places` of an axis take from it, when it is resized from the length `before` to `after`."""

    def __init__(self, places: tf.Tensor, before: Any, after: Any, method: str, antialias: bool, align_corners: bool):
        self._before, self._method, self._antialias = before, method, antialias
        places, scale = tf.cast(places, tf.float32), scale_of(before, after, align_corners)
        # Stored, since a fused multiply-add would round in another way than TensorFlow does.
        centres = computed(places * scale) if align_corners else computed((places + 0.5) * scale) - 0.5
        if method == "bicubic" and not antialias:
            centres = tf.floor(centres) + tf.round((centres - tf.floor(centres)) * _BICUBIC_STEPS) / _BICUBIC_STEPS
        self._centres, self._stretch = centres, tf.maximum(scale, 1.0) if antialias else 1.0
        self.reach = RADII[method] * self._stretch

    def span(self) -> list[tf.Tensor]:
        """Bounds of the pixels that any tap reads, if the places rise or fall throughout."""
        first, last = self._centres[0], self._centres[-1]
        ends = tf.minimum(first, last) - self.reach, tf.maximum(first, last) + self.reach + 1
        return [tf.clip_by_value(tf.cast(end, tf.int32), 0, self._before - 1) for end in ends]

    def taps(self, skipped: Any = 0.0) -> Taps:
        """All taps or, with antialiasing, a few more, whose weights do not add up to 1."""
        count = _TAPS_AT_ONCE if self._antialias else 2 * RADII[self._method]
        pixels = tf.floor(self._centres - self.reach) + (skipped + 1) + np.arange(count, dtype=np.float32)[:, None]
        inside = tf.clip_by_value(pixels, 0.0, tf.cast(self._before - 1, tf.float32))
        weights = self._weights(tf.abs(pixels - self._centres) / self._stretch)
        if self._antialias or self._method == "bicubic":  # for two taps, reading the border twice comes to the same
            weights = tf.where(pixels == inside, weights, 0.0)
            weights = weights if self._antialias else weights / _divisor(tf.add_n(tf.unstack(weights)))
        taken = tf.cast(inside, tf.int32)
        return Taps(tf.minimum(taken, self.span()[1]) if self._antialias else taken, weights)

    def _weights(self, distance: tf.Tensor) -> tf.Tensor:
        if self._method == "bilinear":
            return tf.maximum(1 - distance, 0.0)
        near = (1.5 * distance - 2.5) * distance * distance + 1  # Keys' cubic, with a = -0.5
        far = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
        return tf.where(distance < 1, near, tf.where(distance < 2, far, 0.0))


def blended(pixels: tf.Tensor, axis: int, taps: Taps, more: Callable[[Any], Taps] | None, reach: Any) -> tf.Tensor:
    """float32. With antialiasing, `more(skipped)` gives the further taps that a filter of this `reach` has."""

    def taken(places: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.gather(pixels, places, axis=axis), tf.float32)

    # Summing differences from one tap keeps a flat area exact, which matters once fractions are dropped.
    def differences(taps: Taps, start: int) -> tf.Tensor:
        pairs = list(zip(tf.unstack(taps.pixels), tf.unstack(taps.weights[..., None]), strict=True))
        return tf.add_n([(taken(places) - base) * weight for places, weight in pairs[start:]])

    base = taken(taps.pixels[0])
    if more is None:
        return base + differences(taps, 1)

    def add(skipped: tf.Tensor, summed: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, ...]:
        taps = more(skipped)
        return skipped + _TAPS_AT_ONCE, summed + differences(taps, 0), total + tf.reduce_sum(taps.weights, 0)

    state = tf.constant(float(_TAPS_AT_ONCE)), differences(taps, 1), tf.reduce_sum(taps.weights, 0)
    _, summed, total = tf.while_loop(lambda skipped, *_: skipped < 2 * reach, add, state)
    return base + summed * computed(1 / _divisor(total))[:, None]


def _divisor(total: tf.Tensor) -> tf.Tensor:
    return tf.maximum(total, 1e-6)  # under a pad, no tap may be inside
