"""Reads `source.folder.list_file`: text files that name the images of each split, one a line."""

import collections
import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources import filesystem
from ginfeed.registry.sources.files import annotation_text, listing
from ginfeed.registry.sources.files.folders.patterns import Matches

MAX_LIST_BYTES = 2**28

# Beside train.txt, VOC has cat_train.txt and the like. They flag each image as with the class, without, or difficult.
_FLAGGED_LINE = re.compile(rb"\S+ +(-1|0|1)\s*")
_SEPARATOR = re.compile(r"[\s,;]+")


def list_files(root: str, list_file: str) -> dict[str, str]:
    """Each split's list. Without `{split}` in the path, the one list is that of `train`."""
    path = os.path.expanduser(list_file)
    path = path if filesystem.is_absolute(path) else filesystem.join(root, path)
    before, has_split, _ = path.partition("{split}")
    files = {}
    if listing.size_or_missing(os.path.dirname(before) if has_split else path) >= 0:
        files = listing.files_by_split(path) if has_split else {"train": path}
    if not files:
        raise DataError(f"No file fits {path}. Mend source.folder.list_file, which starts from the data's folder.")
    return {name: file for name, file in files.items() if not _is_of_class(name, files)}


def _is_of_class(name: str, files: Mapping[str, str]) -> bool:
    of_class, _, split = name.rpartition("_")
    if not of_class or split not in files:
        return False
    with filesystem.open_file(files[name]) as stream:
        return bool(_FLAGGED_LINE.fullmatch(stream.read(1000).partition(b"\n")[0]))


def names_any(file: str, images: Sequence[Matches]) -> bool:
    """Whether a text file is a list with some of these images."""
    try:
        return bool(ImageNames(images).read(file).images)
    except DataError:
        return False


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


class ImageNames:
    """Some images, by what a list may call them: their `{name}`, or their path or its end, with any extension."""

    def __init__(self, images: Sequence[Matches]) -> None:
        self._images = images
        self._by_name = collections.defaultdict[str, list[str]](list)
        self._by_stem = collections.defaultdict[str, list[str]](list)
        for each in images:
            has_name = "name" in each.values or "name" in each.name_regex.groupindex
            for path, name in zip(each.paths(), each.column("name") if has_name else (), strict=False):
                self._by_name[name].append(path)
            for name in each.names():
                self._by_stem[_without_extension(name)].append(each.folder + name)

    def read(self, file: str) -> SplitList:
        """Reads a list. Further columns, blank lines and `#` comments are passed over."""
        result, listed = SplitList(file=file, images=[], unknown={}, repeated=[], with_columns=[]), set[str]()
        for number, line in enumerate(annotation_text.read_lines(file, MAX_LIST_BYTES), 1):
            if not (paths := self._named(line.strip('"'))):
                first, *rest = _SEPARATOR.split(line, 1)
                if line.startswith("#") or not (first or any(rest)):
                    continue
                if (paths := self._named(first.strip('"'))) and any(rest):
                    result.with_columns.append(number)
            if not paths:
                result.unknown[number] = line
            elif listed.issuperset(paths):
                result.repeated.append(number)
            listed.update(paths)
        kept = ((each, [name for name in each.names() if each.folder + name in listed]) for each in self._images)
        return result._replace(images=[each.only(names) for each, names in kept if names])

    def _named(self, text: str) -> list[str]:
        if (text := listing.nfc(text)) in self._by_name:
            return self._by_name[text]
        if len(text.split()) > 1 and filesystem.IMAGE_NAME.fullmatch(text.split()[0]):
            return []  # two paths, whose end would be taken for one
        text = "/" + text.replace("\\", "/").removeprefix("./")
        paths = self._by_stem.get(_without_extension(text.rpartition("/")[2]), [])
        # A line may give the end of a path, or a whole path from the machine where the list was made.
        for form in (listing.nfc, _without_extension):
            if found := [p for p in paths if form(f"/{p}").endswith(form(text)) or form(text).endswith(form(f"/{p}"))]:
                return found
        return []


def _without_extension(name: str) -> str:
    return listing.nfc(name.rpartition(".")[0] if filesystem.IMAGE_NAME.fullmatch(name) else name)
