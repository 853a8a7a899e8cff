"""`ctx.warp`: what one geometric transform does to each kind of field."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.fields import DENSE, INSTANCE_MASKS, PER_PIXEL
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.geometry import annotations
from ginfeed.registry.geometry.lazy_image import LazyImage
from ginfeed.registry.geometry.transforms import (
    Affine,
    Crop,
    Geometry,
    MoveVectors,
    Pad,
    Resize,
    apply_transform,
    at_scale,
    size_after,
)
from ginfeed.registry.kernels import native
from ginfeed.registry.kernels.resample import ImageSize, image_size
from ginfeed.registry.steps.bound_entry import BoundEntry
from ginfeed.registry.steps.trace_state import TraceState


def warp(
    example: Example, move: Geometry, state: TraceState, step: BoundEntry, size_of: Callable[[], ImageSize]
) -> Example:
    """Implements `ctx.warp`. `size_of` gives the size before the transform."""
    if not state.names(example, *PER_PIXEL, "boxes", "keypoints"):
        return dict(example)
    warped, size = dict(example), size_of()
    if state.fixed_by:
        raise ConfigError(f"it moves pixels, whose places {state.fixed_by} has noted. Put it before that step.")
    state.all_sizes = None
    after = size_after(move, size)
    if not _is_same(after, size):
        state.has_batch_shape = any(_is_same(after, sides) for sides in state.batch_sides)
    if isinstance(move, Crop | Pad | Affine):  # the others mean the same at any size
        require_one_size(example, size, state)
    if isinstance(move, Crop | Pad) and not step.entry.is_built_in:
        move = _kept_inside(move, size, state, step)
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
        own = at_scale(move, state.scales[name]) if name in state.scales else move
        pixels = _moved_vectors(warped[name], own, name, state) if state.kind(name) == "flow" else warped[name]
        warped[name] = _warp_pixels(pixels, _for_field(own, name, state), state.nearest_fill(name))
    for name in state.names(example, "boxes"):
        warped[name] = annotations.transform_boxes(example[name], move, size)
    if "boxes" in example and "boxes_valid" in example:
        warped["boxes_valid"] &= annotations.has_area(warped["boxes"])
    for name in state.names(example, "keypoints"):
        warped[name] = annotations.transform_keypoints(example[name], move, size, state.keypoint_pairs)
    for name in state.names(example, "corners"):
        warped[name] = annotations.transform_corners(example[name], move, size)
    return warped


def _is_same(one: ImageSize, other: ImageSize) -> bool:
    return one[0] is other[0] and one[1] is other[1]


def require_one_size(example: Example, size: ImageSize, state: TraceState) -> None:
    """Raises, or makes the row a bad record, if a step has added a field of another size than the image."""
    main = state.main_image(example)
    for name in state.names(example, *PER_PIXEL):
        value = example[name]
        if not isinstance(value, LazyImage) and (value.shape.rank or 0) < 3:
            continue
        own = value.size if isinstance(value, LazyImage) else image_size(value)
        expected = state.size_of(name, size)
        if name == main or all(side is other for side, other in zip(own, expected, strict=True)):
            continue
        message = (
            f"'{name}' is {{}} by {{}} pixels and '{main}' is {{}} by {{}}, so one transform cannot move both. Add "
            f"it after the steps that move pixels or, to leave it as it is, declare it 'other' with ctx.declare."
        )
        if not all(isinstance(side, int) for side in (*own, *expected)):
            state.require(tf.stack(own) == tf.stack(expected), message, *own, *size)
        elif tuple(own) != tuple(expected):
            raise ConfigError(message.format(*own, *size))


def require_paintable(example: Example, size: ImageSize, state: TraceState) -> None:
    """`require_one_size`, for a step that paints the same pixels of every image."""
    require_one_size(example, size, state)
    for name in state.names(example, "image"):
        if name in state.scales:
            raise ConfigError(
                f"it would paint other places in '{name}', which is larger than the image. To spare that field, bind "
                f"FIELD_KINDS = { {**state.bound_kinds, name: 'dense'} }"
            )


def _kept_inside(move: Crop | Pad, size: ImageSize, state: TraceState, step: BoundEntry) -> Crop | Pad:
    """Makes the row a bad record if a plugin's window does not fit. Compiled, it would be shifted in silence."""
    numbers = [side if isinstance(side, int) else tf.cast(side, tf.int32) for side in move[:4]]
    corner, sides = numbers[:2], numbers[2:]
    inner, outer = (sides, size) if isinstance(move, Crop) else (size, sides)
    room = [whole - part for whole, part in zip(outer, inner, strict=True)]
    fits = [(start >= 0) & (start <= most) for start, most in zip(corner, room, strict=True)]
    if all(each is True for each in fits):
        return move
    message = (
        f"{step!r} gave a {type(move).__name__} with the top {{}}, left {{}}, height {{}} and width {{}}, which does "
        "not fit its image of {} by {} pixels. Keep the window within ctx.size(example)."
    )
    state.require(tf.stack(fits), message, *numbers, *size)
    if not any(map(tf.is_tensor, (*corner, *room))):
        raise ConfigError(message.format(*numbers, *size))
    state.may_fail |= any(map(tf.is_tensor, room))  # a window that is too large fits nowhere
    top, left = tf.unstack(tf.maximum(tf.minimum(tf.stack(corner), tf.stack(room)), 0))
    return move._replace(top=top, left=left)


def _moved_vectors(flow: tf.Tensor | LazyImage, move: Geometry, name: str, state: TraceState) -> tf.Tensor | LazyImage:
    if isinstance(move, Crop | Pad):
        return flow
    if isinstance(move, Affine) and isinstance(move.fill, str):
        raise ConfigError(f"its fill '{move.fill}' would copy '{name}' without mirroring the vectors. Bind a number.")
    vectors = MoveVectors(move, state.missing_values.get(name))
    return flow.then(vectors) if isinstance(flow, LazyImage) else vectors.apply_to_image(flow)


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
    axes = "" if is_first else " Its channels must come last."
    likely = "mask" if state.kind(name) == "label" else "flow" if "flow" in name and shape[-1] == 2 else "dense"
    raise ConfigError(
        f"{problem} Say what it is: 'dense' for values such as depth or a target image, 'flow' for vectors, 'mask' for "
        f"class ids, 'image' for one more input, or 'other' if it must not move.{axes} Bind "
        f"FIELD_KINDS = {declared | {name: likely}}"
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
    if state.kind(field) not in DENSE or field in state.dense_images:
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
