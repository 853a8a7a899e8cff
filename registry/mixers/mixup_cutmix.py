"""Mixup (Zhang et al., 2018) and CutMix (Yun et al., 2019).

A mixer gets a group of two neighbouring rows, each the other's partner. `share` is the papers' lambda: the weight
of a row's own pixels, and so of its own label.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Annotated, Literal

import numpy as np
import tensorflow as tf

from ginfeed.registry.core.catalog import mixer
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.fields import DENSE, PER_PIXEL, Kind
from ginfeed.registry.core.parameters import DECIDES_A_SHAPE, Count, NonNegative, Positive, Probability, is_ever
from ginfeed.registry.core.tensor_types import Example, IntLike
from ginfeed.registry.kernels.resample import image_size
from ginfeed.registry.labels.encodings import ROUNDING, require_smoothable, smoothed
from ginfeed.registry.mixers.joined_boxes import joined_boxes, rows_of, stacked
from ginfeed.registry.steps.context import Context, state_of
from ginfeed.registry.steps.step import Step


@mixer("mixup")
def mixup(
    group: Example, ctx: Context, *, alpha: Positive = 0.2, fold: bool = True, per: Literal["row", "batch"] = "row"
) -> Example:
    """Mixup: blends each image and its label with those of the neighbouring row, like torchvision's `MixUp`.

    A row gets the boxes of both images. Each view draws its own weight. torchvision's draws as `fold = False` and
    `per = 'batch'` do, and its alpha is 1 by default.

    Args:
        alpha: Above 0. The weight, lambda, is drawn from Beta(alpha, alpha), so a higher alpha mixes more evenly.
        fold: If True, lambda becomes max(lambda, 1 - lambda), so that a row always keeps the larger weight.
        per: 'row' draws a weight for each row, and 'batch' one for the whole batch. 'batch' does not go with views.
    """
    if per == "batch" and ctx.num_views:
        raise ConfigError("one share for the batch does not go with views, which each draw their own. Use per = 'row'.")
    share = ctx.per(per).beta("share", alpha, shape=_view_axis(ctx))
    return _mixup_fields(group, ctx, tf.maximum(share, 1 - share) if fold else share)


@mixer("cutmix")
def cutmix(group: Example, ctx: Context, *, alpha: Positive = 1.0, per: Literal["row", "batch"] = "row") -> Example:
    """CutMix: pastes a rectangle from the neighbouring row's image, like torchvision's `CutMix`.

    Masks are pasted too, and labels are weighted by the pixels that were pasted.

    Args:
        alpha: Above 0. The rectangle's fraction of the area, before it is clipped at the border, is drawn from
            Beta(alpha, alpha).
        per: 'row' draws a rectangle for each row, and 'batch' one for the whole batch, as torchvision does.
    """
    ctx = ctx.per(per)
    _reject_kinds(group, ctx, "boxes", "keypoints")
    axes, image = _view_axis(ctx), group[str(state_of(ctx).main_image(group))]
    if image.shape.rank != len(axes) + 4:
        raise ConfigError("it pastes boxes, and the images have no height and width left. Use mix/mixup.gin.")
    ratio = tf.sqrt(1 - ctx.beta("share", alpha, shape=axes))[..., None]

    def span(name: str, side: IntLike) -> tf.Tensor:
        half = tf.cast(ratio * tf.cast(side, tf.float32), tf.int32) // 2
        centre = ctx.integer(name, 0, side, axes)[..., None]
        return (tf.range(side) >= centre - half) & (tf.range(side) < centre + half)

    rows, columns = map(span, ("centre_y", "centre_x"), image_size(image))
    inside = rows[..., :, None, None] & columns[..., None, :, None]
    pasted = {}
    for name in ctx.fields(group, *PER_PIXEL):
        scale = state_of(ctx).scales.get(name)
        region = tf.repeat(tf.repeat(inside, scale, -3), scale, -2) if scale else inside
        pasted[name] = tf.where(region, group[name][::-1], group[name])
    share = 1 - tf.reduce_mean(tf.cast(rows, tf.float32), -1) * tf.reduce_mean(tf.cast(columns, tf.float32), -1)
    return {
        **group,
        **pasted,
        **{name: _blend(_labels_per_view(group[name], share), share) for name in ctx.fields(group, "label")},
    }


@mixer("mixup_cutmix")
def mixup_cutmix(
    group: Example,
    ctx: Context,
    *,
    mixup_alpha: NonNegative = 0.8,
    cutmix_alpha: NonNegative = 1.0,
    probability: Probability = 1.0,
    switch_probability: Probability = 0.5,
    label_smoothing: Probability = 0.1,
    per: Literal["row", "batch"] = "row",
) -> Example:
    """Mixup or CutMix, chosen for each batch, with label smoothing, like timm's `Mixup`.

    Args:
        mixup_alpha: Mixup's alpha, as for `mixup` with `fold = False`. 0 turns mixup off.
        cutmix_alpha: CutMix's alpha, as for `cutmix`. 0 turns CutMix off.
        probability: The chance that a batch is mixed at all, from 0 to 1.
        switch_probability: The chance that a mixed batch uses CutMix, if both are on, from 0 to 1.
        label_smoothing: The weight that is spread evenly over all classes, from 0 to 1. Unmixed batches get it too.
        per: 'row' draws a weight or rectangle for each row, as Model Garden does, and 'batch' one for the whole batch,
            as timm and torchvision do.
    """
    if not is_ever(mixup_alpha + cutmix_alpha > 0):
        raise ConfigError("mixup_alpha and cutmix_alpha are both 0, so it cannot mix. Raise one, or drop the overlay.")
    rows = tf.ones([2, *_view_axis(ctx)])
    group = group | {
        name: smoothed(_labels_per_view(group[name], rows), label_smoothing) for name in ctx.fields(group, "label")
    }
    alphas: dict[Callable[..., Example], float]
    alphas = {functools.partial(mixup, fold=False): mixup_alpha, cutmix: cutmix_alpha}
    methods = [
        functools.partial(mix, group, ctx, alpha=alpha, per=per) for mix, alpha in alphas.items() if is_ever(alpha > 0)
    ]
    batch = ctx.per("batch")
    cuts = batch.bernoulli("cutmix", switch_probability)[0] & (cutmix_alpha > 0) | tf.logical_not(mixup_alpha > 0)
    mixes = batch.bernoulli("mix", probability)[0] & (mixup_alpha + cutmix_alpha > 0)
    return ctx.switch(tf.where(mixes, tf.where(cuts, len(methods), 1), 0), [lambda: group, *methods], group)


@mixer("adaptive_mixup")
def adaptive_mixup(
    group: Example, ctx: Context, *, ensemble_size: Annotated[Count, DECIDES_A_SHAPE] | None = None
) -> Example:
    """Confidence-adjusted mixup (CAMixup; Wen et al., 2021), as Uncertainty Baselines' `adaptive_mixup`.

    A row's alpha is `inputs['mixup_table'][member, class]`, and it is mixed only if that is above 0 and below 1. Each
    member of the ensemble gets a view: a copy of the row or, if there are views already, one of those. torchvision and
    timm have no counterpart.

    Args:
        ensemble_size: The number of members, at least 1. None is the number of views, or 1 if there are none.
    """
    members = ensemble_size or ctx.num_views or 1
    if ctx.num_views not in (None, members):
        raise ConfigError(f"each member needs a view, and there are {ctx.num_views}. Leave ensemble_size unset.")
    if not (labels := ctx.fields(group, "label")) or group[labels[0]].shape.rank != 2:
        raise ConfigError("it needs one label an example, to look up its class.")
    table = ctx.input("mixup_table", np.ones([members, group[labels[0]].shape[1]], np.float32))
    alpha = tf.gather(tf.transpose(table), tf.argmax(group[labels[0]], -1))
    mixes = (alpha > 0) & (alpha < 1)
    share = ctx.beta("share", tf.where(mixes, alpha, 1.0), shape=[members])
    share = tf.where(mixes, tf.maximum(share, 1 - share), 1.0)
    if ctx.num_views is None and members == 1:
        return _mixup_fields(group, ctx, share[:, 0])
    if ctx.num_views is None:
        group = ctx.map_images(group, lambda images: tf.stack([images] * members, 1))
    # As published, view e mixes with the partner's view `members - 1 - e`.
    return _mixup_fields(group, ctx, share, partner_axes=(0, 1))


def require_mixable(label: tf.Tensor, mixers: Sequence[Step], ctx: Context) -> None:
    """Refuses a float label that one of these mixers would misread. It runs before them, since they cannot."""
    for step in mixers if label.dtype.is_floating else ():
        if step.entry.function is mixup_cutmix and step.arguments.get("label_smoothing") != 0:
            require_smoothable(label, ctx, f"Bind {step.name}.label_smoothing = 0.")
        elif step.entry.function is adaptive_mixup:
            message = f"its label {{}} is not one class, which {step.name} needs. Use mix/mixup.gin."
            ctx.require((label >= 0) & (tf.reduce_sum(label, -1, keepdims=True) <= 1 + ROUNDING), message, label)


def _mixup_fields(group: Example, ctx: Context, share: tf.Tensor, partner_axes: Sequence[int] = (0,)) -> Example:
    _reject_kinds(group, ctx, "mask", *DENSE)
    if ctx.fields(group, "boxes", "keypoints"):
        if share.shape.rank > 1:
            raise ConfigError("it cannot mix the field 'boxes' of several views. Drop the mixer or the field.")
        rows = rows_of(group, ctx)
        group = group | stacked([joined_boxes(parts, ctx) for parts in (rows, rows[::-1])])
    values = {name: tf.cast(group[name], tf.float32) for name in ctx.fields(group, "image")}
    values |= {name: _labels_per_view(group[name], share) for name in ctx.fields(group, "label")}
    return {**group, **{name: _blend(rows, share, partner_axes) for name, rows in values.items()}}


def _blend(rows: tf.Tensor, share: tf.Tensor, partner_axes: Sequence[int] = (0,)) -> tf.Tensor:
    """`share` of each row plus the rest of its partner, which is found by reversing `partner_axes`."""
    share = tf.reshape(share, [*share.shape, *[1] * (rows.shape.rank - share.shape.rank)])
    return share * rows + (1 - share) * tf.reverse(rows, partner_axes)


def _labels_per_view(labels: tf.Tensor, share: tf.Tensor) -> tf.Tensor:
    """The labels, repeated along a view axis if `share` has one and they do not."""
    return labels if labels.shape.rank > share.shape.rank else tf.stack([labels] * share.shape[1], 1)


def _view_axis(ctx: Context) -> list[int]:
    return [ctx.num_views] if ctx.num_views else []


def _reject_kinds(group: Example, ctx: Context, *kinds: Kind) -> None:
    names = ctx.fields(group, *kinds)
    if names:
        name = names[0]
        other = "mix/cutmix.gin can paste it" if ctx.kind(name) in PER_PIXEL else "mix/mosaic.gin and mix/mixup.gin can"
        raise ConfigError(f"it cannot mix the field '{name}'. Drop the mixer or the field. {other}.")
    if all(group[name].shape.rank > 3 for name in ctx.fields(group, "image")) and ctx.fields(group, "image"):
        ctx.refuse_unknown_kinds({name: rows[0] for name, rows in group.items()})
