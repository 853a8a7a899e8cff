"""What ginfeed keeps under `GINFEED_CACHE`: its kinds, their sizes, and their removal. Other files are left alone."""

import contextlib
import logging
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from ginfeed.registry.sources import cache
from ginfeed.runtime import disk_cache

_DRAFT = r"[0-9a-f]{32}\.draft"
_PIXEL_DRAFT = rf"([-\w.]+\.)?{_DRAFT}"
_SUBFOLDER = re.compile(r"\d{1,3}")
# Each kind's folder, and the paths of its files within that.
KINDS = {
    "pixels": (disk_cache.FOLDER, rf"\d+/[0-9a-f]{{12}}-\d+-\d+|[0-9a-f]{{32}}\.progress|{_PIXEL_DRAFT}"),
    "indexes": (
        cache.ENTRIES,
        rf"[0-9a-f]{{32}}\.(records|members|highest|labels|classes|columns|raw|hashes)(\.{_DRAFT})?",
    ),
    "annotations": (cache.ENTRIES, rf"[0-9a-f]{{32}}\.annotations(\.{_DRAFT})?"),
    "copies": (cache.ENTRIES, rf"[0-9a-f]{{32}}\.unpacked(\.{_DRAFT})?"),
}

_log = logging.getLogger("ginfeed")


class Usage(NamedTuple):
    num_files: int
    num_bytes: int


def usage(kind: str) -> Usage:
    """Progress files are left out, so that the files of `pixels` are its images."""
    count = total = 0
    for file in _files(kind):
        if not file.name.endswith(".progress"):
            with contextlib.suppress(FileNotFoundError):  # another process may be at work
                count, total = count + 1, total + file.stat(follow_symlinks=False).st_size
    return Usage(count, total)


def clear(kind: str) -> Usage:
    """Removes a kind's files, and says what they took. For pixels, it first waits for any filling to end."""
    if not os.path.isdir(folder := _folder(kind)):
        return Usage(0, 0)
    with locked() if kind == "pixels" else contextlib.nullcontext():
        removed = usage(kind)
        for file in _files(kind):
            with contextlib.suppress(FileNotFoundError):
                os.remove(file)
        for empty in [each for each in _listed(folder) if kind == "pixels" and _SUBFOLDER.fullmatch(each.name)]:
            with contextlib.suppress(OSError):
                os.rmdir(empty)
    return removed


def remove_drafts() -> None:
    """Removes what a killed filling left. The caller holds the lock, so nobody is writing them."""
    for file in _listed(_folder("pixels")):
        if re.fullmatch(_PIXEL_DRAFT, file.name):
            os.remove(file)


@contextlib.contextmanager
def locked() -> Iterator[None]:
    """Lets one process at a time change the pixels. The system releases the lock of one that is killed."""
    folder = _folder("pixels")
    cache.make_folder(folder)
    lock = cache.lock(os.path.join(folder, "lock"))
    try:
        held = lock.acquire(blocking=False)
    except TimeoutError:
        _log.warning("Waiting for another process, which is filling or clearing %s.", folder)
        held = lock.acquire()
    with held:
        yield


def _folder(kind: str) -> str:
    return os.path.join(cache.root(), KINDS[kind][0])


def _files(kind: str) -> Iterator[os.DirEntry[str]]:
    is_ours = re.compile(KINDS[kind][1]).fullmatch
    for found in _listed(_folder(kind)):
        if not found.is_dir(follow_symlinks=False):
            yield from [found] if is_ours(found.name) else ()
        elif _SUBFOLDER.fullmatch(found.name):
            inner = [file for file in _listed(found.path) if not file.is_dir(follow_symlinks=False)]
            yield from (file for file in inner if is_ours(f"{found.name}/{file.name}"))


def _listed(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []
