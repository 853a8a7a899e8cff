"""`Conversion`: what `decode.image` makes of an image's stored bands and values."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import tensorflow as tf

from ginfeed.registry.codecs import band_files
from ginfeed.registry.codecs.band_files import Bands
from ginfeed.registry.codecs.image_files import Dct
from ginfeed.registry.core.tensor_types import BoolLike, IntLike
from ginfeed.registry.kernels import bands as kernels

Channels = Literal[3, 1, "keep"]


class Conversion(NamedTuple):
    """The parameters of `decode.image` that have these names. The defaults give uint8 RGB."""

    channels: Channels = 3
    value_range: tuple[float, float] | None = None
    background: int | tuple[int, int, int] | None = None
    has_alpha: bool = False

    @property
    def keeps_alpha(self) -> bool:
        """Whether alpha is a band like any other."""
        return self.channels == "keep" and self.background is None

    def file_options(self, dct: Dct, apply_exif: bool) -> band_files.Options:
        return band_files.Options(
            dct=dct,
            apply_exif=apply_exif,
            as_uint8=self.value_range is None,
            cuts_16_bits=self.value_range is None and self.channels == 3,
            with_transparency=self.background is not None,
        )

    def count_colors(self, count: IntLike, is_marked: BoolLike) -> IntLike:
        """How many of an image's bands are not taken for alpha. `is_marked` is whether the data calls the last so."""
        if self.keeps_alpha:
            return count
        is_alpha = is_marked | (self.has_alpha & ((count == 2) | (count == 4)))
        return count - (tf.cast(is_alpha, tf.int32) if tf.is_tensor(is_alpha) else int(is_alpha))

    def apply(self, bands: Bands, colors: IntLike) -> tf.Tensor:
        """The image. `colors` is from `count_colors`, and must be 1 or 3 or, to keep the channels, static."""
        count = bands.values.shape[2] or tf.shape(bands.values)[2]
        image = _branch(colors == count, lambda: bands.values, lambda: bands.values[..., :colors])
        if self.value_range is not None:
            low, high = self.value_range
            image = (tf.cast(image, tf.float32) - low) * (255 / (high - low))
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


def _branch(condition: BoolLike, then: Callable[..., tf.Tensor], otherwise: Callable[..., tf.Tensor]) -> tf.Tensor:
    """`tf.cond`, but with no op if the condition is static, as it is for pixels in memory."""
    if tf.is_tensor(condition):
        return tf.cond(condition, then, otherwise)
    return then() if condition else otherwise()
