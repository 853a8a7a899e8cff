"""What `decode.image` learns from a sample before the first batch: the files' form, and whether they can be read."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ginfeed.registry.codecs import (
    band_files,
    gaps,
    image_files,
    lost_pictures,
    npy_files,
    pillow_files,
    python_files,
    tiff_files,
)
from ginfeed.registry.core import faults, notices
from ginfeed.registry.core.errors import DataError, UnfitDataError
from ginfeed.registry.core.tensor_types import BoolLike
from ginfeed.registry.decoders.conversion import Conversion
from ginfeed.registry.steps.context import Context
from ginfeed.registry.steps.samples import Samples

_MOST_VALUES = 2**25  # that are decoded of a sample, once two of its files have been
_SHOWN_BY_MOST = 0.5  # `lost_pictures.shown_share`, for the greater part of a sample; one file needs less
_FEW_LEVELS = 32  # of 256, over a whole sample


class Form(NamedTuple):
    """The static part of a field's files, as most of the samples have it."""

    bands: int  # without alpha, if that is taken out
    is_uint8: bool
    missing: float | None  # the value for no data that they state


class _Decoded(NamedTuple):
    where: str
    values: np.ndarray  # [H, W, C]
    has_alpha: bool = False
    file: bytes = b""

    def extremes(self) -> np.ndarray:
        return gaps.extremes(self.values, tiff_files.conventions(self.file).missing)


def form_of(samples: Samples, field: str, conversion: Conversion, *, needs_range: bool) -> Form:
    """The form of a field's files. With `needs_range`, it is an `UnfitDataError` if most are not uint8."""
    options = band_files.Options(with_transparency=conversion.background is not None, axes=conversion.axes)
    counts, deep, marks, errors = list[int](), list[np.ndarray](), list[float](), list[DataError]()
    for where, file in samples.of(field):
        try:
            values, is_marked = band_files.read(bytes(file), options)
        except DataError as error:
            errors.append(type(error)(f"{where}: {faults.cause_of(error)}"))
            continue
        counts.append(int(conversion.count_colors(values.shape[2], is_marked)))
        missing = tiff_files.conventions(bytes(file)).missing
        if values.dtype != np.uint8:
            deep.append(gaps.extremes(values, missing))
        if missing is not None:
            marks.append(missing)
    _refuse_unclear_axes(errors, len(counts))
    if not counts:
        cause = f" The first is {errors[0]}" if errors else ""
        raise DataError(f"None of the files tried for '{field}' can be read, so its bands are unknown.{cause}")
    if needs_range and 2 * len(deep) > len(counts):
        raise range_error(field, deep)
    with np.errstate(over="ignore"):
        mark = float(np.float32(marks[0])) if marks else None
    return Form(bands=collections.Counter(counts).most_common(1)[0][0], is_uint8=not (deep or marks), missing=mark)


def range_error(field: str, arrays: list[np.ndarray]) -> UnfitDataError:
    return UnfitDataError(f"it cannot scale '{field}': {python_files.range_advice(*arrays)}")


def check_images(samples: Samples, field: str, conversion: Conversion, has_missing_value: bool) -> bool:
    """Raises an `UnfitDataError` if most sampled images of a source would be misread.

    Gives whether one is 16-bit and uses all its bits. A dim one among such images is just dark.
    """
    options = conversion.file_options("accurate", apply_exif=False)._replace(with_transparency=True)
    has_full_range = False
    for part in samples.parts:
        images, count = _decoded(part, field, options)
        unscaled = [x.extremes() for x in images if x.values.dtype != np.uint8 and conversion.value_range is None]
        problems = [(x.where, _problem(x, field, conversion, has_missing_value, unscaled)) for x in images]
        unfit = [f"{where}: {problem}" for where, problem in problems if problem]
        if 2 * len(unfit) > count:
            raise UnfitDataError(f"it cannot convert {unfit[0]}")
        if options.cuts_16_bits:
            has_full_range |= _check_depth([x for x in images if python_files.is_16_bit(x.file)], count)
        if images and conversion.value_range:
            _tell_of_overshoot(images[0], conversion.value_range)
    return has_full_range


def check_dense(samples: Samples, field: str, conversion: Conversion) -> None:
    """Raises an `UnfitDataError` if most sampled values of a field with no missing value have gaps."""
    for part in samples.parts:
        fields, count = _decoded(part, field, band_files.Options(axes=conversion.axes))
        problems = [(each.where, problem) for each in fields if (problem := _gap_problem(each, field, None))]
        if 2 * len(problems) > count:
            raise UnfitDataError(f"it cannot read {problems[0][0]}: {problems[0][1]}", "not_finite")


def check_turned(samples: Samples, fields: Sequence[str], conversion: Conversion) -> None:
    """Raises an `UnfitDataError` if the size of a mask or dense field shows that it is for the image as stored."""
    for part in samples.parts:
        for where, example in part.examples():
            image = example.get("image")
            if not isinstance(image, bytes) or pillow_files.orientation(image) < 5:
                continue
            size = size_of(image, True, conversion)
            for field in (field for field in fields if field in example):
                if size and size[0] != size[1] and size_of(example[field], True, conversion) == size[::-1]:
                    raise UnfitDataError(
                        f"{where}: EXIF turns its image, and its {field} is not turned. If the annotations are for "
                        "the images as they are stored, bind decode.image.exif = 'ignore'."
                    )


def all_sizes(samples: Samples, field: str, apply_exif: bool, conversion: Conversion) -> np.ndarray:
    """[N, 2]: the distinct heights and widths of all of a split's images, which are read and not decoded."""
    sizes = {size_of(stored, apply_exif, conversion) for stored in samples.all_of(field)}
    return np.array(sorted(filter(None, sizes)), int).reshape(-1, 2)


def size_of(stored: bytes | np.ndarray, apply_exif: bool, conversion: Conversion) -> tuple[int, int] | None:
    """None is a bad record."""
    if not isinstance(stored, bytes):
        return stored.shape[0], stored.shape[1]
    with faults.skipping_bad_record():
        return python_files.size_of(stored, apply_exif, conversion.axes)
    return None


def _decoded(samples: Samples, field: str, options: band_files.Options) -> tuple[list[_Decoded], int]:
    """The sampled values that need a closer look than their header, and the number of all that can be read."""
    decoded, errors, count = list[_Decoded](), list[DataError](), 0
    for where, stored in samples.of(field):
        if not isinstance(stored, bytes):
            decoded.append(_Decoded(where, np.atleast_3d(stored)))
        elif not image_files.is_plain(stored):
            try:
                decoded.append(_Decoded(where, *band_files.read(stored, options), stored))
            except DataError as error:  # a bad record is reported when its turn comes
                errors.append(type(error)(f"{where}: {faults.cause_of(error)}"))
                continue
        count += 1
        if count > 1 and sum(each.values.size for each in decoded) > _MOST_VALUES:
            break
    _refuse_unclear_axes(errors, count)
    return decoded, count


def _refuse_unclear_axes(errors: Sequence[DataError], readable: int) -> None:
    unclear = [error for error in errors if isinstance(error, npy_files.UnclearAxesError)]
    if len(unclear) > readable:
        raise UnfitDataError(f"it cannot read {unclear[0]}")


def _problem(
    image: _Decoded, field: str, conversion: Conversion, has_missing_value: bool, unscaled: list[np.ndarray]
) -> str:
    """Why an image cannot be converted, or ''. A range that is advised holds all of `unscaled`."""
    values, problems = image.values, []
    if values.dtype != np.uint8 and conversion.value_range is None:
        problems.append(python_files.range_advice(*unscaled))
    colors = conversion.count_colors(values.shape[2], image.has_alpha or python_files.is_opaque(values))
    if colors not in (1, 3) and conversion.channels != "keep":
        problems.append(python_files.bands_advice(colors))
    if colors < values.shape[2] and conversion.drops_alpha:
        problems.append(_alpha_problem(image, conversion))
    if conversion.value_range and not has_missing_value:
        problems.append(_gap_problem(image, field, conversion.value_range))
    return " Also, ".join(filter(None, problems))


def _alpha_problem(image: _Decoded, conversion: Conversion) -> str:
    white, alpha = pillow_files.white_of(image.values.dtype), image.values[..., -1]
    if lost_pictures.shown_share(image.values, white, conversion.span) < _SHOWN_BY_MOST:
        level = 255 if image.values[..., :-1].mean() < 0.75 * (conversion.span or white) else 0
        return (
            "its picture is in its alpha band, and would be lost without it. To lay it on "
            f"{'white' if level else 'black'}, bind decode.image.background = {level}."
        )
    # GDAL and tifffile mark any fourth band as alpha, unless they are told not to.
    may_be_data = image.file.startswith(tiff_files.STARTS) and not conversion.has_alpha and alpha.min() < alpha.max()
    if may_be_data and np.mean((alpha > 0) & (alpha < white)) > 0.5:
        return (
            f"its last band is marked as alpha, but looks like data. To keep it, bind {python_files.KEEP_BANDS}, and "
            "to drop it, decode.image.has_alpha = True."
        )
    return ""


def _gap_problem(decoded: _Decoded, field: str, value_range: tuple[float, float] | None) -> str:
    """What to say of values that mark pixels with no data, unless their file names the mark."""
    values = decoded.values
    if values.dtype.kind not in "if" or tiff_files.conventions(decoded.file).missing is not None:
        return ""
    if not (np.abs(values, dtype=np.float64) < gaps.HUGE).all():
        return _not_finite_message(field)
    if (lowest := float(values.min())) in gaps.marks_outside(value_range):
        return _mark_message(field, int(lowest))
    return ""


def require_no_gaps(
    values: tf.Tensor, field: str, ctx: Context, value_range: tuple[float, float] | None, is_marked: BoolLike = False
) -> None:
    """Makes the row a bad record if stored values stand for no data, unless their file names the mark."""
    if values.dtype.is_floating:
        is_finite = tf.reduce_all(tf.abs(tf.cast(values, tf.float32)) < gaps.HUGE)
        ctx.require(is_finite | is_marked, _not_finite_message(field).replace("{", "{{").replace("}", "}}"))
    if not values.dtype.is_unsigned and (marks := gaps.marks_outside(value_range)):
        lowest = tf.cast(tf.reduce_min(values), tf.float32)
        message = _mark_message(field, "MARK").replace("{", "{{").replace("}", "}}").replace("MARK", "{0:g}")
        ctx.require(tf.reduce_all(lowest != marks) | is_marked, message, lowest)


def _not_finite_message(field: str) -> str:
    return (
        f"its {field} holds NaN, infinity or values beyond {gaps.HUGE:g}. If they mark no data, bind "
        f"MISSING_VALUES = { {field: 'nan'} }."
    )


def _mark_message(field: str, mark: int | str) -> str:
    return f"its {field} holds {mark}, which marks no data. Bind MISSING_VALUES = {{{field!r}: {mark}}}."


def _check_depth(deep: Sequence[_Decoded], count: int) -> bool:
    """Raises if these images, which were cut to 8 bits, are half of `count` and have few levels left.

    Gives whether one is not dim.
    """
    peaks = [python_files.dim_peak(image.file, image.values, image.has_alpha) for image in deep]
    if not deep or 2 * len(deep) < count:
        return None in peaks
    if None in peaks:
        colors = [image.values[..., : image.values.shape[2] - image.has_alpha] for image in deep]
        low, high = min(int(each.min()) for each in colors), max(int(each.max()) for each in colors)
        if high - low >= _FEW_LEVELS or all(each.min() == each.max() for each in colors):
            return True
        problem, value_range = f"its high 8 bits have only {high - low + 1} levels", (256 * low, 256 * high + 255)
    else:
        top = 2 ** (8 + max(peak or 0 for peak in peaks).bit_length()) - 1
        problem, value_range = f"hardly a value here is above {top:,}, so its high 8 bits are nearly black", (0, top)
    raise UnfitDataError(
        f"it cannot convert {deep[0].where}: it has 16 bits a sample, but {problem}. Bind decode.image.value_range = "
        f"{value_range}, or the range that your data can have.",
        "dark_16_bit",
    )


def _tell_of_overshoot(image: _Decoded, value_range: tuple[float, float]) -> None:
    lowest, highest = image.extremes()
    if lowest < min(value_range) or highest > max(value_range):
        notices.understood(
            image.where,
            f"its values, from {lowest:g} to {highest:g}, pass decode.image.value_range, and so will pass 0..255. "
            "@augment.clip() would clip them.",
        )
