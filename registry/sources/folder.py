"""`folder:`, for pictures in folders: SPLIT/CLASS/FILE, or SPLIT/images and SPLIT/masks."""

import functools
import hashlib
import itertools
import logging
import os
import re
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from ginfeed.registry.catalog import source
from ginfeed.registry.errors import ConfigError, DataError, suggest
from ginfeed.registry.source import Source
from ginfeed.registry.sources import coco_layout
from ginfeed.registry.sources import folder_listing as listing
from ginfeed.registry.sources.folder_files import FileSplit, Paths

_SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing"}

_log = logging.getLogger("ginfeed")


def _holds_pictures(path: str) -> bool:
    if not tf.io.gfile.isdir(path) or coco_layout.is_coco_folder(path):
        return False
    folders = (names for _, names in listing.pictures_under(path, ""))
    return any(listing.PICTURE.fullmatch(name) for names in folders for name in names)


@source("folder", recognizes=_holds_pictures)
def folder(location: str, *, classes: Sequence[str] | None = None) -> Source:
    """Pictures in SPLIT/CLASS/FILE or CLASS/FILE, or in SPLIT/images with their masks in SPLIT/masks.

    `classes` are the names of the classes in the order of their labels. By default they are the sorted
    names of the class folders of all splits.
    """
    if not location:
        raise ConfigError("'folder:' needs a path after the colon.")
    if classes is not None and len(set(classes)) < len(classes):
        raise ConfigError("source.folder.classes names a class twice.")
    return _Folder(location if "://" in location else os.path.abspath(location), classes)


class _Folder(Source):
    def __init__(self, root: str, classes: Sequence[str] | None) -> None:
        self._root, self._given_classes = root, classes
        self._starts = {name: f"{name}/" for name in self._split_folders()} or {"train": ""}

    @property
    def splits(self) -> Sequence[str]:
        return list(self._starts)

    @functools.cached_property
    def class_names(self) -> Sequence[str] | None:
        if self._given_classes is not None:
            return [listing.composed(name) for name in self._given_classes]
        inside = [self._subfolders(start) for start in self._starts.values()]
        if any(map(_is_paired, inside)):
            return None
        names = sorted({listing.composed(name) for folders in inside for name in folders})
        if all(name.isdecimal() for name in names) and (odd := [n for i, n in enumerate(names) if int(n) != i]):
            _log.warning(
                "The class folders of %s are numbers, but labels follow their order as text: '%s' has the label "
                "%d. Use info().class_names, or set the order with source.folder.classes.",
                *(self._root, odd[-1], names.index(odd[-1])),
            )
        return names or None

    def open(self, split: str, fields: Sequence[str]) -> FileSplit:
        return self._open(self._starts[split], fields)[0]

    def identity(self) -> str:
        opened = {name: self._open(start, None) for name, start in self._starts.items()}
        parts = [(name, split.identity(), hashlib.sha256(ranks).hexdigest()) for name, (split, ranks) in opened.items()]
        return repr(("folder", self.class_names, parts))

    def _subfolders(self, start: str) -> list[str]:
        here = os.path.realpath(listing.join(self._root, start))
        names = listing.entries(listing.join(self._root, start))[0]
        # A link back up is neither a split nor a class.
        return [name for name in names if not f"{here}/".startswith(f"{os.path.realpath(f'{here}/{name}')}/")]

    def _split_folders(self) -> list[str]:
        """None if the root is itself the one split. A class can be called `train` too: it holds no folders."""
        top = self._subfolders("")
        named = [name for name in top if name.lower() in _SPLIT_NAMES]
        if _is_paired(top):
            return []
        if len(named) == len(top) or any(self._subfolders(f"{name}/") for name in named):
            return top
        inside = [listing.entries(listing.join(self._root, name)) for name in top]
        shared = set.intersection(*(set(folders) for folders, _ in inside))
        return top if len(top) > 1 and len(shared) > 1 and not any(files for _, files in inside) else []

    def _open(self, start: str, fields: Sequence[str] | None) -> tuple[FileSplit, bytes]:
        """The split and its files' ranks. Without `fields`, it holds all that there is and refuses nothing."""
        subfolders = self._subfolders(start)
        if _is_paired(subfolders):
            return _paired(self._root, start, subfolders, fields)
        is_labelled = bool(subfolders) and fields is not None and "label" in fields
        numbers = {name: number for number, name in enumerate(self.class_names or ())}
        ranks, labels = bytearray(), [np.zeros(0, np.int32)]

        def chunks() -> Iterator[list[str]]:
            for inner, names in listing.pictures_under(self._root, start):
                paths = [inner + name for name in names]
                ranks.extend(b"".join(map(listing.rank, paths)))
                if is_labelled:
                    labels.append(np.full(len(names), self._label(paths[0], start, numbers), np.int32))
                yield paths

        paths = Paths(chunks())
        keys = np.frombuffer(ranks, ">u8")
        order = np.argsort(keys.astype(np.uint64), kind="stable").astype(np.int32)
        columns = {"label": np.concatenate(labels)[order]} if is_labelled else {}
        return FileSplit(self._root, paths, {"image": order}, columns), keys[order].tobytes()

    def _label(self, path: str, start: str, numbers: dict[str, int]) -> int:
        name, slash, _ = listing.composed(path.removeprefix(start)).partition("/")
        where = listing.join(self._root, path)
        if not slash:
            raise DataError(f"{where} lies beside the class folders, so it has no class. Move it into one, or away.")
        if name not in numbers:
            raise DataError(f"{where}: source.folder.classes lacks '{name}'. {suggest(name, numbers, 'classes')}")
        return numbers[name]


def _is_paired(subfolders: Sequence[str]) -> bool:
    return "images" in subfolders and ("masks" in subfolders or len(subfolders) == 1)


def _paired(root: str, start: str, subfolders: Sequence[str], fields: Sequence[str] | None) -> tuple[FileSplit, bytes]:
    images = sorted(_listed(root, f"{start}images/"), key=listing.rank)
    masks: list[str] = []
    files: dict[str, np.ndarray] = {"image": np.arange(len(images))}
    if "masks" in subfolders and (fields is None or "mask" in fields):
        masks = sorted(_listed(root, f"{start}masks/"), key=listing.rank)
        partners = _partners(root, images, masks) if fields else range(len(masks))
        files["mask"] = len(images) + np.array(partners, np.int32)
    if fields and "prev_image" in fields:
        previous = _previous_frames(images)
        files |= {f"prev_{field}": numbers[previous] for field, numbers in files.items() if f"prev_{field}" in fields}
    return FileSplit(root, Paths([images, masks]), files, {}), b"".join(map(listing.rank, [*images, *masks]))


def _listed(root: str, start: str) -> list[str]:
    return [inner + name for inner, names in listing.pictures_under(root, start) for name in names]


def _partners(root: str, images: Sequence[str], masks: Sequence[str]) -> list[int]:
    def stem(path: str, kind: str) -> str:
        return listing.composed(os.path.splitext(path)[0].partition(f"{kind}/")[2])

    by_stem: dict[str, int] = {}
    for number, mask in enumerate(masks):
        if (other := by_stem.setdefault(stem(mask, "masks"), number)) != number:
            raise DataError(f"{listing.join(root, mask)} and {masks[other]} are masks of the same image. Remove one.")
    if lonely := sorted(image for image in images if stem(image, "images") not in by_stem):
        wanted = stem(lonely[0], "images")
        raise DataError(
            f"{listing.join(root, lonely[0])} has no mask ({len(lonely)} of {len(images)} images have none). "
            f"Add masks/{wanted}.png, or remove the image."
        )
    partners = [by_stem[stem(image, "images")] for image in images]
    if unused := sorted(set(range(len(masks))) - set(partners)):
        _log.warning("%d masks have no image and are left out, such as %s.", len(unused), masks[unused[0]])
    return partners


def _previous_frames(images: Sequence[str]) -> np.ndarray:
    """A sequence is the files whose paths differ only in their last number. Its first frame precedes itself."""

    def sequence_and_frame(path: str) -> tuple[str, int]:
        numbered = re.fullmatch(r"(.*?)(\d+)([^\d/]*)", stem := os.path.splitext(path)[0], re.S)
        return (f"{numbered[1]}\0{numbered[3]}", int(numbered[2])) if numbered else (stem, 0)

    frames = sorted((*sequence_and_frame(path), number) for number, path in enumerate(images))
    previous = np.arange(len(images))
    for (sequence, _, number), (next_sequence, _, next_number) in itertools.pairwise(frames):
        if sequence == next_sequence:
            previous[next_number] = number
    return previous
