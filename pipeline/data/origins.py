"""Finds examples by their origin: a file's path, or a shard and a record."""

import collections
import os
from collections.abc import Collection, Iterator

import tqdm

from ginfeed.data.joined_split import JoinedSplit
from ginfeed.data.tiles import TILE_AT, TiledSplit
from ginfeed.registry.sources.file_split import FileSplit
from ginfeed.registry.steps.source import Split


def ending_in(tails: Collection[str], split: Split) -> Iterator[tuple[int, str]]:
    """The index and origin of each example whose origin ends in one of `tails`, which have no slash."""
    split, lengths = getattr(split, "unwrapped", split), sorted({len(tail) for tail in tails})
    if isinstance(split, JoinedSplit):
        for name, part in split.parts.items():
            yield from ((split.spans[name][index], origin) for index, origin in ending_in(tails, part))
    elif isinstance(split, TiledSplit):
        for image, origin in ending_in(tails, split.images):
            yield from ((index, origin) for index in range(*split.starts[image : image + 2]))
    elif isinstance(split, FileSplit):  # its `describe` would take minutes for a million files
        yield from split.files_called(tails)
    else:
        for index in tqdm.trange(len(split), desc="Searching", delay=2, disable=None, leave=False):
            text = split.describe(index)
            if any(text[-length:] in tails for length in lengths):
                yield index, text


def named(names: Collection[str], split: Split) -> dict[str, dict[int, str]]:
    """For each name that fits some examples, their origins by index. A name is an origin, or the end of one."""
    by_ending = collections.defaultdict(list)
    for name in names:
        # `describe` gives an image with its mask, though a file's own name may have that word too.
        whole = name.rpartition(TILE_AT)[0] or name  # a tile's origin names its image
        for text in {name, whole, whole.partition(" with /")[0], name.replace("\\", "/")}:
            path = os.path.expanduser(text)
            by_ending[os.path.abspath(path) if path.startswith("../") else os.path.normpath(path)].append(name)
    found: dict[str, dict[int, str]] = collections.defaultdict(dict)
    for index, origin in ending_in({*map(os.path.basename, by_ending)}, split):
        path = os.path.normpath(origin)
        for start in (0, *(place + 1 for place, character in enumerate(path) if character in "/:")):
            for name in by_ending.get(path[start:], ()):
                found[name][index] = origin
    return found
