"""Parses LabelMe's annotations: a JSON file for each image, which lists its shapes."""

import collections
import json
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ginfeed.registry.codecs.drawn_masks import Shape
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.fields import ANNOTATED_SIZE
from ginfeed.registry.core.notices import Notice
from ginfeed.registry.core.text import nfc
from ginfeed.registry.sources import columns, storage
from ginfeed.registry.sources.formats.annotation_cache import Parsed

OBJECTS = "/objects"  # a list of `Object`s, as JSON

_MAX_BYTES = 2**28  # a file may hold its image
_MAX_COORDINATE = 1e6  # pixels
_FEWEST_POINTS = {"polygon": 3, "rectangle": 2, "circle": 2, "mask": 2}
_WITHOUT_AREA = ("point", "points", "line", "linestrip")


class Object(NamedTuple):
    """The shapes that have one label and one group."""

    name: str
    box: list[float]
    shapes: list[Shape]
    places: list[int]  # of its shapes in the file. Later ones cover earlier ones


def objects_in(cell: str) -> list[Object]:
    """A cell of the column `OBJECTS`."""
    return [
        Object(name, box, [Shape(*each) for each in shapes], places) for name, box, shapes, places in json.loads(cell)
    ]


def is_labelme(file: str) -> bool:
    """Judged by the keys at the file's start."""
    start = storage.read_start(file, 2**16)
    return b'"shapes"' in start and any(key in start for key in (b'"points"', b'"imagePath"'))


def parse(root: str, paths: Sequence[str]) -> Parsed:
    """A row for each file, with the `image` as the file names it."""
    images, sizes, objects, skipped = [], [], [], set[str]()
    for path in paths:
        try:
            document = json.loads(storage.read_bytes(root + path, _MAX_BYTES))
            image = str(document.get("imagePath") or "").replace("\\", "/").replace("\0", "")
            images.append(image.encode(errors="replace").decode())
            sizes.append(np.array([int(document.get(key) or 0) for key in ("imageHeight", "imageWidth")], np.int32))
            objects.append(json.dumps(_objects(document["shapes"], skipped)))
        except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise DataError(f"{root}{path} is not in LabelMe's format: {cause}. Mend it, or move it away.") from None
    table = {"image": columns.of_texts(images), OBJECTS: columns.of_texts(objects)}
    table[ANNOTATED_SIZE] = columns.of_array(np.array(sizes, np.int32).reshape(-1, 2))
    text = f"Shapes that have no area are left out: {sorted(skipped)}."
    return Parsed(columns.table_of(table), remarks=[Notice("unused", root, text)] if skipped else [])


def _objects(shapes: Sequence[dict[str, Any]], skipped: set[str]) -> list[Object]:
    """It adds the kinds that it leaves out to `skipped`."""
    groups = collections.defaultdict[tuple[str, str], dict[int, Shape]](dict)
    for place, shape in enumerate(shapes):
        kind = shape.get("shape_type") or "polygon"
        if kind in _WITHOUT_AREA:
            skipped.add(kind)
            continue
        if not isinstance(shape["label"], str) or not shape["label"].strip():
            raise ValueError(f"shape {place} has no label")
        group = f"own {place}" if shape.get("group_id") is None else repr(shape["group_id"])
        groups[nfc(shape["label"].strip()), group][place] = _shape(place, kind, shape)
    return [
        Object(name, _box(parts.values()), list(parts.values()), list(parts)) for (name, _), parts in groups.items()
    ]


def _shape(place: int, kind: str, shape: dict[str, Any]) -> Shape:
    points = np.array(shape["points"], np.float64)
    if kind in ("rotation", "oriented_rectangle"):  # their four corners are given
        kind = "polygon"
    if kind not in _FEWEST_POINTS:
        raise ValueError(f"shape {place} is a {kind!r}, and not one of {list(_FEWEST_POINTS)}")
    if points.shape[1:] != (2,) or len(points) < _FEWEST_POINTS[kind] or not np.abs(points).max() < _MAX_COORDINATE:
        raise ValueError(f"shape {place}, a {kind}, needs at least {_FEWEST_POINTS[kind]} points of x and y")
    if kind == "polygon":
        return Shape(1, "polygon", points.ravel().tolist())
    if kind == "circle":
        return Shape(1, "circle", points[:2].ravel().tolist())
    corners = [*points.min(0).tolist(), *points.max(0).tolist()]
    return Shape(1, "picture", corners, str(shape["mask"])) if kind == "mask" else Shape(1, "rectangle", corners)


def _box(shapes: Iterable[Shape]) -> list[float]:
    points = np.concatenate([np.reshape(outline(shape), [-1, 2]) for shape in shapes])
    return [*points.min(0).tolist(), *points.max(0).tolist()]


def outline(shape: Shape) -> list[float]:
    """A polygon around a shape."""
    if shape.kind == "polygon":
        return list(shape.numbers)
    x, y, other_x, other_y = shape.numbers
    if shape.kind == "circle":
        points = complex(x, y) + math.dist([x, y], [other_x, other_y]) * np.exp(2j * np.pi * np.arange(64) / 64)
        return np.stack([points.real, points.imag], 1).ravel().tolist()
    if shape.kind == "picture":  # its corners count pixels, and include the last
        other_x, other_y = other_x + 1, other_y + 1
    return [x, y, other_x, y, other_x, other_y, x, other_y]
