"""Takes an example apart into single images: one for each view and frame, however they are packed."""

import dataclasses
import itertools
import math
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ginfeed.debug import coloring
from ginfeed.debug.legend import Arrays, Legend
from ginfeed.registry.core.fields import (
    DENSE,
    FRAME_INDEX,
    INSTANCE_MASKS,
    PATCH_COORD,
    PATCH_VALID,
    PATCHES,
    PER_PIXEL,
)

_FRAMES_SHOWN = 4
_TEXT_WIDTH, _TEXT_LINES = 22, 6  # so that a line fits under the smallest panel


class Box(NamedTuple):
    """One object."""

    corners: np.ndarray  # x0, y0, x1, y1
    label: int | None
    mask: np.ndarray | None = None  # nonzero inside it
    is_cropped: bool = False  # whether the mask spans only the box, and not the image


@dataclasses.dataclass(frozen=True, kw_only=True)
class Panel:
    """One RGB image to draw, with its annotations."""

    title: str
    pixels: np.ndarray  # uint8 [H, W, 3]
    note: str = ""  # on how its values became colours
    mask: np.ndarray | None = None  # [H, W]
    boxes: Sequence[Box] = ()
    keypoints: Sequence[np.ndarray] = ()  # x, y and visibility
    caption: Sequence[str] = ()
    is_annotated: bool = False  # whether its example has masks or boxes, which need a larger image


def panels(views: Sequence[Arrays], legend: Legend) -> list[Panel]:
    """The panels of `views`: examples that may each have a view axis too. A shared label captions only the first."""
    if legend.time_axes:
        return _clip_panels(views[0], legend)
    if legend.branches:
        return _branch_panels(views[0], legend)
    views = [view for example in views for view in _split_views(_unpatched(example), legend)]
    result: list[Panel] = []
    captions: list[list[str]] = []
    for number, view in enumerate(views):
        captions.append([line for name in legend.fields(view, "label") for line in legend.caption(view[name])])
        captions[-1] += _text_lines(view, legend)
        images = [part for name in legend.fields(view, "image") for part in coloring.of_image(name, view[name], legend)]
        masks = [mask for name in legend.fields(view, "mask") for mask in np.moveaxis(np.atleast_3d(view[name]), 2, 0)]
        dense = [part for name in legend.fields(view, *DENSE) for part in coloring.of_dense(name, view[name], legend)]
        pairs = [*itertools.zip_longest(images, masks), *((part, None) for part in dense)]
        for position, (image, mask) in enumerate(pairs):
            title, pixels, note = image or coloring.Colored("mask", np.full((*masks[position].shape, 3), 128, np.uint8))
            titles = ([f"view {number}"] if len(views) > 1 else []) + ([title] if len(pairs) > 1 else [])
            boxes, keypoints = ((), ()) if position else _annotations(view, pixels.shape[:2], legend)
            has_new_caption = not position and (not number or captions[-1] != captions[-2])
            panel = Panel(
                title=", ".join(titles),
                pixels=pixels,
                note=note,
                mask=mask,
                boxes=boxes,
                keypoints=keypoints,
                caption=captions[-1] if has_new_caption else (),
                is_annotated=bool(masks or legend.fields(view, "boxes")),
            )
            result.append(panel)
    return result


def _text_lines(example: Arrays, legend: Legend) -> list[str]:
    """The start of each text field's first choice."""
    lines = []
    for name in (name for name in example if legend.kinds.get(name) == "text"):
        text = next(filter(None, np.ravel(np.array(example[name], object))), b"").decode(errors="replace")
        lines += textwrap.wrap(text or "(empty)", _TEXT_WIDTH, max_lines=_TEXT_LINES, placeholder="...")
    return lines


def _unpatched(example: Arrays) -> Arrays:
    """The example with its sequence of patches as an image again."""
    if np.ndim(example.get(PATCH_COORD, ())) != 2 or PATCHES not in example:
        return example
    count, length = max(int(np.count_nonzero(example[PATCH_VALID])), 1), example[PATCHES].shape[1]
    rows, columns = example[PATCH_COORD][count - 1] + 1
    side = next(
        math.isqrt(length // n) for n in (3, *range(1, length + 1)) if math.isqrt(length // n) ** 2 * n == length
    )
    lines = example[PATCHES][:count].reshape(rows, columns, side, -1).swapaxes(1, 2)
    return {**example, PATCHES: lines.reshape(rows * side, columns * side, -1)}


def _clip_panels(example: Arrays, legend: Legend) -> list[Panel]:
    """The panels of a few evenly spaced frames, under their numbers. The label captions only the first."""
    name, axis = next(iter(legend.time_axes.items()))
    count, result = example[name].shape[axis], list[Panel]()
    numbers = np.reshape(example.get(FRAME_INDEX, np.arange(count)), [-1, count])
    for place in np.unique(np.linspace(0, count - 1, _FRAMES_SHOWN).astype(int)):
        frame = {name: np.take(example[name], place, axis) for name, axis in legend.time_axes.items()}
        heading = f"frame {numbers[0, place]}" if (numbers == numbers[0]).all() else f"frame {place} of the clip"
        for panel in panels([{**example, **frame}], dataclasses.replace(legend, time_axes={})):
            title = ", ".join(filter(None, [heading, panel.title]))
            result.append(dataclasses.replace(panel, title=title, caption=() if result else panel.caption))
    return result


def _branch_panels(example: Arrays, legend: Legend) -> list[Panel]:
    """Each branch's panels, under its name. The label captions only the first."""
    result: list[Panel] = []
    for branch, names in legend.branches.items():
        own = {name: example[name] for name in legend.fields(example, "label") if not result}
        own |= {name: example[f"{branch}_{name}"] for name in names if f"{branch}_{name}" in example}
        for panel in panels([own], dataclasses.replace(legend, branches={})):
            result.append(dataclasses.replace(panel, title=", ".join(filter(None, [branch, panel.title]))))
    return result


def _split_views(example: Arrays, legend: Legend) -> list[Arrays]:
    """An example for each view, with channels-last images."""
    example = {**example, **{name: _channels_last(example[name], legend) for name in legend.fields(example, "image")}}
    example |= {name: np.atleast_3d(example[name]) for name in legend.fields(example, *DENSE)}
    images = [name for kind in PER_PIXEL for name in legend.fields(example, kind)]
    if not (stacked := [name for name in images if example[name].ndim == 4]):
        return [example]
    stacked += [name for name in legend.fields(example, "label") if np.ndim(example[name]) == 2]
    for kind in ("boxes", "keypoints", "per_box"):
        stacked += legend.fields(example, kind)
    count = min(len(example[name]) for name in stacked)
    return [{**example, **{name: example[name][view] for name in stacked}} for view in range(count)]


def _channels_last(image: np.ndarray, legend: Legend) -> np.ndarray:
    """Reshapes an image, even a flattened one, to [H, W, C] or [views, H, W, C]."""
    if image.ndim in (1, 2) and image.shape[-1] in legend.image_shapes:
        return image.reshape(*image.shape[:-1], *legend.image_shapes[image.shape[-1]])
    if image.ndim < 3:
        return np.atleast_2d(image)[..., None]
    is_channels_first = image.shape[-3] in (1, 3) and image.shape[-1] not in (1, 3, 4, 6)
    image = np.moveaxis(image, -3, -1) if is_channels_first else image
    return image.reshape(-1, *image.shape[-3:]) if image.ndim > 4 else image


def _annotations(view: Arrays, size: tuple[int, ...], legend: Legend) -> tuple[list[Box], list[np.ndarray]]:
    """A view's valid boxes, and its labelled keypoints. `size` is its image's height and width."""
    boxes: list[Box] = []
    valid, labels = view.get("boxes_valid"), view.get("boxes_label")

    def valid_rows(rows: np.ndarray) -> np.ndarray:
        return np.flatnonzero(valid) if valid is not None and len(valid) == len(rows) else np.arange(len(rows))

    for name in legend.fields(view, "boxes"):
        rows = np.reshape(view[name], (-1, 4))
        is_labelled = labels is not None and labels.shape == rows.shape[:1] and labels.dtype.kind in "iu"
        for n in valid_rows(rows):
            box = Box(rows[n], int(view["boxes_label"][n]) if is_labelled else None)
            boxes.append(_with_mask(box, n, view, size, legend) if name == "boxes" else box)
    points = [view[name][valid_rows(view[name])] for name in legend.fields(view, "keypoints")]
    return boxes, [point for each in points for point in each.reshape(-1, each.shape[-1]) if point[2:].all()]


def _with_mask(box: Box, number: int, view: Arrays, size: tuple[int, ...], legend: Legend) -> Box:
    """The box with its instance mask, unless there is none or it is still encoded."""
    masks = np.asarray(view.get(INSTANCE_MASKS, ()))
    if INSTANCE_MASKS in legend.fields(view, "mask_bits"):
        return box._replace(mask=masks[..., number // 32] >> int(number % 32) & 1)
    is_cropped = masks.shape[1:] == (legend.mask_side, legend.mask_side)
    if (is_cropped or masks.shape[1:] == size) and number < len(masks):
        return box._replace(mask=masks[number], is_cropped=is_cropped)
    return box
