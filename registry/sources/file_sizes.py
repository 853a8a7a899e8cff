"""`FileSizes`: the one size that a source knows for each of its files, for the fingerprint and for every read."""

import itertools
import os
import time
from collections.abc import Iterable, Sequence

import numpy as np

from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources import storage

MISSING, UNKNOWN = -1, -2
MOST_MEASURED_ON_OPENING = 50_000  # measuring every file would double the time to open a large folder
_SAMPLED = 100


class FileSizes:
    """Sizes in bytes, each taken once. All `paths` start from their `prefix`.

    The files of a large or remote split are measured only for the fingerprint. Their times then tell whether they are
    still the ones that were opened.
    """

    def __init__(self) -> None:
        self._keys = np.zeros(0, np.int64)  # sorted hashes of the paths, in a tenth of a dict's memory
        self._sizes = np.zeros(0, np.int64)
        self._unmeasured_since: int | None = None  # nanoseconds

    def __len__(self) -> int:
        return len(self._keys)

    def on_opening(self, prefix: str, paths: Sequence[str]) -> None:
        """Measures the files if that is quick, and else notes the time."""
        is_remote = len(paths) > 0 and storage.is_remote(prefix + paths[0])
        if not is_remote:
            if len(paths) <= MOST_MEASURED_ON_OPENING:
                self._measure(prefix, paths, None)
                return
            # Files keep their times when a whole folder takes the place of another.
            self._measure(prefix, [paths[n] for n in range(0, len(paths), len(paths) // _SAMPLED + 1)], None)
        self._unmeasured_since = self._unmeasured_since or time.time_ns()

    def known(self, prefix: str, paths: Iterable[str]) -> np.ndarray:
        """Each file's size, `MISSING`, or `UNKNOWN` if it has not been measured."""
        return self._look_up(_keys_of(prefix, paths))

    def measure(self, prefix: str, paths: Sequence[str]) -> np.ndarray:
        """Each file's size when it was first measured, or `MISSING`."""
        return self._measure(prefix, paths, self._unmeasured_since)

    def _measure(self, prefix: str, paths: Sequence[str], since: int | None) -> np.ndarray:
        keys = _keys_of(prefix, paths)
        sizes = self._look_up(keys)
        is_new = sizes == UNKNOWN
        if not is_new.any():
            return sizes
        if since is None:
            sizes[is_new] = np.fromiter((_stat(prefix + p)[0] for p in itertools.compress(paths, is_new)), np.int64)
        else:
            found = (_unchanged_size(prefix + path, size, since) for path, size in zip(paths, sizes, strict=True))
            sizes = np.fromiter(found, np.int64)
        keys = np.concatenate([self._keys, keys[is_new]])
        order = np.argsort(keys)
        self._keys, self._sizes = keys[order], np.concatenate([self._sizes, sizes[is_new]])[order]
        return sizes

    def _look_up(self, keys: np.ndarray) -> np.ndarray:
        if not len(self):
            return np.full(len(keys), UNKNOWN, np.int64)
        places = np.searchsorted(self._keys, keys) % len(self)
        return np.where(self._keys[places] == keys, self._sizes[places], UNKNOWN)


def _keys_of(prefix: str, paths: Iterable[str]) -> np.ndarray:
    return np.fromiter((hash(prefix + path) for path in paths), np.int64)


def _unchanged_size(path: str, known: int, since: int) -> int:
    size, changed = _stat(path)
    # A time in the future says only that the file server's clock is not ours.
    has_changed = since < changed <= time.time_ns() if known == UNKNOWN else size != known
    if has_changed:
        raise DataError(
            f"{path} has changed, or its folder has, since this pipeline opened the data. Load a new pipeline, and "
            "read its `fingerprint` before the first batch."
        )
    return size


def _stat(path: str) -> tuple[int, int]:
    """A file's size and the time of its last change. For a missing file, that is the time of its folder."""
    try:
        return storage.size_and_time(path)
    except OSError:
        folder = os.path.dirname(path)
        return MISSING, 0 if storage.is_remote(path) or folder == path else _stat(folder)[1]
