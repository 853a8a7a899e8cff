"""Calls Pillow, tifffile or PyAV from a graph, for the files that TensorFlow cannot decode."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from ginfeed.registry.core import cluster, tracing

_ALIGNMENT = 64


def call(function: Callable[..., object], arguments: Sequence[object], dtypes: Sequence[tf.DType]) -> list[tf.Tensor]:
    """`tf.numpy_function`. A remote host would refuse any graph that holds one, so there the file is a bad record."""
    if cluster.remote_jobs() or cluster.is_exporting():
        message = (
            "the file needs Pillow or other Python, which a remote host lacks. Convert the data with `ginfeed pack`."
        )
        if cluster.is_exporting():
            message = "the file is no image, or one that only Pillow reads. Give a JPEG or a PNG."
        with tf.control_dependencies([tf.raw_ops.Assert(condition=False, data=[message])]):
            return [tf.raw_ops.PlaceholderWithDefault(input=tf.zeros([], dtype), shape=None) for dtype in dtypes]

    def in_python(*values: object) -> object:
        results = function(*values)
        return [_as_array(each) for each in results] if isinstance(results, tuple | list) else results

    def in_graph() -> list[tf.Tensor]:
        return tf.nest.flatten(tf.numpy_function(in_python, arguments, dtypes, stateful=False))

    return tracing.traced(in_graph)()  # run eagerly, numpy_function would pass an array for the bytes


def _as_array(result: object) -> object:
    """TensorFlow's own conversion of a string takes as long as reading a small file."""
    if isinstance(result, str):
        result = result.encode(errors="backslashreplace")
    return np.array(result, object) if isinstance(result, bytes) else result


def aligned_empty(shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    """`np.empty`, for a result of `call`. TensorFlow takes one that is aligned so without copying it."""
    length = math.prod(shape) * dtype.itemsize
    memory = np.empty(length + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + length].view(dtype).reshape(shape)
