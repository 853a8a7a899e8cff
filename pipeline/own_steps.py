"""The steps that the engine adds to every config, so that batches have the promised form."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from ginfeed.registry.catalog import Entry
from ginfeed.registry.context import Context
from ginfeed.registry.errors import ConfigError, DataError
from ginfeed.registry.fields import Example
from ginfeed.registry.labels import encodings
from ginfeed.registry.step import Step


def _step(name: str, function: Callable[[Example, Context], Example], **declared: Any) -> Step:
    return Step(Entry("", name, function, **declared))


def settle(fields: Sequence[str]) -> Step:
    """After decoding: the fields that were asked for are there, stray text is gone, and labels are 32-bit."""

    def step(example: Example, ctx: Context) -> Example:
        if missing := [name for name in fields if name not in example and ctx.kind(name) not in ("label", "mask")]:
            raise DataError(
                f"The data has no field '{missing[0]}'; it gave {', '.join(example) or 'none'}. "
                "Check EXTRA_FIELDS and Pipeline.fields."
            )
        is_text = {name: getattr(value, "dtype", None) == tf.string for name, value in example.items()}
        settled = {name: value for name, value in example.items() if name in fields or not is_text[name]}
        for name in ctx.fields(settled, "image", "mask"):
            if is_text[name]:
                raise ConfigError(
                    f"'{name}' is still an encoded file. Add @decode.{ctx.kind(name)}() to Pipeline.decode."
                )
        for name in ctx.fields(settled, "label"):
            if not is_text[name]:
                label = settled[name]
                settled[name] = (
                    tf.saturate_cast(label, tf.int32) if label.dtype.is_integer else tf.cast(label, tf.float32)
                )
        return settled

    # As a decoder it is shown pictures as they are, deferred or not.
    return Step(Entry("decode", "fields", step, lazy=True))


def require_size(size: tuple[int, int]) -> Step:
    def step(example: Example, ctx: Context) -> Example:
        fixed = dict(example)
        for name in ctx.fields(example, "image", "mask"):
            found = tf.shape(example[name])[:2]
            message = (
                f"its {name} is not {size[0]} by {size[1]} pixels like the others, and no step resizes it. "
                "Use a preset that resizes, such as imagenet.gin. Its height and width:"
            )
            with tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(found == size), [message, found])]):
                fixed[name] = tf.ensure_shape(example[name], [*size, None])
        return fixed

    return _step("check size", step)


def check_labels(one_hot: bool) -> Step:
    """Class numbers are within the classes. With a mixer they become one-hot, in evaluation too."""

    def step(example: Example, ctx: Context) -> Example:
        for name in ctx.fields(example, "label"):
            label = example[name]
            if one_hot:
                example = {**example, **encodings.one_hot({name: label}, ctx)}
            elif label.dtype.is_integer and ctx.knows_classes:
                encodings.require_in_range(label, ctx, padded=label.shape.rank > 0)
        return example

    return _step("one-hot labels for Pipeline.mix" if one_hot else "check labels", step)


def cast(dtype: str) -> Step:
    def convert(image: tf.Tensor) -> tf.Tensor:
        if dtype == "uint8" and image.dtype != tf.uint8:
            image = tf.clip_by_value(tf.round(image), 0, 255)
        return tf.cast(image, dtype)

    def step(example: Example, ctx: Context) -> Example:
        if dtype == "uint8" and ctx.pixel_range != "0..255":
            raise ConfigError(
                f"DTYPE = 'uint8' needs pixels in 0..255, and they are {ctx.pixel_range}. Bind NORMALIZE = [], "
                "or take out the step that scales them, and normalise in the model."
            )
        return ctx.map_images(example, convert)

    return _step("cast", step)
