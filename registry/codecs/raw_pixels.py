"""The raw format of `ginfeed pack`: a header, then uint8 RGB pixels row by row.

The header is `START`, whose last byte is the version, then height and width as little-endian int32, then zeros.
"""

import struct

import numpy as np
import tensorflow as tf

from ginfeed.registry.codecs.byte_strings import length_of, part
from ginfeed.registry.core.errors import DataError

NAME = b"\x89GINRAW"
START = NAME + b"\x01"
HEADER_BYTES = 64  # TensorFlow slices at a multiple of this without copying
_WRONG_LENGTH = "the raw image does not have the size that its header states, so it is damaged or truncated."


def encode(pixels: np.ndarray) -> bytes:
    """Encodes uint8 [H, W, 3] pixels."""
    header = (START + struct.pack("<ii", *pixels.shape[:2])).ljust(HEADER_BYTES, b"\0")
    return b"".join([header, np.ascontiguousarray(pixels).data])


def encode_in_graph(pixels: tf.Tensor) -> tf.Tensor:
    return (
        START + bytes_of(tf.pad(tf.shape(pixels)[:2], [[0, (HEADER_BYTES - len(START)) // 4 - 2]])) + bytes_of(pixels)
    )


def bytes_of(values: tf.Tensor) -> tf.Tensor:
    """The inverse of `tf.io.decode_raw`, which TensorFlow lacks. A serialised tensor ends with its bytes."""
    return part(tf.io.serialize_tensor(values), -tf.size(values) * values.dtype.size)


def size_in(header: bytes, length: int) -> tuple[int, int] | None:
    """The height and width, if this is the header of a raw image of `length` bytes in all."""
    if len(header) < HEADER_BYTES or not header.startswith(START):
        return None
    height, width = struct.unpack_from("<ii", header, len(START))
    return (height, width) if min(height, width) > 0 and HEADER_BYTES + 3 * height * width == length else None


def read(data: bytes) -> np.ndarray:
    """`decode`, in NumPy."""
    size = size_in(data[:HEADER_BYTES], len(data))
    if size is None:
        raise DataError(_WRONG_LENGTH)
    return np.frombuffer(data, np.uint8, offset=HEADER_BYTES).reshape(*size, 3)


def decode(data: tf.Tensor) -> tf.Tensor:
    """Decodes to uint8 [H, W, 3]. It fails unless the data has exactly as many bytes as its header says."""
    size = tf.raw_ops.DecodePaddedRaw(input_bytes=part(data, len(START), 8), fixed_length=8, out_type=tf.int32)
    stated = HEADER_BYTES + 3 * tf.reduce_prod(tf.cast(tf.maximum(size, 0), tf.float64))
    is_right_length = (stated > HEADER_BYTES) & (stated == tf.cast(length_of(data), tf.float64))
    with tf.control_dependencies([tf.raw_ops.Assert(condition=is_right_length, data=[_WRONG_LENGTH])]):
        values = tf.slice(tf.raw_ops.DecodeRaw(bytes=data, out_type=tf.uint8), [HEADER_BYTES], [-1])
        return tf.reshape(values, tf.concat([size, [3]], 0))
