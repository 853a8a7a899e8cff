"""One instance's mask as one string, which holds polygons or a run-length encoding (RLE), and its decoder.

The first byte gives the form. Packs store these strings, so a changed layout takes a new number. The rest is a
`tf.train.Example` of int64 lists, in which small numbers take one byte. An empty string is an empty mask.

    1, 2  Polygons. `n` has each one's number of points. `xy` has x and y of each point, less those of the point before
          it in its polygon, with d written as 2d and -d as 2d - 1. The unit is a fifth of a pixel in form 1, which is
          all that COCO's rule uses, and a billionth of the width or the height in form 2.
    3     RLE. `hw` has the height and width. `r` has the lengths of runs down the columns, in pairs: outside, inside.
"""

import array
import contextlib
import itertools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from ginfeed.registry.codecs.byte_strings import first_bytes, length_of, part
from ginfeed.registry.kernels import mask_bits, polygons
from ginfeed.registry.kernels.resample import ImageSize

MAX_COORDINATE = 1e8  # pixels; much further out, pycocotools' integers overflow

_IN_PIXELS, _IN_FRACTIONS, _RLE = 1, 2, 3
_FRACTION_STEPS = 1e9  # so a fraction with up to nine decimals comes back exactly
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


def encode_polygons(parts: Sequence[Sequence[float]], *, in_fractions: bool = False) -> bytes:
    """The union of polygons, each of them x, y, x, y and so on, in pixels or in fractions of the image.

    Raises:
        ValueError: If they are not such numbers.
    """
    try:
        lengths = [len(each) // 2 for each in parts if len(each)]
        values = np.frombuffer(array.array("d", itertools.chain.from_iterable(parts)))
    except (TypeError, OverflowError):
        raise ValueError("a polygon must be a list of numbers") from None
    if len(values) != 2 * sum(lengths):
        raise ValueError("a polygon must have a y for each x")
    if not lengths:
        return b""
    if not np.abs(values).max() <= MAX_COORDINATE:
        raise ValueError(f"a polygon's coordinates must lie within {MAX_COORDINATE:,.0f} of 0")
    points = (np.rint(values * _FRACTION_STEPS) if in_fractions else values * polygons.GRID + 0.5).astype(np.int64)
    steps = points.copy()
    for start, end in itertools.pairwise(itertools.accumulate(lengths, initial=0)):
        steps[2 * start + 2 : 2 * end] -= points[2 * start : 2 * end - 2]
    return _encode(_IN_FRACTIONS if in_fractions else _IN_PIXELS, n=lengths, xy=((steps << 1) ^ (steps >> 63)).tolist())


def encode_box(corners: Sequence[float], *, in_fractions: bool = False) -> bytes:
    """The mask that fills a box, which is x0, y0, x1, y1."""
    x0, y0, x1, y1 = corners
    return encode_polygons([[x0, y0, x1, y0, x1, y1, x0, y1]], in_fractions=in_fractions)


def encode_rle(counts: Sequence[int], height: int, width: int) -> bytes:
    """A mask from the lengths of its runs down the columns, of which the first is outside, as in COCO.

    Raises:
        ValueError: If they do not cover the image exactly.
    """
    if min(counts, default=0) < 0:
        raise ValueError("no run may have a negative length")
    if (total := sum(counts)) != height * width:
        raise ValueError(f"its runs must add up to {height} by {width} pixels, and not to {total:,}")
    return _encode(_RLE, hw=[height, width], r=[*counts, *[0] * (len(counts) % 2)])


def decode(encoded: tf.Tensor, size: ImageSize, count: int) -> tf.Tensor:
    """Draws masks as pycocotools' `annToMask` does, and gives them as `mask_bits`: int32 [H, W, words(count)].

    Args:
        encoded: The strings, [n]. Those from `count` on are ignored.
        size: The height and width of the image that they are for. An RLE of another size fails an assertion.
        count: The number of masks.
    """
    encoded = tf.convert_to_tensor(encoded, tf.string)[:count]
    forms, has_form = first_bytes(encoded, 1)[:, 0], length_of(encoded) > 0
    with _checking(~has_form | ((forms >= _IN_PIXELS) & (forms <= _RLE)), _UNKNOWN_FORM):
        starts = tf.cast(has_form, tf.int32)
        bodies = part(encoded, starts, length_of(encoded) - starts)
    lists = tf.io.parse_example(bodies, dict.fromkeys(_KEYS, tf.io.RaggedFeature(tf.int64, row_splits_dtype=tf.int64)))
    drawn = _polygon_runs(lists["n"], lists["xy"], forms, size), _rle_runs(lists["hw"], lists["r"], size)
    runs, masks = (tf.concat(both, 0) for both in zip(*drawn, strict=True))
    return mask_bits.fill(runs, masks, size, count)


def _encode(form: int, **lists: Sequence[int]) -> bytes:
    example = tf.train.Example()
    for key, values in lists.items():
        example.features.feature[key].int64_list.value.extend(values)
    return bytes([form]) + example.SerializeToString(deterministic=True)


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
    scaled = tf.cast(points, tf.float64) / _FRACTION_STEPS * tf.cast(tf.stack(size[::-1]), tf.float64)
    in_fractions = tf.gather(tf.gather(forms == _IN_FRACTIONS, masks), owners)[:, None]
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
