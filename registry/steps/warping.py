"""`ctx.warp`: what one geometric transform does to each kind of field."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.fields import INSTANCE_MASKS, PER_PIXEL, Example
from ginfeed.registry.geometry import annotations
from ginfeed.registry.geometry.lazy_image import LazyImage
from ginfeed.registry.geometry.transforms import Affine, Geometry, Pad, Resize, apply_transform
from ginfeed.registry.kernels import native
from ginfeed.registry.kernels.resample import ImageSize
from ginfeed.registry.steps.bound_entry import BoundEntry
from ginfeed.registry.steps.trace_state import TraceState


def warp(
    example: Example, move: Geometry, state: TraceState, step: BoundEntry, size_of: Callable[[], ImageSize]
) -> Example:
    """Implements `ctx.warp`. `size_of` gives the size before the transform."""
    if not state.names(example, *PER_PIXEL, "boxes", "keypoints"):
        return dict(example)
    warped, size = dict(example), size_of()
    state.transforms += (move,)
    has_plain_masks = INSTANCE_MASKS in example.keys() - state.kinds.keys() and example[INSTANCE_MASKS].shape.rank == 3
    state.masks_have_own_size |= has_plain_masks and not fits_image(example[INSTANCE_MASKS], size)
    if has_plain_masks and not state.masks_have_own_size:  # as a plugin's step sees them, and not as bits
        masks = tf.transpose(warped.pop(INSTANCE_MASKS), [1, 2, 0])
        masks = apply_transform(_unreflected(move), masks, ignore_label=0)
        refuse_unknown_kinds(warped, size, state, step)
        warped[INSTANCE_MASKS] = tf.transpose(masks, [2, 0, 1])
    else:
        refuse_unknown_kinds(example, size, state, step)
        if has_plain_masks and not isinstance(move, Resize):  # which leaves them right, whatever they span
            raise ConfigError(
                f"'{INSTANCE_MASKS}' is {example[INSTANCE_MASKS].shape}, and not of the image's size, so it cannot "
                "follow this transform. Give whole masks, and use @label.crop_masks() for small ones. To leave it as "
                f"it is, bind FIELD_KINDS = {{'{INSTANCE_MASKS}': 'per_box'}}"
            )
    for name in state.names(example, *PER_PIXEL):
        warped[name] = _warp_pixels(example[name], _for_field(move, name, state), state.nearest_fill(name))
    for name in state.names(example, "boxes"):
        warped[name] = annotations.transform_boxes(example[name], move, size)
    if "boxes" in example and "boxes_valid" in example:
        warped["boxes_valid"] &= annotations.has_area(warped["boxes"])
    for name in state.names(example, "keypoints"):
        warped[name] = annotations.transform_keypoints(example[name], move, size, state.keypoint_pairs)
    for name in state.names(example, "corners"):
        warped[name] = annotations.transform_corners(example[name], move, size)
    return warped


def fill_of(field: str, fill: float, state: TraceState) -> float:
    if (nearest := state.nearest_fill(field)) is not None:
        return nearest
    return fill if state.kind(field) == "image" or field in state.dense_images else 0


def refuse_unknown_kinds(example: Example, size: ImageSize, state: TraceState, step: BoundEntry) -> None:
    """Raises for a field that has the image's size and no kind, which would be left behind."""
    sides = [side if isinstance(side, int) else tf.get_static_value(side) for side in size]
    for name in state.names(example, "other", "label", "per_box"):
        if name in state.kinds or example[name].dtype == tf.string or (example[name].shape.rank or 0) < 2:
            continue
        shape = example[name].shape.as_list()
        if None in sides or shape.count(None) > 1:
            state.may_be_per_pixel.setdefault(name, step)
        else:
            refuse_if_per_pixel(name, shape, sides, state)


def refuse_if_per_pixel(name: str, shape: Sequence[int], size: Sequence[int], state: TraceState) -> None:
    is_first, is_last = (list(sides) == list(size) for sides in (shape[:2], shape[-2:]))
    if not (is_first or is_last or list(shape[1:3]) == list(size)):
        return
    declared = dict(state.bound_kinds)
    problem = f"it moves the image's pixels, and '{name}', which has their height and width {tuple(size)}, would stay."
    if state.kind(name) == "per_box":
        raise ConfigError(
            f"{problem} Instance masks follow under the name '{INSTANCE_MASKS}'. To leave it as it is, bind "
            f"FIELD_KINDS = {declared | {name: 'per_box'}}"
        )
    raise ConfigError(
        f"{problem} Say what it is: 'dense' for values such as depth or a target image, 'mask' for class ids, 'image' "
        f"for one more input, or 'other' if it must not move.{' Its channels must come last.' * (not is_first)} Bind "
        f"FIELD_KINDS = {declared | {name: 'mask' if state.kind(name) == 'label' else 'dense'}}"
    )


def _warp_pixels(pixels: tf.Tensor | LazyImage, move: Geometry, nearest_fill: float | None) -> tf.Tensor | LazyImage:
    if isinstance(pixels, LazyImage):
        return pixels.then(move)
    # Other transforms are as fast in TensorFlow's own ops, which XLA can still compile.
    if isinstance(move, Resize) and native.suits(pixels):
        return LazyImage.of(pixels, nearest_fill).then(move).materialize()
    return apply_transform(move, pixels, nearest_fill)


def _for_field(move: Geometry, field: str, state: TraceState) -> Geometry:
    if state.kind(field) == "mask_bits":
        return _unreflected(move)
    if state.kind(field) != "dense" or field in state.dense_images:
        return move
    if isinstance(move, Resize):
        return move._replace(rounded=False)
    return move._replace(fill=0) if isinstance(move, Pad | Affine) and not isinstance(move.fill, str) else move


def _unreflected(move: Geometry) -> Geometry:
    """The mirrored copy of an object gets no box, so it is no part of the object's mask."""
    return move._replace(fill=0) if isinstance(move, Affine) else move


def fits_image(masks: tf.Tensor, size: ImageSize) -> bool:
    """Whether [N, H, W] masks have the image's size, as far as shapes tell."""
    return bool(masks.shape[1:].is_compatible_with([side if isinstance(side, int) else None for side in size]))
