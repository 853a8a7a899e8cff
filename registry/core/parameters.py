"""Annotations for the parameters of steps. `load` checks each binding against its annotation."""

import dataclasses
import math
import pathlib
from typing import Annotated, Any, Literal, Self

import tensorflow as tf

from ginfeed.registry.core.draws import Draws
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.tensor_types import BoolLike, FloatLike


@dataclasses.dataclass(frozen=True)
class Between:
    """The range of a numeric parameter, as in `Annotated[float, Between(0, 1)]`. Both ends count by default."""

    low: float
    high: float = math.inf
    excludes_low: bool = False

    def __contains__(self, value: float) -> bool:
        return self.low <= value <= self.high and not (self.excludes_low and value == self.low)

    def __str__(self) -> str:
        if self.high == math.inf:
            return f"above {self.low}" if self.excludes_low else f"of at least {self.low}"
        return f"above {self.low} and at most {self.high}" if self.excludes_low else f"from {self.low} to {self.high}"


class TextFile(str):
    """The path of a UTF-8 file, which `load` reads into `text`. The fingerprint covers that, and not the path."""

    DESCRIPTION = "the path of a text file"
    MAX_BYTES = 2**28
    text: str

    def loaded(self) -> Self:
        """Itself, with `text`."""
        self.text = self._read(pathlib.Path(self).expanduser())
        return self

    def _read(self, path: pathlib.Path) -> str:
        try:
            if path.stat().st_size > self.MAX_BYTES:
                raise ConfigError(f"'{self}' is over {self.MAX_BYTES >> 20} MiB. Is it the right file?")
            return path.read_text("utf-8-sig")
        except (OSError, ValueError) as error:
            raise ConfigError(f"Cannot read '{self}' as UTF-8 text: {error}. Check its path, or save it so.") from None


LONGEST_SIDE = 16384
DECIDES_A_SHAPE = "decides a shape"  # in an `Annotated`, it rules out a schedule

Probability = Annotated[float, Between(0, 1)]
Fraction = Annotated[float, Between(0, 1, excludes_low=True)]
Positive = Annotated[float, Between(0, excludes_low=True)]
NonNegative = Annotated[float, Between(0)]
Count = Annotated[int, Between(1)]
Side = Annotated[int, Between(1, LONGEST_SIDE), DECIDES_A_SHAPE]  # a height or a width, in pixels
Size = Side | tuple[Side, Side]  # a square, or (height, width)
Level = Annotated[int, Between(0, 255)]  # a uint8 pixel value
Finite = Annotated[float, Between(-1e9, 1e9)]
Amount = Finite | tuple[Finite, Finite]  # a number, or the range to draw it from
Factor = NonNegative | tuple[NonNegative, NonNegative]  # likewise, but not negative
Fill = Level | tuple[Level, Level, Level] | Literal["mirror", "reflect"]  # for pixels outside the image
Interpolation = Literal["nearest", "bilinear", "bicubic", "random"]
ColorRule = Literal["model_garden", "pillow"]


def height_and_width(size: int | tuple[int, int]) -> tuple[int, int]:
    """A `Size` as (height, width)."""
    return (size, size) if isinstance(size, int) else size


def drawn(ctx: Draws, name: str, amount: float | tuple[float, float]) -> FloatLike:
    """`amount` itself if it is a number, or a uniform draw if it is a range (low, high)."""
    if not isinstance(amount, tuple):
        return amount
    if not any(map(tf.is_tensor, amount)) and amount[0] > amount[1]:
        raise ConfigError(f"{name} = {amount} must be a number, or a range (low, high) to draw from.")
    return ctx.uniform(name, *amount)


def drawn_method(ctx: Draws, method: str) -> Any:
    """An interpolation as `Resize` and `Affine` take it: its name or, for 'random', a draw that is true for bicubic."""
    return ctx.bernoulli("bicubic") if method == "random" else method


def at_least(low: float, value: FloatLike) -> FloatLike:
    """`max`, for a parameter that is a tensor if it is scheduled."""
    return tf.maximum(value, low) if tf.is_tensor(value) else max(low, value)


def is_ever(condition: BoolLike) -> bool:
    """Whether a condition on parameters holds or, if they are scheduled, might."""
    return tf.is_tensor(condition) or bool(condition)
