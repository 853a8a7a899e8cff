"""`ctx` for orders."""

import tensorflow as tf

from ginfeed.registry import hashing
from ginfeed.registry.draws import Draws


class OrderContext(Draws):
    """An order's `ctx`. A draw has one value for each place, and is the same throughout that place's epoch."""

    def __init__(self, name: str, epoch: tf.Tensor, epoch_key: tf.Tensor, num_examples: int) -> None:
        self._name = name
        self._epoch_key = epoch_key
        self.epoch = epoch
        self.num_examples = num_examples

    def _key_for(self, name: str) -> tf.Tensor:
        return hashing.named(self._epoch_key, self._name, name)
