"""`Shapes`: the heights and widths that a stream's batches can have, and what decides among them."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

import numpy as np
import tensorflow as tf

from ginfeed.registry.core import hashing

AspectRule = Literal["difference", "ratio"]

NO_SHAPE = -1  # the number of a row's shape, where no stream has decided it

_SIZES_AT_ONCE = 1 << 16


@dataclasses.dataclass(frozen=True)
class Shapes:
    """A list of sizes. A step draws one, unless they are buckets or have first steps.

    Attributes:
        sizes: Each a height and a width.
        rule: For buckets, how an image's aspect ratio is compared with theirs.
        first_steps: For a schedule, the step from which each size holds. They rise from 0.
    """

    sizes: Sequence[tuple[int, int]]
    rule: AspectRule | None = None
    first_steps: Sequence[int] | None = None

    @property
    def are_buckets(self) -> bool:
        return self.rule is not None

    def number_at(self, steps: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
        """The number of each step's size. `keys` are those of the steps' batches."""
        if self.first_steps:
            have_begun = steps[..., None] >= np.array(self.first_steps, np.int64)
            return tf.reduce_sum(tf.cast(have_begun, tf.int64), -1) - 1
        bits = hashing.fold(hashing.named(keys, "size"), 0)
        return tf.cast(hashing.shift_right(bits, 1), tf.int64) % len(self.sizes)

    def nearest(self, sizes: tf.Tensor) -> tf.Tensor:
        """The number of the bucket for each height and width. Of equally near ones, it is the first."""
        own = self._aspects(tf.maximum(sizes, 1))
        return tf.argmin(tf.abs(own[..., None] - self._aspects(tf.constant(self.sizes))), -1)

    def buckets_of(self, sizes: np.ndarray) -> np.ndarray:
        """`nearest`, for all the images of a split."""
        parts = [sizes[first : first + _SIZES_AT_ONCE] for first in range(0, len(sizes), _SIZES_AT_ONCE)]
        return np.concatenate([self.nearest(tf.constant(part)).numpy() for part in parts])

    def sides(self, number: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The height and the width with this number."""
        height, width = tf.unstack(tf.gather(tf.constant(self.sizes), tf.maximum(number, 0)))
        return height, width

    def _aspects(self, sizes: tf.Tensor) -> tf.Tensor:
        heights, widths = tf.unstack(tf.cast(sizes, tf.float64), axis=-1)
        return tf.math.log(widths) - tf.math.log(heights) if self.rule == "ratio" else widths / heights
