"""`CACHE = 'disk'`: the files that hold decoded pixels, and how the stream reads them.

An entry is named by a hash of the encoded file and of how it is decoded, so it cannot be stale. It holds `_START`,
whose last byte is the version, height and width as int32, a header hash, uint8 RGB row by row, and an int64 checksum
for each row. The header hash covers the name too. Each checksum includes it and the row's number, so nothing passes in
another place than its own. The stream only reads, and decodes the source wherever a check fails.
"""

import functools
import hashlib
import importlib.metadata
import os
import platform
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import PIL
import tensorflow as tf

from ginfeed.registry.codecs import file_parts, image_files, jpeg_scans
from ginfeed.registry.codecs.byte_strings import length_of, part
from ginfeed.registry.codecs.image_files import Dct, Opened
from ginfeed.registry.core import tracing
from ginfeed.registry.geometry.lazy_image import LazyImage
from ginfeed.registry.geometry.transforms import Crop
from ginfeed.registry.kernels.resample import Patch
from ginfeed.registry.sources import cache

FORMAT = 1
FOLDER = f"pixels-{FORMAT}"

_START = b"\x89GINPIX" + bytes([FORMAT])
_HASHED_BYTES, _HEADER_BYTES = 16, 24
_MIDDLE_BYTES = 1024
# What a header hash says of the source. A JPEG that decodes window by window is read so, since its source can stand
# in for any damaged window. Others are read whole on opening, the only place where the stream can call Pillow.
_BY_WINDOW, _WHOLE = b"W", b"A"

_Result = TypeVar("_Result")


class _Entry(NamedTuple):
    file: tf.Tensor  # for `file_parts`
    header_hash: tf.Tensor


class DiskCache:
    """The entries for one way of decoding. It holds no state but the folder's path."""

    def __init__(self, dct: Dct, apply_exif: bool) -> None:
        self._dct, self._apply_exif = dct, apply_exif
        self.folder = os.path.join(cache.root(), FOLDER)
        versions = importlib.metadata.version("ginfeed"), tf.__version__, PIL.__version__, platform.machine()
        self.decoding = hashlib.sha256(repr((dct, apply_exif, *versions)).encode()).hexdigest()[:12]

    def name_of(self, data: tf.Tensor) -> tf.Tensor:
        """An entry's path within the folder. One hash could collide, so the length and the middle join it."""
        length = length_of(data)
        whole, middle = _hash(data), _hash(part(data, length // 2, _MIDDLE_BYTES))
        digits = tf.unstack(tf.as_string(tf.stack([whole % 256, whole, middle + tf.cast(length, tf.int64)])))
        return tf.strings.join([digits[0], f"/{self.decoding}-", digits[1], "-", digits[2]])

    def open(self, data: tf.Tensor, open_bytes: Callable[[tf.Tensor], LazyImage]) -> LazyImage:
        """The same image as `open_bytes`, which is `decode.image`'s, gives for these bytes."""
        name, file, header = self._find(data)
        header_hash, has_windows = _check_header(name, header, _BY_WINDOW)
        opened, file = tf.cond(  # an empty `file` tells `_read` that `opened` needs no entry
            has_windows,
            lambda: (Opened(data, tf.zeros([0, 0, 3], tf.uint8), _size_in(header)), file),
            lambda: (self._whole_opener(open_bytes)(data, name, file, header), tf.constant(b"")),
        )
        return LazyImage(self._read, (opened, _Entry(file, header_hash)), (tuple(tf.unstack(opened.size)),))

    def holds(self, data: tf.Tensor) -> tf.Tensor:
        """Whether the entry for these bytes is there, and all of it is intact."""
        found = self._find(data)
        return _read_whole(*found, _BY_WINDOW)[1] | _read_whole(*found, _WHOLE)[1]

    def parts_of_entry(self, data: bytes) -> list[bytes | memoryview] | None:
        """What to write for a file, or None if it has to be decoded each time. Fails if it is a bad record."""
        name, is_by_window, pixels, hashes = self._decode(tf.constant(data))
        if is_by_window and jpeg_scans.lacks_scans(data):
            return None
        header = _START + struct.pack("<ii", *pixels.shape[:2])
        header_hash = _hash(name.numpy() + header + (_BY_WINDOW if is_by_window else _WHOLE))
        checksums = _salted(hashes, header_hash).numpy().tobytes()
        return [header + struct.pack("<q", int(header_hash)), memoryview(pixels).cast("B"), checksums]

    def _find(self, data: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        name = self.name_of(data)
        file = file_parts.open_file(os.fsencode(self.folder + "/") + name)
        return name, file, file_parts.read_ranges(file, tf.constant([[0, _HEADER_BYTES]], tf.int64))

    def _read(self, origin: tuple[Opened, _Entry], window: Crop | None) -> Patch:
        opened, entry = origin
        patch, is_intact = _read_rows(entry, opened.size, window)
        sides = [] if window is None else [tf.stack(window)]
        return tf.cond(is_intact, lambda: patch, lambda: _reader(self._dct, bool(sides))(opened, *sides))

    def _whole_opener(self, open_bytes: Callable[[tf.Tensor], LazyImage]) -> Callable[..., Opened]:
        def opened(data: tf.Tensor, name: tf.Tensor, file: tf.Tensor, header: tf.Tensor) -> Opened:
            pixels, is_intact = _read_whole(name, file, header, _WHOLE)
            return tf.cond(
                is_intact,
                lambda: Opened(tf.constant(b""), pixels, tf.shape(pixels)[:2]),
                lambda: open_bytes(data).origin,
            )

        return _not_inlined(opened, [tf.TensorSpec([], tf.string)] * 4)

    @functools.cached_property
    def _decode(self) -> Callable[[tf.Tensor], tuple[tf.Tensor, ...]]:
        def decode(data: tf.Tensor) -> tuple[tf.Tensor, ...]:
            opened = image_files.open_image(data, dct=self._dct, apply_exif=self._apply_exif)
            pixels = image_files.read(opened, None, dct=self._dct).pixels
            is_by_window = (opened.jpeg != b"") & (opened.orientation == 1)
            return self.name_of(data), is_by_window, pixels, _row_hashes(pixels)

        return tracing.traced(decode, [tf.TensorSpec([], tf.string)])


class CachedImage(NamedTuple):
    """What `decode.image` gets in place of a file's bytes."""

    data: tf.Tensor
    cache: DiskCache

    def open(self, open_bytes: Callable[[tf.Tensor], LazyImage]) -> LazyImage:
        return self.cache.open(self.data, open_bytes)


def _not_inlined(function: Callable[..., _Result], signature: Sequence[object]) -> Callable[..., _Result]:
    """For what a JPEG's hit does not run. If it were inlined, each would pay for skipping its ops."""
    return tracing.traced(function, signature, experimental_attributes={"_noinline": True})


@functools.cache
def _reader(dct: Dct, has_window: bool) -> Callable[..., Patch]:
    def read(opened: Opened, *window: tf.Tensor) -> Patch:
        return image_files.read(opened, Crop(*tf.unstack(window[0])) if window else None, dct=dct)

    opened = Opened(
        jpeg=tf.TensorSpec([], tf.string),
        pixels=tf.TensorSpec([None, None, 3], tf.uint8),
        size=tf.TensorSpec([2], tf.int32),
        orientation=tf.TensorSpec([], tf.int32),
    )
    return _not_inlined(read, [opened, *([tf.TensorSpec([4], tf.int32)] if has_window else [])])


def _hash(data: tf.Tensor | bytes) -> tf.Tensor:
    """62 bits of FarmHash's fingerprint, which leaves room to add a row's number."""
    return tf.raw_ops.StringToHashBucketFast(input=data, num_buckets=2**62)


def _row_hashes(pixels: tf.Tensor) -> tf.Tensor:
    return tf.bitcast(tf.fingerprint(pixels), tf.int64)


def _salted(values: tf.Tensor, first: tf.Tensor) -> tf.Tensor:
    """Turns rows' hashes into their checksums, and back. `first` is the header hash plus the first row's number."""
    zero, one = tf.constant(0, tf.int64), tf.constant(1, tf.int64)
    return tf.bitwise.bitwise_xor(
        values, first + tf.raw_ops.Range(start=zero, limit=tf.size(values, tf.int64), delta=one)
    )


def _check_header(name: tf.Tensor, header: tf.Tensor, way: bytes) -> tuple[tf.Tensor, tf.Tensor]:
    header_hash = _hash(tf.strings.join([name, part(header, 0, _HASHED_BYTES), way]))
    words = tf.raw_ops.DecodePaddedRaw(input_bytes=header, fixed_length=_HEADER_BYTES, out_type=tf.int64)
    return header_hash, header_hash == words[2]


def _size_in(header: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.DecodePaddedRaw(input_bytes=header, fixed_length=_HASHED_BYTES, out_type=tf.int32)[2:4]


def _read_whole(name: tf.Tensor, file: tf.Tensor, header: tf.Tensor, way: bytes) -> tuple[tf.Tensor, tf.Tensor]:
    header_hash, is_valid = _check_header(name, header, way)
    patch, is_intact = _read_rows(_Entry(file, header_hash), tf.where(is_valid, _size_in(header), 0), None)
    return patch.pixels, is_valid & is_intact


def _read_rows(entry: _Entry, size: tf.Tensor, window: Crop | None) -> tuple[Patch, tf.Tensor]:
    """The window's rows, and whether they were read and their checksums hold."""
    height, width = tf.unstack(size, 2)
    top, count = (0, height) if window is None else (window.top, window.height)
    pixels = file_parts.read_rows(entry.file, _HEADER_BYTES, [height, width, 3], top, count, tf.uint8)
    checksums = file_parts.read_rows(entry.file, pixels.end, [height], top, count, tf.int64)
    stated = _salted(checksums.values, entry.header_hash + tf.cast(top, tf.int64))
    # After a read that failed their shapes differ, which a comparison of the tensors would take for an error.
    holds = tf.io.serialize_tensor(_row_hashes(pixels.values)) == tf.io.serialize_tensor(stated)
    return Patch(pixels.values, top, 0), pixels.is_read & holds
