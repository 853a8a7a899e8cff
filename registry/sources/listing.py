"""Lists the image files under a folder, and skips what operating systems and tools leave among them."""

import collections
import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from ginfeed.registry.core.errors import DataError, MachineError
from ginfeed.registry.core.text import nfc
from ginfeed.registry.sources import storage
from ginfeed.registry.sources.storage import IMAGE_NAME, VIDEO_NAME

FILES_PROBED = 20  # to tell whether images lie in a folder

_SYSTEM_FILES = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "#recycle", "system volume information"}
_SYSTEM_FILES |= {"lost+found", "thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r"}
_DOCUMENT_NAMES = ("readme", "license")  # as files; a folder of such a name can be a class
# Any other file is an example, so that an image in a format that we cannot read is refused and not missed.
_NON_IMAGE_EXTENSIONS = frozenset(
    "7z aae avi bak cache csv data db docx gin gz htm html ini ipynb json jsonl labels lnk log m4v mat md mkv mov mp4 "
    "caption names npy npz parquet pkl pt py rar sh tar tfrecord tfrecords tgz tmp tsv txt url xlsx xml xmp yaml "
    "yml zip".split()
)
_ARRAY_NAME = re.compile(r".*\.npy", re.I | re.S)
_OTHER_EXAMPLE = re.compile(f"{_ARRAY_NAME.pattern}|{VIDEO_NAME.pattern}", re.I | re.S)
_MOST_NAMED = 8


class Contents(NamedTuple):
    """The names in a folder, without hidden and system files."""

    folders: list[str]  # sorted
    images: list[str]
    others: list[str]  # files that are known not to be images


Enters = Callable[[str], bool]  # whether to list a folder, and so all below it
Walk = Iterable[tuple[str, Contents]]  # folders, as paths from the root with a final slash, and their contents


def contents(folder: str) -> Contents:
    """Sorts the names in a folder into subfolders, images and other files."""
    folders, images, others = [], [], []
    for name, is_folder in storage.scan(folder):
        lowercase = name.lower()
        if name[0] == "." or lowercase in _SYSTEM_FILES or name.endswith(":Zone.Identifier"):
            continue
        _, dot, extension = lowercase.rpartition(".")
        if is_folder:
            folders.append(name)
        elif lowercase in _DOCUMENT_NAMES:
            continue
        elif not dot or extension not in _NON_IMAGE_EXTENSIONS:
            images.append(name)
        else:
            others.append(name)
    return Contents(sorted(folders), images, others)


def contents_if_any(folder: str) -> Contents:
    """`contents` of a folder that need not exist, nor be ours to list."""
    try:
        return contents(folder)
    except MachineError:
        raise
    except DataError:
        return Contents([], [], [])


def files_ending_in(folder: str, extensions: str | tuple[str, ...]) -> list[str]:
    """The sorted names of a folder's files with these lowercase extensions, in any case."""
    return sorted(name for name in contents_if_any(folder).others if name.lower().endswith(extensions))


def walk(root: str, start: str = "", enters: Enters = lambda _: True) -> Iterator[tuple[str, Contents]]:
    """Each folder from `start` down, depth first.

    If `root` holds no pictures, its videos or its .npy files, whichever are more, stand among the images.
    Beside photos, such files are more likely features or recordings.
    """
    is_example = functools.cache(lambda: _other_examples(root))
    for folder, found in _walk(root, start, enters):
        is_above_examples = not folder and found.folders
        candidates = [] if is_above_examples else list(filter(_OTHER_EXAMPLE.fullmatch, found.others))
        examples = set(filter(is_example(), candidates)) if candidates else ()
        if examples:
            images = found.images + [name for name in candidates if name in examples]
            found = found._replace(images=images, others=[name for name in found.others if name not in examples])
        yield folder, found


def holds_image(root: str, start: str = "", *, by_extension: bool = True) -> bool:
    """Whether there is an image under `start`. Without `by_extension`, any file counts that would be an example."""
    names = (name for _, found in walk(root, start) for name in found.images)
    return any(not by_extension or IMAGE_NAME.fullmatch(name) or _OTHER_EXAMPLE.fullmatch(name) for name in names)


def holds_any(folder: str, paths: Sequence[str]) -> bool:
    """Whether any of the first paths leads to a file, from a folder or from ''."""
    prefix = storage.join(folder, "") if folder else ""
    return any(storage.exists(prefix + paths[index]) for index in range(min(len(paths), FILES_PROBED)))


def endings(paths: Sequence[str]) -> Iterator[Sequence[str]]:
    """The paths, and then their ends with ever fewer folders, for as long as those tell the files apart."""
    yield paths
    count = len(set(paths))
    for kept in range(max(path.count("/") for path in paths), 0, -1):
        ends = ["/".join(path.split("/")[-kept:]) for path in paths]
        if len(set(ends)) < count:
            return
        yield ends


def files_by_split(pattern: str) -> dict[str, str]:
    """The file of each split, for a path that holds `{split}`."""
    before, _, after = pattern.partition("{split}")
    folder, _, prefix = before.rpartition("/")
    regex = re.compile(f"(?![.~]){re.escape(prefix)}([^.].*){re.escape(after.partition('/')[0])}")
    matches = [regex.fullmatch(name) for name, _ in storage.scan(folder or "/")]
    files = {match[1]: pattern.replace("{split}", match[1]) for match in matches if match}
    return {split: file for split, file in sorted(files.items()) if storage.exists(file)}


def files_among(root: str, paths: Iterable[str], most_folders: int = 20, *, with_images: bool = False) -> Iterator[str]:
    """These paths, with the files in place of each folder, which may be a huge one of logs."""
    for path in paths:
        if not path.endswith("/"):
            yield path
            continue
        with contextlib.suppress(DataError):  # what is not read need not be readable
            for _, (folder, inside) in zip(range(most_folders), walk(root, path), strict=False):
                yield from (folder + name for name in inside.others + (inside.images if with_images else []))


def stem(path: str) -> str:
    """A file's name without its folders and its extension."""
    name = path.rpartition("/")[2]
    return nfc(name.rpartition(".")[0] or name)


def summary(paths: Iterable[str]) -> str:
    """Many paths in a few words: some folders, the first files with each extension, and how many more there are."""
    by_kind = collections.defaultdict(list)
    for path in sorted(paths):
        kind = "folders" if path.endswith("/") else os.path.splitext(path)[1].lower() or "files"
        by_kind[kind].append(path)
    parts, kinds = [], sorted(by_kind)
    for kind in kinds[: 2 * _MOST_NAMED]:
        shown = by_kind[kind][: _MOST_NAMED if kind == "folders" else 2]
        more = len(by_kind[kind]) - len(shown)
        parts.append(", ".join(shown) + (f" and {more:,} more {kind}" if more else ""))
    others = sum(len(by_kind[kind]) for kind in kinds[2 * _MOST_NAMED :])
    return ", ".join(parts) + (f", and {others:,} others" if others else "")


def _other_examples(root: str) -> Callable[[str], object]:
    """The test of which files are examples, among those that are no pictures."""
    arrays = videos = 0
    for folder, found in _walk(root, "", lambda _: True):
        if any(map(IMAGE_NAME.fullmatch, found.images)):
            return lambda name: False
        if folder or not found.folders:
            arrays += sum(map(bool, map(_ARRAY_NAME.fullmatch, found.others)))
            videos += sum(map(bool, map(VIDEO_NAME.fullmatch, found.images + found.others)))
    return VIDEO_NAME.fullmatch if videos >= arrays else _ARRAY_NAME.fullmatch


def _walk(root: str, start: str, enters: Enters) -> Iterator[tuple[str, Contents]]:
    pending = [(start, {os.path.realpath(root)} if start else set[str]())]
    while pending:
        folder, ancestors = pending.pop()
        if not enters(folder):
            continue
        path = storage.join(root, folder)
        real = os.path.realpath(path)
        if real in ancestors:
            continue  # a link back to a folder that is being listed
        found, inner_ancestors = contents(path), ancestors | {real}
        pending += [(f"{folder}{name}/", inner_ancestors) for name in reversed(found.folders)]
        yield folder, found
