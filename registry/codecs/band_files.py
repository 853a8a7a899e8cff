"""Decodes image files to their own bands and exact values. JPEG, PNG and raw pixels stay in graph.

`decode` is for a graph, and `read` for a file's bytes in Python.
"""

import functools
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ginfeed.registry.codecs import exif, image_files, pillow_calls, python_files, raw_pixels
from ginfeed.registry.codecs.byte_strings import before, contains, first_bytes, part
from ginfeed.registry.codecs.python_files import Options
from ginfeed.registry.core import faults
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.tensor_types import BoolLike, FloatLike

_HAS_COLOR = 2  # in a PNG's colour type


class Bands(NamedTuple):
    """An image's values as they are stored."""

    values: tf.Tensor  # [H, W, C]
    has_alpha: BoolLike  # whether the file marks the last band as alpha
    white: FloatLike  # the highest value of the stored dtype, or 1 for floats. It is 255 only for uint8.
    is_inverted: BoolLike = False  # whether the file says that its lowest value is white
    marks_missing: BoolLike = False  # whether the file names a value for no data. Such values are NaN here.


def decode(data: tf.Tensor, options: Options) -> Bands:
    """Decodes a whole file. It fails, saying why, if the file is empty, truncated, too large or not an image."""
    bands = image_files.not_inlined(_decode, options)(data)
    return Bands(tf.ensure_shape(bands.values, [None] * 3), *(tf.reshape(scalar, []) for scalar in bands[1:]))


def read(data: bytes, options: Options | None = None) -> tuple[np.ndarray, bool]:
    """A file's values as [H, W, C], and whether it marks the last band as alpha. A bad file is a `DataError`.

    They have the dtype that they are stored in.
    """
    options = (options or Options())._replace(as_uint8=False)
    if not data.startswith((image_files.JPEG_START, image_files.PNG_START, raw_pixels.START)):
        return python_files.read(data, options)
    try:
        with tf.init_scope(), tf.device("CPU"):
            bands = _decode(tf.constant(data), options)
            return bands.values.numpy().astype(np.uint8 if bands.white == 255 else np.uint16), bool(bands.has_alpha)
    except faults.FAILURES as error:
        faults.raise_if_machine_fault(error)
        raise DataError("the file is damaged, truncated or too large.") from error


def _decode(data: tf.Tensor, options: Options) -> Bands:
    dtype = tf.uint8 if options.as_uint8 else tf.float32

    def of(values: tf.Tensor, orientation: tf.Tensor | None = None) -> Bands:
        if options.apply_exif and orientation is not None:
            values = tf.cond(orientation > 1, functools.partial(exif.upright, values, orientation), lambda v=values: v)
        has_alpha = tf.shape(values)[2] % 2 == 0
        white, no = tf.constant(values.dtype.max, tf.float32), tf.constant(False)
        return Bands(tf.cast(values, dtype), has_alpha, white, no, no)

    def in_python() -> Bands:
        function = functools.partial(python_files.bands_or_error, options=options)
        *parts, error = pillow_calls.call(function, [data], [dtype, tf.bool, tf.float32, tf.bool, tf.bool, tf.string])
        with image_files.asserting(tf.reshape(error == b"", []), error):
            return Bands(*map(tf.identity, parts))

    def jpeg() -> Bands:
        header = image_files.jpeg_header(data, options.apply_exif)
        with tf.control_dependencies([header.size]):
            checked = tf.identity(data)

        def with_channels(count: int) -> Bands:
            pixels = tf.io.decode_jpeg(checked, count, dct_method=image_files.DCT_METHODS[options.dct])
            return of(pixels, header.orientation)

        is_grey = tf.io.extract_jpeg_shape(checked)[2] == 1
        return tf.cond(
            header.method == image_files.BY_PYTHON,
            in_python,
            lambda: tf.cond(is_grey, lambda: with_channels(1), lambda: with_channels(3)),
        )

    def png() -> Bands:
        header = image_files.png_header(data, options.apply_exif)
        with tf.control_dependencies([header.method]):
            checked = tf.identity(data)
        depth, color_type = tf.unstack(first_bytes(checked, 26)[24:], 2)

        def in_dtype(stored: tf.DType) -> Bands:
            def plain() -> tf.Tensor:
                return tf.io.decode_png(checked, 0, stored)

            def with_alpha() -> tf.Tensor:
                rgba = tf.io.decode_png(checked, 4, stored)
                return tf.cond(color_type & _HAS_COLOR > 0, lambda: rgba, lambda: rgba[..., 2:])

            if not options.with_transparency:
                return of(plain(), header.orientation)
            return of(tf.cond(contains(before(checked, b"IDAT"), b"tRNS"), with_alpha, plain), header.orientation)

        if options.cuts_16_bits:
            cut = in_dtype(tf.uint8)
            if options.allows_dim:
                return cut
            colors = cut.values[..., : tf.shape(cut.values)[2] - tf.cast(cut.has_alpha, tf.int32)]
            with tf.control_dependencies([image_files.refusing_dim_png(data, colors)]):
                return cut._replace(values=tf.identity(cut.values))
        return tf.cond(depth == 16, lambda: in_dtype(tf.uint16), lambda: in_dtype(tf.uint8))

    starts = image_files.JPEG_START, image_files.PNG_START, raw_pixels.START
    choice = tf.argmax([*(part(data, 0, len(start)) == start for start in starts), True], output_type=tf.int32)
    return tf.switch_case(choice, [jpeg, png, lambda: of(raw_pixels.decode(data)), in_python])
