"""`PackedStrings`: many strings in one tensor, which takes a third of the memory of a tensor of strings."""

import functools
import os
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
import tensorflow as tf

from ginfeed.registry.sources import columns


class PackedStrings:
    """`text` is a string scalar, and `bounds` has where each string starts in it, and where the last one ends."""

    def __init__(self, text: tf.Tensor | bytes, bounds: tf.Tensor) -> None:
        self._stored, self._bounds = text, bounds

    @classmethod
    def of(cls, column: columns.Column) -> Self:
        text, bounds = columns.packed(column)
        return cls(bytes(text), tf.constant(bounds))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        lengths = np.concatenate([np.diff(part._bounds) for part in parts])
        return cls(tf.strings.join([part._text for part in parts]), tf.constant(np.append(0, np.cumsum(lengths))))

    @property
    def _text(self) -> tf.Tensor:
        """It is made late, when the column is gone, so that there are never three copies."""
        if isinstance(self._stored, bytes):
            with tf.init_scope(), tf.device("CPU"):
                self._stored = tf.constant(np.array(self._stored, object))  # bare bytes are copied four times
        return self._stored

    def __getitem__(self, index: int) -> str:
        start, end = memoryview(self._bounds)[index : index + 2]  # `numpy` would copy them all
        return os.fsdecode(tf.raw_ops.Substr(input=self._text, pos=np.int64(start), len=np.int64(end - start)).numpy())

    def __iter__(self) -> Iterator[str]:
        return iter(self._copied())

    @functools.cached_property
    def as_texts(self) -> columns.Texts:
        """A copy that runs no op, so that a graph's callback can use it."""
        return self._copied()

    def spans(self, indices: tf.Tensor) -> tf.Tensor:
        """int64 [..., 2]: where each of these strings starts and ends."""
        return tf.gather(self._bounds, indices[..., None] + [0, 1])

    def at(self, spans: tf.Tensor) -> tf.Tensor:
        """The strings at `spans`, whose last axis may have more numbers."""
        start, end = tf.unstack(spans, axis=-1)[:2]
        return tf.raw_ops.Substr(input=self._text, pos=start, len=end - start)

    def _copied(self) -> columns.Texts:
        return columns.Texts(columns.of_packed(self._text.numpy(), self._bounds.numpy()))
