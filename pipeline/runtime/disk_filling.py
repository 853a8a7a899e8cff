"""Fills the disk cache with a split's images, on all cores, and mends what is missing or damaged.

A progress file says how many of a selection's examples are done, so that a later run need not read them again. It only
saves time: the stream checks each entry itself, and a run that finds one of a sample wanting starts over.
"""

import contextlib
import errno
import hashlib
import logging
import random
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf
import tqdm

from ginfeed.config.settings import Config
from ginfeed.data.selection import Selection
from ginfeed.registry.codecs import raw_pixels
from ginfeed.registry.core import background, faults
from ginfeed.registry.sources import cache
from ginfeed.registry.sources.records.raw_records import StoredImage
from ginfeed.runtime import cache_folder, reading
from ginfeed.runtime.disk_cache import CachedImage
from ginfeed.runtime.threads import cores

_SAMPLED = 16  # examples whose entries each run checks
_EXAMPLES_A_CORE = 32  # between two updates of the progress file
_MOST_KEPT_FREE = 10 * 10**9  # of the disk; or a twentieth of it, if that is less

_log = logging.getLogger("ginfeed")


class _OverBudgetError(Exception):
    pass


class Filler:
    """Writes the entries of one selection. `written` counts them."""

    def __init__(self, config: Config, selection: Selection) -> None:
        self._selection, self._budget = selection, config.cache_gb * 1e9
        self._cache = reading.disk_cache_of(config)
        self._conversion_lines = reading.conversion_lines(config)
        self._folder = Path(self._cache.folder)
        self._fetch = reading.of_stream(config, selection.split).fetch
        with tf.init_scope(), tf.device("CPU"):
            traced = tf.function(self._images_of, autograph=False)
            self._images = traced.get_concrete_function(tf.TensorSpec([], tf.int64))
        split = selection.split
        origins = [split.describe(index) for index in (0, len(split) // 2, len(split) - 1)]
        kept = [] if selection.kept is None else [hashlib.sha256(selection.kept.data).hexdigest()]
        facts = self._cache.decoding, origins, len(split), list(selection.ranges), sorted(config.fields), *kept
        self._progress_file = self._folder / f"{hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]}.progress"
        self._lock, self._used = threading.Lock(), 0
        self.written = 0

    def fill(self, from_start: bool = False) -> None:
        """Only warns if it has to stop, as the stream can do without. `from_start` ignores the progress file."""
        if self._conversion_lines:
            _log.warning(
                "CACHE = 'disk' holds only plain 8-bit RGB, so with %s the images of '%s' are decoded each time. Bind "
                "CACHE = True to keep them in memory, or CACHE = False.",
                *(" and ".join(self._conversion_lines), self._selection.name),
            )
        if not self._images.structured_outputs:
            return  # the pixels are raw or in memory already
        name, count = self._selection.name, len(self._selection)
        done = min(self._done(), count)
        is_trusted = not from_start and self._sample_holds(done)
        if is_trusted and done == count:
            return
        try:
            with cache_folder.locked():
                self._fill_from(min(self._done(), count) if is_trusted else 0)  # another process may have gone on
        except _OverBudgetError:
            _log.warning(
                "The disk cache has reached CACHE_GB = %g with %d of the %d examples of '%s', so the others are "
                "decoded each time. Raise CACHE_GB, or make room with `ginfeed cache --clear --only=pixels`.",
                *(self._budget / 1e9, self._done(), count, name),
            )
        except OSError as error:
            _log.warning(
                "Cannot write to %s (%s), so the images of '%s' that it lacks are decoded each time. Set "
                "GINFEED_CACHE to a writable folder with room.",
                *(self._folder, error.strerror, name),
            )

    def _fill_from(self, done: int) -> None:
        cache_folder.remove_drafts()
        if done == (count := len(self._selection)):
            return
        self._used = cache_folder.usage("pixels").num_bytes
        title = f"Caching {self._selection.name}"
        progress = tqdm.tqdm(desc=title, initial=done, total=count, unit=" examples", delay=2, disable=None)
        with progress:
            while done < count:
                try:
                    for _ in self._in_parallel(
                        self._complete, range(done, min(done + _EXAMPLES_A_CORE * cores(), count))
                    ):
                        done += 1
                        progress.update()
                finally:
                    self._write(self._progress_file, [b"%d\n" % done])

    def _in_parallel(self, function: Callable[[int], object], offsets: Sequence[int]) -> Iterator[object]:
        def describe(offset: int) -> str:
            return self._selection.split.describe(int(self._selection.all_indices()[offset]))

        return background.prefetched(function, offsets, len(offsets), describe=describe, most_threads=cores())

    def _done(self) -> int:
        try:
            return max(int(self._progress_file.read_bytes()), 0)
        except (OSError, ValueError):
            return 0

    def _sample_holds(self, done: int) -> bool:
        """Each run looks at other examples. That can change how fast it is, and never what it gives."""
        offsets = random.SystemRandom().sample(range(done), min(done, _SAMPLED))
        return not any(list(self._in_parallel(lambda offset: any(self._missing_entries(offset)), offsets)))

    def _complete(self, offset: int) -> None:
        for path, parts in self._missing_entries(offset):
            with self._lock:
                growth = sum(map(len, parts)) - (path.stat().st_size if path.exists() else 0)
                if self._used + growth > self._budget:
                    raise _OverBudgetError
                self._used += growth
            disk = shutil.disk_usage(self._folder)
            if disk.free - growth < min(disk.total // 20, _MOST_KEPT_FREE):
                raise OSError(errno.ENOSPC, "its disk is nearly full")
            self._write(path, parts)
            with self._lock:
                self.written += 1

    def _missing_entries(self, offset: int) -> Iterator[tuple[Path, Sequence[bytes | memoryview]]]:
        """The entries that an example should have and does not. A bad record has none, and the stream reports it."""
        with contextlib.suppress(*faults.FAILURES):
            with tf.device("CPU"):
                images = [(name, data.numpy()) for name, data, holds in self._images(np.int64(offset)) if not holds]
                entries = [
                    (name, self._cache.parts_of_entry(data))
                    for name, data in images
                    if not data.startswith(raw_pixels.NAME)
                ]
            yield from ((self._folder / name.numpy().decode(), parts) for name, parts in entries if parts)

    def _images_of(self, offset: tf.Tensor) -> list[tuple[tf.Tensor, tf.Tensor, tf.Tensor]]:
        """For each file of an example: its entry's name, its bytes, and whether the entry is intact."""
        rows = self._selection.split.read(self._selection.indices(offset[None]))
        example = self._fetch({name: values[0] for name, values in rows.items()})
        images = [value.data if isinstance(value, StoredImage) else value for value in example.values()]
        files = [image.data for image in images if isinstance(image, CachedImage)]
        return [(self._cache.name_of(data), data, self._cache.holds(data)) for data in files]

    def _write(self, path: Path, parts: Sequence[bytes | memoryview]) -> None:
        with cache.replacing(str(path), drafts=str(self._folder)) as draft, open(draft, "wb") as file:
            file.writelines(parts)
