"""Paints an example: its images at a readable size, with masks, boxes and keypoints on them."""

import collections
import colorsys
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from ginfeed.debug import layout
from ginfeed.debug.legend import Legend
from ginfeed.debug.panels import Box, Panel

_MAX_PANELS = 10  # of one example
_ACROSS = 6
_MIN_SIDE, _MAX_SIDE, _MAX_ANNOTATED_SIDE = 128, 224, 288
_MAX_CLASSES_IN_KEY = 40
_MASK_OPACITY = 0.45
_COLORS = (
    (0, 130, 200), (230, 25, 75), (255, 225, 25), (60, 180, 75), (240, 50, 230), (70, 240, 240), (245, 130, 48),
    (145, 30, 180), (0, 0, 160), (0, 128, 128), (250, 190, 212), (128, 0, 0), (170, 110, 40), (190, 255, 60),
)  # fmt: skip


class Painter:
    """Paints examples, and collects the classes in their masks for a colour key."""

    def __init__(self) -> None:
        # Pixels by class number and name. The number is None for the ignore label.
        self._areas: collections.Counter[tuple[int | None, str]] = collections.Counter()

    def example(self, panels: Sequence[Panel], legend: Legend, side: int | None = None) -> Image.Image:
        """The panels side by side, each above its title and caption. `side` overrides their longer side."""
        tiles = []
        for panel in panels[:_MAX_PANELS]:
            image = self._panel(panel, legend, side)
            width = max(image.width, _MIN_SIDE)
            lines = [layout.text(panel.title, width, layout.GREY, 12)] if panel.title else []
            lines += [layout.paragraph(panel.note, width, layout.GREY, 12)] if panel.note else []
            tiles.append(layout.below([image, *lines, *(layout.text(line, width) for line in panel.caption)]))
        if len(panels) > _MAX_PANELS:
            tiles.append(layout.text(f"+{len(panels) - _MAX_PANELS} more", color=layout.GREY))
        return layout.below(
            [layout.beside(tiles[first : first + _ACROSS], 2) for first in range(0, len(tiles), _ACROSS)], 2
        )

    def color_key(self) -> list[Image.Image]:
        """The colour and name of each class in the masks painted so far: one image, or none without masks."""
        commonest = [key for key, _ in self._areas.most_common(_MAX_CLASSES_IN_KEY)]
        entries = [layout.text("Masks:")]
        for number, name in sorted(commonest, key=lambda key: (key[0] is None, key[0])):
            swatch = _hatching(16, 24) if number is None else np.full((16, 24, 3), _color(number), np.uint8)
            entries.append(layout.beside([Image.fromarray(swatch), layout.text(name, 200)], 4))
        if len(self._areas) > _MAX_CLASSES_IN_KEY:
            entries.append(layout.text(f"and {len(self._areas) - _MAX_CLASSES_IN_KEY} rarer classes"))
        return [layout.wrapped(entries, 10)] if commonest else []

    def _panel(self, panel: Panel, legend: Legend, side: int | None) -> Image.Image:
        height, width = panel.pixels.shape[:2]
        longer = max(height, width)
        max_side = _MAX_ANNOTATED_SIDE if panel.is_annotated else _MAX_SIDE
        scale = side / longer if side else min(-(-_MIN_SIDE // longer), max_side / longer)
        size = max(round(width * scale), 1), max(round(height * scale), 1)
        resampling = Image.Resampling.NEAREST if scale >= 2 else Image.Resampling.LANCZOS
        image = Image.fromarray(np.ascontiguousarray(panel.pixels)).resize(size, resampling)
        if panel.mask is not None:
            ids = Image.fromarray(panel.mask.astype(np.int32)).resize(size, Image.Resampling.NEAREST)
            image = self._overlay_mask(np.asarray(image), np.asarray(ids), legend)
        for box in (box for box in panel.boxes if box.mask is not None):
            image = _tinted(image, _instance(box, size, scale), _color(box.label or 0))
        draw = ImageDraw.Draw(image)
        for box in panel.boxes:
            number, corners = (
                box.label,
                np.clip(np.nan_to_num(box.corners).reshape(2, 2) * scale, 0, np.subtract(size, 1)),
            )
            (left, top), (right, bottom) = np.sort(corners, 0).astype(int).tolist()
            color = _color(number or 0)
            draw.rectangle((left, top, right, bottom), outline=color, width=2)
            if number is not None:
                text_color = "black" if np.dot(color, (0.3, 0.6, 0.1)) > 140 else "white"
                tag = layout.text(legend.class_name(number), size[0], text_color, 11, color)
                image.paste(tag, (max(min(left, size[0] - tag.width), 0), max(top - tag.height, 0)))
        for point in panel.keypoints:
            x, y = np.nan_to_num(point[:2]) * scale
            is_hidden = point[2:].tolist() == [1]
            draw.ellipse((x - 3, y - 3, x + 3, y + 3), "grey" if is_hidden else "white", "black")
        return image

    def _overlay_mask(self, pixels: np.ndarray, ids: np.ndarray, legend: Legend) -> Image.Image:
        ignored, classes = ids == legend.ignore_label, ids // legend.mask_divisor
        numbers, inverse = np.unique(classes, return_inverse=True)
        colors = np.array([_color(int(number)) for number in numbers])[inverse.reshape(ids.shape)]
        colors[ignored] = _hatching(*ids.shape)[ignored]
        # A line separates any two ids, so that instances of one class can be told apart.
        is_edge = (np.diff(ids, axis=0, prepend=ids[:1]) != 0) | (np.diff(ids, axis=1, prepend=ids[:, :1]) != 0)
        opacity = np.where(is_edge & ~ignored, 1.0, _MASK_OPACITY)[..., None]
        for number, area in zip(*np.unique(classes[~ignored], return_counts=True), strict=True):
            self._areas[int(number), legend.class_name(int(number))] += int(area)
        if ignored.any():
            self._areas[None, f"ignored ({legend.ignore_label})"] += ids.size
        return Image.fromarray(np.rint(pixels * (1 - opacity) + colors * opacity).astype(np.uint8))


def _instance(box: Box, size: tuple[int, int], scale: float) -> np.ndarray:
    """Where a box's instance mask lies in an image of this width and height, which is `scale` times the example's."""
    mask = Image.fromarray((np.asarray(box.mask) > 0).astype(np.uint8))
    if not box.is_cropped:
        return np.asarray(mask.resize(size, Image.Resampling.NEAREST)) > 0
    corners = np.nan_to_num(box.corners).reshape(2, 2) * scale
    (x, y), (left, top) = mask.size / np.maximum(corners[1] - corners[0], 1e-3), corners[0]
    return np.asarray(mask.transform(size, Image.Transform.AFFINE, (x, 0, -left * x, 0, y, -top * y))) > 0


def _tinted(image: Image.Image, is_inside: np.ndarray, color: tuple[int, ...]) -> Image.Image:
    """The image with a region tinted and outlined, so that objects of one class can be told apart."""
    around = np.pad(is_inside, 1, "edge")
    is_deep_inside = around[:-2, 1:-1] & around[2:, 1:-1] & around[1:-1, :-2] & around[1:-1, 2:]
    opacity = (is_inside * np.where(is_deep_inside, round(255 * _MASK_OPACITY), 255)).astype(np.uint8)
    return Image.composite(Image.new("RGB", image.size, color), image, Image.fromarray(opacity))


def _color(number: int) -> tuple[int, ...]:
    if 0 <= number < len(_COLORS):
        return _COLORS[number]
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(number * 0.618 % 1, 0.9 - number % 3 * 0.2, 0.95))


def _hatching(height: int, width: int) -> np.ndarray:
    is_light = np.add.outer(np.arange(height), np.arange(width)) % 8 > 1
    return np.repeat(np.where(is_light, 235, 60)[..., None], 3, 2).astype(np.uint8)
