"""The steps that the engine adds to every config, so that batches have the promised form."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import tensorflow as tf

from ginfeed.registry.codecs import exif, mask_files
from ginfeed.registry.core.catalog import Entry
from ginfeed.registry.core.errors import ConfigError, DataError
from ginfeed.registry.core.fields import DENSE, HAS_LABEL, INSTANCE_MASKS, PER_PIXEL, Kind
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.geometry import annotations
from ginfeed.registry.geometry.lazy_image import LazyImage
from ginfeed.registry.kernels.resample import ImageSize, image_size
from ginfeed.registry.labels import captions, encodings
from ginfeed.registry.mixers.mixup_cutmix import require_mixable
from ginfeed.registry.steps.box_rows import PER_BOX
from ginfeed.registry.steps.context import Context, state_of
from ginfeed.registry.steps.source import TILE_SHIFT
from ginfeed.registry.steps.step import Step

_Value: TypeAlias = tf.Tensor | LazyImage
FIRST_FRAME_SIZE = "first frame"  # a field from `StepRunner` to `check_sizes`
_OPTIONAL = ("boxes_valid", "prev_mask")  # the engine makes the first, and videos are often labelled in few frames


def implicit_step(name: str, function: Callable[[Example, Context], Example], lazy: bool = False) -> Step:
    return Step(Entry("", name, function, lazy=lazy))


def shift_tiles(most: int) -> Step:
    """Draws how far a tile moves from the grid. It comes before the fetch, which reads the tile."""

    def step(row: Example, ctx: Context) -> Example:
        return {**row, TILE_SHIFT: ctx.integer("shift", -most, most + 1, [2])}

    return implicit_step("shift tiles", step, lazy=True)


def conform_fields(fields: Sequence[str]) -> Step:
    """After decoding: the fields that were asked for are there, stray text is gone, and dtypes are as promised."""

    def conformed(name: str, value: _Value, kind: Kind) -> _Value:
        if isinstance(value, LazyImage):
            return value
        if kind == "text" and value.dtype != tf.string:
            raise DataError(f"'{name}' is declared as text, and holds {value.dtype.name}. Check FIELD_KINDS.")
        if value.dtype == tf.string:
            if kind in PER_PIXEL:
                decoder = "mask" if kind == "mask" else "image"
                raise ConfigError(f"'{name}' is still an encoded file. Add @decode.{decoder}() to Pipeline.decode.")
            return value
        if kind == "mask":
            return mask_files.as_ids(value)
        if kind == "keypoints" and value.shape[-1] == 2:
            value = tf.concat([value, tf.ones_like(value[..., :1]) * annotations.VISIBLE], -1)
        if name == "boxes_crowd":
            return tf.cast(value, tf.bool)
        is_label = kind == "label" or name.endswith("_label")
        if is_label and value.dtype.is_integer:
            return tf.saturate_cast(value, tf.int32)
        return tf.cast(value, tf.float32) if kind in ("label", "boxes", "keypoints") else value

    def step(example: Example, ctx: Context) -> Example:
        state = state_of(ctx)
        absent = [name for name in fields if name not in example and ctx.kind(name) != "label"]
        # A test set may withhold its annotations, but not some of those that go with its boxes.
        optional = () if ctx.training else ("mask", *DENSE) if "boxes" in example else ("mask", *DENSE, *PER_BOX)
        for name in absent:
            if ctx.kind(name) not in optional and name not in _OPTIONAL:
                hint = (
                    f" For a mask of each object, ask for '{INSTANCE_MASKS}'."
                    if name == "mask" and "boxes" in example
                    else ""
                )
                raise DataError(
                    f"The data has no field '{name}'; it gave {', '.join(example) or 'none'}. "
                    f"Check EXTRA_FIELDS and Pipeline.fields.{hint}"
                )
        state.absent = [name for name in absent if name != "boxes_valid" or "boxes" in absent]
        example = example | {name: _dense(name, example, ctx) for name in ctx.fields(example, *DENSE)}
        is_text = {name: getattr(value, "dtype", None) == tf.string for name, value in example.items()}
        kept = [name for name in example if name in fields or not is_text[name] or ctx.kind(name) != "other"]
        return {name: conformed(name, example[name], ctx.kind(name)) for name in kept}

    return implicit_step("conform fields", step, lazy=True)


def _dense(name: str, example: Example, ctx: Context) -> _Value:
    """A dense field as [H, W, C]: uint8 if it is an image like the example's own, and else float32."""
    value, state = example[name], state_of(ctx)
    if isinstance(value, LazyImage):
        value = value.materialize()
    if value.dtype == tf.string:
        return value
    if value.shape.rank not in (2, 3):
        raise DataError(f"A dense field must be [H, W] or [H, W, C], and '{name}' is {value.shape}.")
    value = value[..., None] if value.shape.rank == 2 else value
    if ctx.kind(name) == "flow" and value.shape[2] != 2:
        raise ConfigError(
            f"'{name}' has {value.shape[2]} bands, and a 'flow' field has two: dx and dy, in pixels. Save those as "
            ".flo or .npy, or declare it 'dense' in FIELD_KINDS."
        )
    images = [example[image] for image in ctx.fields(example, "image")]
    channels = [(image.origin_spec if isinstance(image, LazyImage) else image).shape[2:] for image in images]
    is_like_image = value.dtype == tf.uint8 and value.shape[2:] in channels and ctx.kind(name) == "dense"
    if is_like_image and name not in state.missing_values:
        state.dense_images |= {name}
        return value
    return tf.cast(value, tf.float32)


def check_sizes() -> Step:
    """An example's images have one size, which is also the annotated one. Boxes and keypoints get its pixels."""

    def step(example: Example, ctx: Context) -> Example:
        state = state_of(ctx)
        images = [name for name in ctx.fields(example, *PER_PIXEL) if _is_decoded(example[name])]
        images.sort(key=lambda name: (name in state.scales, ctx.kind(name) not in ("image", "mask")))
        sizes = {name: _size(example[name]) for name in images}
        if sizes:
            size = sizes[images[0]]
            example = annotations.in_pixels(example, size)
            stated = example.pop(annotations.SIZE, None)
            if stated is not None:
                sizes["annotation"] = tuple(tf.unstack(tf.where(stated > 0, stated, tf.stack(size))))
            if FIRST_FRAME_SIZE in example:
                sizes[FIRST_FRAME_SIZE] = tuple(tf.unstack(example.pop(FIRST_FRAME_SIZE)))
        elif annotations.IN_FRACTIONS in example:
            raise ConfigError("the boxes are fractions of the image, so it needs @decode.image() in Pipeline.decode.")
        for name in list(sizes)[1:]:
            _require_in_step(ctx, images[0], size, name, sizes[name])
        return {name: value for name, value in example.items() if name not in (annotations.SIZE, annotations.AS_STORED)}

    return implicit_step("compare sizes", step, lazy=True)


def _require_in_step(ctx: Context, image: str, size: ImageSize, name: str, found: ImageSize) -> None:
    scale, expected = state_of(ctx).scales.get(name), state_of(ctx).size_of(name, size)
    message = f"its {image} is {{}} by {{}} pixels, but its {name} is {{}} by {{}}"
    if scale:
        message += f", and not {scale} times that. Mend the pair, or FIELD_SCALES."
    else:
        message += f". Give them one size. {exif.IF_TURNED}"
    if not scale and ctx.kind(name) in PER_PIXEL:
        message += f" If it is always N times as large, bind FIELD_SCALES = {{{{{name!r}: N}}}}"
    if all(isinstance(side, int) for side in (*expected, *found)):
        if expected != found:
            raise DataError(f"In each example, {message.format(*size, *found)}")
        return
    holds = tf.reduce_all(tf.stack(expected) == tf.stack(found))
    ctx.require(holds, message, *size, *found)
    tf.debugging.Assert(holds, [message])  # a crop must not even be tried


def _size(image: _Value) -> ImageSize:
    if isinstance(image, LazyImage):
        return image.size
    return image_size(image[..., None] if image.shape.rank == 2 else image)


def _is_decoded(image: _Value) -> bool:
    return isinstance(image, LazyImage) or (image.dtype != tf.string and image.shape.rank not in (0, 1))


def require_size(size: tuple[int, int]) -> Step:
    def step(example: Example, ctx: Context) -> Example:
        fixed = dict(example)
        for name in ctx.fields(example, *PER_PIXEL):
            found, own = tf.shape(example[name])[:2], state_of(ctx).size_of(name, size)
            message = (
                f"its {name} is not {own[0]} by {own[1]} pixels like the others, and no step resizes it. "
                "Use a preset that resizes, such as imagenet.gin. Its height and width:"
            )
            with tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(found == own), [message, found])]):
                fixed[name] = tf.ensure_shape(example[name], [*own, None])
        return fixed

    return implicit_step("check size", step)


def check_labels(mixers: Sequence[Step]) -> Step:
    """Class numbers are within the classes. With a mixer they become one-hot, in evaluation too."""

    def step(example: Example, ctx: Context) -> Example:
        for name in ctx.fields(example, "label"):
            label, has_label = example[name], example.get(HAS_LABEL)
            label = label if has_label is None else tf.where(has_label, label, tf.zeros_like(label))
            if mixers:
                require_mixable(label, mixers if ctx.training else (), ctx)
                label = encodings.one_hot({name: label}, ctx)[name]
                example = {**example, name: label if has_label is None else label_or_none(label, has_label)}
            elif label.dtype.is_integer and ctx.knows_classes:
                encodings.require_in_range(label, ctx, padded=label.shape.rank > 0)
        for name in ctx.fields(example, "per_box"):
            if not (name.endswith("boxes_label") and example[name].dtype.is_integer and ctx.knows_classes):
                continue
            lowest, highest = tf.reduce_min(example[name]), tf.reduce_max(example[name])
            message = (
                f"a box's label {{}} is outside the {ctx.num_classes} classes, which count from 0. Check NUM_CLASSES."
            )
            ctx.require((lowest >= 0) & (highest < ctx.num_classes), message, tf.where(lowest < 0, lowest, highest))
        return example

    return implicit_step("one-hot labels for Pipeline.mix" if mixers else "check labels", step)


def choose_texts() -> Step:
    """A text field of which no step has chosen gives its first choice."""

    def step(example: Example, ctx: Context) -> Example:
        return example | {name: captions.first_of(example[name]) for name in ctx.fields(example, "text")}

    return implicit_step("choose texts", step)


def label_or_none(label: tf.Tensor, has_label: tf.Tensor) -> tf.Tensor:
    """A row with no label has -1 for a class number, and zeros for a vector."""
    return tf.where(has_label, label, tf.constant(-1 if label.dtype.is_integer else 0, label.dtype))


def cast(dtype: str) -> Step:
    def convert(image: tf.Tensor) -> tf.Tensor:
        if dtype == "uint8" and image.dtype != tf.uint8:
            image = tf.clip_by_value(tf.round(image), 0, 255)
        return tf.cast(image, dtype)

    def step(example: Example, ctx: Context) -> Example:
        if dtype == "uint8" and ctx.pixel_range != "0..255":
            raise ConfigError(
                f"DTYPE = 'uint8' needs pixels in 0..255, but {state_of(ctx).range_set_by} leaves them "
                f"{ctx.pixel_range}. "
                "Take that step out (in most presets, bind NORMALIZE = []), or use 'bfloat16'."
            )
        converted = ctx.map_images(example, convert)
        for name in ctx.fields(example, "image") if dtype == "float16" and ctx.is_deep else ():
            message = f"its {name} has a value that is too large for float16. Bind DTYPE = 'bfloat16' or 'float32'."
            ctx.require(tf.math.is_finite(converted[name]), message)
        return converted

    return implicit_step("cast", step)
