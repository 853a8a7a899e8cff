"""What `ctx.warp` does when a plugin's window or field does not fit."""

import numpy as np
import pytest
import tensorflow as tf
from annotation_support import at_once
from file_support import encoded
from hypothesis import given
from hypothesis import strategies as st

import ginfeed
from support import noise, through


def _window(example, ctx, kind):
    corner = tf.cast(ctx.index, tf.int32) * 3 - 1, 2
    if kind == "crop":
        return ctx.warp(example, ginfeed.Crop(*corner, 8, 8))
    return ctx.warp(example, ginfeed.Pad(*corner, 16, 16))


@ginfeed.augmenter("test.stray_window")
def stray_window(example, ctx, *, kind: str):
    return _window(example, ctx, kind)


@ginfeed.augmenter("test.stray_window_lazily", lazy=True)
def stray_window_lazily(example, ctx, *, kind: str):
    return _window(example, ctx, kind)


@ginfeed.augmenter("test.stray_window_in_a_branch")
def stray_window_in_a_branch(example, ctx, *, kind: str):
    return tf.cond(ctx.index >= 0, lambda: _window(example, ctx, kind), lambda: _window(example, ctx, kind))


@pytest.mark.parametrize("kind", ["crop", "pad"])
@pytest.mark.parametrize("step", ["stray_window", "stray_window_lazily", "stray_window_in_a_branch"])
def test_a_window_that_does_not_fit_is_a_bad_record(step, kind, caplog):
    images, boxes = noise(4, 12), [[[3, 3, 7, 7]]] * 4
    batch = through(f"@test.{step}()", f"test.{step}.kind = '{kind}'", "ON_ERROR = 'mask'", image=images, boxes=boxes)
    assert batch["valid"].tolist() == [False, True, False, False] and "does not fit" in caplog.text
    if kind == "crop":
        np.testing.assert_array_equal(batch["image"][1], images[1, 2:10, 2:10])
    assert batch["boxes"][1, 0].tolist() == ([1, 1, 5, 5] if kind == "crop" else [5, 5, 9, 9])


def test_a_crop_that_is_larger_than_one_image_is_a_bad_record():
    images = [encoded(noise(1, side)[0]) for side in (12, 12)] + [encoded(noise(1, 20, 6)[0])]
    batch = through("@test.stray_window()", "stray_window.kind = 'crop'", "ON_ERROR = 'mask'", image=images)
    assert batch["valid"].tolist() == [False, True, False]


@ginfeed.augmenter("test.add_small_copy")
def add_small_copy(example, ctx):
    return {**example, "lr_image": example["image"][::4, ::4]}


@pytest.mark.parametrize("images", [noise(2, 16), [noise(1, 16)[0], noise(1, 20)[0]]], ids=["one size", "two sizes"])
def test_a_field_of_another_size_is_not_cropped_as_the_image_is(images):
    with pytest.raises(ginfeed.Error, match="'lr_image' is 4 by 4 pixels and 'image' is 16 by 16"):
        through("@test.add_small_copy(), @augment.crop_or_pad()", "crop_or_pad.size = 12", image=images)


def test_a_field_of_another_size_can_be_flipped():
    batch = through("@test.add_small_copy(), @augment.flip()", "flip.probability = 1", image=noise(2, 16))
    np.testing.assert_array_equal(batch["lr_image"], noise(2, 16)[:, ::4, ::4][:, :, ::-1])


@ginfeed.augmenter("test.frame")
def frame(example, ctx, *, fill: tuple[float, float, float]):
    return ctx.warp(example, ginfeed.Pad(ctx.integer("top", 1, 2), 2, 12, 14, fill))


@pytest.mark.parametrize("fill", [(124, 116, 104), (0.5, 1, 300)])
def test_padding_takes_a_fill_for_each_channel(fill):
    expected = np.tile(fill, [2, 12, 14, 1])
    expected[:, 1:9, 2:10] = noise(2)
    batch = through("@test.frame()", f"test.frame.fill = {fill}", image=noise(2))
    np.testing.assert_array_equal(batch["image"], expected)


@given(st.integers(2, 700), st.integers(2, 700), st.booleans())
def test_a_keypoint_on_the_edge_survives_a_resize(before, after, is_aligned):
    fields = {"image": np.zeros([1, 2, before, 3], np.uint8), "boxes": [[[0, 0, before, 2]]]}
    data = ginfeed.from_arrays(train=fields | {"keypoints": [[[[before, 2, 2], [0, 0, 2]]]]})
    step = ["@augment.resize_to_range()", f"resize_to_range.min_size = (2, {after})", "resize_to_range.crop_size = 9"]
    step = step if is_aligned else ["@augment.resize()", f"resize.size = (2, {after})"]
    row = at_once(ginfeed.load(data=data, batch_size=1, bindings=[f"Pipeline.train = [{step[0]}]", *step[1:]]))
    height, width = row["image"].shape[:2]
    assert row["keypoints"][0, :, 2].tolist() == [2, 2]
    np.testing.assert_allclose(row["keypoints"][0, :, :2], [[width, height], [0, 0]], atol=0.5 if is_aligned else 1e-3)
