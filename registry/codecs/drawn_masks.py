"""Segmentation masks that have no file, and are drawn once their image's size is known.

Packs store these strings. One is `BLANK` and an id in decimal, or `SHAPES` and a JSON list of `Shape`s. Those are drawn
in order, on a background of 0.
"""

import base64
import io
import json
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from ginfeed.registry.core.errors import DataError

START = b"\x89GINMSK"
BLANK, SHAPES = START + b"B", START + b"S"

_FAILURES = (ValueError, TypeError, IndexError, OverflowError, RecursionError, OSError, Image.DecompressionBombError)

RunOrder = Literal["columns", "rows"]  # whether pixels are counted down the columns, or along the rows
Size = tuple[int, int]  # width and height, as in Pillow


class Shape(NamedTuple):
    """A region of one id.

    `numbers` are x, y, x, y and so on: a polygon's points, a rectangle's corners, a circle's centre and a point on it,
    or the corner at which a `picture` lies. For runs, they are each one's first pixel, counted from 1, and its length.
    """

    label: int
    kind: Literal["polygon", "rectangle", "circle", "picture"] | RunOrder
    numbers: Sequence[float]
    picture: str = ""  # a PNG file in base64, whose pixels that are not 0 are the region


def encode(shapes: Sequence[Shape]) -> bytes:
    return SHAPES + json.dumps(shapes, separators=(",", ":")).encode()


def blank(label: int) -> bytes:
    return BLANK + b"%d" % label


def draw(data: bytes, size: Size) -> np.ndarray:
    """The ids as int32 [H, W]. Polygons, rectangles and circles have the pixels that LabelMe gives them."""
    try:
        if data.startswith(BLANK):
            return np.full(size[::-1], int(data[len(BLANK) :]), np.int32)
        canvas = Image.new("I", size)
        for parts in json.loads(data[len(SHAPES) :]):
            _draw(Shape(*parts), canvas)
    except _FAILURES as error:
        raise DataError(f"its drawn mask is damaged: {error}. Mend its annotations.") from None
    return np.asarray(canvas)


def resized(data: bytes, size: Size, new_size: Size) -> bytes:
    """The mask for an image that is scaled."""
    if data.startswith(BLANK):
        return data
    ids = np.asarray(Image.fromarray(draw(data, size)).resize(new_size, Image.Resampling.NEAREST))
    return encode([_as_runs(label, ids == label) for label in np.unique(ids[ids != 0]).tolist()])


def cropped(data: bytes, size: tuple[int, int], window: Sequence[int]) -> bytes:
    """The mask for a window, as top, left, height and width, of an image that has this height and width."""
    if data.startswith(BLANK):
        return data
    top, left = window[:2]
    shapes = []
    try:
        for shape in (Shape(*parts) for parts in json.loads(data[len(SHAPES) :])):
            numbers = np.reshape(shape.numbers, [-1, 2])
            if shape.kind in ("rows", "columns"):
                bounds = np.sort(np.concatenate([numbers[:, 0], numbers.sum(1)])) - 1
                shapes.append(_as_runs(shape.label, inside_runs(bounds, size, window, shape.kind)))
                continue
            whole = numbers if shape.kind == "circle" else np.trunc(numbers)  # as Pillow does, which rounds towards 0
            shapes.append(shape._replace(numbers=(whole - [left, top]).ravel().tolist()))
    except _FAILURES as error:
        raise DataError(f"its drawn mask is damaged: {error}. Mend its annotations.") from None
    return encode(shapes)


def inside_runs(bounds: np.ndarray, size: tuple[int, int], window: Sequence[int], order: RunOrder) -> np.ndarray:
    """Which pixels of a window lie in runs. `bounds` are the sorted starts and ends of those, counted from 0."""
    top, left, height, width = window
    rows, columns = np.ogrid[top : top + height, left : left + width]
    places = rows * size[1] + columns if order == "rows" else columns * size[0] + rows
    return np.searchsorted(bounds, places, "right") % 2 == 1


def _as_runs(label: int, region: np.ndarray) -> Shape:
    starts, ends = np.flatnonzero(np.diff(region.ravel(), prepend=False, append=False)).reshape(-1, 2).T
    return Shape(label, "rows", np.stack([starts + 1, ends - starts], 1).ravel().tolist())


def _draw(shape: Shape, canvas: Image.Image) -> None:
    pen, numbers = ImageDraw.Draw(canvas), list(shape.numbers)
    if shape.kind == "polygon":
        pen.polygon(numbers, fill=shape.label, outline=shape.label)
    elif shape.kind == "rectangle":
        pen.rectangle(numbers, fill=shape.label, outline=shape.label)
    elif shape.kind == "circle":
        x, y, radius = numbers[0], numbers[1], math.dist(numbers[:2], numbers[2:])
        pen.ellipse([x - radius, y - radius, x + radius, y + radius], fill=shape.label, outline=shape.label)
    elif shape.kind == "picture":
        with Image.open(io.BytesIO(base64.b64decode(shape.picture)), formats=["PNG"]) as picture:
            region = Image.fromarray(np.asarray(picture.convert("L")) > 0)
        pen.bitmap((int(numbers[0]), int(numbers[1])), region, fill=shape.label)
    else:
        pen.bitmap((0, 0), Image.fromarray(_of_runs(numbers, shape.kind, canvas.size)), fill=shape.label)


def _of_runs(numbers: Sequence[float], order: RunOrder, size: Size) -> np.ndarray:
    width, height = size
    starts, lengths = np.array(numbers, np.int64).reshape(-1, 2).T
    last = (starts + lengths - 1).max(initial=0)
    if last > width * height:
        raise DataError(
            f"its mask's runs reach pixel {last:,}, and its image has {height} by {width}. Encode the mask at the "
            "image's size."
        )
    changes = np.zeros(width * height + 1, np.int8)
    changes[starts - 1] += 1
    changes[starts - 1 + lengths] -= 1
    flat = np.cumsum(changes[:-1], dtype=np.int8) > 0
    return flat.reshape(height, width) if order == "rows" else flat.reshape(width, height).T
