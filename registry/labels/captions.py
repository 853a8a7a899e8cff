"""Chooses one of a text field's captions, drops it, and shuffles its tags."""

from typing import Annotated

import tensorflow as tf

from ginfeed.registry.core.catalog import label_transform
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.parameters import Between, Probability, is_ever
from ginfeed.registry.core.tensor_types import Example, IntLike
from ginfeed.registry.steps.context import Context


@label_transform("caption")
def caption(
    example: Example,
    ctx: Context,
    *,
    field: str = "caption",
    drop_rate: Probability = 0.0,
    shuffle_tags: bool = False,
    tag_drop_rate: Probability = 0.0,
    keep_tags: Annotated[int, Between(0)] = 0,
) -> Example:
    """Draws one of an example's captions, and varies it as kohya's scripts do. Evaluation gets the first, unchanged.

    Tags are the parts of a caption between commas. torchvision and timm have no counterpart.

    Args:
        field: The name of the text field.
        drop_rate: The chance of an empty caption, as classifier-free guidance needs, from 0 to 1.
        shuffle_tags: If True, the tags come in random order.
        tag_drop_rate: The chance of each tag to be left out, from 0 to 1.
        keep_tags: How many tags at the start are neither shuffled nor left out.
    """
    choices = choices_of(text_field(example, ctx, field))
    if not ctx.training:
        return {**example, field: chosen(choices, 0)}
    text = chosen(choices, ctx.integer("choice", 0, tf.size(choices)))
    if shuffle_tags or is_ever(tag_drop_rate > 0):
        tags = choices_of(tf.strings.strip(tf.raw_ops.StringSplitV2(input=text[None], sep=",").values))
        kept, tags = tags[:keep_tags], tags[keep_tags:]
        if shuffle_tags:
            tags = tf.gather(tags, tf.argsort(ctx.integer("order", 0, 2**31 - 1, tf.shape(tags)), stable=True))
        tags = tags[~ctx.bernoulli("drop_tags", tag_drop_rate, tf.shape(tags))]
        text = tf.strings.reduce_join(tf.concat([kept, tags], 0), separator=", ")
    if is_ever(drop_rate > 0):
        text = tf.where(ctx.bernoulli("drop", drop_rate), "", text)
    return {**example, field: tf.ensure_shape(text, [])}


def text_field(example: Example, ctx: Context, field: str) -> tf.Tensor:
    if field not in ctx.fields(example, "text"):
        raise ConfigError(f"it needs a text field '{field}'. Bind FIELD_KINDS = {{'{field}': 'text'}}")
    return example[field]


def choices_of(texts: tf.Tensor) -> tf.Tensor:
    """The vector of those that are not empty."""
    texts = tf.reshape(texts, [-1])
    return tf.gather(texts, tf.where(texts != "")[:, 0])


def chosen(choices: tf.Tensor, number: IntLike) -> tf.Tensor:
    """One of the choices, or an empty text if there is none."""
    return tf.gather(tf.concat([choices, [""]], 0), number)


def first_of(texts: tf.Tensor) -> tf.Tensor:
    return texts if texts.shape.rank == 0 else chosen(choices_of(texts), 0)
