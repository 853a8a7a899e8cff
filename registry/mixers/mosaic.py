"""Mosaic (Bochkovskiy et al., 2020), with the warp that YOLOv5 and its successors apply to it."""

from typing import Annotated, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from ginfeed.registry.augmenters.boxes import tighten_boxes
from ginfeed.registry.core import jit
from ginfeed.registry.core.catalog import mixer
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.fields import CORNERS, INSTANCE_MASKS, PER_PIXEL
from ginfeed.registry.core.parameters import Between, Level, NonNegative, Probability
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.geometry import annotations
from ginfeed.registry.geometry.transforms import Affine
from ginfeed.registry.kernels import matrices
from ginfeed.registry.kernels.paste import paste
from ginfeed.registry.mixers.joined_boxes import count_of, joined_boxes, require_room, rows_of, share_of, stacked
from ginfeed.registry.steps.box_rows import PER_BOX, take_rows, valid_rows
from ginfeed.registry.steps.context import Context

_TILES = 4
_WHOLE_AREAS = "whole areas"  # beside the fields: what each box would cover if the warp cut nothing off
_MARGIN = 3  # pixels, for interpolation and rounding
_TILE_OF = (np.arange(_TILES)[:, None] + np.arange(_TILES)).astype(np.int32) % _TILES  # by row and quarter
_IS_BEFORE_CENTRE = np.array([[True, True], [False, True], [True, False], [False, False]])  # by quarter, in x and y


@mixer("mosaic", group_size=_TILES, needs_corners=True)
def mosaic(
    group: Example,
    ctx: Context,
    *,
    probability: Probability = 1.0,
    scale: Annotated[float, Between(0, 0.99)] = 0.5,
    translate: Probability = 0.1,
    degrees: Annotated[float, Between(0, 180)] = 0.0,
    shear: Annotated[float, Between(0, 89)] = 0.0,
    fill: Level = 114,
    min_side: NonNegative = 2.0,
    min_visible: Probability = 0.1,
    min_visible_mask: Probability = 0.01,
    max_aspect: Annotated[float, Between(1)] | None = 100.0,
) -> Example:
    """Mosaic: joins four images and warps the result, like Ultralytics' `Mosaic` and `RandomPerspective`.

    The images of four neighbouring rows, without their padding, meet at a random point of a canvas of twice their size.
    Each row gets its own arrangement, and a bilinear warp of it at the images' size. Boxes, masks and keypoints follow,
    boxes shrink to their instance masks, and labels are weighted by area. torchvision and timm have no counterpart.

    Args:
        probability: The chance of a mosaic, from 0 to 1. Otherwise the row's own image is warped alone.
        scale: The zoom is drawn uniformly from 1 - scale to 1 + scale.
        translate: The largest shift either way, as a fraction of each side.
        degrees: The largest rotation either way, in degrees.
        shear: The largest shear either way along each axis, in degrees.
        fill: The canvas's level, from 0 to 255. Normalised images get 0, and masks IGNORE_LABEL.
        min_side: In pixels. A box whose width or height ends up below this is dropped.
        min_visible: So is a box of which the warp keeps less than this fraction of the area.
        min_visible_mask: Takes the place of `min_visible` where there are instance masks.
        max_aspect: A box is dropped too if one side ends up this many times the other, or more. None is no limit.
    """
    has_masks = INSTANCE_MASKS in ctx.fields(group, "mask_bits")

    def is_fit(boxes: tf.Tensor, whole_areas: tf.Tensor) -> tf.Tensor:
        lengths = boxes[:, 2:] - boxes[:, :2]
        shorter, longer = tf.reduce_min(lengths, 1), tf.reduce_max(lengths, 1)
        is_visible = _areas(boxes) >= (min_visible_mask if has_masks else min_visible) * whole_areas
        is_kept = (shorter > 0) & (shorter >= min_side) & is_visible
        return is_kept if max_aspect is None else is_kept & (longer < max_aspect * shorter)

    height, width = ctx.size(rows_of(group, ctx)[0])
    if not (isinstance(height, int) and isinstance(width, int)):
        raise ConfigError("it needs images of one size. To vary that, put a resize after it in Pipeline.mix.")
    sides, level = np.array([width, height], np.int32), {"0..255": fill, "0..1": fill / 255}.get(ctx.pixel_range, 0)

    def arranged() -> tuple[_Canvases, Example, tf.Tensor, tf.Tensor]:
        """All that needs no pixel: the canvases, the fields that they give, and the rows and number of kept boxes."""
        centre = ctx.integer("centre", sides // 2, sides * 3 // 2 + 1, [2])
        starts, ends, shifts = _layout(_contents(group, sides), centre, ctx.bernoulli("mosaic", probability), sides)
        zoom, angle = ctx.uniform("scale", 1 - scale, 1 + scale), ctx.uniform("degrees", -degrees, degrees)
        shears = tf.unstack(ctx.uniform("shear", -shear, shear, [2]), axis=1)
        shift = (ctx.uniform("translate", -translate, translate, [2]) - 0.5) * sides  # to the canvas's middle
        whole, pairs = (2 * height, 2 * width), ((shears[0], shears[1]), (shift[:, 0], shift[:, 1]))
        warps = tf.transpose(matrices.about_centre(whole, angle, zoom, *pairs), [2, 0, 1])
        frames = tf.cast(tf.concat([starts, ends], -1), tf.float32)
        placed = _placed_boxes(group, ctx, frames, tf.cast(shifts, tf.float32))

        def annotations_of(row: tf.Tensor) -> tuple[Example, tf.Tensor, tf.Tensor]:
            warp, before = Affine(warps[row], size=(height, width)), {name: x[row] for name, x in placed.items()}
            corners = annotations.corners_of((height, width)) * [0, 0, 1, 1]  # a mosaic has no original image
            result = dict.fromkeys(ctx.fields(group, "corners"), corners)
            for name in ctx.fields(group, "label"):
                areas = _areas(annotations.transform_boxes(frames[row], warp, whole)) + [1e-6, 0, 0, 0]  # never all 0
                result[name] = tf.tensordot(
                    areas / tf.reduce_sum(areas), tf.gather(group[name], (row + tf.range(_TILES)) % _TILES), 1
                )
            if "boxes" not in group:
                return result, tf.zeros([0], tf.int32), tf.constant(0)
            after = before | {
                name: annotations.transform_boxes(before[name], warp, whole) for name in ctx.fields(group, "boxes")
            }
            for name in ctx.fields(group, "keypoints"):
                after[name] = annotations.transform_keypoints(before[name], warp, whole, pairs=None)
            after[_WHOLE_AREAS] = zoom[row] ** 2 * _areas(before["boxes"])
            is_kept = before["boxes_valid"] & is_fit(after["boxes"], after[_WHOLE_AREAS])
            kept = valid_rows(is_kept, group["boxes"].shape[1])
            return result | {name: take_rows(x, kept) for name, x in after.items()}, kept, count_of(is_kept)

        names = ctx.fields(group, "corners", "label", *PER_BOX)
        specs = {name: tf.TensorSpec(group[name].shape[1:], group[name].dtype) for name in names}
        if "boxes" in group:
            specs[_WHOLE_AREAS] = tf.TensorSpec(group["boxes_valid"].shape[1:])
        fields, kept, counts = tf.map_fn(
            tf.autograph.experimental.do_not_convert(annotations_of),
            tf.range(_TILES),
            fn_output_signature=(specs, tf.int32, tf.int32),
        )
        return _canvases(starts, ends, shifts, warps, sides), fields, kept, tf.reduce_max(counts)

    # The native kernels keep XLA from compiling the whole step, and its many small ops would take a third of the time.
    canvases, mixed, kept, count = jit.call(arranged)
    if "boxes" in group:
        require_room(count, group["boxes"].shape[1], ctx)
    whole_areas = mixed.pop(_WHOLE_AREAS, None)

    def pixels_of(row: int) -> Example:
        tiles = {name: group[name] for name in ctx.fields(group, *PER_PIXEL)}
        for name in ctx.fields(group, "mask_bits"):
            tiles[name] = tf.stack([share_of(group[name][n], kept[row], (n - row) % _TILES) for n in range(_TILES)])
        windows, size, matrix = (each[row] for each in canvases)
        canvas = {name: paste(x, windows, size, ctx.fill_of(name, level)) for name, x in tiles.items()}
        result = {name: x[row] for name, x in mixed.items() if has_masks}
        result |= ctx.warp(canvas, Affine(matrix, level, "bilinear", (height, width)))
        if not has_masks:
            return result
        tight = tighten_boxes(result, ctx)
        tight["boxes_valid"] &= is_fit(tight["boxes"], whole_areas[row])
        return result | joined_boxes([tight], ctx)

    others = {name: x for name, x in group.items() if name not in ("original_size", "resized_size")}  # of one tile only
    return others | mixed | stacked([pixels_of(row) for row in range(_TILES)])


class _Canvases(NamedTuple):
    """For each row, the part of its canvas that its warp reads."""

    windows: tf.Tensor  # for `paste`
    sizes: tf.Tensor
    matrices: tf.Tensor  # of the warps, for that part


def _canvases(starts: tf.Tensor, ends: tf.Tensor, shifts: tf.Tensor, warps: tf.Tensor, sides: np.ndarray) -> _Canvases:
    read = tf.linalg.matvec(warps[:, None], np.insert(sides * ~_IS_BEFORE_CENTRE, 2, 1, 1).astype(np.float32))
    first = tf.cast(_clipped(tf.reduce_min(read, 1, keepdims=True) - _MARGIN, 0, 2 * sides - 1), tf.int32)
    last = tf.cast(_clipped(tf.reduce_max(read, 1, keepdims=True) + _MARGIN, 1, 2 * sides), tf.int32)
    starts, ends = _clipped(starts, first, last), _clipped(ends, first, last)
    sources = tf.where(ends > starts, starts - shifts, 0)
    windows = tf.concat([_TILE_OF[..., None], *(x[..., ::-1] for x in (sources, ends - starts, starts - first))], -1)
    moved = warps - tf.cast(first[:, 0, :, None], tf.float32) * [0, 0, 1]
    return _Canvases(windows=windows, sizes=(last - first)[:, 0, ::-1], matrices=moved)


def _clipped(values: tf.Tensor, low: ArrayLike, high: ArrayLike) -> tf.Tensor:
    return tf.minimum(tf.maximum(values, tf.cast(low, values.dtype)), tf.cast(high, values.dtype))


def _contents(group: Example, sides: np.ndarray) -> tf.Tensor:
    """The part of each image that is no padding, as int32 x0, y0, x1, y1."""
    if CORNERS not in group:  # a step has dropped them
        return tf.constant([[0, 0, *sides]] * _TILES, tf.int32)
    points = _clipped(tf.cast(tf.round(group[CORNERS][..., 2:]), tf.int32), 0, sides)
    return tf.concat([tf.reduce_min(points, 1), tf.reduce_max(points, 1)], -1)


def _layout(contents: tf.Tensor, centre: tf.Tensor, is_mosaic: tf.Tensor, sides: np.ndarray) -> list[tf.Tensor]:
    """Where each tile starts and ends on the canvas, and how far it is shifted: each x and y, by row and quarter."""
    first, last = tf.split(tf.gather(contents, _TILE_OF), 2, -1)
    is_mosaic = is_mosaic[:, None, None]
    shifts = tf.where(
        is_mosaic, centre[:, None] - tf.where(_IS_BEFORE_CENTRE, last, first), sides - (first + last) // 2
    )
    starts, ends = tf.maximum(first + shifts, 0), tf.minimum(last + shifts, 2 * sides)
    return [starts, tf.where(is_mosaic | (np.arange(_TILES) == 0)[:, None], ends, starts), shifts]


def _placed_boxes(group: Example, ctx: Context, frames: tf.Tensor, shifts: tf.Tensor) -> Example:
    """For each row, the boxes of its four tiles on the canvas, as one list."""
    placed = {name: tf.gather(group[name], _TILE_OF) for name in ctx.fields(group, *PER_BOX)}
    first, last, shifts = frames[:, :, None, :2], frames[:, :, None, 2:], shifts[:, :, None]
    for name in ctx.fields(group, "boxes"):
        corners = (_clipped(points + shifts, first, last) for points in tf.split(placed[name], 2, -1))
        placed[name] = tf.concat([*corners], -1)
    if "boxes" in placed:
        placed["boxes_valid"] &= annotations.has_area(placed["boxes"])
    for name in ctx.fields(group, "keypoints"):
        points, flags = placed[name][..., :2] + shifts[..., None, :], placed[name][..., 2:]
        shifted = tf.concat([points, flags], -1)
        placed[name] = annotations.keypoints_within(shifted, first[..., None, :], last[..., None, :])
    return {name: tf.reshape(x, [_TILES, _TILES * x.shape[2], *x.shape[3:]]) for name, x in placed.items()}


def _areas(boxes: tf.Tensor) -> tf.Tensor:
    return tf.reduce_prod(boxes[:, 2:] - boxes[:, :2], 1)
