"""`FileSet`: the files that fit a pattern for each field, paired with their images, and the files that fit none."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from ginfeed.registry.sources.files import box_files, listing
from ginfeed.registry.sources.files.folders.patterns import ANY_FOLDERS, Matches, Pattern, paths_of

Walk = Callable[[Callable[[str], bool]], Iterable[tuple[str, listing.Contents]]]  # `listing.walk`, given `enters`


class Pairing(NamedTuple):
    """The files of one field, by the values that pair them with images."""

    placeholders: Sequence[str]
    by_key: Mapping[str, str]
    rivals: Mapping[str, str]  # for a file, another with the same values
    orphans: Sequence[str]  # the files that have no image, sorted

    def paths(self, images: Sequence[Matches]) -> list[str | None]:
        """Each image's file, or None if it has none."""
        return list(map(self.by_key.get, _keys(images, self.placeholders)))


class FileSet:
    """What one walk found. A file that fits several patterns goes to those that spell out most of its path.

    Args:
        root: The data's folder. All paths start from it.
        patterns: The pattern of each field.
        start: The folder that the patterns start from, with a final slash.
        walk: Goes through the folders from `start` down, if they are not simply to be listed.
        mirrored: Whether `**` always pairs files. If not, it does only where the placeholders leave a doubt.
    """

    def __init__(
        self,
        root: str,
        patterns: Mapping[str, Pattern],
        *,
        start: str = "",
        walk: Walk | None = None,
        mirrored: bool = False,
    ) -> None:
        self.root, self.patterns, self._mirrored = root, patterns, mirrored
        self.files: dict[str, list[Matches]] = {field: [] for field in patterns}
        self.unmatched: list[str] = []  # with a final slash, a folder that was not entered
        self._pairings: dict[str, Pairing] = {}

        def enters(folder: str) -> bool:
            if not (could_fit := any(each.enters(folder.removeprefix(start)) for each in patterns.values())):
                self.unmatched.append(folder)
            return could_fit

        for folder, inside in (walk or functools.partial(listing.walk, root, start))(enters):
            found = {field: each for field in patterns if (each := patterns[field].match(folder, inside, start))}
            for field, each in found.items():
                closer = [found[f] for f in found if patterns[f].literal_length > patterns[field].literal_length]
                if (own := each.only(_without(each.names(), closer)) if closer else each).joined_names:
                    self.files[field].append(own)
            if all(each.size < len(inside.images) + len(inside.others) for each in found.values()):
                self.unmatched += [folder + name for name in _without(inside.images + inside.others, found.values())]

    def pairing(self, field: str) -> Pairing:
        if field not in self._pairings:
            self._pairings[field] = self._pair(field, self.patterns[field].placeholders)
        return self._pairings[field]

    def _pair(self, field: str, placeholders: Sequence[str]) -> Pairing:
        keys, image_keys = _keys(self.files[field], placeholders), _keys(self.files["image"], placeholders)
        by_key = dict(zip(keys, paths := paths_of(self.files[field]), strict=True))
        known = set(image_keys)
        is_in_doubt = len(by_key) < len(keys) or len(known) < len(image_keys)  # as for the frames 1.png of many videos
        can_use_folders = ANY_FOLDERS not in placeholders and all(
            "**" in self.patterns[f].text for f in ("image", field)
        )
        if can_use_folders and (is_in_doubt or self._mirrored):
            return self._pair(field, [*placeholders, ANY_FOLDERS])
        rivals = {by_key[key]: path for key, path in zip(keys, paths, strict=True) if by_key[key] != path}
        orphans = (by_key[key] for key in by_key.keys() - known)
        orphans = (path for path in orphans if path.rpartition("/")[2] not in box_files.CLASSES_FILES)
        return Pairing(placeholders=placeholders, by_key=by_key, rivals=rivals, orphans=sorted(orphans))


def _keys(files: Sequence[Matches], placeholders: Sequence[str]) -> list[str]:
    # Text takes less memory than tuples, and the garbage collector does not go through it.
    return [key for each in files for key in map("/".join, zip(*map(each.column, placeholders), strict=True))]


def _without(names: Sequence[str], others: Iterable[Matches]) -> list[str]:
    taken = {name for each in others for name in each.names()}
    return [name for name in names if name not in taken]
