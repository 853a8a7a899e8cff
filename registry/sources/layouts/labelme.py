"""`LabelMe`: a JSON file of shapes for each image, which give boxes, instance masks and semantic masks."""

import collections
import functools
import itertools
import posixpath
from collections.abc import Sequence

import numpy as np

from ginfeed.registry.codecs import drawn_masks, mask_strings
from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.fields import ANNOTATED_SIZE, INSTANCE_MASKS
from ginfeed.registry.sources import columns, listing, storage
from ginfeed.registry.sources.formats import annotation_cache, labelme_json, unread
from ginfeed.registry.sources.formats.labelme_json import OBJECTS, Object
from ginfeed.registry.sources.layouts.base import Layout
from ginfeed.registry.sources.manifest import ANNOTATION, DRAWN_MASK, Manifest, box_columns
from ginfeed.registry.sources.rules import accounting, classes, splits
from ginfeed.registry.sources.rules.image_names import ImageNames

_CLASS_NAMES = "source.labelme.class_names"
_BACKGROUND, _IGNORED = "_background_", "__ignore__"  # LabelMe's own names
_IGNORE_LABEL = 255


def is_labelme_folder(root: str) -> bool:
    """Whether a JSON file near the top of a folder is LabelMe's, and no stray one among classes or masks."""
    folders = dict(itertools.islice(listing.walk(root), listing.FILES_PROBED) if storage.is_folder(root) else ())
    files = [at + name for at, inside in folders.items() for name in sorted(inside.others) if name.endswith(".json")]
    counts = [len(inside.images) for at, inside in folders.items() if inside.images and not splits.named_in(at)]
    if len(counts) > 1 and 2 * len(files) < sum(counts):
        return False
    return any(labelme_json.is_labelme(storage.join(root, path)) for path in files[:3])


class LabelMe(Layout):
    """The arguments are those of `source.labelme`."""

    kind = "labelme"

    def __init__(self, location: str, class_names: Sequence[str] | None) -> None:
        names = class_names and [name for name in class_names if name != _IGNORED]  # its labels.txt starts with that
        self.location, self._given_classes = storage.absolute(location), classes.given(names, _CLASS_NAMES)
        self._all = _paired(storage.join(self.location, ""))
        self._objects = list(map(labelme_json.objects_in, self._all.paths(OBJECTS)))
        files = list(self._all.paths(ANNOTATION))
        if not any(self._objects):
            raise DataError(
                f"No JSON file under {self.location} has a shape with an area, and flags are not read. For the images "
                f"alone, give 'folder:{self.location}' as data."
            )
        self._split_of_row = np.array(splits.by_folder(files, self.location))
        self.splits = sorted(set(self._split_of_row.tolist()))
        if len(self.splits) == 1:
            remedy = "Put each JSON file into a folder that is named for its split alone, such as 'train'."
            for paths in (files, self._all.paths()):
                accounting.check_folders(self.location, self.splits[0], map(posixpath.dirname, paths), remedy)
            unread.check_lists(self.location, self._all.paths(), f"{remedy} Or move the list away.")

    def classes(self, fields: Sequence[str]) -> classes.Classes:
        names = self._names if self._given_classes is None else self._given_classes
        return classes.Classes(classes.with_background(names) if "mask" in fields else names)

    def listed(self, split: str, fields: Sequence[str]) -> Manifest:
        rows = np.flatnonzero(self._split_of_row == split)
        manifest, names = self._all.take(rows).without([OBJECTS]), self.classes(fields).names or ()
        labels = classes.numbers_of(list(self._first_with), names, self._first_with.__getitem__, _CLASS_NAMES)
        label_of = dict(zip(self._first_with, labels.tolist(), strict=True))
        objects = [[each for each in self._objects[row] if each.name in label_of] for row in rows]
        flat = list(itertools.chain(*objects))
        per_box: dict[str, np.ndarray | Sequence[bytes]] = {
            "boxes": np.array([each.box for each in flat], np.float32).reshape(-1, 4),
            "boxes_label": np.array([label_of[each.name] for each in flat], np.int32),
        }
        if INSTANCE_MASKS in fields:
            sizes = np.repeat(manifest.values(ANNOTATED_SIZE), list(map(len, objects)), 0).tolist()
            per_box[INSTANCE_MASKS] = list(map(_instance_mask, flat, sizes))
        if "mask" in fields:
            id_of = label_of | {_BACKGROUND: 0, _IGNORED: _IGNORE_LABEL}
            drawn = [_semantic_mask(self._objects[row], id_of) for row in rows]
            manifest = manifest.with_columns({DRAWN_MASK: columns.of_bytes(drawn)})
        return manifest.with_boxes(box_columns(list(map(len, objects)), per_box))

    @functools.cached_property
    def _first_with(self) -> dict[str, str]:
        """For each class, a file that has it."""
        by_file = zip(self._all.paths(ANNOTATION), self._objects, strict=True)
        found = {each.name: self._all.root + path for path, objects in by_file for each in objects}
        return {name: file for name, file in found.items() if name not in (_BACKGROUND, _IGNORED)}

    @functools.cached_property
    def _names(self) -> list[str]:
        counts = collections.Counter(x.name for objects in self._objects for x in objects if x.name in self._first_with)
        accounting.check_class_names(counts, self._first_with.__getitem__, _CLASS_NAMES)
        return sorted(counts)


def _paired(root: str) -> Manifest:
    """A row for each JSON file under a folder. Its image is the one that it names, or else the one with its name."""
    folders = list(listing.walk(root))
    images = {folder + name for folder, inside in folders for name in inside.images}
    files = sorted(
        folder + name for folder, inside in folders for name in inside.others if name.lower().endswith(".json")
    )
    if not files:
        raise DataError(
            f"There are no JSON files under {root}. Give the folder that holds LabelMe's, and their images."
        )
    parsed = annotation_cache.cached("labelme", root, files, functools.partial(labelme_json.parse, root, files))
    by_name, paths = ImageNames(images), []
    for file, written in zip(files, columns.Texts(parsed.table["image"]), strict=True):
        named = posixpath.normpath(posixpath.join(posixpath.dirname(file), written))
        # Files are often renamed or moved together, and then `imagePath` is stale.
        beside = [path for path in by_name.named(file[:-5]) if posixpath.dirname(path) == posixpath.dirname(file)]
        found = [named] if named in beside else beside or ([named] if written and storage.exists(root + named) else [])
        found = found or by_name.named(written.rpartition("/")[2] or listing.stem(file))
        if len(found) != 1:
            problem = f"could be {' or '.join(found[:2])}" if found else f"is not under {root}"
            raise DataError(f"{root}{file}: its image, {written!r}, {problem}. Put the image beside it, with its name.")
        paths.append(found[0])
    (path, uses), *_ = collections.Counter(paths).most_common(1)
    if uses > 1:
        sharing = [file for file, own in zip(files, paths, strict=True) if own == path]
        raise DataError(f"{root}{sharing[0]} and {sharing[1]} are both about {path}. Keep one of them.")
    bare = [path for path in images.difference(paths) if storage.IMAGE_NAME.fullmatch(path)]
    if bare:
        text = f"Images with no JSON file are left out: {listing.summary(bare)}."
        notices.warn("unlisted_images", root, text, "To read one as having no objects, give it a file with no shapes.")
    others = {name: parsed.table[name] for name in (OBJECTS, ANNOTATED_SIZE)} | {ANNOTATION: columns.of_texts(files)}
    return Manifest.of_images(root, columns.of_texts(paths)).with_columns(others).ordered()


def _instance_mask(found: Object, size: Sequence[int]) -> bytes:
    if all(shape.kind != "picture" for shape in found.shapes):
        return mask_strings.encode_polygons(list(map(labelme_json.outline, found.shapes)))
    return mask_strings.encode_pixels(drawn_masks.draw(drawn_masks.encode(found.shapes), (size[1], size[0])))


def _semantic_mask(objects: Sequence[Object], id_of: dict[str, int]) -> bytes:
    by_place = {}
    for each in objects:
        for place, shape in zip(each.places, each.shapes, strict=True):
            by_place[place] = shape._replace(label=id_of[each.name])
    return drawn_masks.encode([by_place[place] for place in sorted(by_place)])
