"""Turns an image of any depth and number of bands, or a dense field, into 8-bit RGB images for display."""

import itertools
from typing import NamedTuple

import numpy as np

from ginfeed.debug.legend import Legend

_MIN_SPAN = 64  # of 255. A deep image that spans less is stretched
_OVERSHOOT = 128  # what bicubic resizing and noise may add beyond 0..255
_MIN_PADDED_SIDE = 4
_MISSING_COLOR = (255, 0, 255)
_RAMP = np.array([(20, 20, 90), (30, 110, 170), (60, 180, 120), (250, 230, 60)])  # from low to high, ever lighter


class Colored(NamedTuple):
    """One image to draw."""

    title: str
    pixels: np.ndarray  # uint8 [H, W, 3]
    note: str = ""  # the values that its colours span, if those are not the usual ones


def of_image(name: str, image: np.ndarray, legend: Legend) -> list[Colored]:
    """Each frame or view that is joined in an [H, W, C] image: RGB for every three bands, and grey for the rest."""
    count, values = image.shape[2], image.astype(np.float32)
    if undo := legend.denormalization:
        values = values * np.resize(undo.scale, count) + np.resize(undo.offset, count)
    titles = [name]
    if legend.joined and count > legend.bands and count % legend.bands == 0:
        views = [f"view {number}" + (f", {name}" if name != "image" else "") for number in range(count // legend.bands)]
        titles = views if legend.joined == "views" else ["prev_" * number + name for number in range(len(views))]
    parts = []
    for title, whole in zip(titles, np.split(values, len(titles), 2), strict=True):
        for part_title, part in _in_threes(title, whole):
            low, high = _span(_without_padding(part) if undo and legend.is_deep else part)
            is_dim, is_beyond = 0 < high - low < _MIN_SPAN, low < -_OVERSHOOT or high > 255 + _OVERSHOOT
            if undo and not (legend.is_deep and (is_dim or is_beyond)):
                parts.append(Colored(part_title, _rgb(part, 0, 255)))
            else:
                parts.append(
                    Colored(
                        part_title,
                        _rgb(part, low, high),
                        (f"stretched {round(low, 2) + 0:g} to {round(high, 2) + 0:g}" if undo else ""),
                    )
                )
    return parts


def of_dense(name: str, field: np.ndarray, legend: Legend) -> list[Colored]:
    """A dense [H, W, C] field: as it is if it is an 8-bit image, and else from its lowest value to its highest."""
    values = field.astype(np.float32)
    is_missing = ~np.isfinite(values) | (values == legend.missing_values.get(name, np.nan))
    values = np.where(is_missing, np.nan, values)
    parts = []
    for title, part in _in_threes(name, values):
        low, high = _span(part)
        if field.dtype == np.uint8 or name in legend.dense_images:
            pixels, note = _rgb(part, 0, 255), ""
        else:
            pixels, note = _rgb(part, low, high), f"{low:.5g} to {high:.5g}"
            if part.shape[2] == 1:
                stops = np.linspace(0, 255, len(_RAMP))
                pixels = np.stack([np.interp(pixels[..., 0], stops, ramp) for ramp in _RAMP.T], -1).astype(np.uint8)
        if (is_gap := np.isnan(part).all(2)).any():
            pixels[is_gap] = _MISSING_COLOR
            note = "all missing" if is_gap.all() else ", ".join(filter(None, [note, "pink is missing"]))
        parts.append(Colored(title, pixels, note))
    return parts


def _in_threes(name: str, values: np.ndarray) -> list[tuple[str, np.ndarray]]:
    """Each three channels, and each that is left over, with a title."""
    count = values.shape[2]
    spans = list(itertools.pairwise([*range(0, count - count % 3, 3), *range(count - count % 3, count), count]))
    return [(name + (f"[{start}:{stop}]" if len(spans) > 1 else ""), values[..., start:stop]) for start, stop in spans]


def _without_padding(values: np.ndarray) -> np.ndarray:
    """The pixels that differ from the last, if it fills a row or a column. Grey padding would hide a dim image."""
    is_like = (values == values[-1, -1]).all(2)
    is_padded = min(is_like.shape) >= _MIN_PADDED_SIDE and (is_like[-1].all() or is_like[:, -1].all())
    return values[~is_like] if is_padded else values


def _span(values: np.ndarray) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)


def _rgb(values: np.ndarray, black: float, white: float) -> np.ndarray:
    levels = np.nan_to_num((values.astype(np.float64) - black) * (255 / (white - black or 1)), posinf=0, neginf=0)
    return np.broadcast_to(np.clip(np.rint(levels), 0, 255), (*values.shape[:2], 3)).astype(np.uint8)
