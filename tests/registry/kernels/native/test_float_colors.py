"""The native colour kernels on float32 give what their twins give."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from kernel_support import ODD_SIZES, edited, native_and_twin, random_image, seeds, sizes

from ginfeed.registry.kernels import color_float
from ginfeed.registry.kernels.edits import Edit

# The twins multiply some amounts in Python, so these are exact in few bits.
AMOUNTS = {
    "add": st.integers(-256, 256),
    "multiply": st.integers(0, 1024),
    "saturation": st.integers(0, 1024),
    "hue": st.integers(-512, 512),
    "contrast": st.integers(0, 512),
}
SUM_ORDER = 2e-6  # what adding up float32 in another order changes


def assert_like_twin(name, image, *arguments):
    found, expected = native_and_twin(getattr(color_float, name), image, *arguments)
    tolerance = SUM_ORDER if name == "contrast" else 0
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance, equal_nan=False, err_msg=str(image.shape))


@pytest.mark.parametrize(("name", "arguments"), [*((name, (0.75, True)) for name in AMOUNTS), ("grayscale", ())])
def test_matches_its_twin_at_odd_sizes(name, arguments):
    for size in ODD_SIZES:
        assert_like_twin(name, random_image(size, np.float32), *arguments)


@pytest.mark.parametrize("name", AMOUNTS)
@given(size=sizes, seed=seeds, clip=st.booleans(), data=st.data())
def test_matches_its_twin_with_any_amount_also_outside_the_range(name, size, seed, clip, data):
    image = random_image(size, np.float32, seed) * 1.25 - 0.125
    assert_like_twin(name, image, data.draw(AMOUNTS[name]) / 256, clip)


@given(seeds, st.floats(-1, 1))
def test_hue_matches_tf_image(seed, turns):
    image = random_image((9, 11), np.float32, seed)
    found = edited(image, Edit.FLOAT_HUE, turns, False)
    np.testing.assert_allclose(found, tf.image.adjust_hue(image, turns), rtol=0, atol=1e-5)


def test_clipping_does_not_hide_nan():
    found, expected = native_and_twin(color_float.multiply, np.full([4, 9, 3], np.nan, np.float32), 2.0, True)
    assert np.isnan(found).all() and np.isnan(expected).all()
