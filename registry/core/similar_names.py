"""Finds the names of classes and of splits that are almost surely two spellings of one."""

import collections
import difflib
import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence

VALIDATION_NAMES = ("validation", "val", "valid")  # any of these finds the one that the data has
_SYNONYMS = ({"train", "training"}, {*VALIDATION_NAMES}, {"test", "testing"})
SPLIT_NAMES = frozenset(["dev", "eval"]).union(*_SYNONYMS)

_MISSPELT = 0.75  # difflib's ratio for one wrong letter of four


def similar_classes(names: Sequence[str]) -> Iterator[list[str]]:
    """Groups that differ only in case, spaces, hyphens and underscores. In single letters, case may be the point."""
    groups = collections.defaultdict[str, dict[str, None]](dict)
    for name in names:
        groups[re.sub(r"(?<!\d)[\s_-]+(?=\D)", "", name.strip()).casefold()][name] = None
    return (list(group) for key, group in groups.items() if len(group) > 1 and len(key) > 1)


def similar_splits(names: Sequence[str]) -> Iterator[tuple[str, str]]:
    return (pair for pair in itertools.combinations(names, 2) if is_same_split(*pair))


def is_same_split(one: str, other: str) -> bool:
    """Whether two names probably mean one split, as `train` and `trian` do. `fold1` and `fold2` do not."""
    one, other = (unicodedata.normalize("NFKC", name).lower() for name in (one, other))  # full-width letters, accents
    if (both := {one, other}) <= SPLIT_NAMES:
        return len(both) == 1 or any(both <= synonyms for synonyms in _SYNONYMS)
    words, other_words = (re.findall(r"\d+|[^\W\d_]+", each) for each in (one, other))
    if "".join(words) == "".join(other_words):
        return True
    if len(words) != len(other_words) or "trainval" in both:
        return False
    differing = [pair for pair in zip(words, other_words, strict=True) if pair[0] != pair[1]]
    if len(differing) > 1 or not "".join(pair := differing[0]).isalpha() or min(map(len, pair)) < 2:
        return False
    return sorted(pair[0]) == sorted(pair[1]) or difflib.SequenceMatcher(None, *pair).ratio() >= _MISSPELT
