"""AutoAugment (Cubuk et al., 2019). `policies.json` holds its policies as Model Garden and DeepLab2 list them."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import tensorflow as tf

from ginfeed.registry.augmenters.op_pool import Magnitude, Op, PixelConstants, Pool
from ginfeed.registry.core.catalog import augmenter
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.parameters import Fill, NonNegative, Probability
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.kernels import color_uint8
from ginfeed.registry.steps import editing
from ginfeed.registry.steps.context import Context

PolicyName = Literal[
    "v0", "reduced_cifar10", "reduced_imagenet", "svhn", "simple",
    "deeplab_simple_classification", "deeplab_simple_classification_scale_0.2",
]  # fmt: skip
SubPolicy = Sequence[tuple[Op, Probability, Magnitude]]

_DEFAULTS = PixelConstants(translate=250, cutout=100)
_NO_OP: tuple[Op, float, float] = ("identity", 0, 0)


@augmenter("autoaugment")
@editing.step
def autoaugment(
    example: Example,
    ctx: Context,
    *,
    policy: PolicyName | Sequence[SubPolicy] = "v0",
    translate_const: NonNegative | None = None,
    cutout_const: NonNegative | None = None,
    fill: Fill = 128,
    solarize_wraps: bool = False,
) -> Example:
    """AutoAugment: applies one random sub-policy of a learned policy, like Model Garden's `AutoAugment`.

    Each op of the sub-policy runs with its own probability. torchvision's `AutoAugment` has no 'v0' policy, and its own
    scale of magnitudes. Gives uint8.

    Args:
        policy: 'v0', 'reduced_cifar10', 'reduced_imagenet', 'svhn', 'simple', 'deeplab_simple_classification' or
            'deeplab_simple_classification_scale_0.2'. Or a list of sub-policies, each a list of (op, probability from 0
            to 1, magnitude from 0 to 10), with ops as for `randaugment`.
        translate_const: The shift at magnitude 10, in pixels. None is 250/224 of the width or height.
        cutout_const: Half the side of cutout's square at magnitude 10, in pixels. None is 100/224 of the shorter side.
        fill: What lies in the border that rotate, shear and translate uncover, as for `rotate`.
        solarize_wraps: If True, solarize's threshold of 256 at magnitude 10 wraps to 0 and inverts every pixel, as in
            the published code. If False, it changes nothing.
    """
    sub_policies = _load_policy(policy) if isinstance(policy, str) else policy
    if not (length := max(map(len, sub_policies), default=0)):
        raise ConfigError("its policy is empty. Give a name, or a list such as [[('rotate', 0.5, 9)]].")
    rows = [[*sub_policy, *[_NO_OP] * (length - len(sub_policy))] for sub_policy in sub_policies]
    ops: list[Op] = list(dict.fromkeys(["identity", *(op for row in rows for op, _, _ in row)]))
    table = tf.constant([[(ops.index(op), *numbers) for op, *numbers in row] for row in rows], tf.float32)
    pool = Pool(
        ops=ops,
        size=ctx.size(example),
        translate_const=translate_const,
        cutout_const=cutout_const,
        defaults=_DEFAULTS,
        fill=fill,
        solarize_wraps=solarize_wraps,
    )
    picked = tf.gather(table, ctx.integer("sub_policy", 0, len(rows)))

    def apply_op(example: Example, ctx: Context, number: tf.Tensor) -> Example:
        op, probability, magnitude = tf.unstack(tf.gather(picked, number))
        choice = tf.where(ctx.bernoulli("apply", probability), tf.cast(op, tf.int32), 0)
        return pool.apply(example, ctx, choice, magnitude)

    return ctx.repeat(length, apply_op, ctx.map_images(example, color_uint8.to_uint8))


def _load_policy(name: PolicyName) -> Sequence[SubPolicy]:
    return json.loads(Path(__file__).with_name("policies.json").read_bytes())[name]
