"""The decoder of segmentation masks."""

import functools
from collections.abc import Mapping
from typing import Annotated, Literal

import numpy as np
import tensorflow as tf

from ginfeed.registry.codecs import drawn_masks, mask_files, pillow_masks
from ginfeed.registry.core.catalog import decoder
from ginfeed.registry.core.errors import ConfigError, DataError
from ginfeed.registry.core.parameters import DECIDES_A_SHAPE, Between, Count, Level, Positive
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.decoders import mask_checks
from ginfeed.registry.kernels.resample import ImageSize
from ginfeed.registry.steps.context import Context, state_of

_Id = Annotated[int, Between(-(2**31), 2**31 - 1)]


@decoder("mask", lazy=True)
def mask(
    example: Example,
    ctx: Context,
    *,
    encoding: Literal["red", "coco_panoptic"] | None = None,
    colors: Mapping[tuple[Level, Level, Level], _Id] | None = None,
    remap: Mapping[_Id, _Id] | None = None,
    remap_default: _Id | None = None,
    divisor: Count = 1,
    threshold: Annotated[Positive, DECIDES_A_SHAPE] | None = None,
) -> Example:
    """Decodes segmentation masks to int32 ids, [H, W, 1], like Pillow's `Image.open` with no conversion.

    It takes a greyscale or palette PNG, TIFF, GIF or BMP, raw int32, or integer pixels. An RGB mask needs `encoding` or
    `colors`, and one in black and white `threshold`. Put it after the image's decoder, since a mask is for the
    image as that leaves it.

    Args:
        encoding: How an RGB mask holds its ids: 'red' is the red channel, and 'coco_panoptic' is R + 256 G + 65536 B.
        colors: For an RGB mask, a dict from (r, g, b), each from 0 to 255, to the id. Any other colour is a bad record.
        remap: A dict from old id to new id, applied last.
        remap_default: The new id of every id that `remap` does not list, such as the ignore label. Without it, such an
            id is a bad record.
        divisor: For panoptic masks, whose ids are `class * divisor + instance`. It changes no id, and serves only to
            check the classes against NUM_CLASSES.
        threshold: For masks that are pictures in black and white: the id is 1 from this level up, such as 128, and
            else 0. They may then be in any image format, JPEG too. A colour's level is its highest of R, G and B.
            If a mask has one colour throughout, and is drawn in its alpha, that is the level.
    """
    if sum(map(bool, (encoding, colors, threshold))) > 1:
        raise ConfigError("it has more than one of encoding, colors and threshold. Bind one of them.")
    if remap_default is not None and not remap:
        raise ConfigError("it has a remap_default and no remap. Bind remap, with the ids to keep, as in {7: 0, 8: 1}.")
    if not (names := ctx.fields(example, "mask")) and ctx.training:
        raise DataError(
            "Training needs masks, and this split has none. In a folder, put them in SPLIT/masks beside "
            "SPLIT/images; for records, bind the source's `features`, as in {'mask': 'KEY'}."
        )
    decoded, state = dict(example), state_of(ctx)
    for name in names:
        size = state.size_of(name, ctx.size(example)) if example[name].dtype == tf.string else None
        if threshold:
            state.samples.once(name, functools.partial(mask_checks.check_threshold, state.samples, name, threshold))
            ids = _thresholded(example[name], threshold, size, state.applies_exif)
        else:
            pixels, is_rgb = example[name], bool(encoding or colors)
            if size:
                pixels = mask_files.decode(pixels, size, is_rgb, state.applies_exif)
            if is_rgb and pixels.shape.as_list()[2:] not in ([3], [4]):
                raise ConfigError(f"'{name}' is {pixels.shape}, not RGB. Remove its encoding or colors.")
            verdict = "ids" if colors or remap else _check_sample(name, encoding, divisor, ctx)
            ids = mask_files.as_ids(_numbered(pixels, encoding) if is_rgb else pixels)
            if verdict == "all blank":
                _require_more_than_white(ids, name, ctx)
        if colors:
            by_color = {r + 256 * g + 65536 * b: number for (r, g, b), number in colors.items()}
            ids, is_known, unknown_id = _look_up(ids, by_color, mask_files.is_drawn(example[name]))
            color = [unknown_id % 256, unknown_id // 256 % 256, unknown_id // 65536]
            ctx.require(
                is_known, f"its {name} has the colour ({{}}, {{}}, {{}}), which decode.mask.colors lacks.", *color
            )
        if remap:
            ids, is_known, unknown_id = _look_up(ids, remap, mask_files.is_drawn(example[name], drawn_masks.BLANK))
            if remap_default is None:
                remedy = f"List it, or bind decode.mask.remap_default = {ctx.ignore_label} to ignore all such ids."
                ctx.require(
                    is_known, f"its {name} has the id {{}}, which decode.mask.remap lacks. {remedy}", unknown_id
                )
            else:
                ids = tf.where(is_known, ids, remap_default)
        if ctx.knows_classes:
            _require_classes(ids, name, ctx, divisor)
        decoded[name] = ids
    return decoded


def _thresholded(stored: tf.Tensor, threshold: float, size: ImageSize | None, apply_exif: bool) -> tf.Tensor:
    """A file must have `size`, which is None for pixels."""
    if size:
        levels = mask_files.decode_levels(stored, size, apply_exif)
    else:
        levels = tf.ensure_shape(mask_files.levels_of(stored), [*stored.shape[:2], 1])
    is_drawn = mask_files.is_drawn(stored)
    return tf.cond(is_drawn, lambda: tf.cast(levels, tf.int32), lambda: tf.cast(levels >= threshold, tf.int32))


def _numbered(rgb: tf.Tensor, encoding: str | None) -> tf.Tensor:
    """One number for each colour."""
    red, green, blue = tf.unstack(tf.cast(rgb[..., :3], tf.int32), axis=-1)
    return red if encoding == "red" else red + 256 * green + 65536 * blue


def _check_sample(name: str, encoding: str | None, divisor: int, ctx: Context) -> mask_checks.Verdict:
    """Raises if the values of sampled masks are no ids."""

    def to_ids(values: np.ndarray) -> np.ndarray:
        if values.ndim == 3 and not encoding:
            raise ConfigError(pillow_masks.RGB_ERROR)
        return _numbered(tf.constant(values), encoding).numpy() if values.ndim == 3 else values

    samples = state_of(ctx).samples
    classes = mask_checks.Classes(ctx.num_classes if ctx.knows_classes else None, ctx.ignore_label, divisor)
    return samples.once(name, lambda: mask_checks.check_ids(samples, name, classes, to_ids))


def _require_more_than_white(ids: tf.Tensor, name: str, ctx: Context) -> None:
    """The sampled masks were all blank, so it is still open whether 255 is their foreground."""
    is_white = ids == mask_checks.WHITE
    ctx.require(
        ~(tf.reduce_any(is_white) & tf.reduce_any(ids == 0) & tf.reduce_all(is_white | (ids == 0))),
        f"its {name} holds only 0 and 255, and no other mask that was looked at has a class. To make white the class "
        "1, bind decode.mask.threshold = 128. If it is to be ignored, list the ids in decode.mask.remap.",
    )


def _look_up(ids: tf.Tensor, table: Mapping[int, int], is_kept: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Maps ids, unless `is_kept`. Gives the new ids, where the old ones were in the table, and one that was not."""
    keys = sorted(table)
    indices = tf.reshape(tf.minimum(tf.searchsorted(keys, tf.reshape(ids, [-1])), len(keys) - 1), tf.shape(ids))
    is_known = (tf.gather(keys, indices) == ids) | is_kept
    unknown_id = tf.reduce_max(tf.where(is_known, tf.int32.min, ids))
    mapped = tf.cond(is_kept, lambda: ids, lambda: tf.gather([table[key] for key in keys], indices))
    return mapped, is_known, unknown_id


def _require_classes(ids: tf.Tensor, name: str, ctx: Context, divisor: int) -> None:
    """Makes the row a bad record unless each id is the ignore label or belongs to one of the classes."""
    counted = tf.where(ids == ctx.ignore_label, 0, ids)
    lowest, highest = tf.reduce_min(counted), tf.reduce_max(counted)
    ctx.require(
        (lowest >= 0) & (highest // divisor < ctx.num_classes),
        f"its {name} has the id {{}}, which is neither in the {ctx.num_classes} classes nor IGNORE_LABEL "
        f"({ctx.ignore_label}). Check NUM_CLASSES and IGNORE_LABEL, or bind decode.mask.remap.",
        tf.where(lowest < 0, lowest, highest),
    )
