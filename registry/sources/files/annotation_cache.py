"""Keeps parsed annotations under `GINFEED_CACHE`, for as long as their files stay the same.

An entry is one of `index_cache`'s. Its content is a line of JSON, and then each array in NumPy's .npy format.
"""

import io
import json
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ginfeed.registry.core import notices
from ginfeed.registry.sources import index_cache

FORMAT = 4  # raise it whenever a parser gives another result for the same files

_CLOCK_TICK = 0.01  # seconds: a file's times are no finer than this


class Parsed(NamedTuple):
    """What a parser makes of annotation files."""

    arrays: dict[str, np.ndarray]  # of numbers
    texts: dict[str, list[str]]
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
        return _encode(parse())

    name, version = "\0".join([root, *paths]), index_cache.version_of_files(root, paths)
    parsed = _decode(index_cache.cached_version(f"annotations:{FORMAT}:{parser}", name, version, build))
    for notice in parsed.remarks:
        if notice.kind == "understood":
            notices.understood(notice.where, notice.text)
        elif notice.kind == "unused":
            notices.unused(notice.where, notice.text, notice.remedy)
        else:
            notices.warn(*notice)
    return parsed


def _encode(parsed: Parsed) -> bytes:
    content = io.BytesIO()
    content.write(json.dumps([list(parsed.arrays), parsed.texts, parsed.remarks]).encode() + b"\n")
    for array in parsed.arrays.values():
        np.save(content, array, allow_pickle=False)
    return content.getvalue()


def _decode(content: bytes) -> Parsed:
    names, texts, told = json.loads((file := io.BytesIO(content)).readline())
    arrays = {name: np.load(file, allow_pickle=False) for name in names}
    return Parsed(arrays, texts, [notices.Notice(*parts) for parts in told])
