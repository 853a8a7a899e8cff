"""AugMix (Hendrycks et al., 2020), as Uncertainty Baselines defines it."""

from typing import Annotated, Literal

import tensorflow as tf

from ginfeed.registry.augmenters.color_checks import require_8_bits
from ginfeed.registry.augmenters.views import ViewCount
from ginfeed.registry.core.catalog import augmenter
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.fields import SPATIAL
from ginfeed.registry.core.parameters import DECIDES_A_SHAPE, Between, Positive
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.kernels import color_uint8, edits
from ginfeed.registry.kernels.edits import Edit
from ginfeed.registry.steps import editing
from ginfeed.registry.steps.context import Context
from ginfeed.registry.steps.step import Step

_SmallCount = Annotated[int, Between(1, 100)]
_MOST_DEPTH = 3  # that is drawn


@augmenter("augmix")
@editing.step
def augmix(
    example: Example,
    ctx: Context,
    *,
    op: Step,
    count: ViewCount = 1,
    width: Annotated[_SmallCount, DECIDES_A_SHAPE] = 3,
    depth: _SmallCount | Literal[-1] = -1,
    alpha: Positive = 0.5,
) -> list[Example]:
    """AugMix: blends the image with several randomly augmented copies, like torchvision's `AugMix`.

    Unlike torchvision's, it gives views, as timm's `AugMixDataset` does: view 0 is the clean image, and the rest are
    blends.

    Args:
        op: The step that augments a copy, usually `@augment.randaugment()`. It must not move masks, boxes or keypoints.
        count: The number of blended views, from 1 to 64.
        width: The number of augmented copies in each blend, from 1 to 100.
        depth: How many times `op` is applied to a copy, from 1 to 100. With -1, it is drawn from 1 to 3 for each copy.
        alpha: Above 0. The copies' weights are drawn from Dirichlet(alpha), and their total weight against the clean
            image from Beta(alpha, alpha).
    """
    require_8_bits(ctx)
    names, clean = ctx.fields(example, "image"), ctx.map_images(example, color_uint8.to_uint8)
    if annotations := [name for name in ctx.fields(example, *SPATIAL) if name not in names]:
        probe = op(clean, ctx)
        if changed := [name for name in annotations if probe[name] is not clean[name]]:
            raise ConfigError(
                f"it blends images that {op!r} moves in different ways, so no '{changed[0]}' fits the result. Bind "
                "augment.randaugment.exclude = ['rotate', 'shear_x', 'shear_y', 'translate_x', 'translate_y']."
            )

    def apply_op(example: Example, ctx: Context, _: tf.Tensor) -> Example:
        return ctx.map_images(op(example, ctx), color_uint8.to_uint8)

    def blend(view_ctx: Context) -> Example:
        mix_weight, weights = view_ctx.beta("share", alpha), view_ctx.dirichlet("weights", alpha, width)

        def add_branch(sums: Example, branch_ctx: Context, branch: tf.Tensor) -> Example:
            weight = mix_weight * tf.gather(weights, branch)
            result = branch_ctx.repeat(
                branch_ctx.integer("depth", 1, _MOST_DEPTH + 1) if isinstance(depth, int) and depth < 0 else depth,
                apply_op,
                clean,
            )
            return {name: sums[name] + weight * tf.cast(result[name], tf.float32) for name in names}

        return view_ctx.repeat(
            width, add_branch, {name: (1 - mix_weight) * tf.cast(clean[name], tf.float32) for name in names}
        )

    def store_blend(blends: Example, view_ctx: Context, number: tf.Tensor) -> Example:
        return {
            name: tf.tensor_scatter_nd_update(blends[name], [[number]], x[None]) for name, x in blend(view_ctx).items()
        }

    def blend_by_edits(view_ctx: Context) -> Example:
        """`blend`, for drafts. The native kernel keeps the sum, and goes back to the clean image after each branch."""
        mix_weight, weights = view_ctx.beta("share", alpha), view_ctx.dirichlet("weights", alpha, width)

        def add_branch(start: Example, branch_ctx: Context, branch: tf.Tensor) -> Example:
            drawn_depth = branch_ctx.integer("depth", 1, _MOST_DEPTH + 1)

            def apply_if_due(current: Example, op_ctx: Context, number: tf.Tensor) -> Example:
                branches = [lambda: current, lambda: apply_op(current, op_ctx, number)]
                return op_ctx.switch(tf.cast(number < drawn_depth, tf.int32), branches, current)

            if depth < 0:
                result = branch_ctx.repeat(_MOST_DEPTH, apply_if_due, start)
            else:
                result = branch_ctx.repeat(depth, apply_op, start)
            weight = mix_weight * tf.gather(weights, branch)
            return ctx.map_images(result, lambda image: edits.apply(image, Edit.ADD_TO_BLEND, weight))

        started = ctx.map_images(clean, lambda image: edits.apply(image, Edit.START_BLEND, 1 - mix_weight))
        summed = view_ctx.repeat(width, add_branch, started)
        return clean | {name: edits.apply(summed[name], Edit.END_BLEND, dtype=tf.float32) for name in names}

    if editing.has_drafts(example):
        return [clean, *(blend_by_edits(ctx.iteration(number)) for number in range(count))]
    if count == 1:
        return [clean, {**clean, **blend(ctx.iteration(tf.constant(0)))}]
    blends = ctx.repeat(
        count, store_blend, {name: tf.stack([tf.zeros_like(clean[name], tf.float32)] * count) for name in names}
    )
    return [clean, *({**clean, **{name: blends[name][number] for name in names}} for number in range(count))]
