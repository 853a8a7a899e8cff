"""The catalog's record of one registered step, order or source."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypedDict, get_args

from ginfeed.registry.core.fields import Parts

PixelRange = Literal["0..255", "0..1", "normalized"]
Needs = PixelRange | tuple[PixelRange, ...] | None  # the ranges that a step accepts; None is any

# The prefix of a name in gin. It is empty for the steps that the engine adds itself.
Family = Literal["decode", "augment", "label", "mix", "order", "select", "schedule", "source", ""]
# The package that holds each family's built-ins.
FAMILIES = {
    "decode": "decoders",
    "augment": "augmenters",
    "label": "labels",
    "mix": "mixers",
    "order": "orders",
    "select": "selectors",
    "schedule": "schedules",
    "source": "sources",
}


class EntryOptions(TypedDict, total=False):
    """The optional fields of `Entry`, for functions that pass them on as keywords."""

    needs: Needs
    gives: PixelRange | None
    lazy: bool
    joins_views: bool
    makes_branches: bool
    takes: Parts
    gives_shapes: bool
    after_mixers: bool
    needs_corners: bool
    numpy: bool
    group_size: int
    renumbers: str | None
    recognizes: Callable[[str], bool] | None


@dataclasses.dataclass(frozen=True)
class Entry:
    """A registered function and the options that it was registered with, which `catalog`'s decorators explain."""

    family: Family
    short_name: str  # without the family
    function: Callable[..., Any]
    needs: Needs = None
    gives: PixelRange | None = None
    lazy: bool = False
    joins_views: bool = False
    makes_branches: bool = False
    takes: Parts = None  # only for the built-ins that take parts of examples
    gives_shapes: bool = False  # only for the built-in schedules that stand in for a size
    after_mixers: bool = False
    needs_corners: bool = False
    numpy: bool = False
    group_size: int = 1
    renumbers: str | None = None
    recognizes: Callable[[str], bool] | None = None

    @property
    def name(self) -> str:
        """The full name in gin, such as `augment.flip`."""
        return f"{self.family}.{self.short_name}" if self.family else self.short_name

    @property
    def owner(self) -> str:
        """The function's qualified Python name."""
        return f"{self.function.__module__}.{self.function.__qualname__}"

    @property
    def is_built_in(self) -> bool:
        return self.function.__module__.startswith("ginfeed.")

    @property
    def accepted_ranges(self) -> tuple[PixelRange, ...]:
        """`needs`, as a tuple of pixel ranges."""
        return (self.needs,) if isinstance(self.needs, str) else self.needs or get_args(PixelRange)

    @functools.cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        """The parameters that gin can bind: all but `(example, ctx)`, or the one that other families start with."""
        parameters = list(inspect.signature(self.function).parameters.values())
        bindable = parameters[1 if self.family in ("select", "schedule", "source") else 2 :]
        return {p.name: p for p in bindable if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
