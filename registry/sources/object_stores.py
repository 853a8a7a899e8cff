"""`gs://` and `s3://` through pyarrow, which fetches just the bytes asked for, and retries timeouts and 503s.

TensorFlow has no S3, and each of its handles to GCS fetches 64 MiB at its first read.
"""

import contextlib
import contextvars
import datetime
import functools
import io
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, TypeVar

import pyarrow.fs

from ginfeed.registry.core.errors import MachineError

if TYPE_CHECKING:
    from typing_extensions import Buffer

SCHEMES = ("gs", "s3")

_TIMEOUT_SECONDS = 10
_S3_ATTEMPTS = 12  # the pauses between them double, and add up to about a minute
_GCS_RETRY_TIME = datetime.timedelta(minutes=1)
_MAX_READ_AHEAD = 8 << 20
_PARALLEL_REQUESTS = 32

# Whether the graph that is being traced will run in this process, and so may call pyarrow.
is_graph_local = contextvars.ContextVar("is_graph_local", default=False)

Item = TypeVar("Item")
Result = TypeVar("Result")


class StoreError(MachineError):
    """A fault of the storage, and of no record: a store that does not answer, a replaced shard, or a damaged copy."""


class StoreFile(io.RawIOBase):
    """An object, as a file. It reads ahead as far as it has moved forward, so a look at a header is a small request."""

    def __init__(self, path: str) -> None:
        self._path, self._buffer = path, b""
        self._position = self._buffer_start = 0
        self._origin: int | None = None
        with _store_of(path) as (store, key):
            self._file = store.open_input_file(key)
            self.size: int = self._file.size()

    def version(self) -> bytes:
        """Changes whenever the object's content does. S3's times are whole seconds, so they would not do."""
        metadata = self._file.metadata()
        return b"%d %s\n" % (self.size, metadata.get("ETag") or metadata.get("Last-Modified", b""))

    def read_at(self, start: int, count: int) -> bytes:
        """These bytes, or those of them that exist, in one request. Threads can share the file for this."""
        with _store_of(self._path):
            return self._file.read_at(count, start) if count and start < self.size else b""

    def readinto(self, into: "Buffer") -> int:
        target, start = memoryview(into).cast("B"), self._position
        if self._origin is None or start < self._buffer_start:
            self._origin, self._buffer_start, self._buffer = start, start, b""
        end, buffer_end = min(start + len(target), self.size), self._buffer_start + len(self._buffer)
        if end > buffer_end:
            first, ahead = max(start, buffer_end), min(start - self._origin, _MAX_READ_AHEAD)
            more = self.read_at(first, max(end - first, 0) + ahead)
            self._buffer_start, self._buffer = start, self._buffer[start - self._buffer_start :] + more
        found = self._buffer[start - self._buffer_start : end - self._buffer_start] if start < end else b""
        target[: len(found)] = found
        self._position += len(found)
        return len(found)

    def readall(self) -> bytes:
        return self.read(max(self.size - self._position, 0)) or b""

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


@contextlib.contextmanager
def tracing(*, is_local: bool) -> Iterator[None]:
    """Sets `is_graph_local`."""
    token = is_graph_local.set(is_local)
    try:
        yield
    finally:
        is_graph_local.reset(token)


def in_parallel(request: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`request` of each item, many at once. After an error, no more are started."""
    with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
        return list(pool.map(request, items))


def exists(path: str) -> bool:
    return _info(path).type != pyarrow.fs.FileType.NotFound


def is_folder(path: str) -> bool:
    return _info(path).type == pyarrow.fs.FileType.Directory


def size_and_time(path: str) -> tuple[int, int]:
    found = _info(path)
    if not found.is_file:
        raise FileNotFoundError("there is no such object")
    return found.size, found.mtime_ns


def names_in(folder: str) -> list[str]:
    """The names in a folder. Those of folders end in a slash."""
    with _store_of(folder) as (store, key):
        found = store.get_file_info(pyarrow.fs.FileSelector(key))
    return [each.base_name if each.is_file else f"{each.base_name}/" for each in found]


def write(path: str, content: bytes) -> None:
    with _store_of(path) as (store, key), store.open_output_stream(key, compression=None) as output:
        output.write(content)


def _info(path: str) -> pyarrow.fs.FileInfo:
    with _store_of(path) as (store, key):
        return store.get_file_info(key)


@contextlib.contextmanager
def _store_of(path: str) -> Iterator[tuple[pyarrow.fs.FileSystem, str]]:
    """A path's store, and its name there. Inside, any error but a missing file becomes a `StoreError`."""
    scheme, _, key = path.partition("://")
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    try:
        region = _region_of(key.partition("/")[0]) if scheme == "s3" and not endpoint else None
        yield _connect(scheme, endpoint, region), "/".join(part for part in key.split("/") if part not in ("", "."))
    except FileNotFoundError:
        raise
    except (OSError, ValueError, ImportError) as error:
        settings = ", AWS_REGION and AWS_ENDPOINT_URL" if scheme == "s3" else ""
        raise StoreError(
            f"The request for {path} failed: {error} Check the network, your credentials{settings}."
        ) from None


@functools.cache
def _region_of(bucket: str) -> str | None:
    """None leaves it to AWS_REGION, as for a bucket in one of AWS's separate partitions."""
    try:
        return str(pyarrow.fs.resolve_s3_region(bucket))
    except OSError:
        return None


@functools.cache
def _connect(scheme: str, endpoint: str | None, region: str | None) -> pyarrow.fs.FileSystem:
    if scheme == "gs":
        return pyarrow.fs.GcsFileSystem(retry_time_limit=_GCS_RETRY_TIME)
    return pyarrow.fs.S3FileSystem(
        endpoint_override=endpoint,
        region=region,
        request_timeout=_TIMEOUT_SECONDS,
        connect_timeout=_TIMEOUT_SECONDS,
        retry_strategy=pyarrow.fs.AwsDefaultS3RetryStrategy(_S3_ATTEMPTS),
    )
