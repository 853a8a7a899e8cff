"""Refuses, at load, a colour step on images that it would spoil: those of more than 8 bits, or without RGB."""

from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.geometry.lazy_image import LazyImage
from ginfeed.registry.steps.context import Context

_ALTERNATIVES = (
    "Take it out. These work on any image: @augment.brightness(), contrast, gamma, gaussian_noise, gaussian_blur, "
    "random_erasing, and all geometry."
)


def require_8_bits(ctx: Context) -> None:
    """For a step that rounds to uint8."""
    if ctx.is_deep:
        raise ConfigError(f"it would round images with a decode.image.value_range to 8 bits. {_ALTERNATIVES}")


def require_rgb(example: Example, ctx: Context, subject: str = "it", remedy: str = _ALTERNATIVES) -> None:
    """For a step that needs red, green and blue."""
    for name, count in _channel_counts(example, ctx).items():
        if count != 3:
            as_rgb = " To repeat grey as RGB, bind decode.image.channels = 3." if count == 1 else ""
            raise ConfigError(f"{subject} needs RGB, and '{name}' has {_channels(count)}. {remedy}{as_rgb}")


def require_one_a_channel(example: Example, ctx: Context, remedy: str, **parameters: object) -> None:
    """For parameters that are one number, or one for each channel."""
    for name, count in _channel_counts(example, ctx).items():
        for parameter, values in parameters.items():
            if isinstance(values, tuple) and len(values) not in (1, count):
                raise ConfigError(
                    f"its {parameter} has {len(values)} numbers, and '{name}' has {_channels(count)}. Give one for "
                    f"each channel, or one for all, as in: {remedy}"
                )


def _channel_counts(example: Example, ctx: Context) -> dict[str, int]:
    images = {name: example[name] for name in ctx.fields(example, "image")}
    shapes = {name: (x.origin_spec if isinstance(x, LazyImage) else x).shape for name, x in images.items()}
    return {name: shape[-1] for name, shape in shapes.items() if shape.rank and shape[-1] is not None}


def _channels(count: int) -> str:
    return f"{count} channel{'s' if count != 1 else ''}"
