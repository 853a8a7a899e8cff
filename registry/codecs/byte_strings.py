"""Slicing and searching scalar byte strings, in graph.

These use raw ops, since the wrappers in `tf.strings` add several ops each and this runs for every example.
"""

import tensorflow as tf

from ginfeed.registry.core.tensor_types import IntLike


def part(data: tf.Tensor, start: IntLike, length: IntLike = -1) -> tf.Tensor:
    """A substring: `length` bytes from `start`, fewer if the data ends first. `start` must not be past the end."""
    return tf.raw_ops.Substr(input=data, pos=start, len=length)


def length_of(data: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.StringLength(input=data)


def first_bytes(data: tf.Tensor, count: int) -> tf.Tensor:
    """The first bytes as int32 [count], with zeros past the end of the data."""
    return tf.cast(tf.raw_ops.DecodePaddedRaw(input_bytes=data, fixed_length=count, out_type=tf.uint8), tf.int32)


def ends_with(data: tf.Tensor, suffix: bytes) -> tf.Tensor:
    return part(data, tf.maximum(length_of(data) - len(suffix), 0)) == suffix


def before(data: tf.Tensor, marker: bytes) -> tf.Tensor:
    """The bytes before the first `marker`, or all if it is absent."""
    return _split(data, marker)[0]


def after(data: tf.Tensor, marker: bytes) -> tf.Tensor:
    """The bytes after the first `marker`, or none if it is absent."""
    pieces = _split(data, marker)
    return tf.raw_ops.ReduceJoin(inputs=pieces[1:], reduction_indices=0)


def contains(data: tf.Tensor, marker: bytes) -> tf.Tensor:
    return tf.size(_split(data, marker)) > 1


def _split(data: tf.Tensor, marker: bytes) -> tf.Tensor:
    return tf.raw_ops.StringSplitV2(input=tf.reshape(data, [1]), sep=marker, maxsplit=1).values
