"""The table of registered steps, orders and sources, and the decorators that fill it."""

import dataclasses
import functools
import importlib
import inspect
import pkgutil
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, get_args

from ginfeed.registry.errors import ConfigError
from ginfeed.registry.fields import PixelRange

Function = TypeVar("Function", bound=Callable[..., Any])
Needs = PixelRange | tuple[PixelRange, ...] | None

# A family's prefix in gin, and the subfolder that holds its built-ins.
FAMILIES = {
    "decode": "decoders",
    "augment": "augmenters",
    "label": "labels",
    "mix": "mixers",
    "order": "orders",
    "source": "sources",
}
_NAME = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", re.ASCII)


@dataclasses.dataclass(frozen=True)
class Entry:
    """A registered function and what it declared. The decorators below explain the declarations."""

    family: str
    short_name: str
    function: Callable[..., Any]
    needs: Needs = None
    gives: PixelRange | None = None
    lazy: bool = False
    joins_views: bool = False
    group_size: int = 1
    recognizes: Callable[[str], bool] | None = None

    @property
    def name(self) -> str:
        return f"{self.family}.{self.short_name}" if self.family else self.short_name

    @property
    def owner(self) -> str:
        return f"{self.function.__module__}.{self.function.__qualname__}"

    @property
    def accepted_ranges(self) -> tuple[PixelRange, ...]:
        return (self.needs,) if isinstance(self.needs, str) else self.needs or get_args(PixelRange)

    @functools.cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        """What gin can bind: all but `(example, ctx)`, or a source's `location`."""
        everything = list(inspect.signature(self.function).parameters.values())
        bindable = everything[1 if self.family == "source" else 2 :]
        return {p.name: p for p in bindable if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


_entries: dict[str, Entry] = {}


def entries() -> Mapping[str, Entry]:
    """Everything registered, by its full name in gin."""
    _import_builtins()
    return dict(_entries)


@functools.cache
def _import_builtins() -> None:
    for folder in FAMILIES.values():
        package = importlib.import_module(f"ginfeed.registry.{folder}")
        for module in pkgutil.iter_modules(package.__path__):
            importlib.import_module(f"{package.__name__}.{module.name}")


def _registers(family: str, name: str, **declared: Any) -> Callable[[Function], Function]:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ConfigError(
            f"{name!r} cannot name a step in gin. Give the decorator a name such as 'acme.dim': "
            "words of letters, digits and underscores, joined by dots."
        )

    def register(function: Function) -> Function:
        entry = Entry(family, name, function, **declared)
        for pixel_range in (*entry.accepted_ranges, entry.gives or "0..255"):
            if pixel_range not in get_args(PixelRange):
                raise ConfigError(
                    f"{entry.owner}: {pixel_range!r} is no pixel range. Use one of {get_args(PixelRange)}."
                )
        if not function.__module__.startswith("ginfeed."):
            _import_builtins()  # so that a clash is laid at the plugin's door
        # The same owner again is a notebook cell that ran twice.
        if (taken := _entries.get(entry.name)) and taken.owner != entry.owner:
            raise ConfigError(
                f"{entry.owner} cannot register '{entry.name}': {taken.owner} already has. "
                f"Give it a prefix of your own, such as 'acme.{name}'."
            )
        _entries[entry.name] = entry
        return function

    return register


def decoder(name: str, *, gives: PixelRange | None = None, lazy: bool = False) -> Callable[[Function], Function]:
    """Registers `step(example, ctx, *, ...)` as `@decode.NAME()`. If it fails, the record is a bad one.

    `gives` and `lazy` are as for `augmenter`.
    """
    return _registers("decode", name, gives=gives, lazy=lazy)


def augmenter(
    name: str,
    *,
    needs: Needs = "0..255",
    gives: PixelRange | None = None,
    lazy: bool = False,
    joins_views: bool = False,
) -> Callable[[Function], Function]:
    """Registers `step(example, ctx, *, ...)` as `@augment.NAME()`.

    Args:
        name: The name in gin. Plugins give theirs a prefix: `acme.dim`.
        needs: The pixel range that the step works on, several of them, or None for any.
        gives: The range that it leaves, if that is another one.
        lazy: The step reaches images and masks only through `ctx.size` and `ctx.warp`. Its geometry can
            then be fused with decoding and with its neighbours' geometry.
        joins_views: The step takes the list of all views, in place of one example.
    """
    return _registers("augment", name, needs=needs, gives=gives, lazy=lazy, joins_views=joins_views)


def label_transform(name: str) -> Callable[[Function], Function]:
    """Registers `step(example, ctx, *, ...)` as `@label.NAME()`. It runs in training and evaluation."""
    return _registers("label", name)


def mixer(name: str, *, group_size: int = 2, needs: Needs = None) -> Callable[[Function], Function]:
    """Registers `step(group, ctx, *, ...)` as `@mix.NAME()`.

    Each field of `group` has a leading axis of `group_size` neighbouring rows, and so has each draw.
    """
    return _registers("mix", name, group_size=group_size, needs=needs)


def order(name: str) -> Callable[[Function], Function]:
    """Registers `step(places, ctx, *, ...)` as `@order.NAME()`.

    It maps int64 places in an epoch to the examples that stand there, both in `range(ctx.num_examples)`.
    Each draw has one value a place, which is the same throughout that place's epoch.
    """
    return _registers("order", name)


def source(name: str, *, recognizes: Callable[[str], bool] | None = None) -> Callable[[Function], Function]:
    """Registers `open(location, *, ...) -> Source` as `NAME:LOCATION`. Gin binds `source.NAME.parameter`.

    `recognizes(path)` says whether a path without a prefix plainly holds this kind of data.
    """
    return _registers("source", name, recognizes=recognizes)
