"""Keeps parsed annotations in the cache, for as long as their files stay the same."""

import array
import dataclasses
import json
import os
import time
from collections.abc import Callable, Sequence

import pyarrow

from ginfeed.registry.core import notices
from ginfeed.registry.sources import cache, columns, object_stores, storage

FORMAT = 6  # raise it whenever a parser gives another result for the same files

_CLOCK_TICK = 0.01  # seconds: a file's times are no finer than this


@dataclasses.dataclass(frozen=True)
class Parsed:
    """What a parser makes of annotation files."""

    table: pyarrow.Table  # a row for each image, with the columns of a manifest
    texts: dict[str, list[str]] = dataclasses.field(default_factory=dict)  # such as the names of classes
    remarks: Sequence[notices.Notice] = ()  # given at every start, and not only at the one that parses


def cached(parser: str, root: str, paths: Sequence[str], parse: Callable[[], Parsed]) -> Parsed:
    """The result of `parse`, from the cache unless a file has changed. It gives the result's notices.

    Args:
        parser: The parser's name, with every option that changes its result.
        root: The folder that `paths` start from.
        paths: The files that `parse` reads.
        parse: Reads them.
    """

    def build() -> bytes:
        time.sleep(_CLOCK_TICK)  # or a write just after the reading could leave the same times
        parsed = parse()
        metadata = {"ginfeed": json.dumps([parsed.texts, parsed.remarks])}
        return columns.serialised(parsed.table.replace_schema_metadata(metadata))

    cache.remove_dead_drafts()
    entry = cache.entry_path(f"annotations:{FORMAT}:{parser}", "\0".join([root, *paths]))
    table = columns.deserialised(cache.kept(entry, _version(root, paths), build))
    texts, remarks = json.loads(table.schema.metadata[b"ginfeed"])
    for parts in remarks:
        notices.give(notices.Notice(*parts))
    return Parsed(table.replace_schema_metadata(), texts)


def _version(root: str, paths: Sequence[str]) -> bytes:
    """The files' sizes and times."""
    prefix = storage.join(root, "")
    if storage.is_remote(root):
        return b"".join(object_stores.in_parallel(storage.version, [prefix + path for path in paths]))
    numbers = array.array("q")
    with storage.reading(f"a file in {root}"):
        for path in paths:
            found = os.stat(prefix + path)
            numbers.extend((found.st_size, found.st_mtime_ns, found.st_ctime_ns))
    return numbers.tobytes()
