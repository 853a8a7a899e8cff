"""The names and the numbers of classes."""

import collections
import dataclasses
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np

from ginfeed.registry.core.errors import ConfigError, DataError, suggest
from ginfeed.registry.core.text import nfc

BACKGROUND = "background"

_SHORTEST_WITH_A_DROPPED_LETTER = 6  # `cart` and `cat` are two words
_MOST_LISTED = 20


@dataclasses.dataclass(frozen=True)
class Classes:
    """A data set's classes, in the order of their labels."""

    names: Sequence[str] | None = None
    ids: Sequence[int] | None = None  # the data's own, if labels are not those
    count: int | None = None  # needed only if there are no names

    @property
    def total(self) -> int | None:
        return len(self.names) if self.names else self.count


def given(names: Sequence[str] | None, parameter: str) -> list[str] | None:
    """The names that a parameter lists, in the form in which names are compared."""
    if names is None:
        return None
    composed = [nfc(str(name)) for name in names]
    if len(set(composed)) < len(composed):
        raise ConfigError(f"{parameter} names a class twice.")
    return composed


def with_background(names: Sequence[str]) -> list[str]:
    """The classes of masks that are drawn on a background of 0, unless the first is named for that already."""
    is_there = bool(names) and names[0].strip("_").lower() == BACKGROUND
    return list(names) if is_there else [BACKGROUND, *names]


def numbers_of(seen: Sequence[str], names: Sequence[str], where: Callable[[str], str], parameter: str) -> np.ndarray:
    """The int32 label of each name that was seen. `where` gives a place that has a name."""
    label_of = {name: label for label, name in enumerate(names)}
    lacking = sorted(set(seen) - label_of.keys())
    if lacking:
        raise DataError(
            f"{where(lacking[0])}: {parameter} lacks {lacking[0]!r}. {suggest(lacking[0], names, 'classes')} Mend the "
            f"data, or {how_to_list([*names, *lacking], parameter)}"
        )
    return np.array([label_of[name] for name in seen], np.int32)


def how_to_list(names: Sequence[str], parameter: str) -> str:
    """The end of a message."""
    return f"bind {parameter} = {list(names)}" if len(names) <= _MOST_LISTED else f"list all in {parameter}."


def similar_classes(names: Collection[str]) -> Iterator[list[str]]:
    """Groups that differ only in case, accents, spaces or punctuation. In single letters, that may be the point."""
    groups = collections.defaultdict[str, dict[str, None]](dict)
    for name in names:
        groups[_plain(name)][name] = None
    return (list(group) for key, group in groups.items() if len(group) > 1 and len(key) > 1)


def slips(names: Collection[str]) -> Iterator[tuple[str, str]]:
    """Pairs that differ by a slip of the keys inside the word: two letters swapped, or one dropped."""
    known = set(names)
    for name in sorted(known):
        for place in range(1, len(name) - 1):
            if not name[place : place + 2].isalpha() or not name.isascii():
                continue
            swapped = name[:place] + name[place + 1] + name[place] + name[place + 2 :]
            if swapped in known and swapped > name:
                yield name, swapped
            shorter = name[:place] + name[place + 1 :]
            if shorter in known and len(name) >= _SHORTEST_WITH_A_DROPPED_LETTER:
                yield name, shorter


def _plain(name: str) -> str:
    # Only Latin accents: in other scripts, marks make other words.
    letters = re.sub(r"(?<=[a-z])[\u0300-\u036f]+", "", unicodedata.normalize("NFKD", name.strip()).casefold())
    return re.sub(r"(?<!\d)[\s_-]+(?=\D)|[\x00-\x1f\u200b]|(?<=\w)\.$", "", letters)
