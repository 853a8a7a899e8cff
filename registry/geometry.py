"""The geometries that `ctx.warp` applies to all fields of an example. Numbers may be tensors."""

from typing import Any, Literal, NamedTuple

import tensorflow as tf

from ginfeed.registry.kernels import resample
from ginfeed.registry.kernels.resample import Extent, Method, extent_of


class Crop(NamedTuple):
    """Keeps a window that lies inside the picture."""

    top: Any
    left: Any
    height: Any
    width: Any

    def move_image(self, image: tf.Tensor) -> tf.Tensor:
        return tf.slice(image, [self.top, self.left, 0], [self.height, self.width, image.shape[2]])

    def move_mask(self, mask: tf.Tensor, ignore_label: int) -> tf.Tensor:
        return self.move_image(mask)


class Pad(NamedTuple):
    """Lays the picture at (`top`, `left`) on a canvas that holds it. Masks get the ignore label around it."""

    top: Any
    left: Any
    height: Any
    width: Any
    fill: float = 0

    def move_image(self, image: tf.Tensor) -> tf.Tensor:
        if image.dtype.is_integer and self.fill != int(self.fill):
            image = tf.cast(image, tf.float32)
        return resample.pad(image, (self.top, self.left), (self.height, self.width), self.fill)

    def move_mask(self, mask: tf.Tensor, ignore_label: int) -> tf.Tensor:
        return self._replace(fill=ignore_label).move_image(mask)


class Flip(NamedTuple):
    """Mirrors left and right, or top and bottom, if `applies`."""

    applies: Any = True
    vertical: bool = False

    def move_image(self, image: tf.Tensor) -> tf.Tensor:
        # XLA runs this branch three times as fast as a select between both images.
        axis = 0 if self.vertical else 1
        return tf.cond(tf.convert_to_tensor(self.applies), lambda: tf.reverse(image, [axis]), lambda: image)

    def move_mask(self, mask: tf.Tensor, ignore_label: int) -> tf.Tensor:
        return self.move_image(mask)


class Resize(NamedTuple):
    """Stretches the picture to a size. Images become unrounded float32; masks take the nearest pixel."""

    height: Any
    width: Any
    method: Method = "bilinear"
    antialias: bool = False

    def move_image(self, image: tf.Tensor) -> tf.Tensor:
        return resample.resize(image, (self.height, self.width), self.method, self.antialias)

    def move_mask(self, mask: tf.Tensor, ignore_label: int) -> tf.Tensor:
        return tf.image.resize(mask, (self.height, self.width), "nearest")


class Affine(NamedTuple):
    """Keeps the size. Pixel (x, y) takes the one nearest to `matrix @ (x, y, 1)`, for a 2 by 3 matrix.

    Where that lies outside, images get the level `fill` and masks the ignore label, or both are mirrored.
    """

    matrix: Any
    fill: float | Literal["mirror"] = 128

    def move_image(self, image: tf.Tensor) -> tf.Tensor:
        return resample.affine(image, self.matrix, self.fill)

    def move_mask(self, mask: tf.Tensor, ignore_label: int) -> tf.Tensor:
        return resample.affine(mask, self.matrix, "mirror" if self.fill == "mirror" else ignore_label)


Geometry = Crop | Pad | Flip | Resize | Affine


def extent_after(geometry: Geometry, before: Extent) -> Extent:
    return before if isinstance(geometry, Flip | Affine) else (geometry.height, geometry.width)


def move(geometry: Geometry, pixels: tf.Tensor, ignore_label: int | None) -> tf.Tensor:
    """Moves an image or, given an ignore label, a mask."""
    moved = geometry.move_image(pixels) if ignore_label is None else geometry.move_mask(pixels, ignore_label)
    sides = [side if isinstance(side, int) else None for side in extent_after(geometry, extent_of(pixels))]
    return tf.ensure_shape(moved, [*sides, pixels.shape[2]])
