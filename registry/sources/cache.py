"""The folder `GINFEED_CACHE`: who may read it, how it is locked and written, and its checksummed entries."""

import contextlib
import functools
import glob
import hashlib
import logging
import os
import stat
import time
import uuid
from collections.abc import Callable, Iterator
from typing import BinaryIO

import filelock

from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources import storage

FORMAT = 1
ENTRIES = f"records-{FORMAT}"  # the folder of indexes, unpacked shards and parsed annotations

_DEFAULT_ROOT = "~/.cache/ginfeed"
_PRIVATE = 0o700
_HEADER = f"ginfeed index {FORMAT}\n".encode()
_DEAD_AFTER = 3600  # seconds for which nobody has written to a draft
_log = logging.getLogger("ginfeed")


def root() -> str:
    """The cache's folder, which holds all that ginfeed keeps between runs."""
    folder = os.path.abspath(os.path.expanduser(os.environ.get("GINFEED_CACHE") or _DEFAULT_ROOT))
    if os.path.isdir(folder) and os.stat(folder).st_mode & stat.S_ISVTX:  # as /tmp, where each user's files are theirs
        return os.path.join(folder, f"ginfeed-{os.getuid()}")
    return folder


def make_folder(path: str) -> None:
    """Makes a folder of the cache and those above it, with the permissions of the cache's own."""
    if path == root() or os.path.isdir(path):
        _make_root()
        return
    make_folder(os.path.dirname(path))
    with contextlib.suppress(FileExistsError):
        os.mkdir(path, _PRIVATE)
        os.chmod(path, _make_root())


def open_new(path: str, copy_of: str | None = None) -> BinaryIO:
    """Opens a file of the cache for appending, and makes it if need be. A copy gets no readers that its file lacks."""
    make_folder(os.path.dirname(path))
    mode = _make_root() & 0o666
    if copy_of and os.path.exists(copy_of):
        mode &= os.stat(copy_of).st_mode | 0o600
    file = open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
    with contextlib.suppress(PermissionError):  # it is another user's already
        os.chmod(path, mode)
    return file


def lock(path: str) -> filelock.BaseFileLock:
    """A lock between processes, for whoever may write its folder. The system releases that of one that is killed."""
    return filelock.FileLock(path, mode=os.stat(os.path.dirname(path)).st_mode & 0o666)


@contextlib.contextmanager
def replacing(path: str, *, copy_of: str | None = None, drafts: str | None = None) -> Iterator[str]:
    """Yields a draft to write, and then renames it, so that other processes see the whole file or none.

    There is no fsync, since checksums find what a power cut tears.

    Args:
        path: The file, in the cache or elsewhere.
        copy_of: As for `open_new`.
        drafts: The folder of the draft, if not the file's own.
    """
    folder, name = os.path.split(path)
    draft = os.path.join(drafts or folder, f"{name}.{uuid.uuid4().hex}.draft")
    try:
        if path.startswith(os.path.join(root(), "")):
            make_folder(folder)
            open_new(draft, copy_of).close()
        else:
            os.makedirs(folder, exist_ok=True)
        yield draft
        os.replace(draft, path)
    finally:
        with contextlib.suppress(OSError):
            os.remove(draft)


def remove_dead_drafts() -> None:
    """Removes the drafts of entries that killed processes left."""
    for draft in glob.glob(os.path.join(glob.escape(root()), ENTRIES, "*.draft")):
        with contextlib.suppress(OSError):
            if time.time() - os.path.getmtime(draft) > _DEAD_AFTER:
                os.remove(draft)


def entry_name(key: str, subject: str) -> str:
    """The name of an entry's file. `key` says what it holds, as 'labels:KEY' does, and `subject` of which file."""
    name = hashlib.sha256(os.fsencode(f"{key}\0{subject}")).hexdigest()[:32]
    return f"{name}.{key.partition(':')[0]}"


def entry_path(key: str, subject: str) -> str:
    return os.path.join(root(), ENTRIES, entry_name(key, subject))


def kept(
    path: str, version: bytes, build: Callable[[], bytes], is_usable: Callable[[bytes], bool] | None = None
) -> bytes:
    """An entry's content. It is built and written if `read_entry` finds none."""
    content = read_entry(path, version, is_usable)
    if content is None:
        content = build()
        try:
            write_entry(path, version, content)
        except OSError as error:
            _warn_of_unwritable(root(), error.strerror)
    return content


def read_entry(path: str, version: bytes, is_usable: Callable[[bytes], bool] | None) -> bytes | None:
    """An entry's content, or None if it is missing, damaged, of another version, or fails `is_usable`."""
    try:
        with storage.reading(path), storage.open_file(path) as file:
            header, content = file.read(len(_header(b"", b""))), file.read()
    except DataError:
        return None
    if header != _header(version, content) or (is_usable and not is_usable(content)):
        return None
    return content


def write_entry(path: str, version: bytes, content: bytes) -> None:
    if storage.is_remote(path):
        storage.write_remote(path, _header(version, content) + content)
        return
    with replacing(path) as draft, open(draft, "wb") as file:
        file.writelines([_header(version, content), content])


def _header(version: bytes, content: bytes) -> bytes:
    """One checksum finds both a stale entry and a damaged one."""
    digest = hashlib.sha256(version)
    digest.update(content)
    return _HEADER + digest.digest()


@functools.cache
def _warn_of_unwritable(folder: str, reason: str | None) -> None:
    _log.warning("Cannot write to %s (%s), so each run indexes the data again. Set GINFEED_CACHE.", folder, reason)


def _make_root() -> int:
    """Makes the cache's folder if it is missing, and gives its mode. Only a user makes it otherwise than private."""
    os.makedirs(root(), _PRIVATE, exist_ok=True)
    found = os.stat(root())
    is_open_by_default = not os.environ.get("GINFEED_CACHE") and stat.S_IMODE(found.st_mode) in (0o755, 0o775)
    if is_open_by_default and found.st_uid == os.getuid():
        os.chmod(root(), _PRIVATE)
        return _PRIVATE
    return stat.S_IMODE(found.st_mode)
