"""The op that moves the channels first, against NumPy."""

import numpy as np
import pytest
import tensorflow as tf
from kernel_support import native_ops, on_path

from ginfeed.registry.kernels import planes


@pytest.mark.parametrize("dtype", [tf.uint8, tf.float16, tf.bfloat16, tf.float32])
@pytest.mark.parametrize("shape", [(5, 37, 3), (2, 4, 9, 3), (2, 3, 4, 5, 6), (7, 2, 1), (0, 4, 3), (4, 4, 0)])
def test_channels_first_matches_numpy(dtype, shape):
    images = tf.cast(np.random.default_rng(0).integers(0, 256, shape), dtype)
    for path in ("native", "tensorflow"):
        found = on_path(path, planes.channels_first, images)
        np.testing.assert_array_equal(found.numpy(), np.moveaxis(images.numpy(), -1, -3), strict=True)


def test_an_image_needs_three_axes():
    with pytest.raises(tf.errors.InvalidArgumentError, match="needs a height"):
        native_ops().ginfeed_channels_first(tf.zeros([4, 3]))
