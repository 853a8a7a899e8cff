"""Reads masks that a table holds as runs, as Kaggle's do: `3 2 10 1` is 2 pixels from the third on, and the tenth."""

import itertools
import re
from collections.abc import Sequence

import numpy as np
from PIL import Image

from ginfeed.registry.codecs import drawn_masks
from ginfeed.registry.codecs.drawn_masks import RunOrder, Shape
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources import storage
from ginfeed.registry.sources.formats.table import MISSING_VALUE, Cell, Column, as_text, normalized
from ginfeed.registry.sources.layouts.csv.labels import LabelEncoder
from ginfeed.registry.sources.manifest import ROW, Manifest
from ginfeed.registry.sources.rules import classes
from ginfeed.registry.sources.rules.classes import Classes

HEADINGS = ("EncodedPixels", "rle", "rle_mask", "mask_rle")

_RUNS = re.compile(r"\d{1,10}( +\d{1,10})++")
_IMAGES_PROBED = 8
_CLEARLY = 1.2  # times as much overlap


def holds_runs(column: Column) -> bool:
    first = next(filter(None, map(_text, column.cells())), "") if column else ""
    return bool(_RUNS.fullmatch(first))


class Runs:
    """The masks of the rows of all splits, with their `classes`. An image may have a row for each class or object."""

    def __init__(self, column: Column, labels: LabelEncoder, order: RunOrder | None) -> None:
        self.column, self._labels, self._order = column, labels, order
        self._cells = list(map(_text, column.cells()))
        names = labels.classes.names
        self.classes = Classes(classes.with_background(names)) if names else Classes(count=labels.classes.count or 2)
        self._first_id = len(self.classes.names or ()) - len(names or ())

    def masks_of(self, manifest: Manifest, starts: np.ndarray) -> list[bytes] | None:
        """A mask for each image, whose rows begin at one of `starts`. None if none has runs, as in a test set."""
        rows = manifest.values(ROW)
        places = np.array([place for place, row in enumerate(rows.tolist()) if self._cells[row]], np.int64)
        if not len(places):
            return None
        labels = self._labels.encode(rows[places])
        ids = np.ones(len(places), int) if labels is None else labels.reshape(len(places), -1)[:, 0] + self._first_id
        if not ids.all() and not self._labels.classes.names:
            raise DataError(
                f"{self.column.where(rows[places[ids.argmin()]])} has runs of the class 0, which is the background. "
                "Count the classes from 1, or name them in source.csv.class_names."
            )
        runs = {place: self._runs(rows[place]) for place in places.tolist()}
        order = self._checked_order(manifest, runs)
        shapes = {
            place: Shape(label, order, runs[place].tolist()) for place, label in zip(runs, ids.tolist(), strict=True)
        }
        spans = itertools.pairwise([*starts.tolist(), len(rows)])
        return [drawn_masks.encode([shapes[place] for place in range(*span) if place in shapes]) for span in spans]

    def _runs(self, row: int) -> np.ndarray:
        cell = self._cells[row]
        numbers = np.array(cell.split() if _RUNS.fullmatch(cell) else [0], np.int64)
        starts, lengths = numbers[::2], numbers[1::2]
        if len(numbers) % 2 or starts[0] < 1 or (starts[1:] < (starts + lengths)[:-1]).any() or not lengths.all():
            raise DataError(
                f"{self.column.where(row)}: {cell!r:.60} is not pairs of a start and a length, with rising starts "
                "that count from 1, as in '3 2 10 1'. Convert it, or leave the cell empty."
            )
        return numbers

    def _checked_order(self, manifest: Manifest, runs: dict[int, np.ndarray]) -> RunOrder:
        """The bound order, or else Kaggle's for its own heading. It raises if the images' sizes suggest the other."""
        if self._order:
            return self._order
        overlaps = np.zeros(2)
        for place in itertools.islice(runs, _IMAGES_PROBED):
            overlaps += _overlaps(manifest.root + manifest.paths()[place], runs[place])
        down, along = overlaps
        if normalized(self.column.heading) == "encodedpixels" and along <= _CLEARLY * down:
            return "columns"
        likely: Sequence[RunOrder] = ["rows", "columns"] if along > down else ["columns", "rows"]
        raise DataError(
            f"{self.column.where(0)}: the runs under '{self.column.heading}' may count pixels along the rows, or down "
            f"the columns. Bind source.csv.run_order = {likely[0]!r}, and look at `ginfeed preview`. If the masks are "
            f"striped or mirrored, bind {likely[1]!r}."
        )


def _text(cell: Cell) -> str:
    text = as_text(cell)
    return "" if text == "-1" or MISSING_VALUE.fullmatch(text) else text


def _overlaps(image: str, runs: np.ndarray) -> tuple[int, int]:
    """How many of a mask's runs go on in the next line, if lines are an image's columns, and if they are its rows."""
    try:
        with storage.open_file(image) as file, Image.open(file) as opened:
            width, height = opened.size
    except (DataError, OSError, Image.DecompressionBombError):  # it is reported when it is read
        return 0, 0
    starts, ends = runs[::2], runs[::2] + runs[1::2]

    def continued(line: int) -> int:
        middles = (starts + ends) // 2 + line
        return int((middles < ends[np.searchsorted(starts, middles, "right") - 1]).sum())

    return continued(height), continued(width)
