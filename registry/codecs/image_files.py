"""Decodes image files to RGB, telling the format by content. JPEG and PNG stay in graph; Python takes the rest."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple, TypeAlias, TypeVar

import tensorflow as tf

from ginfeed.registry.codecs import exif, lost_pictures, pillow_calls, pillow_files, python_files, raw_pixels
from ginfeed.registry.codecs.byte_strings import after, contains, ends_with, first_bytes, length_of, part
from ginfeed.registry.codecs.pillow_files import MAX_PIXELS, TOO_LARGE
from ginfeed.registry.core import cluster, tracing
from ginfeed.registry.core.tensor_types import IntLike
from ginfeed.registry.kernels import native
from ginfeed.registry.kernels.resample import Patch

Dct = Literal["accurate", "fast"]
Window: TypeAlias = tuple[IntLike, IntLike, IntLike, IntLike]  # top, left, height, width
Result = TypeVar("Result")

_TRUNCATED = "the file is truncated."
DCT_METHODS = {"accurate": "INTEGER_ACCURATE", "fast": "INTEGER_FAST"}
JPEG_START, _JPEG_END = b"\xff\xd8\xff", b"\xff\xd9"
PNG_START, _PNG_END = b"\x89PNG\r\n\x1a\n", b"IEND\xaeB`\x82"
_JPEG_APP1, _JPEG_SCAN = b"\xff\xe1", b"\xff\xda"  # EXIF and XMP are both APP1 segments
_JPEG_SEGMENT_MARKERS = [bytes([0xFF, kind]) for kind in (*range(0xC0, 0xD0), *range(0xDB, 0xFF))]
_JPEG_XMP_START = b"http://ns.adobe.com/xap/1.0/\0"
_MAX_JPEG_SEGMENTS = 4096  # a byte between segments counts as one
# A chunk's type, or the end of a text chunk's type and its keyword. ImageMagick writes the last, in compressed hex.
_PNG_EXIF, _PNG_XMP, _PNG_EXIF_AS_TEXT = b"eXIf", b"XtXML:com.adobe.xmp\0", b"XtRaw profile type exif\0"
_SAFE_SIDE = math.isqrt(MAX_PIXELS)  # an image whose sides are below this cannot be too large
# The highest that each of a PNG's first 24 bytes can be, if both its sides are below `_SAFE_SIDE`.
_SAFE_PNG_HEADER = [255] * 16 + [0, 0, _SAFE_SIDE // 256 - 1, 255] * 2
_PLAIN_PNG = [8, 2]  # the highest depth and colour type of which RGB loses nothing
# libjpeg interpolates colour from neighbouring columns, and not at all in a strip under five wide.
_MARGIN = 4
_RGB = [None, None, 3]


class Opened(NamedTuple):
    """An image file whose size is known. Most JPEGs are not decoded yet, so that `read` can decode only a window."""

    jpeg: tf.Tensor  # the file, if it can be decoded window by window, else b""
    pixels: tf.Tensor  # uint8 [H, W, 3] if `jpeg` is empty, else an empty tensor
    size: tf.Tensor  # int32 [2]: height and width of the image as `read` gives it
    orientation: IntLike = 1  # what is still to be applied to `jpeg`. Only our own decoder takes turned windows


class Header(NamedTuple):
    """What a file's header says about how to decode it."""

    method: IntLike  # _BY_WINDOW, _WHOLE or BY_PYTHON
    size: tf.Tensor  # zeros unless it is a JPEG
    orientation: IntLike  # 1 if it is upright, ignored, or left to Pillow


_BY_WINDOW, _WHOLE, BY_PYTHON = range(3)


def open_image(data: tf.Tensor, *, dct: Dct, apply_exif: bool, allows_dim: bool = False) -> Opened:
    """Finds an encoded image's size, and decodes it unless it is a JPEG that can be decoded by windows.

    It fails, saying why, if the file is empty, truncated, too large or not an image, or if its picture would be lost.
    With `allows_dim`, a dim 16-bit image is taken to be a dark one.
    """
    # Every op here runs for every example, so the usual JPEG gets a fast path.
    opened, is_usual = _open_natively(data, apply_exif) if _is_native(dct) else _open_simple_jpeg(data, apply_exif)
    return tf.cond(is_usual, lambda: opened, lambda: not_inlined(_open_raw_or_other, dct, apply_exif, allows_dim)(data))


def read(opened: Opened, window: Window | None, *, dct: Dct) -> Patch:
    """Decodes a patch that holds the window, or the whole image for None."""

    def decode_window(top: IntLike, left: IntLike, height: IntLike, width: IntLike) -> Patch:
        first, end = tf.maximum(left - _MARGIN, 0), tf.minimum(left + width + _MARGIN, opened.size[1])
        wider = [top, first, height, end - first]
        return Patch(tf.io.decode_and_crop_jpeg(opened.jpeg, wider, 3, dct_method=DCT_METHODS[dct]), top, first)

    def as_stored() -> Patch:
        is_decoded = length_of(opened.jpeg) == 0  # comparing the strings would copy the file
        if window is None:
            return Patch(tf.cond(is_decoded, lambda: opened.pixels, lambda: _decode(opened.jpeg, dct)), 0, 0)
        return tf.cond(is_decoded, lambda: Patch(opened.pixels, 0, 0), lambda: decode_window(*window))

    def turned() -> Patch:
        return Patch(tf.ensure_shape(exif.upright(_decode(opened.jpeg, dct), opened.orientation), _RGB), 0, 0)

    if not _is_native(dct):
        return as_stored()
    pixels, is_decoded = _decode_natively(opened.jpeg, window, opened.orientation)
    patch = Patch(pixels, *(window or (0, 0))[:2])
    patch = tf.cond(is_decoded, lambda: patch, lambda: tf.cond(tf.greater(opened.orientation, 1), turned, as_stored))
    return patch if window else Patch(patch.pixels, 0, 0)


def _is_native(dct: Dct) -> bool:
    """Whether our own decoder goes first. TensorFlow's gives the same bytes, and takes any file that ours declines."""
    return dct == "accurate" and native.enabled()


def _open_natively(data: tf.Tensor, apply_exif: bool) -> tuple[Opened, tf.Tensor]:
    size, orientation, is_usual = native.ops().ginfeed_open_jpeg(data, apply_exif)
    for tensor, shape in ((size, [2]), (orientation, []), (is_usual, [])):
        tensor.set_shape(shape)
    return Opened(data, tf.zeros([0, 0, 3], tf.uint8), size, orientation), is_usual


def _decode_natively(data: tf.Tensor, window: Window | None, orientation: IntLike) -> tuple[tf.Tensor, tf.Tensor]:
    pixels, is_decoded = native.ops().ginfeed_decode_jpeg(data, list(window or ()), orientation)
    pixels.set_shape(_RGB)
    is_decoded.set_shape([])
    return pixels, is_decoded


def _open_simple_jpeg(data: tf.Tensor, apply_exif: bool) -> tuple[Opened, tf.Tensor]:
    """The file as one that can be decoded by windows, and whether it is plain to see that it is."""
    is_simple = _starts_and_ends_with(data, JPEG_START, _JPEG_END)
    if apply_exif:
        is_simple &= ~_may_have_exif(data)
    shape = tf.cond(is_simple, lambda: tf.io.extract_jpeg_shape(data), lambda: tf.constant([0, 0, 4]))
    return Opened(data, tf.zeros([0, 0, 3], tf.uint8), shape[:2]), tf.reduce_all(shape < (_SAFE_SIDE, _SAFE_SIDE, 4))


def is_plain(data: bytes) -> bool:
    """Whether a file's header shows that it is 8-bit grey or RGB."""
    if data.startswith(PNG_START):
        return all(value <= most for value, most in zip(data[24:26], _PLAIN_PNG, strict=False))
    return data.startswith((JPEG_START, raw_pixels.START))


def orientation(data: tf.Tensor) -> tf.Tensor:
    """The EXIF orientation, 1 to 8, that `open_image` applies to a file."""
    return not_inlined(_orientation)(data)


def _orientation(data: tf.Tensor) -> tf.Tensor:
    def starts_with(start: bytes) -> tf.Tensor:
        return part(data, 0, len(start)) == start

    cases = [
        (starts_with(JPEG_START), lambda: jpeg_header(data, True).orientation),
        (starts_with(PNG_START), lambda: png_header(data, True).orientation),
        (starts_with(raw_pixels.START) | (data == b""), lambda: 1),
    ]
    return tf.reshape(tf.case(cases, lambda: _orientation_by_pillow(data)), [])


def _orientation_by_pillow(data: tf.Tensor) -> tf.Tensor:
    return tf.reshape(pillow_calls.call(pillow_files.orientation, [data], [tf.int32])[0], [])


def _starts_and_ends_with(data: tf.Tensor, start: bytes, end: bytes) -> tf.Tensor:
    return part(data, 0, len(start)) + part(data, tf.maximum(length_of(data) - len(end), 0)) == start + end


def _may_have_exif(jpeg: tf.Tensor) -> tf.Tensor:
    """The search takes a twentieth of decoding's time, so it ends early if the tables follow JFIF's segment."""
    is_bare = tf.reduce_all(tf.gather(first_bytes(jpeg, 22), [3, 4, 5, 20, 21]) == list(b"\xe0\0\x10\xff\xdb"))
    return contains(part(jpeg, 0, tf.where(is_bare, 1024, -1)), _JPEG_APP1)


def not_inlined(function: Callable[..., Result], *options: object) -> Callable[[tf.Tensor], Result]:
    """A function of a file that is traced once. Inlined, its ops would slow even the examples that skip them."""
    return _traced(function, options, (bool(cluster.remote_jobs()), cluster.is_exporting(), native.enabled()))


@functools.cache
def _traced(function: Callable[..., Result], options: tuple[object, ...], _: object) -> Callable[[tf.Tensor], Result]:
    signature, attributes = [tf.TensorSpec([], tf.string)], {"_noinline": True}
    return tracing.traced(lambda x: function(x, *options), signature, experimental_attributes=attributes)


def _open_raw_or_other(data: tf.Tensor, dct: Dct, apply_exif: bool, allows_dim: bool) -> Opened:
    is_raw = part(data, 0, len(raw_pixels.START)) == raw_pixels.START
    return tf.cond(
        is_raw,
        lambda: from_pixels(raw_pixels.decode(data)),
        lambda: not_inlined(_open_png_or_other, dct, apply_exif, allows_dim)(data),
    )


def _open_png_or_other(data: tf.Tensor, dct: Dct, apply_exif: bool, allows_dim: bool) -> Opened:
    is_simple = _starts_and_ends_with(data, PNG_START, _PNG_END) & tf.reduce_all(
        first_bytes(data, 26) <= _SAFE_PNG_HEADER + _PLAIN_PNG
    )
    if apply_exif:
        is_simple &= ~tf.reduce_any([contains(data, name) for name in (_PNG_EXIF, _PNG_XMP, _PNG_EXIF_AS_TEXT)])
    return tf.cond(
        is_simple,
        lambda: from_pixels(_decode(data, dct)),
        lambda: not_inlined(_open_any, dct, apply_exif, allows_dim)(data),
    )


def _refusing_lost_png(data: tf.Tensor, pixels: tf.Tensor, allows_dim: bool) -> tf.Tensor:
    """A file's RGB, which fails if the file is a PNG whose picture it does not show."""
    may_have_alpha = (part(data, 0, len(PNG_START)) == PNG_START) & (first_bytes(data, 26)[25] > _PLAIN_PNG[1])
    is_kept = tf.cond(
        may_have_alpha, lambda: lost_pictures.keeps_picture(pixels, lambda: tf.io.decode_png(data, 4)), lambda: True
    )
    with asserting(is_kept, lost_pictures.ALPHA_ERROR):
        return tf.identity(pixels) if allows_dim else refusing_dim_png(data, pixels)


def refusing_dim_png(data: tf.Tensor, colors: tf.Tensor) -> tf.Tensor:
    """A file's high bytes, which fail if the file is a dim 16-bit PNG."""
    is_deep = (part(data, 0, len(PNG_START)) == PNG_START) & (first_bytes(data, 26)[24] == 16)
    looked_at = colors[: tf.shape(colors)[0] * tf.cast(is_deep, tf.int32)]  # a branch would take longer to trace
    bright = tf.math.count_nonzero(looked_at >= lost_pictures.DIM)
    with asserting(bright * lost_pictures.HOT >= tf.size(looked_at, tf.int64), lost_pictures.DIM_ERROR):
        return tf.identity(colors)


def _open_any(data: tf.Tensor, dct: Dct, apply_exif: bool, allows_dim: bool) -> Opened:
    """The slow path, which parses the header to choose how to decode the file."""

    def other_header() -> Header:
        is_png = part(data, 0, len(PNG_START)) == PNG_START
        return tf.cond(is_png, lambda: png_header(data, apply_exif), lambda: Header(BY_PYTHON, tf.constant([0, 0]), 1))

    is_jpeg = part(data, 0, len(JPEG_START)) == JPEG_START
    method, size, orientation = tf.cond(is_jpeg, lambda: jpeg_header(data, apply_exif), other_header)
    if apply_exif:
        needs_orienting = orientation > 1
        method = tf.maximum(method, tf.where(needs_orienting, _WHOLE, _BY_WINDOW))

    def whole() -> Opened:
        pixels = _refusing_lost_png(data, _decode(data, dct), allows_dim)
        if not apply_exif:
            return from_pixels(pixels)
        return from_pixels(tf.cond(needs_orienting, lambda: exif.upright(pixels, orientation), lambda: pixels))

    def by_python() -> Opened:
        decode = functools.partial(python_files.rgb_or_error, apply_exif=apply_exif, allows_dim=allows_dim)
        pixels, error = pillow_calls.call(decode, [data], [tf.uint8, tf.string])
        with asserting(tf.reshape(error == b"", []), error):
            return from_pixels(pixels)

    return tf.switch_case(method, [lambda: Opened(data, tf.zeros([0, 0, 3], tf.uint8), size), whole, by_python])


def jpeg_header(data: tf.Tensor, apply_exif: bool) -> Header:
    """Its `size` fails if the file is truncated or too large."""
    metadata_end, block, xmp, is_adobe = _scan_jpeg_metadata(data)
    ends_with_marker = part(data, -len(_JPEG_END)) == _JPEG_END
    # Decoding a window does not notice a cut below it. An end marker in the metadata is a thumbnail's.
    has_end = contains(part(data, tf.where(ends_with_marker, -len(_JPEG_END), metadata_end)), _JPEG_END)
    with asserting(has_end, _TRUNCATED):
        height, width, channels = tf.unstack(tf.io.extract_jpeg_shape(data))
    # TensorFlow and Pillow take opposite views of CMYK without Adobe's marker.
    method = tf.where((channels < 4) | is_adobe, tf.where(ends_with_marker, _BY_WINDOW, _WHOLE), BY_PYTHON)
    with asserting(height <= MAX_PIXELS // width, TOO_LARGE):
        return Header(method, tf.stack([height, width]), exif.orientation(block, xmp) if apply_exif else 1)


def _scan_jpeg_metadata(data: tf.Tensor) -> list[tf.Tensor]:
    """Walks the segments before the pixels. Gives their end, the EXIF block, the XMP, and whether one is Adobe's."""
    length = length_of(data)

    def is_before_pixels(start: tf.Tensor, *_: tf.Tensor) -> tf.Tensor:
        return tf.reduce_all(part(data, start, 2) != [_JPEG_SCAN, b""])

    def skip(start: tf.Tensor, block: tf.Tensor, xmp: tf.Tensor, is_adobe: tf.Tensor) -> list[tf.Tensor]:
        _, _, high, low = tf.unstack(first_bytes(part(data, start, 4), 4))
        marker = part(data, start, 2)
        # Fill bytes and stray bytes may lie between segments.
        size = tf.where(tf.reduce_any(marker == _JPEG_SEGMENT_MARKERS), 2 + high * 256 + low, 1)
        content = part(data, tf.minimum(start + 4, length), tf.maximum(size - 4, 0))

        def with_app1() -> list[tf.Tensor]:
            is_exif, is_xmp = (part(content, 0, len(name)) == name for name in (exif.START, _JPEG_XMP_START))
            more = part(content, tf.where(is_exif, len(exif.START), length_of(content)))
            return [block + more, tf.where(is_xmp, content, xmp)]

        metadata = tf.cond(marker == _JPEG_APP1, with_app1, lambda: [block, xmp])
        return [tf.minimum(start + size, length), *metadata, is_adobe | (part(content, 0, 5) == b"Adobe")]

    first = tf.where(part(data, 2, 4) == b"\xff\xe0\0\x10", tf.minimum(20, length), 2)
    return tf.while_loop(is_before_pixels, skip, [first, b"", b"", False], maximum_iterations=_MAX_JPEG_SEGMENTS)


def png_header(data: tf.Tensor, apply_exif: bool) -> Header:
    """Its `method` fails if the file is truncated or too large."""
    sides = tf.reshape(first_bytes(data, 24)[16:], [2, 4])
    pixels = tf.reduce_prod(tf.reduce_sum(tf.cast(sides, tf.float64) * [2**24, 2**16, 2**8, 1], axis=1))
    has_end = contains(part(data, tf.where(ends_with(data, _PNG_END), -len(_PNG_END), 0)), _PNG_END)
    with asserting(has_end & (pixels <= MAX_PIXELS), tf.where(has_end, TOO_LARGE, _TRUNCATED)):
        return Header(tf.identity(_WHOLE), tf.constant([0, 0]), _png_orientation(data) if apply_exif else 1)


def _png_orientation(data: tf.Tensor) -> tf.Tensor:
    block, xmp = after(data, _PNG_EXIF), after(data, _PNG_XMP)
    has_plain_xmp = contains(data, b"iT" + _PNG_XMP + b"\0")
    needs_pillow = ((block == b"") & contains(data, _PNG_EXIF_AS_TEXT)) | ((xmp != b"") & ~has_plain_xmp)

    return tf.cond(needs_pillow, lambda: _orientation_by_pillow(data), lambda: exif.orientation(block, xmp))


def _decode(data: tf.Tensor, dct: Dct) -> tf.Tensor:
    """Decodes JPEG or PNG: despite its name, the op detects the format."""
    return tf.io.decode_jpeg(data, channels=3, dct_method=DCT_METHODS[dct])


def from_pixels(pixels: tf.Tensor) -> Opened:
    """Wraps uint8 RGB that is decoded already."""
    pixels = tf.ensure_shape(pixels, _RGB)
    return Opened(tf.constant(b""), pixels, tf.shape(pixels)[:2])


@contextlib.contextmanager
def asserting(condition: tf.Tensor, error: tf.Tensor | str) -> Iterator[None]:
    with tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=[error])]):
        yield
