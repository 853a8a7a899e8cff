"""Finds the data.yaml of a YOLO data set, and each split's images."""

import collections
import os
import re
from collections.abc import Iterable, Sequence

from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources import listing, storage
from ginfeed.registry.sources.formats import yolo_yaml
from ginfeed.registry.sources.formats.yolo_yaml import DataYaml
from ginfeed.registry.sources.layouts.base import ImagesNotFoundError, Place
from ginfeed.registry.sources.layouts.yolo import labels
from ginfeed.registry.sources.rules import accounting

EXTENSIONS = (".yaml", ".yml")

_MAX_LIST_BYTES = 2**30
_KEYS = [re.compile(rb"\b(%s)['\"]?\s*:" % keys) for keys in (b"train|val|test", b"names|nc")]
_BASES = (".", "datasets", "..", "../..", "../datasets")  # from the file's folder, for a relative `path`


def is_yolo_folder(path: str) -> bool:
    """Whether a folder holds a data.yaml, and is not one of class folders or masks that happens to have one."""
    if not storage.is_folder(path) or not _yaml_files(path):
        return False
    for folder in [path, *(storage.join(path, name) for name in listing.contents(path).folders)]:
        inside = listing.contents(folder)
        if "labels" in map(str.lower, inside.folders) or labels.have_a_pair(inside.images, labels.files_in(folder)):
            return True
    return not listing.holds_image(path)


def yaml_file(location: str) -> str:
    """The data.yaml that a location names, or that lies in it."""
    path = storage.absolute(location)
    files = _yaml_files(path) if storage.is_folder(path) else [path]
    if len(files) > 1:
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
    roots = [storage.resolve(storage.resolve(here, base), data.root) for base in _BASES]
    root = next((root for root in roots if is_there(root, written)), None)
    if not is_there(here, written):
        return root or roots[0]
    if root is None and storage.is_absolute(data.root):
        raise DataError(
            f"{data.file}: its splits are not in its 'path', {data.root}. Fix that or, to read those beside the file, "
            "remove the line."
        )
    if root is None:
        notices.understood(data.file, f"The splits are not in its path, {data.root}, and are read from beside it.")
    elif not _are_same(_places(here, written[0]) + _places(root, written[0])):
        text = f"Its 'path' leads to {root}, but the same splits lie beside the file too."
        if not storage.is_absolute(data.root):
            raise DataError(f"{data.file}: {text} To read those, remove 'path', and else write 'path: {root}'.")
        notices.warn("data_in_two_places", data.file, text, "To read those, remove 'path'.")
    return root or here


def is_there(root: str, written: Iterable[str]) -> bool:
    return any(_places(root, path) for path in written)


def not_found(root: str, split: str, written: str) -> tuple[str, str]:
    """What is wrong with a path that leads nowhere, and the remedy."""
    text = f"'{split}' is {written}, and there is no {storage.resolve(root, written)}."
    for (end,) in listing.endings([written.strip("/")]):  # it may be a path of another machine
        if ".." not in end.split("/") and storage.exists(storage.join(root, end)):
            return text, f"There is {storage.resolve(root, end)}. If that is meant, write {end} in its place."
    return text, "Fix it, or set 'path' to the data's folder. Nothing is downloaded."


def images_of(data: DataYaml, root: str, split: str) -> dict[str, list[str]]:
    """The names of a split's images, by their folders, which end in a slash."""
    names_in: dict[str, list[str]] = collections.defaultdict(list)
    for written in data.splits[split]:
        places = _places(root, written)
        if not places:
            raise DataError(f"{data.file}: {' '.join(not_found(root, split, written))}")
        if not _are_same(places):
            raise DataError(
                f"{data.file}: '{split}' is {written}, which can mean {places[0]} or, as Roboflow writes it, "
                f"{places[1]}. Write the one that is meant in its place."
            )
        by_folder = _walked(data, split, places[0]) if storage.is_folder(places[0]) else _listed(places[0], root)
        for folder, names in by_folder.items():
            names_in[folder] += names
        if list(data.splits) == ["train"] and not storage.is_folder(places[0]):
            remedy = "Give each split a list of its own. To join them, name their folders in brackets."
            accounting.check_folders(data.file, split, by_folder, remedy)
    if not names_in:
        raise DataError(f"{data.file}: '{split}' has no images in {data.splits[split]}. Name the images' folder.")
    return names_in


def _walked(data: DataYaml, split: str, top: str) -> dict[str, list[str]]:
    found = {folder: inside.images for folder, inside in listing.walk(top) if inside.images}
    accounting.check_folders(data.file, split, found, "Name its own folder. To join several, list them in brackets.")
    return {storage.join(top, folder): names for folder, names in found.items()}


def _listed(file: str, root: str) -> dict[str, list[str]]:
    """The images that a file lists, by their folder."""
    written: dict[str, list[str]] = collections.defaultdict(list)
    for number, line in enumerate(storage.read_lines(file, _MAX_LIST_BYTES), 1):
        if storage.IMAGE_NAME.fullmatch(line):
            folder, slash, name = line.replace("\\", "/").rpartition("/")
            written[folder + slash].append(name)
        elif line and line[0] != "#":
            raise DataError(f"{file}, line {number}: {line!r:.200} is not an image's path, with its extension. Fix it.")
    here = os.path.dirname(file)

    def remedy(places: Sequence[Place]) -> str:
        paths = [storage.join(place.folder, place.path) for place in places]
        return "\n".join(
            f"There is {path}. If that is meant, write ./{os.path.relpath(path, here)}, and the others likewise."
            for path in paths
        )

    found: dict[str, list[str]] = collections.defaultdict(list)
    for folder, names in written.items():
        # Ultralytics takes './' from the list's folder. CVAT starts each line with a 'data/' that does not exist.
        bases = [here, root] if folder.startswith("./") else [root, here]
        places = [storage.resolve(base, path) for path in (folder, folder.removeprefix("data/")) for base in bases]
        place = next((place for place in places if listing.holds_any(place, names)), None)
        if not place:
            problem = f"{file} lists {folder + names[0]}, and there is no {places[0]}/{names[0]}."
            otherwise = "Fix the paths, which may start with ./ for the list's folder."
            raise ImagesNotFoundError(problem, here, [folder + name for name in names], remedy, otherwise)
        found[storage.join(place, "")] += names
    return found


def _yaml_files(folder: str) -> list[str]:
    """A folder's data.yaml, or else the YAML files of any name that have its keys."""
    names = listing.files_ending_in(folder, EXTENSIONS)
    if "data.yaml" in names:
        return [storage.join(folder, "data.yaml")]
    files = filter(storage.exists, (storage.join(folder, name) for name in names))
    starts = {file: storage.read_start(file, yolo_yaml.MAX_BYTES) for file in files}
    return [file for file, start in starts.items() if all(keys.search(start) for keys in _KEYS)]


def _places(root: str, written: str) -> list[str]:
    """What exists of a split's path. Roboflow writes `../train/images` for `train/images`."""
    paths = dict.fromkeys(storage.resolve(root, path) for path in (written, written.removeprefix("../")))
    return list(filter(storage.exists, paths))


def _are_same(paths: Iterable[str]) -> bool:
    return len(set(map(os.path.realpath, paths))) <= 1
