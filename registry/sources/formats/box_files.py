"""Reads boxes that lie in a file for each image: Pascal VOC's XML, or YOLO's text."""

import functools
import re
from collections.abc import Sequence

import numpy as np

from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources import columns, storage
from ginfeed.registry.sources.formats import annotation_cache, voc_xml, yolo_text
from ginfeed.registry.sources.formats.annotation_cache import Parsed
from ginfeed.registry.sources.manifest import ANNOTATION, Manifest, columns_in
from ginfeed.registry.sources.rules import classes
from ginfeed.registry.sources.rules.box_formats import MissingMasks
from ginfeed.registry.sources.rules.pairing import CLASSES_FILES

_YOLO_LINE = re.compile(rb"\W*\d+(\.0*)?([ \t]+[-+\d.e]+){4}")


def read_voc(manifest: Manifest) -> tuple[Manifest, list[str]]:
    """The manifest with the boxes of its annotation files, and the sorted names that their labels count."""
    paths = list(manifest.paths(ANNOTATION))
    parsed = _cached("voc", manifest.root, paths, functools.partial(voc_xml.parse, manifest.root, paths))
    return manifest.with_boxes(columns_in(parsed.table)), parsed.texts["names"]


def read_yolo(
    manifest: Manifest, keypoint_shape: yolo_text.KeypointShape | None = None, masks: MissingMasks | None = None
) -> Manifest:
    """The manifest with the boxes of its annotation files.

    Args:
        manifest: An image with no annotation file has no boxes.
        keypoint_shape: For poses, the number of keypoints and the number of values of each.
        masks: If set, polygons give `boxes_mask`, and this says what a line with only a box gives.
    """
    paths = list(manifest.paths(ANNOTATION))
    parse = functools.partial(yolo_text.parse, manifest.root, paths, keypoint_shape, masks)
    parsed = _cached(f"yolo {keypoint_shape} {masks}", manifest.root, paths, parse)
    return manifest.with_boxes(columns_in(parsed.table), in_fractions=True)


def renumbered(manifest: Manifest, seen: Sequence[str], names: Sequence[str], parameter: str) -> Manifest:
    """The manifest with boxes' labels that count `names`, in place of `seen`."""
    labels = manifest.values("boxes_label")
    numbers = classes.numbers_of(seen, names, lambda name: file_with(manifest, labels == seen.index(name)), parameter)
    return manifest.with_values("boxes_label", numbers[labels])


def check_labels(manifest: Manifest, count: int, names_from: str) -> None:
    """Raises for a box whose number is of no class."""
    labels = manifest.values("boxes_label")
    if (labels >= count).any():
        raise DataError(
            f"{file_with(manifest, labels >= count)} has the class {labels[labels >= count][0]}, and {names_from} has "
            f"{count} classes, which count from 0. Fix the file, or add the class there."
        )


def file_with(manifest: Manifest, is_box: np.ndarray) -> str:
    """The annotation file of the first of some boxes."""
    row = np.searchsorted(np.cumsum(manifest.box_counts()), is_box.argmax(), "right")
    return manifest.root + manifest.paths(ANNOTATION)[int(row)]


def classes_file(manifest: Manifest) -> str | None:
    """The file that names YOLO's classes, beside the annotation files or at the data's top."""
    first = min(columns.as_texts(manifest.present(ANNOTATION)), default="")
    folders = [(manifest.root + first).rpartition("/")[0], manifest.root]
    candidates = (storage.join(folder, name) for folder in folders for name in CLASSES_FILES)
    return next(filter(storage.exists, candidates), None)


def read_class_names(path: str) -> list[str]:
    """The names in a file that has one a line."""
    names = storage.read_lines(path)
    while names and not names[-1]:
        names.pop()
    if "" in names:
        raise DataError(f"{path}, line {names.index('') + 1} is empty, and each line is a class. Name or remove it.")
    return names


def holds_yolo_boxes(file: str) -> bool:
    """Whether a text file starts as YOLO's do, and not as a caption."""
    return bool(_YOLO_LINE.match(storage.read_start(file, 200)))


def _cached(parser: str, root: str, paths: Sequence[str], parse: functools.partial[Parsed]) -> Parsed:
    bare_rows = [row for row, path in enumerate(paths) if not path]
    return annotation_cache.cached(f"{parser} {bare_rows}", root, list(filter(None, paths)), parse)
