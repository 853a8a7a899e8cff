"""Lists the image files under a folder, and skips what operating systems and tools leave among them."""

import functools
import hashlib
import os
import re
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources import filesystem
from ginfeed.registry.sources.filesystem import IMAGE_NAME, MAX_RECORD_BYTES, join
from ginfeed.registry.sources.object_stores import StoreError

FS_ENCODING = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()  # os.fsencode's, without its cost a call

_SYSTEM_FILES = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "#recycle", "system volume information"}
_SYSTEM_FILES |= {"lost+found", "thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r"}
_DOCUMENT_NAMES = ("readme", "license")  # as files; a folder of such a name can be a class
# Any other file is an example, so that an image in a format that we cannot read is refused and not missed.
_NON_IMAGE_EXTENSIONS = frozenset(
    "7z aae avi bak cache csv data db docx gin gz htm html ini ipynb json jsonl labels lnk log m4v mat md mkv mov mp4 "
    "names npy npz parquet pkl pt py rar sh tar tfrecord tfrecords tgz tmp tsv txt url xlsx xml xmp yaml "
    "yml zip".split()
)
_UNMEASURED_EXTENSIONS = (".jpg", ".jpeg", ".png", ".webp")


class Contents(NamedTuple):
    """The names in a folder, without hidden and system files."""

    folders: list[str]  # sorted
    images: list[str]
    others: list[str]  # files that are known not to be images


def contents(folder: str) -> Contents:
    """Sorts the names in a folder into subfolders, images and other files."""
    folders, images, others = [], [], []
    for name, is_folder in scan(folder):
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


def entries(folder: str) -> tuple[list[str], list[str]]:
    """A folder's subfolders, sorted, and its images, by name."""
    return contents(folder)[:2]


def holds_image(root: str, start: str, *, by_extension: bool) -> bool:
    """Whether there is an image under `start`. Without `by_extension`, any file counts that would be an example."""
    names = (name for _, found in walk(root, start) for name in found.images)
    return any(not by_extension or IMAGE_NAME.fullmatch(name) or _is_npy(name) for name in names)


def contents_once() -> Callable[[str], Contents]:
    """A form of `contents` that lists a folder only the first time, and then gives the same again."""
    # Joined names take a quarter of a list's memory.
    joined = functools.cache(lambda folder: ["/".join(names) for names in contents(folder)])
    return lambda folder: Contents(*(text.split("/") if text else [] for text in joined(folder)))


def walk(
    root: str,
    start: str,
    enters: Callable[[str], bool] = lambda _: True,
    contents: Callable[[str], Contents] = contents,
) -> Iterator[tuple[str, Contents]]:
    """Each folder from `start` down, depth first, as a path from `root` with a final slash, and its contents.

    `enters` is asked just before a folder would be listed. If it says no, all below that folder is skipped too.
    .npy files are images if `root` holds no others. Beside photos, they are more likely features or statistics.
    """
    for folder, found in _walk(root, start, enters, contents):
        is_above_examples = not folder and found.folders
        if not is_above_examples and any(map(_is_npy, found.others)) and not _holds_other_than_npy(root):
            arrays, others = list(filter(_is_npy, found.others)), [x for x in found.others if not _is_npy(x)]
            found = found._replace(images=found.images + arrays, others=others)
        yield folder, found


def _is_npy(name: str) -> bool:
    return name.lower().endswith(".npy")


@functools.lru_cache(maxsize=16)  # each class asks
def _holds_other_than_npy(root: str) -> bool:
    folders = _walk(root, "", lambda _: True, contents)
    return any(IMAGE_NAME.fullmatch(name) for _, found in folders for name in found.images)


def _walk(
    root: str, start: str, enters: Callable[[str], bool], contents: Callable[[str], Contents]
) -> Iterator[tuple[str, Contents]]:
    ancestors = {os.path.realpath(root)} if start else set()
    pending = [(start, ancestors)]
    while pending:
        folder, ancestors = pending.pop()
        if not enters(folder):
            continue
        if (real := os.path.realpath(path := join(root, folder))) in ancestors:
            continue  # a link back to a folder that is being listed
        found, inner_ancestors = contents(path), ancestors | {real}
        pending += [(f"{folder}{name}/", inner_ancestors) for name in reversed(found.folders)]
        yield folder, found


def files_by_split(pattern: str) -> dict[str, str]:
    """The file of each split, for a path that holds `{split}`."""
    before, _, after = pattern.partition("{split}")
    folder, _, prefix = before.rpartition("/")
    name_regex = re.compile(f"(?![.~]){re.escape(prefix)}([^.].*){re.escape(after.partition('/')[0])}")
    splits = sorted(match[1] for name, _ in scan(folder or "/") if (match := name_regex.fullmatch(name)))
    return {split: file for split in splits if size_or_missing(file := pattern.replace("{split}", split)) >= 0}


def nfc(name: str) -> str:
    """A name in Unicode's NFC form. macOS may store an accent apart from its letter, and a copy elsewhere may not."""
    return name if name.isascii() else unicodedata.normalize("NFC", name)


def path_hash(relative: str) -> bytes:
    """The 8-byte hash of a relative path, by which files are ordered. Stored runs depend on it, so it never changes."""
    return hashlib.sha256(nfc(relative).encode(*FS_ENCODING)).digest()[:8]


def path_hashes(paths: Sequence[str]) -> bytes:
    """The `path_hash` of each of one or more paths, joined. It saves two calls for each."""
    encoded, sha256 = nfc("\0".join(paths)).encode(*FS_ENCODING).split(b"\0"), hashlib.sha256
    return b"".join([sha256(path).digest()[:8] for path in encoded])


def size_or_missing(path: str) -> int:
    """A file's size in bytes, or -1 if it is gone. That is reported when the file is read."""
    try:
        return filesystem.file_size(path) if filesystem.is_remote(path) else os.stat(path).st_size
    except StoreError:
        raise
    except (OSError, DataError):
        return -1


def check_sizes(prefix: str, names: Iterable[str]) -> None:
    """Raises a `DataError` for a local file past `MAX_RECORD_BYTES`, since a file is read whole.

    Common photo formats are skipped: asking the size of every photo would double the time to list them.
    """
    for path in (prefix + name for name in names if not name.lower().endswith(_UNMEASURED_EXTENSIONS)):
        if not filesystem.is_remote(path) and (size := size_or_missing(path)) > MAX_RECORD_BYTES:
            raise DataError(f"{path} has {size:,} bytes, and the limit is {MAX_RECORD_BYTES:,}. Tile it, or move it.")


def scan(folder: str) -> list[tuple[str, bool]]:
    """Every name in a folder, and whether it is a folder."""
    with filesystem.listing(folder):
        if filesystem.is_remote(folder):
            names = filesystem.remote_names(folder)
            # Asking an object store about every image would take hours.
            is_folder = [
                n.endswith("/") or (not IMAGE_NAME.fullmatch(n) and filesystem.is_folder(join(folder, n)))
                for n in names
            ]
            return [(name.rstrip("/"), flag) for name, flag in zip(names, is_folder, strict=True)]
        # Unlike gfile, this tells folders from files without a call each, and takes any bytes as a name.
        with os.scandir(folder) as found:
            return [(e.name, os.path.isdir(e.path) if e.is_symlink() else e.is_dir()) for e in found]
