"""Finds the images that a file of COCO annotations names, since the file does not say where they lie."""

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources import filesystem
from ginfeed.registry.sources.files import coco_layout, listing
from ginfeed.registry.sources.files.coco_layout import AnnotationFile, splits_named

_FILES_PROBED = 20
_MOST_FOLDERS_SEARCHED = 200  # for the advice in an error
_IMAGE_WORDS = {"image", "images", "img", "imgs", "data", "set"}  # `val_images` holds images, and `val_masks` does not


class Images(NamedTuple):
    """A folder, and the path of each image from it."""

    folder: str
    names: Sequence[str]


def find(file: AnnotationFile, names: Sequence[str], bound: str | None, *, are_urls: bool, is_for_all: bool) -> Images:
    """Where a file's images lie: in `bound` if it is set, or else in the usual place that holds them.

    Names often start with folders of the machine that wrote them. Those are left off only in `bound`, or for URLs.
    `is_for_all` says that `bound` is not for this split alone.
    """
    here = os.path.dirname(file.path)
    if not names:
        return Images(here, names)
    if bound is not None:
        bound = os.path.expanduser(bound).replace("{split}", file.split or "train")
        folder = bound if filesystem.is_absolute(bound) else filesystem.join(here, bound)
    for ends in _endings(names) if bound is not None or are_urls else [names]:
        if found := _usual_folder(file, ends) if bound is None else _count(folder, ends) and folder:
            if ends is not names:
                notices.understood(file.path, f"The image '{names[0]}' is {filesystem.join(found, ends[0])}.")
            if bound is not None and file.split and is_for_all:
                _refuse_if_passed_over(file, found, ends)
            return Images(found, ends)
    searched = "a usual place" if bound is None else folder
    raise DataError(f"{file.path}: its images, such as '{names[0]}', are not in {searched}. {_advice(file, names)}")


def _refuse_if_passed_over(file: AnnotationFile, bound: str, names: Sequence[str]) -> None:
    """Splits often number their images alike, so one folder that is bound for all may fit the wrong ones too."""
    own, other = splits_named(file.split or ""), splits_named(os.path.basename(bound))
    folders = _split_folders(os.path.dirname(os.path.normpath(bound))) if other != own else ()
    for folder, splits in folders:
        if splits == own and _holds_any(folder, names):
            raise DataError(
                f"{file.path}: its images would be read from {bound}, though {folder} has files of the same names. "
                f"Bind {_binding(file, folder)}. If the former are meant, name the split: source.coco.images = "
                f"{ {file.split: bound} }"
            )


def report_unlisted(images: Images, listed: Iterable[Sequence[str]]) -> None:
    """Tells of the images that lie among a file's, but whose names are in none of `listed`."""
    folders = {name.rpartition("/")[0] for name in images.names}
    if filesystem.is_remote(images.folder) or len(folders) > _MOST_FOLDERS_SEARCHED:
        return
    known = {listing.nfc(name.rpartition("/")[2]) for names in listed for name in names}
    others = [
        os.path.join(folder, name)
        for folder in folders
        for name, _ in _scan(filesystem.join(images.folder, folder))
        if listing.nfc(name) not in known and name[0] != "." and filesystem.IMAGE_NAME.fullmatch(name)
    ]
    if others:
        text = f"Images that the annotations do not list are left out: {len(others):,}, such as {min(others)}."
        notices.unused(images.folder, text)


def _usual_folder(file: AnnotationFile, names: Sequence[str]) -> str | None:
    """Splits often number their images alike, so a folder that is named for the file's split comes first."""
    here, stem = os.path.dirname(file.path), os.path.splitext(os.path.basename(file.path))[0]
    named = splits_named(file.split or stem) or splits_named(stem) or splits_named(os.path.basename(here))
    suffix, roots = stem.rpartition("_")[2], [here, os.path.dirname(here)]

    def first(root: str, *folders: str) -> str | None:
        paths = (filesystem.join(root, folder).rstrip("/") or "/" for folder in folders)
        return next((path for path in paths if _holds_any(path, names)), None)

    def for_split(root: str, split: str) -> str | None:
        return first(root, split, f"images/{split}", f"{split}/images")

    def for_split_by_words(root: str) -> str | None:
        own = [path for path, splits in _split_folders(root) if splits == named] if named else []
        return _fullest(file, own, names)

    split = file.split or ("train" if named == {"train"} else None)
    for root in roots:
        by_suffix = first(root, suffix, f"images/{suffix}")
        found = by_suffix if splits_named(suffix) or not named else None
        found = found or (split and for_split(root, split)) or for_split_by_words(root) or by_suffix
        if not found and not file.split and not named and (train := for_split(root, "train")):
            others = [path for path, splits in _split_folders(root) if splits != {"train"}]
            found = _fullest(file, [train, *others], names)
        if found := found or first(root, "images", "data", ""):
            return found
    if not file.split and (train := for_split(roots[0], "train") or for_split(roots[1], "train")):
        if not splits_named(stem) - {"train"}:
            return train
        raise DataError(
            f"{file.path} is named for another split, but images of its names lie only in {train}. If they are its "
            f"own, bind {_binding(file, train)}"
        )
    return first("/", "") if names[0].startswith("/") else None


def _split_folders(root: str) -> Iterator[tuple[str, set[str]]]:
    """The folders such as `val`, `images/valid`, `val_imgs` and `val/images`, with the splits that they name."""
    for parent in (root, filesystem.join(root, "images")):
        for name in _subfolders(parent):
            if (splits := splits_named(name)) and all(
                w in _IMAGE_WORDS or splits_named(w) for w in coco_layout.words(name)
            ):
                yield from ((filesystem.join(parent, name + inner), splits) for inner in ("", "/images", "/data"))


def _fullest(file: AnnotationFile, folders: Sequence[str], names: Sequence[str]) -> str | None:
    """The one of `folders` that holds most of the images, if any holds some. A tie is a `DataError`."""
    counts = {folder: _count(folder, names) for folder in {os.path.realpath(f): f for f in folders[::-1]}.values()}
    best = sorted(folder for folder, count in counts.items() if count and count == max(counts.values()))
    if len(best) > 1:
        raise DataError(
            f"{file.path}: images with its names, such as '{names[0]}', lie in both {best[0]} and {best[1]}. Bind "
            f"{' or '.join(_binding(file, folder) for folder in best)}."
        )
    return best[0] if best else None


def _advice(file: AnnotationFile, names: Sequence[str]) -> str:
    """A binding that finds the images, if they lie anywhere near the file."""
    here = os.path.dirname(file.path)
    rings = [[top, *itertools.islice(_below(top), _MOST_FOLDERS_SEARCHED)] for top in (here, os.path.dirname(here))]
    for ends, nearby in itertools.product(_endings(names), rings):
        if holding := [folder for folder in nearby if _holds_any(folder, ends[:3])]:
            holding.sort(key=lambda folder: "train" in splits_named(os.path.basename(folder)))
            own = [folder for folder in holding if file.split and file.split in os.path.relpath(folder, here)]
            lines = " or ".join(_binding(file, folder) for folder in (own or holding)[:3])
            return f"There is {filesystem.join((own or holding)[0], ends[0])}. If that is the image, bind {lines}"
    bare_names = [name.rpartition("/")[2] for name in names]
    if len(set(bare_names)) < len(set(names)) and any(_holds_any(folder, bare_names[:3]) for folder in rings[1]):
        return "Some differ only in their folders, so lay the images out in those folders, or mend 'file_name'."
    return "Bind source.coco.images to their folder, in which {split} may stand for the split."


def _binding(file: AnnotationFile, folder: str) -> str:
    relative = os.path.relpath(folder, os.path.dirname(file.path))
    if file.split and file.split not in relative:  # the other splits' images lie elsewhere
        return f"source.coco.images = { {file.split: relative} }"
    return f"source.coco.images = {relative.replace(file.split, '{split}') if file.split else relative!r}"


def _endings(names: Sequence[str]) -> Iterator[Sequence[str]]:
    """The names, and then their ends with ever fewer folders, for as long as those tell the images apart."""
    yield names
    count = len(set(names))
    for kept in range(max(name.count("/") for name in names), 0, -1):
        if len(set(ends := ["/".join(name.split("/")[-kept:]) for name in names])) < count:
            return
        yield ends


def _below(root: str) -> Iterator[str]:
    """The folders up to three levels below `root`, the nearest first."""
    level = [root]
    for _ in range(3):
        parents, level = level, []
        for parent in parents:
            level += (inner := [filesystem.join(parent, name) for name in _subfolders(parent)])
            yield from inner


def _holds_any(folder: str, names: Sequence[str]) -> bool:
    return any(filesystem.exists(filesystem.join(folder, name)) for name in names[:_FILES_PROBED])


def _count(folder: str, names: Sequence[str]) -> int:
    return sum(_holds_any(folder, [name]) for name in names[:_FILES_PROBED])


def _subfolders(folder: str) -> list[str]:
    return sorted(name for name, is_folder in _scan(folder) if is_folder and name[0] != ".")


def _scan(folder: str) -> list[tuple[str, bool]]:
    with contextlib.suppress(DataError):  # it need not exist, nor be ours to list
        return listing.scan(folder)
    return []
