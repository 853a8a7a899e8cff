import functools

import numpy as np
import pytest
import tensorflow as tf
from annotation_support import coco_mask
from hypothesis import example, given, settings
from hypothesis import strategies as st
from kernel_support import on_path, seeds

from ginfeed.registry.codecs import instance_masks, mask_strings
from ginfeed.registry.codecs.mask_strings import encode_polygons, encode_rle
from ginfeed.registry.kernels import polygons

COUNT = 35
SQUARE = encode_polygons([[1, 1, 3, 1, 3, 3, 1, 3]])

sizes = st.tuples(st.integers(1, 40), st.integers(1, 40))
# Whole numbers and tenths put lines exactly between two steps of the grid.
coordinates = st.integers(-5, 45) | st.integers(-50, 450).map(lambda n: n / 10) | st.floats(-300, 300)


def shapes(values):
    points = st.lists(st.tuples(values, values), min_size=3, max_size=8)
    return st.lists(points.map(lambda each: [value for point in each for value in point]), min_size=1, max_size=3)


@functools.cache
def traced(path):
    def decode(encoded, size):
        return instance_masks.decode(encoded, (size[0], size[1]), COUNT)

    specs = tf.TensorSpec([None], tf.string), tf.TensorSpec([2], tf.int32)
    return on_path(path, tf.function(decode, autograph=False).get_concrete_function, *specs)


def decoded(encoded, size):
    """uint8 [COUNT, H, W], on which the native kernel and its twin agree."""
    inputs = tf.constant(encoded, tf.string), tf.constant(size)
    bits, twins = (traced(path)(*inputs).numpy() for path in ("native", "tensorflow"))
    np.testing.assert_array_equal(bits, twins)
    return np.unpackbits(bits.view(np.uint8), axis=2, bitorder="little").transpose(2, 0, 1)[:COUNT]


def counts_of(mask):
    changes = np.flatnonzero(np.diff(mask.ravel("F"), prepend=False))
    return np.diff([0, *changes, mask.size]).tolist()


@settings(max_examples=80)
@given(masks=st.lists(shapes(coordinates), min_size=1, max_size=4), size=sizes)
@example(
    masks=[[[0, 0, 9, 9, 9, 0, 0, 9]], [[0, 0, 6, 0, 6, 6], [0, 0, 6, 0, 6, 6], [2, 2, 7, 7], [4, 4]]], size=(8, 8)
)
@example(masks=[[[3, -20_000, 4, 20_000, -20_000, 5]]], size=(8, 8))
def test_polygons_match_pycocotools(masks, size):
    found = decoded([encode_polygons(parts) for parts in masks], size)
    np.testing.assert_array_equal(found[: len(masks)], [coco_mask(parts, size) for parts in masks])
    assert not found[len(masks) :].any()


@given(parts=shapes(st.integers(-100, 10_100).map(lambda n: n / 10_000)), size=sizes)
def test_polygons_in_fractions_match_pycocotools(parts, size):
    in_pixels = [(np.reshape(each, [-1, 2]) * size[::-1]).ravel().tolist() for each in parts]
    found = decoded([encode_polygons(parts, in_fractions=True), encode_polygons(in_pixels)], size)
    np.testing.assert_array_equal(found[:2], [coco_mask(in_pixels, size)] * 2)


@given(size=sizes, seed=seeds)
def test_forms_mix_in_any_order_and_masks_past_the_count_are_ignored(size, seed):
    generator, encoded, expected = np.random.default_rng(seed), [], []
    for form in generator.integers(3, size=COUNT + 2):
        noise = generator.random(size) < generator.choice([0, 0.03, 0.5, 0.97, 1])
        parts = generator.uniform(-3, 43, (2, 8)).round(2).tolist()
        encoded.append([b"", encode_rle(counts_of(noise), *size), encode_polygons(parts)][form])
        expected.append([np.zeros(size), noise, coco_mask(parts, size)][form])
    np.testing.assert_array_equal(decoded(encoded, size), expected[:COUNT])


def test_no_masks_give_zeros():
    np.testing.assert_array_equal(decoded([], (2, 3)), np.zeros([COUNT, 2, 3]))


def test_the_stored_forms_stay_as_they_are():
    stored = [
        bytes.fromhex("010a1e0a0a0a016e12051a030a01030a100a027879120a1a080a06000028002728"),
        bytes.fromhex("020a2a0a0a0a016e12051a030a01030a1c0a02787912161a140a12000080a8d6b90700ffa7d6b90780a8d6b907"),
        bytes.fromhex("030a210a0c0a02687712061a040a0204040a110a0172120c1a0a0a080003010202010700"),
    ]
    triangle = [0, 0, 4, 0, 0, 4]
    mask = coco_mask([triangle], (4, 4))
    fractions = encode_polygons([[value / 4 for value in triangle]], in_fractions=True)
    assert [encode_polygons([triangle]), fractions, encode_rle(counts_of(mask > 0), 4, 4)] == stored
    np.testing.assert_array_equal(decoded(stored, (4, 4))[:3], [mask] * 3)


@pytest.mark.parametrize(
    ("encoded", "message"),
    [
        (encode_rle([20], 5, 4), r"RLE mask .* height and width \[5 4\], and the image has \[4 5\]"),
        (b"\x04" + SQUARE[1:], "later version"),
        (b"\x89PNG", "no encoded mask"),
        (SQUARE[:-3], "Could not parse"),
        (mask_strings._encode(1, n=[3], xy=[2, 2]), "damaged"),
        (mask_strings._encode(1, xy=[2, 2]), "damaged"),
        (mask_strings._encode(1, n=[2**40, 1 - 2**40], xy=[2, 2]), "damaged"),
        (mask_strings._encode(3, hw=[4, 5], r=[1, 20]), "damaged"),
        (mask_strings._encode(3, hw=[4, 5], r=[21, -1]), "damaged"),
    ],
)
def test_a_string_that_does_not_fit_fails_and_says_why(encoded, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        decoded([encoded], (4, 5))


def test_polygons_past_the_limit_are_refused():
    zigzag = [0, 0, 4096, 1] * (polygons.MAX_CROSSINGS // 8192 + 1)
    with pytest.raises(tf.errors.InvalidArgumentError, match="Simplify them"):
        decoded([encode_polygons([zigzag])], (1, 4096))
