"""What a plugin's author can do by mistake gives the right batch or an error, never a wrong batch."""

import numpy as np
import pytest
import tensorflow as tf

import ginfeed
from ginfeed.api import engine_of
from ginfeed.registry.core import catalog
from support import arrays, noise, through


@ginfeed.augmenter("test.assigning")
def assigning(example, ctx, *, unused: int = None):  # noqa: RUF013
    example["image"] = image = 255 - example["image"]
    if ctx.bernoulli("toss"):
        image = tf.identity(image)
    return {**example, "image": image}


@ginfeed.augmenter("test.requiring")
def requiring(example, ctx):
    ctx.require(example["label"] != 1, "it is of class 1.")
    return example


@ginfeed.augmenter("test.cubic_corners")
def cubic_corners(example, ctx):
    return ctx.warp(example, ginfeed.Resize(4, 4, "bicubic", align_corners=True))


@ginfeed.mixer("test.requiring")
def requiring_mixer(group, ctx):
    ctx.require(ctx.index != 2, "it holds example 2.")
    return group


@ginfeed.order("test.off_by_one")
def off_by_one(places, ctx):
    return places + 1


def load(*lines):
    return ginfeed.load(data=arrays(), batch_size=5, bindings=lines)


def test_a_step_that_assigns_to_its_example_acts_once_also_in_a_branch():
    lines = "maybe.steps = [@augment.test.assigning()]", "maybe.probability = 1"
    np.testing.assert_array_equal(through("@augment.maybe()", *lines, image=noise(2))["image"], 255 - noise(2))


def test_a_default_that_does_not_fit_its_annotation_is_saved_and_read_back():
    pipe = load("Pipeline.train = [@augment.test.assigning()]")
    assert ginfeed.load(data=arrays(), bindings=pipe.config_str()).fingerprint == pipe.fingerprint


@pytest.mark.slow
def test_a_requirement_is_carried_out_of_augmix():
    lines = "augmix.op = @augment.test.requiring()", "augmix.count = 2", "ON_ERROR = 'mask'"
    assert through("@augment.augmix()", *lines, image=noise(2), label=[0, 1])["valid"].tolist() == [True, False]


@pytest.mark.slow
def test_a_mixers_requirement_masks_its_whole_group():
    batch = through("", "MIX = [@mix.test.requiring()]", "ON_ERROR = 'mask'", image=noise(4))
    assert batch["valid"].tolist() == [True, True, False, False]


def test_what_would_be_ignored_is_refused():
    with pytest.raises(ginfeed.ConfigError, match="must be bilinear"):
        load("Pipeline.train = [@augment.test.cubic_corners()]").info("train")


def test_an_order_cannot_reach_past_its_slice():
    with pytest.raises(ginfeed.Error, match=r"@order.test.off_by_one\(\) must give numbers from 0 to 4"):
        load("Pipeline.order = @order.test.off_by_one()").batch_at("train[:50%]", 0, training=True, inputs=None)


def test_a_name_has_one_owner(monkeypatch):
    monkeypatch.setattr(catalog.table, "_entries", dict(catalog.entries()))
    for name in ("flip", "random_crop"):
        with pytest.raises(ginfeed.ConfigError, match="already has"):
            ginfeed.augmenter(name)(assigning)
    ginfeed.augmenter("test.gamma")(assigning)
    with pytest.raises(ginfeed.ConfigError, match=r"could be augment\.gamma or augment\.test\.gamma"):
        load("Pipeline.train = [@gamma()]")
    assert engine_of(load("Pipeline.train = [@test.gamma()]")).config.steps["train"][0].entry.function is assigning
