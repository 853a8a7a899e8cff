"""`SelectorContext`, the `ctx` argument of a selector."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from typing import Literal

import numpy as np
import tensorflow as tf

from ginfeed.registry.core import hashing
from ginfeed.registry.steps.source import Split, values_of


@dataclasses.dataclass(frozen=True, kw_only=True)
class SelectorContext:
    """A selector's `ctx`: the examples that are left to choose from. Each array has one value for each of them."""

    indices: np.ndarray  # int64, in the unsliced split
    splits: Sequence[str]  # the name of the split, or those of several that are joined
    training: bool
    source: str | None  # its name in a mixture
    class_names: Sequence[str] | None
    _split: Split
    _left: Callable[[bool], np.ndarray]
    _name: str  # the selector's
    _find: Callable[[Collection[str]], np.ndarray]
    _tile_contents: Callable[[str], np.ndarray]

    @functools.cached_property
    def labels(self) -> np.ndarray | None:
        """Each example's label, or None if they have none. The first use may read the whole split."""
        return None if (labels := self._split.labels()) is None else labels[self.indices]

    def indices_in(self, training: bool) -> np.ndarray:
        """What `indices` are in training, or in evaluation."""
        return self._left(training)

    def values(self, field: str) -> np.ndarray:
        """Each example's value of a field in `EXTRA_FIELDS`."""
        return values_of(self._split, field)[self.indices]

    def bits(self, seed: int) -> np.ndarray:
        """Random uint64. An example's depend on `seed` and its index, and neither on `SEED` nor on other examples."""
        return hashing.fold(tf.constant(hashing.of_text(self._name, str(seed))), self.indices).numpy()

    def is_named(self, names: Collection[str]) -> np.ndarray:
        """Whether one of `names` is the example's path or record, or the end of it. It raises if one fits none."""
        return np.isin(self.indices, self._find(names))


def tile_contents(ctx: SelectorContext, what: Literal["data", "objects"]) -> np.ndarray:
    """For `@select.tiles`: each tile's share of pixels that have data, or whether it has objects."""
    return ctx._tile_contents(what)[ctx.indices]
