"""Random access to TFRecord shards, through an index of where each record starts."""

import contextlib
import functools
import hashlib
import itertools
import os
import struct
from collections.abc import Callable, Iterator, Sequence

import google_crc32c
import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.sources import storage
from ginfeed.registry.sources.records import shard_cache
from ginfeed.registry.sources.records.converters import Converter
from ginfeed.registry.sources.records.record_fields import IN_SEQUENCE

LEADING = 1000

# A record is its length, the length's checksum, its bytes, and their checksum.
_HEADER = struct.Struct("<QI")
_FRAME_BYTES = _HEADER.size + 4
_CRC_MASK = 0xA282EAD8  # TFRecord stores a CRC-32C rotated, and with this added
_IN_PLACE, _COPIED = b"P", b"C"
_MAX_DAMAGED_AT_START = 100
_HASHED_AT_ONCE = 64


class Records:
    """An index of the records in some shards, which finds any record by its number.

    It holds each record's offset and checksum, in 12 bytes; the `counts` of records a shard; and a `digest` of all
    records' lengths and checksums. With a `converter`, or if they are compressed, shards are read from cached copies.
    Whatever it learns later is of the same records, or it raises.
    """

    def __init__(self, shards: Sequence[str], converter: Converter | None = None) -> None:
        self.shards, self._converter = list(shards), converter
        self._unpacker = (converter.write, converter.variant) if converter else (shard_cache.decompress, "")
        self._seen = shard_cache.Seen()
        digest, files, offsets, sizes, checksums = hashlib.sha256(), [], [], [], []
        for file, table in shard_cache.map_shards(self._load, self.shards, "Indexing"):
            digest.update(table.tobytes())
            files.append(file)
            bounds = _bounds(table)
            offsets.append(bounds[:-1])
            sizes.append(bounds[-1])
            checksums.append(table[:, 1].view("<i4").copy())
        self.digest, self.files = digest.hexdigest(), files
        self.is_remote = any(map(storage.is_remote, files))
        self.counts = [len(each) for each in offsets]
        self._starts = np.cumsum([0, *self.counts])
        with tf.init_scope(), tf.device("CPU"):
            self._files = tf.constant(files, tf.string)
            self._sizes = tf.constant(sizes, tf.int64)
            self._ends = tf.constant(self._starts[1:], tf.int64)
            self._offsets = tf.constant(np.concatenate([np.zeros(0, np.int64), *offsets]))
            self.checksums = tf.constant(np.concatenate([np.zeros(0, np.int32), *checksums]))

    def __len__(self) -> int:
        return int(self._starts[-1])

    def describe(self, index: int) -> str:
        shard = self._shard_of(index)
        return f"{self.shards[shard]}, record {index - self._starts[shard]}"

    def check_storage(self, index: int) -> None:
        """Raises if the record's shard has changed, or if its cached copy is damaged."""
        self._check_storage(self.shards[self._shard_of(index)])

    def describe_in_graph(self, index: tf.Tensor) -> tf.Tensor:
        shard = tf.searchsorted(self._ends, index[None], side="right")[0]
        number = index - tf.gather(self._starts, shard)
        return self.shard_in_graph(index) + ", record " + tf.as_string(number)

    def shard_in_graph(self, index: tf.Tensor) -> tf.Tensor:
        shard = tf.searchsorted(self._ends, index[None], side="right")[0]
        return tf.gather(list(map(os.fsencode, self.shards)), shard)

    def locate(self, indices: tf.Tensor) -> Example:
        """The `file` and byte `offset` of each of these records."""
        shards = tf.searchsorted(self._ends, indices, side="right")
        return {"file": tf.gather(self._files, shards), "offset": tf.gather(self._offsets, indices)}

    def end_offsets(self, indices: tf.Tensor) -> tf.Tensor:
        """Where each record ends in its file."""
        following = tf.gather(self._offsets, (indices + 1) % len(self))
        sizes = tf.gather(self._sizes, tf.searchsorted(self._ends, indices, side="right"))
        return tf.where(following > 0, following, sizes)

    def first(self) -> tuple[str, tf.train.Example]:
        """Where the first intact record is, and its content."""
        stored = itertools.chain.from_iterable(map(self._stored, self.shards))
        for index, (data, is_intact) in enumerate(itertools.islice(stored, _MAX_DAMAGED_AT_START)):
            example = _parse_or_none(data) if is_intact else None
            if example is not None:
                return self.describe(index), _with_sequences(example, data)
        raise DataError(
            f"{self.describe(0)} is damaged or is not a tf.train.Example, and so are the records after it. "
            "Copy or write the shard again."
        )

    def examples(self, shard: str) -> Iterator[tf.train.Example]:
        """A shard's intact records, in order."""
        for data, is_intact in self._stored(shard):
            example = _parse_or_none(data) if is_intact else None
            if example is not None:
                yield example

    def leading(self) -> Iterator[tf.train.Example]:
        """The first `LEADING` intact records, which show what a split holds even if some of them lack a key."""
        return itertools.islice(itertools.chain.from_iterable(map(self.examples, self.shards)), LEADING)

    def max_label(self, key: str) -> int:
        """The largest integer that any intact record holds under a key, or -1."""

        def build(shard: str) -> bytes:
            found = (example.features.feature[key].int64_list.value for example in self.examples(shard))
            return b"%d" % max(map(max, filter(None, found)), default=-1)

        return max(map(int, self.of_each_shard(f"highest:{key}", build, "Reading labels")), default=-1)

    def labels(self, key: str) -> np.ndarray:
        """The one integer that each record holds under a key, or -1. That of a damaged record counts too."""

        def build(shard: str) -> bytes:
            examples = (_parse_or_none(data) or tf.train.Example() for data, _ in self._stored(shard))
            found = (example.features.feature[key].int64_list.value for example in examples)
            return np.array([labels[0] if len(labels) == 1 else -1 for labels in found], "<i8").tobytes()

        return np.frombuffer(b"".join(self.of_each_shard(f"labels:{key}", build, "Reading labels")), "<i8")

    @functools.cached_property
    def hashes(self) -> tf.Tensor:
        """The `record_hash` of each record, as int32. The first use reads all the data."""

        def build(shard: str) -> bytes:
            stored, found = (data for data, _ in self._stored(shard)), []
            with tf.init_scope(), tf.device("CPU"):
                while some := list(itertools.islice(stored, _HASHED_AT_ONCE)):
                    found.append(record_hash(some).numpy().astype("<i4").tobytes())
            return b"".join(found)

        with tf.init_scope(), tf.device("CPU"):
            return tf.constant(np.frombuffer(b"".join(self.of_each_shard("hashes", build, "Hashing records")), "<i4"))

    def of_each_shard(self, key: str, build: Callable[[str], bytes], description: str) -> Iterator[bytes]:
        """`build` of each shard, cached under `key`. Raises if a shard has changed."""

        def of_shard(shard: str) -> bytes:
            entry = shard_cache.cached(key, shard, lambda: build(shard))
            self._load(shard)
            return entry

        return shard_cache.map_shards(of_shard, self.shards, description)

    def bounds(self, shard: str) -> tuple[str, np.ndarray]:
        """The file that holds a shard's records, where each starts in it, and where the last one ends."""
        path, table = self._load(shard)
        return path, _bounds(table)

    def intact(self, shard: str) -> np.ndarray:
        """Whether each of a shard's records has its checksum. It reads them all."""
        return np.fromiter((is_intact for _, is_intact in self._stored(shard)), bool)

    def _shard_of(self, index: int) -> int:
        return int(np.searchsorted(self._starts, index, side="right")) - 1

    def _stored(self, shard: str) -> Iterator[tuple[bytes, bool]]:
        """Each record's bytes, and whether they have its checksum."""
        path, table = self._load(shard)
        with storage.reading(path), storage.open_file(path) as file:
            for length, checksum in table.tolist():
                data = file.read(length + _FRAME_BYTES)[_HEADER.size : -4]
                is_intact = _masked_crc(data) == checksum
                if not is_intact:
                    self._check_storage(shard)
                yield data, is_intact

    def _check_storage(self, shard: str) -> None:
        if self._load(shard)[0] != shard:
            self._seen.check_copy(shard, *self._unpacker)

    def _load(self, shard: str) -> tuple[str, np.ndarray]:
        """The file to read, and each record's length and checksum."""
        copy = shard_cache.unpacked_path(shard, self._unpacker[1])

        def build() -> bytes:
            start = storage.read_start(shard, _HEADER.size)
            is_compressed = _checked_length(start) is None and shard_cache.is_compressed(start)
            if self._converter or is_compressed:
                return _COPIED + shard_cache.unpack(shard, *self._unpacker, lambda path: _scan(path, shard))
            return _IN_PLACE + _scan(shard, shard)

        def table(entry: bytes) -> np.ndarray:
            return np.frombuffer(entry[1:], "<u4").reshape(-1, 2)

        def is_usable(entry: bytes) -> bool:
            return entry[:1] == _IN_PLACE or shard_cache.has_size(copy, _bounds(table(entry))[-1])

        key = f"records:{self._converter.cache_key if self._converter else ''}"
        entry = shard_cache.cached(key, shard, build, is_usable)
        self._seen.hold(shard, entry)
        return shard if entry[:1] == _IN_PLACE else copy, table(entry)


def read_record(file: tf.Tensor | str, offset: tf.Tensor | int) -> tf.Tensor:
    """One record's bytes, with its checksums verified. It needs no Python, so it runs on remote workers."""
    scalar = {"output_types": [tf.string], "output_shapes": [[]]}
    records = tf.raw_ops.TFRecordDatasetV2(filenames=file, compression_type="", buffer_size=0, byte_offsets=offset)
    one = tf.raw_ops.TakeDataset(input_dataset=records, count=1, **scalar)
    return tf.raw_ops.DatasetToSingleElement(dataset=one, **scalar)[0]


def record_hash(data: tf.Tensor | Sequence[bytes]) -> tf.Tensor:
    """31 bits of FarmHash's fingerprint, as int64."""
    return tf.raw_ops.StringToHashBucketFast(input=data, num_buckets=2**31)


def verified(frame: bytes, checksum: int) -> bytes:
    """The data of a record as it is stored, or b"" unless it has this checksum."""
    data = frame[_HEADER.size : -4]
    return data if _masked_crc(data) == checksum % 2**32 else b""


def looks_like_records(path: str) -> bool:
    """Whether a file is empty, compressed, or starts with a valid TFRecord header."""
    start = storage.read_start(path, _HEADER.size)
    return not start or _checked_length(start) is not None or shard_cache.is_compressed(start)


def _scan(path: str, shard: str) -> bytes:
    """Each record's length and stored checksum, as two uint32. Errors name `shard`, of which `path` may be a copy."""
    size = storage.file_size(path)

    def rows() -> Iterator[bytes]:
        offset, number, header = 0, 0, file.read(_HEADER.size)
        while offset < size:
            length, where = _checked_length(header), f"{shard}, record {number} (at byte {offset:,})"
            if length is None and len(header) == _HEADER.size:
                problem = "its header is damaged" if number else "this is no TFRecord file, or its start is damaged"
                raise DataError(f"{where}: {problem}. Copy or write the shard again, or move it away.")
            if length is not None and length > storage.MAX_RECORD_BYTES:
                raise DataError(
                    f"{where} has {length:,} bytes, and the limit is {storage.MAX_RECORD_BYTES:,}. "
                    "Write the shard again with smaller records."
                )
            offset += (length or 0) + _FRAME_BYTES
            if length is None or offset > size:
                raise DataError(f"{where}: the shard is truncated. Copy or write it again.")
            file.seek(offset - 4)
            between = file.read(_FRAME_BYTES)
            yield header[:4] + between[:4]
            number, header = number + 1, between[4:]

    with storage.open_file(path) as file:
        return b"".join(rows())


def _bounds(table: np.ndarray) -> np.ndarray:
    """Where each record starts, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(table[:, 0].astype(np.int64) + _FRAME_BYTES)])


def _checked_length(header: bytes) -> int | None:
    """The length that a record's header states, or None if the header is short or fails its checksum."""
    if len(header) < _HEADER.size:
        return None
    length, stored = _HEADER.unpack(header)
    return length if stored == _masked_crc(header[:8]) else None


def _masked_crc(data: bytes) -> int:
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + _CRC_MASK) & 0xFFFFFFFF


def _with_sequences(example: tf.train.Example, record: bytes) -> tf.train.Example:
    """A `SequenceExample` parses as an `Example` of its context. This adds the first item of each of its lists."""
    with contextlib.suppress(DecodeError):
        for key, items in tf.train.SequenceExample.FromString(record).feature_lists.feature_list.items():
            if items.feature and key not in example.features.feature:
                example.features.feature[key].CopyFrom(items.feature[0])
                example.features.feature[key + IN_SEQUENCE].SetInParent()
    return example


def _parse_or_none(record: bytes) -> tf.train.Example | None:
    try:
        return tf.train.Example.FromString(record)
    except DecodeError:
        return None
