"""References to files, which a source gives in place of their bytes if a config reads only clips or tiles of them.

A reference is `START`, the size in bytes that the file must have, and its path. Being a string, it passes through
joined and mixed splits as the bytes would.
"""

import io
import os
from typing import BinaryIO

import numpy as np
import tensorflow as tf

from ginfeed.registry.codecs.byte_strings import part
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources import storage

START = b"\x89GINREF" + os.urandom(8)  # so that no record can pass for one, and have another file read
CHANGED = "its file has changed in size since this pipeline opened the data. To use it as it is, load a new pipeline."

_SIZE_DIGITS = 20
_PATH_START = len(START) + _SIZE_DIGITS


def to(paths: tf.Tensor, size: tf.Tensor | int = -1) -> tf.Tensor:
    """References to files. A negative size is unknown."""
    return tf.strings.join([START, tf.as_string(size, width=_SIZE_DIGITS), paths])


def of_path(path: str) -> bytes:
    """`to`, in Python."""
    return START + b"-1".rjust(_SIZE_DIGITS) + os.fsencode(path)


def path_in(value: bytes) -> str | None:
    """The path of a reference, or None for a file's own bytes."""
    return os.fsdecode(value[_PATH_START:]) if value.startswith(START) else None


def opened(value: bytes) -> BinaryIO:
    """The file, for a reference to it or for its bytes."""
    path = path_in(value)
    if path is None:
        return io.BytesIO(value)
    size = int(value[len(START) : _PATH_START])
    if size >= 0 and storage.file_size(path) != size:
        raise DataError(CHANGED)
    return storage.open_file(path)


def content(value: bytes) -> bytes:
    """The whole file, for a reference to it or for its bytes."""
    path = path_in(value)
    if path is None:
        return value
    with storage.reading(path), opened(value) as file:
        if storage.file_size(path) > storage.MAX_RECORD_BYTES:
            raise DataError(f"the file is larger than {storage.MAX_RECORD_BYTES:,} bytes, the most that is read whole.")
        return file.read()


def start_of(value: bytes, count: int) -> bytes:
    with opened(value) as file:
        return file.read(count)


def identity(value: bytes) -> tuple[object, ...]:
    """A key for what is remembered of a file, which changes when the file does."""
    path = path_in(value)
    return (len(value), hash(value)) if path is None else (path, storage.version(path))


def content_in_graph(value: tf.Tensor, *, needs_python: bool = False) -> tf.Tensor:
    """`content`, for a string scalar. `needs_python` is as in `storage`."""
    if needs_python:
        read = tf.numpy_function(lambda each: content(np.asarray(each, object).item()), [value], tf.string, False)
        return tf.ensure_shape(read, [])

    def read_file() -> tf.Tensor:
        data = tf.io.read_file(part(value, _PATH_START))
        size = tf.strings.to_number(part(value, len(START), _SIZE_DIGITS), tf.int64)
        is_same = (size < 0) | (size == tf.cast(tf.strings.length(data), tf.int64))
        with tf.control_dependencies([tf.raw_ops.Assert(condition=is_same, data=[CHANGED])]):
            return tf.identity(data)

    return tf.cond(part(value, 0, len(START)) == START, read_file, lambda: value)
