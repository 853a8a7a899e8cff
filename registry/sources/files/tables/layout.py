"""`Layout`: the tables at a location, the split of each of their rows, and what no row or field uses."""

import itertools
import logging
import os
import posixpath
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import DataError, suggest
from ginfeed.registry.core.similar_names import SPLIT_NAMES
from ginfeed.registry.sources import filesystem
from ginfeed.registry.sources.files import listing
from ginfeed.registry.sources.files.tables import metadata, parsing, paths, splits
from ginfeed.registry.sources.files.tables.splits import Part
from ginfeed.registry.sources.files.tables.table import Column, Table, listed
from ginfeed.registry.sources.rules import accounting


class Layout:
    """The tables of a file, of a pattern with `{split}` or of a folder. The arguments are those of `source.csv`.

    It holds the `tables`, their column of `images`, and the parts of each of the `splits`. If each split's table is
    given `in_memory`, the location is the folder of the images.
    """

    def __init__(
        self,
        location: str,
        *,
        path_column: str | None = None,
        split_column: str | None = None,
        template: str = "{path}",
        encoding: str = "utf-8",
        in_memory: Mapping[str, Table] | None = None,
    ) -> None:
        self.location, self.template = filesystem.absolute(location), template
        self.is_folder = not in_memory and filesystem.is_folder(self.location)
        self._is_in_memory = bool(in_memory)
        self._is_reported = False
        self._found: list[str] = []  # in a folder, the images
        named: Mapping[str, object] = {}
        if in_memory:
            named, self.tables = in_memory, list(in_memory.values())
        elif self.is_folder:
            self.tables, self._found = metadata.read(self.location, path_column, encoding)
        else:
            named = files = listing.files_by_split(self.location) if "{split}" in self.location else {}
            if "{split}" in self.location and not files:
                raise DataError(f"No file matches '{location}'. Check the path.")
            self.tables = [parsing.read(file, path_column, encoding) for file in files.values() or [self.location]]
        self.images = self.role("path", path_column)
        paths.check_cells(self.images)

        # The name of a file or of a folder goes before a column that is not bound.
        self._split_cells = Column(
            {
                table: None if named or (table.folder and not split_column) else table.for_role("split", split_column)
                for table in self.tables
            }
        )
        parts = [splits.whole(table, name) for table, name in zip(self.tables, named, strict=False)]
        for table, column in self._split_cells.indices.items():
            parts += [] if column is None else splits.parts_by_column(table, column)
        others = [table for table, column in self._split_cells.indices.items() if column is None]
        if self.is_folder and others:
            parts += metadata.parts_by_folder(self.images, others, template)
            if template == "{path}":
                parts += metadata.undescribed_splits(self.location, self._found, parts, self.images.heading)
                self.tables = list(dict.fromkeys([*self.tables, *(part.table for part in parts)]))
                self.images = self.role("path", path_column)
        elif not parts:
            parts = [splits.whole(self.tables[0], "train")]
        is_one_split = len({part.split for part in parts}) == 1 and not named and not self._split_cells
        if is_one_split and split_column is None:
            _check_one_split(parts, self.images, template)
        self.splits = splits.by_split(parts, named_by_cells=bool(self._split_cells))

    @property
    def headings(self) -> list[str]:
        return list(dict.fromkeys(heading for table in self.tables for heading in table.headings))

    def role(self, role: str, bound: str | None) -> Column:
        """The column of paths, labels or masks. `bound` is `source.csv.ROLE_column`."""
        return Column({table: table.for_role(role, bound) for table in self.tables})

    def named(self, heading: str) -> Column:
        return Column({table: table.named(heading) for table in self.tables})

    def paths_of(self, field: str) -> Column:
        """The column of a field's files. Hugging Face calls it FIELD_file_name."""
        return self.named(field) or self.named(f"{field}_file_name") or self.named(f"{field}_path")

    def required(self, heading: str, setting: str) -> Column:
        """The column that a setting asks for. At least one table must have it."""
        if not (column := self.named(heading)):
            hint = suggest(heading, self.headings, "columns")
            raise DataError(f"{self.location} has no column '{heading}' for {setting}. {hint}")
        return column

    def root(self, split: str) -> str:
        """The folder from which a split's paths start."""
        if self.is_folder or self._is_in_memory:
            return self.location
        return os.path.dirname(self.splits[split][0].table.file)

    def rows(self, split: str) -> np.ndarray:
        """A split's rows, numbered as in a `Column`."""
        starts = dict(zip(self.tables, itertools.accumulate(map(len, self.tables), initial=0), strict=False))
        return np.concatenate([part.rows + starts[part.table] for part in self.splits[split]])

    def unused_headings(self, used: Iterable[Column]) -> list[str]:
        """The headings of the columns beside those of paths, of splits and `used`."""
        read = {pair for column in (self.images, self._split_cells, *used) for pair in column.indices.items()}
        unused = (name for table in self.tables for n, name in enumerate(table.headings) if (table, n) not in read)
        return list(filter(None, dict.fromkeys(unused)))

    def report_unused(self, used: Iterable[Column], files: Sequence[Column]) -> None:
        """Tells, once, of the columns beside `used`, and of images that are neither listed nor among other `files`."""
        if self._is_reported:
            return
        self._is_reported = True
        if unused := self.unused_headings(used):
            remedy = "For one as a field, add its heading to EXTRA_FIELDS."
            notices.unused(self.location, f"These columns are not read: {listed(unused)}.", remedy)
        # A table needs no listing, so that is done only for someone who will see the result, as in `ginfeed check`.
        is_wanted = self.is_folder or logging.getLogger("ginfeed").isEnabledFor(logging.INFO)
        if is_wanted and (unlisted := self._unlisted(files)):
            text = f"No row lists {len(unlisted):,} of the images, such as {min(unlisted)}, so they are left out."
            if self.is_folder:
                notices.warn("unlisted_images", self.location, text, "Add rows for them, or move them away.")
            else:
                notices.unused(self.location, text)

    def _unlisted(self, files: Sequence[Column]) -> set[str]:
        """The images that no row lists: in a folder, all such, and else those beside one that is listed."""
        named = {
            path
            for split, parts in self.splits.items()
            for part, column in itertools.product(parts, filter(None, (self.images, *files)))
            for chunk in paths.paths_in(part, column, self.template)
            for path in paths.from_folder(filesystem.join(self.root(split), ""), chunk)
        }
        found = [filesystem.join(self.location, path) for path in self._found]
        if not self.is_folder:
            folders = filter(filesystem.is_folder, set(map(posixpath.dirname, named)))
            found = [filesystem.join(folder, name) for folder in folders for name in listing.entries(folder)[1]]
        named = set(map(_normalized, named))
        return {path for path in found if _normalized(path) not in named and filesystem.IMAGE_NAME.fullmatch(path)}


def _normalized(path: str) -> str:
    return posixpath.normpath(listing.nfc(path))


def _check_one_split(parts: Sequence[Part], images: Column, template: str) -> None:
    """Raises if the rows of one split have the names of several: as their images' folders, or in some column."""
    file, split = parts[0].table.file, parts[0].split
    as_one = "If all are one split, bind source.csv.split_column = ''."
    chunks = (chunk for part in parts for chunk in paths.paths_in(part, images, template))
    folders = accounting.split_folders_in(itertools.chain.from_iterable(chunks))
    remedy = f"Add a column 'split', or give the folder that holds the splits' folders as data. {as_one}"
    accounting.check_one_split(file, split, folders, remedy)
    for part in parts:
        for column, heading in enumerate(part.table.headings):
            remedy = f"If those are splits, bind source.csv.split_column = {heading!r}. {as_one}"
            accounting.check_one_split(file, split, _split_names_in(part.table, column), remedy)


def _split_names_in(table: Table, column: int) -> set[str]:
    """A column's distinct cells, if all of them are names of splits."""
    names = set[str]()
    for cells in table.texts(column):
        names |= {cell.lower() for cell in set(cells)}
        if not names <= SPLIT_NAMES:
            return set()
    return names
