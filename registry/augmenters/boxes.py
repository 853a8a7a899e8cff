"""Steps that filter and tighten bounding boxes."""

import tensorflow as tf

from ginfeed.registry.core.catalog import augmenter
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.fields import INSTANCE_MASKS
from ginfeed.registry.core.parameters import NonNegative
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.kernels import mask_bits
from ginfeed.registry.steps.context import Context


@augmenter("drop_small_boxes", needs=None, lazy=True)
def drop_small_boxes(example: Example, ctx: Context, *, min_side: NonNegative = 1.0) -> Example:
    """Removes small bounding boxes, such as the slivers that a crop leaves, like torchvision's `SanitizeBoundingBoxes`.

    Args:
        min_side: In pixels. A box is kept if both its width and its height are at least this.
    """
    if "boxes" not in example:
        raise ConfigError("it needs boxes. Start from detection.gin.")
    sides = example["boxes"][:, 2:] - example["boxes"][:, :2]
    return {**example, "boxes_valid": example["boxes_valid"] & tf.reduce_all(sides >= min_side, 1)}


@augmenter("tighten_boxes", needs=None)
def tighten_boxes(example: Example, ctx: Context) -> Example:
    """Shrinks each box to its instance mask, like torchvision's `masks_to_boxes`, and drops those whose mask is empty.

    Put it after the last crop or rotation, which leave boxes looser than their objects.
    """
    if INSTANCE_MASKS not in ctx.fields(example, "mask_bits"):
        raise ConfigError(
            f"it needs instance masks. Start from instance_segmentation.gin, or add '{INSTANCE_MASKS}' to EXTRA_FIELDS."
        )
    boxes, areas = mask_bits.extents(example[INSTANCE_MASKS], example["boxes"].shape[0])
    return {**example, "boxes": boxes, "boxes_valid": example["boxes_valid"] & (areas > 0)}
