"""The names of splits: which words mean one, which spellings are one, and what each source calls its own."""

import collections
import difflib
import functools
import itertools
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ginfeed.registry.core.errors import DataError

VALIDATION_NAMES = ("validation", "val", "valid")  # by preference

_USUAL_NAMES = {"training": "train", "val": "validation", "valid": "validation", "testing": "test"}
_MAIN_SPLITS = ("train", "validation", "test")
SPLIT_NAMES = frozenset([*_USUAL_NAMES, *_MAIN_SPLITS, "dev", "eval"])
_SPLIT_OF_WORD = {name: _USUAL_NAMES.get(name, name) for name in SPLIT_NAMES}
_SPLIT_OF_WORD |= {"eval": "validation", "trainval": "trainval", "minival": "minival"}

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_LEADING_SPLIT = re.compile("|".join(sorted(SPLIT_NAMES, key=len, reverse=True)), re.I)
_FILLER_WORDS = {"set", "data", "image", "images", "img", "imgs", "rgb", "input", "inputs", "part", "batch", "shard"}
_MISSPELT = 0.75  # difflib's ratio for one wrong letter of four


class Spelling(NamedTuple):
    """How a source turns the text that names a split into the split's name."""

    renamed: Mapping[str, str]  # by lowercase text
    lowercases_all: bool = False
    joins_validation: bool = False


# Fingerprints hold these names, so the sources keep their differences. `find_split` hides most of them from users.
AS_WRITTEN = Spelling({})
_LOWERCASE = {name: name for name in SPLIT_NAMES}
IN_PATTERNS = Spelling(_LOWERCASE | {"training": "train", "testing": "test"})
IN_CELLS = Spelling({}, lowercases_all=True, joins_validation=True)
IN_FILE_NAMES = Spelling({"training": "train"}, lowercases_all=True)


def spelt(texts: Collection[str], spelling: Spelling) -> dict[str, str]:
    """The split for each text, in their sorted order. Two are renamed to one only if they are `validation`."""
    names = {text: text.lower() if spelling.lowercases_all else text for text in sorted(texts)}
    renamed = {text: spelling.renamed.get(text.lower(), name) for text, name in names.items()}
    uses = collections.Counter(renamed.values())
    names = {text: name if uses[name] == 1 else names[text] for text, name in renamed.items()}
    if spelling.joins_validation:
        aliases = [name for name in VALIDATION_NAMES if name in names.values()]
        names = {text: aliases[0] if name in aliases else name for text, name in names.items()}
    return names


def usual_split_name(name: str) -> str:
    """`train`, `validation` or `test` for any of their spellings, such as `Training`. Another name stays as it is."""
    return _USUAL_NAMES.get(name.lower(), name.lower()) if is_split_name(name) else name


def is_split_name(name: str) -> bool:
    return name.lower() in SPLIT_NAMES


def find_split(name: str, splits: Collection[str]) -> str:
    """The data's own spelling of a split's name, or else that name."""
    if name in splits:
        return name
    same = [split for split in splits if usual_split_name(split) == usual_split_name(name)]
    return max(same, key=lambda split: (split == "validation", -len(split)), default=name)


def words(name: str) -> list[str]:
    """The words of a name in lowercase: `val` and `set` for `ValSet_2017`."""
    return [word.lower() for word in _WORD.findall(name)]


def split_words(name: str) -> list[str]:
    return [word for word in words(name) if word in _SPLIT_OF_WORD]


def named_in(name: str) -> set[str]:
    """The splits that a name speaks of, each in one spelling: `validation` for `my_val.json`."""
    return {_SPLIT_OF_WORD[word] for word in split_words(name)}


def around_split_word(name: str, siblings: Collection[str] = ()) -> tuple[str, str] | None:
    """The text before and after a name's word for a split. `trainset` has one if a sibling is `testset`."""
    for word in _WORD.finditer(name):
        if is_split_name(word[0]):
            return name[: word.start()], name[word.end() :]
    ending = _after_leading_split(name)
    if ending and any(other != name and _after_leading_split(other) == ending for other in siblings):
        return "", ending
    return None


def look_like_splits(names: Collection[str]) -> bool:
    """Whether one name is for training and one for testing, as `seg_train` and `test1` are."""
    rests: dict[bool, list[set[str]]] = {True: [], False: []}
    for name in names:
        around = around_split_word(name, names)
        if around:
            word = name.removeprefix(around[0]).removesuffix(around[1])
            rests[usual_split_name(word) == "train"].append(set(words(" ".join(around))) - _FILLER_WORDS - SPLIT_NAMES)
    # `bullet_train` and `test_tube` are classes.
    return any(not one or not other or one & other for one, other in itertools.product(*rests.values()))


def are_split_folders(names: Collection[str]) -> bool:
    """Whether folders are splits: one is named as such, or each has such a word, as `train2017` has."""
    return any(map(is_split_name, names)) or all(SPLIT_NAMES.intersection(words(name)) for name in names)


def among_folders(folders: Iterable[str]) -> set[str]:
    """The splits, by their usual names, for which siblings in these paths of folders are named.

    Their names must be alike but for that word, as `train2017` and `val2017` are.
    """
    named = collections.defaultdict[tuple[str, str], set[str]](set)
    for folder in set(folders):
        names = folder.split("/")
        for depth, name in enumerate(names):
            rest, split = _apart(name)
            if split in _MAIN_SPLITS:
                named["/".join(names[:depth]), rest].add(split)
    return max(named.values(), key=len, default=set())


@functools.lru_cache
def _apart(name: str) -> tuple[str, str]:
    """What else a name says than a split, less its digits, and that split or ''."""
    around = around_split_word(name)
    if not around:
        return name, ""
    word = name.removeprefix(around[0]).removesuffix(around[1])
    return re.sub(r"\d", "", "/".join(around)).lower(), usual_split_name(word)


def by_folder(paths: Sequence[str], where: str) -> list[str]:
    """Each path's split: the first folder in it that is named as one. If no path has such, all are in `train`."""
    found = [next(filter(is_split_name, path.split("/")[:-1]), "") for path in paths]
    if not any(found):
        return ["train"] * len(paths)
    if not all(found):
        stray = paths[found.index("")]
        raise DataError(f"{where}: {stray} is in no split's folder, though other files are. Move it into one, or away.")
    return found


def is_misspelling(one: str, other: str) -> bool:
    """Whether two splits are surely one: spelt alike, or one a slip of the keys from a usual name."""
    one, other = _folded(one), _folded(other)
    if re.sub(r"[\s_-]", "", one) == re.sub(r"[\s_-]", "", other) or {one, other} == {"train", "training"}:
        return True
    usual, odd = (one, other) if one in SPLIT_NAMES else (other, one)
    if usual not in SPLIT_NAMES or odd in SPLIT_NAMES or not is_same_split(usual, odd):
        return False
    is_lettered = odd[:-1] == usual and odd[-1] in "abc"  # as trainA and trainB are
    return not is_lettered and (odd[0] == usual[0] or sorted(odd) == sorted(usual))


def similar_splits(names: Sequence[str]) -> Iterator[tuple[str, str]]:
    return (pair for pair in itertools.combinations(names, 2) if is_same_split(*pair))


def is_same_split(one: str, other: str) -> bool:
    """Whether two names probably mean one split, as `train` and `trian` do. `fold1` and `fold2` do not."""
    one, other = _folded(one), _folded(other)
    if is_split_name(one) and is_split_name(other):
        return usual_split_name(one) == usual_split_name(other)
    parts, other_parts = (re.findall(r"\d+|[^\W\d_]+", each) for each in (one, other))
    if "".join(parts) == "".join(other_parts):
        return True
    if len(parts) != len(other_parts) or "trainval" in (one, other):
        return False
    pair, *more = [pair for pair in zip(parts, other_parts, strict=True) if pair[0] != pair[1]]
    if more or not "".join(pair).isalpha() or min(map(len, pair)) < 2:
        return False
    return sorted(pair[0]) == sorted(pair[1]) or difflib.SequenceMatcher(None, *pair).ratio() >= _MISSPELT


def _folded(name: str) -> str:
    """In lowercase, and with plain letters for full-width ones."""
    return unicodedata.normalize("NFKC", name).lower()


def _after_leading_split(name: str) -> str | None:
    found = _LEADING_SPLIT.match(name)
    return name[found.end() :] if found else None
