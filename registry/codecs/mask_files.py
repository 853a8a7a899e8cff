"""Decodes mask files to their exact class or instance ids. PNG and raw int32 stay in graph."""

import struct
import zlib
from contextlib import AbstractContextManager

import tensorflow as tf

from ginfeed.registry.codecs import band_files, drawn_masks, exif, image_files, pillow_calls, pillow_masks
from ginfeed.registry.codecs.byte_strings import after, contains, first_bytes, length_of, part
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.kernels.resample import ImageSize

PNG_START = b"\x89PNG\r\n\x1a\n"

_HEADER_BYTES = 33
_HAS_COLOR, _PALETTE = 2, 3
_RAMP = b"PLTE" + bytes(value for value in range(256) for _ in range(3))
_GREY_PALETTE = struct.pack(">I", 768) + _RAMP + struct.pack(">I", zlib.crc32(_RAMP))


def as_ids(pixels: tf.Tensor) -> tf.Tensor:
    """Converts an integer mask, with or without a channel axis, to int32 [H, W, 1]."""
    if pixels.shape.rank == 3 and pixels.shape[2] in (3, 4):
        raise ConfigError(f"{pillow_masks.RGB_ERROR} Pipeline.decode must hold @decode.mask().")
    if pixels.dtype.is_floating or pixels.shape.as_list()[2:] not in ([], [1]) or pixels.shape.rank < 2:
        raise ConfigError(f"a mask must be integers of [H, W] or [H, W, 1], not {pixels.dtype.name} {pixels.shape}.")
    return tf.cast(pixels if pixels.shape.rank == 3 else pixels[..., None], tf.int32)


def decode(data: tf.Tensor, expected: ImageSize, as_colors: bool, apply_exif: bool = False) -> tf.Tensor:
    """Decodes a PNG, TIFF, GIF, BMP, drawn mask or raw int32, to int32 [H, W, 1], or to RGB if `as_colors`.

    It fails unless the mask has the size `expected`, which is its image's. Only its own orientation turns it.
    """

    def raw() -> tf.Tensor:
        with _asserting(_has_raw_length(data, expected) & (not as_colors), pillow_masks.FORMAT_ERROR):
            return tf.reshape(tf.io.decode_raw(data, tf.int32), [*expected, 3 if as_colors else 1])

    def other() -> tf.Tensor:
        is_for_pillow = tf.reduce_any(part(data, 0, 2) == pillow_masks.STARTS) | is_drawn(data)
        return tf.cond(is_for_pillow, lambda: _by_pillow(data, expected, as_colors), raw)

    def png() -> tf.Tensor:
        if not apply_exif:
            return _decode_png(data, expected, as_colors)
        orientation = tf.cond(contains(data, b"eXIf"), lambda: exif.orientation(after(data, b"eXIf")), lambda: 1)
        size = tf.where(exif.turns(orientation)[0], tf.stack(expected[::-1]), tf.stack(expected))
        stored = _decode_png(data, (size[0], size[1]), as_colors)
        return tf.cond(orientation > 1, lambda: exif.upright(stored, orientation), lambda: stored)

    pixels = tf.cond(part(data, 0, len(PNG_START)) == PNG_START, png, other)
    return tf.ensure_shape(pixels, [None, None, 3 if as_colors else 1])


def decode_levels(data: tf.Tensor, expected: ImageSize, apply_exif: bool) -> tf.Tensor:
    """Decodes a picture of a mask, in any image format or as raw int32, to `levels_of` its bands."""

    def picture() -> tf.Tensor:
        return levels_of(band_files.decode(data, band_files.Options(apply_exif=apply_exif)).values)

    def raw() -> tf.Tensor:
        return tf.cast(tf.reshape(tf.io.decode_raw(data, tf.int32), [*expected, 1]), tf.float32)

    def drawn() -> tf.Tensor:
        return tf.cast(_by_pillow(data, expected, False), tf.float32)

    is_file = tf.reduce_any(part(data, 0, 2) == [PNG_START[:2], image_files.JPEG_START[:2], *pillow_masks.STARTS])
    choice = tf.where(is_drawn(data), 2, tf.cast(_has_raw_length(data, expected) & ~is_file, tf.int32))
    return tf.ensure_shape(tf.switch_case(choice, [picture, raw, drawn]), [None, None, 1])


def is_drawn(data: tf.Tensor, start: bytes = drawn_masks.START) -> tf.Tensor:
    """Whether a mask is one of `drawn_masks`, whose values are ids whatever the config says of files."""
    return part(data, 0, len(start)) == start if data.dtype == tf.string else tf.constant(False)


def levels_of(bands: tf.Tensor) -> tf.Tensor:
    """float32 [H, W, 1]: the grey, or the highest of red, green and blue. Alpha is left out, unless only it varies."""
    bands = tf.cast(bands[..., None] if bands.shape.rank == 2 else bands, tf.float32)
    count = tf.shape(bands)[2]
    levels = tf.cond(count < 3, lambda: bands[..., :1], lambda: tf.reduce_max(bands[..., :3], 2, True))

    def with_alpha() -> tf.Tensor:
        alpha = bands[..., -1:]
        is_flat = tf.reduce_min(levels) == tf.reduce_max(levels)
        is_opaque = tf.reduce_min(alpha) == tf.maximum(tf.reduce_max(alpha), 1)
        return tf.where(is_flat & ~is_opaque, alpha, levels)

    return tf.cond((count == 2) | (count == 4), with_alpha, lambda: levels)


def _by_pillow(data: tf.Tensor, expected: ImageSize, as_colors: bool) -> tf.Tensor:
    arguments = [data, tf.stack(expected), as_colors]
    pixels, error = pillow_calls.call(pillow_masks.decode_or_error, arguments, [tf.int32, tf.string])
    with _asserting(tf.reshape(error == b"", []), error):
        return tf.identity(pixels)


def _has_raw_length(data: tf.Tensor, size: ImageSize) -> tf.Tensor:
    return length_of(data) == 4 * size[0] * size[1]


def _decode_png(data: tf.Tensor, expected: ImageSize, as_colors: bool) -> tf.Tensor:
    header = first_bytes(data, _HEADER_BYTES)
    depth, color_type = header[24], header[25]
    # Checked before decoding, so that a header cannot ask for more memory than the image takes.
    size = tf.reduce_sum(tf.reshape(header[16:24], [2, 4]) * [2**24, 2**16, 2**8, 1], 1)[::-1]
    message = ["its image and mask differ in size. Their heights and widths are", tf.stack(expected), "and", size]
    message += [exif.IF_TURNED]
    with tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(size == expected), message)]):
        data = tf.identity(data)

    def values(png: tf.Tensor, dtype: tf.DType = tf.uint8) -> tf.Tensor:
        return tf.cast(tf.io.decode_png(png, 3 if as_colors else 1, dtype), tf.int32)

    def unscaled() -> tf.Tensor:
        return values(data) // (255 // (tf.bitwise.left_shift(1, depth) - 1))  # the decoder stretches few bits to 8

    decoders = [lambda: values(data), lambda: values(data, tf.uint16)]
    if as_colors:
        return tf.switch_case(depth // 16, decoders)
    choice = tf.where(color_type == _PALETTE, 3, tf.where(depth < 8, 2, depth // 16))
    with _asserting((color_type == _PALETTE) | (color_type & _HAS_COLOR == 0), pillow_masks.RGB_ERROR):
        return tf.switch_case(tf.identity(choice), [*decoders, unscaled, lambda: values(_with_grey_palette(data))])


def _with_grey_palette(png: tf.Tensor) -> tf.Tensor:
    """The PNG with a palette that maps each index to that grey, since TensorFlow decodes colours and not indices.

    The palette replaces all chunks between the header and the pixels.
    """

    def is_before_pixels(start: tf.Tensor) -> tf.Tensor:
        return part(png, start + 4, 4) != b"IDAT"  # fails past the end, as a damaged file should

    def next_chunk(start: tf.Tensor) -> list[tf.Tensor]:
        return [start + 12 + tf.reduce_sum(first_bytes(part(png, start, 4), 4)[1:] * [2**16, 2**8, 1])]

    (start,) = tf.while_loop(is_before_pixels, next_chunk, [tf.constant(_HEADER_BYTES)])
    return tf.strings.join([part(png, 0, _HEADER_BYTES), _GREY_PALETTE, part(png, start)])


def _asserting(condition: tf.Tensor, message: tf.Tensor | str) -> AbstractContextManager[None]:
    return tf.control_dependencies([tf.debugging.Assert(condition, [message])])
