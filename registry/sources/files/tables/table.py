"""`Table`, the cells of one CSV or JSON Lines file, and `Column`, the cells under one heading in several of them."""

import collections
import dataclasses
import itertools
import json
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources.files.listing import nfc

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

_MOST_LISTED = 20
_Key = TypeVar("_Key", bound=Hashable)


class _Chunk(NamedTuple):
    """Some cells of one column, compressed. Text is joined by NUL if it has none, which is twice as fast as JSON."""

    data: bytes
    size: int
    is_joined: bool

    @classmethod
    def of(cls, cells: Sequence[Cell], is_json: bool) -> "_Chunk":
        import pyarrow  # not at the top, since every pipeline imports this file

        text = "" if is_json else "\0".join(cast("Sequence[str]", cells))
        is_joined = not is_json and text.count("\0") == len(cells) - 1
        plain = (text if is_joined else json.dumps(cells)).encode(errors="surrogatepass")
        return cls(pyarrow.compress(plain, "lz4", asbytes=True), len(plain), is_joined)

    def cells(self) -> list[Cell]:
        import pyarrow

        text = pyarrow.decompress(self.data, self.size, "lz4", asbytes=True).decode(errors="surrogatepass")
        return text.split("\0") if self.is_joined else json.loads(text)


@dataclasses.dataclass(eq=False)
class Table:
    """The rows of one file.

    Which columns are needed is known only later, so all are kept: in compressed chunks, which take a small
    fraction of the memory of a string for each cell.
    """

    file: str
    headings: list[str]
    is_json: bool = False
    # For a metadata file: its folder's path from the data set's, with a final slash, or '' if they are the same.
    folder: str | None = None
    unit: str = "line"  # what `where` counts
    _lines: list[np.ndarray] = dataclasses.field(default_factory=list)
    _chunks: list[list[_Chunk]] = dataclasses.field(default_factory=list)

    def __len__(self) -> int:
        return sum(map(len, self._lines))

    def append(self, lines: Sequence[int], columns: Iterable[Sequence[Cell]]) -> None:
        """Adds rows that start on these lines of the file. Columns that are left off at the end are empty."""
        self._lines.append(np.array(lines, np.uint32))
        self._chunks.append([_Chunk.of(cells, self.is_json) for cells in columns])

    def where(self, row: int) -> str:
        return f"{self.file}, {self.unit} {self.line(row)}"

    def line(self, row: int) -> int:
        return int(np.concatenate(self._lines)[row])

    def chunks(self, column: int | None, rows: np.ndarray | None = None) -> Iterator[list[Cell]]:
        """A column's cells, in lists. `rows` selects some, by rising index. The column None is empty."""
        start = 0
        for lines, chunk in zip(self._lines, self._chunks, strict=True):
            end = start + len(lines)
            kept = np.arange(start, end) if rows is None else rows[slice(*rows.searchsorted([start, end]))]
            if column is None or column >= len(chunk):
                yield [None if self.is_json else ""] * len(kept)
            elif len(kept):
                cells = chunk[column].cells()
                yield cells if len(kept) == len(cells) else [cells[row] for row in (kept - start).tolist()]
            start = end

    def texts(self, column: int | None, rows: np.ndarray | None = None) -> Iterator[list[str]]:
        """As `chunks`, with each cell as a CSV file would hold it."""
        for cells in self.chunks(column, rows):
            yield list(map(as_text, cells)) if self.is_json else cast("list[str]", cells)

    def named(self, heading: str) -> int | None:
        """The index of the column with this heading or, failing that, with another spelling of it."""
        columns = [column for column, name in enumerate(self.headings) if name == heading]
        columns = columns or self._among([normalized(heading)])
        if len(columns) > 1:
            raise DataError(f"{self.file} has {len(columns)} columns '{heading}'. Give each a heading of its own.")
        return columns[0] if columns else None

    def for_role(self, role: str, bound: str | None) -> int | None:
        """The index of the column of paths, labels, splits or masks. `bound` is `source.csv.ROLE_column`."""
        if bound == "":
            return None
        if bound is not None:
            if (column := self.named(bound)) is None and role != "label":  # a test set's file may lack the labels
                raise DataError(f"{self.file} has no column '{bound}' for source.csv.{role}_column. {self._has()}")
            return column
        is_hugging_face = self.is_json or self.folder is not None
        columns = self._among(HUGGING_FACE_HEADINGS.get(role, ())) if is_hugging_face else []
        if len(columns := columns or self._among(USUAL_HEADINGS[role])) > 1:
            candidates = " and ".join(f"'{self.headings[column]}'" for column in columns)
            raise DataError(
                f"{self.file}: {candidates} could each be the {role}. Bind source.csv.{role}_column to one's name."
            )
        if role == "path" and not columns:
            raise DataError(f"{self.file} has no column 'path'. {self._has()} Bind source.csv.path_column to one.")
        return columns[0] if columns else None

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
    """The distinct cells, in the order in which they first come, and each cell's index among them."""
    numbers: dict[_Key, int] = collections.defaultdict(itertools.count().__next__)
    indices = np.fromiter(map(numbers.__getitem__, cells), np.int32)
    return list(numbers), indices


def normalized(heading: str) -> str:
    """A form that is equal for headings that differ only in case, spaces, underscores and hyphens."""
    return re.sub(r"[\s_-]", "", nfc(heading)).lower()


def listed(headings: Sequence[str]) -> str:
    """Headings for a message."""
    more = f" and {len(headings) - _MOST_LISTED:,} more" * (len(headings) > _MOST_LISTED)
    return ", ".join(map(repr, headings[:_MOST_LISTED])) + more
