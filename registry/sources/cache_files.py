"""The folder `GINFEED_CACHE`, and who may read what is written there: its owner, or whoever may read the folder."""

import contextlib
import os
import stat
from typing import BinaryIO

_DEFAULT_ROOT = "~/.cache/ginfeed"
_PRIVATE = 0o700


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


def _make_root() -> int:
    """Makes the cache's folder if it is missing, and gives its mode. Only a user makes it otherwise than private."""
    os.makedirs(root(), _PRIVATE, exist_ok=True)
    found = os.stat(root())
    is_open_by_default = not os.environ.get("GINFEED_CACHE") and stat.S_IMODE(found.st_mode) in (0o755, 0o775)
    if is_open_by_default and found.st_uid == os.getuid():
        os.chmod(root(), _PRIVATE)
        return _PRIVATE
    return stat.S_IMODE(found.st_mode)
