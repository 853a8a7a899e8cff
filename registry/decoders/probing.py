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


def check_first(samples: Samples, field: str, conversion: Conversion) -> None:
    """Tells the user what the first example loses. If it and most others cannot be converted, it is a `ConfigError`."""
    for where, stored in samples.of(field, 1).items():
        if not isinstance(stored, bytes):
            _report_values(where, np.atleast_3d(stored), conversion)
        elif stored.startswith((image_files.JPEG_START, raw_pixels.START)) or not (read := _read(stored, conversion)):
            continue
        elif not _problem([read], conversion):
            _report_values(where, read[0], conversion)
            _report_file(where, stored, *read, conversion)
        else:
            files = [_read(bytes(file), conversion) for file in samples.of(field, SAMPLED).values()]
            if 2 * len(unfit := [x for x in files if x and _problem([x], conversion)]) > len(files):
                raise ConfigError(f"it cannot convert {where}: {_problem(unfit, conversion)}")


def _read(file: bytes, conversion: Conversion) -> tuple[np.ndarray, bool] | None:
    """None is a bad record, which is reported when its turn comes."""
    with contextlib.suppress(DataError):
        return band_files.read(file, conversion.file_options("accurate", apply_exif=False))
    return None


def _problem(files: list[tuple[np.ndarray, bool]], conversion: Conversion) -> str:
    """Why the first of these cannot be converted, or ''. The advice covers the values of all."""
    (values, is_marked), problems = files[0], []
    if values.dtype != np.uint8 and conversion.value_range is None:
        problems.append(python_files.range_advice(*(_extremes(each) for each, _ in files)))
    colors = conversion.count_colors(values.shape[2], is_marked or python_files.is_opaque(values))
    if colors not in (1, 3) and conversion.channels != "keep":
        problems.append(python_files.bands_advice(colors))
    return " Also, ".join(problems)


def _report_file(where: str, file: bytes, values: np.ndarray, is_marked: bool, conversion: Conversion) -> None:
    if values.dtype == np.uint8 and pillow_files.is_16_bit(file):
        remedy = "To keep all, bind decode.image.value_range = (0, 65535), or the range that your data can have."
        notices.warn("cut_to_8_bits", where, "it has over 8 bits a sample, of which the high 8 are read.", remedy)
    is_tiff = file.startswith(tiff_files.STARTS)
    is_unasked = conversion.channels != "keep" and conversion.background is None and not conversion.has_alpha
    if is_marked and is_unasked and not python_files.is_opaque(values):
        text = "its last band is marked as alpha, and is dropped."
        remedy = f"To keep it, bind {python_files.KEEP_BANDS}. If it is alpha, bind decode.image.background = 255"
        if is_tiff:  # GDAL and tifffile mark any fourth band so, unless they are told not to
            notices.warn("dropped_band", where, text, f"{remedy}, or decode.image.has_alpha = True to drop it.")
        else:
            notices.unused(where, text, f"{remedy} to lay the image on white.")
    if is_tiff and tiff_files.suits_pillow(file, 16):
        with contextlib.suppress(DataError), pillow_files.opened(file) as image:
            if tiff_files.has_more_pages(image):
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
