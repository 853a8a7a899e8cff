"""Label encodings, which turn class numbers into vectors: one-hot, multi-hot and label smoothing."""

import tensorflow as tf

from ginfeed.registry.core.catalog import label_transform
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.parameters import Probability, is_ever
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.steps.context import Context

ROUNDING = 1e-3  # by which the weights of classes may exceed 1


def label_field(example: Example, ctx: Context) -> str:
    """The name of the example's label: its first field of that kind."""
    if not (names := ctx.fields(example, "label")):
        raise ConfigError(f"it needs a label, and the example has only {', '.join(example)}.")
    return names[0]


def require_in_range(label: tf.Tensor, ctx: Context, padded: bool = False) -> None:
    """Makes the row a bad record if a class number is outside the classes. A list is padded with -1."""
    last = ctx.num_classes - 1
    ctx.require(
        (label >= (-1 if padded else 0)) & (label <= last),
        f"its label {{}} is outside the {ctx.num_classes} classes, 0 to {last}. If the labels count from 1, "
        "start Pipeline.labels with @label.offset() and bind label.offset.by = -1. Also check NUM_CLASSES, which "
        "fixes the number of classes after such steps.",
        tf.boolean_mask(label, label != -1) if padded and tf.executing_eagerly() else label,
    )


@label_transform("one_hot")
def one_hot(example: Example, ctx: Context) -> Example:
    """One-hot encodes the label as float32 [classes], like PyTorch's `torch.nn.functional.one_hot`.

    A label that is a float vector already stays as it is. A class number out of range is a bad record.
    """
    name = label_field(example, ctx)
    label = example[name]
    if label.dtype.is_floating and label.shape.rank:
        return example
    if label.shape.rank or not label.dtype.is_integer:
        raise ConfigError(
            f"it needs one class number, and '{name}' is {label.dtype.name} {label.shape}. "
            "For several labels an example, use @label.multi_hot()."
        )
    require_in_range(label, ctx)
    return {**example, name: tf.one_hot(label, ctx.num_classes)}


@label_transform("multi_hot")
def multi_hot(example: Example, ctx: Context, *, ignore_unknown: bool = False) -> Example:
    """Multi-hot encodes a list of class numbers as float32 [classes], like Model Garden's `is_multilabel` option.

    A class that is listed twice still gets 1, and -1 in a list is padding. A float label stays as it is.

    Args:
        ignore_unknown: If True, class numbers out of range are skipped, as in Model Garden. If False, they make a bad
            record.
    """
    name = label_field(example, ctx)
    if not (label := example[name]).dtype.is_integer:
        return example
    if not ignore_unknown:
        require_in_range(label, ctx, padded=label.shape.rank > 0)
    return {**example, name: tf.reduce_max(tf.one_hot(tf.reshape(label, [-1]), ctx.num_classes), 0)}


@label_transform("smooth")
def smooth(example: Example, ctx: Context, *, epsilon: Probability = 0.1) -> Example:
    """Label smoothing of the one-hot label, by the formula of timm's `Mixup(label_smoothing=epsilon)`.

    It one-hot encodes the label first if need be. Like every label transform, it also runs in evaluation.

    Args:
        epsilon: The weight that is spread evenly over all classes, the true one included, from 0 to 1.
    """
    name = label_field(example, ctx)
    if is_ever(epsilon > 0):
        require_smoothable(example[name], ctx, "Leave out @label.smooth().")
    return {**example, name: smoothed(one_hot(example, ctx)[name], epsilon)}


def require_smoothable(label: tf.Tensor, ctx: Context, remedy: str) -> None:
    """Refuses a float vector that is not a weight for each of several classes, such as a target of regression."""
    if not (label.dtype.is_floating and label.shape.rank):
        return
    if label.shape[-1] == 1:
        raise ConfigError(f"label smoothing needs a weight for each of several classes, and there is one. {remedy}")
    message = f"its label {{}} is outside 0 to 1, so label smoothing would distort it. {remedy}"
    ctx.require((label >= 0) & (label <= 1 + ROUNDING), message, label)


def smoothed(weights: tf.Tensor, epsilon: float) -> tf.Tensor:
    """Label smoothing of vectors whose last axis is the classes."""
    return weights * (1 - epsilon) + epsilon / weights.shape[-1]
