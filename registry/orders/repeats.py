"""Orders that give an example several times, each time with new draws."""

from typing import Annotated

import numpy as np
import tensorflow as tf

from ginfeed.registry.core import hashing
from ginfeed.registry.core.catalog import order
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.parameters import Between
from ginfeed.registry.orders.shuffle import permute
from ginfeed.registry.steps.order_context import OrderContext

_ROW = 2**20  # the weight that is worth one row of an epoch


@order("repeated")
def repeated(
    positions: tf.Tensor, ctx: OrderContext, *, count: Annotated[int, Between(1, 1000)] = 3
) -> tuple[tf.Tensor, tf.Tensor]:
    """Repeated augmentation: gives each example several times in quick succession, like timm's `RepeatAugSampler`.

    Each copy draws anew. The copies lie in one batch or two neighbouring ones, and are never a mixer's pair. An epoch
    keeps its length, so one pass over the data takes `count` epochs.

    Args:
        count: The number of copies, from 1 to 1,000. A batch needs three rows for each but the first.
    """
    size, room = ctx.num_examples, ctx.batch_size - 2 * (ctx.batch_size % 2)  # an odd batch's ends are a pair
    if (needed := 3 * (count - 1)) > room:
        raise ConfigError(
            f"{count} copies cannot be kept apart in {ctx.batch_size} rows of a batch. Lower count, or give it "
            f"{needed + needed % 2} rows."
        )
    # A window's examples take turns. The last window also has the one example that might be left over.
    width = max(room // max(count - 1, 1) - 1, 2)
    last = max(size - 2, 0) // width * width
    places = ctx.epoch % count * size + positions
    starts = tf.minimum(places // (width * count) * width, last)
    widths, within = tf.where(starts == last, np.int64(size - last), np.int64(width)), places - starts * count
    key = ctx.in_epoch(ctx.epoch // count).bits("permutation")
    return permute(starts + within % widths, size, key), within // widths


@order("weighted")
def weighted(
    positions: tf.Tensor,
    ctx: OrderContext,
    *,
    class_power: Annotated[float, Between(-4, 4)] = 0.0,
    field: str | None = None,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Weighted sampling, by class or by a field, like PyTorch's `WeightedRandomSampler`.

    Each repeat of an example draws anew. An epoch keeps its length, and the counts are not left to chance: each class,
    or with `field` each example, gets its share of every epoch to within one row.

    Args:
        class_power: A class's share is its size to this power, from -4 to 4. 0 balances the classes, 0.5 is square-root
            sampling, and 1 leaves them as they are.
        field: Or else a field of `EXTRA_FIELDS` that holds each example's weight, 0 or more.
    """
    if field is None:
        sizes, members = np.unique(ctx.labels, return_counts=True)[1], np.argsort(ctx.labels, kind="stable")
        weights = (sizes.astype(float) ** class_power).astype(np.float32)  # so that the last bit of `pow` is no matter
    else:
        weights = _weights(ctx, field, class_power)
        sizes, members = np.ones(len(weights), np.int64), np.arange(len(weights))
    totals = np.cumsum(np.append(0.0, weights))
    with tf.init_scope(), tf.device("CPU"):  # so that the graph refers to the tables, and does not hold them
        bounds = tf.constant(np.round(totals / totals[-1] * ctx.num_examples * _ROW), tf.int64)
        starts, by_group = tf.constant(np.cumsum(np.append(0, sizes)), tf.int64), tf.constant(members, tf.int32)

    # Systematic sampling: the rows are evenly spaced points on the line of all weights.
    offset = tf.cast(ctx.integer("offset", 0, _ROW), tf.int64)
    points = permute(positions, ctx.num_examples, ctx.bits("permutation")) * _ROW + offset
    groups = _intervals(bounds, points)
    turns, first = (points - tf.gather(bounds, groups)) // _ROW, tf.gather(starts, groups)
    size = tf.gather(starts, groups + 1) - first
    member = permute(turns % size, size, hashing.fold(ctx.bits("members"), groups))
    return tf.gather(by_group, first + member), turns // size


def _weights(ctx: OrderContext, field: str, class_power: float) -> np.ndarray:
    if class_power:
        raise ConfigError("it has both class_power and field. Bind one of them.")
    weights = ctx.values(field)
    if weights.dtype.kind not in "biuf" or weights.ndim != 1:
        raise ConfigError(f"'{field}' must be one number an example.")
    if not (np.isfinite(weights) & (weights >= 0)).all() or not weights.any():
        raise ConfigError(f"every '{field}' must be a finite number, 0 or more, and some must be above 0.")
    return weights


def _intervals(bounds: tf.Tensor, points: tf.Tensor) -> tf.Tensor:
    """The last bound that is not above each point. XLA's own search would compare every point with every bound."""
    last = bounds.shape[0] - 1

    def halve(stride: tf.Tensor, found: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        further = tf.minimum(found + stride, last)
        return stride // 2, tf.where(tf.gather(bounds, further) <= points, further, found)

    start = np.int64(1 << last.bit_length() - 1), tf.zeros_like(points)
    return tf.while_loop(lambda stride, _: stride > 0, halve, start)[1]
