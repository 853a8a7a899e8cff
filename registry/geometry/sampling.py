"""Fuses an image's crops, resize, pad, flips and rescaling into one native pass over its pixels.

Without the native kernels, `LazyImage` applies the same transforms one by one.
"""

import dataclasses
from collections.abc import Sequence
from typing import cast

import numpy as np
import tensorflow as tf

from ginfeed.registry.core.tensor_types import IntLike
from ginfeed.registry.geometry.transforms import Crop, Edits, Flip, Pad, Rescale, Resize, Transform
from ginfeed.registry.kernels import native
from ginfeed.registry.kernels.resample import ImageSize

# As in transforms.h.
_SIZE, _CROP, _PAD, _FLIP, _RESIZE, _LATE_PAD = range(6)
_NEAREST = 0
_FILTERS = {("bilinear", False): 1, ("bicubic", False): 2, ("bilinear", True): 3, ("bicubic", True): 4}
_FILTERS |= {("nearest", False): _NEAREST, ("nearest", True): _NEAREST}
_OTHER_FILTERS = ("area", "lanczos3")

_OUT_OF_BOUNDS = "a crop reaches outside its image, a pad is smaller than it, or a resize has no pixels."


def pass_length(transforms: Sequence[Transform], dtype: tf.DType, is_mask: bool) -> int:
    """How many of the leading transforms can be fused into one native pass."""
    if not native.enabled() or dtype not in ((tf.int32,) if is_mask else (tf.uint8, tf.float32)):
        return 0
    # What cannot follow each transform within one pass.
    excluded: dict[type, set[type]] = {Resize: {Resize}, Pad: {Resize, Pad}, Rescale: {Resize, Rescale}}
    allowed: set[type] = {Crop, Flip, Resize, Pad, Rescale}
    is_rounded = False
    for count, transform in enumerate(transforms):
        if isinstance(transform, Edits) and count == 0:
            continue
        is_other_filter = isinstance(transform, Resize) and str(transform.method) in _OTHER_FILTERS
        is_tensor_fill = isinstance(transform, Pad) and not np.isscalar(transform.fill)
        if type(transform) not in allowed or ((is_other_filter or is_tensor_fill) and not is_mask):
            return count
        needs_float = isinstance(transform, Rescale) or (isinstance(transform, Pad) and transform.needs_float(tf.uint8))
        if is_rounded and needs_float:
            return count  # a pass rounds last
        allowed -= excluded.get(type(transform), set())
        is_rounded |= isinstance(transform, Resize) and transform.rounded and not is_mask
    return len(transforms)


def table_of(size: ImageSize, transforms: Sequence[Transform], is_mask: bool) -> tf.Tensor:
    """Encodes an image's size and geometric transforms for the native ops, as int32 [1 + count, 5]."""
    rows: list[list[IntLike]] = [[_SIZE, 0, 0, *size]]
    pad = _PAD
    for transform in transforms:
        match transform:
            case Crop(top, left, height, width) | Pad(top, left, height, width):
                rows.append([_CROP if isinstance(transform, Crop) else pad, top, left, height, width])
            case Rescale():
                pad = _LATE_PAD
            case Flip(applies, vertical):
                rows.append([_FLIP, *((applies, 0) if vertical else (0, applies)), 0, 0])
            case Resize(height, width, method, antialias, align_corners):
                rows.append(
                    [_RESIZE, _NEAREST if is_mask else _filter(method, antialias), align_corners, height, width]
                )
    numbers = [[tf.cast(x, tf.int32) if tf.is_tensor(x) else int(x) for x in row] for row in rows]
    return tf.convert_to_tensor(numbers, tf.int32)


def _filter(method: str | tf.Tensor, antialias: bool) -> IntLike:
    if isinstance(method, str):
        return _FILTERS[method, antialias]
    return tf.where(method, _FILTERS["bicubic", antialias], _FILTERS["bilinear", antialias])


def window_of(table: tf.Tensor) -> Crop:
    """The window of the input image that the transforms in a table read. It fails if they are out of bounds."""
    return Crop(*tf.unstack(native.ops().ginfeed_window(table), 4))


@dataclasses.dataclass(frozen=True)
class Sampler:
    """The static part of one native pass: its output's shape and dtype, its padding value and its rescaling.

    Each call gives the pixels and the table of their transforms. The pixels may be any part of the image that holds
    the pass's window; `extra` is then their top and left. With `has_edits` they are whole, and `extra` is the edits.
    """

    shape: tuple[int | None, int | None, int]  # of the result, with its channels last
    dtype: tf.DType
    is_rounded: bool = False  # whether uint8 is what a resize asks for, and not just enough
    fill: float = 0
    rescale: Rescale = Rescale(0.0, 1.0)  # noqa: RUF009 (it is immutable)
    channels_first: bool = False
    has_edits: bool = False
    has_whole_levels: bool = False  # whether the pixels are uint8 until they are rescaled

    @classmethod
    def of(
        cls, transforms: Sequence[Transform], pixels: tf.TensorSpec, size: ImageSize, ignore_label: float | None
    ) -> "Sampler":
        """The pass for these transforms. `size` is the output's, and `ignore_label` is given only for a mask."""
        height, width = (side if isinstance(side, int) else None for side in size)
        shape = height, width, pixels.shape[2]
        edits = next((transform for transform in transforms if isinstance(transform, Edits)), None)
        has_edits = edits is not None
        if edits is not None:
            pixels = tf.TensorSpec(pixels.shape, edits.dtype)
        if ignore_label is not None:
            return cls(shape=shape, dtype=pixels.dtype, fill=ignore_label, has_edits=has_edits)
        pad = next((transform for transform in transforms if isinstance(transform, Pad)), Pad(0, 0, 0, 0))
        rescale = next((transform for transform in transforms if isinstance(transform, Rescale)), cls.rescale)
        is_float = any(isinstance(each, Resize | Rescale) for each in transforms) or pad.needs_float(pixels.dtype)
        is_rounded = any(isinstance(each, Resize) and each.rounded for each in transforms)
        dtype = tf.uint8 if is_rounded else tf.float32 if is_float else pixels.dtype
        kinds = [type(transform) for transform in transforms]
        is_padded_late = Rescale in kinds and Pad in kinds[kinds.index(Rescale) :]
        leaves_levels = Resize in kinds or is_padded_late or pad.needs_float(tf.uint8)
        return cls(
            shape=shape,
            dtype=dtype,
            has_whole_levels=pixels.dtype == tf.uint8 and not leaves_levels,
            is_rounded=is_rounded,
            fill=cast(float, pad.fill),
            rescale=rescale,
            has_edits=has_edits,
        )

    def __call__(self, pixels: tf.Tensor, table: tf.Tensor, extra: tf.Tensor | None = None) -> tf.Tensor:
        """The transformed image. It fails if a transform is out of bounds."""
        image, fits = self.render(pixels, table, extra)
        with tf.control_dependencies([tf.raw_ops.Assert(condition=fits, data=[_OUT_OF_BOUNDS])]):
            return tf.identity(image)

    def render(self, pixels: tf.Tensor, table: tf.Tensor, extra: tf.Tensor | None = None) -> list[tf.Tensor]:
        """The transformed image, and whether the transforms are within bounds. If not, the image is zeros."""
        image, fits = native.ops().ginfeed_render(*self._inputs(pixels, table, extra), self.dtype)
        image.set_shape([self.shape[2], *self.shape[:2]] if self.channels_first else self.shape)
        fits.set_shape([])
        return [image, fits]

    def render_into(
        self,
        batch: tf.Tensor,
        row: IntLike,
        pixels: tf.Tensor,
        table: tf.Tensor,
        extra: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """Writes one image, or a stack of them, into `batch` from `row` on. Returns whether each is within bounds."""
        fits = native.ops().ginfeed_render_into(*self._inputs(pixels, table, extra), batch, row)
        fits.set_shape(table.shape[:-2])
        return fits

    def _inputs(self, pixels: tf.Tensor, table: tf.Tensor, extra: tf.Tensor | None) -> list[tf.Tensor]:
        scaling = np.array([np.broadcast_to(values, self.shape[2]) for values in self.rescale], np.float32)
        corner = (0, 0) if extra is None or self.has_edits else extra
        edits = extra if self.has_edits else np.zeros(0, np.float32)
        return [pixels, table, corner, scaling, float(self.fill), self.channels_first, edits]
