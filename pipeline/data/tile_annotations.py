"""Cuts an image's boxes, keypoints and instance masks to one of its tiles."""

from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from ginfeed.data.relabeling import as_files
from ginfeed.registry.codecs import image_files, mask_strings, pillow_calls
from ginfeed.registry.core import faults
from ginfeed.registry.core.fields import INSTANCE_MASKS, Kind
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.geometry import annotations
from ginfeed.registry.geometry.transforms import Crop, xy
from ginfeed.registry.steps.source import Split, example_at

_OTHER_SIZE = "its image does not have the size that its annotation states. Give them one size."
_TURNED_MASKS = "EXIF turns its image, and its instance masks cannot be cut so. Pack the data, and tile the pack."


def cut(
    example: Example, size: tf.Tensor, window: tf.Tensor, kind: Callable[[str], Kind], orientation: tf.Tensor | None
) -> Example:
    """The example with the objects that reach into a window, in its pixels. `orientation` is from EXIF."""
    (height, width), crop = tf.unstack(tf.cast(size, tf.int32)), Crop(*tf.unstack(tf.cast(window, tf.int32)))
    if orientation is not None:
        example = {**example, annotations.ORIENTATION: tf.where(example[annotations.AS_STORED], orientation, 1)}
    is_upright = example.get(annotations.ORIENTATION, 1) == 1
    example = annotations.in_pixels(example, (height, width))
    stated = tf.cast(example.pop(annotations.SIZE, [0, 0]), tf.int64)
    if "boxes" not in example:
        return example
    whole = tf.cast(example["boxes"], tf.float32)
    with image_files.asserting(tf.reduce_all((stated == 0) | (stated == size)), _OTHER_SIZE):
        boxes = annotations.transform_boxes(tf.identity(whole), crop, (height, width))
    # A box that ends before it starts stays so in every tile, and is reported there.
    is_reversed = tf.reduce_any(whole[:, 2:] < whole[:, :2], 1)
    kept = tf.where(annotations.has_area(boxes) | is_reversed)[:, 0]
    example["boxes"] = tf.where(is_reversed[:, None], whole, boxes)
    for name in [name for name in example if kind(name) in ("boxes", "keypoints", "per_box")]:
        rows = tf.gather(example[name], kept)
        if kind(name) == "keypoints":
            rows = _keypoints(tf.cast(rows, tf.float32), crop)
        elif kind(name) == "boxes" and name != "boxes":
            rows = annotations.transform_boxes(tf.cast(rows, tf.float32), crop, (height, width))
        elif name == INSTANCE_MASKS and rows.dtype == tf.string:
            with image_files.asserting(tf.convert_to_tensor(is_upright), _TURNED_MASKS):
                rows = _encoded_masks(tf.identity(rows), size, window)
        elif name == INSTANCE_MASKS:
            rows = rows[:, crop.top : crop.top + crop.height, crop.left : crop.left + crop.width]
        example[name] = rows
    return example


def _keypoints(keypoints: tf.Tensor, crop: Crop) -> tf.Tensor:
    flags = keypoints[..., 2:] if keypoints.shape[-1] > 2 else tf.ones_like(keypoints[..., :1]) * annotations.VISIBLE
    moved = tf.concat([keypoints[..., :2] - xy((crop.top, crop.left)), flags], -1)
    return annotations.keypoints_within(moved, 0.0, xy((crop.height, crop.width)))


def _encoded_masks(masks: tf.Tensor, size: tf.Tensor, window: tf.Tensor) -> tf.Tensor:
    def cropped(masks: np.ndarray, size: np.ndarray, window: np.ndarray) -> tuple[np.ndarray, str]:
        try:
            sides = int(size[0]), int(size[1])
            return np.array([mask_strings.cropped(mask, sides, window.tolist()) for mask in masks], object), ""
        except (ValueError, LookupError, DecodeError) as error:
            return np.array([], object), f"an encoded mask in its {INSTANCE_MASKS} cannot be cut: {error}."

    def of_some() -> tf.Tensor:
        result, error = pillow_calls.call(cropped, [masks, size, window], [tf.string, tf.string])
        with image_files.asserting(tf.reshape(error == b"", []), error):
            return tf.reshape(result, [-1])

    return tf.cond(tf.size(masks) > 0, of_some, lambda: masks)


def boxes_by_image(images: Split, sizes: np.ndarray, flag: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each image's valid boxes in pixels, and each box's value of a field of bools, which is false if there is none."""
    files, counts = as_files(images), images.box_counts()
    if files and counts is not None:
        columns = {name: files.listed(name) for name in ("boxes", "boxes_valid", flag)}
        bounds = np.append(0, np.cumsum(counts[:, 0]))
    for image, size in enumerate(sizes):
        fields: dict[str, np.ndarray] = {"boxes": np.zeros([0, 4])}
        if files and counts is not None:
            fields = {name: x[bounds[image] : bounds[image + 1]] for name, x in columns.items() if x is not None}
            fields["boxes"] = fields["boxes"] * (np.tile(size[::-1], 2) if files.has_boxes_in_fractions else 1)
        else:
            with faults.skipping_bad_record():
                example = annotations.in_pixels(example_at(images, image), (int(size[0]), int(size[1])))
                fields |= {name: example[name].numpy() for name in example.keys() & {"boxes", "boxes_valid", flag}}
        is_valid = fields.get("boxes_valid", np.ones(len(fields["boxes"]))).astype(bool)
        yield fields["boxes"][is_valid], fields.get(flag, np.zeros(len(is_valid))).astype(bool)[is_valid]


def in_windows(boxes: np.ndarray, windows: np.ndarray) -> Iterator[np.ndarray]:
    """For each window, the numbers of the boxes that reach into it."""
    for top, left, height, width in windows.tolist():
        reaches = (boxes[:, :2] < [left + width, top + height]) & (boxes[:, 2:] > [left, top])
        yield np.flatnonzero(reaches.all(1))
