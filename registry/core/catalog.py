"""The decorators that register steps, orders and sources, and the table that they fill."""

import re
from collections.abc import Callable
from typing import TypeVar, Unpack, get_args

from ginfeed.registry.core.entry import Entry, EntryOptions, Family, Needs, PixelRange
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.fields import Parts
from ginfeed.registry.core.table import EntryTable

Function = TypeVar("Function", bound=Callable[..., object])

_NAME = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", re.ASCII)

table = EntryTable()
entries = table.entries


def _decorator(family: Family, name: str, **options: Unpack[EntryOptions]) -> Callable[[Function], Function]:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ConfigError(
            f"{name!r} cannot name a step in gin. Give the decorator a name such as 'acme.dim': "
            "words of letters, digits and underscores, joined by dots."
        )

    def register(function: Function) -> Function:
        entry = Entry(family=family, short_name=name, function=function, **options)
        for pixel_range in (*entry.accepted_ranges, entry.gives or "0..255"):
            if pixel_range not in get_args(PixelRange):
                raise ConfigError(
                    f"{entry.owner}: {pixel_range!r} is not a pixel range. Use one of {get_args(PixelRange)}."
                )
        if entry.numpy and (entry.lazy or entry.joins_views):
            raise ConfigError(f"{entry.owner}: a numpy=True step gets one example's arrays. Drop lazy and joins_views.")
        table.add(entry)
        return function

    return register


def part_taker(family: Family, name: str, parts: Parts) -> Callable[[Function], Function]:
    """Registers one of the two steps for which sources give files unread: that for clips, or that for tiles."""
    return _decorator(family, name, takes=parts, lazy=True)


def shape_schedule(name: str) -> Callable[[Function], Function]:
    """Registers a schedule for a size, `shapes(training, *, ...) -> Shapes`."""
    return _decorator("schedule", name, gives_shapes=True)


def decoder(
    name: str, *, gives: PixelRange | None = None, lazy: bool = False, numpy: bool = False
) -> Callable[[Function], Function]:
    """Registers a decoder, `step(example, ctx, *, ...)`, as `@decode.NAME()`. If it fails, the record is a bad one.

    The options are as for `augmenter`. With `numpy`, it turns the bytes of each image into uint8 [H, W, 3] and those
    of each mask into integers [H, W, 1]; other fields keep their shapes and dtypes.
    """
    return _decorator("decode", name, gives=gives, lazy=lazy, numpy=numpy)


def augmenter(
    name: str,
    *,
    needs: Needs = "0..255",
    gives: PixelRange | None = None,
    lazy: bool = False,
    joins_views: bool = False,
    makes_branches: bool = False,
    numpy: bool = False,
) -> Callable[[Function], Function]:
    """Registers an augmentation, `step(example, ctx, *, ...)`, as `@augment.NAME()`.

    Args:
        name: The name in gin. Plugins give theirs a prefix: `acme.dim`.
        needs: The pixel range that the step works on, several of them, or None for any.
        gives: The pixel range of its output, if that differs from its input's.
        lazy: The step uses images and masks only through `ctx.size`, `ctx.warp` and `ctx.rescale`, so it can be
            fused with decoding and with neighbouring lazy steps.
        joins_views: The step takes the list of an example's views, instead of one view.
        makes_branches: The step returns no example, but a dict from each branch's name to its list of steps.
        numpy: The step takes and returns NumPy arrays, and runs in Python, on several threads at once. It is first
            called on made-up examples, to infer the shapes of its output.
    """
    return _decorator(
        "augment",
        name,
        needs=needs,
        gives=gives,
        lazy=lazy,
        joins_views=joins_views,
        makes_branches=makes_branches,
        numpy=numpy,
    )


def label_transform(name: str, *, after_mixers: bool = False, numpy: bool = False) -> Callable[[Function], Function]:
    """Registers a label transform, `step(example, ctx, *, ...)`, as `@label.NAME()`.

    It runs in training and in evaluation. With `after_mixers`, it and the label transforms after it wait for
    `Pipeline.mix`. `numpy` is as for `augmenter`.
    """
    return _decorator("label", name, after_mixers=after_mixers, numpy=numpy)


def mixer(
    name: str, *, group_size: int = 2, needs: Needs = None, needs_corners: bool = False, numpy: bool = False
) -> Callable[[Function], Function]:
    """Registers a step that mixes examples as MixUp does, `step(group, ctx, *, ...)`, as `@mix.NAME()`.

    Each field of `group` has a leading axis of `group_size` neighbouring rows, and so has each draw. With
    `needs_corners`, the group has the field `image_corners`, which tells where the padding is. `needs` and `numpy` are
    as for `augmenter`.
    """
    return _decorator("mix", name, group_size=group_size, needs=needs, needs_corners=needs_corners, numpy=numpy)


def order(name: str) -> Callable[[Function], Function]:
    """Registers a sampling order, `step(places, ctx, *, ...)`, as `@order.NAME()`.

    `places` is an int64 vector of positions within an epoch, and the function returns the index of the example at
    each. Both are in `range(ctx.num_examples)`. A draw has one value for each position, and is the same for all
    positions of one epoch.

    An example that comes twice in an epoch gets the same augmentation twice, unless the function returns a pair: the
    indices, and a number for each that differs between the repeats, such as `places` itself.
    """
    return _decorator("order", name)


def selector(name: str, *, renumbers: str | None = None) -> Callable[[Function], Function]:
    """Registers a choice of examples, `select(ctx, *, ...)`, as `@select.NAME()`.

    It runs once, in NumPy, and returns a bool for each of `ctx.indices`: whether to keep it. `renumbers` names a
    parameter that lists classes: the data then has only those, in that order, and -1 for the others.
    """
    return _decorator("select", name, renumbers=renumbers)


def schedule(name: str) -> Callable[[Function], Function]:
    """Registers a number that changes in training, `value(step, *, ...)`, as `@schedule.NAME()`.

    `step` is the batch's number as an int64 tensor, and the function returns a tensor of the same shape.
    """
    return _decorator("schedule", name)


def source(name: str, *, recognizes: Callable[[str], bool] | None = None) -> Callable[[Function], Function]:
    """Registers a data source, `open(location, *, ...) -> Source`, as `NAME:LOCATION`.

    Gin binds its parameters as `source.NAME.parameter`. `recognizes(path)` says whether a path that is given without
    a prefix clearly holds this kind of data.
    """
    return _decorator("source", name, recognizes=recognizes)
