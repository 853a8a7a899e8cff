"""Refuses data in which what is left over, or named alike, would change the examples, their labels or their splits.

A source says what it found, and how its user can mend that. Whether it is an error is decided here.
"""

import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources.manifest import ANNOTATION, Manifest
from ginfeed.registry.sources.rules import classes, splits

_FEW_SHARDS = 10
_MOST_SPLITS_COMPARED = 50
_RARE = 10  # a misspelt name is at most a tenth as common as the right one


def check_pairs(manifest: Manifest) -> None:
    """Raises if an image has no annotation while an annotation has no image, since the two may be a pair."""
    for name, spare in manifest.unpaired.items():
        bare = manifest.images_without(name) if spare and name in manifest else []
        if bare:
            raise unpaired_error(manifest.root, bare, spare, "annotations" if name == ANNOTATION else name)


def unpaired_error(root: str, bare: Collection[str], spare: Collection[str], what: str) -> DataError:
    return DataError(
        f"{root}: {min(bare)} has no {what} (images like this: {len(bare):,}), while {min(spare)} belongs to no "
        f"image (files like this: {len(spare):,}). Name each such file for its image, as the others are, and put it "
        "with them. If its image is gone, move it away."
    )


def check_one_split(where: str, split: str, named: Collection[str], remedy: str) -> None:
    """Raises if one split takes what is `named` for several, since it may train on its test set."""
    if len(named) > 1:
        raise DataError(
            f"{where}: the split '{split}' would take what is named {' and '.join(sorted(named))}. {remedy}"
        )


def check_folders(where: str, split: str, folders: Iterable[str], remedy: str) -> None:
    """`check_one_split` for the folders that a split's files lie in."""
    check_one_split(where, split, splits.among_folders(folders), remedy)


def check_split_names(where: str, names: Iterable[str]) -> None:
    """Raises if two splits differ only by their spelling, since one of them would lose examples."""
    usual_first = sorted(names, key=lambda name: (not splits.is_split_name(name), name))
    for one, other in itertools.combinations(usual_first[:_MOST_SPLITS_COMPARED], 2):
        if splits.is_misspelling(one, other):
            raise DataError(
                f"{where}: '{one}' and '{other}' would be two splits. If they are one, spell them alike, and if not, "
                "give them names that differ more."
            )
        if splits.is_same_split(one, other):
            text = f"'{one}' and '{other}' are read as two."
            notices.warn("similar_splits", where, text, "If they are one split, spell them alike.")


def check_class_names(counts: Mapping[str, int], where: Callable[[str], str], parameter: str) -> None:
    """Raises if two classes differ only by their spelling. Listing them in `parameter` says that it is meant.

    Args:
        counts: How often each name occurs. A rare one that is a slip of the keys from a common one is a mistake.
        where: Gives a place that has a name.
        parameter: The setting that lists the classes.
    """
    groups: list[Sequence[str]] = list(classes.similar_classes(counts))
    for pair in classes.slips(counts):
        fewer, more = sorted(counts[name] for name in pair)
        if _RARE * fewer <= more:
            groups.append(pair)
    check_class_groups(groups, sorted(counts), where, parameter)


def check_class_groups(
    groups: Sequence[Sequence[str]], names: Sequence[str], where: Callable[[str], str], parameter: str
) -> None:
    """Raises if there is any group of names that may be one class."""
    if groups:
        one, other = groups[0][:2]
        raise DataError(
            f"{where(one)} has {one!r}, and {where(other)} has {other!r}. If they are one class, spell them alike. "
            f"If not, {classes.how_to_list(names, parameter)}"
        )


def check_shard_numbers(where: str, numbers: Sequence[int], remedy: str) -> None:
    """Raises if rising numbers that count shards have a gap. Sizes, years and offsets count none."""
    steps = [high - low for low, high in itertools.pairwise(numbers)]
    is_count = bool(steps) and numbers[0] <= 1 and (min(steps) == 1 or numbers[-1] < _FEW_SHARDS)
    if is_count and max(steps) > 1:
        missing = next(number + 1 for number, step in zip(numbers, steps, strict=False) if step > 1)
        raise DataError(f"{where}: shard {missing} of {numbers[0]} to {numbers[-1]} is missing. Copy it, or {remedy}")


def check_shard_counts(counts: Mapping[str, int], remedy: str) -> None:
    """Raises if one of several shards is empty, as an interrupted copy leaves it."""
    empty = [shard for shard, count in counts.items() if not count]
    if empty and len(counts) > 1:
        raise DataError(f"{empty[0]} is empty (shards like this: {len(empty):,}). Copy it again, or {remedy}")
