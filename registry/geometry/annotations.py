"""Boxes and keypoints: puts a source's into the pixels of the decoded image, and applies transforms to them.

Steps see x and y in pixels of the decoded image, where pixel i reaches from i to i + 1. A source whose annotations are
in other terms need not open the image. Its `fetch` gives `boxes` as x0, y0, x1, y1, and returns `marked(example, ...)`:

- `in_fractions`: boxes and keypoints are fractions of the width and the height.
- `as_stored`: they are for the image as its file stores it. If the decoder turns it by its EXIF orientation, they turn.

It may also give the field `SIZE`, the height and width that the annotation states, or zeros. An image of another size
is then a bad record. After decoding, the engine and `ginfeed pack` call `in_pixels`, which removes the marks.
"""

from collections.abc import Sequence

import tensorflow as tf

from ginfeed.registry.codecs import exif
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.fields import ANNOTATED_SIZE
from ginfeed.registry.core.tensor_types import Example, FloatLike
from ginfeed.registry.geometry.transforms import Affine, Flip, Geometry, Resize, size_after, xy
from ginfeed.registry.kernels.resample import ImageSize

HIDDEN, VISIBLE = 1, 2  # COCO's visibility flags. 0 is not labelled
_COCO_PAIRS = [(left, left + 1) for left in range(1, 17, 2)]
_ROUNDING = 2**-7  # pixels: a few steps of float32 at the largest side

# Fields that describe the annotations, and never reach a batch.
SIZE = ANNOTATED_SIZE
IN_FRACTIONS = "annotated_in_fractions"
AS_STORED = "annotated_as_stored"
ORIENTATION = "annotated_orientation"  # what the decoder applied to an example that is `AS_STORED`


def marked(example: Example, *, in_fractions: bool = False, as_stored: bool = False) -> Example:
    """The example, with fields that say what its boxes and keypoints are measured in."""
    marks = {IN_FRACTIONS: in_fractions, AS_STORED: as_stored}
    return example | {name: tf.constant(True) for name, applies in marks.items() if applies}


def in_pixels(example: Example, size: ImageSize) -> Example:
    """The example without marks: its boxes, keypoints and `SIZE` are for the decoded image, which has `size`."""
    placed = {name: value for name, value in example.items() if name not in (IN_FRACTIONS, AS_STORED, ORIENTATION)}
    if len(placed) == len(example):
        return placed
    extent, orientation = xy(size), example.get(ORIENTATION)
    if orientation is not None:
        is_transposed, is_reversed = exif.turns(orientation)
        if SIZE in example:
            placed[SIZE] = tf.where(is_transposed, tf.reverse(example[SIZE], [0]), example[SIZE])

    def place(points: tf.Tensor) -> tf.Tensor:
        if orientation is not None:
            points = tf.where(is_transposed, points[..., ::-1], points)
        points = tf.where(example[IN_FRACTIONS], points * extent, points) if IN_FRACTIONS in example else points
        return points if orientation is None else tf.where(is_reversed[::-1], extent - points, points)

    if "boxes" in example:
        boxes = tf.cast(example["boxes"], tf.float32)
        first, last = place(boxes[..., :2]), place(boxes[..., 2:])
        if orientation is not None:  # not by sorting, which would hide a box that ends before it starts
            first, last = tf.where(is_reversed[::-1], last, first), tf.where(is_reversed[::-1], first, last)
        placed["boxes"] = tf.concat([first, last], -1)
    if "keypoints" in example:
        points, flags = tf.split(tf.cast(example["keypoints"], tf.float32), [2, -1], -1)
        is_labelled = tf.reduce_all(flags > 0, -1, keepdims=True)
        placed["keypoints"] = tf.concat([tf.where(is_labelled, place(points), 0.0), flags], -1)
    return placed


def corners_of(size: ImageSize) -> tf.Tensor:
    """The field `CORNERS` for an image that no step has moved."""
    return tf.tile(xy(size) * [[0, 0], [1, 0], [1, 1], [0, 1]], [1, 2])


def transform_corners(corners: tf.Tensor, transform: Geometry, size: ImageSize) -> tf.Tensor:
    return tf.concat([corners[:, :2], transform.apply_to_points(corners[:, 2:], size)], 1)


def transform_boxes(boxes: tf.Tensor, transform: Geometry, size: ImageSize) -> tf.Tensor:
    """The axis-aligned boxes around the transformed corners, clipped to the image.

    Boxes are (x0, y0, x1, y1) in pixels, and `size` is the image's size before the transform.
    """
    x0, y0, x1, y1 = tf.unstack(boxes, axis=-1)
    corners = transform.apply_to_points(tf.stack([[x0, x0, x1, x1], [y0, y1, y0, y1]], -1), size)
    corners = tf.minimum(tf.maximum(corners, 0.0), xy(size_after(transform, size)))
    return tf.concat([tf.reduce_min(corners, 0), tf.reduce_max(corners, 0)], -1)


def has_area(boxes: tf.Tensor) -> tf.Tensor:
    """Whether each box has a positive width and height."""
    return tf.reduce_all(boxes[..., 2:] > boxes[..., :2], -1)


def keypoints_within(keypoints: tf.Tensor, first: FloatLike, last: FloatLike) -> tf.Tensor:
    """The keypoints between these corners, and (0, 0, 0) for the others. Rounding takes none across the edge."""
    points, flags = keypoints[..., :2], keypoints[..., 2:]
    clipped = tf.minimum(tf.maximum(points, first), last)
    is_inside = tf.reduce_all(tf.abs(points - clipped) <= _ROUNDING, -1, keepdims=True)
    return tf.where(is_inside & (flags > 0), tf.concat([clipped, flags], -1), 0.0)


def transform_keypoints(
    keypoints: tf.Tensor, transform: Geometry, size: ImageSize, pairs: Sequence[tuple[int, int]] | None
) -> tf.Tensor:
    """Transforms (x, y, visibility) keypoints. One that leaves the image becomes (0, 0, 0).

    If the transform mirrors the image, the left and right keypoints of each of `pairs` swap.
    """
    extent = xy(size_after(transform, size))
    if isinstance(transform, Resize):  # it cuts nothing off, though aligned corners move the edge outwards
        keypoints = keypoints_within(keypoints, 0.0, xy(size))
    points = transform.apply_to_points(keypoints[..., :2], size)
    if isinstance(transform, Resize):
        points = tf.minimum(tf.maximum(points, 0.0), extent)
    transformed = keypoints_within(tf.concat([points, keypoints[..., 2:]], -1), 0.0, extent)
    if isinstance(transform, Flip) and pairs is None:
        people = f" For COCO's people: KEYPOINT_PAIRS = {_COCO_PAIRS}" if keypoints.shape[-2] == 17 else ""
        raise ConfigError(
            "it mirrors keypoints, which turns left ones into right ones. Bind KEYPOINT_PAIRS to those that swap, as "
            f"in [(1, 2), (3, 4)], or to [] if none do.{people}"
        )
    if not pairs or not isinstance(transform, Flip | Affine):
        return transformed
    numbers, partners = [number for pair in pairs for number in pair], list(range(keypoints.shape[-2]))
    if len(set(numbers)) < len(numbers) or not set(numbers) <= set(partners):
        raise ConfigError(f"KEYPOINT_PAIRS must name keypoints from 0 to {partners[-1]}, none of them twice.")
    for left, right in pairs:
        partners[left], partners[right] = right, left
    return tf.where(_is_reflection(transform), tf.gather(transformed, partners, axis=-2), transformed)


def _is_reflection(transform: Flip | Affine) -> tf.Tensor:
    if isinstance(transform, Flip):
        return transform.applies
    matrix = tf.cast(transform.matrix, tf.float32)
    if matrix.shape[0] == 3:  # the determinant has the sign of the depth, too
        return tf.reduce_sum(matrix[0] * tf.linalg.cross(matrix[1], matrix[2])) * matrix[2, 2] < 0
    return matrix[0, 0] * matrix[1, 1] < matrix[0, 1] * matrix[1, 0]
