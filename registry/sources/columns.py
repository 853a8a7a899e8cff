"""Converts NumPy arrays and Python strings to Arrow columns, and back.

It works on buffers, since `pyarrow.array` and `to_numpy` import pandas, which takes longer than opening most data.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

import numpy as np
import pyarrow
import pyarrow.compute

from ginfeed.registry.sources.storage import PATH_ENCODING

Column: TypeAlias = pyarrow.Array | pyarrow.ChunkedArray

POOL = pyarrow.system_memory_pool()  # Arrow's default pool keeps what is freed

_DTYPES = {pyarrow.from_numpy_dtype(dtype): np.dtype(dtype) for dtype in "u1 i4 i8 u8 f4 f8".split()}
_TEXTS_AT_ONCE = 4096


def of_array(values: np.ndarray) -> pyarrow.Array:
    """A column with a row for each of an array's, which holds numbers, bools or bytes."""
    flat = np.ascontiguousarray(values).reshape(-1)
    if flat.dtype == object:
        column = of_bytes(flat.tolist())
    else:
        data = np.packbits(flat, bitorder="little") if flat.dtype == bool else flat
        kind = pyarrow.from_numpy_dtype(flat.dtype)
        column = pyarrow.Array.from_buffers(kind, len(flat), [None, pyarrow.py_buffer(data)])
    for axis in range(values.ndim - 1, 0, -1):
        kind = pyarrow.list_(column.type, values.shape[axis])
        column = pyarrow.Array.from_buffers(kind, math.prod(values.shape[:axis]), [None], children=[column])
    return column


def as_array(column: Column) -> np.ndarray:
    """The inverse of `of_array`. The result may be read-only."""
    array, shape = whole(column), [len(column)]
    while pyarrow.types.is_fixed_size_list(array.type):
        shape.append(array.type.list_size)
        array = array.flatten()
    if array.type == pyarrow.large_binary():
        return np.array(array.to_pylist(), object).reshape(shape)
    data = array.buffers()[1] or b""
    if array.type == pyarrow.bool_():
        values = np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little").view(bool)
    else:
        values = np.frombuffer(data, _DTYPES[array.type], array.offset + len(array))
    return values[array.offset : array.offset + len(array)].reshape(shape)


def of_bytes(values: Sequence[bytes]) -> pyarrow.Array:
    return of_packed(b"".join(values), _bounds(np.fromiter(map(len, values), np.int64, len(values))))


def of_texts(texts: Sequence[str], encoding: str = PATH_ENCODING) -> pyarrow.Array:
    """A column of encoded strings, which are paths by default."""
    joined = "\0".join(texts).encode(encoding, "surrogateescape")
    separators = np.flatnonzero(np.frombuffer(joined, np.uint8) == 0)
    if len(separators) != len(texts) - 1:
        return of_bytes([text.encode(encoding, "surrogateescape") for text in texts])
    ends = np.append(separators, len(joined)) - np.arange(len(texts))
    return of_packed(joined.replace(b"\0", b""), np.append(0, ends))


def of_chunks(chunks: Iterable[Sequence[str]]) -> pyarrow.Array:
    """`of_texts` for many paths, of which only a chunk at a time is held as Python's strings."""
    data, lengths = bytearray(), [np.zeros(0, np.int32)]
    for chunk in chunks:
        text, bounds = packed(of_texts(chunk))
        data += text
        lengths.append(np.diff(bounds).astype(np.int32))
    return of_packed(data, _bounds(np.concatenate(lengths)))


def as_texts(column: Column, encoding: str = PATH_ENCODING) -> list[str]:
    """The inverse of `of_texts`."""
    data, bounds = packed(column)
    codes = np.frombuffer(data, np.uint8)
    if len(column) and codes.all():
        return np.insert(codes, bounds[1:-1], 0).tobytes().decode(encoding, "surrogateescape").split("\0")
    return [str(data[start:end], encoding, "surrogateescape") for start, end in itertools.pairwise(bounds.tolist())]


class Texts(Sequence[str]):
    """A column of paths, as strings that are made when they are asked for."""

    def __init__(self, column: Column) -> None:
        self._column = column

    def __len__(self) -> int:
        return len(self._column)

    def __getitem__(self, index: int) -> str:  # type: ignore[override]
        return self._column[int(index)].as_py().decode(PATH_ENCODING, "surrogateescape")

    def __iter__(self) -> Iterator[str]:
        return itertools.chain.from_iterable(self.chunks())

    def chunks(self) -> Iterator[list[str]]:
        for start in range(0, len(self), _TEXTS_AT_ONCE):
            yield as_texts(self._column.slice(start, _TEXTS_AT_ONCE))


def packed(column: Column) -> tuple[memoryview, np.ndarray]:
    """The bytes of a column of strings, end to end, with where each starts and where the last one ends."""
    array = whole(column)
    if not len(array):
        return memoryview(b""), np.zeros(1, np.int64)
    _, offsets, data = array.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
    text = memoryview(data or b"").cast("B")[bounds[0] : bounds[-1]]
    return text, bounds - bounds[0] if bounds[0] else bounds


def of_lists(items: pyarrow.Array, counts: Sequence[int] | np.ndarray) -> pyarrow.Array:
    """A column of lists, which have these numbers of the items in turn."""
    return pyarrow.LargeListArray.from_arrays(of_array(_bounds(np.asarray(counts, np.int64))), items)


def items_of(column: Column) -> pyarrow.Array:
    """The items of a column of lists, end to end."""
    return whole(column).flatten()


def lengths_of(column: Column) -> np.ndarray:
    """The length of each list or string."""
    array = whole(column)
    bounds = as_array(array.offsets) if pyarrow.types.is_large_list(array.type) else packed(array)[1]
    return np.diff(bounds)


def take(column: Column, rows: np.ndarray) -> pyarrow.Array:
    return pyarrow.compute.take(whole(column), of_array(rows), memory_pool=POOL)


def whole(column: Column) -> pyarrow.Array:
    """A column in one piece."""
    if isinstance(column, pyarrow.Array):
        return column
    if not column.num_chunks:
        return pyarrow.nulls(0, column.type)
    return column.chunk(0) if column.num_chunks == 1 else pyarrow.concat_arrays(column.chunks, POOL)


def table_of(columns: dict[str, Column]) -> pyarrow.Table:
    return pyarrow.Table.from_arrays(list(columns.values()), list(columns))


def serialised(table: pyarrow.Table, compression: str | None = None) -> bytes:
    """A table in Arrow's stream format."""
    sink = pyarrow.BufferOutputStream(POOL)
    options = pyarrow.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    with pyarrow.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def deserialised(content: bytes, only: int | None = None) -> pyarrow.Table:
    """The inverse of `serialised`, for all columns or `only` one."""
    options = pyarrow.ipc.IpcReadOptions(use_threads=False, included_fields=None if only is None else [only])
    return pyarrow.ipc.open_stream(content, options=options, memory_pool=POOL).read_all()


def _bounds(lengths: np.ndarray) -> np.ndarray:
    bounds = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=bounds[1:])
    return bounds


def of_packed(data: bytes | bytearray, bounds: np.ndarray) -> pyarrow.Array:
    """The inverse of `packed`."""
    buffers = [None, pyarrow.py_buffer(bounds), pyarrow.py_buffer(data)]
    return pyarrow.Array.from_buffers(pyarrow.large_binary(), len(bounds) - 1, buffers)
