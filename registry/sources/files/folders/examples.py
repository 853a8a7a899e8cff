"""Makes a split of the files of a `FileSet`, and checks that each image has its files."""

import collections
import hashlib
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import DataError, suggest
from ginfeed.registry.core.fields import kind_in
from ginfeed.registry.sources import file_fields, filesystem
from ginfeed.registry.sources.files import listing
from ginfeed.registry.sources.files.box_split import BoxSplit, BoxTable
from ginfeed.registry.sources.files.file_split import FileSplit, PackedPaths
from ginfeed.registry.sources.files.folders import advice, frames
from ginfeed.registry.sources.files.folders.file_set import FileSet
from ginfeed.registry.sources.files.folders.patterns import Matches, paths_of
from ginfeed.registry.sources.rules import accounting


class Hashed(NamedTuple):
    """Files in the order of `listing.path_hash`, which is the order of a folder's examples."""

    order: np.ndarray  # int32: places among the files as they were found
    hashes: np.ndarray  # in that order


def hashed(files: Iterable[Matches]) -> Hashed:
    keys = np.frombuffer(b"".join(listing.path_hashes(each.paths()) for each in files), ">u8")
    order = np.argsort(keys.astype(np.uint64), kind="stable").astype(np.int32)
    return Hashed(order, keys[order])


def digest(*parts: Hashed) -> str:
    return hashlib.sha256(b"".join(each.hashes.tobytes() for each in parts)).hexdigest()


def labels_of(root: str, images: Sequence[Matches], class_names: Sequence[str]) -> np.ndarray:
    """Each image's label, from its `{class}`."""
    label_of, labels = {name: label for label, name in enumerate(class_names)}, [np.zeros(0, np.int32)]
    for each in images:
        for name, some in each.by("class").items():
            if name not in label_of:
                where, hint = filesystem.join(root, min(some.paths())), suggest(name, label_of, "classes")
                raise DataError(f"{where}: source.folder.class_names lacks '{name}'. {hint}")
        names = [each.values["class"]] if "class" in each.values else each.column("class")
        labels.append(np.resize(np.array([label_of[name] for name in names], np.int32), each.size))
    return np.concatenate(labels)


def check_names(root: str, names: Sequence[str]) -> None:
    """Raises for spellings of one name among sorted class names, and warns of numbers that differ from their labels."""
    accounting.check_class_names(root, names, "source.folder.class_names")
    if all(name.isdecimal() for name in names) and (mismatched := [n for i, n in enumerate(names) if int(n) != i]):
        text = (
            f"The classes' names are numbers, but labels follow their order as text: '{mismatched[-1]}' has the label "
            f"{names.index(mismatched[-1])}."
        )
        remedy = "Use info().class_names, or set the order with source.folder.class_names."
        notices.warn("numeric_classes", root, text, remedy)


def open_split(
    files: FileSet,
    split: str,
    images: Sequence[Matches],
    fields: Sequence[str],
    labels: np.ndarray | None,
    read_boxes: Callable[[], BoxTable] | None,
) -> FileSplit:
    """The examples of `images`, with the `fields` that `files` has for them. Labels and boxes are in their order."""
    root, order = files.root, hashed(images).order
    paired = {}
    for field in sorted(files.patterns.keys() - {"image"}):
        if field not in fields:
            text = f"The files '{files.patterns[field].text}' are not read, as the pipeline does not ask for '{field}'."
            notices.unused(root, text)
            _warn_of_stray_masks(files, field, images)
        elif any(paths := _checked_paths(files, field, split, images, fields)):
            paired[field] = paths
    boxes, places = paired.pop("boxes", None), {"image": order}
    places |= {field: order + number * len(order) for number, field in enumerate(paired, 1)}
    if "prev_image" in fields and "prev_image" not in paired:
        in_order = np.array(paths_of(images), object)[order].tolist()
        places = frames.previous_files(root, in_order, places, fields) | places
    _warn_of_no_pattern(files, [field for field in fields if field not in places], fields)

    chunks: Iterable[Sequence[str | None]] = itertools.chain(map(Matches.paths, images), paired.values())
    packed = PackedPaths(_measured(root, [*filter(None, chunk)]) for chunk in chunks)
    columns = {} if labels is None else {"label": labels[order]}
    if boxes is None or read_boxes is None:
        return FileSplit(root, packed, places, columns)
    return BoxSplit(root, packed, places, columns, read_boxes().of_images(order), fields)


def _warn_of_no_pattern(files: FileSet, absent: Iterable[str], fields: Sequence[str]) -> None:
    """It is no error, since a step of Pipeline.decode may add the field. A test set often has no masks."""
    for field in absent:
        if file_fields.is_file(fields, field) and field not in (*files.patterns, "mask", "prev_mask"):
            example = {"image": "{split}/images/{name}.*", field: f"{{split}}/{field}/{{name}}.*"}
            remedy = f"Say where its files are, as in source.folder.patterns = {example}."
            notices.warn("missing_pattern", files.root, f"No pattern gives '{field}'.", remedy)


def _warn_of_stray_masks(files: FileSet, field: str, images: Sequence[Matches]) -> None:
    """With no file of their own, as `a_mask_1.png` has none, such images show only when the masks are asked for."""
    suspects = [each for each in images if field == "mask" and "mask" in each.joined_names.lower()]
    pairs = zip(paths_of(suspects), files.pairing(field).paths(suspects), strict=True) if suspects else ()
    for path in sorted(image for image, own in pairs if not own and "mask" in image.rpartition("/")[2].lower())[:1]:
        text = f"{path} is read as an image, though it is named as a mask."
        notices.warn("guessed_layout", files.root, text, "Move such files away, or let the masks' pattern take them.")


def _measured(root: str, paths: list[str]) -> list[str]:
    listing.check_sizes(filesystem.join(root, ""), paths)
    return paths


def _checked_paths(
    files: FileSet, field: str, split: str, images: Sequence[Matches], fields: Sequence[str]
) -> list[str | None]:
    """Each image's file of a field. It raises unless each has one, or none has. Only boxes may be missing for some."""
    root, pairing, pattern = files.root, files.pairing(field), files.patterns[field]
    counts = collections.Counter(paths := pairing.paths(images))
    if rivals := sorted(sorted([path, other]) for path, other in pairing.rivals.items() if path in counts):
        raise DataError(
            f"{filesystem.join(root, rivals[0][0])} and {rivals[0][1]} are both the {field} of the same image. Remove "
            f"one, or bind source.folder.patterns so that '{pattern.text}' tells them apart."
        )
    if counts.pop(None, 0):
        _check_missing(files, field, split, dict(zip(paths_of(images), paths, strict=True)), fields)
    if pairing.orphans:
        text = f"{pairing.orphans[0]} has no image, and is left out (files like this: {len(pairing.orphans):,})."
        notices.warn("unpaired_files", root, text, "Add their images, or remove them.")
    # Images may share a file on purpose, if its pattern lacks one of their placeholders.
    is_own = set(files.patterns["image"].placeholders) - {"split", "class"} <= set(pattern.placeholders)
    if is_own and len(counts) < counts.total():
        ((path, _),) = counts.most_common(1)
        first, second, *_ = sorted(image for image, p in zip(paths_of(images), paths, strict=True) if p == path)
        remedy = "Unless that is meant, remove one, or give both patterns a placeholder for what tells them apart."
        notices.warn("shared_file", root, f"{first} and {second} have the same {field}, {path}.", remedy)
    return paths


def _check_missing(
    files: FileSet, field: str, split: str, by_image: Mapping[str, str | None], fields: Sequence[str]
) -> None:
    root, pairing, pattern = files.root, files.pairing(field), files.patterns[field].text
    missing = sorted(image for image, path in by_image.items() if path is None)
    problem = f"{missing[0]} has no {field} by the pattern '{pattern}'"
    problem += f" ({len(missing):,} of the {len(by_image):,} images of '{split}' have none)."
    problem += "".join(f" {path} has no image." for path in pairing.orphans[:1])
    is_all, is_test = len(missing) == len(by_image), "test" in split.lower()
    if field == "boxes" and not is_all:
        # YOLO's tools write no file for an image without objects, whereas VOC has one for each image.
        if not pattern.lower().endswith(".txt"):
            raise DataError(
                f"{root}: {problem} Add its file, with no <object> if it has none, or name the images to use in "
                "source.folder.list_file."
            )
        accounting.check_pairs(root, missing, pairing.orphans)
        notices.understood(root, f"{problem} Such images are read as having no objects.")
    elif not is_all or split == "train" or not pairing.by_key or (pairing.orphans and not is_test):
        others = [each for each in advice.propose(root, fields) if field in each.patterns and each.is_complete]
        if others and (is_all or others[0].list_file) and others[0].patterns[field] != pattern:
            raise DataError(f"{root}: {problem}\n{others[0]}")
        lists = f", such as {others[0].list_file!r}" if others and others[0].list_file else ""
        zeros = " (all zeros, if the image shows only background)" * (kind_in(fields, field) == "mask")
        raise DataError(
            f"{root}: {problem} Add or rename the file{zeros}, or remove the image. With source.folder.patterns, "
            f"you can instead name the images to use in source.folder.list_file{lists}."
        )
    elif is_test:
        notices.understood(root, f"The split '{split}' has no '{field}'.")
    else:
        notices.warn("missing_annotations", root, problem, "Unless it has none, change the pattern.")
