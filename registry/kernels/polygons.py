"""Finds the pixels inside polygons by the rule of COCO's mask API, so that the masks equal pycocotools'.

That API rounds the points to fifths of a pixel, and draws each edge as a line on that grid. Where a line crosses the
middle of a column of pixels, the column changes between outside and inside. Only those crossings are computed here.
"""

import tensorflow as tf

from ginfeed.registry.kernels.resample import ImageSize

GRID = 5  # steps a pixel
MAX_CROSSINGS = 2**23

_MIDDLE = GRID // 2  # a pixel's middle lies between this step and the next
_TOO_DETAILED = (
    f"the edges of its polygons cross more than {MAX_CROSSINGS:,} columns of pixels in all, which is the limit. "
    "Simplify them, or give the masks as RLE."
)


def runs_inside(points: tf.Tensor, lengths: tf.Tensor, size: ImageSize) -> tuple[tf.Tensor, tf.Tensor]:
    """The runs of pixels inside polygons, as `mask_bits.fill` takes them, and the number of each run's polygon.

    Args:
        points: int64 [P, 2]: x and y of all polygons' points, in steps of the grid. They may lie outside the image.
        lengths: int64: each polygon's number of points, which is at least 1.
        size: The image's height and width.
    """
    height, width = (tf.cast(side, tf.int64) for side in size)
    polygons, numbers = enumerated(lengths)
    following = tf.range(tf.size(numbers, tf.int64)) - numbers + (numbers + 1) % tf.gather(lengths, polygons)
    ends = tf.gather(points, following)
    # Each edge crosses the columns from `first` to before `after`.
    bounds = (tf.stack([points[:, 0], ends[:, 0]]) + _MIDDLE) // GRID
    bounds = tf.minimum(tf.maximum(bounds, 0), width)
    first, after = tf.reduce_min(bounds, 0), tf.reduce_max(bounds, 0)
    is_within_limit = tf.reduce_sum(after - first) <= MAX_CROSSINGS
    with tf.control_dependencies([tf.raw_ops.Assert(condition=is_within_limit, data=[_TOO_DETAILED])]):
        edges, offsets = enumerated(after - first)
    columns = tf.gather(first, edges) + offsets
    rows = (_crossings(points, ends, edges, columns) + _MIDDLE) // GRID
    places = height * width + 1
    # A polygon crosses each column an even number of times, so sorted crossings pair up.
    keys = tf.gather(polygons, edges) * places + columns * height + tf.minimum(tf.maximum(rows, 0), height)
    pairs = tf.reshape(tf.sort(keys), [-1, 2])
    return pairs % places, pairs[:, 0] // places


def _crossings(starts: tf.Tensor, ends: tf.Tensor, edges: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
    """The lower y of the two steps between which each of `edges` crosses the middle of its column.

    A line is drawn from its lower end, a step at a time along its longer axis. The order of the float64 operations in
    `across` decides ties, so it must stay.
    """
    starts, ends = tf.cast(tf.transpose(starts), tf.float64), tf.cast(tf.transpose(ends), tf.float64)
    sides = tf.abs(ends - starts)
    is_steep = sides[0] < sides[1]
    starts, ends = (tf.where(is_steep, each[::-1], each) for each in (starts, ends))  # the longer axis comes first
    origins, (length, rise) = tf.where(ends[0] < starts[0], ends, starts), tf.unstack(ends - starts, 2)
    along, beside, slope = tf.unstack(tf.gather(tf.concat([origins, [rise / length]], 0), edges, axis=1), 3)
    before = tf.cast(columns * GRID + _MIDDLE, tf.float64)

    def across(steps: tf.Tensor) -> tf.Tensor:
        return tf.floor(beside + slope * steps + 0.5)

    if_flat = across(before - along + tf.cast(slope < 0, tf.float64))
    # A steep line's last step before the middle is this one or the one before, whichever way the division rounds.
    nearest = tf.round((before + 0.5 - beside) / slope)
    is_past = (across(nearest) > before) == (slope > 0)
    if_steep = along + nearest - tf.cast(is_past, tf.float64)
    return tf.cast(tf.where(tf.gather(is_steep, edges), if_steep, if_flat), tf.int64)


def enumerated(lengths: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """For each item of groups that have these lengths: its group, and its number within it."""
    zero, one = tf.constant(0, tf.int64), tf.constant(1, tf.int64)
    splits, numbers = tf.raw_ops.RaggedRange(starts=zero, limits=lengths, deltas=one)
    starting = tf.math.unsorted_segment_sum(tf.ones_like(lengths), splits[1:], splits[-1] + 1)
    return tf.cumsum(starting)[:-1], numbers
