"""What each layout hashes for the fingerprint. Stored fingerprints depend on every byte here, so none ever changes.

All cover the files' names and sizes, and the values of the manifest's columns. They differ in how they join those.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pyarrow
import tensorflow as tf

from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.fields import INSTANCE_MASKS
from ginfeed.registry.core.text import nfc
from ginfeed.registry.sources import columns
from ginfeed.registry.sources.columns import Column, Texts
from ginfeed.registry.sources.file_sizes import FileSizes
from ginfeed.registry.sources.layouts.base import Layout
from ginfeed.registry.sources.manifest import ANNOTATION, CLASS, DRAWN_MASK, FRAMES, HASH, MORE_MASKS, Manifest
from ginfeed.registry.sources.storage import PATH_ENCODING

WITH_ANNOTATION_FILES = "folder patterns"  # the kind of layout for which the sizes of those count too


def of(layout: Layout, fields: Sequence[str], sizes: FileSizes) -> str:
    return repr(_OWN_WAYS.get(layout.kind, _of_any)(layout, fields, sizes))


def _of_usual_folder(layout: Layout, fields: Sequence[str], sizes: FileSizes) -> object:
    """Masks are in their own order, and those with no image count too."""
    parts = []
    for split in layout.splits:
        manifest = layout.listed(split, fields)
        by_field = {"image": manifest}
        if "mask" in manifest:
            masks = {*manifest.paths("mask"), *manifest.unpaired["mask"], *_more_masks(manifest)} - {""}
            by_field["mask"] = Manifest.of_images(manifest.root, columns.of_texts(sorted(masks))).ordered()
        files = {field: each.table["image"] for field, each in by_field.items()}
        contents = _contents(manifest.without([MORE_MASKS]), sizes, files)
        parts.append((split, contents, _names([each.values(HASH) for each in by_field.values()])))
    return "folder", layout.classes(fields).names, parts


def _of_patterns(layout: Layout, fields: Sequence[str], sizes: FileSizes) -> object:
    parts = []
    for split in layout.splits:
        manifest = layout.listed(split, fields)
        by_field = {field: field for field in manifest.files} | (
            {"boxes": ANNOTATION} if ANNOTATION in manifest else {}
        )
        by_field = dict(sorted(by_field.items()))
        files = pyarrow.chunked_array(map(manifest.present, by_field.values()))
        digest = hashlib.sha256()
        for field, name in (by_field | ({"label": CLASS} if CLASS in manifest else {})).items():
            text = nfc("\0".join([field, *manifest.paths(name)]))
            digest.update(hashlib.sha256(text.encode(PATH_ENCODING, "surrogateescape")).digest()[:8])
        parts.append((split, _contents(manifest, sizes, {"image": files}), digest.hexdigest()))
    return "folder patterns", layout.classes(fields).names, parts


def _of_table(layout: Layout, fields: Sequence[str], sizes: FileSizes) -> object:
    parts = []
    for split in layout.splits:
        manifest = layout.listed(split, fields)
        hashes = [manifest.values(HASH if field == "image" else f"{HASH}/{field}") for field in manifest.files]
        parts.append((split, _contents(manifest, sizes), _names(hashes)))
    if layout.kind == "csv":
        return "csv", layout.classes(fields).names, parts
    # A folder of which only the images are read has the fingerprint that `folder:` gives it.
    has_classes = "label" in fields or "boxes" in fields
    return "folder", layout.classes(fields).names if has_classes else None, parts


def _of_coco(layout: Layout, fields: Sequence[str], sizes: FileSizes) -> object:
    parts = []
    for split in sorted(layout.splits):
        manifest = layout.listed(split, fields)
        parts.append((split, _names([manifest.values(HASH)]), _contents(manifest, sizes, with_boxes=True)))
    classes = layout.classes(fields)
    return "coco", dict(zip(classes.ids or (), classes.names or (), strict=True)), parts


def _of_any(layout: Layout, fields: Sequence[str], sizes: FileSizes) -> object:
    """YOLO's, and that of every later layout."""
    parts = []
    for split in sorted(layout.splits):
        try:
            manifest = layout.listed(split, fields)
        except DataError:  # a split that cannot be read says so when it is opened
            continue
        parts.append((split, _names([manifest.values(HASH)]), _contents(manifest, sizes)))
    return layout.kind, layout.classes(fields).names, parts


_OWN_WAYS: Mapping[str, Callable[[Layout, Sequence[str], FileSizes], object]] = {
    "folder": _of_usual_folder,
    "folder patterns": _of_patterns,
    "csv": _of_table,
    "metadata": _of_table,
    "coco": _of_coco,
}


def _names(hashes: Sequence[np.ndarray]) -> str:
    return hashlib.sha256(b"".join(each.astype(">u8").tobytes() for each in hashes)).hexdigest()


def _more_masks(manifest: Manifest) -> list[str]:
    cells = manifest.paths(MORE_MASKS) if MORE_MASKS in manifest else ()
    return [path for cell in cells if cell for path in cell.split("\0")]


def _contents(
    manifest: Manifest, sizes: FileSizes, files: Mapping[str, Column] | None = None, *, with_boxes: bool = False
) -> str:
    """A hash of the sizes of `files`, which are by default the manifest's, and of its values and boxes."""
    by_field = dict(files or {field: manifest.table[field] for field in manifest.files})
    if MORE_MASKS in manifest:
        by_field[MORE_MASKS] = columns.of_texts(_more_masks(manifest))
    digest = hashlib.sha256()
    for field, paths in sorted(by_field.items()):
        digest.update(field.encode() + sizes.measure(manifest.root, Texts(paths)).astype("<i8").tobytes())
    listed = (*manifest.value_fields, DRAWN_MASK, *(FRAMES + field for field in manifest.files))
    values = {name: manifest.values(name) for name in listed if name in manifest}
    if manifest.box_fields:
        ends = np.cumsum(manifest.box_counts())
        values["box_span"] = np.stack([ends - manifest.box_counts(), ends], 1)
    digest.update(_serialised(values))
    if not manifest.box_fields and not with_boxes:
        return digest.hexdigest()
    digest = hashlib.sha256(digest.hexdigest().encode() + (b"fractions" if manifest.in_fractions else b""))
    per_box = {name: manifest.values(name) for name in manifest.box_fields if name != INSTANCE_MASKS}
    text = memoryview(b"")
    if INSTANCE_MASKS in manifest:
        text, bounds = columns.packed(columns.items_of(manifest.table[INSTANCE_MASKS]))
        per_box[INSTANCE_MASKS] = np.stack([bounds[:-1], np.diff(bounds)], 1)
    digest.update(_serialised(per_box))
    digest.update(text)
    return digest.hexdigest()


def _serialised(arrays: Mapping[str, np.ndarray]) -> bytes:
    return b"".join(
        name.encode() + tf.io.serialize_tensor(tf.constant(arrays[name])).numpy() for name in sorted(arrays)
    )
