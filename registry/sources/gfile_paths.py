"""Paths that TensorFlow's `tf.io.gfile` reaches, such as `gs://`. Its errors become `OSError` or `MachineError`."""

import contextlib
import io
from collections.abc import Iterator
from typing import TYPE_CHECKING

import tensorflow as tf

from ginfeed.registry.core import faults

if TYPE_CHECKING:
    from typing_extensions import Buffer


class File(io.RawIOBase):
    """A file that is open for reading."""

    def __init__(self, path: str) -> None:
        size_and_time(path)  # gfile would fail only at the first read
        self._file = tf.io.gfile.GFile(path, "rb")

    def readinto(self, into: "Buffer") -> int:
        target = memoryview(into).cast("B")
        with _as_os_error():
            found = self._file.read(len(target))
        target[: len(found)] = found
        return len(found)

    def readall(self) -> bytes:
        with _as_os_error():
            return self._file.read()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with _as_os_error():
            self._file.seek(offset, whence)
            return self._file.tell()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


def schemes() -> list[str]:
    return tf.io.gfile.get_registered_schemes()


def exists(path: str) -> bool:
    return tf.io.gfile.exists(path)


def is_folder(path: str) -> bool:
    return tf.io.gfile.isdir(path)


def names_in(folder: str) -> list[str]:
    with _as_os_error():
        return tf.io.gfile.listdir(folder)


def glob(pattern: str) -> list[str]:
    try:
        return tf.io.gfile.glob(pattern)
    except tf.errors.OpError:
        return []


def size_and_time(path: str) -> tuple[int, int]:
    with _as_os_error():
        found = tf.io.gfile.stat(path)
    return found.length, found.mtime_nsec


def write(path: str, content: bytes) -> None:
    with _as_os_error():
        tf.io.gfile.makedirs(path.rpartition("/")[0])
        with tf.io.gfile.GFile(path, "wb") as file:
            file.write(content)


@contextlib.contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        yield
    except tf.errors.OpError as error:
        faults.raise_if_machine_fault(error)
        raise OSError(error.message) from None
