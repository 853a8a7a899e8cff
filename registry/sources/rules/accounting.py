"""Refuses data in which what is left over, or named alike, would change the examples, their labels or their splits.

A source says what it found, and how its user can mend that. Whether it is an error is decided here.
"""

import collections
import itertools
from collections.abc import Collection, Iterable, Sequence

from ginfeed.registry.core import similar_names
from ginfeed.registry.core.errors import DataError

_FEW_SHARDS = 10
_SPLITS = ("train", "validation", "test")


def check_pairs(where: str, bare_images: Collection[str], spare_annotations: Collection[str]) -> None:
    """Raises if an image has no annotation while an annotation has no image, since the two may be a pair."""
    if bare_images and spare_annotations:
        raise DataError(
            f"{where}: {min(bare_images)} has no annotations (images like this: {len(bare_images):,}), while "
            f"{min(spare_annotations)} belongs to no image (files like this: {len(spare_annotations):,}). Give each "
            "such file its image's name without the extension, and put it with the other annotations. If its image "
            "is gone, move it away."
        )


def split_folders_in(paths: Iterable[str]) -> set[str]:
    """The splits, by their usual names, for which sibling folders of these paths are named."""
    named = collections.defaultdict[str, set[str]](set)
    for folder in {path.rpartition("/")[0] for path in paths}:
        names = folder.split("/")
        for depth, name in enumerate(map(similar_names.usual_split_name, names)):
            if name in _SPLITS:
                named["/".join(names[:depth])].add(name)
    return max(named.values(), key=len, default=set())


def check_one_split(where: str, split: str, named: Collection[str], remedy: str) -> None:
    """Raises if one split takes what is `named` for several, since it may train on its test set."""
    if len(named) > 1:
        raise DataError(
            f"{where}: the split '{split}' would take what is named {' and '.join(sorted(named))}. {remedy}"
        )


def check_split_names(where: str, names: Sequence[str]) -> None:
    """Raises if two splits differ only by their spelling, since one of them would lose examples."""
    for one, other in itertools.combinations(names, 2):
        if similar_names.is_misspelling(one, other):
            raise DataError(
                f"{where}: '{one}' and '{other}' would be two splits. If they are one, spell them alike, and if not, "
                "give them names that differ more."
            )


def check_class_names(where: str, names: Sequence[str], parameter: str) -> None:
    """Raises if two classes differ only by their spelling. Listing them in `parameter` says that it is meant."""
    group = next(similar_names.similar_classes(names), None)
    if group:
        listed = f" = {list(names)}" if len(names) <= 20 else ""
        raise DataError(
            f"{where}: {' and '.join(map(repr, group))} would each have their own label. If they are one class, spell "
            f"them alike. If not, list all classes: bind {parameter}{listed}"
        )


def check_shard_numbers(where: str, numbers: Sequence[int], remedy: str) -> None:
    """Raises if rising numbers that count shards have a gap. Sizes, years and offsets count none."""
    steps = [high - low for low, high in itertools.pairwise(numbers)]
    is_count = bool(steps) and numbers[0] <= 1 and (min(steps) == 1 or numbers[-1] < _FEW_SHARDS)
    if is_count and max(steps) > 1:
        missing = next(number + 1 for number, step in zip(numbers, steps, strict=False) if step > 1)
        raise DataError(f"{where}: shard {missing} of {numbers[0]} to {numbers[-1]} is missing. Copy it, or {remedy}")
