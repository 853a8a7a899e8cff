import collections

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
import tensorflow as tf

import ginfeed
from ginfeed.registry.core import hashing
from ginfeed.registry.orders import repeats
from ginfeed.registry.steps.order_context import OrderContext
from support import joined, noise, take

few = hypothesis.settings(max_examples=12)


def run(order, size, epochs, labels=None, values=None, batch_size=1, **parameters):
    epoch, places = (tf.constant(each) for each in np.divmod(np.arange(size * epochs), size))
    ctx = OrderContext(
        "order", epoch, lambda x: hashing.fold(np.uint64(1), x), size, lambda: labels, lambda _: values, batch_size
    )
    return [each.numpy() for each in order(places, ctx, **parameters)]


@few
@hypothesis.given(st.integers(2, 60), st.integers(1, 4), st.integers(11, 17))
def test_repeated_matches_its_promises(size, count, batch_size):
    indices, copies = run(repeats.repeated, size, count, batch_size=batch_size, count=count)
    assert sorted(zip(indices, copies, strict=True)) == [(n, copy) for n in range(size) for copy in range(count)]
    for positions in (np.flatnonzero(indices == n) for n in range(size)):
        assert np.ptp(positions // batch_size) <= 1
        assert not {1, batch_size - 1 if batch_size % 2 else 1} & {int(b - a) for a in positions for b in positions}


@few
@hypothesis.given(st.lists(st.integers(0, 3), min_size=1, max_size=50), st.sampled_from([0, 0.5, 1, -1]))
def test_weighted_matches_the_shares_of_classes(labels, power):
    labels, size = np.array(labels), len(labels)
    sizes = collections.Counter(labels.tolist())
    indices, turns = run(repeats.weighted, size, 1, labels, class_power=power)
    assert len(set(zip(indices, turns, strict=True))) == size
    counts = np.bincount(indices, minlength=size)
    for label, members in sizes.items():
        share = members**power / sum(each**power for each in sizes.values())
        assert abs(counts[labels == label].sum() - share * size) < 1.0001 and np.ptp(counts[labels == label]) <= 1


def test_weights_of_a_field_hold_in_each_epoch_and_on_average():
    weights = np.array([0, 1, 0, 5, 2.5, 0.1, 0])
    counts = np.eye(7)[run(repeats.weighted, 7, 400, values=weights, field="w")[0]].reshape(400, 7, 7).sum(1)
    assert np.abs(counts - 7 * weights / weights.sum()).max() < 1
    np.testing.assert_allclose(counts.mean(0), 7 * weights / weights.sum(), atol=0.08)


@ginfeed.order("test.always_first")
def always_first(places, ctx):
    return tf.zeros_like(places), places


@ginfeed.augmenter("test.draws")
def draws(example, ctx):
    return {**example, "drawn": ctx.integer("x", 0, 2**31 - 1)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lines", "minority"),
    [
        (["order.weighted()"], 50),
        (["order.weighted()", "order.weighted.field = 'weight'"], 80),
        (["order.repeated()"], None),
        (["order.test.always_first()"], 100),
    ],
)
def test_each_repeat_draws_anew(lines, minority):
    label = np.arange(100) < 2
    data = ginfeed.from_arrays(train={"image": noise(100, 2), "label": label, "weight": np.where(label, 196, 1)})
    bindings = [f"Pipeline.order = @{lines[0]}", *lines[1:], "Pipeline.train = [@test.draws()]"]
    rows = joined(take(ginfeed.load(data=data, batch_size=100, bindings=bindings), 2))
    assert len(set(rows["drawn"])) == 200 > 2 * len(set(rows["index"])) - 1
    assert minority is None or rows["label"][:100].sum() == minority


@pytest.mark.parametrize(
    ("split", "order"), [("train", "balanced"), ("train", "weighted"), ("train" + "+train[-2:]" * 20, "shuffle")]
)
def test_each_repeat_of_an_oversampled_example_draws_anew(split, order):
    data = ginfeed.from_arrays(train={"image": np.full([100, 8, 8, 3], 128, np.uint8), "label": np.arange(100) // 98})
    lines = [f"Pipeline.order = @order.{order}()", "Pipeline.train = [@augment.gaussian_noise()]"]
    batch = ginfeed.load(data=data, batch_size=100, bindings=lines).batch_at(split, 0, training=True)
    rare = batch["image"][batch["label"] == 1]
    assert len(rare) > 20 and len(np.unique(rare, axis=0)) == len(rare)


def test_balancing_classes_of_one_size_keeps_the_draws_of_an_order_with_no_repeats():
    data = ginfeed.from_arrays(train={"image": np.full([6, 8, 8, 3], 128, np.uint8), "label": np.arange(6) % 2})
    lines = ["Pipeline.train = [@augment.gaussian_noise()]", "Pipeline.order = @order.balanced()"]
    plain, balanced = (ginfeed.load(data=data, batch_size=6, bindings=lines[:n]).batch_at("train", 0) for n in (1, 2))
    np.testing.assert_array_equal(*(x["image"][np.argsort(x["index"])] for x in (plain, balanced)))
