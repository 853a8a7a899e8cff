"""Images of any aspect ratio as sequences of patches of one length, as NaFlex vision transformers take them."""

from typing import Annotated, Literal

import tensorflow as tf

from ginfeed.registry.core.catalog import augmenter
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.fields import PATCH_COORD, PATCH_VALID, PATCHES, PER_PIXEL
from ginfeed.registry.core.parameters import DECIDES_A_SHAPE, Between, Side, drawn_method
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.geometry.transforms import Resize
from ginfeed.registry.kernels.resample import Method
from ginfeed.registry.steps.context import Context, running_step, state_of

_Length = Annotated[int, Between(1, 2**20), DECIDES_A_SHAPE]

# timm's search for the scale. Where a side just reaches a patch's edge, these decide the size.
_LOWEST_SCALE, _HIGHEST_SCALE, _HALVINGS = 1e-6, 100.0, 24


@augmenter("resize_to_patches", needs=None, lazy=True)
def resize_to_patches(
    example: Example,
    ctx: Context,
    *,
    patch_size: Side = 16,
    length: _Length = 576,
    method: Method | Literal["random"] = "bicubic",
) -> Example:
    """Resizes to as many whole patches as a sequence holds, at about the same aspect, like timm's `ResizeToSequence`.

    It antialiases and gives uint8, as Pillow does. Follow it with `patchify`.

    Args:
        patch_size: The side of a patch, in pixels.
        length: The most patches.
        method: The interpolation: 'bilinear', 'bicubic', 'nearest', 'area' or 'lanczos3'. 'random' draws bilinear or
            bicubic, as timm does.
    """
    sides = tf.cast(tf.stack(ctx.size(example)), tf.float64)

    def grid(scale: tf.Tensor) -> tf.Tensor:
        return tf.maximum(tf.math.ceil(sides * scale / patch_size), 1)

    def halve(low: tf.Tensor, high: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        middle = (low + high) / 2
        fits = tf.reduce_prod(grid(middle)) <= length
        return tf.where(fits, middle, low), tf.where(fits, high, middle)

    start = tf.constant(_LOWEST_SCALE, tf.float64), tf.constant(_HIGHEST_SCALE, tf.float64)
    scale, _ = tf.while_loop(lambda *_: True, halve, start, maximum_iterations=_HALVINGS)
    height, width = tf.unstack(tf.cast(grid(scale), tf.int32) * patch_size)
    is_rounded = ctx.pixel_range == "0..255" and not ctx.is_deep
    return ctx.warp(example, Resize(height, width, drawn_method(ctx, method), antialias=True, rounded=is_rounded))


@augmenter("patchify", needs=None)
def patchify(example: Example, ctx: Context, *, patch_size: Side = 16, length: _Length = 576) -> Example:
    """Cuts the image into a sequence of patches, padded with zeros, like timm's `Patchify` and `NaFlexCollator`.

    In place of `image` it gives `patches` [length, patch_size * patch_size * channels], `patch_coord` [length, 2], each
    patch's row and column, and `patch_valid` [length].

    Args:
        patch_size: The side of a patch, in pixels. An image that is not of whole patches is a bad record.
        length: The length of the sequence. An image with more patches is a bad record.
    """
    others = [name for name in ctx.fields(example, *PER_PIXEL) if name != "image"]
    if others or "image" not in example:
        raise ConfigError(f"it takes `image` and no other field with pixels, and there are {list(example)}.")
    image, size = example["image"], tf.stack(ctx.size(example))
    rows, columns = tf.unstack(size // patch_size)
    message = (
        f"it is {{}} by {{}} pixels, which are not at most {length} whole patches of {patch_size}. Put "
        "@augment.resize_to_patches() first, with the same patch_size and length."
    )
    ctx.require((size % patch_size == 0) & (rows * columns <= length), message, *tf.unstack(size))
    line = patch_size * image.shape[2]
    lines = tf.reshape(image[: rows * patch_size, : columns * patch_size], [rows, patch_size, columns, line])
    patches = tf.reshape(tf.transpose(lines, [0, 2, 1, 3]), [rows * columns, patch_size * line])[:length]
    patches = tf.pad(patches, [[0, length - tf.shape(patches)[0]], [0, 0]])
    numbers, across = tf.range(length), tf.maximum(columns, 1)
    is_valid = numbers < rows * columns
    ctx.declare(PATCHES, "image")
    state_of(ctx).fixed_by = repr(running_step(ctx))
    return {name: value for name, value in example.items() if name != "image"} | {
        PATCHES: tf.ensure_shape(patches, [length, patch_size * line]),
        PATCH_COORD: tf.where(is_valid[:, None], tf.stack([numbers // across, numbers % across], 1), 0),
        PATCH_VALID: is_valid,
    }
