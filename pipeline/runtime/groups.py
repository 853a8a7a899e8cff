"""Batches that each hold the examples of one bucket: the step decides the bucket, and the bucket the examples.

In training, each bucket is a stream of its own, and so is each source's part of it in a mixture. Steps are dealt to
buckets, and a bucket's rows to its sources, by their shares. That takes the same time at any step.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ginfeed.data.selection import MixedSelection, Selection
from ginfeed.registry.core import hashing

_BLOCK = 13  # steps. It is a prime, so that every stride goes through them all
_MOST_WEIGHT = 2**30  # in all, so that the product of two weights fits in int64


class Dealt(NamedTuple):
    """For some training rows: the bucket, the group of examples in it, and the position in that group's stream."""

    buckets: tf.Tensor
    groups: tf.Tensor
    positions: tf.Tensor


class Groups:
    """A selection's examples by bucket and, within that, by source."""

    def __init__(self, selection: Selection) -> None:
        assert selection.buckets is not None
        lengths, weights = [len(selection)], np.array([len(selection)], float)
        if isinstance(selection, MixedSelection):
            lengths, weights = list(map(len, selection.parts.values())), selection.weights
        self._sources = len(lengths)
        numbers = selection.buckets * self._sources + np.repeat(np.arange(self._sources), lengths)
        sizes = np.bincount(numbers, minlength=(selection.buckets.max() + 1) * self._sources)
        self._weights = _whole_numbers(sizes.reshape(-1, self._sources), weights / lengths)
        self._sizes, self._starts = sizes, np.cumsum(sizes) - sizes
        with tf.init_scope(), tf.device("CPU"):  # so that the graph refers to the table, and does not hold it
            self._members = tf.constant(np.argsort(numbers, kind="stable"), tf.int32)

    def sizes(self, groups: tf.Tensor) -> tf.Tensor:
        return tf.gather(self._sizes, groups)

    def offsets(self, groups: tf.Tensor, members: tf.Tensor) -> tf.Tensor:
        """Where in the selection these members of the groups are."""
        return tf.cast(tf.gather(self._members, tf.gather(self._starts, groups) + members), tf.int64)

    def dealt(self, steps: tf.Tensor, rows: tf.Tensor, batch_size: int, key: tf.Tensor) -> Dealt:
        """Deals out training steps and their rows. Neighbouring steps are shuffled, so that shapes show no pattern."""
        blocks = steps // _BLOCK
        bits = tf.cast(hashing.shift_right(hashing.fold(key, blocks), 1), tf.int64)
        stride, shift = bits % (_BLOCK - 1) + 1, bits // _BLOCK % _BLOCK
        turns = blocks * _BLOCK + (steps % _BLOCK * stride + shift) % _BLOCK
        count = len(self._weights)
        buckets, turns = _deal(turns, self._weights.sum(1), tf.zeros_like(turns), count, hashing.named(key, "buckets"))
        positions, first = turns * batch_size + rows, buckets * self._sources
        groups, positions = _deal(positions, self._weights.ravel(), first, self._sources, hashing.named(key, "sources"))
        return Dealt(buckets, groups, positions)

    def in_turn(self, steps: tf.Tensor, rows: tf.Tensor, batch_size: int) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """For evaluation, which pads each bucket's last batch: the rows' buckets, offsets, and which are padding."""
        sizes = self._sizes.reshape(-1, self._sources).sum(1)
        counts = -(-sizes // batch_size)
        buckets = tf.reduce_sum(tf.cast(steps[:, None] >= np.cumsum(counts)[:-1], tf.int64), 1)
        members = (steps - tf.gather(np.cumsum(counts) - counts, buckets)) * batch_size + rows
        size = tf.gather(sizes, buckets)
        return buckets, self.offsets(buckets * self._sources, tf.minimum(members, size - 1)), members >= size


def steps_of_each(selection: Selection, batch_size: int) -> np.ndarray:
    """How many batches each bucket has in evaluation. Without buckets, all examples are one."""
    sizes = np.array([len(selection)]) if selection.buckets is None else np.bincount(selection.buckets)
    return -(-sizes // batch_size)


def _whole_numbers(sizes: np.ndarray, example_weights: np.ndarray) -> np.ndarray:
    """The weight of each group. If all examples weigh the same, those are the sizes, and so are exact."""
    if np.allclose(example_weights, example_weights[0], rtol=1e-12, atol=0):
        return sizes
    weights = sizes * example_weights
    return np.maximum(np.round(weights / weights.sum() * _MOST_WEIGHT), weights > 0).astype(np.int64)


def _deal(
    turns: tf.Tensor, weights: np.ndarray, first: tf.Tensor, count: int, key: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Who gets each turn among `count` takers from `first` on, and how many turns that taker has had before.

    The takers are halved until one is left. Two halves share their turns as evenly as Bresenham's line algorithm
    spreads its steps, from a drawn phase. So after as many turns as the weights add up to, each has had its weight.
    """
    totals = np.append(0, np.cumsum(weights))

    def halve(turns: tf.Tensor, low: tf.Tensor, high: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        middle = (low + high + 1) // 2
        share, whole = (tf.gather(totals, end) - tf.gather(totals, low) for end in (middle, high))
        phase = tf.cast(hashing.shift_right(hashing.fold(key, middle), 1), tf.int64) % whole
        reached = turns % whole * share + phase
        before = turns // whole * share + reached // whole  # the turns that the lower half has had
        is_lower = reached % whole + share >= whole
        return (
            tf.where(is_lower, before, turns - before),
            tf.where(is_lower, low, middle),
            tf.where(is_lower, middle, high),
        )

    if count == 1:
        return first, turns
    turns, takers, _ = tf.while_loop(
        lambda _, low, high: tf.reduce_any(high - low > 1), halve, (turns, first, first + count)
    )
    return takers, turns
