"""Chooses, among crops of a mask, the first that holds a mix of classes."""

import tensorflow as tf

from ginfeed.registry.core.tensor_types import FloatLike
from ginfeed.registry.geometry import sampling
from ginfeed.registry.geometry.lazy_image import LazyImage
from ginfeed.registry.geometry.transforms import Crop, Edits
from ginfeed.registry.kernels import native
from ginfeed.registry.kernels.dispatch import run_native
from ginfeed.registry.kernels.resample import ImageSize


def first_mixed_crop(
    mask: tf.Tensor | LazyImage, corners: tf.Tensor, size: ImageSize, ignore_label: int, max_share: FloatLike
) -> tf.Tensor:
    """The number of the first crop in which every id has less than `max_share` of the pixels, or else of the last.

    `corners` is int32 [N, 2]: each crop's top and left. Pixels of `ignore_label` do not count.
    """
    lazy = mask if isinstance(mask, LazyImage) else LazyImage.of(mask, ignore_label)
    share = tf.cast(max_share, tf.float64) if tf.is_tensor(max_share) else tf.constant(max_share, tf.float64)
    is_edited = any(isinstance(transform, Edits) for transform in lazy.transforms)
    if is_edited or not lazy.is_decoded or sampling.pass_length(lazy.transforms, tf.int32, True) < len(lazy.transforms):
        lazy = LazyImage.of(lazy.materialize(), ignore_label)
    if native.suits(lazy.origin, has_slow_twin=True):
        table = sampling.table_of(lazy.sizes[0], lazy.transforms, True)
        return run_native("first_mixed_crop", lazy.origin, table, corners, size, ignore_label, share, shape=[])
    ids = lazy.apply_in_turn()

    def is_turned_down(number: tf.Tensor) -> tf.Tensor:
        top, left = tf.unstack(tf.gather(corners, number))
        found, _, counts = tf.unique_with_counts(tf.reshape(Crop(top, left, *size).apply_to_image(ids), [-1]))
        counts = tf.cast(tf.where(found == ignore_label, 0, counts), tf.float64)
        is_mixed = tf.reduce_max(counts) / tf.reduce_sum(counts) < share  # not so if all are ignored, which gives NaN
        return ~is_mixed & (number + 1 < corners.shape[0])

    return tf.while_loop(is_turned_down, lambda number: [number + 1], [tf.constant(0)])[0]
