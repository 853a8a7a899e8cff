"""What a sample of masks shows before the first batch: that their values are no class ids, and what to bind."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ginfeed.registry.codecs import band_files, image_files, mask_files, pillow_masks
from ginfeed.registry.core.errors import ConfigError, DataError, UnfitDataError
from ginfeed.registry.steps.samples import SAMPLED, Samples

WHITE = 255

_MOST_SAMPLED = 64  # while all masks so far are blank, or black and white
_MOST_LEVELS = 16  # that are evenly spaced, or that a message lists
_NEAR = 24  # levels: how far JPEG moves black and white, away from edges


class Classes(NamedTuple):
    """Which ids a config takes."""

    total: int | None
    ignore_label: int
    divisor: int

    def are_wrong(self, ids: np.ndarray) -> np.ndarray:
        if self.total is None:
            return np.zeros(len(ids), bool)
        return (ids != self.ignore_label) & ((ids < 0) | (ids // self.divisor >= self.total))

    @property
    def has_white(self) -> bool:
        """Whether 255 is known to be a class."""
        return self.ignore_label != WHITE and (self.total or 0) > WHITE


def check_ids(samples: Samples, field: str, classes: Classes, to_ids: Callable[[np.ndarray], np.ndarray]) -> bool:
    """Raises if the masks are pictures, or have other ids than the classes. Gives whether any shows a class above 0.

    `to_ids` makes ids of a mask's stored values, and raises `ConfigError` if they are colours that it cannot read.
    """
    found = [_check_part(part, field, classes, to_ids, len(samples.parts) > 1) for part in samples.parts]
    return all(found)


def _check_part(
    samples: Samples, field: str, classes: Classes, to_ids: Callable[[np.ndarray], np.ndarray], is_joined: bool
) -> bool:
    levels: set[int] = set()
    wrong, soft, count = list[str](), list[str](), 0
    for where, values in _stored_masks(samples, field):
        try:
            ids = to_ids(values)
        except ConfigError:
            if _is_picture(values.max(-1)):
                raise _refusal(f"{where}: its {field} is a black and white picture. {_threshold(128)}") from None
            return True  # its row is a bad record, whose message says what to bind
        own = np.unique(_run_starts(ids)).astype(np.int64)
        levels.update(own.tolist())
        count += bool(own.any())
        wrong += [where] if classes.are_wrong(own).any() else []
        soft += [where] if len(own) > 2 and _is_picture(ids) and not classes.has_white else []
        is_plain = not (wrong or soft or _are_greys(levels))
        if levels - {0, WHITE} and (count >= SAMPLED or (is_plain and count >= 2)):
            break
    if 2 * len(soft) > count:
        raise _refusal(f"{soft[0]}: its {field} is black and white, with soft edges. {_threshold(128)}")
    shown = sorted(levels)
    if shown in ([0, WHITE], [0, 2**16 - 1]) and not (classes.has_white and shown[1] == WHITE):
        fate = " It would be ignored, as IGNORE_LABEL." if shown[1] == classes.ignore_label else ""
        remedy = _threshold(1 if is_joined else (shown[1] + 1) // 2)  # 1 also suits a source of 0 and 1
        raise _refusal(f"the masks hold only 0 and {shown[1]}, which is white and no class.{fate} {remedy}")
    if 2 * len(wrong) > count or (_are_greys(levels) and len(shown) > 2 and classes.total in (None, len(shown))):
        kind = "grey_level_masks" if _are_greys(levels) else "bad_annotation"
        raise UnfitDataError(_remap_advice(field, shown, classes), kind)
    return bool(levels - {0})


def check_threshold(samples: Samples, field: str, threshold: float) -> None:
    """Raises if the threshold would leave every mask blank, though they are not."""
    for part in samples.parts:
        highest = 0.0
        for _, stored in part.of(field, _MOST_SAMPLED):
            try:
                bands = band_files.read(stored)[0] if isinstance(stored, bytes) else stored
            except DataError:
                continue
            highest = max(highest, float(tf.reduce_max(mask_files.levels_of(tf.constant(bands)))))
            if highest >= threshold:
                break
        if 0 < highest < threshold:
            raise _refusal(
                f"the masks' highest level is {highest:g}, so a threshold of {threshold:g} would leave them blank. "
                f"Bind decode.mask.threshold = {highest / 2:g}"
            )


def _stored_masks(samples: Samples, field: str) -> Iterator[tuple[str, np.ndarray]]:
    """Masks as [H, W] or [H, W, 3]. It raises for JPEGs, which have no exact ids."""
    for number, (where, stored) in enumerate(samples.of(field, _MOST_SAMPLED)):
        if not isinstance(stored, bytes):
            yield where, stored[..., 0] if stored.shape[2:] == (1,) else stored
        elif stored.startswith(image_files.JPEG_START):
            if number == 0 and all(_is_jpeg(each) for _, each in itertools.islice(samples.of(field), 3)):
                raise _refusal(f"{where}: its {field} is a JPEG, which changes ids. {_threshold(128)} Or save PNGs.")
        elif stored.startswith((mask_files.PNG_START, *pillow_masks.STARTS)):
            try:
                yield where, np.asarray(pillow_masks.read_any_size(stored))
            except DataError:
                continue  # a bad record is reported when its turn comes
        elif len(stored) % 4 == 0:
            yield where, np.frombuffer(stored, "<i4")[None]


def _is_jpeg(stored: object) -> bool:
    return isinstance(stored, bytes) and stored.startswith(image_files.JPEG_START)


def _run_starts(ids: np.ndarray) -> np.ndarray:
    """The ids that differ from the one before, which are few, and so quick to sort."""
    flat = ids.ravel()
    return np.append(flat[:1], flat[1:][flat[1:] != flat[:-1]])


def _is_picture(levels: np.ndarray) -> bool:
    """Whether a mask is mostly black and white, and has other levels only along thin edges."""
    if levels.ndim != 2 or not WHITE - _NEAR <= levels.max() <= WHITE or levels.min() < 0:
        return False
    is_between = (levels > 0) & (levels < WHITE)
    if not is_between.any():
        return True
    corner = levels[:-1, :-1]
    is_flat = (corner == levels[1:, :-1]) & (corner == levels[:-1, 1:]) & (corner == levels[1:, 1:])
    is_grey = (levels > _NEAR) & (levels < WHITE - _NEAR)
    has_regions = (is_flat & is_between[:-1, :-1]).sum() > is_between.sum() / 4
    return bool(is_grey.any() and is_grey.mean() < 0.5 and not has_regions)


def _are_greys(levels: set[int]) -> bool:
    """Masks that were saved to be looked at hold 0 and 255, and any other classes evenly between."""
    spaced = np.linspace(0, WHITE, len(levels))
    return 2 <= len(levels) <= _MOST_LEVELS and bool(np.abs(np.array(sorted(levels)) - spaced).max() <= 1)


def _refusal(message: str) -> UnfitDataError:
    return UnfitDataError(message, "grey_level_masks")


def _threshold(level: int) -> str:
    return f"To make white the class 1, bind decode.mask.threshold = {level}."


def _remap_advice(field: str, ids: list[int], classes: Classes) -> str:
    are_greys = _are_greys(set(ids))
    counted = [each for each in ids if are_greys or each != classes.ignore_label]
    listed = f"{ids[:_MOST_LEVELS]}{' and more' if len(ids) > _MOST_LEVELS else ''}"
    if are_greys:
        problem = f"the masks in '{field}' hold only {listed}, which are grey levels and no classes."
    else:
        problem = f"the masks in '{field}' hold {listed}, but the {classes.total} classes count from 0."
    if classes.divisor > 1 or len(counted) > _MOST_LEVELS or len(counted) > (classes.total or len(counted)):
        return (
            f"{problem} Bind NUM_CLASSES = {max(counted) // classes.divisor + 1}, or map them with decode.mask.remap."
        )
    table = {each: number for number, each in enumerate(counted)}
    table |= {each: each for each in ids if each not in table}
    return f"{problem} If each is a class, bind decode.mask.remap = {table}"
