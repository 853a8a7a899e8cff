"""The words in the names of folders and files that mark them as images or as annotations."""

import re
from collections.abc import Collection, Sequence

from ginfeed.registry.sources.rules import splits
from ginfeed.registry.sources.rules.splits import words

MAX_SIBLINGS = 10  # among more names than this, `bullet_train`, `test_tube` and `ski_mask` are classes

IMAGE_WORDS = {"image", "images", "img", "imgs", "rgb", "input", "inputs"}
_ALSO_CLASSES = {"mask", "label", "target", "truth", "ann", "gt", "seg"}  # for annotations, or for a class
_MASK_FILE_WORDS = {"mask", "masks", "label", "labels", "gt", "seg", "segmentation", "annotation", "trimap"}
_ANNOTATION_WORDS = {*_MASK_FILE_WORDS, *_ALSO_CLASSES, "anns", "anno", "annot", "annots", "annotations", "gts"}
_ANNOTATION_WORDS |= {"groundtruth", "segs", "segmentations", "trimaps", "targets", "xml", "xmls"}
_ANNOTATION_WORDS |= {"semantic", "instance", "instances", "panoptic"}
_PART_WORDS = {*IMAGE_WORDS, "part", "batch", "shard", "chunk"}


def is_for_images(name: str) -> bool:
    return bool(IMAGE_WORDS.intersection(words(name))) and not annotation_words(name)


def annotation_words(name: str) -> set[str]:
    return _ANNOTATION_WORDS.intersection(words(name))


def is_no_class(name: str) -> bool:
    """Whether a name is plainly one for annotations, as `masks` is and `mask` is not."""
    return bool(annotation_words(name) - _ALSO_CLASSES)


def look_like_splits(names: Collection[str]) -> bool:
    return len(names) <= MAX_SIBLINGS and splits.look_like_splits(names)


def look_like_parts(names: Collection[str]) -> bool:
    """Whether folders are numbered parts of one set of images, as `images_001` and `images_002` are."""
    unnumbered = {re.sub(r"\d", "", name) for name in names}
    return len(names) > 1 and len(unnumbered) == 1 and bool(_PART_WORDS.intersection(words(min(names))))


def annotation_folders(names: Collection[str], *, beside_images: bool = False) -> list[str]:
    """Those of a few sibling folders that are named as annotations are. `mask` beside `no_mask` alone is not."""
    if len(names) > MAX_SIBLINGS:
        return []
    others = [name.lower() for name in names] + ([""] if beside_images else [])
    return [name for name in names if any(word not in other for word in annotation_words(name) for other in others)]


def look_like_fields(names: Collection[str]) -> bool:
    """Whether folders are named as images and their annotations: `img` and `ann`, or `train` and `train_masks`."""
    marked = annotation_folders(names)
    for name in marked:
        for other in set(names).difference(marked):
            if is_for_images(other) and IMAGE_WORDS.isdisjoint(words(name)):
                return True
            if splits.named_in(name) & splits.named_in(other):
                return True
    return False


def mask_files(names: Sequence[str]) -> list[str]:
    """The images of one folder that are named as masks, such as `a_mask.png`, if they are over a quarter of all."""
    joined = "/".join(names).lower()
    if 4 * sum(map(joined.count, ("mask", "label", "gt", "seg", "annotation", "trimap"))) <= len(names):
        return []  # the usual case, which is quick to tell
    marked = [name for name in names if not is_jpeg(name) and _MASK_FILE_WORDS.intersection(words(name))]
    is_class = all("mask" in name.lower() for name in set(names).difference(marked))  # as mask_1 and nomask_1 are
    return [] if is_class or 4 * len(marked) <= len(names) else marked


def twin_files(names: Sequence[str]) -> list[str]:
    """One folder's PNG files, if they are half of it or more, and named for its JPEGs as `a.png` and `a_1.png` are."""
    if not len(names) <= 2 * f"{'/'.join(names)}/".count(".png/") < 2 * len(names):
        return []
    jpegs = {name.rpartition(".")[0] for name in names if is_jpeg(name)}
    twins = [name for name in names if name.endswith(".png")]
    are_named = all(name[:-4] in jpegs or re.sub(r"[_.-][^_.-]*$", "", name[:-4]) in jpegs for name in twins)
    return twins if are_named else []


def is_jpeg(name: str) -> bool:
    return name.lower().endswith((".jpg", ".jpeg"))
