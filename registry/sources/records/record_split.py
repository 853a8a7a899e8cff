"""The splits of a `RecordSource`, which read and verify TFRecords."""

import functools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from ginfeed.registry.codecs import file_parts
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.kernels import native
from ginfeed.registry.sources import storage
from ginfeed.registry.sources.records import (
    record_fields,
    record_index,
    remote_reads,
    shard_cache,
)
from ginfeed.registry.sources.records.raw_records import RawRecords
from ginfeed.registry.sources.records.record_fields import Parse
from ginfeed.registry.sources.records.record_index import Records
from ginfeed.registry.steps.source import Split

_Pairs = Sequence[tuple[int, int]] | None


class RecordSplit(Split):
    """A split of TFRecords, each read whole and verified."""

    def __init__(self, records: Records, parse: Parse, label_key: str | None = None, pairs: _Pairs = None) -> None:
        """`label_key` is given if each record has one class number under it. `pairs` are those of keypoints."""
        self._pairs, self.digest = pairs, records.digest  # which is of all its records
        self._records, self._parse, self._label_key = records, parse, label_key
        self._is_in_store, self._reader = any(map(storage.is_in_store, records.files)), remote_reads.RangeReader()

    def __len__(self) -> int:
        return len(self._records)

    def describe(self, index: int) -> str:
        return self._records.describe(index)

    def describe_in_graph(self, index: tf.Tensor) -> tf.Tensor:
        """With native ops it fails if the shard has changed, since a graph without Python has no `check_storage`."""
        where = self._records.describe_in_graph(index)
        if self._records.is_remote or not native.enabled():
            return where
        row = {name: rows[0] for name, rows in RecordSplit.read(self, index[None]).items()}
        message = self._records.shard_in_graph(index) + f" {shard_cache.CHANGED}"
        return record_fields.checked(where, _has_checksum(row), message)

    def check_storage(self, index: int) -> None:
        self._records.check_storage(index)

    def read(self, indices: tf.Tensor) -> Example:
        records, rows = self._records, self._records.locate(indices)
        if self._is_in_store:
            is_python = remote_reads.reads_with_python(records.files)
            read = functools.partial(remote_reads.read_with_python, records, self._reader)
            record = read(indices) if is_python else remote_reads.read_ahead(records, indices)
            return {**rows, "record": record, "may_retry": tf.fill(tf.shape(indices), not is_python)}
        if records.is_remote:
            rows["record"] = remote_reads.read_ahead(records, indices)
            rows["may_retry"] = tf.fill(tf.shape(indices), True)
        if records.is_remote or not native.enabled():
            return {**rows, "hash": tf.cast(tf.gather(records.hashes, indices), tf.int64)}
        checksum_range = records.end_offsets(indices)[:, None, None] + [[-4, 0]]
        return {**rows, "checksum": tf.gather(records.checksums, indices), "checksum_range": checksum_range}

    def fetch(self, row: Example) -> Example:
        def read_one() -> tf.Tensor:
            return record_index.read_record(row["file"], row["offset"])

        if "record" in row:
            record = tf.cond((row["record"] == b"") & row["may_retry"], read_one, lambda: row["record"])
            record = record_fields.checked(record, record != b"", "the record is damaged: its checksum fails.")
        else:
            record = read_one()
        message = "its shard has changed since it was indexed."
        return self._parse(record_fields.checked(record, self._is_as_indexed(row, record), message))

    @staticmethod
    def _is_as_indexed(row: Example, record: tf.Tensor) -> tf.Tensor:
        if "checksum" not in row:
            return record_index.record_hash(record) == row["hash"] if "hash" in row else tf.constant(True)
        with tf.control_dependencies([record]):  # or the shard could be replaced between the check and the read
            return _has_checksum(row)

    @property
    def keypoint_pairs(self) -> _Pairs:
        return self._pairs

    def labels(self) -> np.ndarray | None:
        return self._records.labels(self._label_key) if self._label_key else super().labels()


class RawSplit(RecordSplit):
    """A split with raw images. `fetch` reads whole, verified records; `fetch_lazily` leaves the pixels on disk."""

    def __init__(self, records: Records, parse: Parse, label_key: str | None, pairs: _Pairs, raw: RawRecords) -> None:
        super().__init__(records, parse, label_key, pairs)
        self._raw = raw

    def read(self, indices: tf.Tensor) -> Example:
        located = super().read(indices)
        return {**located, **self._raw.locate(indices, located["offset"])}

    def fetch_lazily(self, row: Example) -> Example:
        """Gives a `StoredImage` in place of each raw image's bytes."""
        return self._raw.fetch(row, self.fetch)


def _has_checksum(row: Example) -> tf.Tensor:
    """Whether the shard still has the checksum in the index. TensorFlow verifies a record, but does not give that."""
    stored = file_parts.read_ranges(row["file"], row["checksum_range"])
    return tf.raw_ops.DecodePaddedRaw(input_bytes=stored, fixed_length=4, out_type=tf.int32)[0] == row["checksum"]
