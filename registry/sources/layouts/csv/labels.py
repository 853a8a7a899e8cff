"""Turns a table's labels into class numbers, or a column for each class into vectors, and refuses ambiguous ones."""

import collections
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import ConfigError, DataError
from ginfeed.registry.core.text import nfc
from ginfeed.registry.sources.formats.table import MISSING_VALUE, Cell, Column, as_text, numbered
from ginfeed.registry.sources.layouts.csv.fields import NUMBER, Field, FieldReader, Where
from ginfeed.registry.sources.rules import accounting, classes
from ginfeed.registry.sources.rules.classes import Classes

CLASS_NAMES = "source.csv.class_names"

_Label: TypeAlias = str | tuple[str, ...]  # a cell's text, or the items of a list in JSON

_PRINTED_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([-+]?[0-9][0-9.e+-]*)""")
_PRINTED_LIST = re.compile(rf"\[\s*(?:(?>{_PRINTED_ITEM.pattern})[\s,]*+)*+\]")  # as pandas writes a list into a cell
_CLASS_NAMES_HINT = "If they are all meant as names, list them in source.csv.class_names."


class LabelEncoder:
    """The one table of `classes` for the rows of all splits. They have no names if labels are numbers.

    Args:
        cells: The labels that occur.
        cell_of_row: Each row's index among them.
        where: The file and line of a row.
        heading: The heading of the label column, for advice, or '' if the labels are not from one.
        separator: `source.csv.label_separator`.
        given: `source.csv.class_names`.
    """

    def __init__(
        self,
        cells: Sequence[Cell],
        cell_of_row: np.ndarray,
        where: Where,
        *,
        heading: str,
        separator: str | None,
        given: Sequence[str] | None,
    ) -> None:
        self._labels, label_of_cell = numbered(map(_as_label, cells))
        self._label_of_row, self._where, self._heading = label_of_cell[cell_of_row], where, heading
        if separator:
            for place, label in enumerate(self._labels):
                if isinstance(label, str) and label[:1] == "[" and nfc(label) not in (given or ()):
                    self._labels[place] = _as_list(label, separator)
        self._is_multi_label = bool(separator) or tuple in map(type, self._labels)
        self._check_lists_are_not_vectors()
        if separator is None and given is None:
            self._check_single_labels()
        names = [_names_in(label, separator) for label in self._labels]
        counts = collections.Counter[str]()
        for some, count in zip(names, np.bincount(self._label_of_row).tolist(), strict=True):
            counts.update(dict.fromkeys(some, count))

        def first_with(name: str) -> str:
            return self._first_with(
                next(label for label, some in zip(self._labels, names, strict=True) if name in some)
            )

        self.classes, numbers = _number_classes(counts, first_with, given, heading)
        found = [sorted({numbers[name] for name in some}) for some in names]
        width = max([1, *map(len, found)])
        self._numbers = np.array([some + [-1] * (width - len(some)) for some in found], np.int32).reshape(-1, width)
        self._is_empty = np.array([label == "" for label in self._labels], bool)

    def __bool__(self) -> bool:
        """Whether any row has a label."""
        return not self._is_empty.all()

    def encode(self, rows: np.ndarray) -> np.ndarray | None:
        """The labels of these rows: int32 [N], or [N, L] padded with -1. None if none of them has a label."""
        is_empty = self._is_empty[self._label_of_row[rows]]
        if is_empty.all():
            return None
        if is_empty.any() and not self._is_multi_label:
            where = self._where(rows[is_empty].min())
            raise DataError(f"{where} has no label, though other rows have. Fill it in, or drop the row.")
        return (self._numbers if self._is_multi_label else self._numbers[:, 0])[self._label_of_row[rows]]

    def _first_with(self, label: _Label) -> str:
        return self._where(int(np.argmax(self._label_of_row == self._labels.index(label))))

    def _check_lists_are_not_vectors(self) -> None:
        lists = [label for label in self._labels if isinstance(label, tuple)]
        is_binary = all(
            item in ("0", "1", "0.", "1.", "0.0", "1.0", "true", "false") for some in lists for item in some
        )
        if is_binary and len({len(items) for items in lists}) == 1 and len(lists[0]) > 1 and self._heading:
            raise DataError(
                f"{self._first_with(lists[0])}: [{', '.join(lists[0])}] looks like a value for each class, and not "
                f"like class numbers. Bind source.csv.label_columns = [{self._heading!r}]."
            )

    def _check_single_labels(self) -> None:
        """Raises if a cell looks like a list of labels, though no separator is bound."""
        cells = dict.fromkeys(label for label in self._labels if isinstance(label, str))
        # Names hold commas and spaces more often than they hold the others, so any of those in any cell goes first.
        marks = sorted("|;\n", key=lambda mark: -sum(mark in cell for cell in cells))
        is_list = self._heading.lower().endswith(("labels", "tags", "classes"))
        has_spaces = is_list and any(len(cell.split()) > 1 for cell in cells)

        def is_spaced(cell: str) -> bool:
            words = cell.strip("[]").split()
            return len(words) > 1 and all(word in cells or NUMBER.fullmatch(word) for word in words)

        suspects = [
            *((cell, mark) for mark in [*marks, ","] for cell in cells if mark in cell),
            *((cell, " ") for cell in cells if is_spaced(cell)),
            *((cell, mark) for mark in "/+&" for cell in cells if has_spaces and mark in cell),
            *((cell, " ") for cell in cells if has_spaces and len(cell.split()) > 1),
        ]
        if suspects:
            cell, mark = suspects[0]
            raise DataError(
                f"{self._first_with(cell)}: {cell!r} could be one label or several. Bind source.csv.label_separator = "
                f"{mark!r} for {_names_in(_as_list(cell, mark), mark)}, or '' for one."
            )


class LabelColumns:
    """Labels that have a column for each class, or a list with a number for each. It has `LabelEncoder`'s members."""

    def __init__(self, columns: Sequence[Column], reader: FieldReader, given: Sequence[str] | None) -> None:
        self._fields: list[Field] = []
        self._is_empty: np.ndarray = np.ones((), bool)
        for column in columns:
            cells = list(column.cells())
            if any(isinstance(cell, str) and cell[:1] == "[" for cell in cells):
                printed = (_as_list(as_text(cell)) for cell in cells)
                cells = [list(items) if isinstance(items, tuple) else items or None for items in printed]
            field = reader.of_cells(cells, column.heading, column.where, "float", False)
            self._fields.append(field._replace(values=field.values.reshape(len(cells), -1)))
            self._is_empty = self._is_empty & np.array([cell is None or cell == "" for cell in cells])
        count = sum(field.values.shape[1] for field in self._fields)
        headings = [column.heading for column in columns] if count == len(columns) else None
        self.classes = Classes(given or headings, count=count)
        if given is not None and len(given) != count:
            raise ConfigError(
                f"source.csv.class_names has {len(given)} names for the {count} numbers of source.csv.label_columns. "
                "Give one for each, or leave it out."
            )
        uncertain = next((field for field in self._fields if (field.values == -1).any()), None)
        are_flags = all(np.isin(field.values, (-1, 0, 1)).all() for field in self._fields)
        if uncertain and are_flags and reader.missing_value != -1:
            notices.warn(
                "label_values",
                uncertain.where(int((uncertain.values == -1).any(1).argmax())),
                f"'{uncertain.heading}' is -1, which reaches the label as it is.",
                "A cross-entropy loss needs 0 to 1: change these in the table or in a step, or mask them.",
            )

    def __bool__(self) -> bool:
        return not self._is_empty.all()

    def encode(self, rows: np.ndarray) -> np.ndarray | None:
        """The labels of these rows, as float32 [N, C]. None if all their cells are empty."""
        if self._is_empty[rows].all():
            return None
        return np.concatenate([field.take(rows) for field in self._fields], 1)


def _as_label(cell: Cell) -> _Label:
    return tuple(map(as_text, cell)) if isinstance(cell, list) else as_text(cell)


def _as_list(cell: str, separator: str = ",") -> _Label:
    """The items of a list in brackets, as Python, JSON or NumPy prints it. Any other cell stays as it is."""
    if _PRINTED_LIST.fullmatch(cell):
        return tuple(map("".join, _PRINTED_ITEM.findall(cell[1:-1])))
    inner = re.fullmatch(r"\[([^\[\]]*)\]", cell)
    return tuple(inner[1].split(separator)) if inner else cell


def _names_in(label: _Label, separator: str | None) -> list[str]:
    parts = label if isinstance(label, tuple) else label.split(separator) if separator else [label]
    return [nfc(part.strip()) for part in parts if part.strip()]


def _number_classes(
    counts: Mapping[str, int], where: Callable[[str], str], given: Sequence[str] | None, heading: str
) -> tuple[Classes, dict[str, int]]:
    """The classes, and the number of each label that was seen."""
    if all(map(_is_integer, counts)) and not set(given or ()).intersection(counts):
        numbers = {name: int(float(name)) for name in counts}
        return Classes(given, count=max(numbers.values(), default=-1) + 1 or None), numbers
    if given is None:
        _check_names(sorted(counts), where, heading)
        accounting.check_class_names(counts, where, CLASS_NAMES)
    names = given or sorted(counts)
    labels = classes.numbers_of(list(counts), names, where, CLASS_NAMES)
    return Classes(names), dict(zip(counts, labels.tolist(), strict=True))


def _check_names(names: Sequence[str], where: Callable[[str], str], heading: str) -> None:
    """Raises for names that are probably mistakes: missing values, fractions, or numbers among names."""
    for name in names:
        if MISSING_VALUE.fullmatch(name) or name[0] + name[-1] == "[]" or name.startswith('{"'):
            as_list = " For lists of labels, bind source.csv.label_separator = ','." if name[0] == "[" else ""
            raise DataError(
                f"{where(name)}: '{name}' looks like no class. Fix or drop the row.{as_list} {_CLASS_NAMES_HINT}"
            )
        if NUMBER.fullmatch(name) and not _is_integer(name):
            as_float = f" For regression, bind source.csv.label_columns = [{heading!r}]." if heading else ""
            raise DataError(f"{where(name)}: the label '{name}' is no class number.{as_float} {_CLASS_NAMES_HINT}")
    number = next(filter(_is_integer, names), None)
    if number:
        name = next(name for name in names if not _is_integer(name))
        raise DataError(
            f"{where(name)} has the name '{name}', and {where(number)} has the number {number}. "
            f"Use names or numbers throughout. {_CLASS_NAMES_HINT}"
        )


def _is_integer(name: str) -> bool:
    """Whether a cell holds an int32, in any notation: pandas writes 3.0, and NumPy 3.0e+00."""
    return bool(NUMBER.fullmatch(name)) and float(name).is_integer() and abs(float(name)) < 2**31
