"""Parses and validates one file of COCO annotations."""

import collections
import functools
import json
import reprlib
import urllib.parse
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeGuard, TypeVar

import numpy as np
import tensorflow as tf

from ginfeed.registry.codecs import instance_masks
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.fields import INSTANCE_MASKS
from ginfeed.registry.core.notices import Notice
from ginfeed.registry.geometry.annotations import around_rotated
from ginfeed.registry.sources import box_formats, filesystem
from ginfeed.registry.sources.files import annotation_cache, box_masks, coco_masks, listing
from ginfeed.registry.sources.files.annotation_cache import Parsed
from ginfeed.registry.sources.files.box_split import BoxTable, spans_of

_MAX_COORDINATE = 1e9  # pixels
_KNOWN_KEYS = set("id image_id category_id bbox area iscrowd ignore segmentation keypoints num_keypoints".split())
_MOST_KEYS_NAMED = 20

Value = TypeVar("Value")


class Annotations(NamedTuple):
    """One file's content. Images are ordered by a hash of their names, so that slices are fair; so are their boxes."""

    categories: dict[int, str]
    names: list[str]  # the images' paths
    are_urls: bool  # whether `names` are the ends of URLs, which do not tell where the files were saved
    image_ids: np.ndarray
    table: BoxTable  # with no columns if annotations are withheld; `boxes_label` holds the categories' ids
    faults: dict[str, str]  # why `boxes` or `keypoints` cannot be read, which matters only to those who ask for them
    has_masks: bool  # whether any annotation has a segmentation, which only `with_masks` reads


class _Entry(NamedTuple):
    """One JSON object in a section such as `images`, and where it is."""

    file: str
    section: str
    number: int
    values: dict[str, object]

    @property
    def where(self) -> str:
        identified = f" (id {self.values['id']!r})" if "id" in self.values else ""
        return f"{self.file}, {self.section}[{self.number}]{identified}"

    def with_numbers(self, key: str) -> "_Entry":
        """The entry with 1 for "1" under a key, since some tools write ids both ways."""
        value = self.values.get(key)
        is_numeral = isinstance(value, str) and value.isdecimal() and len(value) < 19
        return self._replace(values=self.values | {key: int(str(value))}) if is_numeral else self

    def with_text(self, key: str) -> "_Entry":
        return self._replace(values=self.values | {key: str(self.values[key])})

    def get(
        self,
        key: str,
        is_type: Callable[[object], TypeGuard[Value]],
        wanted: str,
        *,
        is_valid: Callable[[Value], bool] = lambda _: True,
        default: object = None,
    ) -> Value:
        """The value under `key`. If it fails either test, a `DataError` says that it must be `wanted`."""
        value = default if self.values.get(key) is None else self.values[key]
        if not is_type(value) or not is_valid(value):
            found = f"is {value!r:.80}" if key in self.values else "is missing"
            raise DataError(f"{self.where}: '{key}' {found}, and must be {wanted}. Fix or remove the entry.")
        return value


def read(file: str) -> Annotations:
    """The file's content, from the cache unless the file has changed."""
    folder, _, name = file.rpartition("/")
    parsed = annotation_cache.cached("coco", folder, [name], functools.partial(_parse, file))
    arrays, texts = dict(parsed.arrays), parsed.texts
    return Annotations(
        categories=dict(zip(arrays.pop("category_ids").tolist(), texts["categories"], strict=True)),
        names=texts["names"],
        are_urls=bool(arrays.pop("are_urls")),
        has_masks=bool(arrays.pop("has_masks")),
        image_ids=arrays.pop("image_ids") if "image_ids" in arrays else np.array(texts["image_ids"], object),
        table=BoxTable(spans=spans_of(arrays.pop("counts")), sizes=arrays.pop("sizes"), per_box=arrays),
        faults={field: texts[field][0] for field in ("boxes", "keypoints") if field in texts},
    )


def with_masks(file: str, table: BoxTable, missing: box_masks.MissingMasks) -> BoxTable:
    """The table that `read` gave, with `boxes_mask`. Masks have a cache entry of their own, as most runs need none."""
    folder, _, name = file.rpartition("/")
    parse = functools.partial(_parse_masks, file, missing)
    arrays, texts, _ = annotation_cache.cached(f"coco masks {missing}", folder, [name], parse)
    if INSTANCE_MASKS in texts:
        raise DataError(texts[INSTANCE_MASKS][0])
    if not np.array_equal(arrays.get("boxes", ()), table.per_box["boxes"]):
        raise DataError(f"{file} has changed since this pipeline opened it. To use it as it is, load a new pipeline.")
    per_box = {**table.per_box, INSTANCE_MASKS: arrays[INSTANCE_MASKS]}
    return table._replace(per_box=per_box, mask_text=box_masks.pop_text(arrays))


def _parse_masks(file: str, missing: box_masks.MissingMasks) -> Parsed:
    arrays, texts, _ = _parse(file, missing)
    return Parsed(arrays, {name: text for name, text in texts.items() if name == INSTANCE_MASKS})


def _parse(file: str, masks: box_masks.MissingMasks | None = None) -> Parsed:
    document = _load_json(file, _encoded_mask if masks else bool)
    categories: dict[int, str] = {}
    for entry in _entries(file, document, "categories") if "categories" in document else ():
        number = entry.with_numbers("id").get(
            "id", _is_integer, "an integer that no other has", is_valid=lambda x: x not in categories
        )
        categories[int(number)] = entry.get("name", _is_text, "text")
    images: dict[float | str, tuple[str, float, float]] = {}
    are_urls = True
    for entry in _entries(file, document, "images"):
        key = entry.get("id", _is_id, "an integer or text that no other has", is_valid=lambda x: x not in images)
        images[key] = _path(entry), *_size(entry)
        are_urls = are_urls and not entry.values.get("file_name")
    ids = sorted(images, key=lambda key: listing.path_hash(images[key][0]))
    texts = {"categories": list(categories.values()), "names": [images[key][0] for key in ids]}
    arrays: dict[str, np.ndarray] = {
        "category_ids": np.array(list(categories), np.int64),
        "are_urls": np.array(are_urls),
        "has_masks": np.array(False),
        "sizes": np.array([images[key][1:] for key in ids], np.int32).reshape(-1, 2),
        "counts": np.zeros(len(ids), np.int64),
    }
    if all(map(_is_integer, ids)):
        arrays["image_ids"] = np.array(ids, np.int64)
    else:
        texts["image_ids"] = list(map(str, ids))
    if "annotations" not in document:
        return Parsed(arrays, texts)
    try:
        entries = list(_entries(file, document, "annotations"))
        image_indices, per_box = _boxes(file, entries, {key: index for index, key in enumerate(ids)}, categories)
        _check_repeated_images(file, texts["names"], image_indices, per_box["boxes"])
    except DataError as error:
        return Parsed(arrays, texts | {"boxes": [str(error)]})
    try:
        per_box |= _keypoints(entries)
    except DataError as error:
        texts["keypoints"] = [str(error)]
    order = np.argsort(image_indices, kind="stable")
    arrays |= {name: rows[order] for name, rows in per_box.items()}
    arrays["has_masks"] = np.array(any(entry.values.get("segmentation") for entry in entries))
    if masks:
        try:
            encoded = _masks(entries, per_box["boxes"], masks)
        except DataError as error:
            return Parsed({}, {INSTANCE_MASKS: [str(error)]})
        arrays |= box_masks.as_arrays([encoded[number] for number in order.tolist()])
    arrays["counts"] = np.bincount(image_indices, minlength=len(ids))
    return Parsed(arrays, texts, _unread_keys(file, entries))


def _path(image: _Entry) -> str:
    """An image's `file_name`. LVIS has only URLs, whose last two parts are the path in a COCO folder."""
    if not image.values.get("file_name") and _is_text(url := image.values.get("coco_url")):
        return urllib.parse.unquote("/".join(url.partition("?")[0].split("/")[-2:]))
    return image.get("file_name", _is_text, "a path").replace("\\", "/")


def _size(image: _Entry) -> tuple[float, float]:
    """An image's height and width, or zeros if the file leaves them out."""
    if image.values.get("height") in (None, 0) or image.values.get("width") in (None, 0):
        return 0, 0
    return image.get("height", _is_side, "a number of pixels"), image.get("width", _is_side, "a number of pixels")


def _boxes(
    file: str, entries: Sequence[_Entry], index_of: dict[float | str, int], categories: dict[int, str]
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The index of each box's image, and the fields that have a row for each box."""
    image_indices, boxes, labels, crowds, rotations = [], [], [], [], {}
    for given in entries:
        entry = given.with_numbers("category_id")
        if isinstance(written := entry.values.get("image_id"), int | str) and written not in index_of:
            other = entry.with_numbers("image_id") if isinstance(written, str) else entry.with_text("image_id")
            entry = other if other.values["image_id"] in index_of else entry
        image_id = entry.get("image_id", _is_id, "the id of one of 'images'", is_valid=lambda x: x in index_of)
        image_indices.append(index_of[image_id])
        labels.append(
            entry.get("category_id", _is_integer, "an id in 'categories'", is_valid=lambda x: x in categories)
        )
        boxes.append(entry.get("bbox", _is_box, "[x, y, width, height] in pixels, with no negative side"))
        crowds.append(max(entry.get(key, _is_flag, "0 or 1", default=0) for key in ("iscrowd", "ignore")))
        # CVAT writes the box as it was before it was rotated.
        if isinstance(attributes := entry.values.get("attributes"), dict) and attributes.get("rotation"):
            within = entry._replace(values=entry.values | {"attributes.rotation": attributes["rotation"]})
            rotations[entry.number] = within.get("attributes.rotation", _is_number, "a number of degrees")
    corners = np.array(boxes, np.float64).reshape(-1, 4)
    if box_formats.are_fractions(corners):
        raise DataError(f"{file}: every 'bbox' lies within 0..1. COCO's are in pixels: multiply them by the size.")
    corners[:, 2:] += corners[:, :2]
    for number, degrees in rotations.items():
        corners[number] = around_rotated(corners[number].tolist(), degrees)
    fields: dict[str, np.ndarray] = {"boxes": corners.astype(np.float32), "boxes_label": np.array(labels, np.int64)}
    return np.array(image_indices, np.int64), fields | {"boxes_crowd": np.array(crowds, bool)}


def _keypoints(entries: Sequence[_Entry]) -> dict[str, np.ndarray]:
    """The field `keypoints` as the file has it, if any entry has some."""
    having = [entry for entry in entries if entry.values.get("keypoints")]
    listed = [entry.get("keypoints", _is_points, "x, y and visibility for each point") for entry in having]
    if not (length := max(map(len, listed), default=0)):
        return {}
    points = np.zeros([len(entries), length], np.float32)
    for entry, values in zip(having, listed, strict=True):
        if len(values) < length:
            raise DataError(
                f"{entry.file}, annotations[{entry.number}]: 'keypoints' has {len(values) // 3} points, and another "
                f"entry has {length // 3}. A batch needs equally many: add 0, 0, 0 for each that is lacking, or leave "
                "'keypoints' out of EXTRA_FIELDS."
            )
        points[entry.number] = values
    return {"keypoints": points.reshape(len(entries), -1, 3)}


def _encoded_mask(segmentation: object) -> bytes | str:
    """The encoded mask, or else what is wrong with it. The entry's place is not known yet."""
    try:
        return coco_masks.encode(segmentation)
    except ValueError as error:
        return f"'segmentation' is {reprlib.repr(segmentation):.80}, and {error}. Fix or remove the entry."


def _masks(entries: Sequence[_Entry], boxes: np.ndarray, missing: box_masks.MissingMasks) -> list[bytes]:
    """Each entry's encoded mask, which `_encoded_mask` has left in it."""
    masks = []
    for entry in entries:
        if isinstance(mask := entry.values.get("segmentation"), str):
            raise DataError(f"{entry.where}: {mask}")
        masks.append(mask if isinstance(mask, bytes) else b"")
    lacking = [number for number, mask in enumerate(masks) if not mask]
    if lacking and missing == "error":
        raise DataError(
            f"{entries[lacking[0]].where}: 'boxes_mask' is asked for, and 'segmentation' has no RLE and no polygon of "
            f"3 points (entries like this: {len(lacking):,} of {len(entries):,}). {box_masks.remedy('coco')}"
        )
    for number in lacking:
        corners = boxes[number].clip(-instance_masks.MAX_COORDINATE, instance_masks.MAX_COORDINATE)
        masks[number] = instance_masks.encode_box(corners.tolist())
    return masks


def _check_repeated_images(file: str, names: Sequence[str], image_indices: np.ndarray, boxes: np.ndarray) -> None:
    """Raises if a file has several ids, each with some of its boxes. With all of them, it is only weighted more."""
    counts = collections.Counter(names)
    boxes_of: dict[int, set[bytes]] = {index: set() for index, name in enumerate(names) if counts[name] > 1}
    for row in np.flatnonzero(np.isin(image_indices, list(boxes_of))):
        boxes_of[image_indices[row]].add(boxes[row].tobytes())
    first: dict[str, set[bytes]] = {}
    for index, own in boxes_of.items():
        if first.setdefault(names[index], own) != own:
            raise DataError(
                f"{file} lists {names[index]!r} under several ids, with different boxes. Give that image one entry, "
                "and all its annotations that entry's id. If they are different images, mend 'file_name'."
            )


def _unread_keys(file: str, entries: Sequence[_Entry]) -> list[Notice]:
    keys: set[str] = set()
    for entry in entries:
        keys.update(entry.values)
        if isinstance(attributes := entry.values.get("attributes"), dict):
            keys.update(f"attributes.{key}" for key in attributes)
    unread = sorted(keys - _KNOWN_KEYS - {"attributes", "attributes.rotation"})[:_MOST_KEYS_NAMED]
    return [Notice("unused", file, f"These keys of its annotations are not read: {unread}.")] if unread else []


def _load_json(file: str, shrink: Callable[[object], object]) -> dict[str, object]:
    """The document, with `shrink` of each segmentation in its place. They are most of the file, and of the memory."""

    def shrunk(entry: dict[str, object]) -> dict[str, object]:
        if segmentation := entry.pop("segmentation", None):
            entry["segmentation"] = shrink(segmentation)
        return entry

    try:
        with filesystem.open_file(file) as opened:
            document = json.loads(opened.read(), object_hook=shrunk)
    except (ValueError, RecursionError, tf.errors.OpError) as error:
        raise DataError(f"Cannot read {file} as JSON: {error}. Fix it, or export it again as UTF-8.") from None
    if not isinstance(document, dict):
        raise DataError(
            f"{file} is not an object with 'images', 'annotations' and 'categories'. Is it a file of results?"
        )
    return document


def _entries(file: str, document: dict[str, object], section: str) -> Iterator[_Entry]:
    if not isinstance(entries := document.get(section), list):
        raise DataError(f"{file} has no list '{section}', so it is not in COCO's format. Export it again.")
    for number, values in enumerate(entries):
        if not isinstance(values, dict):
            raise DataError(f"{file}, {section}[{number}] is {values!r:.80}, and must be an object. Fix or remove it.")
        yield _Entry(file=file, section=section, number=number, values=values)


def _is_integer(value: object) -> TypeGuard[float]:
    """Whether it is a whole number. Some tools write 3.0."""
    return abs(value) < 2**63 if type(value) is int else type(value) is float and abs(value) < 2**53 and value % 1 == 0


def _is_text(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and bool(value)


def _is_id(value: object) -> TypeGuard[float | str]:
    return _is_integer(value) or _is_text(value)


def _is_flag(value: object) -> TypeGuard[float]:
    return value in (0, 1)


def _is_side(value: object) -> TypeGuard[float]:
    return _is_integer(value) and 0 < value < _MAX_COORDINATE


def _is_number(value: object) -> TypeGuard[float]:
    return (type(value) is float or type(value) is int) and abs(value) < _MAX_COORDINATE


def _is_box(value: object) -> TypeGuard[list[float]]:
    return isinstance(value, list) and len(value) == 4 and all(map(_is_number, value)) and min(value[2:]) >= 0


def _is_points(value: object) -> TypeGuard[list[float]]:
    return isinstance(value, list) and len(value) % 3 == 0 and all(map(_is_number, value))
