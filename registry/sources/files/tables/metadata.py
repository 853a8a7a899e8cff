"""Hugging Face's ImageFolder layout: `metadata.csv`, `.jsonl` or `.parquet`, at the top or in split folders."""

import itertools
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence

from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.similar_names import SPLIT_NAMES
from ginfeed.registry.sources import filesystem
from ginfeed.registry.sources.files import listing
from ginfeed.registry.sources.files.tables import objects, parsing, splits
from ginfeed.registry.sources.files.tables.paths import paths_in
from ginfeed.registry.sources.files.tables.splits import Part
from ginfeed.registry.sources.files.tables.table import Column, Table, as_text

NAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_DATA = "data/"  # where a repository on the Hub often has its splits
_MOST_FOLDERS_PROBED = 16  # more than that are classes, and not splits


def is_described(root: str) -> bool:
    """Whether a folder has a metadata file that says more of its images than `folder:` reads from their paths."""
    if not filesystem.is_folder(root):
        return False
    try:
        subfolders = (f"{top}{name}/" for top in ("", _DATA) for name in _few_subfolders(filesystem.join(root, top)))
        for folder in itertools.chain([""], subfolders):
            for name in NAMES:
                if listing.size_or_missing(file := filesystem.join(root, folder + name)) >= 0:
                    return _says_more(root, parsing.read(file, None, "utf-8", folder))
    except DataError:
        pass  # it may be any table, and `folder:` warns that it is unread
    return False


def read(root: str, path_column: str | None, encoding: str) -> tuple[list[Table], list[str]]:
    """The table of each metadata file under `root`, and the paths of all images there."""
    tables, images = [], []
    for folder, found in listing.walk(root, ""):
        images += [folder + name for name in found.images]
        if len(files := [filesystem.join(root, folder + name) for name in NAMES if name in found.others]) > 1:
            raise DataError(f"{files[0]} and {files[1]} are about the same images. Keep one of them.")
        tables += [parsing.read(file, path_column, encoding, folder) for file in files]
    if not tables:
        raise DataError(
            f"There is no {' or '.join(NAMES)} under {root}. Name the table itself, as in 'csv:{root}/labels.csv', or "
            f"a table for each split, as in 'csv:{root}/{{split}}.csv'."
        )
    return tables, images


def parts_by_folder(images: Column, tables: Sequence[Table], template: str) -> list[Part]:
    """The rows of these tables, grouped by the split folder that holds their image. Without such, all are `train`."""
    wholes = [splits.whole(table, "train") for table in tables]
    parts = [
        part
        for whole in wholes
        for part in splits.parts_by_name(whole.table, _top_folders(itertools.chain(*paths_in(whole, images, template))))
    ]
    if not _are_splits({part.split for part in parts}):
        return wholes
    for part in (part for part in parts if not part.split):
        raise DataError(
            f"{part.table.where(part.rows[0])}: this image is in no split's folder, though others are. Move it into "
            "one, or give the table a column 'split'."
        )
    return parts


def undescribed_splits(root: str, images: Sequence[str], parts: Sequence[Part], heading: str) -> list[Part]:
    """A table of paths for each split folder that no metadata is about, such as a test set whose labels are secret."""
    listed = {part.split for part in parts}
    by_top: dict[str, list[str]] = {}
    for path, top in zip(images, _top_folders(images), strict=True):
        by_top.setdefault(top, []).append(path)
    found = []
    for name in (name for name in by_top if name not in listed and listed <= by_top.keys() and _are_splits([name])):
        table = Table(filesystem.join(root, name), [heading], folder="")
        table.append(range(1, len(by_top[name]) + 1), [by_top[name]])
        found.append(splits.whole(table, name))
        text = "No metadata lists these images, so they are a split with no labels."
        if len({posixpath.dirname(path) for path in by_top[name]}) > 1:
            notices.warn("unlisted_images", table.file, text, "The folders' names are not read. Add a metadata file.")
        else:
            notices.understood(table.file, text)
    return found


def _says_more(root: str, table: Table) -> bool:
    """Whether a table is about the images, and reading it loses no labels or masks that their folders give."""
    images = Column({table: table.for_role("path", None)})
    paths = list(itertools.chain(*paths_in(splits.whole(table, ""), images, "{path}")))
    if all(listing.size_or_missing(filesystem.join(root, path)) < 0 for path in paths[:_MOST_FOLDERS_PROBED]):
        return False
    before, is_paired, _ = f"/{paths[0]}".partition("/images/")
    if is_paired and filesystem.is_folder(f"{root}{before}/masks"):
        return table.for_role("mask", None) is not None
    classes = list(_class_folders(paths))
    if set(classes) <= {"", "images"} or table.named(objects.HEADING) is not None:
        return True
    if not (labels := Column({table: table.for_role("label", None)})):
        return False
    pairs = set(zip(classes, map(as_text, labels.cells()), strict=True))
    if all(folder.casefold() == label.casefold() for folder, label in pairs):
        return False
    if all(map(str.isdecimal, classes)):
        return True
    is_one_to_one = len(pairs) == len(set(classes)) == len({label for _, label in pairs})
    if labels.heading.lower() != "label" or (is_one_to_one and all(label.isdecimal() for _, label in pairs)):
        return False  # Hugging Face knows no other heading, and numbers add nothing to the folders' names
    text = f"The labels come from here, and not from the names of folders such as '{classes[0]}'."
    notices.warn("guessed_layout", table.file, text, "Say which is meant, with csv: or folder: before the path.")
    return True


def _class_folders(paths: Sequence[str]) -> Iterator[str]:
    """For each path, the folder that `folder:` would take for its class, or ''."""
    depth = _are_splits(set(_top_folders(paths)))
    return ([*path.removeprefix(_DATA).split("/")[:-1], "", ""][depth] for path in paths)


def _top_folders(paths: Iterable[str]) -> Iterator[str]:
    return (top if slash else "" for top, slash, _ in (path.removeprefix(_DATA).partition("/") for path in paths))


def _are_splits(folders: Iterable[str]) -> bool:
    """Whether these folders are splits: one is named as such, or each has such a word, as `train2017` has."""
    words = {name.lower(): re.findall("[a-z]+", name.lower()) for name in folders}
    return bool(SPLIT_NAMES & words.keys()) or not any(map(SPLIT_NAMES.isdisjoint, words.values()))


def _few_subfolders(folder: str) -> list[str]:
    names = listing.entries(folder)[0] if filesystem.is_folder(folder) else []
    return sorted(names, key=lambda name: name != "train") if len(names) <= _MOST_FOLDERS_PROBED else []
