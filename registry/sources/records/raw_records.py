"""Reads records that hold raw images in two parts: first all but the pixels, then only the rows that a crop needs."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ginfeed.registry.codecs import file_parts, raw_pixels
from ginfeed.registry.codecs.byte_strings import part
from ginfeed.registry.core.fields import kind_in
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.geometry.lazy_image import LazyImage
from ginfeed.registry.geometry.transforms import Crop
from ginfeed.registry.kernels.resample import Patch
from ginfeed.registry.sources.records import raw_index
from ginfeed.registry.sources.records.record_fields import Parse, checked
from ginfeed.registry.sources.records.record_index import Records, record_hash

_CHANGED_MESSAGE = "its shard cannot be read, or has been cut short or changed since it was indexed."
_ONE_PIXEL = raw_pixels.encode(np.zeros([1, 1, 3], np.uint8))


def raw_keys(fields: Sequence[str], keys: Mapping[str, str], example: tf.train.Example) -> dict[str, str]:
    """Those of `keys` under which the example has a raw image, unless a field that is no image reads the same key."""
    others = {key for field, key in keys.items() if kind_in(fields, field) != "image"}
    values = {key: example.features.feature[key].bytes_list.value for key in set(keys.values()) - others}
    return {
        field: key for field, key in keys.items() if any(x.startswith(raw_pixels.START) for x in values.get(key, ()))
    }


class StoredImage(NamedTuple):
    """Where a raw image's pixels are in a shard. `decode.image` gets this in place of the image's bytes."""

    file: tf.Tensor
    start: tf.Tensor  # int64: the offset of its pixels, in bytes
    size: tf.Tensor  # int32 [2]: height and width, or zeros if this record was read whole
    data: tf.Tensor | None  # in a split that has such records: their image's bytes

    def open(self, open_bytes: Callable[[tf.Tensor], LazyImage]) -> LazyImage:
        if self.data is None:
            return LazyImage(_read_rows, self, (tuple(tf.unstack(self.size)),))
        whole = open_bytes(self.data)
        size = tf.where(self.size > 0, self.size, tf.stack(whole.size))
        origin = self._replace(data=None), whole.origin
        return LazyImage(functools.partial(_read_either, whole.read), origin, (tuple(tf.unstack(size)),))


def _read_rows(image: StoredImage, window: Crop | None) -> Patch:
    height, width = tf.unstack(image.size)
    top, count = (0, height) if window is None else (window.top, window.height)
    rows = file_parts.read_rows(image.file, image.start, [height, width, 3], top, count, tf.uint8)
    return Patch(checked(rows.values, rows.is_read, _CHANGED_MESSAGE), top, 0)


def _read_either(read_whole: Callable[..., Patch], origin: tuple[StoredImage, object], window: Crop | None) -> Patch:
    image, whole = origin
    return tf.cond(image.size[0] > 0, lambda: _read_rows(image, window), lambda: read_whole(whole, window))


class RawRecords:
    """Reads a split's records without their raw pixels. Its index takes 8 bytes a record, and 16 for each image."""

    def __init__(self, records: Records, fields: Sequence[str], keys: Mapping[str, str], parse_rest: Parse) -> None:
        """`keys` are those of the raw images' fields, and `parse_rest` gives the other `fields`."""
        distinct = sorted(set(keys.values()))
        self._records, self._fields, self._parse_rest = records, fields, parse_rest
        self._image_indices = {field: distinct.index(key) for field, key in keys.items()}
        table = raw_index.load(records, distinct)
        self._is_mixed = not table[:, 1].all()
        with tf.init_scope(), tf.device("CPU"):
            self._table = tf.constant(table)

    def locate(self, indices: tf.Tensor, offsets: tf.Tensor) -> Example:
        """The byte ranges that `fetch` reads. The arithmetic is done here, since this runs once a batch."""
        rows = tf.cast(tf.gather(self._table, indices), tf.int64)
        images = tf.reshape(rows[:, 2:], [-1, (self._table.shape[1] - 2) // 4, 4])
        feature_starts, pixel_starts, heights, widths = tf.unstack(images, axis=2)
        offsets, pixel_ends = offsets[:, None], pixel_starts + 3 * heights * widths
        # The byte ranges before, between and after the images. Each is read, and the features in it are kept.
        starts = tf.concat([tf.zeros_like(offsets), tf.sort(pixel_ends)], 1)
        ends = tf.concat([tf.sort(pixel_starts), self._records.end_offsets(indices)[:, None] - offsets], 1)
        kept_starts = tf.concat([rows[:, 1:2], starts[:, 1:]], 1)
        kept_lengths = tf.concat([tf.sort(feature_starts), ends[:, -1:] - raw_index.BYTES_AFTER], 1) - kept_starts
        located = {
            "digest": rows[:, 0],
            "ranges": tf.stack([offsets + starts, offsets + ends], 2),
            "kept_starts": tf.cumsum(ends - starts, 1, exclusive=True) + kept_starts - starts,
            "kept_lengths": kept_lengths,
            "prefix": _example_prefix(tf.reduce_sum(kept_lengths, 1)),
            "is_raw": rows[:, 1] > 0,
        }
        for field, number in self._image_indices.items():
            located[f"{field}/start"] = offsets[:, 0] + pixel_starts[:, number]
            located[f"{field}/size"] = tf.cast(images[:, number, 2:], tf.int32)
        return located

    def fetch(self, row: Example, fetch_whole: Callable[[Example], Example]) -> Example:
        """One example, with a `StoredImage` for each raw image. `fetch_whole` reads a record that has none."""

        def read_without_pixels() -> Example:
            rest = file_parts.read_ranges(row["file"], row["ranges"])
            rest = checked(rest, record_hash(rest) == row["digest"], _CHANGED_MESSAGE)
            features = part(rest, row["kept_starts"], row["kept_lengths"])
            return self._parse_rest(row["prefix"] + tf.raw_ops.ReduceJoin(inputs=features, reduction_indices=0))

        if self._is_mixed:
            placeholders = dict.fromkeys(self._image_indices, tf.constant(_ONE_PIXEL))
            example = tf.cond(row["is_raw"], lambda: read_without_pixels() | placeholders, lambda: fetch_whole(row))
        else:
            example = read_without_pixels()
        for field in self._image_indices:
            # A new tensor, so that the fetch and its check are not pruned if only images are wanted.
            file = tf.identity(row["file"])
            example[field] = StoredImage(
                file=file, start=row[f"{field}/start"], size=row[f"{field}/size"], data=example.get(field)
            )
        return {field: example[field] for field in self._fields}


def _example_prefix(lengths: tf.Tensor) -> tf.Tensor:
    """The bytes that make features of these lengths a `tf.train.Example`: a tag, and the length as a 5-byte varint."""
    digits = lengths[:, None] // [128**place for place in range(5)] % 128 + [128, 128, 128, 128, 0]
    return b"\x0a" + tf.strings.reduce_join(tf.gather([bytes([byte]) for byte in range(256)], digits), 1)
