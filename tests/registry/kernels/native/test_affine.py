"""The native affine warp takes the very pixels that its twin takes, and blends them alike."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_support import ODD_SIZES, native_and_twin, native_ops, random_image, seeds, sizes

from ginfeed.registry.kernels.affine import affine

DTYPES = [np.uint8, np.int32, np.float32]

# Halves make ties, which must round alike.
slopes = st.integers(-6, 6).map(lambda halves: halves / 2) | st.floats(-3, 3, width=32, allow_subnormal=False)
offsets = st.integers(-400, 400).map(lambda halves: halves / 2) | st.integers(-(10**9), 10**9).map(float)
matrices = st.lists(st.tuples(slopes, slopes, offsets), min_size=2, max_size=2)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("fill", [77, (1, 2, 3), "mirror", "reflect"])
def test_equals_its_twin_at_odd_sizes(dtype, fill):
    for size in ODD_SIZES:
        found, expected = native_and_twin(affine, random_image(size, dtype), [[0.9, 0.3, -1], [-0.3, 0.9, 0.4]], fill)
        np.testing.assert_array_equal(found, expected, str(size))


@pytest.mark.parametrize("dtype", DTYPES)
@given(sizes, seeds, st.integers(1, 5), matrices, st.sampled_from(["mirror", "reflect"]) | st.integers(0, 255))
def test_equals_its_twin_with_any_matrix_and_channels(dtype, size, seed, channels, matrix, fill):
    np.testing.assert_array_equal(*native_and_twin(affine, random_image(size, dtype, seed, channels), matrix, fill))


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@given(
    sizes,
    seeds,
    st.integers(1, 6),
    st.lists(st.tuples(slopes, slopes, st.integers(-80, 80).map(lambda halves: halves / 2)), min_size=2, max_size=2),
    st.sampled_from([[], [(0.002, -0.001, 1.0)]]),
    st.sampled_from([0, 1, "mirror", "reflect"]),
    st.sampled_from(["nearest", "bilinear", "bicubic", True, False]),
)
def test_interpolation_and_perspective_match_the_twin(dtype, size, seed, channels, matrix, depth, fill, method):
    found, expected = native_and_twin(affine, random_image(size, dtype, seed, channels), matrix + depth, fill, method)
    np.testing.assert_allclose(found.astype(float), expected, rtol=0, atol=1 if dtype == np.uint8 else 1e-5)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@given(sizes, sizes, seeds, slopes, slopes, st.sampled_from([0, 0.25]), st.integers(-80, 80), st.booleans())
def test_a_result_of_another_size_matches_the_twin(dtype, size, result, seed, across, down, shear, shift, blends):
    matrix = [[across, shear, shift / 4], [0, down, shift / 8]]  # without the shear, it has a loop of its own
    arguments = matrix, 1, "bilinear" if blends else "nearest", result
    found, expected = native_and_twin(affine, random_image(size, dtype, seed), *arguments)
    assert found.shape[:2] == result
    np.testing.assert_allclose(found.astype(float), expected, rtol=0, atol=1 if dtype == np.uint8 else 1e-5)


@given(st.integers(0, 5), st.sampled_from([np.nan, np.inf, -np.inf, 3e38, -3e38, 2.0**31, -(2.0**31), 2.0**31 - 128]))
def test_a_matrix_that_is_huge_or_not_finite_reads_nothing_outside_the_image(place, number):
    image, matrix = np.arange(1, 64, dtype=np.int32).reshape(7, 9, 1), np.eye(2, 3, dtype=np.float32)
    matrix.flat[place] = number
    rgb = image.astype(np.uint8).repeat(3, 2)
    for pixels, taps in [(image, 1), (rgb, 2), (image.astype(np.uint8), 2), (image.astype(np.float32), 4)]:
        constant, *reflected = (
            native_ops().ginfeed_affine(pixels, matrix, pixels[0, 0] * 0, x, taps, (0, 0)) for x in range(3)
        )
        assert not constant.numpy()[1:, 1:].any()
        assert np.isin(reflected, image).all() if taps == 1 else np.abs(reflected).max() < 80
