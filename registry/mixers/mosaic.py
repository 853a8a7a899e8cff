"""Mosaic (Bochkovskiy et al., 2020), with the warp that YOLOv5 and its successors apply to it."""

from typing import Annotated

import numpy as np
import tensorflow as tf

from ginfeed.registry.core.catalog import mixer
from ginfeed.registry.core.fields import CORNERS, Example
from ginfeed.registry.core.parameters import Between, Level, NonNegative, Probability
from ginfeed.registry.geometry import annotations
from ginfeed.registry.geometry.transforms import Affine
from ginfeed.registry.kernels import matrices
from ginfeed.registry.kernels.paste import paste
from ginfeed.registry.mixers.joined_boxes import kept_rows, rows_of, share_of, stacked
from ginfeed.registry.steps.box_rows import PER_BOX, take_rows
from ginfeed.registry.steps.context import Context

_TILES = 4
_TILE_OF = (np.arange(_TILES)[:, None] + np.arange(_TILES)).astype(np.int32) % _TILES  # by row and quarter
_IS_BEFORE_CENTRE = np.array([[True, True], [False, True], [True, False], [False, False]])  # by quarter, in x and y


@mixer("mosaic", group_size=_TILES)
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
) -> Example:
    """Mosaic: joins four images and warps the result, like Ultralytics' `Mosaic` and `RandomPerspective`.

    The images of four neighbouring rows, without their padding, meet at a random point of a canvas of twice their size.
    Each row gets its own arrangement, and a bilinear warp of it at the images' size. Boxes, masks and keypoints follow,
    and labels are weighted by area. torchvision and timm have no counterpart.

    Args:
        probability: The chance of a mosaic, from 0 to 1. Otherwise the row's own image is warped alone.
        scale: The zoom is drawn uniformly from 1 - scale to 1 + scale.
        translate: The largest shift either way, as a fraction of each side.
        degrees: The largest rotation either way, in degrees.
        shear: The largest shear either way along each axis, in degrees.
        fill: The canvas's level, from 0 to 255. Normalised images get 0, and masks IGNORE_LABEL.
        min_side: In pixels. A box whose width or height ends up below this is dropped.
        min_visible: So is a box of which the warp keeps less than this fraction of the area.
    """
    size = ctx.size(rows_of(group, ctx)[0])
    height, width = int(size[0]), int(size[1])
    sides, canvas_size = np.array([width, height], np.int32), (2 * height, 2 * width)
    centre = ctx.integer("centre", sides // 2, sides * 3 // 2 + 1, [2])
    starts, ends, shifts = _layout(_contents(group, sides), centre, ctx.bernoulli("mosaic", probability), sides)
    # As `paste` has them: y before x.
    windows = tf.concat([_TILE_OF[..., None], *(x[..., ::-1] for x in (starts - shifts, ends - starts, starts))], -1)
    frames = tf.cast(tf.concat([starts, ends], -1), tf.float32)
    placed = _placed_boxes(group, ctx, frames, tf.cast(shifts, tf.float32))

    zoom, angle = ctx.uniform("scale", 1 - scale, 1 + scale), ctx.uniform("degrees", -degrees, degrees)
    shears = tf.unstack(ctx.uniform("shear", -shear, shear, [2]), axis=1)
    shift = (ctx.uniform("translate", -translate, translate, [2]) - 0.5) * sides  # the result is the canvas's middle
    warps = matrices.about_centre(canvas_size, angle, zoom, (shears[0], shears[1]), (shift[:, 0], shift[:, 1]))
    level = {"0..255": fill, "0..1": fill / 255, "normalized": 0}[ctx.pixel_range]

    def mosaic_of(row: int) -> Example:
        warp, own_windows = Affine(warps[..., row], level, "bilinear", (height, width)), windows[row]
        canvas = {
            name: paste(group[name], own_windows, canvas_size, ctx.fill_of(name, level))
            for name in ctx.fields(group, "image", "mask", "dense")
        }
        result = ctx.warp(canvas | (before := {name: values[row] for name, values in placed.items()}), warp)
        if "boxes" in group:
            boxes = result["boxes"]
            is_large = tf.reduce_all(boxes[:, 2:] - boxes[:, :2] >= min_side, 1)
            is_visible = _areas(boxes) >= min_visible * zoom[row] ** 2 * _areas(before["boxes"])
            kept = kept_rows(result["boxes_valid"] & is_large & is_visible, group["boxes"].shape[1], ctx)
            result |= {name: take_rows(result[name], kept) for name in before}
            for name in ctx.fields(group, "mask_bits"):
                tiles = tf.stack([share_of(group[name][tile], kept, (tile - row) % _TILES) for tile in range(_TILES)])
                result |= ctx.warp({name: paste(tiles, own_windows, canvas_size, 0)}, warp)
        for name in ctx.fields(group, "label"):
            areas = _areas(annotations.transform_boxes(frames[row], warp, canvas_size))
            weights = areas + [1e-6, 0, 0, 0]  # the row's own label, if nothing is left in view
            result[name] = tf.tensordot(weights / tf.reduce_sum(weights), tf.gather(group[name], _TILE_OF[row]), 1)
        return result | {name: annotations.corners_of(size) for name in ctx.fields(group, "corners")}

    return group | stacked([mosaic_of(row) for row in range(_TILES)])


def _contents(group: Example, sides: np.ndarray) -> tf.Tensor:
    """The part of each image that is no padding, as int32 x0, y0, x1, y1."""
    if CORNERS not in group:
        return tf.constant([[0, 0, *sides]] * _TILES, tf.int32)
    points = tf.minimum(tf.maximum(tf.cast(tf.round(group[CORNERS][..., 2:]), tf.int32), 0), sides)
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
        corners = (tf.minimum(tf.maximum(points + shifts, first), last) for points in tf.split(placed[name], 2, -1))
        placed[name] = tf.concat([*corners], -1)
    if "boxes" in placed:
        placed["boxes_valid"] &= annotations.has_area(placed["boxes"])
    for name in ctx.fields(group, "keypoints"):
        points, flags = placed[name][..., :2] + shifts[..., None, :], placed[name][..., 2:]
        is_inside = tf.reduce_all((points >= first[..., None, :]) & (points <= last[..., None, :]), -1, keepdims=True)
        placed[name] = tf.where(is_inside & (flags > 0), tf.concat([points, flags], -1), 0.0)
    return {name: tf.reshape(x, [_TILES, _TILES * x.shape[2], *x.shape[3:]]) for name, x in placed.items()}


def _areas(boxes: tf.Tensor) -> tf.Tensor:
    return tf.reduce_prod(boxes[:, 2:] - boxes[:, :2], 1)
