"""`Conversion`: what `decode.image` makes of an image's stored bands and values."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import tensorflow as tf

from ginfeed.registry.codecs import band_files, gaps
from ginfeed.registry.codecs.band_files import Bands
from ginfeed.registry.codecs.image_files import Dct
from ginfeed.registry.codecs.npy_files import Axes
from ginfeed.registry.core.tensor_types import BoolLike, IntLike
from ginfeed.registry.kernels import bands as kernels

Channels = Literal[3, 1, "keep"]


class Conversion(NamedTuple):
    """The parameters of `decode.image` that have these names. The defaults give uint8 RGB."""

    channels: Channels = 3
    value_range: tuple[float, float] | None = None
    background: int | tuple[int, int, int] | None = None
    has_alpha: bool = False
    axes: Axes = None

    @property
    def keeps_alpha(self) -> bool:
        """Whether alpha is a band like any other."""
        return self.channels == "keep" and self.background is None

    @property
    def drops_alpha(self) -> bool:
        return self.channels != "keep" and self.background is None

    @property
    def span(self) -> float | None:
        """The distance from black to white, if that is bound."""
        return self.value_range and abs(self.value_range[1] - self.value_range[0])

    def file_options(self, dct: Dct, apply_exif: bool, allows_dim: bool = True) -> band_files.Options:
        return band_files.Options(
            dct=dct,
            apply_exif=apply_exif,
            as_uint8=self.value_range is None,
            cuts_16_bits=self.value_range is None and self.channels == 3,
            with_transparency=not self.keeps_alpha,
            allows_dim=allows_dim,
            axes=self.axes,
        )

    def count_colors(self, count: IntLike, is_marked: BoolLike) -> IntLike:
        """How many of an image's bands are not taken for alpha. `is_marked` is whether the data calls the last so."""
        if self.keeps_alpha:
            return count
        is_alpha = is_marked | (self.has_alpha & ((count == 2) | (count == 4)))
        return count - (tf.cast(is_alpha, tf.int32) if tf.is_tensor(is_alpha) else int(is_alpha))

    def apply(self, bands: Bands, colors: IntLike, missing: float | None = None) -> tf.Tensor:
        """The image, in which `missing` values and those that the file marks are black.

        `colors` is from `count_colors`, and must be 1 or 3 or, to keep the channels, static.
        """
        count = bands.values.shape[2] or tf.shape(bands.values)[2]
        image = _branch(colors == count, lambda: bands.values, lambda: bands.values[..., :colors])
        if self.value_range is not None:
            image = _scaled(tf.cast(image, tf.float32), self.value_range, bands, missing)
        is_rgb = self.channels == 3 or (self.channels == 1 and isinstance(self.background, tuple))
        if is_rgb:
            image = _branch(colors == 1, lambda x=image: tf.tile(x, [1, 1, 3]), lambda x=image: x)
        if (background := self.background) is not None:

            def on_background(image: tf.Tensor = image) -> tf.Tensor:
                opacity = tf.cast(bands.values[..., -1:], tf.float32) / bands.white
                return kernels.composite(image, tf.clip_by_value(opacity, 0, 1), background)

            image = _branch(colors == count, lambda x=image: x, on_background)
        if self.channels == 1:
            image = _branch(is_rgb or colors == 3, lambda x=image: kernels.luma(x), lambda x=image: x)
        return tf.ensure_shape(image, [None, None, colors if self.channels == "keep" else self.channels])


def _scaled(values: tf.Tensor, value_range: tuple[float, float], bands: Bands, missing: float | None) -> tf.Tensor:
    """The values on the scale of 0 to 255."""
    low, high = value_range
    image = (values - low) * (255 / (high - low))

    def inverted() -> tf.Tensor:
        count = tf.shape(image)[2]
        is_alpha = (tf.range(count) == tf.shape(bands.values)[2] - 1) & bands.has_alpha
        return tf.where(is_alpha, image, 255 - image)

    # A range that runs downwards says already that zero is white.
    upright = _branch(bands.is_inverted, inverted, lambda: image) if low < high else image
    if missing is not None:
        return tf.where((tf.abs(values) < gaps.HUGE) & (values != missing), upright, 0.0)
    return _branch(bands.marks_missing, lambda: tf.where(tf.math.is_finite(values), upright, 0.0), lambda: upright)


def _branch(condition: BoolLike, then: Callable[..., tf.Tensor], otherwise: Callable[..., tf.Tensor]) -> tf.Tensor:
    """`tf.cond`, but with no op if the condition is static, as it is for pixels in memory."""
    if tf.is_tensor(condition):
        return tf.cond(condition, then, otherwise)
    return then() if condition else otherwise()
