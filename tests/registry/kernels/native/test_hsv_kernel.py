"""The native HSV kernel gives the bits of its twin."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from kernel_support import ODD_SIZES, edited, native_and_twin, random_image, seeds, sizes

from ginfeed.registry.kernels.color_hsv import Amounts, distort
from ginfeed.registry.kernels.edits import Edit

gains = st.sampled_from([0.0, 1.0, 1e9]) | st.floats(0.125, 3, width=32)
turns = st.sampled_from([0.0, -1e-9, 1e9]) | st.integers(-2000, 2000).map(lambda number: number / 1000)
additions = st.integers(-3000, 3000).map(lambda number: number / 10)


def test_distort_matches_its_twin_at_odd_sizes():
    for size in ODD_SIZES:
        amounts = Amounts(addition=9.5, first_gain=1.1, hue=0.3, saturation=1.4, value=0.9, last_gain=1.2)
        np.testing.assert_array_equal(*native_and_twin(distort, random_image(size), amounts))


@given(sizes, seeds, st.builds(Amounts, additions, gains, turns, gains, gains, gains))
def test_distort_matches_its_twin_with_any_amounts(size, seed, amounts):
    np.testing.assert_array_equal(*native_and_twin(distort, random_image(size, seed=seed), amounts))


def test_a_whole_turn_changes_no_colour():
    colors = np.stack(np.meshgrid(range(256), range(0, 256, 3), range(0, 256, 15)), -1).astype(np.uint8)
    for found in native_and_twin(distort, colors.reshape(256, -1, 3), Amounts(hue=1.0)):
        np.testing.assert_array_equal(found, colors.reshape(256, -1, 3))


@pytest.mark.parametrize(
    ("shape", "amounts"),
    [
        ((4, 4, 1), Amounts()),
        ((4, 3), Amounts()),
        ((4, 4, 3), Amounts()[:5]),
        ((4, 4, 3), Amounts(hue=np.nan)),
        ((4, 4, 3), Amounts(value=-1.0)),
    ],
)
def test_wrong_shapes_and_amounts_raise(shape, amounts):
    with pytest.raises(tf.errors.InvalidArgumentError):
        edited(np.zeros(shape, np.uint8), Edit.HSV, list(amounts))
