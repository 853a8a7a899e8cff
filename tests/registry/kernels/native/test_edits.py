"""Tables of edits: their order, their padding, and what becomes of malformed ones."""

import contextlib

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from kernel_support import native_ops, on_path, random_image, seeds, sizes

from ginfeed.registry.kernels import blur, color_float, color_pillow, color_uint8, edits
from ginfeed.registry.kernels.edits import Draft, Edit

# Some work on planes and some on pixels, so a chain changes the layout in every way.
KERNELS = [
    color_uint8.invert,
    color_uint8.equalize,
    color_uint8.autocontrast,
    lambda image: color_uint8.color(image, 1.5),
    lambda image: color_uint8.sharpness(image, 1.5),
    lambda image: color_uint8.cutout(image, 2, 3, 2, 9),
    lambda image: color_pillow.hue(image, 0.25),
    lambda image: blur.blur(image, tf.constant([0.5, 0.25]), "mirror"),
    lambda image: color_uint8.to_uint8(color_float.saturation(edits.to_float(image), 0.5)),
]
ODD_NUMBERS = [0, 2, 4, -1, 0.5, 255, 1e9, -1e9, np.inf, -np.inf, np.nan]


def run(image, table, dtype=tf.uint8):
    return native_ops().ginfeed_edit(image, np.float32(table), dtype).numpy()


@given(sizes, seeds, st.lists(st.sampled_from(KERNELS), min_size=1, max_size=5))
def test_a_table_gives_what_its_edits_give_one_by_one(size, seed, kernels):
    image = expected = tf.constant(random_image(size, seed=seed))
    draft = Draft(size, 3, tf.uint8)
    for kernel in kernels:
        draft, expected = kernel(draft), on_path("native", kernel, expected)
    np.testing.assert_array_equal(run(image, draft.table), expected)
    np.testing.assert_array_equal(image, random_image(size, seed=seed))


def test_zeros_between_edits_are_padding():
    image = random_image((5, 7))
    np.testing.assert_array_equal(run(image, [0, 0, Edit.INVERT, 0, 0, Edit.POSTERIZE, 1, 4, 0]), ~image & 0xF0)


def test_a_blend_adds_up_chains_that_each_start_from_the_clean_image():
    image = random_image((5, 7))
    chains = [Edit.INVERT, 0, Edit.ADD_TO_BLEND, 1, 0.25, Edit.POSTERIZE, 1, 1, Edit.ADD_TO_BLEND, 1, 0.25]
    found = run(image, [Edit.START_BLEND, 1, 0.5, *chains, Edit.END_BLEND, 0], tf.float32)
    np.testing.assert_array_equal(found, 0.5 * image + 0.25 * ~image + 0.25 * (image & 0x80))


@pytest.mark.parametrize(
    ("table", "problem"),
    [
        ([len(Edit) + 1, 0], "unknown kind"),
        ([-1, 0], "unknown kind"),
        ([np.nan, 0], "unknown kind"),
        ([Edit.INVERT], "too few arguments"),
        ([Edit.POSTERIZE, 0], "too few arguments"),
        ([Edit.POSTERIZE, 2, 4], "too few arguments"),
        ([Edit.FLOAT_HUE, 2, 0.5, 0], "dtype"),
        ([Edit.TO_FLOAT, 0], "dtype"),
        ([Edit.END_BLEND, 0], "not been started"),
        ([Edit.BLUR, 1, 0], "needs a weight"),
        ([Edit.BLUR, 2, 7, 1], "must be|unknown kind"),
        ([Edit.AFFINE, 5, 0, 1, 0, 0, 0], "must be 2 by 3"),
    ],
)
def test_a_malformed_table_is_an_error(table, problem):
    with pytest.raises(tf.errors.InvalidArgumentError, match=problem):
        run(random_image((5, 7)), table)


@pytest.mark.parametrize("edit", [edit for edit in Edit if "BLEND" not in edit.name], ids=lambda edit: edit.name)
def test_any_arguments_give_an_image_or_an_error(edit):
    """Under the sanitizers, this shows that none leads outside the image."""
    generator, images = np.random.default_rng(edit), 0
    for _ in range(200):
        dtype, count = generator.choice([np.uint8, np.float32]), generator.choice([6, 11, 14, 17])
        numbers = np.where(generator.random(count) < 0.6, 1, generator.choice(ODD_NUMBERS, count))
        image = random_image((5, 7), dtype, channels=generator.choice([1, 3, 3, 3]))
        result = {Edit.TO_UINT8: np.uint8, Edit.TO_FLOAT: np.float32}.get(edit, dtype)
        with contextlib.suppress(tf.errors.InvalidArgumentError):
            assert run(image, [edit, count, *numbers], tf.as_dtype(result)).shape == image.shape
            images += 1
    assert images
