"""Instance masks as int32 [H, W, words]: bit b % 32 of word b // 32 is set where the pixel belongs to box b.

So one crop or warp moves all of an image's masks, and they may overlap. H and W may be dynamic, and counts are static.
"""

import functools

import numpy as np
import tensorflow as tf

from ginfeed.registry.kernels import native
from ginfeed.registry.kernels.dispatch import is_native, run_native
from ginfeed.registry.kernels.resample import ImageSize

_BIT_VALUES = np.left_shift(np.uint32(1), np.arange(32, dtype=np.uint32)).view(np.int32)


def words(count: int) -> int:
    """How many int32 hold a bit for each of `count` masks."""
    return -(-count // 32)


def pack(masks: tf.Tensor, count: int) -> tf.Tensor:
    """Masks [n, H, W], which are nonzero inside, as [H, W, words(count)]. Masks from `count` on are ignored."""
    masks = tf.convert_to_tensor(masks)[:count]
    given, height, width = tf.unstack(tf.shape(masks), 3)
    inside = tf.cast(masks if masks.dtype == tf.bool else tf.not_equal(masks, 0), tf.uint8)
    used = (given + 7) // 8
    by_byte = tf.reshape(tf.pad(inside, [[0, 8 * used - given], [0, 0], [0, 0]]), [used, 8, height, width])
    planes = tf.reduce_sum(by_byte * _BIT_VALUES[:8, None, None].astype(np.uint8), 1)
    pixels = tf.pad(tf.transpose(planes, [1, 2, 0]), [[0, 0], [0, 0], [0, 4 * words(count) - used]])
    bits = tf.bitcast(tf.reshape(pixels, [height, width, words(count), 4]), tf.int32)
    return tf.ensure_shape(bits, [*masks.shape.with_rank(3)[1:], words(count)])


def fill(runs: tf.Tensor, masks: tf.Tensor, size: ImageSize, count: int) -> tf.Tensor:
    """Draws `count` masks from runs of pixels, which may overlap.

    Args:
        runs: int64 [R, 2]: each run's first place and the place after its last. Places count down the columns, from 0
            to H * W, as in COCO's run-length encoding.
        masks: int64 [R]: the mask that each run belongs to.
        size: H and W.
        count: The number of masks.
    """
    height, width = size
    places = tf.cast(height, tf.int64) * tf.cast(width, tf.int64) + 1
    # Sorted apart, starts and ends still cover the same places. Each run is then cut to what the one before leaves.
    starts, ends = tf.unstack(tf.sort(tf.transpose(runs) + masks * places), 2)
    toggles = tf.concat([tf.maximum(starts, tf.pad(ends, [[1, 0]])[:-1]), ends], 0)
    shape = tf.TensorShape([*(None if tf.is_tensor(side) else side for side in size), words(count)])
    if native.enabled():
        return run_native("fill_masks", toggles, tf.stack([height, width]), count, shape=shape)
    owners, signs = toggles // places, tf.repeat([1, -1], tf.size(ends))
    indices = tf.stack([toggles % places, owners // 32], 1)
    changes = tf.scatter_nd(indices, signs * tf.gather(_BIT_VALUES, owners % 32), [places, words(count)])
    columns = tf.reshape(tf.cumsum(changes[:-1]), [width, height, words(count)])
    return tf.ensure_shape(tf.transpose(columns, [1, 0, 2]), shape)


def select(bits: tf.Tensor, sources: tf.Tensor) -> tf.Tensor:
    """Reorders or drops masks. Bit m of the result is bit `sources[m]`, or 0 where that is -1."""
    sources = tf.convert_to_tensor(sources, tf.int32)
    count = sources.shape[0]
    shape = [*bits.shape[:2], words(count)]
    if _is_native(bits):
        return run_native("select_masks", bits, sources, shape=shape)
    # For each byte of a pixel, a table of what its 256 values add to the result.
    planes = _byte_planes(bits)
    sources = tf.reshape(tf.pad(sources, [[0, 32 * words(count) - count]], constant_values=-1), [words(count), 32])
    values = tf.bitwise.right_shift(tf.range(256)[:, None, None], sources % 8) % 2 * _BIT_VALUES
    parts = (
        tf.gather(tf.reduce_sum(tf.where(sources // 8 == byte, values, 0), 2), tf.cast(plane, tf.int32))
        for byte, plane in enumerate(tf.unstack(planes))
    )
    return tf.ensure_shape(functools.reduce(tf.bitwise.bitwise_or, parts), shape)


def unpack(bits: tf.Tensor, count: int) -> tf.Tensor:
    """The first `count` masks, as uint8 [count, H, W] of 0 and 1."""
    _require_room(bits, count)
    if _is_native(bits):
        return run_native("unpack_masks", bits, count, shape=[count, *bits.shape[:2]])
    numbers = np.arange(count, dtype=np.int32)
    shifts = (numbers % 8).astype(np.uint8)[:, None, None]
    return tf.bitwise.bitwise_and(tf.bitwise.right_shift(tf.gather(_byte_planes(bits), numbers // 8), shifts), 1)


def extents(bits: tf.Tensor, count: int) -> tuple[tf.Tensor, tf.Tensor]:
    """The masks' tight boxes, as float32 [count, 4] of x0, y0, x1, y1, and their areas, as int32 [count].

    Pixel i reaches from i to i + 1. The box of an empty mask is zeros.
    """
    _require_room(bits, count)
    if _is_native(bits):
        boxes, areas = native.ops().ginfeed_mask_extents(bits, count)
        return tf.ensure_shape(boxes, [count, 4]), tf.ensure_shape(areas, [count])
    planes = tf.transpose(bits, [2, 0, 1])

    @tf.autograph.experimental.do_not_convert
    def measure(number: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        mask = tf.bitwise.bitwise_and(tf.bitwise.right_shift(planes[number // 32], number % 32), 1)
        columns, rows = tf.reduce_sum(mask, 0), tf.reduce_sum(mask, 1)
        (left, right), (top, bottom), area = _span(columns), _span(rows), tf.reduce_sum(rows)
        return tf.cast(tf.where(area > 0, tf.stack([left, top, right, bottom]), 0), tf.float32), area

    # One mask at a time, since all of them as int32 would take hundreds of megabytes.
    specs = tf.TensorSpec([4], tf.float32), tf.TensorSpec([], tf.int32)
    return tf.map_fn(measure, tf.range(count), fn_output_signature=specs, parallel_iterations=1)


def _is_native(bits: tf.Tensor) -> bool:
    return is_native(bits, tf.int32, channels=None, has_slow_twin=True)


def _require_room(bits: tf.Tensor, count: int) -> None:
    if words(count) > bits.shape[2]:
        raise ValueError(f"{count} masks need {words(count)} words a pixel, and these have {bits.shape[2]}.")


def _byte_planes(bits: tf.Tensor) -> tf.Tensor:
    """uint8 [4 * words, H, W], in which mask b is bit b % 8 of plane b // 8."""
    height, width, _ = tf.unstack(tf.shape(bits), 3)
    pixels = tf.reshape(tf.bitcast(bits, tf.uint8), [height, width, 4 * bits.shape[2]])
    return tf.ensure_shape(tf.transpose(pixels, [2, 0, 1]), [4 * bits.shape[2], *bits.shape[:2]])


def _span(sums: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The first place whose sum is not 0, and the place after the last."""
    places = tf.range(tf.size(sums))
    return tf.reduce_min(tf.where(sums > 0, places, tf.size(sums))), tf.reduce_max(tf.where(sums > 0, places + 1, 0))
