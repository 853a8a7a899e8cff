"""The lists of shards that lie beside WebDatasets: timm's `_info.json` or `info.json`, and OpenCLIP's `sizes.json`."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence

from ginfeed.registry.core import notices
from ginfeed.registry.sources import storage
from ginfeed.registry.sources.records.shard_names import without_compression

FILE_NAMES = ("_info.json", "info.json", "sizes.json")
MAX_BYTES = 2**26

ShardList = dict[str, int | None]  # each shard's path without `.gz`, and its number of examples if that is stated


def beside(shards: Sequence[str]) -> dict[str, ShardList]:
    """The lists in the shards' folders and in the folders above those, by their paths."""
    folders = {os.path.dirname(shard) for shard in shards}
    above = {os.path.dirname(folder) for folder in folders if not storage.is_remote(folder)}
    files = (storage.join(folder, name) for folder in sorted(folders | above) for name in FILE_NAMES)
    return {file: _read(file) for file in files if storage.exists(file)}


def missing(paths: Iterable[str]) -> list[str]:
    """Those of the listed shards that are not there, plain or gzipped."""
    return [path for path in paths if not (storage.exists(path) or storage.exists(f"{path}.gz"))]


def _read(file: str) -> ShardList:
    """A file's list. It is empty if the file is JSON about something else."""
    try:
        document = json.loads(storage.read_start(file, MAX_BYTES))
    except (ValueError, RecursionError) as error:
        text = (
            f"It cannot be read as JSON of at most {MAX_BYTES:,} bytes, so shards are not checked against it: {error}."
        )
        notices.warn("unread_shard_list", file, text, "Copy it again.")
        return {}
    folder = os.path.dirname(file)
    return {
        without_compression(storage.join(folder, name.removeprefix("./"))): count if type(count) is int else None
        for name, count in _entries(document)
        if isinstance(name, str) and name.isprintable()
    }


def _entries(document: object) -> Iterator[tuple[object, object]]:
    if not isinstance(document, dict):
        return
    if not isinstance(splits := document.get("splits"), dict):
        yield from document.items()
        return
    for split in splits.values():
        match split:
            case {"filenames": list(names), "shard_lengths": list(counts)} if len(names) == len(counts):
                yield from zip(names, counts, strict=True)
            case {"filenames": list(names)}:
                yield from ((name, None) for name in names)
