"""Reads boxes that lie in a file for each image: Pascal VOC's XML, or YOLO's text."""

import functools
import re
from collections.abc import Iterable, Sequence

import numpy as np

from ginfeed.registry.core.errors import DataError, suggest
from ginfeed.registry.sources import filesystem
from ginfeed.registry.sources.files import annotation_cache, annotation_text, box_masks, listing, voc_xml, yolo_text
from ginfeed.registry.sources.files.box_split import BoxTable, spans_of

# Where LabelImg, Label Studio, Darknet and Roboflow list YOLO's class names.
CLASSES_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
YOLO_LINE = re.compile(rb"\W*\d+(\.0*)?([ \t]+[-+\d.e]+){4}")


def read_boxes(
    root: str,
    paths: Sequence[str | None],
    class_names: Sequence[str] | None,
    *,
    names_from: str = "source.folder.class_names",
    keypoint_shape: yolo_text.KeypointShape | None = None,
    masks: box_masks.MissingMasks | None = None,
) -> BoxTable:
    """The boxes of many images. What is parsed is cached, whatever `class_names` is, so a second call is cheap.

    Args:
        root: The folder that `paths` start from.
        paths: Each image's file, or None if it has no file and so no boxes. All end in .xml, or all in .txt.
        class_names: The classes, in the order of their labels. If None, they are the sorted names in the XML files; for
            YOLO, those of one of `CLASSES_FILES` beside the files or in `root`, or else the numbers up to the
            highest.
        names_from: Where `class_names` are set, for the error about a class that they lack.
        keypoint_shape: For YOLO's poses, the number of keypoints and the number of values of each.
        masks: If set, YOLO's polygons give `boxes_mask`, and this says what a line with only a box gives.
    """
    files = [path for path in paths if path is not None]
    if is_voc := _is_voc(root, files):
        parsed = annotation_cache.cached("voc", root, files, functools.partial(voc_xml.parse, root, files))
    else:
        parse = functools.partial(yolo_text.parse, root, files, keypoint_shape, masks)
        parsed = annotation_cache.cached(f"yolo {keypoint_shape} {masks}", root, files, parse)
    per_box, has_file = dict(parsed.arrays), np.array([path is not None for path in paths], bool)
    counts, sizes = np.zeros(len(paths), np.int64), np.zeros([len(paths), 2], np.int32)
    counts[has_file], sizes[has_file] = per_box.pop("counts"), per_box.pop("sizes", 0)
    spans, labels = spans_of(counts), per_box["boxes_label"]

    def file_of(is_wrong: np.ndarray) -> str:
        return filesystem.join(root, paths[int(np.searchsorted(spans[:, 1], is_wrong.argmax(), "right"))] or "")

    if is_voc:
        found = parsed.texts["names"]
        names = found if class_names is None else [listing.nfc(name) for name in class_names]
        label_of = {name: label for label, name in enumerate(names)}
        per_box["boxes_label"] = np.array([label_of.get(name, -1) for name in found], np.int32)[labels]
        if (is_unknown := per_box["boxes_label"] < 0).any():
            name, lacking = found[labels[is_unknown.argmax()]], [name for name in found if name not in label_of]
            raise DataError(
                f"{file_of(is_unknown)} has the class {name!r}, which {names_from} lacks. "
                f"{suggest(name, names, 'classes')} Fix the file, or bind {names_from} = {[*names, *lacking]!r}"
            )
        return BoxTable(spans=spans, per_box=per_box, class_names=names, sizes=sizes)
    if class_names is None and (listed := _classes_file(root, files)):
        class_names, names_from = read_class_names(listed), listed
    names = [str(label) for label in range(labels.max(initial=-1) + 1)] if class_names is None else list(class_names)
    if (is_unknown := labels >= len(names)).any():
        raise DataError(
            f"{file_of(is_unknown)} has the class {labels[is_unknown.argmax()]}, and {names_from} has {len(names)} "
            "classes, which count from 0. Fix the file, or add the class there."
        )
    mask_text = box_masks.pop_text(per_box)
    return BoxTable(spans=spans, per_box=per_box, class_names=names, in_fractions=True, mask_text=mask_text)


def class_names_of(tables: Iterable[BoxTable]) -> list[str]:
    """One list of classes for several splits, from their tables as `read_boxes` gives them with no `class_names`."""
    having = [table for table in tables if table.class_names]
    if all(table.in_fractions for table in having):  # YOLO's labels are numbers already, so the order must stay
        return max((list(table.class_names or ()) for table in having), key=len, default=[])
    return sorted({name for table in having for name in table.class_names or ()})


def read_class_names(path: str) -> list[str]:
    """The names in a file that has one a line."""
    names = annotation_text.read_lines(path)
    while names and not names[-1]:
        names.pop()
    if "" in names:
        raise DataError(f"{path}, line {names.index('') + 1} is empty, and each line is a class. Name or remove it.")
    return names


def _is_voc(root: str, files: Sequence[str]) -> bool:
    extensions = {path[-4:].lower() for path in files}
    if len(extensions) > 1 or extensions - {".xml", ".txt"}:
        examples = " and ".join(list({path[-4:].lower(): path for path in files}.values())[:2])
        raise DataError(
            f"{root}: boxes must all be in .xml files (Pascal VOC) or all in .txt files (YOLO), and there is "
            f"{examples}. End the pattern in one of these extensions. For COCO's JSON, use coco:."
        )
    return extensions == {".xml"}


def _classes_file(root: str, files: Sequence[str]) -> str | None:
    folders = [filesystem.join(root, path).rpartition("/")[0] for path in files[:1]] + [root]
    candidates = (filesystem.join(top, name) for top in folders for name in CLASSES_FILES)
    return next((path for path in candidates if listing.size_or_missing(path) >= 0), None)
