"""The ways in which data sets write a box's four numbers, and the conversion to ours."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal, TypeVar

import numpy as np

from ginfeed.registry.core.errors import DataError

if TYPE_CHECKING:
    from tensorflow import Tensor

# `rel_` means fractions of the image's width and height, and not pixels. `cx` and `cy` are the box's centre.
BoxFormat = Literal["xywh", "xyxy", "yxyx", "cxcywh", "rel_xywh", "rel_xyxy", "rel_yxyx", "rel_cxcywh"]

MissingMasks = Literal["error", "box"]  # what an object with no mask gives: a `DataError`, or the mask of its box

FRACTIONS_BELOW = 2  # not 1, since a box may reach out of its image

# The keys in Hugging Face's `objects` under which these fields are looked for, in this order.
OBJECT_KEYS = {
    "boxes": ("bbox", "bboxes", "boxes", "box"),
    "boxes_label": ("category", "categories", "label", "labels", "category_id", "class", "classes"),
    "boxes_crowd": ("iscrowd", "is_crowd", "crowd"),
    "boxes_difficult": ("difficult", "is_difficult"),
}

_MEANINGS = {
    "xyxy": "left, top, right, bottom",
    "yxyx": "top, left, bottom, right",
    "xywh": "left, top, width, height",
    "cxcywh": "the centre's x and y, width, height",
}
_Boxes = TypeVar("_Boxes", np.ndarray, "Tensor")


def is_relative(box_format: BoxFormat) -> bool:
    """Whether the numbers are fractions of the image's width and height."""
    return box_format.startswith("rel_")


def to_xyxy(boxes: _Boxes, box_format: BoxFormat, stack: Callable[..., _Boxes]) -> _Boxes:
    """Reorders float boxes [..., 4] to x1, y1, x2, y2. The unit stays: fractions are still fractions.

    `stack` is `np.stack` or `tf.stack`.
    """
    a, b, c, d = (boxes[..., column] for column in range(4))
    match box_format.removeprefix("rel_"):
        case "xywh":
            corners = [a, b, a + c, b + d]
        case "yxyx":
            corners = [b, a, d, c]
        case "cxcywh":
            corners = [a - c / 2, b - d / 2, a + c / 2, b + d / 2]
        case _:
            return boxes
    return stack(corners, -1)


def checked_corners(
    numbers: np.ndarray, box_format: BoxFormat, where: Callable[[int], str], binding: str
) -> np.ndarray:
    """Boxes [N, 4] as float32 x0, y0, x1, y1. It raises if their numbers contradict the format."""
    corners, order = to_xyxy(numbers, box_format, np.stack), box_format.removeprefix("rel_")
    is_large = (numbers > FRACTIONS_BELOW).any(1)
    is_reversed = (corners[:, 2:] < corners[:, :2]).any(1)
    if is_relative(box_format) and is_large.any():
        is_wrong, fault, fitting = is_large, "is in pixels, and not in fractions of the image", order
    elif not is_relative(box_format) and are_fractions(numbers):
        is_wrong, fault, fitting = (numbers % 1).any(1), "is in fractions of the image, as all are", f"rel_{order}"
    elif 10 * is_reversed.sum() > len(numbers) and "w" not in order:
        is_wrong, fault, fitting = is_reversed, "ends before it starts, as many do", box_format.replace(order, "xywh")
    else:
        return corners.astype(np.float32)
    box = int(is_wrong.argmax())
    shown = ", ".join(f"{number:g}" for number in numbers[box])
    raise DataError(f"{where(box)}: the box [{shown}] {fault}. Check the format: {binding} = {fitting!r} would fit.")


def around_rotated(box: Sequence[float], degrees: float) -> list[float]:
    """The upright box around one that is rotated about its centre. Both are x0, y0, x1, y1."""
    x0, y0, x1, y1 = box
    cos, sin = (abs(round(function(math.radians(degrees)), 15)) for function in (math.cos, math.sin))
    width, height = (x1 - x0) * cos + (y1 - y0) * sin, (x1 - x0) * sin + (y1 - y0) * cos
    return [(x0 + x1 - width) / 2, (y0 + y1 - height) / 2, (x0 + x1 + width) / 2, (y0 + y1 + height) / 2]


def look_like_fractions(boxes: np.ndarray) -> bool:
    """Whether no number is large enough to be in pixels, and not all are zero."""
    return bool(boxes.any() and (boxes < FRACTIONS_BELOW).all())


def are_fractions(boxes: np.ndarray) -> bool:
    """A stricter `look_like_fractions`, for boxes that are said to be in pixels."""
    return bool(boxes.size and boxes.max() <= 1 and (boxes % 1).any())


def advice(binding: str, boxes: np.ndarray, *, is_coco_first: bool = False) -> str:
    """The end of a message that asks for a format. It starts with one that these boxes, [N, 4], can be in."""
    unit = "rel_" if look_like_fractions(boxes) else ""
    formats = list(_MEANINGS.items())
    if is_coco_first or not (boxes[:, 2:] > boxes[:, :2]).all():  # then they are probably no corners
        formats = formats[2:] + formats[:2]
    (first, meaning), *others = formats
    example = f"One is [{', '.join(f'{number:g}' for number in boxes[0])}]. " if len(boxes) else ""
    alternatives = "; ".join(f"'{unit}{name}' for {text}" for name, text in others)
    return f"{example}Bind {binding} = '{unit}{first}' if a box is {meaning}, or else {alternatives}."
