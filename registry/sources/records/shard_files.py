"""Finds the shards of each split in a folder, a file or a pattern."""

import collections
import contextlib
import functools
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.text import abbreviated
from ginfeed.registry.sources import storage
from ginfeed.registry.sources.records import brace_patterns, shard_checks, shard_lists, shard_names
from ginfeed.registry.sources.records.shard_names import N_OF_M, SIDE_FILE, SPLIT_NAME, ShardFormat, by_number
from ginfeed.registry.sources.rules import accounting
from ginfeed.registry.sources.storage import IMAGE_NAME

_UNSUPPORTED_COMPRESSION = re.compile(r"\.(zstd?|xz|lzma|bz2|lz4|br|snappy|zip|7z)$", re.I)
_SUBFOLDERS_PROBED = 8
_NOT_DATA = re.compile(r"\..*|@eaDir|__MACOSX|_SUCCESS|(readme|licen[cs]e)\b.*|.*\.pbtxt", re.I)


class _Contents(NamedTuple):
    """What one folder holds."""

    by_stem: dict[str, list[str]]  # its shards
    subfolders: list[str]  # their names
    unsupported: list[str]  # shards in a compression that we cannot read
    others: list[str]  # the names of all other files


def find_splits(location: str, shard_format: ShardFormat) -> dict[str, list[str]]:
    """Each split's shards, in the order in which they are read."""
    path = storage.absolute(location)
    if storage.is_folder(path):
        contents = functools.cache(functools.partial(_contents, shard_format=shard_format))
        splits, is_subset = _sorted_by_number(_in_folder(path, contents)), False
        if location:
            _report_left_out(path, contents, set(itertools.chain(*splits.values())))
    elif storage.exists(path):
        return {"train": [path]}
    else:
        splits, is_subset = _in_pattern(location)
    if not location or not splits:
        raise DataError(
            f"There are no {shard_format.name} shards at '{location}'. Give a folder of shards, one file, or a pattern "
            "such as '/data/{split}-*'."
        )
    if "," not in location and "::" not in location:  # a list joins splits on purpose
        for split, shards in splits.items():
            shard_checks.check_one_split(split, shards, shard_format)
    accounting.check_split_names(path, splits)
    shard_checks.check_splits(splits, shard_format, is_subset=is_subset)
    if "{split}" not in location:
        shard_checks.warn_of_split_series(splits)
    return dict(sorted(splits.items()))


def probe(location: str, shard_format: ShardFormat) -> str | None:
    """One shard, if the location clearly holds this format, or None. It gives up early on a large tree of images."""
    path = storage.absolute(location)
    try:
        if storage.is_folder(path):
            shard = _probe_folder(path, shard_format, depth=2)
            return None if shard and is_prepared_by_tfds(os.path.dirname(shard)) else shard
        found = [path] if storage.exists(path) else itertools.chain(*_in_pattern(location)[0].values())
        return next((each for each in found if shard_format.stem(os.path.basename(each)) is not None), None)
    except DataError:
        return None


def is_prepared_by_tfds(folder: str) -> bool:
    return all(storage.exists(f"{folder}/{name}") for name in ("dataset_info.json", "features.json"))


def is_chosen(location: str) -> bool:
    """Whether a location picks shards on purpose, by brackets, by braces or as a list."""
    return bool(re.search(r"\[|\{(?!split\})|::", location)) and not storage.exists(location)


def report_unread(folder: str, names: Iterable[str]) -> None:
    """Reports files and folders that lie beside shards, unless they are hidden, plainly no data, or label maps."""
    unread = sorted(name for name in names if not _NOT_DATA.fullmatch(name))
    if unread:
        notices.unused(folder, f"Beside the shards, these are not read: {abbreviated(unread)}.")


def _report_left_out(root: str, contents: Callable[[str], _Contents], shards: set[str]) -> None:
    left_out = sorted(set(_shards_under(root, contents)) - shards)
    read_folders = set(map(os.path.dirname, shards))
    unpacked = set(map(shard_names.without_compression, shards))
    for path in left_out:
        if os.path.dirname(path) in read_folders and path.rpartition(".")[0] not in unpacked:
            raise DataError(
                f"{path} lies among the shards, but ginfeed cannot unpack it. Unpack it, gzip it, or move it away."
            )
    if left_out:
        notices.warn(
            "unread_shards",
            root,
            f"{len(left_out)} shard(s) are left out: {abbreviated(left_out)}.",
            "To read them, move them beside their split's other shards, plain or gzipped, or give a pattern.",
        )
    folders = {root}
    for folder in map(os.path.dirname, shards):
        while len(folder) > len(root) and folder not in folders:
            folders.add(folder)
            folder = os.path.dirname(folder)
    for folder in sorted(folders):
        found = contents(folder)
        files = (name for name in found.others if name not in shard_lists.FILE_NAMES)
        subfolders = (f"{name}/" for name in found.subfolders if f"{folder}/{name}" not in folders)
        report_unread(folder, [*files, *subfolders])


def _contents(folder: str, shard_format: ShardFormat) -> _Contents:
    found = _Contents(by_stem={}, subfolders=[], unsupported=[], others=[])
    for name in storage.names_in(folder):
        path, stem = f"{folder}/{name}", shard_format.stem(name)
        if SIDE_FILE.search(name) or IMAGE_NAME.fullmatch(name):
            found.others.append(name)
        elif not N_OF_M.match(name) and storage.is_folder(
            path
        ):  # asking an object store about every shard would be slow
            found.subfolders.append(name)
        elif stem is not None:
            found.by_stem.setdefault(stem, []).append(path)
        elif _UNSUPPORTED_COMPRESSION.search(name) and shard_format.stem(name.rpartition(".")[0]) is not None:
            found.unsupported.append(path)
        else:
            found.others.append(name)
    return found


def _shards_under(folder: str, contents: Callable[[str], _Contents], depth: int = 0) -> Iterator[str]:
    """The shards below a folder. It gives up early on a large tree of images, and skips what it may not list."""
    with contextlib.suppress(DataError):
        by_stem, subfolders, unsupported, _ = contents(folder)
        yield from itertools.chain(unsupported, *by_stem.values())
        for name in subfolders[: _SUBFOLDERS_PROBED if depth else None] if depth < 3 else ():
            yield from _shards_under(f"{folder}/{name}", contents, depth + 1)


def _probe_folder(folder: str, shard_format: ShardFormat, depth: int) -> str | None:
    by_stem, subfolders, _, others = _contents(folder, shard_format)
    if by_stem:
        is_numbered = any(re.search(r"\d", os.path.basename(each[0])[len(stem) :]) for stem, each in by_stem.items())
        names_splits = any(map(SPLIT_NAME.fullmatch, by_stem)) and not any(map(SPLIT_NAME.fullmatch, subfolders))
        # An archive or a table often lies beside the images that came with it.
        has_images = any(IMAGE_NAME.fullmatch(name) and not SIDE_FILE.search(name) for name in others)
        is_download = shard_format.needs_extension and (subfolders or has_images)
        return None if is_download and not (is_numbered or names_splits) else next(iter(by_stem.values()))[0]
    likely = [name for name in subfolders if len(subfolders) == 1 or name == "data" or SPLIT_NAME.fullmatch(name)]
    inside = (
        _probe_folder(f"{folder}/{name}", shard_format, depth - 1) for name in likely[:_SUBFOLDERS_PROBED] if depth
    )
    return next(filter(None, inside), None)


def _in_folder(folder: str, contents: Callable[[str], _Contents], depth: int = 2) -> dict[str, list[str]]:
    """Each split's shards, from the names of the shards in a folder or of the subfolders that hold them."""
    by_stem, subfolders, *_ = contents(folder)
    splits = shard_names.name_splits(by_stem)
    inner = {name: contents(f"{folder}/{name}").by_stem for name in subfolders}
    with_shards = [name for name in subfolders if inner[name]]
    wrappers = with_shards or [name for name in subfolders if len(subfolders) == 1 or name == "data"]
    if not splits and depth and len(wrappers) == 1 and not SPLIT_NAME.fullmatch(wrappers[0]):
        return _in_folder(f"{folder}/{wrappers[0]}", contents, depth - 1)
    for name in with_shards:
        mixed = {known[1] for known in map(SPLIT_NAME.fullmatch, inner[name]) if known}
        if by_stem and not SPLIT_NAME.fullmatch(name):
            continue
        if name in splits or len(mixed) > 1:
            problem = (
                f"shards of the splits {sorted(mixed)}" if len(mixed) > 1 else "a split that has shards beside it too"
            )
            raise DataError(f"{folder}/{name} holds {problem}. Give that folder itself, or a pattern with {{split}}.")
        splits[name] = list(itertools.chain(*inner[name].values()))
    return splits


def _in_pattern(location: str) -> tuple[dict[str, list[str]], bool]:
    """Each split's shards, and whether the pattern chooses part of a set on purpose, by brackets or braces."""
    pattern, glob = storage.absolute(location), functools.cache(_glob)
    if "::" in location and not glob(next(brace_patterns.expand_ranges(pattern))):  # WebDataset's list of patterns
        expanded = itertools.chain(*map(brace_patterns.expand, location.split("::")))
        return _match_all(map(storage.absolute, expanded), pattern, glob), True
    # Real names can hold braces and commas, and `{08..100}` can mean 08 or 008. The files that exist decide.
    if glob(next(brace_patterns.expand_ranges(pattern))):
        splits = _match_all(brace_patterns.expand_ranges(pattern), pattern, glob)
        return _sorted_by_number(shard_names.join_numbered(splits)), "[" in pattern or brace_patterns.has_range(pattern)
    return _match_all(map(storage.absolute, brace_patterns.expand(location)), pattern, glob), True


def _match_all(expanded: Iterable[str], pattern: str, glob: Callable[[str], list[str]]) -> dict[str, list[str]]:
    """The shards of each split that the expansions of `pattern` match. Each expansion must match something."""
    splits = collections.defaultdict(list)
    for each in expanded:
        found = glob(each)
        if not found and each != pattern:
            raise DataError(f"{each} is missing, though '{pattern}' includes it. Fix the pattern.")
        for path in found:
            name = _split_in(path, each)
            if name and not SIDE_FILE.search(os.path.basename(path)):
                splits[name].append(path)
    return dict(splits)


def _glob(pattern: str) -> list[str]:
    return sorted(storage.glob(pattern.replace("{split}", "*")), key=by_number)


def _split_in(path: str, pattern: str) -> str | None:
    """The text that `{split}` matches in a path, or `train` if the pattern has no `{split}`."""
    if "{split}" not in pattern:
        return "train"
    pieces = re.split(r"(\{split\}|\*|\?|\[[^\]]+\])", pattern)
    # A whole word is tried first, so that `{split}*` does not stop at its first letter.
    for name in (r"[A-Za-z][A-Za-z0-9]*(?:_[A-Za-z][A-Za-z0-9]*)*", r"[^/]+?"):
        wildcards = {"{split}": "(?P=split)", "*": "[^/]*?"}
        parts = (
            wildcards.get(piece, "[^/]") if position % 2 else re.escape(piece) for position, piece in enumerate(pieces)
        )
        match = re.fullmatch("".join(parts).replace("(?P=split)", f"(?P<split>{name})", 1), path)
        if match:
            return match["split"]
    return None


def _sorted_by_number(splits: dict[str, list[str]]) -> dict[str, list[str]]:
    return {name: sorted(shards, key=by_number) for name, shards in splits.items()}
