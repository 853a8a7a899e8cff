"""Finds the files of a YOLO data set: its data.yaml, each split's images, and each image's label file."""

import collections
import hashlib
import json
import os
import posixpath
import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources import filesystem
from ginfeed.registry.sources.files import annotation_cache, annotation_text, box_files, coco_layout, listing, yolo_yaml
from ginfeed.registry.sources.files.annotation_cache import Parsed
from ginfeed.registry.sources.files.yolo_yaml import DataYaml

EXTENSIONS = (".yaml", ".yml")

_MAX_LIST_BYTES = 2**30
_FILES_PROBED = 20
_KEYS = [re.compile(rb"\b(%s)['\"]?\s*:" % keys) for keys in (b"train|val|test", b"names|nc")]


class Files(NamedTuple):
    """The files of one split, as paths from `root`. Images are ordered by a hash of these, so that slices are fair."""

    root: str
    images: list[str]
    labels: list[str | None]  # each image's label file, if it has one
    spare_labels: list[str]  # files among the labels that belong to none of these images


class _Folder(NamedTuple):
    """A folder of images and the folder of their labels, each with a final slash and with its files' names."""

    path: str
    images: list[str]
    label_path: str
    labels: list[str]


def is_yolo_folder(path: str) -> bool:
    """Whether a folder holds a data.yaml, and is not one of class folders, masks or COCO that happens to have one."""
    if not filesystem.is_folder(path) or not _yaml_files(path) or coco_layout.has_standard_names(path):
        return False
    for folder in [path, *(filesystem.join(path, name) for name in listing.entries(path)[0])]:
        folders, images = listing.entries(folder)
        if "labels" in map(str.lower, folders) or _have_a_pair(images, _label_files(folder)):
            return True
    return not listing.holds_image(path, "", by_extension=True)


def yaml_file(location: str) -> str:
    """The data.yaml that a location names, or that lies in it."""
    if not filesystem.is_folder(path := filesystem.absolute(location)):
        return path
    if len(files := _yaml_files(path)) > 1:
        raise DataError(f"{path} has several YAML files for YOLO: {files}. Name one, as in yolo:{files[0]}")
    if not files:
        raise DataError(f"{path} has no data.yaml. Write one with its folders and classes, as in: {yolo_yaml.EXAMPLE}")
    return files[0]


def root_of(data: DataYaml) -> str:
    """The folder that the splits' paths start from.

    Ultralytics takes a relative `path` from the working directory or from its own `datasets` folder. Here it is taken
    from the file's surroundings, so that the data does not depend on where a program is started.
    """
    here = os.path.dirname(data.file)
    if not data.root:
        return here
    written = [path for paths in data.splits.values() for path in paths]
    roots = [_resolved(_resolved(here, base), data.root) for base in (".", "datasets", "..", "../..", "../datasets")]
    holding = [root for root in [*roots, here] if is_there(root, written)]
    if not holding:
        return roots[0]
    if holding[0] not in roots and filesystem.is_absolute(data.root):
        raise DataError(
            f"{data.file}: its splits are not in its 'path', {data.root}. Fix that or, to read those beside the file, "
            "remove the line."
        )
    if holding[0] not in roots:
        notices.understood(data.file, f"The splits are not in its path, {data.root}, and are read from beside it.")
    elif here in holding and not _is_same(*(_places(root, written[0]) for root in (here, holding[0]))):
        text = f"Its 'path' leads to {holding[0]}, which is read, but the same splits lie beside the file too."
        notices.warn("data_in_two_places", data.file, text, "To read those, remove 'path'.")
    return holding[0]


def is_there(root: str, written: Iterable[str]) -> bool:
    return any(_places(root, path) for path in written)


def not_found(root: str, split: str, written: str) -> tuple[str, str]:
    """What is wrong with a path that leads nowhere, and the remedy."""
    text = f"'{split}' is {written}, and there is no {_resolved(root, written)}."
    if end := _existing_end(root, written):
        return text, f"There is {_resolved(root, end)}. If that is meant, write {end} in its place."
    return text, "Fix it, or set 'path' to the data's folder. Nothing is downloaded."


def files_of(data: DataYaml, root: str, split: str) -> Files:
    names_in: dict[str, list[str]] = collections.defaultdict(list)
    for written in data.splits[split]:
        if not (places := _places(root, written)):
            raise DataError(f"{data.file}: {' '.join(not_found(root, split, written))}")
        if not _is_same(places[:1], places[-1:]):
            raise DataError(
                f"{data.file}: '{split}' is {written}, which can mean {places[0]} or, as Roboflow writes it, "
                f"{places[1]}. Write the one that is meant in its place."
            )
        by_folder = _walked(places[0]) if filesystem.is_folder(places[0]) else _listed(places[0], root)
        for folder, names in by_folder.items():
            listing.check_sizes(folder, names)
            names_in[folder] += names
    if not names_in:
        raise DataError(f"{data.file}: '{split}' has no images in {data.splits[split]}. Name the images' folder.")
    folders = [_Folder(folder, names, *_labels_of(folder, names)) for folder, names in names_in.items()]
    # The root moves up only as far as it must, so that the paths from it stay the same when the data is copied.
    paths = [filesystem.join(root, ""), *(path for each in folders for path in (each.path, each.label_path))]
    top = "".join(os.path.commonprefix(paths).rpartition("/")[:2])  # noqa: RUF071 (commonpath spoils a scheme's //)
    # Pairing and ordering the names would be half of a second start.
    listed = hashlib.sha256(json.dumps(folders).encode()).hexdigest()
    texts = annotation_cache.cached(f"yolo pairs {listed}", top, [], lambda: _paired(top, folders)).texts
    labels = [label or None for label in texts["labels"]]
    return Files(root=top, images=texts["images"], labels=labels, spare_labels=texts["spare"])


def stray_labels(files: Files, used: Collection[str]) -> set[str]:
    """The label files that may be those of a split's images without any. `used` are those of all splits.

    They belong to no image, lie beside such an image, or have its name in a folder of labels that no split reads.
    """
    bare = [files.root + image for image, label in zip(files.images, files.labels, strict=True) if label is None]
    stems_in = collections.defaultdict[str, set[str]](set)
    for folder, _, name in (path.rpartition("/") for path in bare):
        stems_in[folder + "/"].add(_stem(name))
    stray, read_folders = set[str](), {os.path.dirname(path) for path in used}
    spare = {files.root + path for path in files.spare_labels}.difference(used)
    for folder, stems in stems_in.items():
        labels = label_folder_of(folder)
        present = set(map(_stem, listing.entries(folder)[1]))  # a list of images may leave some out
        stray |= {
            path
            for path in spare
            if f"{os.path.dirname(path)}/" == labels and _stem(path[len(labels) :]) not in present
        }
        parent = os.path.dirname(labels.rstrip("/"))
        siblings = listing.entries(parent)[0] if labels != folder and filesystem.is_folder(parent) else []
        unread = [] if filesystem.is_folder(labels) else [f"{parent}/{name}/" for name in siblings]
        for other in (folder, *(each for each in unread if each[:-1] not in read_folders)):
            stray |= {
                other + name for name in _label_files(other) if _stem(name) in stems and _holds_boxes(other + name)
            }
    return stray.difference(used)


def _holds_boxes(file: str) -> bool:
    """Whether a text file starts as a label file does, and not as a caption."""
    with filesystem.open_file(file) as opened:
        return bool(box_files.YOLO_LINE.match(opened.read(200)))


def label_folder_of(folder: str) -> str:
    """Ultralytics' rule: the last `images` in the path becomes `labels`. Both paths end in a slash."""
    return "/labels/".join(folder.rsplit("/images/", 1))


def _paired(root: str, folders: Sequence[_Folder]) -> Parsed:
    """The texts `images`, `labels`, with '' for an image that has none, and `spare`."""
    pairs, spare = [], set[str]()
    for each in folders:
        label_of = {_stem(name): each.label_path[len(root) :] + name for name in sorted(each.labels)}
        pairs += [(each.path[len(root) :] + name, label_of.get(_stem(name), "")) for name in each.images]
        spare.update(each.label_path[len(root) :] + name for name in each.labels if name not in box_files.CLASSES_FILES)
    images, labels = zip(*sorted(pairs, key=lambda pair: listing.path_hash(pair[0])), strict=True)
    return Parsed({}, {"images": list(images), "labels": list(labels), "spare": sorted(spare.difference(labels))})


def _labels_of(folder: str, images: Sequence[str]) -> tuple[str, list[str]]:
    """The folder of these images' label files, and the names of its files."""
    # Ultralytics follows links first; Windows and macOS take `Images` for `images`; Darknet has labels beside images.
    real = folder if filesystem.is_remote(folder) else filesystem.join(os.path.realpath(folder), "")
    usual, capitalized = label_folder_of(folder), "/Labels/".join(folder.rsplit("/Images/", 1))
    for each in dict.fromkeys([usual, label_folder_of(real), capitalized, folder]):
        if _have_a_pair(images, labels := _label_files(each)):
            return each, labels
    return usual, _label_files(usual)


def _have_a_pair(images: Sequence[str], labels: Sequence[str]) -> bool:
    is_plain = bool(images) and f"{_stem(images[0])}.txt" in labels  # the usual case, which is quick to tell
    return is_plain or not set(map(_stem, labels)).isdisjoint(map(_stem, images))


def _walked(top: str) -> dict[str, list[str]]:
    """The images in and below a folder, by their own folder."""
    return {filesystem.join(top, folder): found.images for folder, found in listing.walk(top, "") if found.images}


def _listed(file: str, root: str) -> dict[str, list[str]]:
    """The images that a file lists, by their folder."""
    written: dict[str, list[str]] = collections.defaultdict(list)
    for number, line in enumerate(annotation_text.read_lines(file, _MAX_LIST_BYTES), 1):
        if filesystem.IMAGE_NAME.fullmatch(line):
            folder, slash, name = line.replace("\\", "/").rpartition("/")
            written[folder + slash].append(name)
        elif line and line[0] != "#":
            raise DataError(f"{file}, line {number}: {line!r:.200} is not an image's path, with its extension. Fix it.")
    here = os.path.dirname(file)
    found: dict[str, list[str]] = collections.defaultdict(list)
    for folder, names in written.items():
        # Ultralytics takes './' from the list's folder. CVAT starts each line with a 'data/' that does not exist.
        bases = [here, root] if folder.startswith("./") else [root, here]
        places = [_resolved(base, path) for path in (folder, folder.removeprefix("data/")) for base in bases]
        holding = (p for p in places for n in names[:_FILES_PROBED] if filesystem.exists(filesystem.join(p, n)))
        if not (place := next(holding, None)):
            advice = "Fix the paths, which may start with ./ for the list's folder."
            if end := _existing_end(here, folder + names[0]):
                advice = f"There is {_resolved(here, end)}. If that is meant, write ./{end}, and the others likewise."
            raise DataError(f"{file} lists {folder + names[0]}, and there is no {places[0]}/{names[0]}. {advice}")
        found[filesystem.join(place, "")] += names
    return found


def _yaml_files(folder: str) -> list[str]:
    """A folder's data.yaml, or else the YAML files of any name that have its keys."""
    names = sorted(name for name, is_folder in listing.scan(folder) if not is_folder and name[0] != ".")
    files = [filesystem.join(folder, name) for name in names if name.lower().endswith(EXTENSIONS)]
    if "data.yaml" in names:
        return [filesystem.join(folder, "data.yaml")]
    small = (file for file in files if 0 < listing.size_or_missing(file) <= yolo_yaml.MAX_BYTES)
    return [file for file in small if all(keys.search(annotation_text.read_bytes(file)) for keys in _KEYS)]


def _label_files(folder: str) -> list[str]:
    found = listing.scan(folder) if filesystem.is_folder(folder) else []
    return [name for name, _ in found if name.endswith((".txt", ".TXT")) and name[0] != "."]


def _places(root: str, written: str) -> list[str]:
    """What exists of a split's path. Roboflow writes `../train/images` for `train/images`."""
    paths = dict.fromkeys(_resolved(root, path) for path in (written, written.removeprefix("../")))
    return [path for path in paths if filesystem.exists(path)]


def _is_same(*lists: Sequence[str]) -> bool:
    return len({os.path.realpath(path) for paths in lists for path in paths}) <= 1


def _existing_end(root: str, written: str) -> str | None:
    """The longest end of a path, such as one from another machine, that exists in `root`."""
    parts = written.strip("/").split("/")
    ends = ("/".join(parts[start:]) for start in range(len(parts)) if ".." not in parts[start:])
    return next((end for end in ends if filesystem.exists(filesystem.join(root, end))), None)


def _resolved(base: str, path: str) -> str:
    scheme, mark, rest = (path if filesystem.is_absolute(path) else posixpath.join(base, path)).rpartition("://")
    return scheme + mark + posixpath.normpath(rest)


def _stem(name: str) -> str:
    return listing.nfc(name.rpartition(".")[0])
