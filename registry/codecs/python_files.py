"""Decodes, in Python, the files that TensorFlow cannot: by Pillow, tifffile or NumPy, as their content calls for.

The `_or_error` functions end with an error message, which is empty on success. Raising instead would make TensorFlow
log a traceback for each bad file.
"""

import numpy as np

from ginfeed.registry.codecs import npy_files, pillow_files, tiff_files
from ginfeed.registry.core.errors import DataError

KEEP_BANDS = "decode.image.channels = 'keep'"


def read(data: bytes, apply_exif: bool, *, cuts_16_bits: bool, with_transparency: bool) -> tuple[np.ndarray, bool]:
    """A file's values as [H, W, C] in their own dtype, and whether the file marks the last band as alpha.

    With `cuts_16_bits`, the formats that Pillow reads give their high byte. `with_transparency` makes an alpha band of
    a transparent colour.
    """
    if not _suits_pillow(data, 16 if cuts_16_bits else 8):
        return (npy_files.read(data), False) if data.startswith(npy_files.START) else tiff_files.read(data)
    with pillow_files.decoded(data, apply_exif) as image:
        if not cuts_16_bits and pillow_files.loses_bits(image, data):
            raise DataError(f"Pillow reads only 8 bits of this {image.format} file. Save it as PNG, TIFF or .npy.")
        values = pillow_files.to_bands(image, cuts_16_bits=cuts_16_bits, with_transparency=with_transparency)
    return values, values.shape[2] in (2, 4)


def rgb_or_error(data: bytes, apply_exif: bool) -> tuple[np.ndarray, str]:
    """The first frame as uint8 RGB, unless that would lose a band that is not alpha, or needs a range of values."""
    try:
        if _suits_pillow(data, 16):
            with pillow_files.decoded(data, apply_exif) as image:
                return pillow_files.to_rgb(image), ""
        values, has_alpha = read(data, apply_exif, cuts_16_bits=True, with_transparency=False)
        count = values.shape[2] - (has_alpha or is_opaque(values))
        problems = [range_advice(values)] * (values.dtype != np.uint8) + [bands_advice(count)] * (count not in (1, 3))
        if problems:
            raise DataError(" Also, ".join(problems))
        return np.repeat(values[..., :count], 3 // count, axis=2), ""
    except DataError as error:
        return np.zeros([0, 0, 3], np.uint8), str(error)


def bands_or_error(
    data: bytes, apply_exif: bool, *, as_uint8: bool, cuts_16_bits: bool, with_transparency: bool
) -> tuple[np.ndarray, bool, np.float32, str]:
    """The parts of `band_files.Bands`, with values in uint8 or float32."""
    dtype = np.uint8 if as_uint8 else np.float32
    try:
        values, has_alpha = read(data, apply_exif, cuts_16_bits=cuts_16_bits, with_transparency=with_transparency)
    except DataError as error:
        return np.zeros([0, 0, 1], dtype), False, np.float32(0), str(error)
    white = np.float32(pillow_files.white_of(values.dtype))
    # `white` tells the caller that deeper values do not fit.
    values = np.zeros([1, 1, 1], dtype) if as_uint8 and values.dtype != dtype else values
    with np.errstate(over="ignore"):  # float64's lowest value, a usual mark for no data, becomes -inf
        return np.ascontiguousarray(values, dtype), has_alpha, white, ""


def is_opaque(values: np.ndarray) -> bool:
    """Whether the last of two or four bands is white throughout, so that nothing is lost by taking it for alpha."""
    return values.shape[2] in (2, 4) and bool((values[..., -1] == pillow_files.white_of(values.dtype)).all())


def bands_advice(count: int | str) -> str:
    """The message for an image that is neither grey nor RGB."""
    alpha = " If the last of 2 or 4 is alpha, bind decode.image.has_alpha = True instead."
    return f"it has {count} bands, so it is neither grey nor RGB. Bind {KEEP_BANDS}.{alpha * (count in (2, 4, '{}'))}"


def range_advice(*arrays: np.ndarray) -> str:
    """The message for values that are not uint8, with a range that holds all of these."""
    finite = [values for values in (array[np.isfinite(array)] for array in arrays) if values.size] or [np.zeros(1)]
    low, high = min(float(values.min()) for values in finite), max(float(values.max()) for values in finite)
    top = 1 if high <= 1 else max(2 ** int(np.ceil(high)).bit_length() - 1, 255)
    kind = "floating-point" if arrays[0].dtype.kind == "f" else arrays[0].dtype.name
    return (
        f"its values are {kind}, here from {low:g} to {high:g}, and only you know which are black and white. Bind "
        f"decode.image.value_range = ({int(min(np.floor(low), 0))}, {top}), or the range that your data can have."
    )


def _suits_pillow(data: bytes, max_bits: int) -> bool:
    if data.startswith(tiff_files.STARTS):
        return tiff_files.suits_pillow(data, max_bits)
    return not data.startswith(npy_files.START)
