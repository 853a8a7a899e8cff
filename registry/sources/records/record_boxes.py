"""Boxes in records: where their numbers are, which format those have, and their conversion to the fields of an example.

A key holds four numbers a box, or has the four keys `KEY/xmin`, `KEY/ymin`, `KEY/xmax` and `KEY/ymax` below it, as in
the records of TensorFlow's Object Detection API.
"""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
import tensorflow as tf

from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.geometry import annotations
from ginfeed.registry.sources.records.converters import LENGTHS
from ginfeed.registry.sources.records.record_fields import CORNERS, ParseOptions, checked
from ginfeed.registry.sources.rules import box_formats
from ginfeed.registry.sources.rules.box_formats import BoxFormat

# The Object Detection API's keys
API_BOXES, API_IDS, API_NAMES = "image/object/bbox", "image/object/class/label", "image/object/class/text"
API_FLAGS = {"boxes_crowd": "image/object/is_crowd", "boxes_difficult": "image/object/difficult"}

_LENGTHS_FIELD = "boxes_:lengths"
_IMAGES_SAMPLED = 100


def with_corner_groups(keys: Collection[str]) -> set[str]:
    """The keys, and each `KEY` that has the four corners below it."""
    groups = {key.removesuffix("/xmin") for key in keys if key.endswith("/xmin")}
    return {*keys, *(group for group in groups if all(f"{group}/{corner}" in keys for corner in CORNERS))}


def stored_keys(key: str, present: Collection[str]) -> dict[str, str]:
    """What to parse for the boxes under `key`: fields that only `converted` sees, and their keys."""
    if f"{key}/xmin" in present:
        return {f"boxes_:{corner}": f"{key}/{corner}" for corner in CORNERS}
    return {"boxes": key} | ({_LENGTHS_FIELD: key + LENGTHS} if key + LENGTHS in present else {})


def values(example: tf.train.Example, key: str) -> Sequence[bytes | int | float]:
    """What a record holds under a key, which may be nothing."""
    feature = example.features.feature.get(key)
    return getattr(feature, kind).value if feature is not None and (kind := feature.WhichOneof("kind")) else ()


def numbers_in(example: tf.train.Example, key: str) -> Sequence[bytes | int | float]:
    """The numbers of a record's boxes, four by four."""
    corners = zip(*(values(example, f"{key}/{corner}") for corner in CORNERS), strict=False)
    return values(example, key) or list(itertools.chain(*corners))


def sample(images: Iterable[object]) -> np.ndarray:
    """The boxes, [N, 4], of the first images that have any. Those that are not numbers in fours are left out."""

    def as_boxes(numbers: object) -> np.ndarray:
        try:
            return np.array(numbers, np.float64).reshape(-1, 4)
        except (TypeError, ValueError, OverflowError):  # a bad record, which is reported when it is read
            return np.zeros([0, 4])

    return np.concatenate([np.zeros([0, 4]), *itertools.islice(filter(len, map(as_boxes, images)), _IMAGES_SAMPLED)])


def undeclared_format(options: ParseOptions, key: str, images: Iterable[object], where: str) -> BoxFormat:
    """The format of boxes for which neither the data nor the user gives one: ours, unless they cannot be in pixels."""
    if box_formats.look_like_fractions(boxes := sample(images)):
        raise DataError(
            f"{where}: the boxes under '{key}' are too small to be in pixels, so they must be fractions of the image. "
            f"{box_formats.advice(f'source.{options.source}.box_format', boxes)} If they are pixels, bind 'xyxy'."
        )
    return "xyxy"


def converted(
    parsed: Example, keys: Mapping[str, str], box_format: BoxFormat, options: ParseOptions, *, as_stored: bool = False
) -> Example:
    """The example with `boxes` as x0, y0, x1, y1, marked with their unit. `parsed` has the fields of `stored_keys`."""
    example, key = dict(parsed), keys["boxes"]
    if "boxes" in example:
        boxes = tf.reshape(example["boxes"], [-1, 4])
    else:
        corners = [tf.cast(example.pop(f"boxes_:{corner}"), tf.float32) for corner in CORNERS]
        counts = tf.stack([tf.size(corner) for corner in corners])
        message = f"the record's xmin, ymin, xmax and ymax under '{key}' differ in length."
        boxes = tf.transpose(
            tf.reshape(checked(tf.concat(corners, 0), tf.reduce_all(counts == counts[0]), message), [4, -1])
        )
    if (lengths := example.pop(_LENGTHS_FIELD, None)) is not None:
        is_whole = tf.reduce_all(lengths == 4) & (tf.size(lengths) == tf.shape(boxes)[0])
        boxes = checked(boxes, is_whole, f"a box under '{key}' is not four numbers.")
    if box_format != "xyxy":
        boxes = tf.cast(boxes, tf.float32)
    if in_fractions := box_formats.is_relative(box_format):
        message = (
            f"the boxes under '{key}' should be fractions of the image, but one has a number of "
            f"{box_formats.FRACTIONS_BELOW} or more. If all are in pixels, bind "
            f"source.{options.source}.box_format = '{box_format.removeprefix('rel_')}'."
        )
        boxes = checked(boxes, ~tf.reduce_any(boxes >= box_formats.FRACTIONS_BELOW), message)
    example["boxes"] = box_formats.to_xyxy(boxes, box_format, tf.stack)
    for flag in (flag for flag, flag_key in API_FLAGS.items() if keys.get(flag) == flag_key):
        # Writers leave the list empty if they have nothing to mark.
        missing = tf.where(tf.size(example[flag]) == 0, tf.shape(boxes)[0], 0)
        example[flag] = tf.pad(tf.cast(example[flag], tf.bool), [[0, missing]])
    return annotations.marked(example, in_fractions=in_fractions, as_stored=as_stored)
