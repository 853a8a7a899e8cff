"""What `decode.image` learns at load from a few examples: the number of bands, and what decoding would lose."""

import collections
import contextlib
from typing import NamedTuple

import numpy as np

from ginfeed.registry.codecs import band_files, image_files, pillow_files, python_files, raw_pixels, tiff_files
from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import ConfigError, DataError
from ginfeed.registry.decoders.conversion import Conversion
from ginfeed.registry.steps.samples import Samples

SAMPLED = 8


class Form(NamedTuple):
    """The static part of a field's files, as most of the samples have it."""

    bands: int  # without alpha, if that is taken out
    is_uint8: bool


def form_of(samples: Samples, field: str, conversion: Conversion, *, needs_range: bool) -> Form:
    """The form of a field's files. With `needs_range`, it is a `ConfigError` if most are not uint8."""
    options = band_files.Options(with_transparency=conversion.background is not None)
    counts, deep, errors = list[int](), list[np.ndarray](), list[str]()
    for where, file in samples.of(field, SAMPLED).items():
        try:
            values, is_marked = band_files.read(bytes(file), options)
        except DataError as error:
            errors.append(f" The first is {where}: {error}")
            continue
        counts.append(int(conversion.count_colors(values.shape[2], is_marked)))
        deep += [_extremes(values)] if values.dtype != np.uint8 else []
    if not counts:
        cause = "".join(errors[:1])
        raise DataError(f"None of the files tried for '{field}' can be read, so its bands are unknown.{cause}")
    if needs_range and 2 * len(deep) > len(counts):
        raise range_error(field, deep)
    return Form(bands=collections.Counter(counts).most_common(1)[0][0], is_uint8=not deep)


def range_error(field: str, arrays: list[np.ndarray]) -> ConfigError:
    return ConfigError(f"it cannot scale '{field}': {python_files.range_advice(*arrays)}")


def report_losses(samples: Samples, field: str, conversion: Conversion) -> None:
    """Tells the user what becomes of the first example, if it is not plain. Other files are likely to be alike."""
    for where, stored in samples.of(field, 1).items():
        with contextlib.suppress(DataError):
            if not isinstance(stored, bytes):
                _report_values(where, np.atleast_3d(stored), conversion)
            elif not stored.startswith((image_files.JPEG_START, raw_pixels.START)):
                _report_file(where, stored, conversion)


def _report_file(where: str, file: bytes, conversion: Conversion) -> None:
    cuts_16_bits, is_tiff = conversion.file_options("accurate", False).cuts_16_bits, file.startswith(tiff_files.STARTS)
    if cuts_16_bits and pillow_files.is_16_bit(file):
        remedy = "To keep all, bind decode.image.value_range = (0, 65535), or the range that your data can have."
        notices.warn("cut_to_8_bits", where, "it has 16 bits a sample, of which the high 8 are read.", remedy)
    values, is_marked = band_files.read(file, band_files.Options(apply_exif=False, cuts_16_bits=cuts_16_bits))
    _report_values(where, values, conversion)
    is_unasked = conversion.channels != "keep" and conversion.background is None and not conversion.has_alpha
    if is_marked and is_unasked and not python_files.is_opaque(values):
        text = "its last band is marked as alpha, and is dropped."
        remedy = f"To keep it, bind {python_files.KEEP_BANDS}. If it is alpha, bind decode.image.background = 255"
        if is_tiff:  # GDAL and tifffile mark any fourth band so, unless they are told not to
            notices.warn("dropped_band", where, text, f"{remedy}, or decode.image.has_alpha = True to drop it.")
        else:
            notices.unused(where, text, f"{remedy} to lay the image on white.")
    if is_tiff and values.shape[2] <= 4:
        with pillow_files.opened(file) as image:
            if len(image.getbands()) == values.shape[2] and tiff_files.has_more_pages(image):
                notices.warn("dropped_pages", where, "only the first of its pages is read.", "Save one page a file.")


def _report_values(where: str, values: np.ndarray, conversion: Conversion) -> None:
    if conversion.value_range is None:
        return
    (low, high), (lowest, highest) = conversion.value_range, _extremes(values)
    if not np.isfinite(values).all():
        remedy = "Replace them in the data, as with np.nan_to_num."
        notices.warn("not_finite", where, "it holds NaN or infinity, which will reach the batches.", remedy)
    if lowest < low or highest > high:
        notices.understood(
            where,
            f"its values, from {lowest:g} to {highest:g}, pass decode.image.value_range, and so will pass 0..255. "
            "@augment.clip() would clip them.",
        )


def _extremes(values: np.ndarray) -> np.ndarray:
    """The lowest and the highest finite value."""
    finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    return np.array([finite.min(), finite.max()] if finite.size else [0, 0], values.dtype)
