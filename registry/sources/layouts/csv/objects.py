"""Reads boxes from a table: from Hugging Face's column `objects`, from a column `boxes`, or one from each row."""

import functools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.fields import kind_in
from ginfeed.registry.sources import columns
from ginfeed.registry.sources.formats.table import Cell, Column, as_text, listed, numbered
from ginfeed.registry.sources.layouts.csv.fields import NUMBER, FieldReader
from ginfeed.registry.sources.layouts.csv.labels import LabelEncoder
from ginfeed.registry.sources.layouts.csv.tables import Tables
from ginfeed.registry.sources.manifest import BOX_FLAGS, box_columns
from ginfeed.registry.sources.rules import box_formats
from ginfeed.registry.sources.rules.box_formats import OBJECT_KEYS, BoxFormat
from ginfeed.registry.sources.rules.classes import Classes

_Lists: TypeAlias = Mapping[str, list[Cell]]  # for each key of a row's objects, their values

_OTHER_WIDTH = re.compile(r"(?!im|orig|frame).*(width|[_ ]w)|b?box_?w|bw", re.I)
_BINDING = "source.csv.box_format"
_FORM = 'Write it as {"bbox": [[1, 2, 3, 4]], "category": [0]}, or as [{"bbox": [1, 2, 3, 4], "category": 0}].'
# The headings of a box's numbers in a table with a row for each box, and their format if the headings tell it.
_HEADINGS: dict[str, BoxFormat | None] = {
    **dict.fromkeys(["xmin ymin xmax ymax", "x1 y1 x2 y2", "x0 y0 x1 y1", "left top right bottom"], "xyxy"),
    **{
        f"{corner} {box}_width {box}_height": "xywh"
        for box in ("bbox", "box")
        for corner in ("xmin ymin", "left top", f"{box}_x {box}_y")
    },
    **dict.fromkeys(["x y bbox_width bbox_height", "x y box_width box_height"], None),
    **dict.fromkeys(["xmin ymin w h", "xmin ymin width height", "left top width height"], "xywh"),
    **dict.fromkeys(["cx cy w h", "xcenter ycenter w h", "xcenter ycenter width height"], "cxcywh"),
    **dict.fromkeys(["x y w h", "x y width height", "bbox", "box"], None),
}


class BoxCells(NamedTuple):
    """Where a table has its boxes."""

    used: Sequence[Column]  # the first holds the boxes, or their first number
    read: Callable[
        [Sequence[str]], Iterable[_Lists | None]
    ]  # each row's objects for some fields, or None if it is empty
    box_format: BoxFormat | None  # if the headings tell it
    has_row_each: bool = False


def find(tables: Tables, labels: Column) -> BoxCells | None:
    """The boxes of some tables, if they have any. `labels` are their classes if each row is a box."""
    objects, boxes = tables.named("objects"), tables.named("boxes")
    if objects:
        return BoxCells([objects], lambda _: map(_lists_by_key, objects.cells()), None)
    if boxes:
        by_key = {
            name.removeprefix("boxes_"): tables.named(name) for name in tables.headings if name.startswith("boxes_")
        }
        return BoxCells([boxes, *by_key.values()], lambda _: _of_lists({"boxes": boxes, **by_key}), "xyxy")
    for headings, box_format in _HEADINGS.items():
        numbers = list(map(tables.named, headings.split()))
        if all(numbers):
            _refuse_other_width(tables, numbers)
            read = functools.partial(_of_rows, tables, numbers, labels)
            return BoxCells([*numbers, labels], read, box_format, has_row_each=True)
    return None


def stated_sizes(tables: Tables, cells: BoxCells) -> np.ndarray | None:
    """For rows that are boxes, int32 [rows, 2]: the height and width of the image that each was drawn on, or zeros."""
    sides = [tables.named(f"image_{side}", f"img_{side}", side) for side in ("height", "width")]
    is_the_box_s = any(side.indices == column.indices for side in sides for column in cells.used)
    if not cells.has_row_each or not all(sides) or is_the_box_s:
        return None
    by_side = []
    for values, value_of_row in (side.distinct() for side in sides):
        numbers = [int(text) if text.isdecimal() and len(text) < 9 else 0 for text in map(as_text, values)]
        by_side.append(np.array(numbers, np.int32)[value_of_row])
    sizes = np.stack(by_side, 1)
    # Some tables state the box's size beside its corners. That differs between the rows of one image.
    _, image_of_row = tables.images.distinct()
    if len(np.unique(np.column_stack([image_of_row, sizes]), axis=0)) > len(np.unique(image_of_row)):
        return None
    return sizes * sizes.all(1, keepdims=True)


def _refuse_other_width(tables: Tables, numbers: Sequence[Column]) -> None:
    """A plain `width` is often the image's, so it is the box's only if no other column can be."""
    taken = [column.heading for column in numbers]
    if "width" not in map(str.lower, taken):
        return
    for heading in tables.headings:
        if heading not in taken and _OTHER_WIDTH.fullmatch(heading):
            raise DataError(
                f"{tables.location}: 'width' and '{heading}' could each be a box's. Call the box's 'box_width' and "
                "'box_height', or the image's 'image_width' and 'image_height'."
            )


class Objects:
    """The objects of the rows of all splits, with their `classes`."""

    def __init__(
        self,
        cells: BoxCells,
        box_format: BoxFormat | None,
        fields: Sequence[str],
        reader: FieldReader,
        class_names: Sequence[str] | None,
    ) -> None:
        self._column, self._fields, self._reader = cells.used[0], fields, reader
        self._by_key: dict[str, list[Cell]] = {}
        self._parses_text = cells.has_row_each and not self._column.is_json
        counts: list[int] = []
        try:
            total = 0
            for lists in cells.read(fields):
                for key, values in (lists or {}).items():
                    earlier = self._by_key.setdefault(key, [])
                    earlier += [None] * (total - len(earlier)) + values
                counts.append(-1 if lists is None else max(map(len, lists.values()), default=0))
                total += max(counts[-1], 0)
        except (ValueError, RecursionError) as error:
            raise DataError(f"{self._column.where(len(counts))}: '{self._column.heading}' {error}") from None
        for values in self._by_key.values():
            values += [None] * (total - len(values))
        self._is_empty, self._counts = np.array(counts) < 0, np.maximum(counts, 0)
        self._ends = np.cumsum(self._counts)
        numbers = self._numbers() if total else np.zeros([0, 4])
        box_format = box_format or cells.box_format
        if not box_format:
            raise DataError(
                f"{self._column.where(0)}: the table does not say what the four numbers of a box in "
                f"'{self._column.heading}' are. {box_formats.advice(_BINDING, numbers, is_coco_first=True)}"
            )
        self.in_fractions = box_formats.is_relative(box_format)
        self._boxes = box_formats.checked_corners(numbers, box_format, self._where, _BINDING)
        names, name_of_box = numbered(map(as_text, self._by_key.get(self._key("boxes_label"), ())))
        self._labels = LabelEncoder(names, name_of_box, self._where, heading="", separator="", given=class_names)
        self.classes: Classes = self._labels.classes

    def columns_of(self, rows: np.ndarray, starts: np.ndarray) -> dict[str, columns.Column] | None:
        """The boxes of these rows, or None if all their cells are empty. Each image's rows begin at one of `starts`."""
        if self._is_empty[rows].all():
            return None
        counts = self._counts[rows]
        taken = np.arange(counts.sum()) + np.repeat(self._ends[rows] - np.cumsum(counts), counts)
        per_box = {"boxes": self._boxes[taken]}
        labels = np.zeros(0, np.int32) if not len(taken) else self._labels.encode(taken) if self._labels else None
        if labels is not None:
            per_box["boxes_label"] = labels
        for name in self._other_fields():
            key = self._key(name)
            column_type = "int" if name in BOX_FLAGS else self._reader.column_types.get(name)
            field = self._reader.of_cells(self._by_key[key], name, self._where, column_type, not self._parses_text)
            if field.values.dtype == object:
                raise DataError(f"{self._where(0)}: '{key}' is text, and boxes take only numbers. Leave out '{name}'.")
            per_box[name] = field.values[taken].astype(bool) if name in BOX_FLAGS else field.take(taken)
        return box_columns(np.add.reduceat(counts, starts), per_box)

    def report(self, location: str) -> None:
        """Tells of the keys that no field reads, and of empty cells."""
        heading = self._column.heading
        used = {self._key(name) for name in ("boxes", "boxes_label", *self._other_fields())}
        unused = [key for key in self._by_key if key not in used]
        if unused:
            remedy = f"For one as a field, bind EXTRA_FIELDS = ['boxes_{unused[0]}']."
            notices.unused(location, f"These keys of '{heading}' are not read: {listed(unused)}.", remedy)
        if self._is_empty.any():
            notices.understood(
                self._column.where(int(self._is_empty.argmax())),
                f"This row has nothing under '{heading}', so it has no boxes. There are {self._is_empty.sum():,} such.",
            )

    def _other_fields(self) -> list[str]:
        names = [name for name in dict.fromkeys([*BOX_FLAGS, *self._fields]) if name != "boxes_label"]
        return [name for name in names if kind_in(self._fields, name) == "per_box" and self._key(name)]

    def _key(self, field: str) -> str:
        """The key that holds a field, or ''."""
        return next((key for key in _keys_of(field) if key in self._by_key), "")

    def _where(self, box: int) -> str:
        return self._column.where(int(np.searchsorted(self._ends, box, "right")))

    def _numbers(self) -> np.ndarray:
        key = self._key("boxes")
        if not key:
            heading, keys = self._column.heading, listed(list(self._by_key))
            raise DataError(f"{self._where(0)}: '{heading}' has no 'bbox', only {keys}. {_FORM}")
        for box, cell in enumerate(self._by_key[key]):
            if not (isinstance(cell, list) and len(cell) == 4 and all(map(_is_coordinate, cell))):
                raise DataError(f"{self._where(box)}: the box {cell!r:.60} is not four numbers, as 12.5 is. Mend it.")
        return np.array(self._by_key[key], np.float64)


def _keys_of(field: str) -> Sequence[str]:
    return OBJECT_KEYS.get(field, [field.removeprefix("boxes_")])


def _is_coordinate(cell: Cell) -> bool:
    return isinstance(cell, int | float) and not isinstance(cell, bool) and abs(cell) < 2**31


def _of_rows(
    tables: Tables, numbers: Sequence[Column], labels: Column, fields: Sequence[str]
) -> Iterator[_Lists | None]:
    """One object for each row. A row with no numbers stands for an image with no objects."""
    others = [name for name in (*BOX_FLAGS, *fields) if name.startswith("boxes_") and name != "boxes_label"]
    by_key = {_keys_of(name)[0]: tables.named(*_keys_of(name)) for name in others} | {"category": labels}
    by_key = {key: column for key, column in by_key.items() if column}
    for row in zip(*(column.cells() for column in (*numbers, *by_key.values())), strict=True):
        box, values = row[: len(numbers)], row[len(numbers) :]
        if len(box) == 1 and isinstance(box[0], list):
            box = tuple(box[0])
        elif len(box) == 1 and isinstance(box[0], str):
            box = tuple(box[0].strip("[]() ").replace(",", " ").split())
        if not any(map(as_text, box)):
            yield {} if labels and as_text(values[-1]) else None
            continue
        parsed: list[Cell] = [float(x) if isinstance(x, str) and NUMBER.fullmatch(x) else x for x in box]
        found: dict[str, Cell] = {"bbox": parsed, "category": 0, **dict(zip(by_key, values, strict=True))}
        yield {key: [value] for key, value in found.items()}


def _of_lists(by_key: Mapping[str, Column]) -> Iterator[_Lists | None]:
    for row in zip(*(column.cells() for column in by_key.values()), strict=True):
        cells = [_from_json(cell) if as_text(cell) else None for cell in row]
        yield None if cells[0] is None else _lists_by_key(dict(zip(by_key, cells, strict=True)))


def _from_json(cell: Cell) -> Cell:
    """A CSV file holds lists and objects as JSON."""
    try:
        return json.loads(cell) if isinstance(cell, str) else cell
    except json.JSONDecodeError as error:
        raise ValueError(f"is not JSON, as json.dumps writes it ({error.msg}). {_FORM}") from None
    except RecursionError:
        raise ValueError("is JSON that is nested too deeply. Mend it.") from None


def _lists_by_key(cell: Cell) -> _Lists | None:
    if not isinstance(cell, list | dict) and not as_text(cell):
        return None
    cell = _from_json(cell)
    if isinstance(cell, list):
        objects = [item for item in cell if isinstance(item, dict)]
        if len(objects) == len(cell):
            keys = dict.fromkeys(key for each in objects for key in each)
            return {key: [each.get(key) for each in objects] for key in keys}
    if not isinstance(cell, dict) or not all(isinstance(values, list | None) for values in cell.values()):
        raise ValueError(f"is {cell!r:.60}, and neither a list of objects nor a list for each key. {_FORM}")
    lists = {key: values for key, values in cell.items() if isinstance(values, list)}
    lengths = {key: len(values) for key, values in lists.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"has lists of different lengths, {lengths}. Give each a value for every box.")
    return lists
