"""Finds the names of classes and of splits that are almost surely two spellings of one."""

import collections
import difflib
import itertools
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence

VALIDATION_NAMES = ("validation", "val", "valid")
_SYNONYMS = ({"train", "training"}, {*VALIDATION_NAMES}, {"test", "testing"})
SPLIT_NAMES = frozenset(["dev", "eval"]).union(*_SYNONYMS)

_USUAL_NAMES = {"training": "train", "val": "validation", "valid": "validation", "testing": "test"}
_MISSPELT = 0.75  # difflib's ratio for one wrong letter of four


def usual_split_name(name: str) -> str:
    """`train`, `validation` or `test` for any of their spellings, such as `Training`. Another name stays as it is."""
    return _USUAL_NAMES.get(name.lower(), name.lower()) if name.lower() in SPLIT_NAMES else name


def find_split(name: str, splits: Collection[str]) -> str:
    """The data's own spelling of a split's name, or else that name."""
    if name in splits:
        return name
    same = [split for split in splits if usual_split_name(split) == usual_split_name(name)]
    return max(same, key=lambda split: (split == "validation", -len(split)), default=name)


def is_misspelling(one: str, other: str) -> bool:
    """Whether two splits are surely one: spelt alike, or one a slip of the keys from a usual name."""
    one, other = (unicodedata.normalize("NFKC", name).lower() for name in (one, other))
    if re.sub(r"[\s_-]", "", one) == re.sub(r"[\s_-]", "", other) or {one, other} == {"train", "training"}:
        return True
    usual, odd = (one, other) if one in SPLIT_NAMES else (other, one)
    is_lettered = odd[:-1] == usual and odd[-1] in "abc"  # as trainA and trainB are
    is_near = usual in SPLIT_NAMES and odd not in SPLIT_NAMES and is_same_split(usual, odd)
    return is_near and not is_lettered and (odd[0] == usual[0] or sorted(odd) == sorted(usual))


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
