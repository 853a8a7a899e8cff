"""`Table`, the cells of one file, and `Column`, the cells under one heading in several of them."""

import collections
import dataclasses
import itertools
import json
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias, TypeVar, cast

import numpy as np
import pyarrow
import pyarrow.compute

from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.text import abbreviated, nfc
from ginfeed.registry.sources import columns

Cell: TypeAlias = "str | int | float | bool | list[Cell] | dict[str, Cell] | None"  # in a CSV file, always `str`

CHUNK_CELLS = 2**16  # about as many as a parser hands to `Table.append` at once

# What tools write for a missing value or an error.
MISSING_VALUE = re.compile(r"#?n/a|nan|null|(?-i:NA)|#[a-z/0]+[!?]", re.I)

# The headings under which each column is looked for, unless `source.csv.ROLE_column` gives one.
USUAL_HEADINGS = {
    "path": ("path", "filepath", "imagepath", "imgpath", "file", "filename", "image", "imagename", "imagefile", "img"),
    "label": ("label", "labels", "class", "classes", "classname", "category", "target", "tags"),
    "split": ("split", "subset", "set", "partition"),
    "mask": ("mask", "maskpath"),
}
HUGGING_FACE_HEADINGS = {"path": ("filename", "imagefilename"), "label": ("label",), "mask": ("maskfilename",)}

FALLBACK_HEADINGS = {"path": ("imageid",)}

_MOST_LISTED = 20
_Key = TypeVar("_Key", bound=Hashable)
_as_json = json.JSONEncoder().encode


@dataclasses.dataclass(eq=False)
class Table:
    """The rows of one file.

    Which columns are needed is known only later, so all are kept, in chunks of compressed Arrow columns.
    """

    file: str
    headings: list[str]
    is_json: bool = False  # cells have types of their own, and are kept as JSON
    # For a metadata file: its folder's path from the data set's, with a final slash, or '' if they are the same.
    folder: str | None = None
    unit: str = "line"  # what `where` counts
    delimiter: str = ""
    _lines: list[np.ndarray] = dataclasses.field(default_factory=list)
    _chunks: list[bytes] = dataclasses.field(default_factory=list)
    _widths: list[int] = dataclasses.field(default_factory=list)

    def __len__(self) -> int:
        return sum(map(len, self._lines))

    def append(self, lines: Sequence[int], cells_by_column: Iterable[Sequence[Cell]]) -> None:
        """Adds rows that start on these lines of the file. Columns that are left off at the end are empty."""
        chunk: dict[str, columns.Column] = {}
        for number, cells in enumerate(cells_by_column):
            texts = list(map(_as_json, cells)) if self.is_json else cast("Sequence[str]", cells)
            chunk[str(number)] = columns.of_texts(texts, "utf-8")
        self._lines.append(np.array(lines, np.uint32))
        self._chunks.append(columns.serialised(columns.table_of(chunk), "zstd"))
        self._widths.append(len(chunk))

    def where(self, row: int) -> str:
        return f"{self.file}, {self.unit} {self.line(row)}"

    def line(self, row: int) -> int:
        return int(np.concatenate(self._lines)[row])

    def stored(self, column: int | None, rows: np.ndarray | None = None) -> Iterator[pyarrow.Array]:
        """A column's cells as they are kept, in chunks. `rows` selects some, by rising index. None is empty."""
        start = 0
        for lines, chunk, width in zip(self._lines, self._chunks, self._widths, strict=True):
            end = start + len(lines)
            kept = np.arange(start, end) if rows is None else rows[slice(*rows.searchsorted([start, end]))]
            if column is None or column >= width:
                yield columns.of_bytes([b"null" if self.is_json else b""] * len(kept))
            elif len(kept):
                cells = columns.whole(columns.deserialised(chunk, column).column(0))
                yield cells if len(kept) == len(cells) else columns.take(cells, kept - start)
            start = end

    def decoded(self, stored: pyarrow.Array) -> list[Cell]:
        texts = columns.as_texts(stored, "utf-8")
        return json.loads(f"[{','.join(texts)}]") if self.is_json else cast("list[Cell]", texts)

    def chunks(self, column: int | None, rows: np.ndarray | None = None) -> Iterator[list[Cell]]:
        """As `stored`, with the cells as Python's values."""
        return map(self.decoded, self.stored(column, rows))

    def texts(self, column: int | None, rows: np.ndarray | None = None) -> Iterator[list[str]]:
        """As `chunks`, with each cell as a CSV file would hold it."""
        for cells in self.chunks(column, rows):
            yield list(map(as_text, cells)) if self.is_json else cast("list[str]", cells)

    def distinct(self, column: int | None) -> tuple[list[Cell], np.ndarray]:
        """A column's distinct cells, in the order in which they first come, and each row's index among them."""
        stored = pyarrow.chunked_array(self.stored(column), pyarrow.large_binary())
        encoded = pyarrow.compute.dictionary_encode(stored, memory_pool=columns.POOL)
        indices = np.concatenate([columns.as_array(chunk.indices) for chunk in encoded.chunks])
        return self.decoded(encoded.chunks[-1].dictionary), indices

    def named(self, heading: str) -> int | None:
        """The index of the column with this heading or, failing that, with another spelling of it."""
        found = [column for column, name in enumerate(self.headings) if name == heading]
        found = found or self._among([normalized(heading)])
        if len(found) > 1:
            raise DataError(f"{self.file} has {len(found)} columns '{heading}'. Give each a heading of its own.")
        return found[0] if found else None

    def for_role(self, role: str, bound: str | None) -> int | None:
        """The index of the column of paths, labels, splits or masks. `bound` is `source.csv.ROLE_column`."""
        if bound == "":
            return None
        if bound is not None:
            column = self.named(bound)
            if column is None and role != "label":  # a test set's file may lack the labels
                raise DataError(f"{self.file} has no column '{bound}' for source.csv.{role}_column. {self._has()}")
            return column
        is_hugging_face = self.is_json or self.folder is not None
        found = self._among(HUGGING_FACE_HEADINGS.get(role, ())) if is_hugging_face else []
        found = found or self._among(USUAL_HEADINGS[role]) or self._among(FALLBACK_HEADINGS.get(role, ()))
        if len(found) > 1:
            candidates = " and ".join(f"'{self.headings[column]}'" for column in found)
            raise DataError(
                f"{self.file}: {candidates} could each be the {role}. Bind source.csv.{role}_column to one's name."
            )
        if role == "path" and not found:
            raise DataError(f"{self.file} has no column 'path'. {self._has()} Bind source.csv.path_column to one.")
        return found[0] if found else None

    def _among(self, spellings: Sequence[str]) -> list[int]:
        return [column for column, name in enumerate(self.headings) if name and normalized(name) in spellings]

    def _has(self) -> str:
        return f"It has: {listed(self.headings)}."


class Column:
    """One column through several tables, whose rows are numbered on from one table to the next.

    `indices` has the column's index in each table, or None for a table that lacks it. It is false if all do.
    """

    def __init__(self, indices: Mapping[Table, int | None]) -> None:
        self.indices = indices
        self.heading = next((table.headings[index] for table, index in indices.items() if index is not None), "")

    def __bool__(self) -> bool:
        return any(index is not None for index in self.indices.values())

    @property
    def is_json(self) -> bool:
        """Whether each cell has a type of its own, so that text is never a number."""
        return all(table.is_json for table, index in self.indices.items() if index is not None)

    def cells(self) -> Iterator[Cell]:
        """The cells of all rows. They are empty in a table that lacks the column."""
        chunks = (chunk for table, index in self.indices.items() for chunk in table.chunks(index))
        return itertools.chain.from_iterable(chunks)

    def distinct(self) -> tuple[list[Cell], np.ndarray]:
        """`Table.distinct` of all rows. A cell is there once for each table that has it."""
        cells: list[Cell] = []
        indices = []
        for table, index in self.indices.items():
            own, own_indices = table.distinct(index)
            indices.append(own_indices + len(cells))
            cells += own
        return cells, np.concatenate(indices)

    def where(self, row: int) -> str:
        for table in self.indices:
            if row < len(table):
                break
            row -= len(table)
        return table.where(row)


def as_text(cell: Cell) -> str:
    """A cell as a CSV file would hold it. JSON's null and NaN are empty."""
    if isinstance(cell, str):
        return cell.strip()
    return "" if cell is None or cell != cell else json.dumps(cell, ensure_ascii=False)


def numbered(cells: Iterable[_Key]) -> tuple[list[_Key], np.ndarray]:
    """`Table.distinct` for values that are in no table."""
    numbers: dict[_Key, int] = collections.defaultdict(itertools.count().__next__)
    indices = np.fromiter(map(numbers.__getitem__, cells), np.int32)
    return list(numbers), indices


def normalized(heading: str) -> str:
    """A form that is equal for headings that differ only in case, spaces, underscores and hyphens."""
    return re.sub(r"[\s_-]", "", nfc(heading)).lower()


def listed(headings: Sequence[str]) -> str:
    """Headings for a message."""
    return abbreviated(list(map(repr, headings)), _MOST_LISTED)
