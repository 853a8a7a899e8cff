"""Converts Parquet and ArrayRecord shards to plain TFRecords, which can be read in any order and in graph."""

import functools
import itertools
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sized
from typing import Any, NamedTuple

import pyarrow
import tensorflow as tf

from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources import storage
from ginfeed.registry.sources.formats import parquet_files

LENGTHS = ":lengths"  # ends the key that has the length of each inner list, where a list of lists was flattened

_ROWS_AT_ONCE = 32


class Converter(NamedTuple):
    """How the shards of one format become TFRecords."""

    cache_key: str  # part of the names of stored indexes, so it never changes
    write: Callable[[str, str], None]  # (shard, destination)
    variant: str = ""  # tells its copy from that of another converter of the same shard


def _write_array_record(shard: str, destination: str) -> None:
    if not storage.needs_python(shard):
        _write_records(_array_records(shard, shard), destination)
        return
    with tempfile.NamedTemporaryFile() as download, storage.open_file(shard) as file:
        shutil.copyfileobj(file, download)
        download.flush()
        _write_records(_array_records(download.name, shard), destination)


def _write_tfds_parquet(shard: str, destination: str) -> None:
    """TFDS keeps each serialised example in the one column `data`."""
    _write_records(
        (data for batch in parquet_files.batches(shard, _ROWS_AT_ONCE) for data in batch["data"].to_pylist()),
        destination,
    )


def _write_parquet_columns(shard: str, destination: str, *, nested: bool = False) -> None:
    """Each column becomes a key, and each member of a struct `column/member`. A null leaves its key out."""

    def records() -> Iterator[bytes]:
        for batch in parquet_files.batches(shard, _ROWS_AT_ONCE):
            with parquet_files.as_damage(shard):
                cells = {key: _cells(array, nested) for key, array in leaves(batch, nested=nested).items()}
            for row in range(len(batch)):
                example = tf.train.Example()
                for key, column in cells.items():
                    _add_feature(example.features.feature, key, column[row])
                yield example.SerializeToString(deterministic=True)

    _write_records(records(), destination)


ARRAY_RECORD = Converter("from_array_record", _write_array_record)
TFDS_PARQUET = Converter("from_tfds_parquet", _write_tfds_parquet)
PARQUET_COLUMNS = Converter("from_parquet_columns", _write_parquet_columns)
# Only for boxes, since the fingerprint covers the converted records, and released ones lack nested lists.
NESTED_PARQUET = Converter("from_nested_parquet", functools.partial(_write_parquet_columns, nested=True), "nested")


def leaves(batch: pyarrow.RecordBatch, *, nested: bool) -> dict[str, pyarrow.Array]:
    """The columns, with structs taken apart as `column/member`. If `nested`, lists of structs are too."""

    def below(key: str, array: pyarrow.Array) -> Iterator[tuple[str, pyarrow.Array]]:
        inner = getattr(array.type, "value_type", None)
        if pyarrow.types.is_struct(array.type):
            members = zip(array.type, array.flatten(), strict=True)
        elif nested and inner is not None and pyarrow.types.is_struct(inner):
            offsets = [0, *itertools.accumulate(length or 0 for length in array.value_lengths().to_pylist())]
            lists = (pyarrow.LargeListArray.from_arrays(offsets, each) for each in array.flatten().flatten())
            members = zip(inner, lists, strict=True)
        else:
            yield key, array
            return
        for member, values in members:  # Hugging Face stores an image as its bytes and its path
            yield from below(key if member.name == "bytes" else f"{key}/{member.name}", values)

    return dict(itertools.chain.from_iterable(map(below, batch.schema.names, batch.columns)))


def _cells(array: pyarrow.Array, nested: bool) -> list[object]:
    """A column's values. Times and deeper lists never become Python's, which cannot hold all times."""
    inner = getattr(array.type, "value_type", array.type)
    inner = getattr(inner, "value_type", inner) if nested else inner
    if pyarrow.types.is_temporal(inner) or pyarrow.types.is_nested(inner):
        return [[] if cell.is_valid and isinstance(cell, Sized) and not len(cell) else None for cell in array]
    return array.to_pylist()


def _array_records(path: str, shard: str) -> Iterator[bytes]:
    try:
        from array_record.python.array_record_module import ArrayRecordReader
    except ImportError:
        raise DataError(f"Reading {shard} needs a package: pip install array_record") from None
    reader = ArrayRecordReader(path, "readahead_buffer_size:0,max_parallelism:0")
    try:
        count = reader.num_records()
        for start in range(0, count, _ROWS_AT_ONCE):
            yield from reader.read(list(range(start, min(start + _ROWS_AT_ONCE, count))))
        reader.close()
    except (RuntimeError, IndexError) as error:
        raise DataError(f"{shard} is damaged, or is no ArrayRecord file: {error}. Copy or write it again.") from None


def _add_feature(features: MutableMapping[str, tf.train.Feature], key: str, value: object) -> None:
    """Stores a cell under `key`. A value that a `tf.train.Feature` cannot hold is left out."""
    values: list[Any] = value if isinstance(value, list) else [value]  # each branch checks all of them
    if any(isinstance(each, list) for each in values):
        _add_feature(features, key + LENGTHS, [len(each or ()) for each in values])
        values = [number for each in values for number in each or ()]
    if not values:
        features[key].SetInParent()
    elif all(isinstance(each, bytes | str) for each in values):
        features[key].bytes_list.value.extend(each.encode() if isinstance(each, str) else each for each in values)
    elif all(isinstance(each, int) and each < 2**63 for each in values):
        features[key].int64_list.value.extend(map(int, values))
    elif all(isinstance(each, float) for each in values):
        features[key].float_list.value.extend(values)


def _write_records(records: Iterable[bytes], destination: str) -> None:
    with tf.io.TFRecordWriter(destination) as writer:
        for record in records:
            writer.write(record)
