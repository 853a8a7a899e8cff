"""From a step's number to the examples in its rows, through the config's order."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ginfeed.compiler import program, row_metadata, xla
from ginfeed.compiler.program import SymbolicTensor
from ginfeed.compiler.row_metadata import Seed
from ginfeed.config.settings import Config
from ginfeed.data.selection import MixedSelection, Selection
from ginfeed.registry.core import hashing
from ginfeed.registry.core.errors import ConfigError, DataError
from ginfeed.registry.orders import per_class, shuffle
from ginfeed.registry.steps.context import RowMetadata
from ginfeed.registry.steps.order_context import OrderContext
from ginfeed.registry.steps.source import values_of
from ginfeed.runtime import groups, shares


class Located(NamedTuple):
    """The examples in some rows. Each tensor has one value a row."""

    metadata: RowMetadata
    offsets: tf.Tensor  # in the selection, where `metadata.record` is in the unsliced split
    is_padding: tf.Tensor


def locator(
    config: Config, selection: Selection, training: bool, rows: np.ndarray, group_size: int = 1, steps: int = 1
) -> Callable[[tf.Tensor], Located]:
    """A compiled function from a step's number to the examples in `rows` of that step and the `steps - 1` after it.

    A row past the batch's end completes a mixer's last group, and wraps around to the batch's start.
    """
    count, order = len(selection), config.order
    locate = locating(config, selection, training, rows, group_size, steps)
    sources = selection.parts if isinstance(selection, MixedSelection) else ()
    purposes = ["row", "example", "batch", "order", "mixture", "buckets", *(f"order/{name}" for name in sources)]
    step, roots = SymbolicTensor([], tf.int64), {purpose: SymbolicTensor([], tf.uint64) for purpose in purposes}
    node, result = program.trace(order.name, locate, step, roots)
    nodes = xla.compiled_in_runs(xla.probed([node]), node.outputs)
    xla.compile_ahead(nodes[0])

    def checked(number: tf.Tensor) -> Located:
        """Past the end of a slice lie the examples that were held out."""
        keys = {symbol: row_metadata.root_key(config.seed, purpose) for purpose, symbol in roots.items()}
        located = program.fill(result, program.run(nodes, {step: number, **keys}))
        holds = tf.reduce_all((located.offsets >= 0) & (located.offsets < count))
        fault = f"{order.where}: {order!r} must give numbers from 0 to {count - 1}."
        with tf.control_dependencies([tf.raw_ops.Assert(condition=holds, data=[fault])]):
            return tf.nest.map_structure(tf.identity, located)

    return checked


def locating(
    config: Config, selection: Selection, training: bool, rows: np.ndarray, group_size: int = 1, steps: int = 1
) -> Callable[..., Located]:
    """`locator`'s function, uncompiled."""
    count, size = len(selection), config.batch_size
    later, rows = np.repeat(np.arange(steps), len(rows)), np.tile(rows, steps)

    shapes = config.shapes(training)
    buckets = None if selection.buckets is None else groups.Groups(selection)
    is_pooled = config.order.entry.function is per_class.per_class and not config.data_weights

    def locate(step: tf.Tensor, seed: Seed = config.seed) -> Located:
        own_steps, own_rows = step + later, tf.constant(rows % size, tf.int64)
        positions, is_padding, shape = own_steps * size + own_rows, tf.zeros(len(rows), tf.bool), None
        if buckets and training:
            dealt = buckets.dealt(own_steps, own_rows, size, row_metadata.root_key(seed, "buckets"))
            shape, turn = dealt.buckets, _ordered_in_groups(config, seed, buckets, dealt)
        elif buckets:
            shape, offsets, is_padding = buckets.in_turn(own_steps, own_rows, size)
            turn = _Turn(epochs=tf.zeros_like(positions), offsets=offsets)
        elif not training:
            is_padding = positions >= count
            turn = _Turn(epochs=tf.zeros_like(positions), offsets=tf.minimum(positions, count - 1))
        elif isinstance(selection, MixedSelection) and not is_pooled:
            turn = _mixed(config, seed, selection, step + np.arange(steps), later * size + rows % size)
        else:
            turn = _ordered(config, seed, selection, positions, size, "order")
        if shapes and not shapes.are_buckets:
            shape = shapes.number_at(own_steps, row_metadata.key_of(seed, "batch", own_steps))
        numbers = selection.indices(turn.offsets), turn.epochs, own_steps, rows // group_size, positions
        overlap = selection.overlaps(turn.offsets) if training else None
        metadata = row_metadata.metadata_of(
            seed, *numbers, selection=selection, repeat=turn.repeats, overlap=overlap, shape=shape
        )
        return Located(metadata, turn.offsets, is_padding)

    return locate


class _Turn(NamedTuple):
    """What an order says of some rows."""

    epochs: tf.Tensor
    offsets: tf.Tensor
    repeats: tf.Tensor | None = None


def _mixed(config: Config, seed: Seed, selection: MixedSelection, steps: tf.Tensor, rows: np.ndarray) -> _Turn:
    """Each source goes through its own epochs, in the rows that are dealt to it. `rows` count through `steps`."""
    if config.order.entry.function is per_class.per_class:
        raise ConfigError(
            f"{config.order.where}: {config.order!r} fills a batch by class, and DATA_WEIGHTS by source. Drop one."
        )
    before = shares.rows_before(selection.weights, config.batch_size)
    with tf.init_scope(), tf.device("CPU"):
        table = tf.constant(before)
    dealt = shares.dealt(table, config.batch_size, steps, row_metadata.key_of(seed, "mixture", steps))
    sources, counts = (tf.gather(tf.reshape(each, [-1]), rows) for each in dealt)
    if config.order.entry.function in shuffle.ELEMENTWISE:
        return _ordered_together(config, seed, selection, sources, counts)
    turns, start = [], 0
    for number, (name, part) in enumerate(selection.parts.items()):
        share = int(before[-1, number]) // shares.PERIOD
        try:
            turn = _ordered(config, seed, part, counts, share, f"order/{name}")
        except ConfigError as error:
            raise ConfigError(f"{error} This is for the source '{name}', which has {share} rows of a batch.") from None
        is_inside = (turn.offsets >= 0) & (turn.offsets < len(part))  # or it would be another source's example
        turns.append(turn._replace(offsets=tf.where(is_inside, turn.offsets + start, np.int64(-1))))
        start += len(part)

    def own(*each: tf.Tensor | None) -> tf.Tensor | None:
        return None if each[0] is None else tf.gather(tf.stack(each, 1), sources, batch_dims=1)

    return tf.nest.map_structure(own, *turns)


def _ordered_together(
    config: Config, seed: Seed, selection: MixedSelection, sources: tf.Tensor, positions: tf.Tensor
) -> _Turn:
    """`_ordered` for positions that are each in the stream of their own source."""
    lengths = np.array(list(map(len, selection.parts.values())), np.int64)
    keys = tf.stack([row_metadata.root_key(seed, f"order/{name}") for name in selection.parts])
    length, start, key = (tf.gather(table, sources) for table in (lengths, np.cumsum(lengths) - lengths, keys))
    epochs = positions // length
    ctx = OrderContext(config.order.name, epochs, functools.partial(hashing.fold, key), length)
    return _Turn(epochs, start + config.order.order(positions % length, ctx))


def _ordered_in_groups(config: Config, seed: Seed, buckets: groups.Groups, dealt: groups.Dealt) -> _Turn:
    """`_ordered` for positions that are each in the stream of their own group."""
    order, size = config.order, buckets.sizes(dealt.groups)
    if order.entry.function not in shuffle.ELEMENTWISE:
        raise ConfigError(
            f"{order.where}: {order!r} does not go with buckets, which decide who shares a batch. Bind Pipeline.order "
            "= @order.shuffle(). To weight some examples, make them a source of a mixture."
        )
    key, epochs = row_metadata.key_of(seed, "order", dealt.groups), dealt.positions // size
    ctx = OrderContext(order.name, epochs, functools.partial(hashing.fold, key), size)
    return _Turn(epochs, buckets.offsets(dealt.groups, order.order(dealt.positions % size, ctx)))


def _ordered(
    config: Config, seed: Seed, selection: Selection, positions: tf.Tensor, batch_size: int, purpose: str
) -> _Turn:
    """What the order puts at these positions of a selection's own stream."""
    order, epochs, places = config.order, positions // len(selection), positions % len(selection)
    ctx = OrderContext(
        order.name,
        epochs,
        functools.partial(row_metadata.key_of, seed, purpose),
        len(selection),
        functools.partial(_labels, selection, is_mixed=purpose != "order"),
        functools.partial(_values, selection),
        batch_size,
    )

    def checked(numbers: object) -> tf.Tensor:
        tensor = tf.convert_to_tensor(numbers)
        if not tensor.dtype.is_integer or not tensor.shape.is_compatible_with(places.shape):
            raise ConfigError("it must give one integer for each place.")
        return tf.ensure_shape(tf.cast(tensor, tf.int64), places.shape)

    with order.blamed():
        given = order.order(places, ctx)
        is_pair = isinstance(given, tuple) and len(given) == 2 and tf.convert_to_tensor(given[0]).shape.rank
        return _Turn(epochs, *map(checked, given if is_pair else [given]))


def _values(selection: Selection, field: str) -> np.ndarray:
    with tf.init_scope(), tf.device("CPU"):
        return values_of(selection.split, field)[selection.all_indices()]


def _labels(selection: Selection, is_mixed: bool) -> np.ndarray:
    with tf.init_scope(), tf.device("CPU"):
        labels = selection.split.labels()
        if labels is None and is_mixed:  # an unlabelled source is one class
            return np.zeros(len(selection), np.int64)
        if labels is None or labels.ndim != 1 or labels.dtype.kind not in "iu":
            raise ConfigError(f"it needs one class number an example, which '{selection.name}' does not have.")
        indices = selection.all_indices()
        unlabelled = indices[labels[indices] < 0]
        if len(unlabelled):
            index = unlabelled[0]
            raise DataError(
                f"{selection.split.describe(int(index))} has no label, or cannot be read, so it has no place in an "
                "order that goes by class. Mend it, or use @order.shuffle()."
            )
    return labels[indices]
