"""The words in the names of folders and files that mark a split, images or annotations."""

import itertools
import os
import re
from collections.abc import Collection, Sequence

from ginfeed.registry.core.similar_names import SPLIT_NAMES

MAX_SIBLINGS = 10  # among more names than this, `bullet_train`, `test_tube` and `ski_mask` are classes
_ALSO_CLASSES = {"mask", "label", "target", "truth", "manual", "ann", "gt", "seg"}  # for annotations, or for a class

_TRAIN_WORDS = {"train", "training"}
_IMAGE_WORDS = {"image", "images", "img", "imgs", "rgb", "input", "inputs"}
_MASK_FILE_WORDS = {"mask", "masks", "label", "labels", "gt", "seg", "segmentation", "annotation", "trimap"}
_ANNOTATION_WORDS = {*_MASK_FILE_WORDS, *_ALSO_CLASSES, "anns", "anno", "annot", "annots", "annotations", "gts"}
_ANNOTATION_WORDS |= {"groundtruth", "segs", "segmentations", "trimaps", "targets", "xml", "xmls"}
_ANNOTATION_WORDS |= {"semantic", "instance", "instances", "panoptic"}
_PART_WORDS = {*_IMAGE_WORDS, "part", "batch", "shard", "chunk"}
_WORD = re.compile(r"(?:train|val|test)(?=annot|label|mask|image|set)|[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def words(name: str) -> set[str]:
    """The lowercase words of a name such as `seg_train`, `JPEGImages` or `trainannot`."""
    return {word.lower() for word in _WORD.findall(name)}


def around_split_word(name: str) -> tuple[str, str] | None:
    """The text before and after a name's word for a split, if it has one."""
    found = (word for word in _WORD.finditer(name) if word[0].lower() in SPLIT_NAMES)
    return next(((name[: word.start()], name[word.end() :]) for word in found), None)


def look_like_splits(names: Collection[str]) -> bool:
    """Whether a few names have a word for training and one for testing, as `seg_train` and `test1` do."""
    found = list(map(words, names)) if len(names) <= MAX_SIBLINGS else []
    for train, test in itertools.permutations(found, 2):
        if train & _TRAIN_WORDS and test & (SPLIT_NAMES - _TRAIN_WORDS):
            rest, other_rest = (each - SPLIT_NAMES - _PART_WORDS - {"set", "data"} for each in (train, test))
            if not rest or not other_rest or rest & other_rest:  # `bullet_train` and `test_tube` are classes
                return True
    return False


def is_for_images(name: str) -> bool:
    return bool(words(name) & _IMAGE_WORDS) and not annotation_words(name)


def look_like_parts(names: Collection[str]) -> bool:
    """Whether folders are numbered parts of one set of images, as `images_001` and `images_002` are."""
    return len({re.sub(r"\d", "", name) for name in names}) == 1 < len(names) and bool(words(min(names)) & _PART_WORDS)


def annotation_words(name: str) -> set[str]:
    return words(name) & _ANNOTATION_WORDS


def is_no_class(name: str) -> bool:
    """Whether a name is plainly one for annotations, as `masks` is and `mask` is not."""
    return bool(annotation_words(name) - _ALSO_CLASSES)


def annotation_folders(names: Collection[str], *, beside_images: bool = False) -> list[str]:
    """Those of a few sibling folders that are named as annotations are. `mask` beside `no_mask` alone is not."""
    if len(names) > MAX_SIBLINGS:
        return []
    others = [name.lower() for name in names] + [""] * beside_images
    return [name for name in names if any(word not in other for word in annotation_words(name) for other in others)]


def look_like_fields(names: Collection[str]) -> bool:
    """Whether folders are named as images and their annotations: `img` and `ann`, or `train` and `train_masks`."""
    marked = annotation_folders(names)
    return any(
        (is_for_images(other) and not words(name) & _IMAGE_WORDS) or words(name) & words(other) & SPLIT_NAMES
        for name in marked
        for other in names
        if other not in marked
    )


def mask_files(names: Sequence[str]) -> list[str]:
    """The images of one folder that are named as masks, such as `a_mask.png`, if they are over a quarter of all."""
    joined = "/".join(names).lower()
    if 4 * sum(map(joined.count, ("mask", "label", "gt", "seg", "annotation", "trimap"))) <= len(names):
        return []
    marked = [name for name in names if not is_jpeg(name) and words(name) & _MASK_FILE_WORDS]
    others = set(names).difference(marked)
    is_class = all("mask" in name.lower() for name in others)  # as in mask_1.png and nomask_1.png
    return [] if is_class or 4 * len(marked) <= len(names) else marked


def twin_files(names: Sequence[str]) -> list[str]:
    """One folder's PNG files, if its images are all pairs such as `a.jpg` and `a.png`."""
    if 2 * f"{'/'.join(names)}/".count(".png/") != len(names):
        return []
    jpegs = {os.path.splitext(name)[0] for name in names if is_jpeg(name)}
    twins = [name for name in names if name.endswith(".png")]
    return twins if all(name[:-4] in jpegs for name in twins) else []


def is_jpeg(name: str) -> bool:
    return name.lower().endswith((".jpg", ".jpeg"))
