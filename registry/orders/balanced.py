"""Class-balanced sampling, for data in which some classes are rare."""

import numpy as np
import tensorflow as tf

from ginfeed.registry.core import hashing
from ginfeed.registry.core.catalog import order
from ginfeed.registry.orders.shuffle import permute
from ginfeed.registry.steps.order_context import OrderContext


@order("balanced")
def balanced(positions: tf.Tensor, ctx: OrderContext) -> tuple[tf.Tensor, tf.Tensor]:
    """Class-balanced sampling, like PyTorch's `WeightedRandomSampler` with inverse class frequencies as weights.

    An epoch keeps its length, so rare classes are oversampled and common ones undersampled. The counts are not left to
    chance: classes get equal shares of each epoch, as do the examples of a class, to within one row. Each repeat of
    an example draws anew.
    """
    sizes = np.unique(ctx.labels, return_counts=True)[1].astype(np.int64)
    with tf.init_scope(), tf.device("CPU"):  # so that the graph refers to the table, and does not hold it
        by_class = tf.constant(np.argsort(ctx.labels, kind="stable"), tf.int32)

    # The shuffled positions go to the classes in round robin, starting at a random class.
    shuffled = permute(positions, ctx.num_examples, ctx.bits("permutation"))
    classes = (shuffled + tf.cast(ctx.integer("first class", 0, len(sizes)), tf.int64)) % len(sizes)
    rounds, size = shuffled // len(sizes), tf.gather(sizes, classes)
    members = permute(rounds % size, size, hashing.fold(ctx.bits("members"), classes))
    examples = tf.gather(by_class, tf.gather(np.cumsum(sizes) - sizes, classes) + members)
    return examples, rounds // size - 1  # the first time is -1, which draws as in an order with no repeats
