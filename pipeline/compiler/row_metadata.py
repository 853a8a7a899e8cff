"""A row's `RowMetadata`: its index, epoch and step, and the keys that its draws are hashed from."""

from collections.abc import Mapping
from typing import get_args

import tensorflow as tf

from ginfeed.compiler.program import SymbolicTensor
from ginfeed.data.selection import Selection
from ginfeed.registry.core import hashing
from ginfeed.registry.steps.batch_shapes import NO_SHAPE
from ginfeed.registry.steps.context import Per, RowMetadata

# Or its root key for each purpose. A compiled function takes those as arguments, and so serves every seed.
Seed = int | Mapping[str, tf.Tensor]


def metadata_of(
    seed: Seed,
    index: tf.Tensor | int,
    epoch: tf.Tensor | int = 0,
    step: tf.Tensor | int = 0,
    group: tf.Tensor | int = 0,
    position: tf.Tensor | int = 0,
    *,
    selection: Selection | None = None,
    repeat: tf.Tensor | None = None,
    overlap: tf.Tensor | None = None,
    shape: tf.Tensor | None = None,
) -> RowMetadata:
    """The metadata of one row or, if the five numbers are vectors, of several. Stored runs depend on its keys.

    `selection` matters in a mixture. `repeat` tells apart the times that an order gives an example in one epoch, and
    `overlap` those that slices of one split do. Where they are negative, they change no key.
    """
    index, epoch, step, position = (tf.cast(number, tf.int64) for number in (index, epoch, step, position))
    number = index if selection is None else selection.draw_numbers(index)
    row_key = hashing.fold(key_of(seed, "row", epoch), number)
    for name, count in (("repeat", repeat), ("overlap", overlap)):
        if count is not None:
            row_key = tf.where(count < 0, row_key, hashing.fold(hashing.named(row_key, name), count))
    batch_key = key_of(seed, "batch", step)
    keys: dict[Per, tf.Tensor] = {
        "row": row_key,
        "example": key_of(seed, "example", number),
        "group": hashing.fold(batch_key, group),
        "batch": batch_key,
    }
    if shape is None:
        shape = tf.zeros_like(index) + NO_SHAPE
    return RowMetadata(record=index, epoch=epoch, step=step, position=position, shape=shape, keys=keys)


def symbolic_metadata() -> RowMetadata:
    """What stands for a row's metadata while steps are traced."""
    record, epoch, step, position, shape = (SymbolicTensor([], tf.int64) for _ in range(5))
    keys = {per: SymbolicTensor([], tf.uint64) for per in get_args(Per)}
    return RowMetadata(record=record, epoch=epoch, step=step, position=position, shape=shape, keys=keys)


def rows_of(metadata: RowMetadata, rows: tf.Tensor | int) -> RowMetadata:
    return tf.nest.map_structure(lambda values: tf.gather(values, rows), metadata)


def key_of(seed: Seed, purpose: str, number: tf.Tensor) -> tf.Tensor:
    return hashing.fold(root_key(seed, purpose), number)


def root_key(seed: Seed, purpose: str) -> tf.Tensor:
    return seed[purpose] if isinstance(seed, Mapping) else tf.constant(hashing.of_text(str(seed), purpose))
