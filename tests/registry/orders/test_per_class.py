import collections

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import ginfeed
from ginfeed.registry.core import hashing
from ginfeed.registry.orders.per_class import per_class
from ginfeed.registry.steps.order_context import OrderContext
from support import following_advice, noise, take

ORDER = "Pipeline.order = @order.per_class()"


@settings(max_examples=12)
@given(st.lists(st.integers(1, 9), min_size=3, max_size=7), st.integers(1, 4), st.sampled_from([0, 10**9]))
def test_per_class_matches_its_definition(sizes, count, start):
    labels, size = np.repeat(np.arange(len(sizes)), sizes), 3 * count
    epochs, places = np.divmod(start * size + np.arange(600 * size), len(labels))
    key = tf.constant(np.uint64(1))
    ctx = OrderContext("x", epochs, lambda x: hashing.fold(key, x), len(labels), lambda: labels, batch_size=size)
    batches = per_class(tf.constant(places), ctx, count=count)[0].numpy().reshape(-1, 3, count)
    for batch in batches:
        classes = labels[batch]
        assert (classes == classes[:, :1]).all() and len(set(classes[:, 0])) == 3
        assert [len(set(members)) for members in batch] == [min(count, sizes[each]) for each in classes[:, 0]]
    shares = np.bincount(batches.ravel()) / batches.size * len(sizes) * np.repeat(sizes, sizes)
    assert shares.min() > 0.5 and shares.max() < 1.5


def test_a_mixture_is_pooled_and_too_few_classes_are_refused():
    def source(names):
        return ginfeed.from_arrays(train={"image": noise(8), "label": [0, 1] * 4}, class_names=names)

    def load(*lines):
        data = {"one": source(["a", "b"]), "two": source(["b", "c"])}
        return take(ginfeed.load(data=data, bindings=[ORDER, "BATCH_SIZE = 16", *lines]), 3)

    for batch in following_advice(load, "BATCH_SIZE"):
        assert collections.Counter(batch["label"].tolist()) == {0: 4, 1: 4, 2: 4}
    with pytest.raises(ginfeed.ConfigError, match="DATA_WEIGHTS by source"):
        load("DATA_WEIGHTS = {'one': 1, 'two': 2}")
