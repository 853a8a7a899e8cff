"""`Tables`: the tables at a location, the split of each of their rows, and what no row or field uses."""

import collections
import itertools
import os
import posixpath
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import DataError, suggest
from ginfeed.registry.core.text import nfc
from ginfeed.registry.sources import listing, storage
from ginfeed.registry.sources.formats import table_files
from ginfeed.registry.sources.formats.table import MISSING_VALUE, Column, Table, as_text, listed
from ginfeed.registry.sources.layouts.csv import metadata, parts, paths
from ginfeed.registry.sources.layouts.csv.parts import Part
from ginfeed.registry.sources.rules import accounting, splits

_NO_SPLITS = ("classes.txt", "labels.txt", "synset_words.txt", "README.txt", "LICENSE.txt")


class Tables:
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
        self.location, self.template = storage.absolute(location), template
        self.is_folder = not in_memory and storage.is_folder(self.location)
        self._is_in_memory, self._is_reported = bool(in_memory), False
        self._found: list[str] = []  # in a folder, the images
        self.undescribed: list[Part] = []  # in a folder, the splits that no table lists
        named = in_memory or self._of_each_split(path_column, encoding)
        if named:
            self.tables = list(named.values())
        elif self.is_folder:
            self.tables, self._found = metadata.read(self.location, path_column, encoding)
        else:
            self.tables = [table_files.read(self.location, path_column, encoding)]
        self.images = self.role("path", path_column)
        paths.check_cells(self.images)
        # The name of a file or of a folder goes before a column that is not bound.
        by_cells = [] if named else [table for table in self.tables if split_column or not table.folder]
        self._split_cells = Column({table: table.for_role("split", split_column) for table in by_cells})
        found = [parts.whole(table, name) for name, table in named.items()] or self._parts(path_column)
        is_one_split = not self._split_cells and split_column is None and len({part.split for part in found}) == 1
        if is_one_split and (not named or splits.usual_split_name(found[0].split) == "train"):
            self._check_one_split(found, is_named=bool(named))
        # Whether nothing but a default makes all rows `train`.
        is_named = named or (not self.is_folder and splits.named_in(os.path.basename(self.location)))
        self.is_all_train = is_one_split and not is_named
        self.splits = self._by_split(found)

    @property
    def headings(self) -> list[str]:
        return list(dict.fromkeys(heading for table in self.tables for heading in table.headings))

    def role(self, role: str, bound: str | None) -> Column:
        """The column of paths, labels or masks. `bound` is `source.csv.ROLE_column`."""
        return Column({table: table.for_role(role, bound) for table in self.tables})

    def named(self, *headings: str) -> Column:
        """The column under the first of these headings that any table has. It is false if there is none."""
        found = [Column({table: table.named(heading) for table in self.tables}) for heading in headings]
        return next(filter(None, found), found[0])

    def required(self, heading: str, setting: str) -> Column:
        """The column that a setting asks for. At least one table must have it."""
        column = self.named(heading)
        if not column:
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
        return np.concatenate([part.rows + starts[part.table] for part in self.splits[split]], dtype=np.int32)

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
        unused = self.unused_headings(used)
        if unused:
            remedy = "For one as a field, add its heading to EXTRA_FIELDS."
            notices.unused(self.location, f"These columns are not read: {listed(unused)}.", remedy)
        unlisted = self._unlisted(files) if self.is_folder or notices.is_unused_shown() else None
        if unlisted:
            text = f"No row lists {len(unlisted):,} of the images, such as {min(unlisted)}, so they are left out."
            if self.is_folder:
                notices.warn("unlisted_images", self.location, text, "Add rows for them, or move them away.")
            else:
                notices.unused(self.location, text)

    def check_images_are_in_one_split(self) -> None:
        """For rows that are objects: raises if those of one image have different splits in their cells."""
        if not self._split_cells:
            return
        cells, image_of_row = self.images.distinct()
        count = sum(np.bincount(image_of_row[self.rows(split)], minlength=len(cells)) > 0 for split in self.splits)
        if np.max(count) > 1:
            row = int(np.argmax(image_of_row == np.argmax(count)))
            raise DataError(
                f"{self.images.where(row)}: the rows of {cells[image_of_row[row]]!r} are in several splits, which "
                f"would each get some of its objects. Give them all one '{self._split_cells.heading}'."
            )

    def _of_each_split(self, path_column: str | None, encoding: str) -> dict[str, Table]:
        if self.is_folder or "{split}" not in self.location:
            return {}
        files = listing.files_by_split(self.location)
        files = {split: file for split, file in files.items() if os.path.basename(file) not in _NO_SPLITS}
        if not files:
            raise DataError(f"No file matches '{self.location}'. Check the path.")
        return {split: table_files.read(file, path_column, encoding) for split, file in files.items()}

    def _parts(self, path_column: str | None) -> list[Part]:
        """The rows of all tables, by their cells of splits or else by their folders."""
        by_cells = {table: column for table, column in self._split_cells.indices.items() if column is not None}
        found = [part for table, column in by_cells.items() for part in _parts_by_cells(table, column)]
        others = [table for table in self.tables if table not in by_cells]
        if not self.is_folder or not others:
            return found or [parts.whole(self.tables[0], "train")]
        found += metadata.parts_by_folder(self.images, others, self.template)
        if self.template == "{path}":
            self.undescribed = metadata.undescribed_splits(self.location, self._found, found, self.images.heading)
            self.tables += [part.table for part in self.undescribed]
            self.images = self.role("path", path_column)
        return found + self.undescribed

    def _by_split(self, found: Sequence[Part]) -> dict[str, list[Part]]:
        names = splits.spelt(
            {part.split for part in found}, splits.IN_CELLS if self._split_cells else splits.AS_WRITTEN
        )
        by_split = collections.defaultdict(list)
        for part in found:
            by_split[names[part.split]].append(part)
        for name, own in by_split.items():
            spellings = sorted({part.split for part in own})
            if len(spellings) > 1:
                text = f"The rows of {spellings} are read as the one split '{name}'."
                notices.warn("merged_splits", self.location, text, "Spell them alike or, if they are two, rename one.")
        return dict(sorted(by_split.items()))

    def _check_one_split(self, found: Sequence[Part], *, is_named: bool) -> None:
        """Raises if the rows of one split have the names of several: as their images' folders, or in some column."""
        file, split = found[0].table.file, found[0].split
        as_one = "If all are one split, bind source.csv.split_column = ''."
        chunks = (chunk for part in found for chunk in paths.paths_in(part, self.images, self.template))
        folders = {path.rpartition("/")[0] for chunk in chunks for path in chunk}
        apart = f"Give each split a table of its own. {as_one}" if is_named else ""
        remedy = apart or f"Add a column 'split', or give the folder that holds the splits' folders as data. {as_one}"
        accounting.check_folders(file, split, folders, remedy)
        for table in self.tables:
            for column, heading in enumerate(table.headings):
                remedy = apart or f"If those are splits, bind source.csv.split_column = {heading!r}. {as_one}"
                accounting.check_one_split(file, split, _split_names_in(table, column), remedy)

    def _unlisted(self, files: Sequence[Column]) -> set[str]:
        """The images that no row lists: in a folder, all such, and else those beside one that is listed."""
        named = set[str]()
        for split, own in self.splits.items():
            for part, column in itertools.product(own, filter(None, (self.images, *files))):
                for chunk in paths.paths_in(part, column, self.template):
                    named.update(paths.from_folder(storage.join(self.root(split), ""), chunk))
        found = [storage.join(self.location, path) for path in self._found]
        if not self.is_folder:
            folders = set(map(posixpath.dirname, named))
            found = [
                storage.join(folder, name) for folder in folders for name in listing.contents_if_any(folder).images
            ]
        named = set(map(_normalized, named))
        return {path for path in found if _normalized(path) not in named and storage.IMAGE_NAME.fullmatch(path)}


def _normalized(path: str) -> str:
    return posixpath.normpath(nfc(path))


def _parts_by_cells(table: Table, column: int) -> list[Part]:
    cells, cell_of_row = table.distinct(column)
    found = parts.by_name(table, [as_text(cell).lower() for cell in cells], cell_of_row)
    for part in found:
        if not part.split or part.split == "na" or MISSING_VALUE.fullmatch(part.split):
            value = repr(part.split) if part.split else "nothing"
            heading = table.headings[column]
            raise DataError(f"{table.where(part.rows[0])} has {value} under '{heading}'. Name its split, or drop it.")
    return found


def _split_names_in(table: Table, column: int) -> set[str]:
    """A column's distinct cells, if all of them are names of splits."""
    names = set[str]()
    for cells in table.texts(column):
        names |= {cell.lower() for cell in set(cells)}
        if not names <= splits.SPLIT_NAMES:
            return set()
    return names
