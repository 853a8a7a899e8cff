"""Paths and files, local, in an object store or behind `tf.io.gfile`: what `files/` and `records/` both need."""

import contextlib
import fnmatch
import logging
import os
import re
from collections.abc import Iterator
from typing import BinaryIO, cast

import tensorflow as tf

from ginfeed.registry.core import faults
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources import object_stores

MAX_RECORD_BYTES = 2**30  # for a record, a tar member or an image file, each of which is read whole

IMAGE_EXTENSIONS = tuple("jpg jpeg png webp bmp gif tif tiff ppm pgm avif jp2 heic heif jfif pbm".split())
IMAGE_NAME = re.compile(rf".*\.({'|'.join(IMAGE_EXTENSIONS)})", re.I | re.S)

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
_WILDCARD = re.compile(r"[*?[\\]")
_readable_buckets: dict[str, bool] = {}
_log = logging.getLogger("ginfeed")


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


def is_in_store(path: str) -> bool:
    """Whether a path's scheme is that of an object store."""
    return is_remote(path) and path.partition("://")[0] in object_stores.SCHEMES


def needs_python(path: str) -> bool:
    """Whether TensorFlow cannot read a path, and pyarrow can. If neither knows its scheme, that is a `DataError`."""
    if not (found := _SCHEME.match(path)) or found[1] in (known := tf.io.gfile.get_registered_schemes()):
        return False
    if found[1] not in object_stores.SCHEMES:
        schemes = ", ".join(f"{scheme}://" for scheme in sorted({*known, *object_stores.SCHEMES}) if scheme)
        raise DataError(
            f"Cannot read {path}: the scheme {found[0]} is none of {schemes}. Download or mount the data, and give "
            "its local path."
        )
    return True


def has_ranges(path: str) -> bool:
    """Whether pyarrow reads this file. TensorFlow keeps a bucket that only it can open, such as a public one."""
    if needs_python(path):
        return True
    if not is_in_store(path):
        return False
    if (bucket := "/".join(path.split("/")[:3])) not in _readable_buckets:
        try:
            object_stores.info(path)
            _readable_buckets[bucket] = True
        except object_stores.StoreError as error:
            _readable_buckets[bucket] = False
            _log.warning("%s TensorFlow reads %s instead.", error, bucket)
    return _readable_buckets[bucket]


def exists(path: str) -> bool:
    if not needs_python(path):
        return tf.io.gfile.exists(path)
    return object_stores.info(path).type.name != "NotFound"


def is_folder(path: str) -> bool:
    return object_stores.info(path).type.name == "Directory" if needs_python(path) else tf.io.gfile.isdir(path)


def remote_names(folder: str) -> list[str]:
    """The names in a remote folder. In an object store, those of folders end in a slash."""
    return object_stores.names_in(folder) if needs_python(folder) else tf.io.gfile.listdir(folder)


def glob(pattern: str) -> list[str]:
    """The paths that match a pattern, in which a backslash escapes the next character."""
    if not needs_python(pattern):
        return tf.io.gfile.glob(pattern)
    if not (wildcard := _WILDCARD.search(pattern)):
        return [pattern] if exists(pattern) else []
    root = pattern[: wildcard.start()].rpartition("/")[0]
    paths = [root + "/"] if is_folder(root) else []
    for part in filter(None, pattern[len(root) :].split("/")):
        part = re.sub(r"\\(.)|\[\^", lambda found: f"[{found[1]}]" if found[1] else "[!", part)
        inside = ((folder, name) for folder in paths if folder.endswith("/") for name in remote_names(folder))
        paths = [folder + name for folder, name in inside if fnmatch.fnmatchcase(name.rstrip("/"), part)]
    return [path.rstrip("/") for path in paths]


def open_file(path: str) -> BinaryIO:
    """Opens a file to read its bytes, or raises a `DataError`."""
    with reading(path):
        if has_ranges(path):
            return cast(BinaryIO, object_stores.StoreFile(path))
        if is_remote(path):
            file_size(path)  # gfile would fail only at the first read
            return tf.io.gfile.GFile(path, "rb")
        # gfile reads half a megabyte ahead, which would turn a hop from header to header into a read of everything.
        return open(path, "rb")


def read_bytes(path: str) -> bytes:
    with reading(path), open_file(path) as file:
        return file.read()


def file_size(path: str) -> int:
    """A file's size in bytes, or a `DataError`."""
    with reading(path):
        if not needs_python(path):
            return tf.io.gfile.stat(path).length
        if (found := object_stores.info(path)).type.name == "NotFound":
            raise FileNotFoundError("there is no such object")
        return found.size or 0


def reading(path: str) -> contextlib.AbstractContextManager[None]:
    """A context in which an I/O error becomes a `DataError` that names the file."""
    return _as_data_error(f"read {path}")


def listing(folder: str) -> contextlib.AbstractContextManager[None]:
    """A context in which an I/O error becomes a `DataError` that names the folder."""
    return _as_data_error(f"list the folder '{folder}'")


@contextlib.contextmanager
def _as_data_error(action: str) -> Iterator[None]:
    try:
        yield
    except (OSError, tf.errors.OpError) as error:
        faults.raise_if_machine_fault(error)
        raise DataError(f"Cannot {action}: {error}. Check the path and its permissions.") from None
