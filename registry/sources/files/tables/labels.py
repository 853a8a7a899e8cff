"""Turns a table's labels into class numbers, or a column for each class into vectors, and refuses ambiguous ones."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import ConfigError, DataError, suggest
from ginfeed.registry.sources.files.listing import nfc
from ginfeed.registry.sources.files.tables.fields import NUMBER, Field, FieldReader, Where
from ginfeed.registry.sources.files.tables.table import MISSING_VALUE, Cell, Column, as_text, numbered

_Label: TypeAlias = str | tuple[str, ...]  # a cell's text, or the items of a list in JSON

_PRINTED_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([-+]?[0-9][0-9.e+-]*)""")
_PRINTED_LIST = re.compile(rf"\[\s*(?:(?>{_PRINTED_ITEM.pattern})[\s,]*+)*+\]")  # as pandas writes a list into a cell
_CLASS_NAMES_HINT = "If they are all meant as names, list them in source.csv.class_names."


class LabelEncoder:
    """The one table of classes for the rows of all splits.

    It holds their `names`, or None if labels are numbers, and their `count`, or None if there are no labels.

    Args:
        cells: Each row's label.
        where: The file and line of a row.
        heading: The heading of the label column, for advice, or '' if the labels are not from one.
        separator: `source.csv.label_separator`.
        classes: `source.csv.class_names`.
    """

    def __init__(
        self, cells: Iterable[Cell], where: Where, *, heading: str, separator: str | None, classes: Sequence[str] | None
    ) -> None:
        self._labels, self._label_of_row = numbered(_hashable(cells))
        self._where, self._heading = where, heading
        known = None if classes is None else [nfc(name) for name in classes]
        if separator:
            for place, label in enumerate(self._labels):
                if isinstance(label, str) and label[:1] == "[" and nfc(label) not in (known or ()):
                    self._labels[place] = _as_list(label, separator)
        self._is_multi_label = bool(separator) or tuple in map(type, self._labels)
        self._check_lists_are_not_vectors()
        if separator is None and classes is None:
            self._check_single_labels()
        names = [_names_in(label, separator) for label in self._labels]
        seen = {name: label for label, some in zip(self._labels[::-1], names[::-1], strict=True) for name in some}
        self.names, numbers = _number_classes(seen, lambda name: self._first_with(seen[name]), known, heading)
        self.count = len(self.names) if self.names else max(numbers.values(), default=-1) + 1 or None
        found = [sorted({numbers[name] for name in some}) for some in names]
        width = max([1, *map(len, found)])
        self._numbers = np.array([some + [-1] * (width - len(some)) for some in found], np.int32).reshape(-1, width)
        self._is_empty = np.array([label == "" for label in self._labels], bool)

    def __bool__(self) -> bool:
        """Whether any row has a label."""
        return not self._is_empty.all()

    def encode(self, rows: np.ndarray) -> np.ndarray | None:
        """The labels of these rows: int32 [N], or [N, L] padded with -1. None if none of them has a label."""
        if (is_empty := self._is_empty[self._label_of_row[rows]]).all():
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
        for cell, mark in suspects[:1]:
            raise DataError(
                f"{self._first_with(cell)}: {cell!r} could be one label or several. Bind source.csv.label_separator = "
                f"{mark!r} for {_names_in(_as_list(cell, mark), mark)}, or '' for one."
            )


class LabelColumns:
    """Labels that have a column for each class, or a list with a number for each. It has `LabelEncoder`'s members."""

    def __init__(self, columns: Sequence[Column], reader: FieldReader, classes: Sequence[str] | None) -> None:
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
        self.count = sum(field.values.shape[1] for field in self._fields)
        self.names = classes or ([column.heading for column in columns] if self.count == len(columns) else None)
        if classes is not None and len(classes) != self.count:
            raise ConfigError(
                f"source.csv.class_names has {len(classes)} names for the {self.count} numbers of "
                "source.csv.label_columns. Give one for each, or leave it out."
            )
        if reader.missing_value != -1 and all(np.isin(field.values, (-1, 0, 1)).all() for field in self._fields):
            for field in [field for field in self._fields if (field.values == -1).any()][:1]:
                notices.warn(
                    "label_values",
                    field.where(int((field.values == -1).any(1).argmax())),
                    f"'{field.heading}' is -1, which reaches the label as it is.",
                    "A cross-entropy loss needs 0 to 1: change these in the table or in a step, or mask them.",
                )

    def __bool__(self) -> bool:
        return not self._is_empty.all()

    def encode(self, rows: np.ndarray) -> np.ndarray | None:
        """The labels of these rows, as float32 [N, C]. None if all their cells are empty."""
        if self._is_empty[rows].all():
            return None
        return np.concatenate([field.take(rows) for field in self._fields], 1)


def _hashable(cells: Iterable[Cell]) -> Iterator[_Label]:
    for cell in cells:
        yield tuple(map(as_text, cell)) if isinstance(cell, list) else as_text(cell)


def _as_list(cell: str, separator: str = ",") -> _Label:
    """The items of a list in brackets, as Python, JSON or NumPy prints it. Any other cell stays as it is."""
    if _PRINTED_LIST.fullmatch(cell):
        return tuple(map("".join, _PRINTED_ITEM.findall(cell[1:-1])))
    return tuple(inner[1].split(separator)) if (inner := re.fullmatch(r"\[([^\[\]]*)\]", cell)) else cell


def _names_in(label: _Label, separator: str | None) -> list[str]:
    parts = label if isinstance(label, tuple) else label.split(separator) if separator else [label]
    return [nfc(part.strip()) for part in parts if part.strip()]


def _number_classes(
    seen: Collection[str], where: Callable[[str], str], classes: Sequence[str] | None, heading: str
) -> tuple[Sequence[str] | None, dict[str, int]]:
    """The names of the classes, if they have any, and the number of each label seen."""
    if all(map(_is_integer, seen)) and not set(classes or ()).intersection(seen):
        return classes, {name: int(float(name)) for name in seen}
    if classes is None:
        _check_names(seen, where, heading)
    names = classes or sorted(seen)
    numbers = {name: number for number, name in enumerate(names)}
    for name in sorted(set(seen) - numbers.keys()):
        raise DataError(f"{where(name)}: source.csv.class_names lacks '{name}'. {suggest(name, names, 'classes')}")
    return names, numbers


def _check_names(seen: Collection[str], where: Callable[[str], str], heading: str) -> None:
    """Raises for names that are probably mistakes: missing values, fractions, two spellings, or numbers among names."""
    spellings: dict[str, str] = {}
    for name in sorted(seen):
        if MISSING_VALUE.fullmatch(name) or name[0] + name[-1] == "[]" or name.startswith('{"'):
            as_list = " For lists of labels, bind source.csv.label_separator = ','." * (name[0] == "[")
            raise DataError(
                f"{where(name)}: '{name}' looks like no class. Fix or drop the row.{as_list} {_CLASS_NAMES_HINT}"
            )
        if NUMBER.fullmatch(name) and not _is_integer(name):
            as_float = f" For regression, bind source.csv.label_columns = [{heading!r}]." * bool(heading)
            raise DataError(f"{where(name)}: the label '{name}' is no class number.{as_float} {_CLASS_NAMES_HINT}")
        if (other := spellings.setdefault(_normalized(name), name)) != name:
            raise DataError(
                f"{where(name)} has '{name}', and {where(other)} has '{other}'. Spell them alike. {_CLASS_NAMES_HINT}"
            )
    if number := next(filter(_is_integer, seen), None):
        name = next(name for name in seen if not _is_integer(name))
        raise DataError(
            f"{where(name)} has the name '{name}', and {where(number)} has the number {number}. "
            f"Use names or numbers throughout. {_CLASS_NAMES_HINT}"
        )


def _is_integer(name: str) -> bool:
    """Whether a cell holds an int32, in any notation: pandas writes 3.0, and NumPy 3.0e+00."""
    return bool(NUMBER.fullmatch(name)) and float(name).is_integer() and abs(float(name)) < 2**31


def _normalized(name: str) -> str:
    """A form that is equal for names that differ only in case, spaces or a final full stop."""
    return re.sub(r"[\s\x00-\x1f\u200b]|(?<=\w)\.$", "", unicodedata.normalize("NFKC", name).casefold())
