"""Reads Parquet files, up to a limit on what they unpack to."""

import collections
import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pyarrow

from ginfeed.registry.core.errors import MACHINE_ERRNOS, DataError, MachineError
from ginfeed.registry.sources import storage

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile

_BYTES_AT_ONCE = 128 << 20
_BUFFER_BYTES = 2**20


@contextlib.contextmanager
def opened(path: str) -> Iterator["ParquetFile"]:
    """Opens a Parquet file. pyarrow's errors inside the context become a `DataError`."""
    import pyarrow.parquet

    with storage.open_file(path) as file, as_damage(path):
        yield pyarrow.parquet.ParquetFile(
            file, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
        )


@contextlib.contextmanager
def as_damage(path: str) -> Iterator[None]:
    """A context in which pyarrow's errors become a `DataError`."""
    try:
        yield
    except (pyarrow.ArrowException, OSError, ValueError, RecursionError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None) in MACHINE_ERRNOS:
            raise MachineError(f"Cannot read {path}: {error}. The machine or its storage is at fault.") from error
        raise DataError(f"{path} is damaged, or is no Parquet file: {error}. Copy or write it again.") from None


def batches(path: str, most_rows: int) -> Iterator[pyarrow.RecordBatch]:
    """A file's rows. A small file can stand for any number of bytes, so they are counted."""
    with opened(path) as file:
        limit, sizes, count = storage.unpacked_limit(path), collections.Counter[str](), 0

        def refuse_too_many(column_sizes: collections.Counter[str]) -> None:
            if column_sizes.total() > limit:
                column = column_sizes.most_common(1)[0][0]
                remedy = "Write the file without it or, if it is meant, with use_dictionary=False, compression=None."
                raise storage.too_large(path, f"Most are in the column '{column}'. {remedy}")

        groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
        chunks = [group.column(number) for group in groups for number in range(group.num_columns)]
        stated = collections.Counter[str]()
        for chunk in chunks:
            stated[chunk.path_in_schema] += max(chunk.total_uncompressed_size, chunk.num_values)
        refuse_too_many(stated)
        # Each row may hold the largest value of a dictionary.
        largest = max((chunk.total_uncompressed_size for chunk in chunks if chunk.has_dictionary_page), default=1)
        for batch in file.iter_batches(min(max(_BYTES_AT_ONCE // largest, 1), most_rows), use_threads=False):
            sizes.update({name: _expanded_size(x) for name, x in zip(batch.schema.names, batch.columns, strict=True)})
            refuse_too_many(sizes)
            count += len(batch)
            yield batch
        if count != file.metadata.num_rows:
            raise ValueError(f"it gives {count} of its {file.metadata.num_rows} rows")


def _expanded_size(column: pyarrow.Array) -> int:
    """Bytes, with the value of a dictionary counted in each row that has it."""
    return (column.dictionary_decode() if hasattr(column, "dictionary_decode") else column).nbytes
