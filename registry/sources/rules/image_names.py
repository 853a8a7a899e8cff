"""Finds images by what a list or a table calls them."""

import collections
from collections.abc import Iterable

from ginfeed.registry.core.text import nfc
from ginfeed.registry.sources.storage import IMAGE_NAME, VIDEO_NAME


class ImageNames:
    """Some images, by their paths or the ends of those, with any extension or none."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._by_stem = collections.defaultdict[str, list[str]](list)
        for path in paths:
            self._by_stem[stem_of(path)].append(path)

    def named(self, text: str) -> list[str]:
        """The paths that fit. The text may also be a whole path from the machine where the list was made."""
        text = "/" + text.replace("\\", "/").removeprefix("./")
        paths = self._by_stem.get(stem_of(text), [])
        for form in (nfc, _without_extension):
            found = [path for path in paths if _ends_alike(form(f"/{path}"), form(text))]
            if found:
                return found
        return []


def stem_of(path: str) -> str:
    return _without_extension(path.replace("\\", "/").rpartition("/")[2])


def _ends_alike(one: str, other: str) -> bool:
    return one.endswith(other) or other.endswith(one)


def _without_extension(name: str) -> str:
    return nfc(name.rpartition(".")[0] if IMAGE_NAME.fullmatch(name) or VIDEO_NAME.fullmatch(name) else name)
