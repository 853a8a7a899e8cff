"""Simple Copy-Paste (Ghiasi et al., 2021)."""

import tensorflow as tf

from ginfeed.registry.core.catalog import mixer
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.fields import DENSE, INSTANCE_MASKS
from ginfeed.registry.core.parameters import Probability
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.geometry import annotations
from ginfeed.registry.kernels import mask_bits
from ginfeed.registry.mixers.joined_boxes import joined_boxes, rows_of, stacked
from ginfeed.registry.steps.context import Context


@mixer("copy_paste")
def copy_paste(group: Example, ctx: Context, *, probability: Probability = 1.0, fraction: Probability = 0.5) -> Example:
    """Copy-paste: pastes some of the neighbouring row's objects, like torchvision's `SimpleCopyPaste` recipe.

    Objects keep their place, and edges are not blended. Those that they cover lose that part of their masks, get
    tighter boxes or are dropped, and have their keypoints there marked as hidden. Crowds are never pasted.

    Args:
        probability: The chance that a row gets any objects, from 0 to 1.
        fraction: The chance of each of the neighbour's objects to be among them, from 0 to 1.
    """
    if INSTANCE_MASKS not in ctx.fields(group, "mask_bits"):
        raise ConfigError(
            f"it needs instance masks. Start from instance_segmentation.gin, or add '{INSTANCE_MASKS}' to EXTRA_FIELDS."
        )
    rows, most = rows_of(group, ctx), group["boxes"].shape[1]
    is_chosen = ctx.bernoulli("paste", probability)[:, None] & ctx.bernoulli("objects", fraction, [most])

    def pasted(own: Example, other: Example, is_chosen: tf.Tensor) -> Example:
        is_chosen &= other["boxes_valid"] & ~other.get("boxes_crowd", tf.constant(False))
        objects = mask_bits.select(other[INSTANCE_MASKS], tf.where(is_chosen, tf.range(most), -1))
        is_covered = tf.reduce_any(objects != 0, -1, keepdims=True)
        result = {
            name: tf.where(is_covered, other[name], own[name]) for name in ctx.fields(own, "image", "mask", *DENSE)
        }
        for name in ctx.fields(own, "label"):
            share = tf.reduce_mean(tf.cast(is_covered, tf.float32))
            result[name] = (1 - share) * own[name] + share * other[name]
        return result | joined_boxes([_covered(own, is_covered, ctx), other | {"boxes_valid": is_chosen}], ctx)

    return group | stacked([pasted(rows[row], rows[1 - row], is_chosen[row]) for row in range(2)])


def _covered(example: Example, is_covered: tf.Tensor, ctx: Context) -> Example:
    bits, most = tf.where(is_covered, 0, example[INSTANCE_MASKS]), example["boxes"].shape[0]
    (_, whole), (tight, left) = mask_bits.extents(example[INSTANCE_MASKS], most), mask_bits.extents(bits, most)
    covered = {
        INSTANCE_MASKS: bits,
        "boxes": tf.where((left < whole)[:, None], tight, example["boxes"]),
        "boxes_valid": example["boxes_valid"] & ((left > 0) | (whole == 0)),
    }
    for name in ctx.fields(example, "keypoints"):
        points, flags = tf.split(example[name], [2, 1], -1)
        pixels = tf.minimum(
            tf.maximum(tf.cast(points[..., ::-1], tf.int32), 0), [side - 1 for side in ctx.size(example)]
        )
        flags = tf.where(tf.gather_nd(is_covered, pixels), tf.minimum(flags, annotations.HIDDEN), flags)
        covered[name] = tf.concat([points, flags], -1)
    return example | covered
