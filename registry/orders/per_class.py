"""Batches of a few examples of each of a few classes, for metric learning."""

import numpy as np
import tensorflow as tf

from ginfeed.registry.core import hashing
from ginfeed.registry.core.catalog import order
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.parameters import Count
from ginfeed.registry.orders.shuffle import permute
from ginfeed.registry.steps.order_context import OrderContext


@order("per_class")
def per_class(positions: tf.Tensor, ctx: OrderContext, *, count: Count = 4) -> tuple[tf.Tensor, tf.Tensor]:
    """P classes by K examples in each batch, like torchvision's `PKSampler` for similarity learning.

    Classes come equally often, and so do the examples of a class. An example repeats within a batch only if its class
    has fewer than `count`, and then draws anew.

    Args:
        count: The examples of each class in a batch, which are neighbours. It must divide the batch size.
    """
    sizes = np.unique(ctx.labels, return_counts=True)[1].astype(np.int64)
    classes_a_batch, rest = divmod(ctx.batch_size, count)
    if rest:
        raise ConfigError(f"its count, {count}, must divide the batch size, {ctx.batch_size}.")
    if classes_a_batch > len(sizes):
        raise ConfigError(
            f"a batch needs {classes_a_batch} classes, and there are {len(sizes)}. Raise its count, or bind "
            f"BATCH_SIZE = {len(sizes) * count}."
        )
    with tf.init_scope(), tf.device("CPU"):  # so that the graph refers to the table, and does not hold it
        by_class = tf.constant(np.argsort(ctx.labels, kind="stable"), tf.int32)
    # A round is as many whole batches as the classes fill, each class once. Rounds pay no heed to epochs.
    in_stream, length = ctx.epoch * ctx.num_examples + positions, len(sizes) // classes_a_batch * ctx.batch_size
    rounds, places = in_stream // length, in_stream % length
    classes = permute(places // count, len(sizes), ctx.in_epoch(rounds).bits("classes"))
    # Likewise, a class is shuffled anew when fewer than `count` of its examples are left.
    size = tf.gather(sizes, classes)
    turns = tf.maximum(size // count, 1)
    key = hashing.fold(ctx.in_epoch(rounds // turns).bits("members"), classes)
    members = permute((rounds % turns * count + places % count) % size, size, key)
    return tf.gather(by_class, tf.gather(np.cumsum(sizes) - sizes, classes) + members), positions
