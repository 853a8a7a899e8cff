"""`{frame}` in a path: the files that differ only there are the frames of one video, in the order of their numbers."""

import collections
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ginfeed.registry.core.errors import DataError

FRAME = "frame"

_LAST_NUMBER = re.compile(r"(.*?)([0-9]+)([^0-9]*)", re.S)


class Frames(NamedTuple):
    """The paths of one video's frames. Each is `before`, one of `texts`, and `after`."""

    before: str
    after: str
    texts: Sequence[str]

    @property
    def first(self) -> str:
        return self.before + self.texts[0] + self.after

    @property
    def numbers(self) -> list[int]:
        return [int(_parts(text)[1]) for text in self.texts]

    def cell(self) -> str:
        """Its value in a manifest's column, which `FileSplit` takes apart."""
        return "\0".join([self.before, self.after, *self.texts])


def grouped(paths: Iterable[tuple[str, str, str]]) -> list[Frames]:
    """The videos among paths, each of which is given as what is before its frame, the frame, and what is after."""
    texts = collections.defaultdict(list)
    for before, text, after in paths:
        texts[before, after].append(text)
    return [_ordered(Frames(before, after, own)) for (before, after), own in texts.items()]


def _ordered(frames: Frames) -> Frames:
    parts = list(map(_parts, frames.texts))
    by_number: dict[int, str] = {}
    for text, (start, number, end) in zip(frames.texts, parts, strict=True):
        path = frames.before + text + frames.after
        if not number:
            raise DataError(f"{path} has no number where {{frame}} stands. Move it away, or narrow the pattern.")
        if (start, end) != parts[0][::2] or by_number.setdefault(int(number), text) != text:
            raise DataError(
                f"{path} and {frames.first} would be frames of one video, though their numbers do not tell their "
                "order. Let {frame} stand for the number alone, as in '{name}_{frame}.jpg'."
            )
    return frames._replace(texts=[by_number[number] for number in sorted(by_number)])


def _parts(text: str) -> tuple[str, str, str]:
    found = _LAST_NUMBER.fullmatch(text)
    return (found[1], found[2], found[3]) if found else (text, "", "")
