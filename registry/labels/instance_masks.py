"""A small form of instance masks."""

import functools
from typing import Annotated

import numpy as np
import tensorflow as tf

from ginfeed.registry.core.catalog import label_transform
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.fields import INSTANCE_MASKS
from ginfeed.registry.core.parameters import DECIDES_A_SHAPE, Between
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.steps.box_rows import for_each
from ginfeed.registry.steps.context import Context


@label_transform("crop_masks", after_mixers=True)
def crop_masks(
    example: Example, ctx: Context, *, size: Annotated[int, Between(1, 512), DECIDES_A_SHAPE] = 112
) -> Example:
    """Crops each instance mask to its box and resizes it, as Model Garden's Mask R-CNN does with `mask_crop_size`.

    `boxes_mask` becomes uint8 [MAX_BOXES, size, size], by the nearest pixel. torchvision and timm have no counterpart.

    Args:
        size: The side of each mask in pixels, from 1 to 512.
    """
    names = ctx.fields(example, "mask_bits")
    if not names and (ctx.training or "boxes" in example):
        raise ConfigError(
            f"it needs instance masks. Start from instance_segmentation.gin, or add '{INSTANCE_MASKS}' to EXTRA_FIELDS."
        )
    cropped = dict(example)
    for name in names:
        if (boxes := name.removesuffix("_mask")) == name or boxes not in example:
            raise ConfigError(
                "it needs boxes and masks under their own names. Move it to the start of Pipeline.labels."
            )
        cropped[name] = for_each(functools.partial(_cropped, size=size), example[name], example[boxes])
        ctx.declare(name, "per_box")
    return cropped


def _cropped(bits: tf.Tensor, boxes: tf.Tensor, size: int) -> tf.Tensor:
    height, width, words = tf.unstack(tf.shape(bits))
    numbers, centres = np.arange(boxes.shape[0], dtype=np.int32), (np.arange(size, dtype=np.float32) + 0.5) / size

    def pixels(start: tf.Tensor, end: tf.Tensor, side: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(tf.cast(start[:, None] + (end - start)[:, None] * centres, tf.int32), 0, side - 1)

    x0, y0, x1, y1 = tf.unstack(boxes, axis=1)
    rows, columns = pixels(y0, y1, height) * width * words + numbers[:, None] // 32, pixels(x0, x1, width) * words
    values = tf.gather(tf.reshape(bits, [-1]), rows[:, :, None] + columns[:, None])
    return tf.cast(tf.bitwise.bitwise_and(tf.bitwise.right_shift(values, numbers[:, None, None] % 32), 1), tf.uint8)
