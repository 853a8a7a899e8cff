"""Stores indexes, unpacked shards and parsed annotations under `GINFEED_CACHE`, while their files stay the same."""

import array
import contextlib
import fcntl
import filecmp
import functools
import glob
import hashlib
import logging
import os
import uuid
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO, TypeVar

import tensorflow as tf
import tqdm

from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources import cache_files, filesystem, object_stores
from ginfeed.registry.sources.cache_files import root
from ginfeed.registry.sources.object_stores import StoreError

FORMAT = 1
FOLDER = f"records-{FORMAT}"
SHARED_FOLDER = f".ginfeed-index-{FORMAT}"

CHANGED = (
    "has changed since this pipeline opened it. Put the old shard back to go on with this run, or load a new pipeline "
    "to use the new one."
)

_HEADER = f"ginfeed index {FORMAT}\n".encode()
_CHUNK_BYTES = 2**20
_ALWAYS_UNPACKED, _MAX_EXPANSION = 256 << 20, 100
_REMOTE_REQUESTS = 16
_sharing: list[set[str]] = []  # inside `sharing`, the entries written so far
_log = logging.getLogger("ginfeed")

Result = TypeVar("Result")


def cached(key: str, shard: str, build: Callable[[], bytes], is_usable: Callable[[bytes], bool] | None = None) -> bytes:
    """The result of `build`, from the cache or the shared index, unless the shard has changed.

    Args:
        key: What the entry is, such as 'labels:KEY'. It is hashed into the file's name, so it must never change.
        shard: The path of the shard that the entry describes.
        build: Computes the entry's content.
        is_usable: A further test of stored content, such as that the copy to which it refers still exists.
    """
    version, shared = shard_version(shard), _shared_path(key, shard)

    def shared_or_built() -> bytes:
        if (content := _read_entry(shared, version, is_usable)) is None:
            content = build()
            if shard_version(shard) != version:
                raise StoreError(f"{shard} changed while it was being indexed. Start again once it is written.")
        return content

    content = _kept(_entry_path(key, shard), version, shared_or_built, is_usable)
    if _sharing and shared not in _sharing[0]:
        try:
            _write_entry(shared, version, content)
        except (OSError, tf.errors.OpError, StoreError) as error:
            raise DataError(
                f"Cannot write {shared}: {error}\nTo keep the index elsewhere, set GINFEED_INDEX to a folder that "
                "every host can read, here and on the hosts."
            ) from None
        _sharing[0].add(shared)
    return content


def cached_version(key: str, name: str, version: bytes, build: Callable[[], bytes]) -> bytes:
    """`cached` for anything that has a `name`, and a `version` that changes when it does. It is not shared."""
    _remove_dead_drafts()
    return _kept(_entry_path(key, name), version, build, None)


@contextlib.contextmanager
def sharing() -> Iterator[set[str]]:
    """Inside, every entry of a shard that is used is also written to the shared index. Yields the paths written."""
    _sharing.append(set())
    try:
        yield _sharing[0]
    finally:
        _sharing.clear()


class Seen:
    """What one source has seen of its shards. All that it reads later must be of the same state."""

    def __init__(self) -> None:
        self._digests: dict[str, bytes] = {}
        self._checked_copies: set[str] = set()

    def hold(self, shard: str, index: bytes) -> None:
        """Raises if the shard's index is not the first that was given for it."""
        digest = hashlib.sha256(index).digest()
        if self._digests.setdefault(shard, digest) != digest:
            raise changed(shard)

    def check_copy(self, shard: str, write: Callable[[str, str], None], variant: str = "") -> None:
        """Unpacks the shard again, once. If its copy was not the same, that is replaced, and this raises."""
        if (copy := unpacked_path(shard, variant)) in self._checked_copies:
            return
        with _unpacking(shard, write, variant) as fresh:
            is_intact = os.path.exists(copy) and filecmp.cmp(copy, fresh, shallow=False)
        self._checked_copies.add(copy)
        if not is_intact:
            raise StoreError(
                f"{copy}, the cached copy of {shard}, was damaged or removed. The shard is not at fault, and the copy "
                "has been written again. Start again, or resume from the last checkpoint."
            )


def changed(shard: str) -> StoreError:
    return StoreError(f"{shard} {CHANGED}")


def version_of_files(folder: str, paths: Sequence[str]) -> bytes:
    """The sizes and times of many files in a folder, which change whenever one is written."""
    prefix = filesystem.join(folder, "")
    if filesystem.is_remote(folder):
        return b"".join(map_shards(shard_version, [prefix + path for path in paths], "Checking annotations"))
    numbers = array.array("q")
    with filesystem.reading(f"a file in {folder}"):
        for path in paths:
            found = os.stat(prefix + path)
            numbers.extend((found.st_size, found.st_mtime_ns, found.st_ctime_ns))
    return numbers.tobytes()


def unpacked_path(shard: str, variant: str = "") -> str:
    """Where the unpacked form of a shard is kept. A shard that can be unpacked in several ways has one a `variant`."""
    return _entry_path(f"unpacked:{variant}" if variant else "unpacked", shard)


def unpack(shard: str, write: Callable[[str, str], None], variant: str, scan: Callable[[str], Result]) -> Result:
    """Writes the shard's unpacked copy with `write(shard, destination)`, and gives `scan` of it.

    If `scan` refuses the copy, it is not kept.
    """
    with _unpacking(shard, write, variant) as copy:
        return scan(copy)


def unpacked_limit(shard: str) -> int:
    """The most bytes that a shard may unpack to."""
    return max(_ALWAYS_UNPACKED, _MAX_EXPANSION * filesystem.file_size(shard))


def too_large(shard: str, remedy: str) -> DataError:
    return DataError(
        f"{shard} unpacks to more than {unpacked_limit(shard):,} bytes, and the limit is {_MAX_EXPANSION} times a "
        f"file's size or {_ALWAYS_UNPACKED >> 20} MiB. {remedy}"
    )


@contextlib.contextmanager
def _unpacking(shard: str, write: Callable[[str, str], None], variant: str) -> Iterator[str]:
    """Yields a new copy, which then takes the old one's place."""
    try:
        with _atomic_write(unpacked_path(shard, variant), copy_of=shard) as temporary:
            write(shard, temporary)
            yield temporary
    except (OSError, tf.errors.OpError) as error:
        raise DataError(
            f"Cannot unpack {shard} into {root()}: {error}. Set GINFEED_CACHE to a writable folder with room for it."
        ) from None


def is_compressed(start: bytes) -> bool:
    """Whether a file begins as GZIP or ZLIB does."""
    is_zlib = len(start) > 1 and start[0] & 0x8F == 8 and int.from_bytes(start[:2], "big") % 31 == 0
    return is_zlib or start.startswith(b"\x1f\x8b")


def decompress(shard: str, destination: str) -> None:
    """Decompresses GZIP or ZLIB streams, one after another, in bounded memory."""
    with filesystem.open_file(shard) as file, open(destination, "wb") as output:
        pending, limit = file.read(_CHUNK_BYTES), unpacked_limit(shard)
        try:
            while pending:
                stream = zlib.decompressobj(32 + zlib.MAX_WBITS)
                while not stream.eof:
                    plain = stream.decompress(pending, _CHUNK_BYTES)
                    output.write(plain)
                    if output.tell() > limit:
                        raise too_large(shard, "If that is meant, unpack it yourself, as with gunzip.")
                    pending = stream.unused_data or stream.unconsumed_tail or file.read(_CHUNK_BYTES)
                    if not (plain or pending or stream.eof):
                        raise zlib.error("it ends too soon")
        except zlib.error as error:
            raise DataError(f"{shard} is compressed, and damaged: {error}. Copy or write it again.") from None


def has_size(path: str, size: int) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) == size


def map_shards(function: Callable[[str], Result], shards: Sequence[str], description: str) -> Iterator[Result]:
    """Yields `function` of each shard in order, with a progress bar if it takes long. Remote shards use threads."""

    def with_data_errors(shard: str) -> Result:
        with filesystem.reading(shard):
            return function(shard)

    _remove_dead_drafts()
    pool = ThreadPoolExecutor(_REMOTE_REQUESTS)
    try:
        results = (
            pool.map(with_data_errors, shards)
            if any(map(filesystem.is_remote, shards))
            else map(with_data_errors, shards)
        )
        yield from tqdm.tqdm(results, description, len(shards), unit="shard", delay=2, disable=None)
    finally:
        pool.shutdown(cancel_futures=True)


def _entry_path(key: str, shard: str) -> str:
    return os.path.join(root(), FOLDER, _entry_name(key, shard))


def _entry_name(key: str, shard: str) -> str:
    name = hashlib.sha256(os.fsencode(f"{key}\0{shard}")).hexdigest()[:32]
    return f"{name}.{key.partition(':')[0]}"


def _shared_path(key: str, shard: str) -> str:
    if named := os.environ.get("GINFEED_INDEX"):
        return f"{filesystem.absolute(os.path.expanduser(named))}/{FOLDER}/{_entry_name(key, shard)}"
    folder, name = os.path.split(shard)
    return f"{folder}/{SHARED_FOLDER}/{_entry_name(key, name)}"


def _kept(path: str, version: bytes, build: Callable[[], bytes], is_usable: Callable[[bytes], bool] | None) -> bytes:
    if (content := _read_entry(path, version, is_usable)) is None:
        content = build()
        try:
            _write_entry(path, version, content)
        except OSError as error:
            _warn_of_unwritable(root(), error.strerror)
    return content


def _header(version: bytes, content: bytes) -> bytes:
    """One checksum finds both a stale entry and a damaged one."""
    return _HEADER + hashlib.sha256(version + content).digest()


def _read_entry(path: str, version: bytes, is_usable: Callable[[bytes], bool] | None) -> bytes | None:
    try:
        entry = filesystem.read_bytes(path)
    except DataError:
        return None
    content = entry[len(_header(b"", b"")) :]
    return content if entry.startswith(_header(version, content)) and (not is_usable or is_usable(content)) else None


def _write_entry(path: str, version: bytes, content: bytes) -> None:
    entry = _header(version, content) + content
    if filesystem.needs_python(path):
        object_stores.write(path, entry)
    elif filesystem.is_remote(path):
        tf.io.gfile.makedirs(os.path.dirname(path))
        with tf.io.gfile.GFile(path, "wb") as remote:
            remote.write(entry)
    else:
        with _atomic_write(path) as temporary, open(temporary, "wb") as output:
            output.write(entry)


def shard_version(shard: str) -> bytes:
    """The shard's size and times, which change whenever it is written."""
    with filesystem.reading(shard):
        if filesystem.needs_python(shard):
            return object_stores.StoreFile(shard).version()
        if filesystem.is_remote(shard := shard.removeprefix("file://")):
            remote = tf.io.gfile.stat(shard)
            return f"{remote.length} {remote.mtime_nsec}\n".encode()
        # gfile rounds times to seconds, and a copy that keeps the old mtime still moves the ctime.
        local = os.stat(shard)
        return f"{local.st_size} {local.st_mtime_ns} {local.st_ctime_ns}\n".encode()


@contextlib.contextmanager
def _atomic_write(path: str, copy_of: str | None = None) -> Iterator[str]:
    """Yields a temporary path to write, then renames it, so that other processes see the whole file or none."""
    is_cached = os.path.dirname(path) == os.path.join(root(), FOLDER)  # or else it is in a shared index
    if not is_cached:
        os.makedirs(os.path.dirname(path), exist_ok=True)
    while True:
        temporary = f"{path}.{uuid.uuid4().hex}.draft"
        with cache_files.open_new(temporary, copy_of) if is_cached else open(temporary, "wb") as held:
            _lock(held, wait=True)
            if not os.path.exists(temporary):  # another process took it for a dead one, before it was locked
                continue
            try:
                yield temporary
                os.replace(temporary, path)
                return
            finally:
                with contextlib.suppress(OSError):
                    os.remove(temporary)


def _remove_dead_drafts() -> None:
    """Removes what killed processes left in the cache. A living writer holds a lock on its draft."""
    for draft in glob.glob(os.path.join(glob.escape(root()), FOLDER, "*.draft")):
        with contextlib.suppress(OSError), open(draft, "r+b") as file:
            if _lock(file, wait=False):
                os.remove(draft)


def _lock(file: BinaryIO, *, wait: bool) -> bool:
    """Whether the file could be locked until it is closed. Some file systems have no locks."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except OSError:
        return False
    return True


@functools.cache
def _warn_of_unwritable(folder: str, reason: str | None) -> None:
    _log.warning("Cannot write to %s (%s), so each run indexes the data again. Set GINFEED_CACHE.", folder, reason)
