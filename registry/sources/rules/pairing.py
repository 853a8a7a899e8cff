"""Pairs images with their other files: `pair` by any keys, and `FileSet` by the placeholders of path patterns."""

import collections
import copy
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from ginfeed.registry.sources import listing
from ginfeed.registry.sources.rules import frames
from ginfeed.registry.sources.rules.frames import FRAME, Frames
from ginfeed.registry.sources.rules.patterns import ANY_FOLDERS, Matches, Pattern, among, paths_of

# Where LabelImg, Label Studio, Darknet and Roboflow list class names, among the files of boxes.
CLASSES_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")

_NUMBERING = re.compile(r"[0-9a-f]{16,}|[\W\d_]")


class Pairing(NamedTuple):
    """The files of one field, by the keys that they share with images."""

    by_key: Mapping[str, str]
    rivals: Mapping[str, Sequence[str]]  # for a file in `by_key`, the others that have its key
    orphans: Sequence[str]  # the files that have no image, sorted


def pair(image_keys: Collection[str], keys: Sequence[str], paths: Sequence[str]) -> Pairing:
    """Pairs files that have these keys. Of several with one key, the one with the first path is the image's."""
    by_key = dict(zip(keys, paths, strict=True))
    rivals = collections.defaultdict[str, list[str]](list)
    if len(by_key) < len(keys):
        by_key = {}
        for path, key in sorted(zip(paths, keys, strict=True)):
            if by_key.setdefault(key, path) != path:
                rivals[by_key[key]].append(path)
    orphans = [by_key[key] for key in by_key.keys() - set(image_keys)]
    orphans += [rival for path in orphans for rival in rivals.get(path, ())]
    return Pairing(by_key, dict(rivals), sorted(p for p in orphans if p.rpartition("/")[2] not in CLASSES_FILES))


def are_numbered_alike(paths: Iterable[str]) -> bool:
    """Whether files differ only in their numbers, as `a_mask.png` and `a_mask_1.png` do."""
    return len({_NUMBERING.sub("", path) for path in paths}) == 1


class FileSet:
    """What one walk found. A file that fits several patterns goes to those that spell out most of its path.

    Args:
        patterns: The pattern of each field.
        walk: Goes through the folders from `start` down, and asks its argument whether to enter each.
        start: The folder that the patterns start from, as a path from the data's with a final slash.
        mirrored: Whether `**` always pairs files. If not, it does only where the placeholders leave a doubt.
    """

    def __init__(
        self,
        patterns: Mapping[str, Pattern],
        walk: Callable[[listing.Enters], listing.Walk],
        *,
        start: str = "",
        mirrored: bool = False,
    ) -> None:
        self.patterns, self._start, self._mirrored = patterns, start, mirrored
        self.files: dict[str, list[Matches]] = {field: [] for field in patterns}
        self.frames: dict[str, dict[str, Frames]] = {}  # after `of_clips`: by field, and by the first frame's path
        self.unmatched: list[str] = []  # with a final slash, a folder that was not entered
        self._pairings: dict[str, tuple[Sequence[str], Pairing]] = {}
        for folder, inside in walk(self._enters):
            self._add(folder, inside)

    def of_clips(self) -> "FileSet":
        """The set in which the first frame of each video stands for all of them."""
        clips = copy.copy(self)
        clips.files, clips.frames, clips._pairings = dict(self.files), {}, {}
        for field, pattern in self.patterns.items():
            if FRAME in pattern.placeholders:
                videos = frames.grouped(path for each in self.files[field] for path in each.around(FRAME, pattern))
                clips.frames[field] = {video.first: video for video in videos}
                clips.files[field] = among(self.files[field], clips.frames[field])
        return clips

    def pairing(self, field: str) -> Pairing:
        return self._paired(field)[1]

    def paths(self, field: str, images: Sequence[Matches]) -> list[str]:
        """Each image's file of a field, or '' if it has none."""
        placeholders, pairing = self._paired(field)
        return [pairing.by_key.get(key, "") for key in _keys(images, placeholders)]

    def _enters(self, folder: str) -> bool:
        could_fit = any(pattern.enters(folder.removeprefix(self._start)) for pattern in self.patterns.values())
        if not could_fit:
            self.unmatched.append(folder)
        return could_fit

    def _add(self, folder: str, inside: listing.Contents) -> None:
        tried = {field: pattern.match(folder, inside, self._start) for field, pattern in self.patterns.items()}
        found = {field: matches for field, matches in tried.items() if matches}
        for field, matches in found.items():
            length = self.patterns[field].literal_length
            closer = [found[other] for other in found if self.patterns[other].literal_length > length]
            own = matches.only(_without(matches.names(), closer)) if closer else matches
            if own.joined_names:
                self.files[field].append(own)
        names = inside.images + inside.others
        if all(matches.size < len(names) for matches in found.values()):
            self.unmatched += [folder + name for name in _without(names, found.values())]

    def _paired(self, field: str) -> tuple[Sequence[str], Pairing]:
        """The placeholders that pair a field's files, and the pairs."""
        if field not in self._pairings:
            placeholders, images = self.patterns[field].placeholders, self.files["image"]
            if field in self.frames or FRAME not in self.patterns["image"].placeholders:
                placeholders = [name for name in placeholders if name != FRAME]
            if "**" in self.patterns["image"].text and "**" in self.patterns[field].text:
                # Names may repeat, as the frames 1.png of many videos do.
                keys = (_keys(each, placeholders) for each in (images, self.files[field]))
                if self._mirrored or any(len(set(each)) < len(each) for each in keys):
                    placeholders = [*placeholders, ANY_FOLDERS]
            files = self.files[field]
            pairing = pair(_keys(images, placeholders), _keys(files, placeholders), paths_of(files))
            self._pairings[field] = placeholders, pairing
        return self._pairings[field]


def _keys(files: Sequence[Matches], placeholders: Sequence[str]) -> list[str]:
    # Text takes less memory than tuples, and the garbage collector does not go through it.
    return [key for each in files for key in map("/".join, zip(*map(each.column, placeholders), strict=True))]


def _without(names: Sequence[str], others: Iterable[Matches]) -> list[str]:
    taken = {name for each in others for name in each.names()}
    return [name for name in names if name not in taken]
