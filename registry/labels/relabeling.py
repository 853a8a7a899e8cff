"""Steps that change class numbers: an offset, a lookup table, and label noise."""

from collections.abc import Mapping
from typing import Annotated

import tensorflow as tf

from ginfeed.registry.core.catalog import label_transform
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.parameters import DECIDES_A_SHAPE, Between, Probability
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.labels.encodings import label_field, require_in_range
from ginfeed.registry.steps.context import Context

_Number = Annotated[int, Between(-(2**30), 2**30)]


def _class_numbers(example: Example, ctx: Context) -> tuple[str, tf.Tensor, tf.Tensor]:
    """The label's name and value, and where it is the padding of a list."""
    name = label_field(example, ctx)
    if not (label := example[name]).dtype.is_integer:
        raise ConfigError(
            "it needs class numbers. Move it before the step that turns them into a vector. If the data has vectors, "
            "leave it out."
        )
    return name, label, (label == -1) & (label.shape.rank > 0)


def _all_class_numbers(example: Example, ctx: Context, of_boxes: bool) -> list[tuple[str, tf.Tensor, tf.Tensor]]:
    """The same for the label, if there is one, and for the labels of boxes."""
    names = [name for name in ctx.fields(example, "per_box") if of_boxes and name.endswith("boxes_label")]
    found = [(name, example[name], ~example[name.removesuffix("label") + "valid"]) for name in names]
    return found if names and not ctx.fields(example, "label") else [_class_numbers(example, ctx), *found]


def _shown(label: tf.Tensor, is_padding: tf.Tensor) -> tf.Tensor:
    return label[~is_padding] if label.shape.rank and tf.executing_eagerly() else label


def _way_out(step: str, name: str, example: Example) -> str:
    return (
        f" To change only the label, bind label.{step}.boxes = False" if name != "label" and "label" in example else ""
    )


@label_transform("offset")
def offset(example: Example, ctx: Context, *, by: Annotated[_Number, DECIDES_A_SHAPE], boxes: bool = True) -> Example:
    """Adds a constant to each class number, of boxes too, as one would in torchvision's `target_transform`.

    The number of classes changes by as much, unless NUM_CLASSES is bound. A negative result is a bad record.

    Args:
        by: The whole number to add, such as -1 for labels that count from 1.
        boxes: If False, `boxes_label` is left as it is.
    """
    shifted = dict(example)
    for name, label, is_padding in _all_class_numbers(example, ctx, boxes):
        message = f"its {name} {{}} is negative after label.offset.by = {by}.{_way_out('offset', name, example)}"
        ctx.require(is_padding | (label + by >= 0), message, _shown(label, is_padding))
        shifted[name] = tf.where(is_padding, label, label + by)
    if ctx.knows_classes:
        ctx.declare_classes(ctx.num_classes + by, lambda old: old + by)
    return shifted


@label_transform("remap")
def remap(
    example: Example,
    ctx: Context,
    *,
    table: Mapping[_Number, Annotated[int, Between(0, 2**30), DECIDES_A_SHAPE]],
    boxes: bool = True,
) -> Example:
    """Maps class numbers, of boxes too, through a lookup table, as one would in torchvision's `target_transform`.

    The number of classes becomes the highest new number plus 1, unless NUM_CLASSES is bound.

    Args:
        table: A dict from old class number to new, which is at least 0. Any other label is a bad record.
        boxes: If False, `boxes_label` is left as it is.
    """
    if not table:
        raise ConfigError("its table is empty. Bind one such as {0: 0, 1: 0, 2: 1}.")
    mapped = dict(example)
    for name, label, is_padding in _all_class_numbers(example, ctx, boxes):
        found = tf.reduce_max(tf.where(label[..., None] == list(table), list(table.values()), -1), -1)
        message = f"its {name} {{}} is not in label.remap.table. Add it there.{_way_out('remap', name, example)}"
        ctx.require(is_padding | (found >= 0), message, _shown(label, is_padding))
        mapped[name] = tf.where(is_padding, label, found)
    ctx.declare_classes(max(table.values()) + 1, table.get)
    return mapped


@label_transform("noise")
def noise(example: Example, ctx: Context, *, rate: Probability, in_evaluation: bool = False) -> Example:
    """Symmetric label noise: gives some examples a wrong class, picked uniformly from the others.

    An example has the same label in every epoch. torchvision and timm have no counterpart.

    Args:
        rate: The chance that an example's label is wrong, from 0 to 1.
        in_evaluation: If True, evaluation labels get noise too.
    """
    name, label, _ = _class_numbers(example, ctx)
    if label.shape.rank or ctx.num_classes < 2:
        raise ConfigError("it needs one label an example, and at least two classes.")
    if not (ctx.training or in_evaluation):
        return example
    require_in_range(label, ctx)
    fixed = ctx.per("example")
    other = (label + fixed.integer("shift", 1, ctx.num_classes)) % ctx.num_classes
    return {**example, name: tf.where(fixed.bernoulli("corrupt", rate), other, label)}
