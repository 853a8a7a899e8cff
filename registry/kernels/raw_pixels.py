"""The raw format of `ginfeed pack`: a header, then uint8 RGB pixels row by row.

The header is `START`, whose last byte is the version, then height and width as little-endian int32, then zeros.
"""

import struct

import numpy as np
import tensorflow as tf

from ginfeed.registry.kernels.byte_strings import part

NAME = b"\x89GINRAW"
START = NAME + b"\x01"
_HEADER_BYTES = 64  # TensorFlow slices at a multiple of this without copying


def encode(pixels: np.ndarray) -> bytes:
    """From uint8 [H, W, 3]."""
    return (START + struct.pack("<ii", *pixels.shape[:2])).ljust(_HEADER_BYTES, b"\0") + pixels.tobytes()


def decode(data: tf.Tensor) -> tf.Tensor:
    """uint8 [H, W, 3]. Fails unless the data has just as many bytes as its header says."""
    size = tf.raw_ops.DecodePaddedRaw(input_bytes=part(data, len(START), 8), fixed_length=8, out_type=tf.int32)
    values = tf.slice(tf.raw_ops.DecodeRaw(bytes=data, out_type=tf.uint8), [_HEADER_BYTES], [-1])
    # Reshape would accept a side of 0 or -1.
    return tf.reshape(values, tf.concat([tf.where(size > 0, size, -2), [3]], 0))
