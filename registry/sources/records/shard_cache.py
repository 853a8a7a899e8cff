"""Keeps the indexes and the unpacked copies of shards in the cache, for as long as the shards stay the same.

This is format 1 of the index. An entry is the line `ginfeed index 1`, a SHA-256 of the shard's size and times followed
by the content, and the content, with little-endian numbers. Its extension says what that is:

    .records   P (read in place) or C (read the copy), then two uint32 a record: its length and stored checksum
    .raw       int32s a record, all zero unless it is intact and its images are raw: 31 bits of the FarmHash of all but
               its pixels, and where its features start; for each image, where its feature and its pixels start, its
               height and its width
    .members   a JSON line with the suffixes, the copy's size and the first members of no sample, then six int64 a tar
               member: sample, suffix, header offset, offset, size, and the CRC-32 of its first 16 KiB
    .hashes    an int32 a record: 31 bits of its FarmHash
    .highest   the highest label, in decimal
    .labels    an int64 a record: its label, or -1 unless it has exactly one
    .classes   the distinct ids and names of a shard's boxes, as JSON
    .columns   a Parquet file's columns and their descriptions, or its keys and their depths, as JSON
    .unpacked  the copy, as a plain TFRecord or tar file without the line and the hash
"""

import contextlib
import filecmp
import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import pyarrow
import tensorflow as tf
import tqdm

from ginfeed.registry.core.errors import DataError, MachineError
from ginfeed.registry.sources import cache, storage
from ginfeed.registry.sources.object_stores import StoreError

SHARED_FOLDER = f".ginfeed-index-{cache.FORMAT}"

CHANGED = (
    "has changed since this pipeline opened it. Put the old shard back to go on with this run, or load a new pipeline "
    "to use the new one."
)

_CHUNK_BYTES = 2**20
_REMOTE_REQUESTS = 16
_sharing: list[set[str]] = []  # inside `sharing`, the entries written so far

Result = TypeVar("Result")


def cached(key: str, shard: str, build: Callable[[], bytes], is_usable: Callable[[bytes], bool] | None = None) -> bytes:
    """The result of `build`, from the cache or the shared index, unless the shard has changed.

    Args:
        key: What the entry is, such as 'labels:KEY'. It is hashed into the file's name, so it must never change.
        shard: The path of the shard that the entry describes.
        build: Computes the entry's content.
        is_usable: A further test of stored content, such as that the copy to which it refers still exists.
    """
    version, shared = storage.version(shard), _shared_path(key, shard)

    def shared_or_built() -> bytes:
        content = cache.read_entry(shared, version, is_usable)
        if content is None:
            content = build()
            if storage.version(shard) != version:
                raise StoreError(f"{shard} changed while it was being indexed. Start again once it is written.")
        return content

    content = cache.kept(cache.entry_path(key, shard), version, shared_or_built, is_usable)
    if _sharing and shared not in _sharing[0]:
        try:
            cache.write_entry(shared, version, content)
        except (OSError, MachineError) as error:
            raise DataError(
                f"Cannot write {shared}: {error}\nTo keep the index elsewhere, set GINFEED_INDEX to a folder that "
                "every host can read, here and on the hosts."
            ) from None
        _sharing[0].add(shared)
    return content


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
        copy = unpacked_path(shard, variant)
        if copy in self._checked_copies:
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


def unpacked_path(shard: str, variant: str = "") -> str:
    """Where the unpacked form of a shard is kept. A shard that can be unpacked in several ways has one a `variant`."""
    return cache.entry_path(f"unpacked:{variant}" if variant else "unpacked", shard)


def unpack(shard: str, write: Callable[[str, str], None], variant: str, scan: Callable[[str], Result]) -> Result:
    """Writes the shard's unpacked copy with `write(shard, destination)`, and gives `scan` of it.

    If `scan` refuses the copy, it is not kept.
    """
    with _unpacking(shard, write, variant) as copy:
        return scan(copy)


@contextlib.contextmanager
def _unpacking(shard: str, write: Callable[[str, str], None], variant: str) -> Iterator[str]:
    """Yields a new copy, which then takes the old one's place."""
    try:
        with cache.replacing(unpacked_path(shard, variant), copy_of=shard) as temporary:
            write(shard, temporary)
            yield temporary
    except (OSError, tf.errors.OpError) as error:
        raise DataError(
            f"Cannot unpack {shard} into {cache.root()}: {error}. "
            "Set GINFEED_CACHE to a writable folder with room for it."
        ) from None


def is_compressed(start: bytes) -> bool:
    """Whether a file begins as GZIP or ZLIB does."""
    is_zlib = len(start) > 1 and start[0] & 0x8F == 8 and int.from_bytes(start[:2], "big") % 31 == 0
    return is_zlib or start.startswith(b"\x1f\x8b")


def decompress(shard: str, destination: str) -> None:
    """Decompresses GZIP or ZLIB streams, one after another, in bounded memory."""
    limit = storage.unpacked_limit(shard)
    with storage.open_file(shard) as file, open(destination, "wb") as output:
        stream = pyarrow.CompressedInputStream(file, "gzip")
        while True:
            try:
                plain = stream.read(_CHUNK_BYTES)
            except OSError as error:
                if error.errno:  # the storage's, and not the decompressor's
                    raise
                raise DataError(f"{shard} is compressed, and damaged: {error}. Copy or write it again.") from None
            if not plain:
                return
            output.write(plain)
            if output.tell() > limit:
                raise storage.too_large(shard, "If that is meant, unpack it yourself, as with gunzip.")


def has_size(path: str, size: int) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) == size


def map_shards(function: Callable[[str], Result], shards: Sequence[str], description: str) -> Iterator[Result]:
    """Yields `function` of each shard in order, with a progress bar if it takes long. Remote shards use threads."""

    def with_data_errors(shard: str) -> Result:
        with storage.reading(shard):
            return function(shard)

    cache.remove_dead_drafts()
    pool = ThreadPoolExecutor(_REMOTE_REQUESTS)
    try:
        results = (
            pool.map(with_data_errors, shards) if any(map(storage.is_remote, shards)) else map(with_data_errors, shards)
        )
        yield from tqdm.tqdm(results, description, len(shards), unit="shard", delay=2, disable=None)
    finally:
        pool.shutdown(cancel_futures=True)


def _shared_path(key: str, shard: str) -> str:
    named = os.environ.get("GINFEED_INDEX")
    if named:
        return f"{storage.absolute(os.path.expanduser(named))}/{cache.ENTRIES}/{cache.entry_name(key, shard)}"
    folder, name = os.path.split(shard)
    return f"{folder}/{SHARED_FOLDER}/{cache.entry_name(key, name)}"
