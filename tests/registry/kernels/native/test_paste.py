import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from kernel_support import native_and_twin, native_ops, random_image, seeds, sizes

from ginfeed.registry.kernels.paste import paste


@given(sizes, sizes, seeds, st.sampled_from([np.uint8, np.int32, np.float32]), st.integers(1, 5))
def test_both_versions_equal_numpy(size, canvas, seed, dtype, channels):
    random, images = np.random.default_rng(seed), np.stack([random_image(size, dtype, n, channels) for n in range(2)])
    expected, windows = np.full([*canvas, channels], 7, dtype), []
    for image in (1, 0, 1):
        height, width = sides = random.integers(0, np.minimum(size, canvas) + 1)
        (top, left), (down, across) = (random.integers(0, whole - sides + 1) for whole in (size, canvas))
        expected[down : down + height, across : across + width] = images[image, top : top + height, left : left + width]
        windows.append([image, top, left, height, width, down, across])
    for found in native_and_twin(paste, images, tf.constant(windows, tf.int32), tf.constant(canvas), 7):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("value", [-1, 5, 2**31 - 1])
@pytest.mark.parametrize("column", range(7))
def test_a_window_out_of_bounds_is_an_error(column, value):
    window = np.array([[0, 0, 0, 2, 2, 0, 0]], np.int32)
    window[0, column] = value
    with pytest.raises(tf.errors.InvalidArgumentError, match="reaches outside"):
        native_ops().ginfeed_paste(np.ones([2, 4, 4, 3], np.uint8), window, (4, 4), np.uint8(0))
