"""Turns the cells of a table's columns of paths into the files of a split, in the split's order."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources import filesystem
from ginfeed.registry.sources.files import listing
from ginfeed.registry.sources.files.file_split import PackedPaths
from ginfeed.registry.sources.files.tables.splits import Part
from ginfeed.registry.sources.files.tables.table import Column, Table, as_text

_FILES_PROBED, _FOLDERS_SEARCHED = 20, 50

_TOTALS = ("total", "grand total", "sum")
_NO_PATH = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")  # what no file's name can be encoded with


class Files(NamedTuple):
    """The files of a split. Its rows are ordered by the hashes of their paths, as in a folder, so slices are fair."""

    root: str
    paths: PackedPaths
    files: dict[str, np.ndarray]  # for each field, each example's index into `paths`
    order: np.ndarray  # each example's index among the rows of the split's parts
    hashes: bytes  # of the images' cells in that order, and then of each other field's

    def path(self, index: int) -> str:
        return os.fsdecode(self.paths.text(self.paths.spans(tf.constant(index, tf.int64))).numpy())


def check_cells(column: Column, *, may_be_empty: bool = False) -> None:
    """Raises for a cell that cannot be a path."""
    refused = set() if may_be_empty else {"", *_TOTALS}
    start = 0
    for cells in (chunk for table, index in column.indices.items() if column for chunk in table.texts(index)):
        is_plain = (text := "".join(cells)).isascii() and "\0" not in text  # quicker than the search
        if not refused.isdisjoint(map(str.lower, cells)) or (not is_plain and _NO_PATH.search(text)):
            row, cell = next((r, c) for r, c in enumerate(cells, start) if c.lower() in refused or _NO_PATH.search(c))
            if not cell:
                raise DataError(f"{column.where(row)} has nothing under '{column.heading}'. Fill it in, or drop it.")
            if cell.lower() in _TOTALS:
                raise DataError(f"{column.where(row)} looks like a row of totals. Drop it, or write ./{cell}.")
            raise DataError(f"{column.where(row)}: {cell!r:.200} has a character that no path can have. Mend it.")
        start += len(cells)


def names_images(column: Column) -> bool:
    """Whether a column's first cells are the paths of images or arrays."""
    cells = list(filter(None, map(as_text, itertools.islice(column.cells(), _FILES_PROBED))))
    return bool(cells) and all(filesystem.IMAGE_NAME.fullmatch(cell) or cell.endswith(".npy") for cell in cells)


def paths_in(part: Part, column: Column, template: str) -> Iterator[list[str]]:
    """The paths in some rows, in lists: absolute, or from the folder of the table or of its data set."""
    return (_paths(part, cells, template) for cells in part.table.texts(column.indices[part.table], part.rows))


def files_of(parts: Sequence[Part], root: str, images: Column, others: Mapping[str, Column], template: str) -> Files:
    """The files that these rows name. `root` is the folder from which `paths_in` starts. `others` are by field."""
    columns = {"image": images} | {name: each for name, each in others.items() if each and _have(parts, name, each)}
    hashes = {field: bytearray() for field in columns}
    folder, is_absolute = filesystem.join(root, ""), False

    def chunks() -> Iterator[list[str]]:
        nonlocal is_absolute
        for (field, column), part in itertools.product(columns.items(), parts):
            for cells in part.table.texts(column.indices[part.table], part.rows):
                paths = _paths(part, cells, "{path}")
                hashes[field] += listing.path_hashes(paths)
                paths = paths if template == "{path}" else _paths(part, cells, template)
                is_absolute |= "\0/" in (text := "\0".join(["", *paths]))
                is_absolute |= ":/" in text and any(map(filesystem.is_absolute, paths))
                listing.check_sizes(*(("", from_folder(folder, paths)) if is_absolute else (folder, paths)))
                yield paths

    packed = PackedPaths(chunks())
    if is_absolute:  # with one such path, all are made so
        each_part = (paths_in(part, column, template) for column in columns.values() for part in parts)
        packed = PackedPaths(from_folder(folder, paths) for paths in itertools.chain.from_iterable(each_part))
    prefix = "" if is_absolute else folder
    order = np.argsort(np.frombuffer(hashes["image"], ">u8").astype(np.uint64), kind="stable").astype(np.int32)
    ordered_hashes = b"".join(np.frombuffer(some, np.uint64)[order].tobytes() for some in hashes.values())
    indices = {field: order + place * len(order) for place, field in enumerate(columns)}
    files = Files(root="" if is_absolute else root, paths=packed, files=indices, order=order, hashes=ordered_hashes)
    probed = np.concatenate([some[:_FILES_PROBED] for some in indices.values()])[:_FILES_PROBED]
    if not any(filesystem.exists(prefix + files.path(index)) for index in probed):
        table, row = _locate(parts, order[0])
        raise DataError(
            f"{table.where(row)}: there is no file {prefix}{files.path(order[0])}, nor are the others there. Paths "
            f"start from the table's folder. {_template_advice(root, next(paths_in(parts[0], images, '{path}'))[0])}"
        )
    for field in sorted(columns.keys() - {"image", "mask"}):
        if not any(filesystem.exists(prefix + files.path(index)) for index in indices[field][:_FILES_PROBED]):
            table, row = _locate(parts, order[0])
            raise DataError(
                f"{table.where(row)}: there is no file {prefix}{files.path(indices[field][0])}, nor are the others of "
                f"'{field}' there. Write their paths from the table's folder. source.csv.path_template holds for all."
            )
    return files


def _template_advice(root: str, cell: str) -> str:
    """Looks for one row's file near the table."""
    stem = re.compile(rf"((?:.*/)?){re.escape(cell)}(\.\w+)?", re.S)
    found = ["../" + cell] * (listing.size_or_missing(f"{os.path.dirname(root)}/{cell}") >= 0)
    for folder, inside in itertools.islice(listing.walk(root, ""), _FOLDERS_SEARCHED):
        found += [folder + name for name in inside.images if cell.rpartition("/")[2] in name]
    for match in filter(None, map(stem.fullmatch, found)):
        template = f"{match[1]}{{path}}{match[2] or ''}"
        return (
            f"That of '{cell}' is {match[0]}, so bind source.csv.path_template = {template!r}. It may hold {{split}}. "
            "If this table is no split, as a sample submission is not, move it away."
        )
    return "Bind source.csv.path_template, for example to 'images/{path}.jpg'."


def check_duplicates_agree(parts: Sequence[Part], files: Files, labels: np.ndarray) -> None:
    """Raises if a file has two labels. Its rows are adjacent. Listing a file twice is a way to weight it."""
    hashes = np.frombuffer(files.hashes, np.uint64, len(labels))
    repeats = np.flatnonzero(hashes[:-1] == hashes[1:])
    for place in repeats[(labels[repeats] != labels[repeats + 1]).any(tuple(range(1, labels.ndim)))]:
        first, second = files.order[place : place + 2]
        if (path := files.path(first)) == files.path(second):
            (table, row), (other_table, other_row) = _locate(parts, second), _locate(parts, first)
            other = f"{table.unit} {table.line(other_row)}" if other_table is table else other_table.where(other_row)
            raise DataError(
                f"{table.where(row)} gives {path} another label than {other} does. Drop one row, or put both labels "
                "in one cell and bind source.csv.label_separator."
            )


def _have(parts: Sequence[Part], field: str, column: Column) -> bool:
    """Whether the rows have a file for a field. All must, or none."""
    chunks = (chunk for part in parts for chunk in part.table.texts(column.indices[part.table], part.rows))
    has_file = np.fromiter(map(bool, itertools.chain.from_iterable(chunks)), bool)
    if has_file.any() and not has_file.all():
        table, row = _locate(parts, int(has_file.argmin()))
        remedy = "masks: bind source.csv.mask_column = ''" if field == "mask" else "it: take it out of FIELD_KINDS"
        raise DataError(
            f"{table.where(row)} has no {field}, though other rows have. Fill it in, drop it, or go without {remedy}."
        )
    return bool(has_file.any())


def _locate(parts: Sequence[Part], index: int) -> tuple[Table, int]:
    """The table and the row at an index among the rows of some parts."""
    for part in parts:
        if index < len(part.rows):
            break
        index -= len(part.rows)
    return part.table, part.rows[index]


def from_folder(folder: str, paths: Iterable[str]) -> list[str]:
    """The paths, with `folder` before each that is relative."""
    return [path if filesystem.is_absolute(path) else folder + path for path in paths]


def _paths(part: Part, cells: Iterable[str], template: str) -> list[str]:
    paths = [cell.replace("\\", "/").removeprefix("./") for cell in cells]
    if template != "{path}":
        pieces = template.replace("{split}", part.split).split("{path}")
        paths = [path.join(pieces) for path in paths]
    return from_folder(part.table.folder, paths) if part.table.folder else paths
