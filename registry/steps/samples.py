"""`Samples`: a few examples of a split as they are stored, from which a decoder learns what files do not declare."""

import contextlib
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from ginfeed.registry.core.errors import DataError
from ginfeed.registry.steps.source import Split

_Result = TypeVar("_Result")


class Samples:
    """Examples that are spread over a whole split, so that all its slices and all hosts see the same."""

    def __init__(self, split: Split | None = None) -> None:
        self._split = split
        self._results: dict[Hashable, Any] = {}

    def of(self, field: str, count: int) -> dict[str, bytes | np.ndarray]:
        """Up to `count` values of a field, from the first example on, by where they come from."""
        found: dict[str, bytes | np.ndarray] = {}
        if self._split is None:
            return found
        with tf.init_scope(), tf.device("CPU"):
            for index in np.unique(np.linspace(0, len(self._split) - 1, count).astype(np.int64)):
                with contextlib.suppress(tf.errors.OpError, DataError):  # a bad record is reported when its turn comes
                    rows = self._split.read(tf.constant([index], tf.int64))
                    if field in (example := self._split.fetch({name: each[0] for name, each in rows.items()})):
                        found[self._split.describe(int(index))] = tf.convert_to_tensor(example[field]).numpy()
        return found

    def once(self, key: Hashable, function: Callable[[], _Result]) -> _Result:
        """Calls the function only the first time, since a step is traced and replayed many times."""
        if key not in self._results:
            self._results[key] = function()
        return self._results[key]
