"""Lists, opens and measures files: on a local disk, in an object store, or behind another scheme of TensorFlow's."""

import contextlib
import fnmatch
import io
import os
import re
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import BinaryIO, cast

from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import MACHINE_ERRNOS, DataError, MachineError
from ginfeed.registry.sources import object_stores

MAX_RECORD_BYTES = 2**30  # for a record, a tar member or an image file, each of which is read whole
MAX_TEXT_BYTES = 2**24  # for one image's annotations

IMAGE_EXTENSIONS = tuple("jpg jpeg png webp bmp gif tif tiff ppm pgm avif jp2 heic heif jfif pbm".split())
IMAGE_NAME = re.compile(rf".*\.({'|'.join(IMAGE_EXTENSIONS)})", re.I | re.S)
VIDEO_EXTENSIONS = ("mp4", "webm", "avi", "mkv", "mov", "m4v")
VIDEO_NAME = re.compile(rf".*\.({'|'.join(VIDEO_EXTENSIONS)})", re.I | re.S)
PATH_ENCODING = sys.getfilesystemencoding()

_ALWAYS_UNPACKED, _MAX_EXPANSION = 256 << 20, 100
_FIRST_READ = 2**16  # bytes
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
_WILDCARD = re.compile(r"[*?[\\]")
_readable_buckets: dict[str, bool] = {}


def is_remote(path: str) -> bool:
    """Whether a path has a scheme, such as `gs://` or `file://`, so that `open` cannot read it."""
    return "://" in path


def absolute(path: str) -> str:
    """The absolute form of a local or remote path, with no slash at its end."""
    return path.rstrip("/") if is_remote(path) else os.path.abspath(path)


def is_absolute(path: str) -> bool:
    return path.startswith("/") or is_remote(path)


def join(root: str, relative: str) -> str:
    return f"{root.rstrip('/')}/{relative}"


def resolve(base: str, path: str) -> str:
    """A path that is absolute or starts from `base`, with no `.` or `..` in it."""
    scheme, mark, rest = (path if is_absolute(path) else join(base, path)).rpartition("://")
    return scheme + mark + os.path.normpath(rest)


def is_in_store(path: str) -> bool:
    """Whether a path's scheme is that of an object store."""
    return is_remote(path) and path.partition("://")[0] in object_stores.SCHEMES


def needs_python(path: str) -> bool:
    """Whether TensorFlow cannot read a path, and pyarrow can. If neither knows its scheme, that is a `DataError`."""
    scheme = _SCHEME.match(path)
    if not scheme or scheme[1] in _gfile().schemes():
        return False
    if scheme[1] not in object_stores.SCHEMES:
        known = ", ".join(f"{name}://" for name in sorted({*_gfile().schemes(), *object_stores.SCHEMES}) if name)
        raise DataError(
            f"Cannot read {path}: the scheme {scheme[0]} is none of {known}. Download or mount the data, and give "
            "its local path."
        )
    return True


def has_ranges(path: str) -> bool:
    """Whether pyarrow reads this file. TensorFlow keeps a bucket that only it can open, such as a public one."""
    if needs_python(path):
        return True
    if not is_in_store(path):
        return False
    bucket = "/".join(path.split("/")[:3])
    if bucket not in _readable_buckets:
        try:
            object_stores.exists(path)
            _readable_buckets[bucket] = True
        except object_stores.StoreError as error:
            _readable_buckets[bucket] = False
            notices.warn("logged", bucket, str(error), "TensorFlow reads it instead.")
    return _readable_buckets[bucket]


def exists(path: str) -> bool:
    return _remote(path).exists(path) if is_remote(path) else os.path.exists(path)


def is_folder(path: str) -> bool:
    return _remote(path).is_folder(path) if is_remote(path) else os.path.isdir(path)


def names_in(folder: str) -> list[str]:
    """The sorted names in a folder."""
    with _as_data_error(f"list the folder '{folder}'"):
        names = _remote(folder).names_in(folder) if is_remote(folder) else os.listdir(folder)
    return sorted(name.rstrip("/") for name in names)


def scan(folder: str) -> Iterator[tuple[str, bool]]:
    """Every name in a folder, and whether it is a folder. A list of such pairs would wake the garbage collector."""
    with _as_data_error(f"list the folder '{folder}'"):
        if not is_remote(folder):
            with os.scandir(folder) as found:
                for entry in found:
                    yield entry.name, os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir()
            return
        marks_folders = needs_python(folder)
        for name in _remote(folder).names_in(folder):
            # Asking about every image would take hours.
            is_known = marks_folders or IMAGE_NAME.fullmatch(name) or VIDEO_NAME.fullmatch(name)
            yield name.rstrip("/"), name.endswith("/") or (not is_known and is_folder(join(folder, name)))


def glob(pattern: str) -> list[str]:
    """The paths that match a pattern, in which a backslash escapes the next character."""
    if not needs_python(pattern):
        return _gfile().glob(pattern)
    wildcard = _WILDCARD.search(pattern)
    if not wildcard:
        return [pattern] if exists(pattern) else []
    root = pattern[: wildcard.start()].rpartition("/")[0]
    paths = [root + "/"] if is_folder(root) else []
    for part in filter(None, pattern[len(root) :].split("/")):
        part = re.sub(r"\\(.)|\[\^", lambda found: f"[{found[1]}]" if found[1] else "[!", part)
        folders = [path for path in paths if path.endswith("/")]
        inside = [(folder, name) for folder in folders for name in object_stores.names_in(folder)]
        paths = [folder + name for folder, name in inside if fnmatch.fnmatchcase(name.rstrip("/"), part)]
    return [path.rstrip("/") for path in paths]


def open_file(path: str) -> BinaryIO:
    """Opens a file to read its bytes, or raises a `DataError`."""
    with reading(path):
        return _open(path)


def _open(path: str) -> BinaryIO:
    if not is_remote(path):
        return open(path, "rb", buffering=io.DEFAULT_BUFFER_SIZE)  # without a size, Python asks if it is a terminal
    return cast(BinaryIO, object_stores.StoreFile(path) if has_ranges(path) else _gfile().File(path))


def read_bytes(path: str, limit: int | None = None) -> bytes:
    """A file's content. One of more than `limit` bytes is a `DataError`."""
    with reading(path), _open(path) as file:
        if limit is None:
            return file.read()
        content = file.read(_FIRST_READ)  # asking for the whole limit would allocate that much for every small file
        if len(content) == _FIRST_READ:
            content += file.read(limit + 1 - _FIRST_READ)
    if len(content) > limit:
        raise DataError(f"{path} is larger than the limit for such a file, {limit:,} bytes. Is it the right file?")
    return content


def read_start(path: str, count: int) -> bytes:
    with reading(path), open_file(path) as file:
        return file.read(count)


def read_lines(path: str, limit: int = MAX_TEXT_BYTES) -> list[str]:
    """The lines of a UTF-8 file, without the spaces around them."""
    try:
        text = read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text: {error}. Save it as UTF-8.") from None
    if "\0" in text:
        raise DataError(f"{path} is not UTF-8 text: it holds zero bytes, as UTF-16 does. Save it as UTF-8.")
    return [line.strip() for line in io.StringIO(text, newline=None)]  # `splitlines` also cuts at U+2028


def write_remote(path: str, content: bytes) -> None:
    _remote(path).write(path, content)


def size_and_time(path: str) -> tuple[int, int]:
    """A file's size in bytes, and the time of its last change in nanoseconds. It raises `OSError`."""
    if is_remote(path):
        return _remote(path).size_and_time(path)
    found = os.stat(path)
    return found.st_size, max(found.st_mtime_ns, found.st_ctime_ns)  # a copy or a move can keep the mtime


def file_size(path: str) -> int:
    """A file's size in bytes, or a `DataError`."""
    with reading(path):
        return size_and_time(path)[0]


def version(path: str) -> bytes:
    """A file's size and times, which change whenever it is written. Stored indexes hold a hash of it."""
    with reading(path):
        if needs_python(path):
            return object_stores.StoreFile(path).version()
        path = path.removeprefix("file://")  # gfile rounds times to seconds
        if is_remote(path):
            return b"%d %d\n" % size_and_time(path)
        found = os.stat(path)
        return b"%d %d %d\n" % (found.st_size, found.st_mtime_ns, found.st_ctime_ns)


def unpacked_limit(path: str) -> int:
    """The most bytes that a compressed file may unpack to."""
    return max(_ALWAYS_UNPACKED, _MAX_EXPANSION * file_size(path))


def too_large(path: str, remedy: str) -> DataError:
    return DataError(
        f"{path} unpacks to more than {unpacked_limit(path):,} bytes, and the limit is {_MAX_EXPANSION} times a "
        f"file's size or {_ALWAYS_UNPACKED >> 20} MiB. {remedy}"
    )


def reading(path: str) -> contextlib.AbstractContextManager[None]:
    """A context in which an I/O error becomes a `DataError` that names the file."""
    return _as_data_error(f"read {path}")


@contextlib.contextmanager
def _as_data_error(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in MACHINE_ERRNOS:
            raise MachineError(f"Cannot {action}: {error}. The machine or its storage is at fault.") from error
        raise DataError(f"Cannot {action}: {error}. Check the path and its permissions.") from None


def _remote(path: str) -> ModuleType:
    """The module that reaches a remote path. Both have the same functions."""
    return object_stores if needs_python(path) else _gfile()


def _gfile() -> ModuleType:
    from ginfeed.registry.sources import gfile_paths  # local files need no TensorFlow

    return gfile_paths
