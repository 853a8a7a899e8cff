"""Reads NumPy's .npy files as images, and never unpickles. Also the rules for which arrays are images."""

import io
import math
from collections.abc import Sequence

import numpy as np

from ginfeed.registry.codecs.pillow_files import MAX_PIXELS, TOO_LARGE
from ginfeed.registry.core.errors import DataError

START = b"\x93NUMPY"
MAX_BANDS = 1024
MAX_VALUES = 2**29  # 2 GiB as float32

_MOST_BANDS_FIRST = 32
_HEADER_READERS = {(1, 0): np.lib.format.read_array_header_1_0, (2, 0): np.lib.format.read_array_header_2_0}


def read(data: bytes) -> np.ndarray:
    """The file's array as [H, W, C], in its own dtype."""
    try:
        file = io.BytesIO(data)
        shape, is_fortran, dtype = _HEADER_READERS[np.lib.format.read_magic(file)](file)
    except Exception as error:  # NumPy's parser raises all kinds
        raise DataError(f"the .npy file is damaged, or holds no plain array: {error}") from None
    if dtype.kind not in "biuf":
        raise DataError(f"the .npy file holds {dtype}, and ginfeed reads only real numbers. Save an array of them.")
    if len(shape) not in (2, 3) or min(shape) < 1:
        raise DataError(f"the .npy file has the shape {shape}. Save one image a file, as [H, W] or [H, W, C].")
    if len(data) - file.tell() != math.prod(shape) * dtype.itemsize:
        raise DataError("the .npy file does not have the size that its header states, so it is damaged or truncated.")
    values = np.frombuffer(data, dtype, offset=file.tell())
    array = np.atleast_3d(values.reshape(shape, order="F" if is_fortran else "C"))
    array = array.transpose(1, 2, 0) if has_channels_first(array.shape) else array
    check_size(*array.shape)
    return array


def encode(array: np.ndarray) -> bytes:
    np.save(file := io.BytesIO(), array, allow_pickle=False)
    return file.getvalue()


def has_channels_first(shape: Sequence[int]) -> bool:
    """Whether a shape is plainly [C, H, W]: it starts with a few bands, and its other two axes are much longer."""
    first, middle, last = shape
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
