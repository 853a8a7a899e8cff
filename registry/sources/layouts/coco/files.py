"""Finds the annotation file of each split of COCO data."""

import os
import re
from typing import NamedTuple

from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.text import abbreviated
from ginfeed.registry.sources import listing, storage
from ginfeed.registry.sources.rules import splits

_ROBOFLOW_FILE = "_annotations.coco.json"
_BYTES_PROBED = 2**20  # at each end of a JSON file
_MAX_JSON_FILES = 20  # more than this in a folder are one for each image
_KEYS = [
    re.compile(regex)
    for regex in (rb'"(images|categories)"\s*:\s*\[', rb'"(file_name|coco_url|categories)"\s*:', rb'"bbox"\s*:')
]


class AnnotationFile(NamedTuple):
    """A JSON file, and the name of its split if the layout gives it one. If not, it is read as `train`."""

    path: str
    split: str | None


def is_coco_folder(path: str) -> bool:
    """Whether a folder plainly holds COCO data, and no class folders or masks that `folder:` would read."""
    if not storage.is_folder(path):
        return False
    return has_standard_names(path) or (bool(_by_split(path, _json_files(path))) and _has_only_images(path))


def has_standard_names(root: str) -> bool:
    """Whether a folder has annotation files with the names that COCO or Roboflow gives them."""
    return bool(_standard_files(root, "instances|person_keypoints|captions"))


def annotation_files(location: str, kind: str) -> dict[str, AnnotationFile]:
    """Each split's annotation file."""
    path = storage.absolute(location)
    if "{split}" in path:
        files = [AnnotationFile(file, split) for split, file in listing.files_by_split(path).items()]
    elif storage.is_folder(path):
        files = _in_folder(path, kind) if location else []
    else:
        files = [AnnotationFile(path, None)] if storage.exists(path) else []
    if not files:
        raise DataError(
            f"There are no COCO annotations at '{location}'. Give a JSON file, a pattern with {{split}}, or a folder "
            f"that holds annotations/{kind}_SPLIT2017.json or SPLIT/{_ROBOFLOW_FILE}. For other files, bind "
            "source.coco.annotations = 'person_keypoints' or 'captions'."
        )
    return {file.split or "train": file for file in files}


def _in_folder(root: str, kind: str) -> list[AnnotationFile]:
    files = _standard_files(root, re.escape(kind))
    if not files and kind == "instances" and not has_standard_names(root):
        found = _json_files(root)
        files = _by_split(root, found)
        if found and not files:
            raise DataError(
                f"{root} has several COCO files, whose names do not give each a split of its own: {found}. Name one, "
                f"as in coco:{storage.join(root, found[0])}, or a pattern with {{split}}."
            )
    paths = {file.path for file in files}
    for folder in sorted(set(map(os.path.dirname, paths))):
        others = [name for name in listing.files_ending_in(folder, ".json") if storage.join(folder, name) not in paths]
        if others:
            text = f"These JSON files are not read: {abbreviated(others, _MAX_JSON_FILES)}."
            notices.unused(folder, text, "To read one, give its path, or bind source.coco.annotations.")
    return files


def _standard_files(root: str, kinds: str) -> list[AnnotationFile]:
    """`kinds` is a regular expression, such as 'instances'."""
    folders = listing.contents(root).folders
    beside = [AnnotationFile(storage.join(root, f"{name}/{_ROBOFLOW_FILE}"), name) for name in folders]
    files = [file for file in beside if storage.exists(file.path)]
    single = storage.join(root, _ROBOFLOW_FILE)
    if not files and storage.exists(single):
        return [AnnotationFile(single, None)]
    if files or "annotations" not in folders:
        return files
    regex = re.compile(rf"(?:{kinds})_(?P<with_year>(?P<split>.+?)(?:20\d\d)?)\.json")
    found = list(
        filter(None, map(regex.fullmatch, listing.files_ending_in(storage.join(root, "annotations"), ".json")))
    )
    # With several years at hand, the splits keep theirs: train2014 and train2017.
    part = "split" if len({match["split"] for match in found}) == len(found) else "with_year"
    return [AnnotationFile(storage.join(root, f"annotations/{match[0]}"), match[part]) for match in found]


def _json_files(root: str) -> list[str]:
    """The COCO files of any name in a folder, in its `annotations` or in its splits' folders, as paths from it."""
    folders = listing.contents(root).folders
    inner = [name for name in folders if name.lower() == "annotations" or splits.split_words(name) == [name.lower()]]
    paths = []
    for folder in ["", *(f"{name}/" for name in inner)]:
        names = listing.files_ending_in(storage.join(root, folder), ".json")
        if len(names) <= _MAX_JSON_FILES:
            paths += [folder + name for name in names]
    return [path for path in paths if _has_coco_boxes(storage.join(root, path))]


def _by_split(root: str, paths: list[str]) -> list[AnnotationFile]:
    """The files with the splits that their paths name, or [] unless each has one to itself."""
    words = {path: splits.split_words(path)[0] for path in paths if len(splits.named_in(path)) == 1}
    names = splits.spelt(set(words.values()), splits.IN_FILE_NAMES)
    files = [AnnotationFile(storage.join(root, path), names.get(words.get(path, ""))) for path in paths]
    named = set[str]().union(*map(splits.named_in, words))
    return files if len(files) in (1, len(named)) else []


def _has_only_images(root: str) -> bool:
    """Whether the images lie in the folder itself, in `images` or `data`, or likewise in the splits' folders."""
    for name in listing.contents(root).folders:
        if splits.named_in(name):
            if not _has_only_images(storage.join(root, name)):
                return False
        elif name.lower() not in ("images", "data") and listing.holds_image(root, f"{name}/"):
            return False
    return True


def _has_coco_boxes(path: str) -> bool:
    """Judged by the keys at the file's two ends, since parsing it all can take a minute."""
    if not storage.exists(path):  # a broken link
        return False
    with storage.reading(path), storage.open_file(path) as file:
        text = file.read(_BYTES_PROBED)
        file.seek(max(storage.file_size(path) - _BYTES_PROBED, len(text)))
        text += file.read(_BYTES_PROBED)
    return all(key.search(text) for key in _KEYS)
