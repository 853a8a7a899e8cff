"""Reads NumPy's .npy files as images, and never unpickles. Also the rules for which arrays are images."""

import io
import json
import math
import re
import struct
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO, Literal, NamedTuple

import numpy as np

from ginfeed.registry.codecs.pillow_files import MAX_PIXELS, TOO_LARGE
from ginfeed.registry.core.errors import DataError

START = b"\x93NUMPY"
MAX_BANDS = 1024
MAX_VALUES = 2**29  # 2 GiB as float32

Axes = Literal["hwc", "chw"] | None  # the order of an array's axes, or None if its shape has to tell
HEADER_END = ")}  # hwc\n"  # the note marks the files that ginfeed writes, whose bands come last

_OUR_END = b" # hwc\n"
_NOTES = re.compile(re.escape(START) + rb".*?\)\}  # (\{.*?\})" + re.escape(_OUR_END), re.S)
_MOST_NOTED = 256  # bytes
_MOST_BANDS_FIRST, _MOST_BANDS_LAST = 32, 16
_HEADER_READERS = {(1, 0): np.lib.format.read_array_header_1_0, (2, 0): np.lib.format.read_array_header_2_0}


class UnclearAxesError(DataError):
    """An array could have its bands first or last."""


class Header(NamedTuple):
    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype
    start: int  # of the values, in the file
    is_ours: bool

    def has_bands_first(self, axes: Axes) -> bool:
        return len(self.shape) == 3 and not self.is_ours and (axes or axes_of(self.shape)) == "chw"


def header_of(file: BinaryIO) -> Header:
    """It raises unless the file is whole, and holds real numbers."""
    try:
        file.seek(0)
        shape, is_fortran, dtype = _HEADER_READERS[np.lib.format.read_magic(file)](file)
    except Exception as error:  # NumPy's parser raises all kinds
        raise DataError(f"the .npy file is damaged, or holds no plain array: {error}") from None
    if dtype.kind not in "biuf":
        raise DataError(f"the .npy file holds {dtype}, and ginfeed reads only real numbers. Save an array of them.")
    if len(shape) < 2 or min(shape) < 1:
        raise _shape_error(shape)
    start = file.tell()
    if file.seek(0, io.SEEK_END) - start != math.prod(shape) * dtype.itemsize:
        raise DataError("the .npy file does not have the size that its header states, so it is damaged or truncated.")
    file.seek(start - len(_OUR_END))
    return Header(shape, is_fortran, dtype, start, is_ours=file.read(len(_OUR_END)) == _OUR_END)


def image_header_of(file: BinaryIO) -> Header:
    header = header_of(file)
    if len(header.shape) > 3:
        raise _shape_error(header.shape)
    return header


def _shape_error(shape: Sequence[int]) -> DataError:
    return DataError(f"the .npy file has the shape {shape}. Save one image a file, as [H, W] or [H, W, C].")


def read(data: bytes, axes: Axes = None) -> np.ndarray:
    """The file's array as [H, W, C], in its own dtype."""
    header = image_header_of(io.BytesIO(data))
    values = np.frombuffer(data, header.dtype, offset=header.start)
    array = np.atleast_3d(values.reshape(header.shape, order="F" if header.is_fortran else "C"))
    if header.has_bands_first(axes):
        array = array.transpose(1, 2, 0)
    check_size(*array.shape)
    return array


def encode(array: np.ndarray, notes: Mapping[str, object] | None = None) -> bytes:
    """A file of [H, W] or [H, W, C]. `notes` say what a TIFF's tags said of its values, in a comment in the header."""
    end = f")}}  # {json.dumps(notes)}{_OUR_END.decode()}" if notes else HEADER_END
    text = header_start(array.dtype) + "".join(f"{side}," for side in array.shape) + end
    return b"".join([prefix(len(text)), text.encode(), np.ascontiguousarray(array).data])


def notes_in(data: bytes) -> dict[str, Any]:
    """What `encode` was given."""
    found = _NOTES.match(data, 0, _MOST_NOTED)
    try:
        return json.loads(found[1]) if found else {}
    except ValueError:
        return {}


def prefix(header_length: int) -> bytes:
    return START + struct.pack("<BBH", 1, 0, header_length)


def header_start(dtype: np.dtype) -> str:
    """A header, up to the numbers of its shape."""
    return f"{{'descr': '{dtype.str}', 'fortran_order': False, 'shape': ("


def axes_of(shape: Sequence[int]) -> Axes:
    """The order of three axes. It raises `UnclearAxesError` unless their lengths make it plain."""
    if has_channels_first(shape):
        return "chw"
    if has_channels_last(shape):
        return "hwc"
    raise UnclearAxesError(
        f"its shape is {tuple(shape)}, which does not tell where its bands are. Bind decode.image.axes = 'chw' if "
        f"they are the first {shape[0]}, or decode.image.axes = 'hwc' if they are the last {shape[2]}."
    )


def has_channels_last(shape: Sequence[int]) -> bool:
    """Whether a shape that is not plainly [C, H, W] is plainly [H, W, C]."""
    first, middle, last = shape
    if last <= 4:
        return True
    if middle == last:  # a square of several bands, unless it is a small cube
        return first == last <= _MOST_BANDS_LAST
    return last <= _MOST_BANDS_LAST or first == middle or 2 * last <= min(first, middle)


def has_channels_first(shape: Sequence[int]) -> bool:
    """Whether a shape is plainly [C, H, W]: it starts with a few bands, and its other two axes are much longer."""
    first, middle, last = shape
    # In (16, 32, 200), the first two are nearer to each other than the last two, and so may be the image's sides.
    is_much_shorter = 2 * first <= min(middle, last) and middle**2 > first * last
    return last > 4 and first <= _MOST_BANDS_FIRST and (is_much_shorter or first < middle == last)


def check_size(height: int, width: int, bands: int) -> None:
    """Raises a `DataError` for an image past the limits. Call it before decompressing."""
    if height * width > MAX_PIXELS:
        raise DataError(TOO_LARGE)
    if bands > MAX_BANDS or height * width * bands > MAX_VALUES:
        raise DataError(
            f"the image is {height:,} by {width:,} with {bands:,} bands, and ginfeed reads at most {MAX_BANDS:,} bands "
            f"and {MAX_VALUES:,} values. Tile it, or save fewer bands."
        )
