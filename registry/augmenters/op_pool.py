"""The ops that RandAugment, AutoAugment and TrivialAugment pick from, and each one's argument at a magnitude."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Literal, NamedTuple

import tensorflow as tf

from ginfeed.registry.augmenters.color_checks import require_8_bits, require_rgb
from ginfeed.registry.augmenters.colors import kernel_of
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.parameters import Between, ColorRule, Finite, Interpolation, drawn_method
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.geometry.transforms import Affine
from ginfeed.registry.kernels import color_uint8, matrices
from ginfeed.registry.kernels.affine import FillValue
from ginfeed.registry.kernels.resample import ImageSize
from ginfeed.registry.steps import warping
from ginfeed.registry.steps.context import Context, state_of
from ginfeed.registry.steps.step import Step

OpName = Literal[
    "identity", "autocontrast", "equalize", "invert", "posterize", "solarize", "solarize_add", "color", "contrast",
    "brightness", "sharpness", "cutout", "rotate", "shear_x", "shear_y", "translate_x", "translate_y",
]  # fmt: skip
Op = OpName | Step
Magnitude = Annotated[float, Between(0, 10)]
Ranges = Mapping[OpName, tuple[Finite, Finite]]  # an op's argument at magnitudes 0 and 10

_AFFINE_OPS: tuple[OpName, ...] = ("rotate", "shear_x", "shear_y", "translate_x", "translate_y")
_FACTOR_OPS = ("color", "contrast", "brightness", "sharpness")
_RGB_OPS = ("equalize", "color", "sharpness")
_WHOLE_OPS = {"posterize": Between(0, 8), "solarize": Between(0, 256), "solarize_add": Between(-255, 255)}
_PUBLISHED_SIDE = 224


class PixelConstants(NamedTuple):
    """A policy's published `translate_const` and `cutout_const`: pixels, for an image of 224 by 224."""

    translate: int
    cutout: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pool:
    """The ops that an augmentation policy picks from, with the settings that turn a magnitude into their arguments."""

    ops: Sequence[Op]
    size: ImageSize
    defaults: PixelConstants
    translate_const: float | None  # the shift at magnitude 10, in pixels
    cutout_const: float | None  # half the square's side at magnitude 10, in pixels
    fill: FillValue
    solarize_wraps: bool = False
    ranges: Ranges | None = None
    rule: ColorRule = "model_garden"
    method: Interpolation = "nearest"

    def __post_init__(self) -> None:
        for op, ends in (self.ranges or {}).items():
            if op not in (*_AFFINE_OPS, *_FACTOR_OPS, *_WHOLE_OPS):
                raise ConfigError(f"'{op}' takes no range. Remove it from `ranges`.")
            limits = _WHOLE_OPS.get(op, Between(0 if op in _FACTOR_OPS else -1e9))
            if any(not tf.is_tensor(end) and end not in limits for end in ends):
                raise ConfigError(f"the range of '{op}' needs numbers {limits}, not {ends}.")
            if op.startswith("translate") and self.translate_const is not None:
                raise ConfigError(f"translate_const and the range of '{op}' both set the shift. Drop one.")

    def argument(self, op: OpName, magnitude: float | tf.Tensor) -> tf.Tensor:
        """An op's argument at a magnitude, such as degrees or bits. Affine ops later give it a random sign."""
        magnitude = tf.cast(magnitude, tf.float32)
        height, width = (tf.cast(side, tf.float32) for side in self.size)
        side = width if op == "translate_x" else height if op == "translate_y" else tf.minimum(height, width)
        if self.ranges and op in self.ranges:
            start, end = self.ranges[op]
            value = start + magnitude * ((end - start) / 10)
            if op in _WHOLE_OPS:
                return tf.cast(tf.where(end < start, tf.math.ceil(value - 1e-4), tf.floor(value + 1e-4)), tf.int32)
            return value * side if op.startswith("translate") else value

        def scaled(maximum: float | tf.Tensor) -> tf.Tensor:
            return magnitude * (tf.cast(maximum, tf.float32) / 10)

        def scaled_int(maximum: float | tf.Tensor) -> tf.Tensor:
            return tf.cast(scaled(maximum) + 1e-4, tf.int32)  # 0.7 * 110 must be 77, however it rounds

        def in_pixels(bound: float | None, default: int) -> float | tf.Tensor:
            return default * (side / _PUBLISHED_SIDE) if bound is None else bound

        match op:
            case "posterize":
                return tf.maximum(scaled_int(4), 1)
            case "solarize":
                return scaled_int(256) % 256 if self.solarize_wraps else scaled_int(256)
            case "solarize_add":
                return scaled_int(110)
            case "cutout":
                return scaled_int(in_pixels(self.cutout_const, self.defaults.cutout))
            case "rotate":
                return scaled(30)
            case "shear_x" | "shear_y":
                return scaled(0.3)
            case "translate_x" | "translate_y":
                shift = in_pixels(self.translate_const, self.defaults.translate)
                return tf.cast(scaled_int(shift), tf.float32) if self.rule == "pillow" else scaled(shift)
            case _:
                return scaled(1.8) + 0.1

    def apply(self, example: Example, ctx: Context, choice: tf.Tensor, magnitude: float | tf.Tensor) -> Example:
        """Applies `ops[choice]` to an example whose images are uint8."""
        require_8_bits(ctx)
        for op in (op for op in _RGB_OPS if op in self.ops):
            remedy = f"Use @augment.randaugment() with augment.randaugment.exclude = {list(_RGB_OPS)}."
            require_rgb(example, ctx, f"its op '{op}'", remedy)
        ctx.note("applied", choice, self.ops)
        # Affine ops share one branch: their kernel is the slowest to compile.
        kinds: list[Op | Literal["affine"]] = ["affine" if op in _AFFINE_OPS else op for op in self.ops]
        distinct = list(dict.fromkeys(kinds))

        def branch(kind: Op | Literal["affine"]) -> Callable[[], Example]:
            if kind == "affine":
                return lambda: self._apply_affine(example, ctx, choice, magnitude)
            return lambda: self._apply_op(example, ctx, kind, magnitude)

        branch_index = tf.gather([distinct.index(kind) for kind in kinds], choice)
        return ctx.switch(branch_index, [branch(kind) for kind in distinct], example)

    def _apply_affine(self, example: Example, ctx: Context, choice: tf.Tensor, magnitude: float | tf.Tensor) -> Example:
        sign = tf.where(ctx.bernoulli("negative"), -1.0, 1.0)
        # The amounts of the ops that were not chosen are zero, which makes their matrices the identity.
        amount: dict[str, float | tf.Tensor] = dict.fromkeys(_AFFINE_OPS, 0.0)
        for op in dict.fromkeys(op for op in self.ops if isinstance(op, str) and op in _AFFINE_OPS):
            chosen = tf.gather([other == op for other in self.ops], choice)
            amount[op] = tf.where(chosen, sign * self.argument(op, magnitude), 0.0)
        identity = matrices.translation()
        matrix = matrices.rotation(amount["rotate"], ctx.size(example))
        matrix += matrices.shear(amount["shear_x"], amount["shear_y"]) - identity
        matrix += matrices.translation(amount["translate_x"], amount["translate_y"]) - identity
        if self.rule == "pillow":  # it shears about the image's corner, not about that pixel's centre
            matrix += matrices.translation(amount["shear_x"] / 2, amount["shear_y"] / 2) - identity
        return ctx.warp(example, Affine(matrix, self.fill, drawn_method(ctx, self.method)))

    def _apply_op(self, example: Example, ctx: Context, op: Op, magnitude: float | tf.Tensor) -> Example:
        if isinstance(op, Step):
            overrides = {"magnitude": tf.cast(magnitude, tf.float32)} if "magnitude" in op.entry.parameters else {}
            return ctx.map_images(op(example, ctx, **overrides), color_uint8.to_uint8)
        if op == "identity":
            return example
        arguments: list[int | tf.Tensor] = (
            [] if op in ("autocontrast", "equalize", "invert") else [self.argument(op, magnitude)]
        )
        if self.ranges and op in _FACTOR_OPS and op in self.ranges:
            is_mirrored = ctx.bernoulli("negative") & (self.ranges[op][0] == 1)
            arguments = [tf.where(is_mirrored, tf.maximum(2 - arguments[0], 0.0), arguments[0])]
        if op == "cutout":
            height, width = ctx.size(example)
            if state_of(ctx).scales:
                warping.require_paintable(example, (height, width), state_of(ctx))
            arguments = [ctx.integer("centre_y", 0, height), ctx.integer("centre_x", 0, width), *arguments, 128]
        return ctx.map_images(example, lambda image: kernel_of(op, self.rule)(image, *arguments))
