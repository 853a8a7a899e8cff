"""Reads `source.folder.list_file`: text files that name the images of each split, one a line."""

import collections
import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.text import nfc
from ginfeed.registry.sources import listing, storage
from ginfeed.registry.sources.rules.image_names import ImageNames
from ginfeed.registry.sources.rules.patterns import Matches, among, paths_of

MAX_LIST_BYTES = 2**28

# Beside train.txt, VOC has cat_train.txt and the like. They flag each image as with the class, without, or difficult.
_FLAGGED_LINE = re.compile(rb"\S+ +(-1|0|1)\s*")
_SEPARATOR = re.compile(r"[\s,;]+")


def list_files(root: str, list_file: str) -> dict[str, str]:
    """Each split's list. Without `{split}` in the path, the one list is that of `train`."""
    path = os.path.expanduser(list_file)
    path = path if storage.is_absolute(path) else storage.join(root, path)
    before, has_split, _ = path.partition("{split}")
    files = {}
    if storage.exists(os.path.dirname(before) if has_split else path):
        files = listing.files_by_split(path) if has_split else {"train": path}
    if not files:
        raise DataError(f"No file fits {path}. Mend source.folder.list_file, which starts from the data's folder.")
    return {name: file for name, file in files.items() if not _is_of_class(name, files)}


def _is_of_class(name: str, files: Mapping[str, str]) -> bool:
    of_class, _, split = name.rpartition("_")
    if not of_class or split not in files:
        return False
    return bool(_FLAGGED_LINE.fullmatch(storage.read_start(files[name], 1000).partition(b"\n")[0]))


class SplitList(NamedTuple):
    """One list: the images that it names, and the numbers of the lines that need a word."""

    file: str
    images: list[Matches]
    unknown: dict[int, str]
    repeated: list[int]
    with_columns: list[int]

    def check(self, pattern: str) -> None:
        """Raises if a line names no image, and reports what was passed over."""
        if self.unknown:
            raise DataError(
                f"{self.file}, line {min(self.unknown)}: no image that fits '{pattern}' is called "
                f"{self.unknown[min(self.unknown)][:200]!r} (lines like this: {len(self.unknown):,}). Add the image or "
                "mend the pattern. If the line is a title or a header, remove it or start it with #."
            )
        if self.repeated:
            text = f"Line {self.repeated[0]} repeats a name ({len(self.repeated):,} lines do). Each image counts once."
            notices.warn("repeated_names", self.file, text, "Remove the repeats.")
        if self.with_columns:
            text = f"Only the first column is read, though line {self.with_columns[0]} has more."
            notices.unused(self.file, text, "For labels in a table, use csv:.")


class ListedImages:
    """Some images, by what a list may call them: their `{name}`, or their path."""

    def __init__(self, images: Sequence[Matches]) -> None:
        self._images, self._by_path = images, ImageNames(paths_of(images))
        self._by_name = collections.defaultdict[str, list[str]](list)
        for each in images:
            if each.has("name"):
                for path, name in zip(each.paths(), each.column("name"), strict=True):
                    self._by_name[name].append(path)

    def read(self, file: str) -> SplitList:
        """Reads a list. Further columns, blank lines and `#` comments are passed over."""
        result, listed = SplitList(file=file, images=[], unknown={}, repeated=[], with_columns=[]), set[str]()
        for number, line in enumerate(storage.read_lines(file, MAX_LIST_BYTES), 1):
            paths = self._named(line)
            if not paths:
                first, *rest = _SEPARATOR.split(line, 1)
                if line.startswith("#") or not (first or any(rest)):
                    continue
                paths = self._named(first)
                if paths and any(rest):
                    result.with_columns.append(number)
            if not paths:
                result.unknown[number] = line
            elif listed.issuperset(paths):
                result.repeated.append(number)
            listed.update(paths)
        result.images.extend(among(self._images, listed))
        return result

    def _named(self, text: str) -> list[str]:
        text = nfc(text.strip('"'))
        if text in self._by_name:
            return self._by_name[text]
        if len(text.split()) > 1 and storage.IMAGE_NAME.fullmatch(text.split()[0]):
            return []  # two paths, whose end would be taken for one
        return self._by_path.named(text)
