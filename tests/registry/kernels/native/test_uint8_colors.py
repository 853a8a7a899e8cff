"""The native colour kernels on uint8 give what their twins give."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from kernel_support import ODD_SIZES, edited, native_and_twin, random_image, seeds, sizes

from ginfeed.registry.kernels import color_uint8
from ginfeed.registry.kernels.edits import Edit

factors = st.floats(0, 4, width=32)
thresholds = st.integers(0, 256)
places = st.integers(-20, 90)

# Each kernel, with one set of arguments and with strategies for more.
EXACT = {
    "invert": ((), ()),
    "posterize": ((3,), (st.integers(1, 8),)),
    "solarize": ((100,), (thresholds,)),
    "solarize_add": ((99, 128), (st.integers(-255, 255), thresholds)),
    "brightness": ((1.9,), (factors,)),
    "color": ((1.9,), (factors,)),
    "grayscale": ((), ()),
    "autocontrast": ((), ()),
    "equalize": ((), ()),
    "sharpness": ((1.9,), (factors,)),
    "cutout": ((1, 2, 2, 128), (places, places, st.integers(0, 50), st.integers(0, 255))),
}


@pytest.mark.parametrize("name", EXACT)
def test_equals_its_twin_at_odd_sizes(name):
    for size in ODD_SIZES:
        found, expected = native_and_twin(getattr(color_uint8, name), random_image(size), *EXACT[name][0])
        np.testing.assert_array_equal(found, expected, str(size))


@pytest.mark.parametrize("name", EXACT)
@given(size=sizes, seed=seeds, data=st.data())
def test_equals_its_twin_with_any_arguments(name, size, seed, data):
    arguments = data.draw(st.tuples(*EXACT[name][1]))
    np.testing.assert_array_equal(
        *native_and_twin(getattr(color_uint8, name), random_image(size, seed=seed), *arguments)
    )


@given(sizes | st.sampled_from(ODD_SIZES), seeds, factors)
def test_contrast_differs_from_its_twin_only_by_the_rounding_of_the_mean(size, seed, factor):
    image = random_image(size, seed=seed)
    found, expected = native_and_twin(color_uint8.contrast, image, factor)
    mean = image.sum((0, 1)) / max(size[0] * size[1], 1)
    exact = (mean + factor * (image - mean)) * (255.5 / 255)
    is_between_levels = np.abs(exact - exact.round()) < 1e-3
    assert np.all(np.abs(found.astype(int) - expected) <= is_between_levels)


def test_channel_means_are_as_exact_as_float32():
    for size in [(1, 1), (1, 10_000), (10_000, 1), (32, 32), (33, 31), (700, 500)]:
        image = random_image(size, np.float32)
        found = edited(image, Edit.FLOAT_CONTRAST, 0, False)[0, 0]
        np.testing.assert_allclose(found, image.mean((0, 1), np.float64), rtol=1e-6)


@given(st.lists(st.integers(0, 40), max_size=4), seeds)
def test_to_uint8_equals_its_twin_at_any_rank(shape, seed):
    values = np.random.default_rng(seed).uniform(-50, 300, shape).astype(np.float32)
    np.testing.assert_array_equal(*native_and_twin(color_uint8.to_uint8, values))


def test_to_uint8_clips_infinity_and_makes_nan_black():
    values = np.tile(np.float32([np.nan, -np.inf, np.inf, 1e30, -1e30, 254.999, 255]), 20)
    found = edited(values[None, :, None], Edit.TO_UINT8, dtype=tf.uint8)
    assert found.ravel().tolist() == [0, 0, 255, 255, 0, 254, 255] * 20


@pytest.mark.parametrize(
    ("box", "filled"),
    [([-(2**31), -(2**31), 2**31 - 1, 2**31 - 1], 20), ([3, 3, 1, 1], 0), ([0, 4, 4, 2], 0), ([4, 5, 9, 9], 0)],
)
def test_cutout_fills_only_the_part_of_a_box_that_is_in_the_image(box, filled):
    assert edited(np.zeros([4, 5, 3], np.uint8), Edit.CUTOUT, box, 1).sum() == 3 * filled
