"""The native blur and colour jitter give what their twins, SciPy and Pillow give."""

import numpy as np
import pytest
import scipy.ndimage
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from kernel_support import ODD_SIZES, edited, native_and_twin, random_image, seeds, sizes
from PIL import Image, ImageEnhance

from ginfeed.registry.kernels import blur, color_pillow
from ginfeed.registry.kernels.borders import BORDERS
from ginfeed.registry.kernels.edits import Edit

# What adding up float32 in another order changes.
TOLERANCES = {np.float32: 2e-6, np.uint8: 1}


def assert_like_twin(image, weights, border):
    found, expected = native_and_twin(blur.blur, image, weights, border)
    np.testing.assert_allclose(found.astype(float), expected, rtol=0, atol=TOLERANCES[image.dtype.type])


@pytest.mark.parametrize("border", BORDERS)
def test_blur_matches_its_twin_at_odd_sizes(border):
    for size in filter(all, ODD_SIZES):
        assert_like_twin(random_image(size, np.float32), blur.gaussian(1.5, 4), border)


@pytest.mark.parametrize("dtype", TOLERANCES)
@given(sizes, seeds, st.integers(1, 6), st.floats(0.01, 30), st.integers(0, 12), st.sampled_from(BORDERS))
def test_blur_matches_its_twin_with_any_channels_sigma_and_radius(dtype, size, seed, channels, sigma, radius, border):
    assert_like_twin(random_image(size, dtype, seed, channels), blur.gaussian(sigma, radius), border)


@pytest.mark.parametrize(("border", "mode"), list(enumerate(["constant", "reflect", "mirror"])))
@pytest.mark.parametrize(("sigma", "radius"), [(1e-30, 3), (0.1, 11), (2, 11), (40, 128), (1e30, 128)])
def test_blur_matches_scipy_at_extreme_sigmas(sigma, radius, border, mode):
    image = random_image((40, 50), np.float32)
    expected = scipy.ndimage.gaussian_filter(image.astype(float), sigma, mode=mode, radius=radius, axes=(0, 1))
    found = edited(image, Edit.BLUR, border, blur.gaussian(float(sigma), radius))
    np.testing.assert_allclose(found, expected, rtol=0, atol=TOLERANCES[np.float32])


@given(sizes, seeds, st.lists(st.tuples(st.integers(0, 3), st.integers(0, 512)), min_size=1, max_size=5))
def test_jitter_equals_its_twin(size, seed, turns):
    changes, amounts = np.transpose(turns)
    arguments = tf.constant(changes, tf.int32), list(amounts / 256)
    np.testing.assert_array_equal(*native_and_twin(color_pillow.jitter, random_image(size, seed=seed), *arguments))


@pytest.mark.parametrize("name", ["color", "contrast", "sharpness"])
@given(sizes, seeds, st.integers(0, 512))
def test_an_enhancer_equals_its_twin_and_pillow(name, size, seed, amount):
    image = random_image(size, seed=seed)
    expected = getattr(ImageEnhance, name.title())(Image.fromarray(image)).enhance(amount / 256)
    for found in native_and_twin(getattr(color_pillow, name), image, amount / 256):
        np.testing.assert_array_equal(found, expected)
