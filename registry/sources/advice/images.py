"""Searches for the images that a table or an annotation file lists."""

import itertools
import os
from collections.abc import Iterator, Sequence

from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources import listing, storage
from ginfeed.registry.sources.advice import looks
from ginfeed.registry.sources.layouts.base import ImagesNotFoundError, Place

_MOST_FOLDERS = 200
_MOST_PLACES = 3
_EXTENSIONS = [f".{form(name)}" for name in "jpg png jpeg tif tiff bmp webp npy".split() for form in (str, str.upper)]


def with_advice(error: ImagesNotFoundError) -> DataError:
    places = _places(error.near, list(error.paths))
    return DataError(f"{error} {(places and error.remedy(places)) or error.otherwise}")


def _places(near: str, paths: Sequence[str]) -> list[Place]:
    """The nearest folders that hold most of the images, by their whole paths or else by the ends of those."""
    rings = [[top, *itertools.islice(_below(top), _MOST_FOLDERS)] for top in (near, os.path.dirname(near))]
    extensions = [""] if storage.IMAGE_NAME.fullmatch(paths[0]) else ["", *_EXTENSIONS]
    for ends, folders in itertools.product(listing.endings(paths), rings):
        tried = (Place(folder, ends[0], extension) for folder in folders for extension in extensions)
        places = list(itertools.islice((place for place in tried if _holds(place, ends)), _MOST_PLACES))
        if places:
            return places
    return []


def _holds(place: Place, paths: Sequence[str]) -> bool:
    files = [storage.join(place.folder, path + place.extension) for path in paths[: listing.FILES_PROBED]]
    if not storage.exists(files[0]) or 2 * sum(map(storage.exists, files)) <= len(files):
        return False
    return looks.pixels_of(files[0]) is not None


def _below(root: str) -> Iterator[str]:
    """The folders up to three levels below `root`, the nearest first."""
    level = [root]
    for _ in range(3):
        parents, level = level, []
        for parent in parents:
            inner = [storage.join(parent, name) for name in listing.contents_if_any(parent).folders]
            level += inner
            yield from inner
