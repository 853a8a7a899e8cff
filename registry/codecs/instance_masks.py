"""Draws the instance masks that `mask_strings.py` encodes."""

import contextlib

import tensorflow as tf

from ginfeed.registry.codecs.byte_strings import first_bytes, length_of, part
from ginfeed.registry.codecs.mask_strings import FRACTION_STEPS, IN_FRACTIONS, IN_PIXELS, RLE
from ginfeed.registry.kernels import mask_bits, polygons
from ginfeed.registry.kernels.resample import ImageSize

_KEYS = ("n", "xy", "hw", "r")
_UNKNOWN_FORM = (
    "its boxes_mask holds text that is no encoded mask. If a later version of ginfeed packed it, "
    "upgrade. Otherwise give the masks as an array, [boxes, height, width]."
)
_DAMAGED = "an encoded mask in its boxes_mask is damaged. Pack the data again."
_OTHER_SIZE = (
    "an RLE mask of it has the height and width {}, and the image has {}. Encode the mask at the image's size. If it "
    "was drawn on the image before EXIF turned it, bind decode.image.exif = 'ignore'."
)


def decode(encoded: tf.Tensor, size: ImageSize, count: int) -> tf.Tensor:
    """Draws masks as pycocotools' `annToMask` does, and gives them as `mask_bits`: int32 [H, W, words(count)].

    Args:
        encoded: The strings, [n]. Those from `count` on are ignored.
        size: The height and width of the image that they are for. An RLE of another size fails an assertion.
        count: The number of masks.
    """
    encoded = tf.convert_to_tensor(encoded, tf.string)[:count]
    forms, has_form = first_bytes(encoded, 1)[:, 0], length_of(encoded) > 0
    with _checking(~has_form | ((forms >= IN_PIXELS) & (forms <= RLE)), _UNKNOWN_FORM):
        starts = tf.cast(has_form, tf.int32)
        bodies = part(encoded, starts, length_of(encoded) - starts)
    lists = tf.io.parse_example(bodies, dict.fromkeys(_KEYS, tf.io.RaggedFeature(tf.int64, row_splits_dtype=tf.int64)))
    drawn = _polygon_runs(lists["n"], lists["xy"], forms, size), _rle_runs(lists["hw"], lists["r"], size)
    runs, masks = (tf.concat(both, 0) for both in zip(*drawn, strict=True))
    return mask_bits.fill(runs, masks, size, count)


def _polygon_runs(
    lengths: tf.RaggedTensor, codes: tf.RaggedTensor, forms: tf.Tensor, size: ImageSize
) -> tuple[tf.Tensor, tf.Tensor]:
    """The runs inside the polygons, and the mask of each."""
    splits = tf.pad(tf.cumsum(lengths.values), [[1, 0]])
    is_complete = 2 * tf.gather(splits, lengths.row_splits) == codes.row_splits
    with _checking(tf.concat([is_complete, (lengths.values > 0) & (lengths.values <= splits[-1])], 0), _DAMAGED):
        pairs, sizes = tf.reshape(codes.values, [-1, 2]), tf.identity(lengths.values)
    masks, (owners, _) = polygons.enumerated(lengths.row_lengths())[0], polygons.enumerated(sizes)
    sums = tf.pad(tf.cumsum(tf.bitwise.bitwise_xor(pairs // 2, -(pairs % 2))), [[1, 0], [0, 0]])
    points = sums[1:] - tf.gather(sums, tf.gather(splits, owners))
    scaled = tf.cast(points, tf.float64) / FRACTION_STEPS * tf.cast(tf.stack(size[::-1]), tf.float64)
    in_fractions = tf.gather(tf.gather(forms == IN_FRACTIONS, masks), owners)[:, None]
    points = tf.where(in_fractions, tf.cast(scaled * polygons.GRID + 0.5, tf.int64), points)
    runs, numbers = polygons.runs_inside(points, sizes, size)
    return runs, tf.gather(masks, numbers)


def _rle_runs(sizes: tf.RaggedTensor, counts: tf.RaggedTensor, size: ImageSize) -> tuple[tf.Tensor, tf.Tensor]:
    """The runs inside the RLE masks, and the mask of each."""
    wanted, stated = tf.cast(tf.stack(list(size)), tf.int64), tf.reshape(sizes.values, [-1, 2])
    others = tf.gather(stated, tf.where(tf.reduce_any(stated != wanted, 1))[:1, 0])
    message = tf.strings.format(_OTHER_SIZE, [tf.reshape(others, [-1]), wanted])
    with _checking(tf.size(others) == 0, message):
        sums = tf.pad(tf.cumsum(counts.values), [[1, 0]])
    before, pixels, lengths = tf.gather(sums, counts.row_splits), tf.reduce_prod(wanted), counts.row_lengths()
    is_complete = (before[1:] - before[:-1] == pixels * (sizes.row_lengths() // 2)) & (lengths % 2 == 0)
    with _checking(tf.concat([is_complete, (counts.values >= 0) & (counts.values <= pixels)], 0), _DAMAGED):
        masks, _ = polygons.enumerated(lengths // 2)
        return tf.reshape(sums[1:], [-1, 2]) - tf.gather(before, masks)[:, None], masks


def _checking(conditions: tf.Tensor, message: str | tf.Tensor) -> contextlib.AbstractContextManager:
    return tf.control_dependencies([tf.raw_ops.Assert(condition=tf.reduce_all(conditions), data=[message])])
