"""The image decoder. Of most JPEGs it reads only the header, so that a crop can decode just its window."""

import functools
from collections.abc import Callable
from typing import Annotated, Literal, Protocol, runtime_checkable

import numpy as np
import tensorflow as tf

from ginfeed.registry.codecs import band_files, image_files, lost_pictures, pillow_files, python_files
from ginfeed.registry.codecs.band_files import Bands
from ginfeed.registry.codecs.byte_strings import part
from ginfeed.registry.codecs.npy_files import Axes
from ginfeed.registry.core.catalog import decoder
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.fields import DENSE
from ginfeed.registry.core.parameters import DECIDES_A_SHAPE, Between, Level
from ginfeed.registry.core.tensor_types import BoolLike, Example
from ginfeed.registry.decoders import dense, probing
from ginfeed.registry.decoders.conversion import Channels, Conversion
from ginfeed.registry.geometry import annotations
from ginfeed.registry.geometry.lazy_image import LazyImage
from ginfeed.registry.kernels.resample import ImageSize
from ginfeed.registry.steps.context import Context, state_of
from ginfeed.registry.steps.samples import Samples

_Value = Annotated[float, Between(-1e30, 1e30), DECIDES_A_SHAPE]
_Level = Annotated[Level, DECIDES_A_SHAPE]
_FEW_BANDS = 16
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
    axes: Axes = None,
) -> Example:
    """Decodes image files of any supported format, by default like Pillow's `Image.open(file).convert('RGB')`.

    Images that are pixels already are converted in the same way. It also decodes the files of dense fields, to their
    own bands and values.

    Args:
        dct: The inverse DCT for JPEGs. 'accurate' gives the same pixels as Pillow. 'fast' is TensorFlow's default, and
            is slower than the native kernels' accurate one.
        exif: 'apply' turns the image upright by its EXIF orientation, like Pillow's `ImageOps.exif_transpose`. 'ignore'
            leaves it as it is stored, as `Image.open` does.
        channels: 3 gives RGB and 1 grey, from either, and both drop alpha. 'keep' gives all bands, alpha too. Their
            number is learnt from the data, and a file with another is a bad record.
        value_range: The stored values of black and white, such as (0, 4095). They become 0 and 255, in float32, and
            nothing is rounded or clipped. Missing values become 0. None gives uint8.
        background: A level from 0 to 255, or one each for red, green and blue, to lay transparent images on, like
            Pillow's `Image.alpha_composite`.
        has_alpha: True says that the last of two or four bands is alpha, where the data does not, as in an array.
        axes: 'hwc' or 'chw': whether the bands of .npy files come last or first, and those of TIFFs that tifffile wrote
            from such arrays. By default their shapes tell, and if they do not, it is an error.
    """
    if value_range is not None and value_range[0] == value_range[1]:
        raise ConfigError(f"value_range = {value_range} must be two different values, those of black and of white.")
    conversion = Conversion(channels, value_range, background, has_alpha, axes)
    state, apply_exif = state_of(ctx), exif == "apply"
    state.is_deep |= value_range is not None
    state.applies_exif = apply_exif
    decoded, samples = dict(example), state.samples
    for name in ctx.fields(example, "image"):
        decoded[name] = _decoded(example[name], name, ctx, conversion, dct)
    for name in ctx.fields(example, *DENSE):
        decoded[name] = dense.decode(example[name], name, ctx, band_files.Options(dct, apply_exif, axes=axes))
    if "image" in ctx.fields(example, "image"):
        state.all_sizes = functools.partial(_all_sizes, ctx.size(decoded), samples, apply_exif, conversion)

    file = example.get("image")
    while isinstance(file, ImageHandle):  # a raw record's may hold the disk cache's
        file = file.data
    if apply_exif and file is not None and file.dtype == tf.string:
        if followers := ctx.fields(example, "mask", *DENSE):
            samples.once("turned", functools.partial(probing.check_turned, samples, followers, conversion))
        if annotations.AS_STORED in example:
            decoded[annotations.ORIENTATION] = tf.where(
                example[annotations.AS_STORED], image_files.orientation(file), 1
            )
    return decoded


def _decoded(
    value: tf.Tensor | ImageHandle, name: str, ctx: Context, conversion: Conversion, dct: image_files.Dct
) -> tf.Tensor | LazyImage:
    state, allows_dim = state_of(ctx), False
    is_file = isinstance(value, ImageHandle) or value.dtype == tf.string
    has_missing_value = name in state.missing_values
    if has_missing_value and conversion.value_range is None:
        raise ConfigError(f"'{name}' has a missing value, so it needs decode.image.value_range, such as (0, 255).")
    if is_file or conversion.value_range is not None or conversion.has_alpha:
        check = functools.partial(probing.check_images, state.samples, name, conversion, has_missing_value)
        allows_dim = state.samples.once((name, conversion), check)
    options = conversion.file_options(dct, state.applies_exif, allows_dim)
    if is_file and conversion == Conversion():
        return _opened(value, options)
    return _from_file(value, name, ctx, conversion, options) if is_file else _from_pixels(value, name, ctx, conversion)


def _all_sizes(size: ImageSize, samples: Samples, apply_exif: bool, conversion: Conversion) -> np.ndarray:
    if all(isinstance(side, int) for side in size):
        return np.array([size])
    return samples.once("sizes", functools.partial(probing.all_sizes, samples, "image", apply_exif, conversion))


def _opened(file: tf.Tensor | ImageHandle, options: band_files.Options) -> LazyImage:
    if isinstance(file, ImageHandle):
        return file.open(functools.partial(_opened, options=options))
    opened = image_files.open_image(file, dct=options.dct, apply_exif=options.apply_exif, allows_dim=options.allows_dim)
    return _lazy(opened, options.dct)


def _lazy(opened: image_files.Opened, dct: image_files.Dct) -> LazyImage:
    height, width = tf.unstack(opened.size)
    return LazyImage(functools.partial(image_files.read, dct=dct), opened, ((height, width),))


def _from_pixels(pixels: tf.Tensor, name: str, ctx: Context, conversion: Conversion) -> tf.Tensor:
    pixels = pixels[:, :, None] if pixels.shape.rank == 2 else pixels
    if pixels.shape.rank != 3 or not pixels.shape[2] or pixels.dtype.is_complex:
        raise ConfigError(f"'{name}' must be real numbers of [H, W] or [H, W, C] with a fixed C, not {pixels.shape}.")
    samples, count = state_of(ctx).samples, pixels.shape[2]

    def sampled() -> list[np.ndarray]:
        return [np.atleast_3d(x) for _, x in samples.of(name) if not isinstance(x, bytes)]

    if count > _FEW_BANDS and conversion.axes != "hwc":
        shapes = samples.once((name, "shapes"), lambda: [each.shape for each in sampled()])
        if shapes and all(height != width == count for height, width, _ in shapes):
            raise ConfigError(
                f"'{name}' is {shapes[0]}, which looks as if its bands came first. Move them last, with np.moveaxis, "
                f"or if it has {count} bands, bind decode.image.axes = 'hwc'."
            )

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
    missing = state_of(ctx).missing_values.get(name)
    if missing is None and not pixels.dtype.is_bool:
        probing.require_no_gaps(pixels, name, ctx, conversion.value_range)
    return conversion.apply(Bands(pixels, False, white), colors, missing)


def _from_file(
    file: tf.Tensor, name: str, ctx: Context, conversion: Conversion, options: band_files.Options
) -> tf.Tensor | LazyImage:
    kept, missing = None, state_of(ctx).missing_values.get(name)
    if conversion.channels == "keep":
        kept = _form_of(name, ctx, conversion, needs_range=options.as_uint8).bands
        _check_background(conversion, kept, None)

    def converted() -> tf.Tensor:
        bands = band_files.decode(file, options)
        if options.as_uint8:
            bands = _checked(bands, bands.white == 255, _NEEDS_RANGE)
        elif missing is None:
            probing.require_no_gaps(bands.values, name, ctx, conversion.value_range, bands.marks_missing)
        count = tf.shape(bands.values)[2]
        colors = conversion.count_colors(count, bands.has_alpha)
        if kept is not None:
            message = f"its {name} has {{}} bands, and others have {kept}. Give all the same"
            message += ", or bind decode.image.channels = 3." if kept <= 4 else "."
            return conversion.apply(_checked(bands, colors == kept, message, colors), kept, missing)

        def is_opaque() -> tf.Tensor:
            return tf.reduce_all(tf.cast(bands.values[..., -1], tf.float32) == bands.white)

        colors -= tf.cast(tf.cond((colors == 2) | (colors == 4), is_opaque, lambda: False), tf.int32)
        bands = _checked(bands, (colors == 1) | (colors == 3), python_files.bands_advice("{}"), colors)
        if conversion.drops_alpha:
            bands = _checked(bands, _keeps_picture(bands, colors < count, conversion.span), lost_pictures.ALPHA_ERROR)
        return conversion.apply(bands, colors, missing)

    if conversion.channels != 3 or not options.as_uint8:
        return converted()
    opened = tf.cond(  # a JPEG has no alpha, so it can still be decoded by windows
        part(file, 0, len(image_files.JPEG_START)) == image_files.JPEG_START,
        lambda: image_files.open_image(file, dct=options.dct, apply_exif=options.apply_exif),
        lambda: image_files.from_pixels(converted()),
    )
    return _lazy(opened, options.dct)


def _keeps_picture(bands: Bands, has_alpha: tf.Tensor, span: float | None) -> tf.Tensor:
    def without_alpha() -> tf.Tensor:
        return lost_pictures.keeps_picture(bands.values[..., :-1], lambda: bands.values, bands.white, span)

    return tf.cond(has_alpha, without_alpha, lambda: True)


def _check_background(conversion: Conversion, colors: int, count: int | None) -> None:
    """`count` is the number of all bands, if that is static."""
    if conversion.channels != "keep" or conversion.background is None:
        return
    if colors == count and count in (2, 4):
        raise ConfigError(f"none of the {count} bands is known as alpha. Bind decode.image.has_alpha = True.")
    if isinstance(conversion.background, tuple) and colors != 3:
        raise ConfigError("its background is RGB, and the images are not. Bind decode.image.background = 255.")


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
