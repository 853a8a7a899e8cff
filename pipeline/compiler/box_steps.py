"""The steps that the engine adds for boxes: padding them, packing their instance masks, and tracking the corners."""

import tensorflow as tf

from ginfeed.compiler.implicit_steps import implicit_step
from ginfeed.registry.codecs import exif, instance_masks
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.fields import CORNERS, CROWDS, INSTANCE_MASKS
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.geometry import annotations
from ginfeed.registry.geometry.transforms import xy
from ginfeed.registry.kernels import mask_bits
from ginfeed.registry.steps import box_rows, warping
from ginfeed.registry.steps.context import Context, state_of
from ginfeed.registry.steps.step import Step


def drop_crowds() -> Step:
    """A crowd is a region that evaluation ignores. A model that is trained on it learns to box whole groups."""

    def step(example: Example, ctx: Context) -> Example:
        valid, is_crowd = _valid(example), tf.cast(example[CROWDS], tf.bool)
        if not valid.shape.is_compatible_with(is_crowd.shape):
            return example  # `pad_boxes` says so
        has_rows = tf.size(valid) == tf.size(is_crowd)
        return {**example, "boxes_valid": tf.cond(has_rows, lambda: valid & ~is_crowd, lambda: valid)}

    return implicit_step("drop crowds", step, lazy=True)


def pack_masks(most: int) -> Step:
    """Turns the instance masks of the valid boxes into bits. They come encoded, or as [N, H, W]."""

    def step(example: Example, ctx: Context) -> Example:
        masks, size = example[INSTANCE_MASKS], ctx.size(example)
        is_encoded = masks.dtype == tf.string
        if not is_encoded and not (masks.shape.rank == 3 and warping.fits_image(masks, size)):
            return example
        count, valid = tf.shape(masks)[0], _valid(example)
        message = f"it has {{}} boxes, but {{}} rows of '{INSTANCE_MASKS}'."
        ctx.require(count == tf.size(valid), message, tf.size(valid), count)
        if "boxes_valid" in example:
            masks = tf.gather(masks, tf.where(valid[:count])[:, 0])
        ctx.declare(INSTANCE_MASKS, "mask_bits")
        if is_encoded:
            return {**example, INSTANCE_MASKS: _decoded(masks, example, ctx, most)}
        if masks.dtype != tf.bool:
            message = f"its {INSTANCE_MASKS} has several values but 0. Give 0 and 1, as in `masks > 0.5`."
            ctx.require((masks == 0) | (masks == tf.reduce_max(masks)), message)
        masks = tf.cond(count > 0, lambda: masks, lambda: tf.zeros([0, *size], masks.dtype))
        return {**example, INSTANCE_MASKS: mask_bits.pack(masks, most)}

    return implicit_step("pack instance masks", step, lazy=True)


def _decoded(masks: tf.Tensor, example: Example, ctx: Context, most: int) -> tf.Tensor:
    size = ctx.size(example)
    if (orientation := example.get(annotations.ORIENTATION)) is None:
        return instance_masks.decode(masks, size, most)
    height, width = tf.unstack(tf.where(exif.turns(orientation)[0], tf.stack(size[::-1]), tf.stack(size)))
    bits = instance_masks.decode(masks, (height, width), most)
    return tf.ensure_shape(exif.upright(bits, orientation), [None, None, bits.shape[2]])


def unpack_masks() -> Step:
    return implicit_step(
        "unpack instance masks", lambda example, ctx: box_rows.with_plain_masks(example, state_of(ctx))
    )


def pad_boxes(most: int) -> Step:
    """Pads all that has a row for each box to `MAX_BOXES`."""

    def step(example: Example, ctx: Context) -> Example:
        if not (boxes := example["boxes"]).shape.is_compatible_with([None, 4]):
            raise DataError(f"An example's boxes must be [N, 4], as x0, y0, x1, y1 in pixels, not {boxes.shape}.")
        valid = _valid(example)
        count = tf.reduce_sum(tf.cast(valid, tf.int32))
        ctx.require(
            count <= most, f"it has {{0}} boxes, and MAX_BOXES is {most}. Bind MAX_BOXES = {{0}}, or more.", count
        )
        message = "a box ends before it starts: {}. Boxes are x0, y0, x1, y1 in pixels, not x, y, width, height."
        ctx.require(~valid[:, None] | (boxes[:, 2:] >= boxes[:, :2]), message, boxes)
        if ctx.fields(example, "image"):
            size = xy(ctx.size(example))
            is_near = (boxes[:, :2] <= size) & (boxes[:, 2:] >= 0)
            message = "a box lies wholly outside its image, whose width and height are {}: {}. Mend or remove it."
            ctx.require(~valid[:, None] | is_near, message, size, boxes)
        for name in ctx.fields(example, "keypoints", "per_box"):
            rows = tf.shape(example[name])[0]
            ctx.require(rows == tf.size(valid), f"it has {{}} boxes, but {{}} rows of '{name}'.", tf.size(valid), rows)
        return _with_rows({**example, "boxes_valid": valid}, ctx, box_rows.valid_rows(valid, most))

    return implicit_step("pad boxes", step, lazy=True)


def tidy_boxes() -> Step:
    """Puts the valid boxes first, in their order, and zeros after them."""

    def step(example: Example, ctx: Context) -> Example:
        rows = box_rows.valid_rows(valid := example["boxes_valid"], valid.shape[0])
        masks = {name: mask_bits.select(example[name], rows) for name in ctx.fields(example, "mask_bits")}
        return _with_rows(example, ctx, rows) | masks

    return implicit_step("tidy boxes", step)


def _valid(example: Example) -> tf.Tensor:
    if "boxes_valid" in example:
        return tf.cast(example["boxes_valid"], tf.bool)
    return tf.ones(tf.shape(example["boxes"])[:1], tf.bool)


def _with_rows(example: Example, ctx: Context, rows: tf.Tensor) -> Example:
    return example | {name: box_rows.take_rows(example[name], rows) for name in ctx.fields(example, *box_rows.PER_BOX)}


def track_corners() -> Step:
    """Adds the image's corners, which `ctx.warp` then moves. They serve `restore_boxes` and mosaics."""

    def step(example: Example, ctx: Context) -> Example:
        ctx.declare(CORNERS, "corners")
        return {**example, CORNERS: annotations.corners_of(ctx.size(example))}

    return implicit_step("track corners", step, lazy=True)
