"""Edits: colour changes, blurs, warps and erasing as rows of a table, which one native call runs on an image.

A table is a float32 vector. An edit in it is its `Edit`, the number of its arguments, and those. Zeros between edits
are padding. So which edit a row gets is a number, and no branch of a graph. Each kernel that adds one holds its twin.
"""

import dataclasses
import enum
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from ginfeed.registry.core.tensor_types import IntLike
from ginfeed.registry.kernels import native
from ginfeed.registry.kernels.dispatch import is_native

# As in edits.cc.
Edit = enum.IntEnum(
    "Edit",
    "START_BLEND ADD_TO_BLEND END_BLEND TO_UINT8 TO_FLOAT INVERT POSTERIZE SOLARIZE SOLARIZE_ADD BRIGHTNESS COLOR "
    "CONTRAST AUTOCONTRAST EQUALIZE SHARPNESS PILLOW_COLOR PILLOW_CONTRAST PILLOW_HUE FLOAT_SCALE FLOAT_GRAYSCALE "
    "FLOAT_CONTRAST FLOAT_SATURATION FLOAT_HUE FLOAT_CLIP CUTOUT ERASE HSV BLUR AFFINE",
)


@dataclasses.dataclass(frozen=True)
class Draft:
    """Stands for an image while a step is traced. A kernel that gets one adds to its table, and touches no pixel."""

    size: tuple[IntLike, IntLike]
    channels: int
    dtype: tf.DType  # after the edits
    table: tf.Tensor | None = None

    @property
    def shape(self) -> tf.TensorShape:
        return tf.TensorShape([*(side if isinstance(side, int) else None for side in self.size), self.channels])

    def then(self, table: tf.Tensor | None, dtype: tf.DType) -> "Draft":
        """This draft with more edits, which leave that dtype."""
        if table is None:
            return self
        return dataclasses.replace(self, dtype=dtype, table=joined(self.table, table))

    def blank(self) -> "Draft":
        """A draft of the image as these edits leave it."""
        return dataclasses.replace(self, table=None)


def takes(image: tf.Tensor | Draft, *dtypes: tf.DType, channels: int | None = 3, has_slow_twin: bool = False) -> bool:
    """Whether a kernel should `apply` its edit, which takes such images, and not run its twin."""
    return isinstance(image, Draft) or is_native(image, *dtypes, channels=channels, has_slow_twin=has_slow_twin)


def apply(image: tf.Tensor | Draft, edit: IntLike, *arguments: object, dtype: tf.DType | None = None) -> tf.Tensor:
    """Adds an edit to a draft, or runs it on pixels. Each argument is one number, or a vector of them."""
    parts = [_numbers(each) for each in arguments]
    table = _joined_parts([_numbers(edit), _numbers(sum(part.shape[0] for part in parts)), *parts])
    return run(image, table, dtype or image.dtype)


def apply_each(image: tf.Tensor | Draft, several: tf.Tensor, amounts: tf.Tensor) -> tf.Tensor:
    """Applies several edits in turn, each of which has one argument."""
    table = tf.stack([tf.cast(several, tf.float32), tf.ones_like(amounts), amounts], 1)
    return run(image, tf.reshape(table, [-1]), image.dtype)


def run(image: tf.Tensor | Draft, table: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Applies a table of edits, which leave that dtype."""
    if isinstance(image, Draft):
        return image.then(table, dtype)
    result = native.ops().ginfeed_edit(image, table, dtype)
    result.set_shape(image.shape)
    return result


def to_float(image: tf.Tensor | Draft) -> tf.Tensor:
    if isinstance(image, Draft) and image.dtype != tf.float32:
        return apply(image, Edit.TO_FLOAT, dtype=tf.float32)
    return image if image.dtype == tf.float32 else tf.cast(image, tf.float32)


def joined(first: tf.Tensor | None, second: tf.Tensor) -> tf.Tensor:
    return second if first is None else tf.concat([first, second], 0)


def chosen(choice: tf.Tensor, drafts: Sequence[Draft]) -> Draft:
    """`drafts[choice]`. They have one dtype."""
    length = max(0 if draft.table is None else draft.table.shape[0] for draft in drafts)

    def padded(table: tf.Tensor | None) -> list[tf.Tensor | np.ndarray]:
        if table is None:
            return [np.zeros(length, np.float32)]
        return [table, np.zeros(length - table.shape[0], np.float32)]

    tables = _joined_parts([part for draft in drafts for part in padded(draft.table)])
    return dataclasses.replace(drafts[0], table=tf.gather(tf.reshape(tables, [len(drafts), length]), choice))


def _numbers(value: object) -> tf.Tensor | np.ndarray:
    if not tf.is_tensor(value):
        return np.ravel(np.asarray(value, np.float32))
    numbers = tf.cast(value, tf.float32)
    return numbers if numbers.shape.rank == 1 else tf.reshape(numbers, [-1])


def _joined_parts(parts: Sequence[tf.Tensor | np.ndarray]) -> tf.Tensor:
    """Neighbouring constants become one, since each op takes time to trace."""
    merged: list[tf.Tensor | np.ndarray] = []
    for part in (part for part in parts if part.shape[0]):
        if merged and isinstance(part, np.ndarray) and isinstance(merged[-1], np.ndarray):
            merged[-1] = np.concatenate([merged[-1], part])
        else:
            merged.append(part)
    return tf.concat(merged, 0) if len(merged) > 1 else tf.convert_to_tensor(merged[0])
