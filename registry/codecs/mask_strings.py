"""Encodes one instance's mask as a string of polygons or of run lengths (RLE). `instance_masks.py` decodes it.

The first byte gives the form. Packs store these strings, so a changed layout takes a new number. The rest is a
`tf.train.Example` of int64 lists, in which small numbers take one byte. An empty string is an empty mask.

    1, 2  Polygons. `n` has each one's number of points. `xy` has x and y of each point, less those of the point before
          it in its polygon, with d written as 2d and -d as 2d - 1. The unit is a fifth of a pixel in form 1, which is
          all that COCO's rule uses, and a billionth of the width or the height in form 2.
    3     RLE. `hw` has the height and width. `r` has the lengths of runs down the columns, in pairs: outside, inside.
"""

import array
import itertools
from collections.abc import Sequence

import numpy as np

from ginfeed.registry.codecs.drawn_masks import inside_runs

MAX_COORDINATE = 1e8  # pixels; much further out, pycocotools' integers overflow

IN_PIXELS, IN_FRACTIONS, RLE = 1, 2, 3
PIXEL_STEPS = 5
FRACTION_STEPS = 1e9  # so a fraction with up to nine decimals comes back exactly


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
    points = (np.rint(values * FRACTION_STEPS) if in_fractions else values * PIXEL_STEPS + 0.5).astype(np.int64)
    return _of_points(IN_FRACTIONS if in_fractions else IN_PIXELS, points, lengths)


def _of_points(form: int, points: np.ndarray, lengths: Sequence[int]) -> bytes:
    steps = points.copy()
    for start, end in itertools.pairwise(itertools.accumulate(lengths, initial=0)):
        steps[2 * start + 2 : 2 * end] -= points[2 * start : 2 * end - 2]
    return _encode(form, n=lengths, xy=((steps << 1) ^ (steps >> 63)).tolist())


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
    total = sum(counts)
    if total != height * width:
        raise ValueError(f"its runs must add up to {height} by {width} pixels, and not to {total:,}")
    return _encode(RLE, hw=[height, width], r=[*counts, *[0] * (len(counts) % 2)])


def encode_pixels(mask: np.ndarray) -> bytes:
    """The mask of what is not zero in [H, W]."""
    changes = np.flatnonzero(np.diff(mask.ravel("F") != 0, prepend=False))
    return encode_rle(np.diff(changes, prepend=0, append=mask.size).tolist(), *mask.shape)


def cropped(data: bytes, size: tuple[int, int], window: Sequence[int]) -> bytes:
    """The mask for a window, as top, left, height and width, of an image that has this height and width.

    Raises:
        ValueError: If it is damaged, or for another size.
    """
    import tensorflow as tf

    if not data:
        return data
    lists = {
        key: np.array(feature.int64_list.value, np.int64)
        for key, feature in tf.train.Example.FromString(data[1:]).features.feature.items()
    }
    if data[0] == RLE:
        if tuple(lists["hw"]) != size:
            raise ValueError(f"it is for {lists['hw'].tolist()} pixels, and its image has {list(size)}")
        return encode_pixels(inside_runs(np.cumsum(lists["r"]), size, window, "columns"))
    steps = ((lists["xy"] >> 1) ^ -(lists["xy"] & 1)).reshape(-1, 2)
    points = np.concatenate([each.cumsum(0) for each in np.split(steps, np.cumsum(lists["n"])[:-1])])
    if data[0] == IN_FRACTIONS:
        points = (points / FRACTION_STEPS * size[::-1] * PIXEL_STEPS + 0.5).astype(np.int64)
    return _of_points(IN_PIXELS, (points - PIXEL_STEPS * np.array(window[1::-1])).ravel(), lists["n"].tolist())


def _encode(form: int, **lists: Sequence[int]) -> bytes:
    import tensorflow as tf  # layouts import this module, and need no TensorFlow until masks are asked for

    example = tf.train.Example()
    for key, values in lists.items():
        example.features.feature[key].int64_list.value.extend(values)
    return bytes([form]) + example.SerializeToString(deterministic=True)
