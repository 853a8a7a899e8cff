"""Holds the encoded masks of many boxes as one string, since a string for each would take half as much again."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import tensorflow as tf

from ginfeed.registry.core.fields import INSTANCE_MASKS

MissingMasks = Literal["error", "box"]  # what an object with no mask gives: a `DataError`, or the mask of its box

_BYTES = "mask_bytes"


def as_arrays(masks: Sequence[bytes]) -> dict[str, np.ndarray]:
    """For a parser's result: the masks' bytes, and as `boxes_mask` each one's start and length in them."""
    lengths = np.fromiter(map(len, masks), np.int64, len(masks))
    spans = np.stack([np.cumsum(lengths) - lengths, lengths], 1)
    return {INSTANCE_MASKS: spans, _BYTES: np.frombuffer(b"".join(masks), np.uint8)}


def pop_text(arrays: dict[str, np.ndarray]) -> tf.Tensor | None:
    """Takes the bytes of `as_arrays`, if they are there, out of the arrays. It gives them as `BoxTable.mask_text`."""
    return tf.constant(np.array(arrays.pop(_BYTES).tobytes(), object)) if _BYTES in arrays else None


def at(text: tf.Tensor, spans: tf.Tensor) -> tf.Tensor:
    """The encoded masks, [n], at int64 [n, 2] starts and lengths."""
    return tf.ensure_shape(tf.raw_ops.Substr(input=text, pos=spans[:, 0], len=spans[:, 1]), [None])


def remedy(source: str) -> str:
    return f"Give each a mask, or bind source.{source}.missing_masks = 'box' to take their boxes for masks."
