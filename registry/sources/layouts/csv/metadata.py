"""Hugging Face's ImageFolder layout: `metadata.csv`, `.jsonl` or `.parquet`, at the top or in split folders."""

import itertools
import posixpath
from collections.abc import Iterable, Iterator, Sequence

from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources import listing, storage
from ginfeed.registry.sources.formats import table_files
from ginfeed.registry.sources.formats.table import Column, Table, as_text, numbered
from ginfeed.registry.sources.layouts.csv import parts
from ginfeed.registry.sources.layouts.csv.parts import Part
from ginfeed.registry.sources.layouts.csv.paths import paths_in
from ginfeed.registry.sources.rules.splits import are_split_folders, is_split_name

NAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_DATA = "data/"  # where a repository on the Hub often has its splits
_MOST_FOLDERS_PROBED = 16  # more than that are classes, and not splits


def is_described(root: str) -> bool:
    """Whether a folder has a metadata file that says more of its images than `folder:` reads from their paths."""
    if not storage.is_folder(root):
        return False
    try:
        subfolders = (f"{top}{name}/" for top in ("", _DATA) for name in _few_subfolders(storage.join(root, top)))
        for folder in itertools.chain([""], subfolders):
            for name in NAMES:
                file = storage.join(root, folder + name)
                if storage.exists(file):
                    return _says_more(root, table_files.read(file, None, "utf-8", folder))
    except DataError:
        pass  # it may be any table, and `folder:` accounts for it
    return False


def read(root: str, path_column: str | None, encoding: str) -> tuple[list[Table], list[str]]:
    """The table of each metadata file under `root`, and the paths of all images there."""
    tables, images = [], []
    for folder, found in listing.walk(root):
        images += [folder + name for name in found.images]
        files = [storage.join(root, folder + name) for name in NAMES if name in found.others]
        if len(files) > 1:
            raise DataError(f"{files[0]} and {files[1]} are about the same images. Keep one of them.")
        tables += [table_files.read(file, path_column, encoding, folder) for file in files]
    if not tables:
        raise DataError(
            f"There is no {' or '.join(NAMES)} under {root}. Name the table itself, as in 'csv:{root}/labels.csv', or "
            f"a table for each split, as in 'csv:{root}/{{split}}.csv'."
        )
    return tables, images


def parts_by_folder(images: Column, tables: Sequence[Table], template: str) -> list[Part]:
    """The rows of these tables, grouped by the split folder that holds their image. Without such, all are `train`."""
    wholes, found = [parts.whole(table, "train") for table in tables], []
    above = _above_splits([table.folder or "" for table in tables])
    for whole in wholes:
        paths = itertools.chain(*paths_in(whole, images, template))
        tops = _top_folders(path.removeprefix(above) for path in paths)
        found += parts.by_name(whole.table, *numbered(tops))
    if not are_split_folders({part.split for part in found}):
        return wholes
    for part in found:
        if not part.split:
            raise DataError(
                f"{part.table.where(part.rows[0])}: this image is in no split's folder, though others are. Move it "
                "into one, or give the table a column 'split'."
            )
    return found


def _above_splits(folders: Sequence[str]) -> str:
    """`images/` for `images/train/` and `images/test/`, and '' unless they are splits side by side."""
    parents, _, names = zip(*(folder.rstrip("/").rpartition("/") for folder in folders), strict=True)
    are_splits = len(names) > 1 and len(set(parents)) == 1 and all(map(is_split_name, names))
    return f"{parents[0]}/" if are_splits and parents[0] else ""


def undescribed_splits(root: str, images: Sequence[str], described: Sequence[Part], heading: str) -> list[Part]:
    """A table of paths for each split folder that no metadata is about, such as a test set whose labels are secret."""
    listed = {part.split for part in described}
    above = _above_splits(sorted({part.table.folder or "" for part in described}))
    by_top: dict[str, list[str]] = {}
    for path, top in zip(images, _top_folders(path.removeprefix(above) for path in images), strict=True):
        by_top.setdefault(top, []).append(path)
    if not listed <= by_top.keys():
        return []
    found = []
    for name, paths in by_top.items():
        if name not in listed and are_split_folders([name]):
            table = Table(storage.join(root, above + name), [heading], folder="")
            table.append(range(1, len(paths) + 1), [paths])
            found.append(parts.whole(table, name))
            notices.understood(table.file, "No metadata lists these images, so they are a split with no labels.")
    return found


def check_has_no_class_folders(part: Part) -> None:
    """Raises if an undescribed split has its labels in the names of folders."""
    folders = {posixpath.dirname(path) for chunk in part.table.texts(0) for path in chunk}
    if len(folders) > 1:
        raise DataError(
            f"{part.table.file} has no metadata, so its images would have no labels, though they lie in folders such "
            f"as {min(folders)}. Add a metadata file, with an empty label if there is none."
        )


def _says_more(root: str, table: Table) -> bool:
    """Whether a table is about the images, and reading it loses no labels or masks that their folders give."""
    images = Column({table: table.for_role("path", None)})
    paths = list(itertools.chain(*paths_in(parts.whole(table, ""), images)))
    if not listing.holds_any(root, paths):
        return False
    before, is_paired, _ = f"/{paths[0]}".partition("/images/")
    if is_paired and storage.is_folder(f"{root}{before}/masks"):
        return table.for_role("mask", None) is not None
    classes = list(_class_folders(paths))
    has_class_folders = not set(classes) <= {"", "images"}
    return not has_class_folders or table.named("objects") is not None or _labels_beat_folders(table, classes)


def _labels_beat_folders(table: Table, classes: Sequence[str]) -> bool:
    """Whether to take a table's labels, where the folders give classes too. Logs it if they differ."""
    labels = Column({table: table.for_role("label", None)})
    if not labels:
        return False
    pairs = set(zip(classes, map(as_text, labels.cells()), strict=True))
    if all(folder.casefold() == label.casefold() for folder, label in pairs):
        return False
    if all(map(str.isdecimal, classes)):  # such folders only spread the files out
        return True
    is_one_to_one = len(pairs) == len(set(classes)) == len({label for _, label in pairs})
    if labels.heading.lower() != "label" or (is_one_to_one and all(label.isdecimal() for _, label in pairs)):
        return False  # Hugging Face knows no other heading, and numbers add nothing to the folders' names
    notices.understood(
        table.file, f"The labels come from here, and not from the names of folders such as '{classes[0]}'."
    )
    return True


def _class_folders(paths: Sequence[str]) -> Iterator[str]:
    """For each path, the folder that `folder:` would take for its class, or ''."""
    depth = 1 if are_split_folders(set(_top_folders(paths))) else 0
    for path in paths:
        folders = path.removeprefix(_DATA).split("/")[:-1]
        yield folders[depth] if depth < len(folders) else ""


def _top_folders(paths: Iterable[str]) -> Iterator[str]:
    return (top if slash else "" for top, slash, _ in (path.removeprefix(_DATA).partition("/") for path in paths))


def _few_subfolders(folder: str) -> list[str]:
    names = listing.contents_if_any(folder).folders
    return sorted(names, key=lambda name: name != "train") if len(names) <= _MOST_FOLDERS_PROBED else []
