"""Checks that a split has all of its shards and no others, and says which ones it is made of."""

import collections
import itertools
import os
import re
import string
from collections.abc import Iterable, Mapping, Sequence

from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.text import abbreviated
from ginfeed.registry.sources.records import shard_lists, shard_names
from ginfeed.registry.sources.records.shard_names import N_OF_M, SPLIT_NAME, ShardFormat, without_compression
from ginfeed.registry.sources.rules import accounting
from ginfeed.registry.sources.rules.splits import among_folders, usual_split_name


def check_splits(splits: Mapping[str, Sequence[str]], shard_format: ShardFormat, *, is_subset: bool) -> None:
    """Raises or warns if shards are missing or mixed. `is_subset` says that the user has chosen them one by one."""
    for split, shards in splits.items():
        is_counted = is_subset or _check_numbered_sets(shards) | _check_lists(split, shards, shard_format)
        if len(shards) > 1:
            names = (" to " if len(shards) > 2 else " and ").join(map(os.path.basename, (shards[0], shards[-1])))
            notices.understood(folder_of(shards), f"The split '{split}' joins {len(shards):,} shards, {names}.")
        if not is_counted:
            _check_gaps(split, shards)


def warn_of_split_series(splits: Mapping[str, list[str]]) -> None:
    """Warns of splits such as `train0` and `train1`, which may be the shards of one. Years and folds are not."""
    for word, names in shard_names.numbered_series(splits).items():
        shards, numbers = [splits[name][0] for name in names], [int(name.removeprefix(word)) for name in names]
        if len(shards) > 1 and min(numbers) <= 1 and not word.lower().endswith("fold"):
            notices.warn(
                "numbered_splits",
                folder_of(shards),
                f"{abbreviated(names)} are {len(names)} splits, of one shard each.",
                f"If they are the shards of one split, give the pattern {_pattern_for(word, shards)!r}.",
            )


def check_counts(split: str, counts: Mapping[str, int], *, may_be_empty: bool) -> None:
    """Raises for a shard that is empty, or holds fewer examples than a list beside it states."""
    shards, stated = list(counts), dict[str, int | None]()
    for file, listed in shard_lists.beside(shards).items():
        stated |= {
            shard: listed.get(without_compression(shard)) for shard in shards if without_compression(shard) in listed
        }
        wrong = {shard: number for shard, number in stated.items() if number is not None and number != counts[shard]}
        if wrong:
            found = abbreviated([f"{shard} has {counts[shard]:,}, not {number:,}" for shard, number in wrong.items()])
            text = f"{len(wrong)} shard(s) hold another number of examples than it states: {found}."
            if any(counts[shard] < number for shard, number in wrong.items()):
                raise DataError(f"{file}: {text} Copy them again, or correct the list.")
            notices.warn("shard_counts", file, text, "Copy them again, or correct the list.")
    if not may_be_empty:
        remedy = f"if that is meant, give the pattern {_pattern_for(split, shards)!r}."
        accounting.check_shard_counts({shard: counts[shard] for shard in shards if stated.get(shard) != 0}, remedy)


def folder_of(shards: Iterable[str]) -> str:
    """The innermost folder that holds all of these shards."""
    return os.path.dirname(os.path.commonprefix(list(shards)))  # noqa: RUF071 (commonpath would spoil `gs://`)


def _check_numbered_sets(shards: Sequence[str]) -> bool:
    """Raises if a `-of-N` set is incomplete or mixed, or a shard is there twice. Returns whether there is a set."""
    sets = collections.defaultdict(list)
    for shard in shards:
        folder, name = os.path.split(shard)
        numbered = N_OF_M.match(name)
        if numbered:
            sets[f"{folder}/{numbered[1]}"].append((int(numbered[2]), int(numbered[3])))
    for prefix, members in sets.items():
        numbers, totals = {number for number, _ in members}, sorted({total for _, total in members})
        if len(totals) > 1 or len(numbers) < len(members) or max(numbers) > totals[0]:
            raise DataError(f"{prefix}* mixes several sets of shards (of {totals}). Move the old ones away.")
        first = 1 if totals[0] in numbers else 0
        missing = list(itertools.islice((n for n in range(first, first + totals[0]) if n not in numbers), 5))
        if missing:
            raise DataError(
                f"{prefix}* has {len(numbers)} of its {totals[0]} shards; missing are {', '.join(map(str, missing))}"
                f"{', ...' if totals[0] - len(numbers) > len(missing) else ''}. Copy the rest, or choose some on "
                "purpose with a pattern that has a range, such as {00000..00003}."
            )
    twice = [shard for shard, count in collections.Counter(map(without_compression, shards)).items() if count > 1]
    if twice:
        raise DataError(f"{twice[0]} is there both plain and compressed, so it would be read twice. Move one away.")
    if len(sets) > 1:
        text = f"{len(sets)} whole sets of shards are read as one split: {abbreviated([f'{each}*' for each in sets])}."
        notices.warn("merged_shards", folder_of(shards), text, "Unless that is meant, give a pattern for one of them.")
    return bool(sets)


def _check_lists(split: str, shards: Sequence[str], shard_format: ShardFormat) -> bool:
    """Raises if a list beside the shards names one of their series that is missing. Returns whether one lists them."""

    def series(path: str) -> tuple[str, str]:
        return os.path.dirname(path), re.sub(r"\d+$", "", shard_format.stem(os.path.basename(path)) or "")

    present, is_listed = set(map(without_compression, shards)), False
    for file, listed in shard_lists.beside(shards).items():
        known = set(map(series, present.intersection(listed)))
        if not known:
            continue
        is_listed = True
        absent = [path for path in listed if path not in present and series(path) in known]
        missing = shard_lists.missing(absent)
        if missing:
            raise DataError(
                f"{file} lists {len(missing):,} shard(s) that are missing: {abbreviated(missing)}. Copy them, or read "
                f"only those that are here, with the pattern {_pattern_for(split, shards)!r}."
            )
        unlisted = sorted(present.difference(listed))
        if unlisted:
            text = f"It does not list {abbreviated(unlisted)}, which the split '{split}' has."
            notices.warn("unlisted_shards", file, text, "Unless they belong there, move them away.")
    return is_listed


def _check_gaps(split: str, shards: Sequence[str]) -> None:
    """Shards whose names differ only in numbers should count up by one in the first number that differs."""
    series = collections.defaultdict(list)
    for shard in shards:
        series[re.sub(r"\d+", "0", shard)].append(shard)
    for members in series.values():
        digits = [re.findall(r"\d+", each) for each in members]
        columns = (sorted(set(map(int, column))) for column in zip(*digits, strict=True))
        numbers = next((column for column in columns if len(column) > 1), [])
        remedy = f"read only those that are here, with the pattern {_pattern_for(split, shards)!r}."
        accounting.check_shard_numbers(members[0], numbers, remedy)
        gaps = [f"from {low} to {high}" for low, high in itertools.pairwise(numbers) if high > low + 1]
        if gaps:
            notices.warn(
                "shard_gaps",
                folder_of(members),
                f"{abbreviated([os.path.basename(each) for each in members])} are merged as the split '{split}', but "
                f"their numbers jump {abbreviated(gaps)}.",
                "If shards are missing, copy them. If these are different sets, give one file, or a pattern.",
            )


def check_one_split(split: str, shards: Sequence[str], shard_format: ShardFormat) -> None:
    """Raises if the shards, or their folders, are named for several splits."""
    matches = (SPLIT_NAME.fullmatch(shard_format.stem(os.path.basename(shard)) or "") for shard in shards)
    by_name = {usual_split_name(re.split(r"[-_\d]", match[1])[0]) for match in matches if match}
    folder = folder_of(shards)
    by_folder = among_folders(os.path.dirname(shard.removeprefix(folder)) for shard in shards)
    remedy = "To keep them apart, put {split} in the pattern. To join them, name them in braces, as in {train,val}."
    accounting.check_one_split(folder, split, by_name if len(by_name) > 1 else by_folder, remedy)


def _pattern_for(split: str, shards: Sequence[str]) -> str:
    """A pattern for these shards and those of other splits. Its brackets say that whichever are there will do."""
    start = os.path.commonprefix(list(shards))  # noqa: RUF071 (not by folders)
    end = os.path.commonprefix([shard[len(start) :][::-1] for shard in shards])[::-1]  # noqa: RUF071
    parts = re.fullmatch(r"(.*\d)([^\d/]*)", start)
    if len(shards) == 1 and parts:
        start, end = parts.groups()
    start, end = start.rstrip(string.digits), end.lstrip(string.digits)
    if not all(shard[len(start) :][:1].isdigit() for shard in shards):
        return f"{start}[!.]*{end}"
    return re.sub(rf"\b{re.escape(split)}(?=[-.][^/]*$|/[^/]*$)", "{split}", start, count=1) + f"[0-9]*{end}"
