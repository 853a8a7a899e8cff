"""Reorders the fields that have a row for each box, and converts instance masks between bits and [N, H, W]."""

from collections.abc import Callable

import tensorflow as tf

from ginfeed.registry.core.fields import INSTANCE_MASKS, Kind
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.kernels import mask_bits
from ginfeed.registry.steps.trace_state import TraceState

PER_BOX: tuple[Kind, ...] = ("boxes", "keypoints", "per_box")


def valid_rows(valid: tf.Tensor, length: int) -> tf.Tensor:
    """The numbers of the first `length` valid rows, then -1."""
    places = tf.where(valid, tf.minimum(tf.cumsum(tf.cast(valid, tf.int32)) - 1, length), length)
    return tf.tensor_scatter_nd_update(tf.fill([length + 1], -1), places[:, None], tf.range(tf.size(valid)))[:length]


def take_rows(values: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """These rows, and zeros for -1."""
    padded = tf.concat([tf.zeros([1, *values.shape[1:]], values.dtype), values], 0)
    taken = tf.gather(padded, tf.minimum(rows + 1, tf.shape(values)[0]))
    return tf.ensure_shape(taken, [*rows.shape, *values.shape[1:]])


def for_each(function: Callable[..., tf.Tensor], pixels: tf.Tensor, *others: tf.Tensor) -> tf.Tensor:
    """Applies a function of one example, whose first argument has three axes, to each view or each row of a group."""
    if pixels.shape.rank == 3:
        return function(pixels, *others)
    return tf.stack([for_each(function, *each) for each in zip(*map(tf.unstack, (pixels, *others)), strict=True)])


def with_plain_masks(example: Example, state: TraceState) -> Example:
    """The example with its instance masks as uint8 [MAX_BOXES, H, W], as batches and plugins have them."""
    plain = dict(example)
    for name in state.names(example, "mask_bits"):
        bits = example[name] if tf.is_tensor(example[name]) else example[name].materialize()
        plain[name] = for_each(lambda bits: mask_bits.unpack(bits, state.max_boxes), bits)
        state.kinds[name] = "per_box"
        if name == INSTANCE_MASKS:
            del state.kinds[name]  # one that is declared 'per_box' would not follow `ctx.warp`
    return plain


def call_with_plain_masks(function: Callable[[Example], object], example: Example, state: TraceState) -> object:
    """Calls a plugin's step, which may treat instance masks as any other rows, and turns them back to bits."""
    names, plain = state.names(example, "mask_bits"), with_plain_masks(example, state)

    def with_bits(result: Example) -> Example:
        for name in (name for name in names if name in result):
            masks = tf.convert_to_tensor(result[name])
            if masks is plain[name]:
                result, state.kinds[name] = result | {name: example[name]}, "mask_bits"
            elif masks.shape[-3:-2] == [state.max_boxes] and _has_size_of_images(masks, result, state):
                bits = for_each(lambda masks: mask_bits.pack(masks, state.max_boxes), masks)
                result, state.kinds[name] = result | {name: bits}, "mask_bits"
        return result

    result = function(plain)
    if isinstance(result, list):
        return [with_bits(view) if isinstance(view, dict) else view for view in result]
    return with_bits(result) if isinstance(result, dict) else result


def _has_size_of_images(masks: tf.Tensor, example: Example, state: TraceState) -> bool:
    images = [example[name] for name in state.names(example, "image") if tf.is_tensor(example[name])]
    return all(image.shape[-3:-1].is_compatible_with(masks.shape[-2:]) for image in images)
