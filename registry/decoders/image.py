"""The image decoder. Of most JPEGs it reads only the header, so that a crop can decode just its window."""

import functools
from collections.abc import Callable
from typing import Annotated, Literal, Protocol, runtime_checkable

import numpy as np
import tensorflow as tf

from ginfeed.registry.codecs import band_files, exif, image_files, pillow_files, python_files
from ginfeed.registry.codecs.band_files import Bands
from ginfeed.registry.codecs.byte_strings import part
from ginfeed.registry.core.catalog import decoder
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.fields import Example
from ginfeed.registry.core.parameters import DECIDES_A_SHAPE, Between, Level
from ginfeed.registry.core.tensor_types import BoolLike
from ginfeed.registry.decoders import probing
from ginfeed.registry.decoders.conversion import Channels, Conversion
from ginfeed.registry.geometry import annotations
from ginfeed.registry.geometry.lazy_image import LazyImage
from ginfeed.registry.steps.context import Context, state_of

_Value = Annotated[float, Between(-1e30, 1e30), DECIDES_A_SHAPE]
_Level = Annotated[Level, DECIDES_A_SHAPE]
_NEEDS_RANGE = (
    "its values are not uint8, and only you know which are black and white. Bind decode.image.value_range = "
    "(0, 65535), or the range that your data can have."
)


@runtime_checkable
class ImageHandle(Protocol):
    """A reference to an image, which a fetch may give in place of the file's bytes if it can reach the pixels faster.

    The disk cache and raw records do. `open` may fall back on `open_bytes`, which opens an encoded file.
    """

    @property
    def data(self) -> tf.Tensor | None:
        """The encoded file, if there is one."""

    def open(self, open_bytes: Callable[[tf.Tensor], LazyImage]) -> LazyImage: ...


@decoder("image", lazy=True)
def image(
    example: Example,
    ctx: Context,
    *,
    dct: Literal["accurate", "fast"] = "accurate",
    exif: Literal["apply", "ignore"] = "apply",
    channels: Channels = 3,
    value_range: tuple[_Value, _Value] | None = None,
    background: _Level | tuple[_Level, _Level, _Level] | None = None,
    has_alpha: bool = False,
) -> Example:
    """Decodes image files of any supported format, by default like Pillow's `Image.open(file).convert('RGB')`.

    Images that are pixels already are converted in the same way. It also decodes the files of dense fields, to their
    own bands and values.

    Args:
        dct: The inverse DCT for JPEGs. 'accurate' gives the same pixels as Pillow, and 'fast' is TensorFlow's default.
        exif: 'apply' turns the image upright by its EXIF orientation, like Pillow's `ImageOps.exif_transpose`. 'ignore'
            leaves it as it is stored, as `Image.open` does.
        channels: 3 gives RGB and 1 grey, from either, and both drop alpha. 'keep' gives all bands, alpha too. Their
            number is learnt from the data, and a file with another is a bad record.
        value_range: The stored values of black and white, such as (0, 4095). They become 0 and 255, in float32, and
            nothing is rounded or clipped. None gives uint8.
        background: A level from 0 to 255, or one each for red, green and blue, to lay transparent images on, like
            Pillow's `Image.alpha_composite`.
        has_alpha: True says that the last of two or four bands is alpha, where the data does not, as in an array.
    """
    if value_range is not None and value_range[0] == value_range[1]:
        raise ConfigError(f"value_range = {value_range} must be two different values, those of black and of white.")
    conversion = Conversion(channels=channels, value_range=value_range, background=background, has_alpha=has_alpha)
    state, apply_exif = state_of(ctx), exif == "apply"
    state.is_deep |= value_range is not None
    decoded = dict(example)
    for name in ctx.fields(example, "image"):
        value = example[name]
        is_file = isinstance(value, ImageHandle) or value.dtype == tf.string
        if is_file or value_range is not None:
            check = functools.partial(probing.check_first, state.samples, name, conversion)
            state.samples.once((name, conversion), check)
        if not is_file:
            decoded[name] = _from_pixels(value, name, ctx, conversion)
        elif conversion == Conversion():
            decoded[name] = _opened(value, dct, apply_exif)
        else:
            decoded[name] = _from_file(value, name, ctx, conversion, conversion.file_options(dct, apply_exif))

    file = example.get("image")
    while isinstance(file, ImageHandle):  # a raw record's may hold the disk cache's
        file = file.data
    may_be_turned = apply_exif and file is not None and file.dtype == tf.string
    orientation = functools.cache(lambda: image_files.orientation(file))
    for name in ctx.fields(example, "dense"):
        if example[name].dtype == tf.string:
            decoded[name] = _dense_from_file(example[name], name, ctx, band_files.Options(dct, apply_exif))
        if may_be_turned and decoded[name].shape.rank in (2, 3):
            decoded[name] = _turned_with_image(decoded[name], example[name], orientation(), ctx.size(decoded))
    if annotations.AS_STORED in example and may_be_turned:
        decoded[annotations.ORIENTATION] = tf.where(example[annotations.AS_STORED], orientation(), 1)
    return decoded


def _opened(file: tf.Tensor | ImageHandle, dct: image_files.Dct, apply_exif: bool) -> LazyImage:
    if isinstance(file, ImageHandle):
        return file.open(functools.partial(_opened, dct=dct, apply_exif=apply_exif))
    return _lazy(image_files.open_image(file, dct=dct, apply_exif=apply_exif), dct)


def _lazy(opened: image_files.Opened, dct: image_files.Dct) -> LazyImage:
    height, width = tf.unstack(opened.size)
    return LazyImage(functools.partial(image_files.read, dct=dct), opened, ((height, width),))


def _from_pixels(pixels: tf.Tensor, name: str, ctx: Context, conversion: Conversion) -> tf.Tensor:
    pixels = pixels[:, :, None] if pixels.shape.rank == 2 else pixels
    if pixels.shape.rank != 3 or not pixels.shape[2] or pixels.dtype.is_complex:
        raise ConfigError(f"'{name}' must be real numbers of [H, W] or [H, W, C] with a fixed C, not {pixels.shape}.")
    samples, count = state_of(ctx).samples, pixels.shape[2]

    def sampled() -> list[np.ndarray]:
        return [np.atleast_3d(x) for x in samples.of(name, probing.SAMPLED).values() if not isinstance(x, bytes)]

    if pixels.dtype != tf.uint8 and conversion.value_range is None:
        raise probing.range_error(name, sampled() or [np.zeros(1, pixels.dtype.as_numpy_dtype)])
    white = pillow_files.white_of(np.dtype(pixels.dtype.as_numpy_dtype))
    if (colors := conversion.count_colors(count, False)) not in (1, 3) and conversion.channels != "keep":
        advice = python_files.bands_advice(count)
        if count > 4 or not samples.once((name, "opaque"), lambda: all(map(python_files.is_opaque, sampled()))):
            raise ConfigError(f"it cannot convert '{name}': {advice}")
        ctx.require(tf.cast(pixels[..., -1], tf.float32) == float(white), advice)
        colors -= 1
    _check_background(conversion, colors, count)
    return conversion.apply(Bands(pixels, False, white), colors)


def _from_file(
    file: tf.Tensor, name: str, ctx: Context, conversion: Conversion, options: band_files.Options
) -> tf.Tensor | LazyImage:
    kept = None
    if conversion.channels == "keep":
        kept = _form_of(name, ctx, conversion, needs_range=options.as_uint8).bands
        _check_background(conversion, kept, None)

    def converted() -> tf.Tensor:
        bands = band_files.decode(file, options)
        if options.as_uint8:
            bands = _checked(bands, bands.white == 255, _NEEDS_RANGE)
        count = tf.shape(bands.values)[2]
        colors = conversion.count_colors(count, bands.has_alpha)
        if kept is not None:
            message = f"its {name} has {{}} bands, and others have {kept}. Give all the same"
            message += ", or bind decode.image.channels = 3." if kept <= 4 else "."
            return conversion.apply(_checked(bands, colors == kept, message, colors), kept)

        def is_opaque() -> tf.Tensor:
            return tf.reduce_all(tf.cast(bands.values[..., -1], tf.float32) == bands.white)

        colors -= tf.cast(tf.cond((colors == 2) | (colors == 4), is_opaque, lambda: False), tf.int32)
        advice = python_files.bands_advice("{}")
        return conversion.apply(_checked(bands, (colors == 1) | (colors == 3), advice, colors), colors)

    if conversion.channels != 3 or not options.as_uint8:
        return converted()
    opened = tf.cond(  # a JPEG has no alpha, so it can still be decoded by windows
        part(file, 0, len(image_files.JPEG_START)) == image_files.JPEG_START,
        lambda: image_files.open_image(file, dct=options.dct, apply_exif=options.apply_exif),
        lambda: image_files.from_pixels(converted()),
    )
    return _lazy(opened, options.dct)


def _check_background(conversion: Conversion, colors: int, count: int | None) -> None:
    """`count` is the number of all bands, if that is static."""
    if conversion.channels != "keep" or conversion.background is None:
        return
    if colors == count and count in (2, 4):
        raise ConfigError(f"none of the {count} bands is known as alpha. Bind decode.image.has_alpha = True.")
    if isinstance(conversion.background, tuple) and colors != 3:
        raise ConfigError("its background is RGB, and the images are not. Bind decode.image.background = 255.")


def _dense_from_file(file: tf.Tensor, name: str, ctx: Context, options: band_files.Options) -> tf.Tensor:
    form = _form_of(name, ctx, Conversion(channels="keep"), needs_range=False)
    bands = band_files.decode(file, options._replace(as_uint8=form.is_uint8))
    if form.is_uint8:
        bands = _checked(bands, bands.white == 255, f"its {name} is not uint8, as others are. Save all alike.")
    count = tf.shape(bands.values)[2]
    message = f"its {name} has {{}} bands, and others have {form.bands}. Save all alike."
    return tf.ensure_shape(_checked(bands, count == form.bands, message, count).values, [None, None, form.bands])


def _turned_with_image(
    values: tf.Tensor, stored: tf.Tensor, orientation: tf.Tensor, size: tuple[int | tf.Tensor, int | tf.Tensor]
) -> tf.Tensor:
    """Turns a dense field by its image's orientation, unless it has its own, or its size shows that it is upright."""
    values = values[..., None] if values.shape.rank == 2 else values

    def turned_if_needed() -> tf.Tensor:
        turned = exif.upright(values, orientation)
        is_needed = tf.reduce_all(tf.shape(turned)[:2] == tf.stack(size))
        if stored.dtype == tf.string:
            is_needed &= image_files.orientation(stored) == 1
        return tf.cond(is_needed, lambda: turned, lambda: values)

    return tf.ensure_shape(tf.cond(orientation > 1, turned_if_needed, lambda: values), [None, None, values.shape[2]])


def _form_of(name: str, ctx: Context, conversion: Conversion, needs_range: bool) -> probing.Form:
    samples = state_of(ctx).samples
    return samples.once(
        (name, conversion, "form"), lambda: probing.form_of(samples, name, conversion, needs_range=needs_range)
    )


def _checked(bands: Bands, condition: BoolLike, message: str, *number: tf.Tensor) -> Bands:
    """The same bands, whose values fail unless the condition holds. The number replaces `{}` in the message."""
    text = tf.strings.join([message.partition("{}")[0], *map(tf.as_string, number), message.partition("{}")[2]])
    with image_files.asserting(condition, text):
        return bands._replace(values=tf.identity(bands.values))
