"""`Manifest`: a split as an Arrow table, with a row for each example.

A column is one of four kinds: paths of files, values such as labels, lists with an item for each box, or bookkeeping,
whose names start with a slash. An empty path means that the example has no such file.
"""

import dataclasses
import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Self

import numpy as np
import pyarrow

from ginfeed.registry.core.fields import ANNOTATED_SIZE, CROWDS
from ginfeed.registry.core.text import nfc
from ginfeed.registry.sources import columns
from ginfeed.registry.sources.columns import Column, Texts
from ginfeed.registry.sources.storage import PATH_ENCODING

HASH = "/hash"  # uint64: of the image's path as the data writes it. Rows are in this order, so that slices are fair
ROW = "/row"  # the number of the example's row in the tables that list it
CLASS = "/class"  # the name of the example's class as its path gives it
ANNOTATION = "/annotation"  # the path of the file that its boxes come from
DRAWN_MASK = "/drawn_mask"  # any mask that has no file, in the form of `codecs/drawn_masks.py`
MORE_MASKS = "/more_masks"  # the paths of further files of its mask, with zero bytes between them
FRAMES = "/frames/"  # before a field: all its files, as `rules/frames.py` writes them. The field has the first

# These always come with boxes, since a box that evaluation skips must not be taken for an ordinary one.
BOX_FLAGS = (CROWDS, "boxes_difficult")


@dataclasses.dataclass(frozen=True)
class Manifest:
    """The examples of one split."""

    root: str  # the folder that paths start from, with a final slash, or '' if they are absolute
    table: pyarrow.Table
    files: tuple[str, ...] = ("image",)  # the fields whose columns hold paths
    in_fractions: bool = False  # boxes and keypoints are fractions of the image, and not pixels
    unpaired: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)  # by column: files of no example

    @classmethod
    def of_images(cls, root: str, paths: Column, hashes: np.ndarray | None = None) -> Self:
        """A manifest with the rows as they are given. `hashes` are by default those of the paths."""
        hashes = path_hashes(Texts(paths).chunks()) if hashes is None else hashes
        return cls(root, columns.table_of({"image": paths, HASH: columns.of_array(hashes)}))

    def __len__(self) -> int:
        return self.table.num_rows

    def __contains__(self, name: str) -> bool:
        return name in self.table.column_names

    @property
    def box_fields(self) -> list[str]:
        lists = [field.name for field in self.table.schema if pyarrow.types.is_large_list(field.type)]
        return [name for name in lists if not name.startswith("/")]

    @property
    def value_fields(self) -> list[str]:
        others = {*self.files, *self.box_fields}
        return [name for name in self.table.column_names if name not in others and not name.startswith("/")]

    def paths(self, name: str = "image") -> Texts:
        return Texts(self.table[name])

    def has_file(self, name: str) -> np.ndarray:
        """Whether each example has a path in a column."""
        return columns.lengths_of(self.table[name]) > 0

    def present(self, name: str) -> pyarrow.Array:
        """The paths in a column that are not empty."""
        has_file = self.has_file(name)
        column = columns.whole(self.table[name])
        return column if has_file.all() else columns.take(column, np.flatnonzero(has_file))

    def images_without(self, name: str) -> list[str]:
        """The sorted images that have no path in a column."""
        return sorted(columns.as_texts(columns.take(self.table["image"], np.flatnonzero(~self.has_file(name)))))

    def values(self, name: str) -> np.ndarray:
        """A column's values. For a field of boxes, it has a row for each box."""
        column = self.table[name]
        return columns.as_array(columns.items_of(column) if name in self.box_fields else column)

    def box_counts(self) -> np.ndarray:
        return columns.lengths_of(self.table["boxes"])

    def with_files(self, field: str, paths: Column) -> Self:
        files = self.files if field in self.files else (*self.files, field)
        return dataclasses.replace(self.with_columns({field: paths}), files=files)

    def with_values(self, name: str, values: np.ndarray) -> Self:
        """With a new or replaced column. For a field of boxes that it has already, there is a value for each box."""
        column = columns.of_array(values)
        if name in self.box_fields:
            column = columns.of_lists(column, self.box_counts())
        return self.with_columns({name: column})

    def with_columns(self, new: Mapping[str, Column]) -> Self:
        return dataclasses.replace(self, table=columns.table_of({**columns_in(self.table), **new}))

    def with_boxes(self, boxes: Mapping[str, Column], *, in_fractions: bool = False) -> Self:
        return dataclasses.replace(self.with_columns(boxes), in_fractions=in_fractions)

    def with_unpaired(self, name: str, paths: Sequence[str]) -> Self:
        return dataclasses.replace(self, unpaired={**self.unpaired, name: paths})

    def without(self, names: Collection[str]) -> Self:
        table = self.table.select([name for name in self.table.column_names if name not in names])
        return dataclasses.replace(self, table=table, files=tuple(name for name in self.files if name not in names))

    def only(self, fields: Collection[str]) -> Self:
        """With the fields that a pipeline asks for, and what comes with those."""
        wanted = {"image", ANNOTATED_SIZE, *fields, *BOX_FLAGS}
        dropped = {HASH, ROW, *self.files, *self.value_fields, *self.box_fields} - wanted
        if "boxes" not in fields:
            dropped |= {ANNOTATION, *self.box_fields}
        return self.without(dropped | {FRAMES + field for field in dropped})

    def take(self, rows: np.ndarray) -> Self:
        taken = {name: columns.take(column, rows) for name, column in columns_in(self.table).items()}
        return dataclasses.replace(self, table=columns.table_of(taken))

    def ordered(self) -> Self:
        return self.take(order_of(self.values(HASH)))


def columns_in(table: pyarrow.Table) -> dict[str, Column]:
    return dict(zip(table.column_names, table.columns, strict=True))


def box_columns(
    counts: Sequence[int] | np.ndarray, per_box: Mapping[str, np.ndarray | Sequence[bytes]]
) -> dict[str, Column]:
    """The columns for images that have these numbers of boxes.

    `per_box` has a row for each box: `boxes` as float32 x0, y0, x1, y1, `boxes_label` as int32, and any others.
    """
    items = {
        name: columns.of_array(values) if isinstance(values, np.ndarray) else columns.of_bytes(values)
        for name, values in per_box.items()
    }
    return {name: columns.of_lists(column, counts) for name, column in items.items()}


def path_hashes(chunks: Iterable[Sequence[str]]) -> np.ndarray:
    """The uint64 hash of each relative path. Stored runs depend on it, so it never changes."""
    starts, sha256 = bytearray(), hashlib.sha256
    for paths in filter(None, chunks):
        encoded = nfc("\0".join(paths)).encode(PATH_ENCODING, "surrogateescape").split(b"\0")
        digests = b"".join([sha256(path).digest() for path in encoded])
        starts += np.frombuffer(digests, ">u8")[::4].astype(np.uint64).data
    return np.frombuffer(starts, np.uint64)


def order_of(hashes: np.ndarray) -> np.ndarray:
    """The rows by rising hash. Those of one path keep their order."""
    return np.argsort(hashes, kind="stable").astype(np.int32)
