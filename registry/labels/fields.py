"""Steps that select, rename and add the fields of a batch. `index` and `valid` are always there."""

from collections.abc import Iterable, Mapping, Sequence

import tensorflow as tf

from ginfeed.registry.core.catalog import label_transform
from ginfeed.registry.core.errors import ConfigError, suggest
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.steps.context import Context


def _check_known(names: Iterable[str], example: Example) -> None:
    for name in names:
        if name not in example:
            hint = "Every batch has it." if name in ("index", "valid") else suggest(name, example, "fields")
            raise ConfigError(f"the example has no field '{name}'. {hint}")


@label_transform("keep_fields")
def keep_fields(example: Example, ctx: Context, *, names: Sequence[str]) -> Example:
    """Selects fields: keeps those that are named and drops the rest.

    Every batch still has `index` and `valid`. torchvision and timm have no counterpart.

    Args:
        names: The names of the fields to keep.
    """
    _check_known(wanted := [name for name in names if name not in ("index", "valid")], example)
    return {name: example[name] for name in wanted}


@label_transform("drop_fields")
def drop_fields(example: Example, ctx: Context, *, names: Sequence[str]) -> Example:
    """Removes the named fields from the example.

    torchvision and timm have no counterpart.

    Args:
        names: The names of the fields to remove.
    """
    _check_known(names, example)
    return {name: value for name, value in example.items() if name not in names}


@label_transform("rename_fields")
def rename_fields(example: Example, ctx: Context, *, names: Mapping[str, str]) -> Example:
    """Renames fields.

    A renamed image or label is still mixed and cast as one. torchvision and timm have no counterpart.

    Args:
        names: A dict from old name to new name, such as {'image': 'features'}.
    """
    _check_known(names, example)
    renamed = {names.get(name, name): value for name, value in example.items()}
    if len(renamed) < len(example):
        raise ConfigError(f"two fields would have one name. The example has {', '.join(example)}.")
    for name, kind in [(new, ctx.kind(old)) for old, new in names.items()]:
        ctx.declare(name, kind)
    return renamed


@label_transform("ids")
def ids(example: Example, ctx: Context, *, field: str | None = None) -> Example:
    """Adds example ids, as Uncertainty Baselines does: the fields `position` and `element_id`.

    `position` is the row's number in the stream. `element_id` is an int64 FarmHash64, as from `tf.fingerprint`, and is
    the same in every epoch. torchvision and timm have no counterpart.

    Args:
        field: The name of the field to hash, such as 'file_name'. None hashes the example's index.
    """
    _check_known([field] if field else [], example)
    digest = tf.fingerprint((example[field] if field else ctx.index)[None])[0]
    element_id = tf.reduce_sum(tf.bitwise.left_shift(tf.cast(digest, tf.int64), tf.range(0, 64, 8, tf.int64)))
    return {**example, "position": ctx.position, "element_id": tf.ensure_shape(element_id, [])}
