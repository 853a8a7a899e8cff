"""Helpers for testing native kernels against their TensorFlow twins."""

import os

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies as st

from ginfeed.registry.kernels import edits, native

# Empty, one pixel wide or high, and around the widths of vectors and blocks.
ODD_SIZES = [(0, 0), (0, 5), (5, 0), (1, 1), (1, 10_000), (10_000, 1), (2, 2), (3, 3), (32, 32), (3, 21), (3, 22)]

sizes = st.tuples(st.integers(1, 70), st.integers(1, 70))
seeds = st.integers(0, 2**32 - 1)


def native_ops():
    """The library. Without it, users skip the test and CI fails."""
    if isinstance(loaded := native.library(), str):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs a C++17 compiler: {loaded}")
    return loaded


def on_path(path, kernel, *arguments):
    """What a kernel gives with GINFEED_KERNELS set to `path`, however small the image is."""
    native_ops()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GINFEED_KERNELS", path)
        patch.setattr(native, "SMALL_IMAGE", -1)
        return kernel(*arguments)


def native_and_twin(kernel, image, *arguments):
    found, expected = (on_path(path, kernel, tf.constant(image), *arguments) for path in ("native", "tensorflow"))
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    return found.numpy(), expected.numpy()


def random_image(size, dtype=np.uint8, seed=0, channels=3):
    """Noise in a range of its own for each channel, with some gray pixels. Floats are in 0..1."""
    generator = np.random.default_rng(seed)
    low, high = np.sort(generator.integers(-60, 316, (2, channels)).clip(0, 255), axis=0)
    levels = generator.integers(low, high + 1, (*size, channels))
    levels = np.where(generator.random((*size, 1)) < 0.1, levels[..., :1], levels)
    return (levels / 255 if dtype == np.float32 else levels).astype(dtype)


def edited(image, edit, *arguments, dtype=None):
    """What one native edit gives, whatever the image's size."""
    native_ops()
    return edits.apply(tf.constant(image), edit, *arguments, dtype=dtype).numpy()
