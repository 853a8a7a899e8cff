"""Decodes, in Python, the files that TensorFlow cannot: by Pillow, tifffile or NumPy, as their content calls for.

The `_or_error` functions return an error message last, which is empty on success. Raising would make TensorFlow
log a traceback for each bad file.
"""

from typing import Literal, NamedTuple

import numpy as np

from ginfeed.registry.codecs import flo_files, gaps, lost_pictures, npy_files, pillow_files, raw_pixels, tiff_files
from ginfeed.registry.core.errors import DataError

KEEP_BANDS = "decode.image.channels = 'keep'"


class Options(NamedTuple):
    """How to decode a file to its bands."""

    dct: Literal["accurate", "fast"] = "accurate"
    apply_exif: bool = True
    as_uint8: bool = False  # if so, the values are meaningless unless stored in 8 bits; if not, they are float32
    cuts_16_bits: bool = False  # whether 16-bit grey and RGB give their high byte
    with_transparency: bool = False  # whether a transparent colour becomes an alpha band
    allows_dim: bool = True  # if not, a file fails if it is cut and its high bytes are nearly black
    axes: npy_files.Axes = None


def read(data: bytes, options: Options) -> tuple[np.ndarray, bool]:
    """A file's values as [H, W, C] in their own dtype, and whether the file marks the last band as alpha."""
    cuts = options.cuts_16_bits
    if data.startswith(npy_files.START):
        return npy_files.read(data, options.axes), bool(npy_files.notes_in(data).get("has_alpha"))
    if data.startswith(flo_files.START):
        return flo_files.read(data), False
    if data.startswith(tiff_files.STARTS) and not tiff_files.suits_pillow(data, 16 if cuts else 8):
        values, has_alpha = tiff_files.read(data, options.axes, cuts_16_bits=cuts)
    else:
        with pillow_files.decoded(data, options.apply_exif) as image:
            if not cuts and pillow_files.loses_bits(image, data):
                raise DataError(f"Pillow reads only 8 bits of this {image.format} file. Save it as PNG, TIFF or .npy.")
            values = pillow_files.to_bands(image, cuts_16_bits=cuts, with_transparency=options.with_transparency)
        has_alpha = values.shape[2] in (2, 4)
    if cuts and not options.allows_dim and dim_peak(data, values, has_alpha) is not None:
        raise DataError(lost_pictures.DIM_ERROR)
    return values, has_alpha


def read_any(data: bytes, options: Options) -> tuple[np.ndarray, bool]:
    """`read`, for PNG too, inside a graph's callback, where TensorFlow's decoders cannot run."""
    if not data.startswith(b"\x89PNG"):
        return read(data, options)
    with pillow_files.decoded(data, options.apply_exif, "PNG") as image:
        if pillow_files.is_16_bit(data) and not image.mode.startswith("I"):
            raise DataError("Pillow reads only 8 bits of this 16-bit PNG. Save it as TIFF or .npy.")
        values = pillow_files.to_bands(image, cuts_16_bits=False, with_transparency=False)
    return values, values.shape[2] in (2, 4)


def size_of(data: bytes, apply_exif: bool, axes: npy_files.Axes) -> tuple[int, int]:
    """The height and width that a file of any format is decoded to."""
    if data.startswith(raw_pixels.START):
        height, width, _ = raw_pixels.read(data).shape
    elif is_array_file(data):
        height, width, _ = read(data, Options(axes=axes))[0].shape
    else:
        return pillow_files.size_of(data, apply_exif)
    return height, width


def is_array_file(data: bytes) -> bool:
    """Whether a file is one that Pillow does not read for us."""
    if data.startswith(tiff_files.STARTS):
        return not tiff_files.suits_pillow(data, 16)
    return data.startswith((npy_files.START, flo_files.START))


def dim_peak(data: bytes, values: np.ndarray, has_alpha: bool) -> int | None:
    """If these are the high bytes of a 16-bit file that uses at most 14 bits, the highest of them as it is stored.

    A few hot pixels do not count.
    """
    if values.dtype != np.uint8 or not is_16_bit(data):
        return None
    colors = values[..., : values.shape[2] - has_alpha]
    stored = 255 - colors if tiff_files.conventions(data).is_inverted else colors
    is_bright = stored >= lost_pictures.DIM
    return None if is_bright.sum() * lost_pictures.HOT >= stored.size else int(stored[~is_bright].max())


def is_16_bit(data: bytes) -> bool:
    """Whether an image file has more than 8 bits a sample, of which plain decoding keeps the high 8."""
    if data.startswith(tiff_files.STARTS) and not tiff_files.suits_pillow(data, 16):
        return tiff_files.bits_of(data) > 8
    return pillow_files.is_16_bit(data)


def rgb_or_error(data: bytes, apply_exif: bool, allows_dim: bool = False) -> tuple[np.ndarray, str]:
    """The first frame as uint8 RGB, unless that would lose its picture or a band, or needs a range of values."""
    options = Options(apply_exif=apply_exif, cuts_16_bits=True, with_transparency=True, allows_dim=allows_dim)
    try:
        values, has_alpha = read(data, options)
        count = values.shape[2] - (has_alpha or is_opaque(values))
        problems = [range_advice(values)] if values.dtype != np.uint8 else []
        problems += [bands_advice(count)] if count not in (1, 3) else []
        if problems:
            raise DataError(" Also, ".join(problems))
        if has_alpha and lost_pictures.is_lost_without_alpha(values, 255):
            raise DataError(lost_pictures.ALPHA_ERROR)
        return values[..., :3] if count == 3 else values[..., [0, 0, 0]], ""
    except DataError as error:
        return np.zeros([0, 0, 3], np.uint8), str(error)


def bands_or_error(data: bytes, options: Options) -> tuple[np.ndarray, bool, np.float32, bool, bool, str]:
    """The values in uint8 or float32, has_alpha, the value of white, is_inverted, has_missing, and the error."""
    dtype = np.uint8 if options.as_uint8 else np.float32
    try:
        stored, has_alpha = read(data, options)
        is_inverted, missing = tiff_files.conventions(data)
    except DataError as error:
        return np.zeros([0, 0, 1], dtype), False, np.float32(0), False, False, str(error)
    white = np.float32(pillow_files.white_of(stored.dtype))
    if options.as_uint8:  # `white` tells the caller that deeper values do not fit
        values = np.ascontiguousarray(stored) if stored.dtype == dtype else np.zeros([1, 1, 1], dtype)
        return values, has_alpha, white, False, False, ""
    with np.errstate(over="ignore"):  # float64's lowest value, a usual mark for no data, becomes -inf
        values = np.ascontiguousarray(stored, dtype)
        if missing is not None:
            is_missing = values == np.float32(missing)
            is_missing[..., values.shape[2] - has_alpha :] = False
            values = np.where(is_missing, np.float32("nan"), values)
    return values, has_alpha, white, is_inverted and stored.dtype != np.uint8, missing is not None, ""


def is_opaque(values: np.ndarray) -> bool:
    """Whether the last of two or four bands is white throughout, so that nothing is lost by taking it for alpha."""
    return values.shape[2] in (2, 4) and bool((values[..., -1] == pillow_files.white_of(values.dtype)).all())


def bands_advice(count: int | str) -> str:
    """The message for an image that is neither grey nor RGB. A graph passes '{}', and fills the count in later."""
    alpha = " If the last of 2 or 4 is alpha, bind decode.image.has_alpha = True instead."
    alpha = alpha if count in (2, 4, "{}") else ""
    return f"it has {count} bands, so it is neither grey nor RGB. Bind {KEEP_BANDS}.{alpha}"


def range_advice(*arrays: np.ndarray) -> str:
    """The message for values that are not uint8, with a range that holds all of these."""
    extremes = np.array([gaps.extremes(array) for array in arrays], float)
    low, high = extremes.min(), extremes.max()
    top = 1 if high <= 1 else max((1 << int(np.ceil(high)).bit_length()) - 1, 255)
    kind = "floating-point" if arrays[0].dtype.kind == "f" else arrays[0].dtype.name
    return (
        f"its values are {kind}, here from {low:g} to {high:g}, and only you know which are black and white. Bind "
        f"decode.image.value_range = ({int(min(np.floor(low), 0))}, {top}), or the range that your data can have."
    )
