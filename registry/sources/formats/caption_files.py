"""Reads text files with an image's captions, one on each line."""

from collections.abc import Sequence

import numpy as np

from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources import columns, object_stores, storage
from ginfeed.registry.sources.formats import annotation_cache
from ginfeed.registry.sources.formats.annotation_cache import Parsed

EXTENSIONS = (".txt", ".caption")
MAX_CHOICES = 1000


def beside(root: str, images: Sequence[str]) -> list[str]:
    """Each image's file of the same name with one of `EXTENSIONS`, or ''."""
    folders = {path.rpartition("/")[0] for path in images}
    by_stem = {}
    for folder in folders:
        for name in sorted(storage.names_in(root + folder), key=str.lower):  # so `.txt` wins over `.caption`
            if name.lower().endswith(EXTENSIONS):
                by_stem[folder, name.rpartition(".")[0]] = f"{folder}/{name}" if folder else name
    parts = (path.rpartition("/") for path in images)
    return [by_stem.get((folder, name.rpartition(".")[0] or name), "") for folder, _, name in parts]


def read(root: str, paths: Sequence[str]) -> np.ndarray:
    """Each file's lines, of which a step chooses one. They are cached until a file changes. An empty path has none."""
    files = sorted(set(paths) - {""})

    def parse() -> Parsed:
        each = object_stores.in_parallel if storage.is_remote(root) else map
        choices = as_choices(list(each(_lines, [root + path for path in files])))
        return Parsed(columns.table_of({"choices": columns.of_array(choices)}))

    choices = columns.as_array(annotation_cache.cached("captions", root, files, parse).table["choices"])
    choices = np.concatenate([choices, np.full([1, choices.shape[1]], b"", object)])  # row -1, for no file
    rows = {path: row for row, path in enumerate(files)}
    return choices[[rows.get(path, -1) for path in paths]]


def as_choices(texts: Sequence[Sequence[str]]) -> np.ndarray:
    """Bytes [examples, most choices], padded with empty ones."""
    choices = np.full([len(texts), max([1, *map(len, texts)])], b"", object)
    for row, own in enumerate(texts):
        choices[row, : len(own)] = [text.encode(errors="backslashreplace") for text in own]
    return choices


def _lines(path: str) -> list[str]:
    lines = [line for line in storage.read_lines(path) if line]
    if len(lines) > MAX_CHOICES:
        raise DataError(f"{path} has {len(lines):,} captions, and the limit is {MAX_CHOICES:,}. Is it the right file?")
    return lines
