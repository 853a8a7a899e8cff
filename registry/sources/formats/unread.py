"""Looks into the tables and lists that a layout leaves unread, since they may hold its images' labels or splits."""

import collections
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import DataError, MachineError
from ginfeed.registry.sources import listing, storage
from ginfeed.registry.sources.formats import table_files
from ginfeed.registry.sources.formats.table import USUAL_HEADINGS, normalized
from ginfeed.registry.sources.rules import splits
from ginfeed.registry.sources.rules.image_names import ImageNames, stem_of

_TABLE = re.compile(r"(?!readme|licen[sc]e|requirements|.*submission).*\.(csv|tsv|jsonl|txt|parquet)", re.I)
_BOX_FILE = re.compile(r".*\.(xml|json)", re.I)
_QUOTED = re.compile(r'"[^"]*"')
_MOST_TABLES = 20  # more than this in a folder are one for each image, such as captions
_BYTES_READ = 2**22
_ROWS_READ = 2**15
_CAPTIONS = ("text", "caption", "prompt")
_LONGEST_LABEL = 3  # words


class _Table(NamedTuple):
    """The start of a file that names images."""

    path: str
    images: list[list[str]]  # for each row, those that it may mean
    others: dict[str, list[str]]  # the cells of its other columns, by heading or number


class Unread:
    """What is left over beside some images. `paths` start from `root`, and those of folders end in a slash."""

    def __init__(self, root: str, paths: Sequence[str], images: Callable[[], Iterable[str]]) -> None:
        self._root, self._images = root, images
        self._files = list(listing.files_among(root, paths))

    def check_splits(self, patterns: Mapping[str, str], otherwise: str) -> None:
        """For images that would all be in `train`: raises if a table puts some into another split."""
        for table in self._tables:
            start = f"{self._root}: all images would be in 'train', though {table.path}"
            folder, _, name = table.path.rpartition("/")
            if _is_held_out(name):
                before, after = splits.around_split_word(name) or ("", ".txt")
                lists = f"{folder}/{before}{{split}}{after}".removeprefix("/")
                remedy = (
                    f"To read the splits, bind:\n  source.folder.patterns = {dict(patterns)}\n"
                    f"  source.folder.list_file = {lists!r}"
                )
                has_labels = "{class}" not in patterns["image"] and len(table.others) == 1
                if has_labels or not name.lower().endswith(".txt"):
                    remedy = f"To read the splits, give 'csv:{storage.join(self._root, lists)}' as data."
                if "train" not in map(splits.usual_split_name, listing.files_by_split(storage.join(self._root, lists))):
                    remedy = f"List the others likewise, in {lists.replace('{split}', 'train')}. {remedy}"
                raise DataError(f"{start} lists some. {remedy}\n{otherwise}")
            for cells in table.others.values():
                if len(set(cells)) > 1 and all(map(splits.is_split_name, cells)):
                    raise DataError(f"{start} names their splits. {self._to_read(table)}\n{otherwise}")

    def check_labels(self, split: str, class_of: Mapping[str, str], otherwise: str) -> None:
        """Raises if a table has labels for images that have none, or other classes than `class_of` their folders."""
        has_labels = bool(class_of)
        for table in self._tables:
            for heading, cells in table.others.items():
                is_usual = normalized(heading) in USUAL_HEADINGS["label"]
                if has_labels and is_usual and _differ(class_of, table.images, cells):
                    problem = (
                        f"its labels would be the folders' names, though {table.path} has others under '{heading}'"
                    )
                elif not has_labels and _look_like_labels(heading, cells):
                    problem = f"the images of '{split}' would have no labels, though {table.path} may hold them"
                else:
                    continue
                raise DataError(f"{self._root}: {problem}. {self._to_read(table)}\n{otherwise}")
        box_files = [path for path in self._files if _BOX_FILE.fullmatch(path)]
        if box_files and not has_labels:
            text = f"The images of '{split}' have no labels, and these are not read: {listing.summary(box_files)}."
            notices.warn("unread_annotations", self._root, text, "If they hold boxes, load 'detection.gin'.")

    def _to_read(self, table: _Table) -> str:
        file = storage.join(self._root, table.path)
        folder, _, name = table.path.rpartition("/")
        if name.startswith("metadata."):
            return f"To read it, give 'csv:{self._root}' as data."
        if splits.is_split_name(folder):
            file = storage.join(self._root, f"{{split}}/{name}")
        if any(heading.isdecimal() for heading in table.others) and len(table.others) > 1:
            return "To read it, give it a header such as 'path,label', and name it in csv:."
        return f"To read it, give 'csv:{file}' as data."

    @functools.cached_property
    def _tables(self) -> list[_Table]:
        by_folder = collections.defaultdict(list)
        for path in self._files:
            folder, _, name = path.rpartition("/")
            if _TABLE.fullmatch(name):
                by_folder[folder].append(path)
        paths = sorted(path for each in by_folder.values() if len(each) <= _MOST_TABLES for path in each)
        rows = {path: _first_rows(storage.join(self._root, path)) for path in paths[:_MOST_TABLES]}
        stems = {stem_of(cell) for each in rows.values() for row in each for cell in row}
        images = self._images() if stems else ()
        names = ImageNames(path for path in images if listing.stem(path) in stems)
        found = (_naming_images(path, each, names) for path, each in rows.items())
        return [table for table in found if table]


def check_lists(root: str, images: Iterable[str], remedy: str) -> None:
    """For images that would all be in `train`: raises if a list such as `test.txt` in `root` names some of them."""
    names = [name + end for name in (*splits.VALIDATION_NAMES, "test") for end in (".txt", "_list.txt")]
    lists = [name for name in names if storage.exists(storage.join(root, name))]  # the folder may be too large to list
    tables = Unread(root, lists, lambda: images)._tables
    if tables:
        raise DataError(f"{root}: all images would be in 'train', though {tables[0].path} lists some. {remedy}")


def _is_held_out(name: str) -> bool:
    named = splits.named_in(name)
    return bool(named) and named.isdisjoint(["train", "trainval"])


def _differ(class_of: Mapping[str, str], images: Sequence[Sequence[str]], labels: Sequence[str]) -> bool:
    """Whether these labels group the images otherwise than their class folders do."""
    sure = [(paths[0], label) for paths, label in zip(images, labels, strict=True) if len(paths) == 1]
    pairs = {(class_of["".join(path.rpartition("/")[:2])], label) for path, label in sure}
    return len(pairs) > min(len({name for name, _ in pairs}), len({label for _, label in pairs}))


def _first_rows(file: str) -> list[list[str]]:
    """The cells at the start of a table or of any text. There are none if it cannot be read."""
    try:
        if not file.lower().endswith((".parquet", ".jsonl")):
            lines = storage.read_start(file, _BYTES_READ).decode("utf-8-sig", "replace").splitlines()
            return [_cells(line) for line in lines[:_ROWS_READ] if line.strip()]
        table = table_files.read(file, None, "utf-8")
    except MachineError:
        raise
    except DataError:
        return []
    by_column = [itertools.chain.from_iterable(table.texts(column)) for column in range(len(table.headings))]
    return [table.headings, *map(list, itertools.islice(zip(*by_column, strict=True), _ROWS_READ))]


def _cells(line: str) -> list[str]:
    cells = re.split(r"[,;|\t]", _QUOTED.sub(lambda found: re.sub(r"[,;|\t]", " ", found[0]), line))
    if len(cells) == 1 and not storage.IMAGE_NAME.fullmatch(line.strip()):
        cells = line.split()
    return [cell.strip(" \"'") for cell in cells]


def _naming_images(path: str, rows: Sequence[Sequence[str]], names: ImageNames) -> _Table | None:
    """The table, if one of its columns names another image in at least half of its rows."""
    by_column = [list(cells) for cells in itertools.zip_longest(*(row[:_MOST_TABLES] for row in rows), fillvalue="")]
    counts = [sum(bool(names.named(cell)) for cell in set(cells) if cell) for cells in by_column]
    best = max(counts, default=0)
    if not best or 2 * best < len(set(by_column[counts.index(best)])) - 1:
        return None
    folder = path.removesuffix(path.rpartition("/")[2])
    images = [names.named(folder + cell) or names.named(cell) for cell in by_column.pop(counts.index(best))]
    if all(cell.isdecimal() for row in rows for cell in row[:1]) and all(len(each) != 1 for each in images):
        return None  # numbers that happen to be the names of images in many folders
    headings = [str(number) if images[0] else cells[0] for number, cells in enumerate(by_column)]
    others = {
        heading: list(itertools.compress(cells, images)) for heading, cells in zip(headings, by_column, strict=True)
    }
    return _Table(path, list(filter(None, images)), others)


def _look_like_labels(heading: str, cells: Sequence[str]) -> bool:
    """Captions are longer, and a sample submission has one value throughout."""
    if normalized(heading) in USUAL_HEADINGS["label"]:
        return len(set(cells)) > 1 or len(cells) == 1
    return (
        normalized(heading) not in _CAPTIONS
        and len(set(cells)) > 1
        and all(len(cell.split()) <= _LONGEST_LABEL for cell in cells)
    )
