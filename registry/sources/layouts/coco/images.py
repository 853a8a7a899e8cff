"""Finds the images that a file of COCO annotations names, since the file does not say where they lie."""

import functools
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.text import nfc
from ginfeed.registry.sources import listing, storage
from ginfeed.registry.sources.layouts.base import ImagesNotFoundError, Place
from ginfeed.registry.sources.layouts.coco.files import AnnotationFile
from ginfeed.registry.sources.rules import splits

_MOST_FOLDERS_LISTED = 200
_IMAGE_WORDS = {"image", "images", "img", "imgs", "data", "set"}  # `val_images` holds images, and `val_masks` does not


class Images(NamedTuple):
    """A folder, and the path of each image from it."""

    folder: str
    paths: Sequence[str]


def find(file: AnnotationFile, paths: Sequence[str], bound: str | None, *, are_urls: bool, is_for_all: bool) -> Images:
    """Where a file's images lie: in `bound` if it is set, or else in the usual place that holds them.

    Paths often start with folders of the machine that wrote them. Those are left off only in `bound`, or for URLs.
    `is_for_all` says that `bound` is not for this split alone.
    """
    here = os.path.dirname(file.path)
    if not paths:
        return Images(here, paths)
    if bound is not None:
        bound = os.path.expanduser(bound).replace("{split}", file.split or "train")
        bound = bound if storage.is_absolute(bound) else storage.join(here, bound)
    for ends in listing.endings(paths) if bound is not None or are_urls else [paths]:
        folder = _usual_folder(file, ends) if bound is None else _first_holding([bound], ends)
        if not folder:
            continue
        if ends is not paths:
            notices.understood(file.path, f"The image '{paths[0]}' is {storage.join(folder, ends[0])}.")
        if file.split and is_for_all:
            _refuse_if_passed_over(file, folder, ends)
        return Images(folder, ends)
    raise ImagesNotFoundError(
        f"{file.path}: its images, such as '{paths[0]}', are not in {bound or 'a usual place'}.",
        here,
        paths,
        functools.partial(_remedy, file),
        "Bind source.coco.images to their folder, in which {split} may stand for the split. Images whose paths differ "
        "only in their folders must lie in those folders.",
    )


def _splits_of(file: AnnotationFile) -> set[str]:
    """The splits that a file is named for, by its layout, its own name, or its folder's."""
    folder = os.path.basename(os.path.dirname(file.path))
    return splits.named_in(file.split or "") or splits.named_in(listing.stem(file.path)) or splits.named_in(folder)


def report_unlisted(root: str, folders: Collection[str], listed: Iterable[Sequence[str]]) -> None:
    """Tells of the images in these folders whose names are in none of `listed`."""
    if not notices.is_unused_shown() or storage.is_remote(root) or len(folders) > _MOST_FOLDERS_LISTED:
        return
    known = {nfc(path.rpartition("/")[2]) for paths in listed for path in paths}
    others = [
        os.path.join(folder, name)
        for folder in folders
        for name in listing.contents_if_any(root + folder).images
        if nfc(name) not in known and storage.IMAGE_NAME.fullmatch(name)
    ]
    if others:
        text = f"Images that the annotations do not list are left out: {len(others):,}, such as {min(others)}."
        notices.unused(root, text)


def _usual_folder(file: AnnotationFile, paths: Sequence[str]) -> str | None:
    here = os.path.dirname(file.path)
    roots = [here, os.path.dirname(here)]
    for root in roots:
        folder = _folder_in(root, file, paths)
        if folder:
            return folder
    train = None if file.split else _first_holding([f for root in roots for f in _folders_of(root, "train")], paths)
    if not train:
        return _first_holding(["/"], paths) if paths[0].startswith("/") else None
    if splits.named_in(listing.stem(file.path)) - {"train"}:
        raise DataError(
            f"{file.path} is named for another split, but images of its names lie only in {train}. If they are its "
            f"own, bind {_binding(file, train)}"
        )
    return train


def _folder_in(root: str, file: AnnotationFile, paths: Sequence[str]) -> str | None:
    """Splits often number their images alike, so a folder that is named for the file's split comes first."""
    named, suffix = _splits_of(file), listing.stem(file.path).rpartition("_")[2]
    split = file.split or ("train" if named == {"train"} else None)
    by_suffix = _folders_of(root, suffix)[:2]  # such as `val2017`
    surest = by_suffix if splits.named_in(suffix) or not named else []
    found = _first_holding(surest + (_folders_of(root, split) if split else []), paths)
    if not found and named:
        found = _fullest(file, [folder for folder, own in _split_folders(root) if own == named], paths)
    found = found or _first_holding(by_suffix, paths)
    if not found and not file.split and not named:
        train = _first_holding(_folders_of(root, "train"), paths)
        others = [folder for folder, own in _split_folders(root) if own != {"train"}]
        found = train and _fullest(file, [train, *others], paths)
    return found or _first_holding([storage.join(root, "images"), storage.join(root, "data"), root], paths)


def _folders_of(root: str, split: str) -> list[str]:
    return [storage.join(root, folder).rstrip("/") for folder in (split, f"images/{split}", f"{split}/images")]


def _first_holding(folders: Iterable[str], paths: Sequence[str]) -> str | None:
    return next((folder for folder in folders if listing.holds_any(folder, paths)), None)


def _split_folders(root: str) -> Iterator[tuple[str, set[str]]]:
    """The folders such as `val`, `images/valid`, `val_imgs` and `val/images`, with the splits that they name."""
    for parent in (root, storage.join(root, "images")):
        for name in listing.contents_if_any(parent).folders:
            named = splits.named_in(name)
            if named and set(splits.words(name)) <= _IMAGE_WORDS.union(splits.split_words(name)):
                for inner in ("", "/images", "/data"):
                    yield storage.join(parent, name + inner), named


def _fullest(file: AnnotationFile, folders: Sequence[str], paths: Sequence[str]) -> str | None:
    """The one of `folders` that holds most of the images, if any holds some. A tie is a `DataError`."""
    distinct = {os.path.realpath(folder): folder for folder in reversed(folders)}.values()
    probed = [paths[index] for index in range(min(len(paths), listing.FILES_PROBED))]
    counts = {folder: sum(listing.holds_any(folder, [path]) for path in probed) for folder in distinct}
    best = sorted(folder for folder, count in counts.items() if count and count == max(counts.values()))
    if len(best) > 1:
        raise DataError(
            f"{file.path}: images with its names, such as '{paths[0]}', lie in both {best[0]} and {best[1]}. Bind "
            f"{' or '.join(_binding(file, folder) for folder in best)}."
        )
    return best[0] if best else None


def _refuse_if_passed_over(file: AnnotationFile, bound: str, paths: Sequence[str]) -> None:
    """Splits often number their images alike, so one folder that is bound for all may fit the wrong ones too."""
    own = splits.named_in(file.split or "")
    if own == splits.named_in(os.path.basename(bound)):
        return
    siblings = _split_folders(os.path.dirname(os.path.normpath(bound)))
    folder = _first_holding([folder for folder, named in siblings if named == own], paths)
    if folder:
        raise DataError(
            f"{file.path}: its images would be read from {bound}, though {folder} has files of the same names. Bind "
            f"{_binding(file, folder)}. If the former are meant, name the split: source.coco.images = "
            f"{ {file.split: bound} }"
        )


def _remedy(file: AnnotationFile, places: Sequence[Place]) -> str:
    here = os.path.dirname(file.path)
    places = [place for place in places if not place.extension]
    own = [place for place in places if file.split and file.split in os.path.relpath(place.folder, here)]
    lines = [
        f"There is {storage.join(place.folder, place.path)}. If that is the image, bind {_binding(file, place.folder)}"
        for place in own or places
    ]
    return "\n".join(lines)


def _binding(file: AnnotationFile, folder: str) -> str:
    relative = os.path.relpath(folder, os.path.dirname(file.path))
    if file.split and file.split not in relative:  # the other splits' images lie elsewhere
        return f"source.coco.images = { {file.split: relative} }"
    return f"source.coco.images = {relative.replace(file.split, '{split}') if file.split else relative!r}"
