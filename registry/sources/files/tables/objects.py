"""Reads boxes from a table's `objects` column, as Hugging Face's detection data sets have it."""

import json
from collections.abc import Mapping, Sequence

import numpy as np

from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.fields import kind_in
from ginfeed.registry.sources.box_formats import FRACTIONS_BELOW, OBJECT_KEYS, BoxFormat, is_relative, to_xyxy
from ginfeed.registry.sources.files.box_split import BoxTable, spans_of
from ginfeed.registry.sources.files.tables.fields import FieldReader
from ginfeed.registry.sources.files.tables.labels import LabelEncoder
from ginfeed.registry.sources.files.tables.table import Cell, Column, as_text, listed

HEADING = "objects"

_FLAGS = ("boxes_crowd", "boxes_difficult")
_FORM = 'Write it as {"bbox": [[1, 2, 3, 4]], "category": [0]}, or as [{"bbox": [1, 2, 3, 4], "category": 0}].'


class Objects:
    """The objects of the rows of all splits. `labels` holds their classes."""

    def __init__(
        self, column: Column, box_format: BoxFormat, reader: FieldReader, classes: Sequence[str] | None
    ) -> None:
        self._column, self._box_format, self._reader = column, box_format, reader
        self._by_key: dict[str, list[Cell]] = {}
        counts, total = [], 0
        for row, cell in enumerate(column.cells()):
            try:
                lists = _lists_by_key(cell)
            except (ValueError, RecursionError) as error:
                raise DataError(f"{column.where(row)}: '{column.heading}' {error}. {_FORM}") from None
            for key, values in (lists or {}).items():
                earlier = self._by_key.setdefault(key, [])
                earlier += [None] * (total - len(earlier)) + values
            counts.append(-1 if lists is None else max(map(len, lists.values()), default=0))
            total += max(counts[-1], 0)
        for values in self._by_key.values():
            values += [None] * (total - len(values))
        self._is_empty, self._spans = np.array(counts) < 0, spans_of(np.maximum(counts, 0))
        self._boxes = self._read_boxes() if total else np.zeros([0, 4], np.float32)
        categories = [as_text(cell) for cell in self._by_key.get(self._key("boxes_label"), ())]
        self.labels = LabelEncoder(categories, self._where, heading="", separator="", classes=classes)

    def table(self, rows: np.ndarray, fields: Sequence[str]) -> BoxTable | None:
        """The boxes of these rows, with those of `fields` that they have. None if all their cells are empty."""
        if self._is_empty[rows].all():
            return None
        starts, ends = self._spans[rows].T
        spans = spans_of(ends - starts)
        taken = np.arange(spans[-1, 1]) + np.repeat(starts - spans[:, 0], ends - starts)
        per_box = {"boxes": self._boxes[taken]}
        if (labels := self.labels.encode(taken) if self.labels and len(taken) else None) is not None or not len(taken):
            per_box["boxes_label"] = np.zeros(0, np.int32) if labels is None else labels
        for name in self._other_fields(fields):
            key = self._key(name)
            column_type = "int" if name in _FLAGS else self._reader.column_types.get(name)
            field = self._reader.of_cells(self._by_key[key], name, self._where, column_type, True)
            if field.values.dtype == object:
                raise DataError(f"{self._where(0)}: '{key}' is text, and boxes take only numbers. Leave out '{name}'.")
            per_box[name] = field.values[taken].astype(bool) if name in _FLAGS else field.take(taken)
        return BoxTable(spans=spans, per_box=per_box, in_fractions=is_relative(self._box_format))

    def report(self, location: str, fields: Sequence[str]) -> None:
        """Tells of the keys that `fields` leave unused, and of empty cells."""
        used = {self._key(name) for name in ("boxes", "boxes_label", *self._other_fields(fields))}
        if unused := [key for key in self._by_key if key not in used]:
            remedy = f"For one as a field, bind EXTRA_FIELDS = ['boxes_{unused[0]}']."
            notices.unused(location, f"These keys of '{HEADING}' are not read: {listed(unused)}.", remedy)
        if self._is_empty.any():
            notices.understood(
                self._column.where(int(self._is_empty.argmax())),
                f"This row has nothing under '{HEADING}', so it has no boxes. There are {self._is_empty.sum():,} such.",
            )

    def _other_fields(self, fields: Sequence[str]) -> list[str]:
        names = dict.fromkeys([*_FLAGS, *fields])
        return [
            name for name in names if kind_in(fields, name) == "per_box" and name != "boxes_label" and self._key(name)
        ]

    def _key(self, field: str) -> str:
        """The key that holds a field, or ''."""
        return next((key for key in OBJECT_KEYS.get(field, [field.removeprefix("boxes_")]) if key in self._by_key), "")

    def _where(self, box: int) -> str:
        return self._column.where(int(np.searchsorted(self._spans[:, 1], box, "right")))

    def _read_boxes(self) -> np.ndarray:
        if not (key := self._key("boxes")):
            raise DataError(f"{self._where(0)}: '{HEADING}' has no 'bbox', only {listed([*self._by_key])}. {_FORM}")
        for box, cell in enumerate(cells := self._by_key[key]):
            if not (isinstance(cell, list) and len(cell) == 4 and all(map(_is_coordinate, cell))):
                raise DataError(f"{self._where(box)}: the box {cell!r:.60} is not four numbers. {_FORM}")
        numbers, unit = np.array(cells, np.float64), self._box_format.removeprefix("rel_")
        boxes = to_xyxy(numbers, self._box_format)
        if is_relative(self._box_format) and (is_wrong := (numbers > FRACTIONS_BELOW).any(1)).any():
            fault, fitting = "is in pixels, and not in fractions of the image", unit
        elif not is_relative(self._box_format) and numbers.max() <= 1 and (is_wrong := (numbers % 1).any(1)).any():
            fault, fitting = "is in fractions of the image, as all the others are", f"rel_{unit}"
        elif (is_wrong := (boxes[:, 2:] < boxes[:, :2]).any(1)).mean() > 0.1 and "w" not in unit:
            fault, fitting = "ends before it starts, as many do", self._box_format.replace(unit, "xywh")
        else:
            return boxes.astype(np.float32)
        raise DataError(
            f"{self._where(box := int(is_wrong.argmax()))}: the box {cells[box]} {fault}. Check the format: "
            f"source.csv.box_format = {fitting!r} would fit."
        )


def format_needed(column: Column) -> DataError:
    """The error for boxes whose format is not bound. Hugging Face's layout does not state one."""
    return DataError(
        f"{column.where(0)}: the table does not say what the four numbers of a box in '{column.heading}' are. If they "
        "are x, y, width and height in pixels, as in COCO, bind source.csv.box_format = 'xywh'. The others are 'xyxy', "
        "'yxyx' and 'cxcywh', and each has a form in fractions of the image, such as 'rel_xyxy'."
    )


def _is_coordinate(cell: Cell) -> bool:
    return isinstance(cell, int | float) and not isinstance(cell, bool) and abs(cell) < 2**31


def _lists_by_key(cell: Cell) -> Mapping[str, list[Cell]] | None:
    """For each key of a cell's objects, their values. None for an empty cell. A CSV file holds the cell as JSON."""
    if not isinstance(cell, list | dict) and not as_text(cell):
        return None
    if isinstance(cell, str):
        try:
            cell = json.loads(cell)
        except json.JSONDecodeError as error:
            raise ValueError(f"is not JSON, as json.dumps writes it ({error.msg})") from None
        except RecursionError:
            raise ValueError("is JSON that is nested too deeply") from None
    if isinstance(cell, list) and len(objects := [item for item in cell if isinstance(item, dict)]) == len(cell):
        return {key: [each.get(key) for each in objects] for key in dict.fromkeys(k for each in objects for k in each)}
    if not isinstance(cell, dict) or not all(isinstance(values, list | None) for values in cell.values()):
        raise ValueError(f"is {cell!r:.60}, and neither a list of objects nor a list for each key")
    lists = {key: values for key, values in cell.items() if isinstance(values, list)}
    if len(set((lengths := {key: len(values) for key, values in lists.items()}).values())) > 1:
        raise ValueError(f"has lists of different lengths, {lengths}")
    return lists
