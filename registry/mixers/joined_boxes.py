"""What mixers share to carry boxes: the rows of a group, and the boxes of several rows as one list."""

import functools
from collections.abc import Sequence

import tensorflow as tf

from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.kernels import mask_bits
from ginfeed.registry.steps.box_rows import PER_BOX, take_rows, valid_rows
from ginfeed.registry.steps.context import Context, state_of


def rows_of(group: Example, ctx: Context) -> list[Example]:
    """A group's examples. It refuses what a mixer of boxes would leave behind."""
    if ctx.num_views:
        raise ConfigError("it cannot mix views. Drop it, or the step that makes them.")
    if any(group[name].shape.rank != 4 for name in ctx.fields(group, "image")):
        raise ConfigError("the images have no height and width left. Drop it, or the step that flattens them.")
    names = ctx.fields(group, *PER_BOX)
    if names and "boxes" not in group:
        name = names[0]
        raise ConfigError(f"it cannot mix the field '{name}' without 'boxes'. Drop the mixer or the field.")
    count = next(iter(group.values())).shape[0]
    rows = [{name: values[row] for name, values in group.items()} for row in range(count)]
    ctx.refuse_unknown_kinds(rows[0])
    if state_of(ctx).scales:
        raise ConfigError("it cannot move the fields of FIELD_SCALES. Drop the mixer, or use mix/cutmix.gin.")
    return rows


def stacked(rows: Sequence[Example]) -> Example:
    return {name: tf.stack([row[name] for row in rows]) for name in rows[0]}


def count_of(valid: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(valid, tf.int32))


def require_room(count: tf.Tensor, most: int, ctx: Context) -> None:
    ctx.require(
        count <= most, f"mixing gives {{0}} boxes, and MAX_BOXES is {most}. Bind MAX_BOXES = {{0}}, or more.", count
    )


def share_of(bits: tf.Tensor, kept: tf.Tensor, part: int) -> tf.Tensor:
    """The instance masks of the example that was joined as number `part`, renumbered as the kept rows."""
    most = kept.shape[0]
    return mask_bits.select(bits, tf.where(kept // most == part, kept % most, -1))


def joined_boxes(parts: Sequence[Example], ctx: Context) -> Example:
    """The valid boxes of examples whose images lie on top of each other, with all that goes with them."""
    valid = tf.concat([part["boxes_valid"] for part in parts], 0)
    require_room(count_of(valid), most := parts[0]["boxes_valid"].shape[0], ctx)
    kept = valid_rows(valid, most)
    joined = {
        name: take_rows(tf.concat([part[name] for part in parts], 0), kept) for name in ctx.fields(parts[0], *PER_BOX)
    }
    for name in ctx.fields(parts[0], "mask_bits"):
        shares = (share_of(part[name], kept, number) for number, part in enumerate(parts))
        joined[name] = functools.reduce(tf.bitwise.bitwise_or, shares)
    return joined
