"""The transforms that `ctx.warp` and `ctx.rescale` apply. Their sizes and offsets are in pixels, and may be tensors.

A geometric transform applies alike to images, masks and points. A point is (x, y) in pixels, where pixel i reaches
from i to i + 1.
"""

import functools
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.tensor_types import BoolLike, IntLike
from ginfeed.registry.kernels import edits, matrices, resample
from ginfeed.registry.kernels.affine import FillValue, Matrix, WarpMethod, affine
from ginfeed.registry.kernels.resample import ImageSize, Method, image_size

_UNIT_STEPS = [[0.5, 0.5], [1.5, 0.5], [0.5, 1.5]]  # the centres of a pixel and of its neighbours along x and y


class Crop(NamedTuple):
    """A crop to a window, for `ctx.warp`. If the window reaches outside the image, the row is a bad record."""

    top: IntLike
    left: IntLike
    height: IntLike
    width: IntLike

    def apply_to_image(self, image: tf.Tensor) -> tf.Tensor:
        return tf.slice(image, [self.top, self.left, 0], [self.height, self.width, image.shape[2]])

    def apply_to_mask(self, mask: tf.Tensor, ignore_label: float) -> tf.Tensor:
        return self.apply_to_image(mask)

    def apply_to_points(self, points: tf.Tensor, size: ImageSize) -> tf.Tensor:
        return points - xy((self.top, self.left))


class Pad(NamedTuple):
    """Padding to `height` by `width`, with the image at (`top`, `left`), for `ctx.warp`.

    If the image does not fit, the row is a bad record. Images are padded with `fill`, a number or one for each channel,
    and masks with the ignore label.
    """

    top: IntLike
    left: IntLike
    height: IntLike
    width: IntLike
    fill: float | tuple[float, ...] = 0

    def needs_float(self, dtype: tf.DType) -> bool:
        """Whether an image of this dtype cannot hold `fill`, and so becomes float32."""
        if tf.is_tensor(self.fill):  # from a schedule
            return bool(dtype.is_integer and tf.convert_to_tensor(self.fill).dtype.is_floating)
        fill = np.asarray(self.fill)
        return bool(dtype.is_integer and not ((dtype.min <= fill) & (fill <= dtype.max) & (fill % 1 == 0)).all())

    def apply_to_image(self, image: tf.Tensor) -> tf.Tensor:
        if self.needs_float(image.dtype):
            image = tf.cast(image, tf.float32)
        if isinstance(self.fill, tuple | list) and len(self.fill) not in (1, image.shape[2] or len(self.fill)):
            raise ConfigError(
                f"a Pad's fill, {self.fill}, needs one number, or one for each of {image.shape[2]} channels."
            )
        fill = self.fill if tf.is_tensor(self.fill) else np.asarray(self.fill, image.dtype.as_numpy_dtype)
        return resample.pad(image, (self.top, self.left), (self.height, self.width), fill)

    def apply_to_mask(self, mask: tf.Tensor, ignore_label: float) -> tf.Tensor:
        return self._replace(fill=ignore_label).apply_to_image(mask)

    def apply_to_points(self, points: tf.Tensor, size: ImageSize) -> tf.Tensor:
        return points + xy((self.top, self.left))


class Flip(NamedTuple):
    """A horizontal or vertical flip, for `ctx.warp`. It does nothing unless `applies`, which may be a draw."""

    applies: BoolLike = True
    vertical: bool = False

    def apply_to_image(self, image: tf.Tensor) -> tf.Tensor:
        # XLA runs this branch three times as fast as a select between both images.
        axis = 0 if self.vertical else 1
        return tf.cond(tf.convert_to_tensor(self.applies), lambda: tf.reverse(image, [axis]), lambda: image)

    def apply_to_mask(self, mask: tf.Tensor, ignore_label: float) -> tf.Tensor:
        return self.apply_to_image(mask)

    def apply_to_points(self, points: tf.Tensor, size: ImageSize) -> tf.Tensor:
        return tf.where(tf.logical_and(self.applies, [not self.vertical, self.vertical]), xy(size) - points, points)


class QuarterTurn(NamedTuple):
    """An anticlockwise rotation by `turns` times 90 degrees, for `ctx.warp`. An odd number swaps height and width."""

    turns: IntLike

    def apply_to_image(self, image: tf.Tensor) -> tf.Tensor:
        def turned(count: int) -> tf.Tensor:
            swapped = tf.transpose(image, [1, 0, 2]) if count % 2 else image
            return tf.reverse(swapped, [[0], [0, 1], [1]][count - 1]) if count else image

        if isinstance(self.turns, int):
            return turned(self.turns % 4)
        return tf.switch_case(self.turns % 4, [functools.partial(turned, count) for count in range(4)])

    def apply_to_mask(self, mask: tf.Tensor, ignore_label: float) -> tf.Tensor:
        return self.apply_to_image(mask)

    def apply_to_points(self, points: tf.Tensor, size: ImageSize) -> tf.Tensor:
        (x, y), (far_x, far_y) = tf.unstack(points, axis=-1), tf.unstack(xy(size) - points, axis=-1)
        turned = [tf.stack(pair, -1) for pair in ((x, y), (y, far_x), (far_x, far_y), (far_y, x))]
        return tf.gather(turned, self.turns % 4)

    def size_after(self, size: ImageSize) -> ImageSize:
        height, width = size
        if isinstance(self.turns, int):
            return (width, height) if self.turns % 2 else size
        if isinstance(height, int) and isinstance(width, int) and height == width:
            return size
        is_odd = self.turns % 2 == 1
        return tf.where(is_odd, width, height), tf.where(is_odd, height, width)


class Resize(NamedTuple):
    """A resize to `height` by `width`, for `ctx.warp`. Images become float32 or, if `rounded`, uint8.

    Masks always use nearest-neighbour sampling. With `align_corners`, which is for the bilinear method, the centres
    of the corner pixels stay in the corners. `method` may be a drawn bool: true for bicubic, and false for bilinear.
    """

    height: IntLike
    width: IntLike
    method: Method | tf.Tensor = "bilinear"
    antialias: bool = False
    align_corners: bool = False
    rounded: bool = False

    def apply_to_image(self, image: tf.Tensor) -> tf.Tensor:
        if self.rounded:
            return tf.saturate_cast(tf.round(self._replace(rounded=False).apply_to_image(image)), tf.uint8)
        if self.align_corners:
            return tf.raw_ops.ResizeBilinear(images=image[None], size=[self.height, self.width], align_corners=True)[0]
        return resample.resize(image, (self.height, self.width), self.method, self.antialias)

    def apply_to_mask(self, mask: tf.Tensor, ignore_label: float) -> tf.Tensor:
        # TensorFlow's own op may pass ids through float32, which changes large ones.
        for axis, (before, after) in enumerate(zip(image_size(mask), (self.height, self.width), strict=True)):
            mask = tf.gather(
                mask, resample.nearest_indices(tf.range(after), before, after, self.align_corners), axis=axis
            )
        return mask

    def apply_to_points(self, points: tf.Tensor, size: ImageSize) -> tf.Tensor:
        before, after = xy(size), xy((self.height, self.width))
        if self.align_corners:
            return (points - 0.5) * tf.where(before > 1, (after - 1) / tf.maximum(before - 1, 1), after) + 0.5
        return points * (after / before)


class Affine(NamedTuple):
    """An affine warp, for `ctx.warp`. It keeps the image's size, unless `size` gives another height and width.

    Output pixel (x, y) is the input at `matrix @ (x, y, 1)`, for a 2 by 3 matrix. A 3 by 3 one is a perspective. Where
    that lies outside, images get `fill`, a number or one for each channel, and masks the ignore label. With 'mirror'
    both are reflected about the edge, and with 'reflect' about the last pixel. `method` is 'nearest', 'bilinear',
    'bicubic', or a bool as for `Resize`. Masks always take the nearest pixel.
    """

    matrix: Matrix
    fill: FillValue = 128
    method: WarpMethod = "nearest"
    size: tuple[int, int] | None = None

    def apply_to_image(self, image: tf.Tensor) -> tf.Tensor:
        return affine(image, self.matrix, self.fill, self.method, self.size)

    def apply_to_mask(self, mask: tf.Tensor, ignore_label: float) -> tf.Tensor:
        return affine(mask, self.matrix, self.fill if isinstance(self.fill, str) else ignore_label, size=self.size)

    def apply_to_points(self, points: tf.Tensor, size: ImageSize) -> tf.Tensor:
        if (matrix := tf.cast(self.matrix, tf.float32)).shape[0] == 3:
            forward = matrices.inverse(matrix)
            moved = tf.reduce_sum(forward[:, :2] * (points[..., None, :] - 0.5), -1) + forward[:, 2]
            return tf.math.divide_no_nan(moved[..., :2], moved[..., 2:]) + 0.5
        a, b, c, d, e, f = tf.unstack(tf.reshape(matrix, [6]))
        x, y = points[..., 0] - 0.5 - c, points[..., 1] - 0.5 - f
        return tf.stack([e * x - b * y, a * y - d * x], -1) / (a * e - b * d) + 0.5


class Rescale(NamedTuple):
    """A change of pixel values to `(image - offset) * factor` in float32. Each is a number, or one per channel."""

    offset: float | tuple[float, ...]
    factor: float | tuple[float, ...]

    def apply_to_image(self, image: tf.Tensor) -> tf.Tensor:
        return (tf.cast(image, tf.float32) - self.offset) * self.factor


Geometry = Crop | Pad | Flip | QuarterTurn | Resize | Affine  # what `ctx.warp` takes


class MoveVectors(NamedTuple):
    """Gives a flow field's vectors the length and direction that they have after `move`. It moves no pixel."""

    move: Geometry
    missing: float | None  # a vector of this value stays as it is

    def apply_to_image(self, flow: tf.Tensor) -> tf.Tensor:
        move, size = self.move, image_size(flow)
        if isinstance(move, Affine):
            matrix = tf.cast(move.matrix, tf.float32)
            # A shift changes no vector, and would only add rounding.
            move = move._replace(matrix=matrix * [1, 1, 0] if matrix.shape[0] == 2 else matrix)
        if isinstance(move, Affine) and len(move.matrix) == 3:  # a perspective differs from pixel to pixel
            starts = tf.cast(tf.stack(tf.meshgrid(tf.range(size[1]), tf.range(size[0])), -1), tf.float32) + 0.5
            moved = move.apply_to_points(starts + flow, size) - move.apply_to_points(starts, size)
        else:
            origin, along_x, along_y = tf.unstack(move.apply_to_points(tf.constant(_UNIT_STEPS), size))
            moved = flow[..., :1] * (along_x - origin) + flow[..., 1:] * (along_y - origin)
        if self.missing is None:
            return moved
        reduce = tf.reduce_all if self.missing == 0 else tf.reduce_any  # a true vector may have a 0
        return tf.where(reduce(flow == self.missing, -1, keepdims=True), flow, moved)


class Edits(NamedTuple):
    """A table of `kernels/edits.py`, and the dtype that it leaves."""

    table: tf.Tensor
    dtype: tf.DType

    def apply_to_image(self, image: tf.Tensor) -> tf.Tensor:
        return edits.run(image, self.table, self.dtype)


Transform = Geometry | Rescale | MoveVectors | Edits


def xy(size: ImageSize) -> tf.Tensor:
    """(height, width) or (top, left) as a float32 point (x, y)."""
    return tf.stack([tf.cast(side, tf.float32) for side in size[::-1]])


def size_after(transform: Transform, before: ImageSize) -> ImageSize:
    """The size of an image after the transform."""
    if isinstance(transform, QuarterTurn):
        return transform.size_after(before)
    if isinstance(transform, Affine):
        return transform.size or before
    return (transform.height, transform.width) if isinstance(transform, Crop | Pad | Resize) else before


def at_scale(move: Geometry, scale: int) -> Geometry:
    """The same transform, for a field that has `scale` by `scale` pixels for each of the image's."""
    if isinstance(move, Crop | Pad):
        top, left, height, width = (number * scale for number in move[:4])
        return move._replace(top=top, left=left, height=height, width=width)
    if isinstance(move, Resize):
        if move.align_corners:
            raise ConfigError("aligned corners would shift a field of FIELD_SCALES. Bind its align_corners = False.")
        return move._replace(height=move.height * scale, width=move.width * scale)
    if not isinstance(move, Affine):
        return move
    matrix = tf.cast(move.matrix, tf.float32)
    rows, centre = matrix.shape[0], (scale - 1) / 2
    larger = np.array([[scale, 0, centre], [0, scale, centre], [0, 0, 1]], np.float32)
    square = matrix if rows == 3 else tf.concat([matrix, [[0, 0, 1]]], 0)
    size = (move.size[0] * scale, move.size[1] * scale) if move.size else None
    return move._replace(matrix=(tf.constant(larger) @ square @ np.linalg.inv(larger))[:rows], size=size)


def apply_transform(transform: Transform, pixels: tf.Tensor, ignore_label: float | None) -> tf.Tensor:
    """Transforms an image or, if `ignore_label` is given, a field that is padded with it and never blended."""
    if isinstance(transform, Rescale | MoveVectors | Edits):
        return transform.apply_to_image(pixels)
    result = transform.apply_to_image(pixels) if ignore_label is None else transform.apply_to_mask(pixels, ignore_label)
    if isinstance(result, edits.Draft):
        return result
    sides = [side if isinstance(side, int) else None for side in size_after(transform, image_size(pixels))]
    return tf.ensure_shape(result, [*sides, pixels.shape[2]])
