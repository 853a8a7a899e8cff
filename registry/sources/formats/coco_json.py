"""Parses and validates one file of COCO annotations."""

import collections
import functools
import json
import posixpath
import re
import reprlib
import urllib.parse
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ginfeed.registry.codecs import mask_strings
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.fields import ANNOTATED_SIZE, CROWDS, INSTANCE_MASKS
from ginfeed.registry.core.notices import Notice
from ginfeed.registry.sources import columns, storage
from ginfeed.registry.sources.formats import annotation_cache, coco_masks
from ginfeed.registry.sources.formats.annotation_cache import Parsed
from ginfeed.registry.sources.manifest import Manifest, box_columns
from ginfeed.registry.sources.rules import box_formats
from ginfeed.registry.sources.rules.box_formats import MissingMasks

CAPTIONS = "/captions"  # a column of lists

_MAX_COORDINATE = 1e9  # pixels
_KNOWN_KEYS = set("id image_id category_id bbox area iscrowd ignore segmentation keypoints num_keypoints".split())
_KNOWN_KEYS |= {"caption", "attributes", "attributes.rotation"}
_MOST_KEYS_NAMED = 20
_NO_PATH = re.compile("[\0\ud800-\udfff]")

PerBox = dict[str, np.ndarray | Sequence[bytes]]


class Annotations(NamedTuple):
    """One file's content."""

    manifest: Manifest  # with no root yet. `boxes_label` holds the categories' ids
    categories: dict[int, str]
    faults: dict[str, str]  # why a field cannot be read, which matters only to those who ask for it
    are_urls: bool  # whether the paths are the ends of URLs, which do not tell where the files were saved
    has_masks: bool  # whether any annotation has a segmentation


class _Section:
    """The entries of a list such as `images`."""

    def __init__(self, file: str, document: Mapping[str, object], name: str) -> None:
        entries = document.get(name)
        if not isinstance(entries, list):
            raise DataError(f"{file} has no list '{name}', so it is not in COCO's format. Export it again.")
        for number, entry in enumerate(entries):
            if not isinstance(entry, dict):
                raise DataError(f"{file}, {name}[{number}] is {entry!r:.80}, and must be an object. Fix or remove it.")
        self.file, self.name = file, name
        self.entries: list[dict[str, Any]] = entries

    def where(self, number: int) -> str:
        entry = self.entries[number]
        identified = f" (id {entry['id']!r})" if "id" in entry else ""
        return f"{self.file}, {self.name}[{number}]{identified}"

    def values(self, key: str) -> list[Any]:
        """What each entry has under a key, which may be any JSON, or None."""
        return [entry.get(key) for entry in self.entries]

    def checked(self, key: str, is_valid: Callable[[Any], object], wanted: str, values: list[Any] | None = None) -> Any:
        """`values`, by default those under `key`. If one is not valid, a `DataError` says that it must be `wanted`."""
        values = self.values(key) if values is None else values
        for number, value in enumerate(values):
            if not is_valid(value):
                found = "is missing" if value is None else f"is {value!r:.80}"
                raise DataError(
                    f"{self.where(number)}: '{key}' {found}, and must be {wanted}. Fix or remove the entry."
                )
        return values

    def ids(self, is_valid: Callable[[Any], bool], wanted: str, values: list[Any] | None = None) -> list[Any]:
        """`checked` for the key `id`, whose values must all differ."""
        seen = set()

        def is_new(value: object) -> bool:
            if not is_valid(value) or value in seen:
                return False
            seen.add(value)
            return True

        return self.checked("id", is_new, f"{wanted} that no other has", values)


def read(file: str, masks: MissingMasks | None = None) -> Annotations:
    """The file's content, from the cache unless it has changed. Segmentations are parsed only if `masks` is set."""
    folder, _, name = file.rpartition("/")
    parsed = annotation_cache.cached(f"coco {masks}", folder, [name], functools.partial(_parse, file, masks))
    texts = parsed.texts
    return Annotations(
        manifest=Manifest("", parsed.table),
        categories=dict(zip(map(int, texts["category_ids"]), texts["categories"], strict=True)),
        faults=dict(zip(texts["faulty_fields"], texts["faults"], strict=True)),
        are_urls="urls" in texts["has"],
        has_masks="masks" in texts["has"],
    )


def _parse(file: str, masks: MissingMasks | None) -> Parsed:
    document = _load_json(file, _encoded_mask if masks else bool)
    categories = _categories(_Section(file, {"categories": [], **document}, "categories"))
    images = _Section(file, document, "images")
    ids = images.ids(lambda value: _is_integer(value) or _is_text(value), "an integer or text")
    manifest = _images(images, ids)
    has = [] if any(images.values("file_name")) else ["urls"]
    faults: dict[str, str] = {}
    remarks: list[Notice] = []
    if "annotations" in document:
        try:
            annotations = _Section(file, document, "annotations")
            rows = _image_rows(annotations, ids)
            manifest = _with_captions(manifest, annotations, rows, faults)
            manifest = _with_boxes(manifest, annotations, rows, categories, masks, faults)
            has += ["masks"] if any(annotations.values("segmentation")) else []
            remarks = _unread_keys(annotations)
        except DataError as error:
            faults["boxes"] = str(error)
    texts = {"category_ids": list(map(str, categories)), "categories": list(categories.values()), "has": has}
    texts |= {"faulty_fields": list(faults), "faults": list(faults.values())}
    return Parsed(manifest.ordered().table, texts, remarks)


def _categories(section: _Section) -> dict[int, str]:
    ids = section.ids(_is_integer, "an integer", list(map(_as_number, section.values("id"))))
    return dict(zip(map(int, ids), section.checked("name", _is_text, "text"), strict=True))


def _images(images: _Section, ids: Sequence[object]) -> Manifest:
    paths = images.checked("file_name", _is_path, "a path", list(map(_path, images.entries)))
    sides = [images.checked(key, _is_side, "a number of pixels") for key in ("height", "width")]
    sizes = np.array([[side or 0 for side in each] for each in sides], np.int32).T
    sizes[(sizes == 0).any(1)] = 0
    if all(map(_is_integer, ids)):
        image_ids = np.array(ids, np.int64)
    else:
        image_ids = np.array([str(each).encode(errors="backslashreplace") for each in ids], object)
    manifest = Manifest.of_images("", columns.of_texts(paths))
    return manifest.with_values("image_id", image_ids).with_values(ANNOTATED_SIZE, sizes)


def _path(image: Mapping[str, object]) -> object:
    """An image's `file_name`. LVIS has only URLs, whose last two parts are the path in a COCO folder."""
    name, url = image.get("file_name"), image.get("coco_url")
    if not name and isinstance(url, str):
        return urllib.parse.unquote("/".join(url.partition("?")[0].split("/")[-2:]))
    return name.replace("\\", "/") if isinstance(name, str) else name


def _image_rows(annotations: _Section, ids: Sequence[object]) -> np.ndarray:
    """The row of each annotation's image."""
    row_of: dict[object, int] = {}
    for form in (_as_number, str, lambda value: value):  # some tools write ids as 1 in one place and "1" in another
        row_of |= {form(value): row for row, value in enumerate(ids)}

    def is_known(value: object) -> bool:
        return type(value) in (int, str, float) and value in row_of

    found = annotations.checked("image_id", is_known, "the id of one of 'images'")
    return np.array([row_of[value] for value in found], np.int64)


def _with_captions(manifest: Manifest, annotations: _Section, rows: np.ndarray, faults: dict[str, str]) -> Manifest:
    if not any(annotations.values("caption")):
        return manifest
    try:
        captions = annotations.checked("caption", _is_text, "text")
    except DataError as error:
        faults["caption"] = str(error)
        return manifest
    texts = [captions[number].strip().encode(errors="backslashreplace") for number in np.argsort(rows, kind="stable")]
    counts = np.bincount(rows, minlength=len(manifest))
    return manifest.with_columns({CAPTIONS: columns.of_lists(columns.of_bytes(texts), counts)})


def _with_boxes(
    manifest: Manifest,
    annotations: _Section,
    rows: np.ndarray,
    categories: Mapping[int, str],
    masks: MissingMasks | None,
    faults: dict[str, str],
) -> Manifest:
    """It raises for the boxes themselves, and adds to `faults` for their keypoints and masks."""
    boxes = _boxes(annotations)
    _check_repeated_images(annotations.file, manifest.paths(), rows, boxes)
    labels = list(map(_as_number, annotations.values("category_id")))
    annotations.checked("category_id", lambda x: _is_integer(x) and x in categories, "an id in 'categories'", labels)
    flags = [annotations.checked(key, (None, 0, 1).__contains__, "0 or 1") for key in ("iscrowd", "ignore")]
    is_crowd = np.array(flags[0], bool) | np.array(flags[1], bool)
    arrays: dict[str, np.ndarray] = {"boxes": boxes, "boxes_label": np.array(labels, np.int64), CROWDS: is_crowd}
    try:
        arrays |= _keypoints(annotations)
    except DataError as error:
        faults["keypoints"] = str(error)
    order = np.argsort(rows, kind="stable")
    per_box: PerBox = {name: values[order] for name, values in arrays.items()}
    if masks:
        try:
            encoded = _masks(annotations, boxes, masks)
            per_box[INSTANCE_MASKS] = [encoded[number] for number in order.tolist()]
        except DataError as error:
            faults[INSTANCE_MASKS] = str(error)
    return manifest.with_boxes(box_columns(np.bincount(rows, minlength=len(manifest)), per_box))


def _boxes(annotations: _Section) -> np.ndarray:
    """Float32 x0, y0, x1, y1 of each entry."""
    listed = annotations.checked("bbox", _is_box, "[x, y, width, height] in pixels, with no negative side")
    corners = np.array(listed, np.float64).reshape(-1, 4)
    if box_formats.are_fractions(corners):
        raise DataError(
            f"{annotations.file}: every 'bbox' lies within 0..1. COCO's are in pixels: multiply them by the size."
        )
    corners[:, 2:] += corners[:, :2]
    # CVAT writes the box as it was before it was rotated.
    angles = [each.get("rotation") if isinstance(each, dict) else None for each in annotations.values("attributes")]
    annotations.checked("attributes.rotation", lambda x: not x or _is_number(x), "a number of degrees", angles)
    for number, degrees in enumerate(angles):
        if degrees:
            corners[number] = box_formats.around_rotated(corners[number].tolist(), degrees)
    return corners.astype(np.float32)


def _keypoints(annotations: _Section) -> dict[str, np.ndarray]:
    """The field `keypoints` as the file has it, if any entry has some."""
    listed = annotations.checked("keypoints", lambda x: not x or _is_points(x), "x, y and visibility for each point")
    length = max(map(len, filter(None, listed)), default=0)
    if not length:
        return {}
    points = np.zeros([len(listed), length], np.float32)
    for number, values in enumerate(listed):
        if values and len(values) < length:
            raise DataError(
                f"{annotations.where(number)}: 'keypoints' has {len(values) // 3} points, and another entry has "
                f"{length // 3}. A batch needs equally many: add 0, 0, 0 for each that is lacking, or leave "
                "'keypoints' out of EXTRA_FIELDS."
            )
        points[number] = values or 0
    return {"keypoints": points.reshape(len(listed), -1, 3)}


def _encoded_mask(segmentation: object) -> bytes | str:
    """The encoded mask, or else what is wrong with it. The entry's place is not known yet."""
    try:
        return coco_masks.encode(segmentation)
    except ValueError as error:
        return f"'segmentation' is {reprlib.repr(segmentation):.80}, and {error}. Fix or remove the entry."


def _masks(annotations: _Section, boxes: np.ndarray, missing: MissingMasks) -> list[bytes]:
    """Each entry's encoded mask, which `_encoded_mask` has left in it."""
    masks = annotations.values("segmentation")
    for number, mask in enumerate(masks):
        if isinstance(mask, str):
            raise DataError(f"{annotations.where(number)}: {mask}")
    lacking = [number for number, mask in enumerate(masks) if not mask]
    if lacking and missing == "error":
        raise DataError(
            f"{annotations.where(lacking[0])}: 'boxes_mask' is asked for, and 'segmentation' has no RLE and no polygon "
            f"of 3 points (entries like this: {len(lacking):,} of {len(masks):,}). Give each a mask, or bind "
            "source.coco.missing_masks = 'box' to take their boxes for masks."
        )
    for number in lacking:
        corners = boxes[number].clip(-mask_strings.MAX_COORDINATE, mask_strings.MAX_COORDINATE)
        masks[number] = mask_strings.encode_box(corners.tolist())
    return masks


def _check_repeated_images(file: str, paths: Sequence[str], rows: np.ndarray, boxes: np.ndarray) -> None:
    """Raises if a file has several ids, each with some of its boxes. With all of them, it is only weighted more."""
    paths = [posixpath.normpath(path) if "./" in path else path for path in paths]
    counts = collections.Counter(paths)
    boxes_of: dict[int, set[bytes]] = {row: set() for row, path in enumerate(paths) if counts[path] > 1}
    for number in np.flatnonzero(np.isin(rows, list(boxes_of))):
        boxes_of[rows[number]].add(boxes[number].tobytes())
    first: dict[str, set[bytes]] = {}
    for row, own in boxes_of.items():
        if first.setdefault(paths[row], own) != own:
            raise DataError(
                f"{file} lists {paths[row]!r} under several ids, with different boxes. Give that image one entry, "
                "and all its annotations that entry's id. If they are different images, mend 'file_name'."
            )


def _unread_keys(annotations: _Section) -> list[Notice]:
    keys = set[str]().union(*annotations.entries)
    for attributes in annotations.values("attributes"):
        if isinstance(attributes, dict):
            keys.update(f"attributes.{key}" for key in attributes)
    unread = sorted(keys - _KNOWN_KEYS)[:_MOST_KEYS_NAMED]
    text = f"These keys of its annotations are not read: {unread}."
    return [Notice("unused", annotations.file, text)] if unread else []


def _load_json(file: str, shrink: Callable[[object], object]) -> dict[str, object]:
    """The document, with `shrink` of each segmentation in its place. They are most of the file, and of the memory."""

    def shrunk(entry: dict[str, object]) -> dict[str, object]:
        segmentation = entry.pop("segmentation", None)
        if segmentation:
            entry["segmentation"] = shrink(segmentation)
        return entry

    try:
        document = json.loads(storage.read_bytes(file), object_hook=shrunk)
    except (ValueError, RecursionError) as error:
        raise DataError(f"Cannot read {file} as JSON: {error}. Fix it, or export it again as UTF-8.") from None
    if not isinstance(document, dict):
        raise DataError(
            f"{file} is not an object with 'images', 'annotations' and 'categories'. Is it a file of results?"
        )
    return document


def _as_number(value: object) -> object:
    is_numeral = isinstance(value, str) and value.isdecimal() and len(value) < 19
    return int(str(value)) if is_numeral else value


def _is_integer(value: object) -> bool:
    """Whether it is a whole number. Some tools write 3.0."""
    if type(value) is float:
        return abs(value) < 2**53 and value % 1 == 0
    return type(value) is int and abs(value) < 2**63


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value)


def _is_path(value: object) -> bool:
    return _is_text(value) and not _NO_PATH.search(str(value))


def _is_side(value: Any) -> bool:
    """None and 0 stand for a size that is not known."""
    return value is None or (_is_integer(value) and 0 <= value < _MAX_COORDINATE)


def _is_number(value: object) -> bool:
    return (type(value) is float or type(value) is int) and abs(value) < _MAX_COORDINATE


def _is_box(value: object) -> bool:
    return isinstance(value, list) and len(value) == 4 and all(map(_is_number, value)) and min(value[2:]) >= 0


def _is_points(value: object) -> bool:
    return isinstance(value, list) and len(value) % 3 == 0 and all(map(_is_number, value))
