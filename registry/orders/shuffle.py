"""The sequential and the fully shuffled order, and the stateless permutation that all shuffling uses."""

import tensorflow as tf

from ginfeed.registry.core import hashing
from ginfeed.registry.core.catalog import order
from ginfeed.registry.steps.order_context import OrderContext

# Two positions stay in lockstep through a round with probability 1/2.
_ROUNDS = 64


@order("sequential")
def sequential(positions: tf.Tensor, ctx: OrderContext) -> tf.Tensor:
    """No shuffling: reads in the source's own order in every epoch, like PyTorch's `SequentialSampler`."""
    return positions


@order("shuffle")
def shuffle(positions: tf.Tensor, ctx: OrderContext) -> tf.Tensor:
    """Shuffles the whole split anew in each epoch, like PyTorch's `RandomSampler`.

    Unlike `tf.data.Dataset.shuffle`, it has no buffer: the example at any position is computed directly.
    """
    return permute(positions, ctx.num_examples, ctx.bits("permutation"))


# These also take a `ctx.num_examples` for each position, so one call serves all the sources of a mixture.
ELEMENTWISE = (sequential, shuffle)


def permute(positions: tf.Tensor, count: int | tf.Tensor, key: tf.Tensor) -> tf.Tensor:
    """A keyed permutation of `range(count)`, at a constant cost per position, for a count below 2**31.

    This is the swap-or-not shuffle (Hoang, Morris and Rogaway, 2012). A round pairs each position with its
    reflection in a drawn pivot, and tosses one coin for the pair. So it is a permutation for every count.
    """

    def one_round(number: tf.Tensor, positions: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        round_key = hashing.fold(key, number)
        pivot = tf.bitwise.right_shift(tf.cast(hashing.shift_right(round_key, 32), tf.int64) * count, 32)
        partners = tf.where(positions <= pivot, pivot - positions, pivot - positions + count)
        coin = hashing.shift_right(hashing.fold(round_key, tf.maximum(positions, partners)), 63)
        return number + 1, tf.where(tf.cast(coin, tf.int32) > 0, partners, positions)

    return tf.while_loop(lambda number, _: number < _ROUNDS, one_round, (0, positions))[1]
