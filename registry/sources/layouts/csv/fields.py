"""Turns a table's column into a field of whole numbers, floats or text, and refuses one whose type is in doubt."""

import collections
import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources.formats import caption_files
from ginfeed.registry.sources.formats.table import MISSING_VALUE, Cell, Column, as_text

ColumnType = Literal["int", "float", "str"]
Where = Callable[[int], str]  # the file and the line of a row

NUMBER = re.compile(r"[-+]?([0-9]+\.?|[0-9]*\.[0-9]+)(e[-+]?[0-9]+)?", re.I)

_WHOLE = re.compile(r"[-+]?[0-9]{1,19}")
_GROUPED = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")  # as German writes 1200
_ID = re.compile(r"0[0-9]+|[0-9]{19,}")  # digits that a number might not keep
_WORDS: dict[str, int | float | None] = {"true": 1, "false": 0, "": None, "none": None, "<na>": None}
_WORDS |= {"inf": math.inf, "-inf": -math.inf}
# As a spreadsheet shows a number: with a decimal comma, grouped thousands, a unit or accountants' brackets.
_FORMATTED = re.compile(r"[-+\u2212(']?[$€£]?\s?-?\d+([.,'\u2019\s]\d{3})*([.,]\d+)?(e[-+]?\d+)?\s?[%$€£)-]?", re.I)
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_MAX_LIST_DEPTH = 4


class Field(NamedTuple):
    """A column's values for the rows of all splits: int64, float32 or bytes, with an axis for each level of lists."""

    heading: str
    values: np.ndarray
    is_missing: np.ndarray  # bool [rows]: where a number is missing, and 0 stands in its place
    where: Where

    def take(self, rows: np.ndarray) -> np.ndarray:
        """The values of these rows, none of which may be missing."""
        missing = rows[self.is_missing[rows]]
        if len(missing):
            raise DataError(
                f"{self.where(missing.min())} has no number under '{self.heading}' ({len(missing):,} of {len(rows):,} "
                "rows have none). Fill it in, or bind source.csv.missing_value to the number that stands for none."
            )
        return self.values[rows]


class FieldReader(NamedTuple):
    """Makes fields, by the parameters of `source.csv` that have these names."""

    column_types: Mapping[str, ColumnType]
    missing_value: float | None

    def of_column(self, column: Column, name: str) -> Field:
        """The field `name`, in the type that is bound for it, or else in that of its cells."""
        column_type = self.column_types.get(name) or self.column_types.get(column.heading)
        cells = list(column.cells())
        if not column_type and any(
            table.delimiter == ";" for table in column.indices
        ):  # so a comma is the decimal mark
            _check_points_are_decimal(list(map(as_text, cells)), column)
        return self.of_cells(cells, column.heading, column.where, column_type, column.is_json)

    def of_cells(
        self, cells: Sequence[Cell], heading: str, where: Where, column_type: ColumnType | None, is_json: bool
    ) -> Field:
        """A field of any cells. With `is_json`, text is a number only if `column_type` says so."""
        rows, shape = len(cells), list[int]()
        while column_type != "str" and len(shape) < _MAX_LIST_DEPTH and list in map(type, cells):
            cells, length = _flattened(cells, heading, _per(where, math.prod(shape)))
            shape.append(length)
        where_cell = _per(where, math.prod(shape))
        numbers = cells if column_type == "str" else _as_numbers(cells, parses_text=bool(column_type) or not is_json)
        column_type = column_type or _type_of(cells, numbers, heading, where_cell)
        if column_type == "str":
            texts = (cell if isinstance(cell, str) else as_text(cell) for cell in cells)
            values = np.array([text.encode(errors="backslashreplace") for text in texts], object)
            return Field(heading, values.reshape(rows, *shape), np.zeros(rows, bool), where)
        is_missing = np.fromiter((number is None for number in numbers), bool, len(numbers))
        values = _as_array(cells, numbers, column_type, heading, where_cell)
        if self.missing_value is not None and is_missing.any():
            if column_type == "int" and not float(self.missing_value).is_integer():
                values = values.astype(np.float32)
            values[is_missing], is_missing[:] = self.missing_value, False
        lacks_any = np.asarray(is_missing.reshape(rows, math.prod(shape)).any(1))
        return Field(heading, values.reshape(rows, *shape), lacks_any, where)


def text_choices(column: Column) -> np.ndarray:
    """A text field, in which a list of any length holds an example's choices."""
    lists = [cell if isinstance(cell, list) else [cell] for cell in column.cells()]
    return caption_files.as_choices([list(map(as_text, each)) for each in lists])


def _check_points_are_decimal(cells: Sequence[str], column: Column) -> None:
    pointed = [row for row, cell in enumerate(cells) if "." in cell]
    if pointed and all(_GROUPED.fullmatch(cells[row]) for row in pointed) and any(map(_WHOLE.fullmatch, cells)):
        raise DataError(
            f"{column.where(pointed[0])}: the point of {cells[pointed[0]]} under '{column.heading}' may group "
            f"thousands. Remove it or, for fractions, bind source.csv.column_types = {{{column.heading!r}: 'float'}}."
        )


def _per(where: Where, cells_a_row: int) -> Where:
    return lambda index: where(index // cells_a_row)


def _flattened(cells: Sequence[Cell], heading: str, where: Where) -> tuple[list[Cell], int]:
    """The items of lists that have one length, and that length. An empty cell stands for a list of empty ones."""
    first, length = next((index, len(cell)) for index, cell in enumerate(cells) if isinstance(cell, list))
    items: list[Cell] = []
    for index, cell in enumerate(cells):
        if cell is not None and not (isinstance(cell, list) and len(cell) == length):
            raise DataError(
                f"{where(index)} has {_shown(cell)} under '{heading}', and {where(first)} has a list of {length}. A "
                f"field has one shape. Make the lists equally long, {_or_as_text(heading)}"
            )
        items += cell or [None] * length
    return items, length


def _as_numbers(cells: Sequence[Cell], parses_text: bool) -> list[Cell]:
    """Each cell as an `int`, a `float` or None for a missing one, or else as it is."""
    parse = _parsed if parses_text else lambda text: text or None

    def as_number(cell: Cell) -> Cell:
        if isinstance(cell, str):
            return parse(cell)
        if isinstance(cell, bool):
            return int(cell)
        return cell if cell == cell else None

    return list(map(as_number, cells))


@functools.lru_cache(maxsize=1024)
def _parsed(text: str) -> Cell:
    text = text.strip()
    if NUMBER.fullmatch(text):
        return int(text) if _WHOLE.fullmatch(text) else float(text)
    return None if MISSING_VALUE.fullmatch(text) else _WORDS.get(text.lower(), text)


def _type_of(cells: Sequence[Cell], numbers: Sequence[Cell], heading: str, where: Where) -> ColumnType:
    """The type that all of a column's cells fit. Text among as many numbers is more likely a mistake than a caption."""
    counts = collections.Counter(map(type, numbers))
    if counts[dict] or counts[list]:
        index = next(index for index, number in enumerate(numbers) if isinstance(number, dict | list))
        raise DataError(
            f"{where(index)} has {_shown(cells[index])} under '{heading}', and a field holds numbers or text. Give "
            f"each value a key of its own, {_or_as_text(heading)}"
        )
    present = len(numbers) - counts[type(None)]
    if not present:
        return "str"
    if counts[str]:
        # In JSON, quotes say that it is text.
        formatted = (n for n in numbers if isinstance(n, str) and _FORMATTED.fullmatch(n) and not NUMBER.fullmatch(n))
        if 2 * (counts[int] + counts[float] + sum(1 for _ in formatted)) < present:
            return "str"
        return "float"  # which `_as_array` refuses
    for index, cell in enumerate(cells):
        if isinstance(cell, str) and _ID.fullmatch(cell) and (cell[0] == "0" or len(cell) > 19 or int(cell) >= 2**63):
            notices.understood(
                where(index),
                f"'{heading}' is text, since a number would not keep {_shown(cell)} as it is. For numbers, bind "
                f"source.csv.column_types = {{{heading!r}: 'float'}}.",
            )
            return "str"
    return "float" if counts[float] else "int"


def _as_array(
    cells: Sequence[Cell], numbers: Sequence[Cell], column_type: ColumnType, heading: str, where: Where
) -> np.ndarray:
    """The numbers as int64 or float32, with 0 for a missing one."""
    for index, number in enumerate(numbers):
        if number is None:
            continue
        if not isinstance(number, int | float):
            fault = "is no number. Write numbers as in -1234.5, with no grouping or unit"
        elif column_type == "float" and abs(number) > _FLOAT32_MAX:
            fault = "is too large for float32. Mend it"
        elif column_type == "int" and (number % 1 or abs(number) >= 2 ** (63 if isinstance(number, int) else 53)):
            fault = "is no whole number that int64 can hold. Mend it"
        else:
            continue
        raise DataError(f"{where(index)}: {_shown(cells[index])} under '{heading}' {fault}, {_or_as_text(heading)}")
    return np.fromiter((number or 0 for number in numbers), np.int64 if column_type == "int" else np.float32)


def _or_as_text(heading: str) -> str:
    return f"or for a field of text bind source.csv.column_types = {{{heading!r}: 'str'}}."


def _shown(cell: Cell) -> str:
    return f"{cell!r:.60}"
