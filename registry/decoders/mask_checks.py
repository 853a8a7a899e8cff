"""What a sample of masks shows before the first batch: that their values are no class ids, and what to bind."""

import itertools
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import numpy as np
import tensorflow as tf

from ginfeed.registry.codecs import band_files, drawn_masks, image_files, mask_files, pillow_masks
from ginfeed.registry.core.errors import ConfigError, DataError, UnfitDataError
from ginfeed.registry.steps.samples import SAMPLED, Samples

WHITE, _DEEP_WHITE = 255, 65535

Verdict = Literal["ids", "all blank"]

_MOST_SAMPLED = 64  # while all masks so far are blank, or black and white
_MOST_LEVELS = 16  # that are evenly spaced, or that a message lists
_STRAYS = 50  # black pixels, and white ones, for each stray one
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


class _Mask(NamedTuple):
    """What one sampled mask shows."""

    where: str
    levels: frozenset[int]
    is_wrong: bool  # it has an id outside the classes
    is_soft: bool  # it is black and white, with soft edges or noise
    is_only_white: bool  # it is black and white, but for stray pixels

    @property
    def has_class(self) -> bool:
        return bool(self.levels - {0, WHITE}) and not self.is_only_white

    @property
    def ignores_white(self) -> bool:
        return self.has_class and WHITE in self.levels


def check_ids(samples: Samples, field: str, classes: Classes, to_ids: Callable[[np.ndarray], np.ndarray]) -> Verdict:
    """Raises if the masks are pictures, or have other ids than the classes.

    `to_ids` makes ids of a mask's stored values, and raises `ConfigError` if they are colours that it cannot read.
    """
    is_open = False
    for part in samples.parts:
        masks = _sampled(part, field, classes, to_ids)
        _refuse_pictures(masks, field, classes, is_joined=len(samples.parts) > 1)
        _refuse_other_ids(masks, field, classes)
        is_open |= not masks
    return "all blank" if is_open and not classes.has_white else "ids"


def _sampled(samples: Samples, field: str, classes: Classes, to_ids: Callable[[np.ndarray], np.ndarray]) -> list[_Mask]:
    """Masks that are not blank, until they leave no doubt."""
    masks: list[_Mask] = []
    for where, values in _stored_masks(samples, field, classes):
        try:
            ids = to_ids(values)
        except ConfigError:
            if _is_picture(values.max(-1)) and _has_one_color(values):
                raise _refusal(f"{where}: its {field} is a black and white picture. {_threshold(128)}") from None
            break  # its row is a bad record, whose message says what to bind
        if ids.any():
            masks.append(_described(where, ids, classes))
        if len(masks) >= SAMPLED and not _is_white_in_doubt(masks):
            break
    return masks


def _described(where: str, ids: np.ndarray, classes: Classes) -> _Mask:
    levels = np.unique(_run_starts(ids)).astype(np.int64)
    is_wrong = bool(classes.are_wrong(levels).any())
    has_other_levels = not np.isin(levels, (0, WHITE)).all()
    may_be_soft = has_other_levels and not classes.has_white and (is_wrong or classes.total is None)
    is_only_white = WHITE in levels and (not has_other_levels or _has_only_strays(ids))
    return _Mask(where, frozenset(levels.tolist()), is_wrong, may_be_soft and _is_picture(ids), is_only_white)


def _is_white_in_doubt(masks: list[_Mask]) -> bool:
    """Whether white is often the only thing drawn, and never stands beside a class, as ignored regions do."""
    return 4 * sum(mask.is_only_white for mask in masks) >= len(masks) > 0 and not any(x.ignores_white for x in masks)


def _refuse_pictures(masks: list[_Mask], field: str, classes: Classes, *, is_joined: bool) -> None:
    soft = [mask.where for mask in masks if mask.is_soft]
    if 2 * len(soft) > len(masks):
        raise _refusal(f"{soft[0]}: its {field} is black and white, with soft edges. {_threshold(128)}")
    if _levels_in(masks) == [0, _DEEP_WHITE]:
        remedy = _threshold(1 if is_joined else (_DEEP_WHITE + 1) // 2)
        raise _refusal(f"the masks hold only 0 and {_DEEP_WHITE}, which is white and no class. {remedy}")
    if classes.has_white or not _is_white_in_doubt(masks) or not any(0 in mask.levels for mask in masks):
        return
    has_ones = is_joined or any(mask.has_class for mask in masks)
    problem = f"masks such as that of {next(x.where for x in masks if x.is_only_white)} hold only 0 and 255"
    remedy = _threshold(1 if has_ones else 128)
    if classes.ignore_label != WHITE:
        raise _refusal(f"{problem}, which is white and no class. {remedy}")
    ids = range(classes.total) if classes.total and classes.total <= _MOST_LEVELS else (0, 1, *_levels_in(masks))
    table = {each: each for each in (*ids, WHITE)}
    raise _refusal(
        f"{problem}, which would be ignored. {remedy} If it is to be ignored, list all ids, as in "
        f"decode.mask.remap = {table}"
    )


def _refuse_other_ids(masks: list[_Mask], field: str, classes: Classes) -> None:
    levels = _levels_in(masks)
    are_greys = len(levels) > 2 and _are_greys(levels)
    if 2 * sum(mask.is_wrong for mask in masks) > len(masks) or (are_greys and classes.total in (None, len(levels))):
        raise UnfitDataError(
            _remap_advice(field, levels, classes), "grey_level_masks" if are_greys else "bad_annotation"
        )


def _levels_in(masks: list[_Mask]) -> list[int]:
    return sorted({level for mask in masks for level in mask.levels})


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


def _stored_masks(samples: Samples, field: str, classes: Classes) -> Iterator[tuple[str, np.ndarray]]:
    """Masks as [H, W] or [H, W, 3]. It raises for JPEGs, which have no exact ids."""
    for number, (where, stored) in enumerate(samples.of(field, _MOST_SAMPLED)):
        if not isinstance(stored, bytes):
            yield where, stored[..., 0] if stored.shape[2:] == (1,) else stored
        elif stored.startswith(image_files.JPEG_START):
            if number == 0 and all(_is_jpeg(each) for _, each in itertools.islice(samples.of(field), 3)):
                remedy = "" if (classes.total or 0) > 2 else f" {_threshold(128)}"
                raise _refusal(f"{where}: its {field} is a JPEG, which changes ids. Save the originals as PNG.{remedy}")
        elif stored.startswith((mask_files.PNG_START, *pillow_masks.STARTS)):
            try:
                yield where, np.asarray(pillow_masks.read_any_size(stored))
            except DataError:
                continue  # a bad record is reported when its turn comes
        elif len(stored) % 4 == 0 and not stored.startswith(drawn_masks.START):
            yield where, np.frombuffer(stored, "<i4")[None]


def _is_jpeg(stored: object) -> bool:
    return isinstance(stored, bytes) and stored.startswith(image_files.JPEG_START)


def _run_starts(ids: np.ndarray) -> np.ndarray:
    """The ids that differ from the one before, which are few, and so quick to sort."""
    flat = ids.ravel()
    return np.append(flat[:1], flat[1:][flat[1:] != flat[:-1]])


def _is_picture(levels: np.ndarray) -> bool:
    """Whether a mask is mostly black and white, and has other levels only along thin edges, or as noise."""
    if levels.ndim != 2 or not WHITE - _NEAR <= levels.max() <= WHITE or levels.min() < 0:
        return False
    is_between = (levels > 0) & (levels < WHITE)
    is_grey = (levels > _NEAR) & (levels < WHITE - _NEAR)
    if not is_grey.any():
        return bool(not is_between.any() or levels[is_between].max() > _NEAR)
    is_on_black = (levels <= _NEAR).sum() > is_grey.sum()  # unlike points and scribbles on ignored ground
    return bool(is_on_black and _count_in_regions(levels) <= is_between.sum() / 4)


def _has_only_strays(levels: np.ndarray) -> bool:
    """Whether what is neither black nor white is a few lone pixels."""
    others = ((levels != 0) & (levels != WHITE)).sum()
    is_few = _STRAYS * others < min((levels == 0).sum(), (levels == WHITE).sum())
    return bool(levels.ndim == 2 and is_few and not _count_in_regions(levels))


def _count_in_regions(levels: np.ndarray) -> int:
    """The number of squares of four pixels that have one level, other than black and white."""
    corner = levels[:-1, :-1]
    is_flat = (corner == levels[1:, :-1]) & (corner == levels[:-1, 1:]) & (corner == levels[1:, 1:])
    return int((is_flat & (corner != 0) & (corner != WHITE)).sum())


def _has_one_color(rgb: np.ndarray) -> bool:
    bright = rgb[rgb.max(-1) >= WHITE - _NEAR] > WHITE // 2
    return bool((bright == bright[0]).all())


def _are_greys(levels: list[int]) -> bool:
    """Masks that were saved to be looked at hold 0 and 255, and any other classes evenly between."""
    spaced = np.linspace(0, WHITE, len(levels))
    return 2 <= len(levels) <= _MOST_LEVELS and bool(np.abs(np.array(levels) - spaced).max() <= 1)


def _refusal(message: str) -> UnfitDataError:
    return UnfitDataError(message, "grey_level_masks")


def _threshold(level: int) -> str:
    return f"To make white the class 1, bind decode.mask.threshold = {level}."


def _remap_advice(field: str, ids: list[int], classes: Classes) -> str:
    if _are_greys(ids):
        table = {each: number for number, each in enumerate(ids)}
        count = f" and NUM_CLASSES = {len(ids)}" if len(ids) > (classes.total or len(ids)) else ""
        return (
            f"the masks in '{field}' hold only {ids}, which are grey levels and no classes. If each is a class, bind "
            f"decode.mask.remap = {table}{count}"
        )
    listed = f"{ids[:_MOST_LEVELS]}{' and more' if len(ids) > _MOST_LEVELS else ''}"
    problem = f"the masks in '{field}' hold {listed}, but the {classes.total} classes count from 0."
    counted = ids if len(ids) == classes.total else [each for each in ids if each != classes.ignore_label]
    if classes.divisor == 1 and len(counted) <= min(classes.total or 0, _MOST_LEVELS):
        table = {each: each for each in ids} | {each: number for number, each in enumerate(counted)}
        return f"{problem} If each is a class, bind decode.mask.remap = {table}"
    remedy = f"Bind NUM_CLASSES = {max(counted) // classes.divisor + 1}, or map them with decode.mask.remap."
    wrong = np.array(ids)[classes.are_wrong(np.array(ids))]
    if len(wrong) == 1 and classes.ignore_label not in ids:
        return f"{problem} {remedy} If {wrong[0]} marks pixels of no class, bind IGNORE_LABEL = {wrong[0]} instead."
    return f"{problem} {remedy}"
