"""Finds the label file of each image of a YOLO data set. All folders here end in a slash."""

import collections
import functools
import hashlib
import json
import os
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from ginfeed.registry.sources import columns, listing, storage
from ginfeed.registry.sources.formats import annotation_cache, box_files
from ginfeed.registry.sources.formats.annotation_cache import Parsed
from ginfeed.registry.sources.listing import stem
from ginfeed.registry.sources.manifest import ANNOTATION, Manifest
from ginfeed.registry.sources.rules import pairing, splits


class _Folder(NamedTuple):
    """A folder of images and the folder of their labels, each with its files' names."""

    path: str
    images: list[str]
    label_path: str
    labels: list[str]


def paired(root: str, images: Mapping[str, list[str]]) -> Manifest:
    """The manifest of these images, which are by their folders, with their label files."""
    folders = [_Folder(folder, names, *_labels_of(folder, names)) for folder, names in images.items()]
    # The root moves up only as far as it must, so that the paths from it stay the same when the data is copied.
    paths = [storage.join(root, ""), *(path for each in folders for path in (each.path, each.label_path))]
    top = "".join(os.path.commonprefix(paths).rpartition("/")[:2])  # noqa: RUF071 (commonpath spoils a scheme's //)
    # Pairing and ordering the names would be half of a second start.
    listed = hashlib.sha256(json.dumps(folders).encode()).hexdigest()
    parsed = annotation_cache.cached(f"yolo pairs {listed}", top, [], lambda: _paired(top, folders))
    return Manifest(top, parsed.table).with_unpaired(ANNOTATION, parsed.texts["spare"])


def folder_for(images: str) -> str:
    """Ultralytics' rule: the last `images` in the path becomes `labels`."""
    return "/labels/".join(images.rsplit("/images/", 1))


def files_in(folder: str) -> list[str]:
    names = storage.names_in(folder) if storage.is_folder(folder) else []
    return [name for name in names if name.endswith((".txt", ".TXT")) and name[0] != "."]


def have_a_pair(images: Sequence[str], labels: Sequence[str]) -> bool:
    is_plain = bool(images) and f"{stem(images[0])}.txt" in labels  # the usual case, which is quick to tell
    return is_plain or not set(map(stem, labels)).isdisjoint(map(stem, images))


def stray_files(bare_images: Sequence[str], spare: Collection[str], used: Collection[str]) -> set[str]:
    """The label files that may be those of images without any. All paths are absolute.

    They are `spare` and belong to no image, lie beside such an image, or have its name in another folder of labels,
    where they have no image either.
    """
    stems_in = collections.defaultdict[str, set[str]](set)
    for path in bare_images:
        stems_in[f"{os.path.dirname(path)}/"].add(stem(path))
    images_in = functools.cache(lambda folder: set(map(stem, listing.contents_if_any(folder).images)))
    stray, label_files, label_folders = set[str](), functools.cache(files_in), functools.cache(_label_folders)
    for folder, stems in stems_in.items():
        own = folder_for(folder)  # a list of images may leave some of the folder's out
        stray |= {path for path in spare if f"{os.path.dirname(path)}/" == own and stem(path) not in images_in(folder)}
        named_alike = [folder + name for name in label_files(folder) if stem(name) in stems]
        for other in label_folders(own):
            images = "/images/".join(other.rsplit("/labels/", 1))
            named_alike += [
                other + x for x in label_files(other) if stem(x) in stems and stem(x) not in images_in(images)
            ]
        stray.update(filter(box_files.holds_yolo_boxes, set(named_alike).difference(used)))
    return stray.difference(used)


def _label_folders(own: str) -> list[str]:
    """The folders in the `labels` that holds this one or, for `SPLIT/labels`, those of the other splits."""
    above, is_found, below = own.rpartition("/labels/")
    if not is_found:
        return []
    top = f"{above}/labels/"
    if below:
        return [top + folder for folder, _ in listing.walk(top)] if storage.is_folder(top) else []
    parent = os.path.dirname(above)
    return [f"{parent}/{name}/labels/" for name in listing.contents_if_any(parent).folders if splits.named_in(name)]


def _paired(root: str, folders: Sequence[_Folder]) -> Parsed:
    images, labels, orphans = [], [], set[str]()
    for each in folders:
        stems = list(map(stem, each.images))
        paths = [each.label_path[len(root) :] + name for name in each.labels]
        found = pairing.pair(stems, list(map(stem, each.labels)), paths)
        images += [each.path[len(root) :] + name for name in each.images]
        labels += [found.by_key.get(key, "") for key in stems]
        orphans.update(found.orphans)
    manifest = Manifest.of_images(root, columns.of_texts(images)).with_columns({ANNOTATION: columns.of_texts(labels)})
    return Parsed(manifest.ordered().table, {"spare": sorted(orphans.difference(labels))})


def _labels_of(folder: str, images: Sequence[str]) -> tuple[str, list[str]]:
    """The folder of these images' label files, and the names of its files."""
    # Ultralytics follows links first; Windows and macOS take `Images` for `images`; Darknet has labels beside images.
    real = folder if storage.is_remote(folder) else storage.join(os.path.realpath(folder), "")
    usual, capitalized = folder_for(folder), "/Labels/".join(folder.rsplit("/Images/", 1))
    for each in dict.fromkeys([usual, folder_for(real), capitalized, folder]):
        labels = files_in(each)
        if have_a_pair(images, labels):
            return each, labels
    return usual, files_in(usual)
