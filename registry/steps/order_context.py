"""`OrderContext`, the `ctx` argument of an order."""

import copy
import functools
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from ginfeed.registry.core import hashing
from ginfeed.registry.core.draws import Draws
from ginfeed.registry.core.errors import ConfigError


class OrderContext(Draws):
    """An order's `ctx`: named random draws, `epoch`, `num_examples`, `batch_size`, `labels` and `values`.

    `epoch` and each draw have one value for each position that the order is asked about. A draw is the same for all
    positions of one epoch.
    """

    def __init__(
        self,
        name: str,
        epoch: tf.Tensor,
        key_of: Callable[[tf.Tensor], tf.Tensor],
        num_examples: int | tf.Tensor,
        read_labels: Callable[[], np.ndarray] | None = None,
        read_values: Callable[[str], np.ndarray] | None = None,
        batch_size: int = 1,
    ) -> None:
        self._name, self._key_of, self._read_labels, self._read_values = name, key_of, read_labels, read_values
        self.epoch = epoch
        self.num_examples = num_examples
        self.batch_size = batch_size  # in a mixture, the fewest rows that this source has in a batch

    def in_epoch(self, epoch: tf.Tensor) -> "OrderContext":
        """A context with the draws of other epochs, for an order whose pattern lasts several."""
        other = copy.copy(self)
        other.epoch = epoch
        return other

    def values(self, field: str) -> np.ndarray:
        """Each example's value of a field in `EXTRA_FIELDS`. It may read the whole split."""
        if self._read_values is None:
            raise ConfigError("it needs a field, and there are none.")
        return self._read_values(field)

    @functools.cached_property
    def labels(self) -> np.ndarray:
        """The class number of each example, as the source has it. The first use may read the whole split."""
        if self._read_labels is None:
            raise ConfigError("it needs labels, and there are none.")
        return self._read_labels()

    def _key_for(self, name: str) -> tf.Tensor:
        return hashing.named(self._key_of(self.epoch), self._name, name)
