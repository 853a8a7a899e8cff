"""One native pass gives what TensorFlow's ops give one after another."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ginfeed import Crop, Flip, Pad, Resize
from ginfeed.registry.geometry import sampling
from ginfeed.registry.geometry.lazy_image import LazyImage
from ginfeed.registry.geometry.sampling import Sampler
from ginfeed.registry.geometry.transforms import Rescale
from ginfeed.registry.kernels import native
from ginfeed.registry.kernels.resample import Patch
from support import noise

FILTERS = [(method, antialias) for method in ("bilinear", "bicubic", "nearest") for antialias in (False, True)]
SIZES = st.tuples(st.integers(1, 60), st.integers(1, 60)) | st.sampled_from([(1, 1), (1, 10_000), (10_000, 1)])


@st.composite
def chains(draw):
    def crop(*size):
        starts = [draw(st.sampled_from([0, side - 1]) | st.integers(0, side - 1)) for side in size]
        rests = [side - start for side, start in zip(size, starts, strict=True)]
        return Crop(*starts, *(draw(st.just(rest) | st.integers(1, rest)) for rest in rests))

    def pad(height, width):
        fill = draw(st.sampled_from([0, 200, 7.5, -1, 300]))
        return Pad(draw(st.integers(0, 9)), draw(st.integers(0, 9)), height + 9, width + 9, fill)

    def flip(*_):
        return Flip(draw(st.booleans()), draw(st.booleans()))

    def resize(*size):
        method, antialias = draw(st.sampled_from(FILTERS))
        aligned = method == "bilinear" and not antialias and draw(st.booleans())
        sides = draw(SIZES.filter(lambda sides: max(sides[0], size[0]) * max(sides[1], size[1]) < 10**6))
        return Resize(*sides, method, antialias, aligned)

    size = now = draw(SIZES)
    transforms = []
    for make in (flip, crop, flip, resize, crop, flip, pad, flip, crop, flip):
        if draw(st.integers(0, 3)) or (make is flip and not transforms):
            transforms.append(last := make(*now))
            now = now if isinstance(last, Flip) else (last.height, last.width)
    return size, transforms


def lazy(pixels, transforms, ignore_label=None):
    image = LazyImage.of(tf.constant(pixels), ignore_label)
    for transform in transforms:
        image = image.then(transform)
    assert sampling.pass_length(transforms, image.origin.dtype, ignore_label is not None) == len(transforms)
    return image


def levels(size, channels, dtype):
    return np.random.RandomState(0).uniform(0, 256, (*size, channels)).astype(dtype)


@settings(max_examples=300)
@given(chains(), st.sampled_from([1, 2, 3, 3, 3, 4, 6]), st.sampled_from([np.uint8, np.float32]))
@example(((1, 10_000), [Resize(3, 7, "bicubic", True)]), 3, np.uint8)
@example(((1, 1), [Resize(1, 10_000, "bicubic")]), 3, np.uint8)
@example(((4, 4), [Pad(9, 9, 20, 20, 3), Crop(0, 0, 5, 15)]), 3, np.uint8)
def test_a_pass_over_an_image_equals_its_transforms_in_turn(chain, channels, dtype):
    image = lazy(levels(chain[0], channels, dtype), chain[1])
    found, expected = image.materialize(), image.apply_in_turn()
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    blends = any(isinstance(each, Resize) and each.method != "nearest" for each in chain[1])
    np.testing.assert_allclose(found, expected, rtol=0, atol=0.01 if blends else 0)


@settings(max_examples=150)
@given(chains(), st.integers(1, 2))
def test_a_pass_over_a_mask_keeps_its_ids_exactly(chain, channels):
    ids = np.random.RandomState(0).randint(-(2**31), 2**31, (*chain[0], channels), np.int32)
    mask = lazy(ids, chain[1], ignore_label=2**31 - 1)
    np.testing.assert_array_equal(mask.materialize(), mask.apply_in_turn(), strict=True)


@settings(max_examples=150)
@given(chains())
def test_a_pass_needs_no_pixel_outside_its_window(chain):
    def read(pixels, window):
        return Patch(window.apply_to_image(pixels), window.top, window.left)

    image = lazy(noise(1, *chain[0])[0], chain[1])
    np.testing.assert_array_equal(image._replace(read=read).materialize(), image.materialize(), strict=True)


@pytest.mark.parametrize(("method", "antialias"), FILTERS)
def test_a_flat_image_stays_exactly_flat(method, antialias):
    for size in ((7, 9), (150, 131)):
        assert (
            (lazy(np.full((40, 53, 3), 201, np.uint8), [Resize(*size, method, antialias)]).materialize() == 201)
            .numpy()
            .all()
        )


def test_rescaling_reaches_the_padding_and_may_precede_crops_and_flips():
    transforms = [Pad(1, 2, 9, 9, 100), Rescale((1.0, 20.5, 128.0), (0.5, 1 / 58, -3.0)), Flip(), Crop(0, 1, 8, 8)]
    image = lazy(noise(1, 6, 5)[0], transforms)
    np.testing.assert_array_equal(image.materialize(), image.apply_in_turn(), strict=True)


@given(chains())
@example(((4, 4), [Pad(9, 9, 20, 20, 3), Crop(0, 0, 5, 15)]))
def test_padding_that_follows_the_rescaling_is_not_rescaled(chain):
    size, transforms = chain
    place = next((number for number, each in enumerate(transforms) if isinstance(each, Pad)), len(transforms))
    rescale = Rescale((1.0, 20.5, 128.0), (0.5, 1 / 58, -1.0))
    image = lazy(noise(1, *size)[0], [*transforms[:place], rescale, *transforms[place:]])
    np.testing.assert_allclose(image.materialize(), image.apply_in_turn(), rtol=0, atol=0.01)


@pytest.mark.parametrize(("fill", "fused"), [(114, 2), (7.5, 1), (300, 1)])
def test_a_rounded_resize_shares_its_pass_with_padding_that_is_a_level(fill, fused):
    resize, pad = Resize(9, 7, rounded=True), Pad(1, 2, 12, 12, fill)
    resized = lazy(noise(1)[0], [resize])
    assert sampling.pass_length([resize, pad], tf.uint8, is_mask=False) == fused
    np.testing.assert_array_equal(
        resized.then(pad).materialize(), pad.apply_to_image(resized.materialize()), strict=True
    )


def test_what_one_pass_cannot_take_is_done_in_several():
    transforms = [Pad(1, 1, 12, 12, 9), Resize(20, 7), Resize(5, 9, "area"), Pad(0, 0, 6, 9), Rescale(1.0, 2.0)]
    image = LazyImage.of(tf.constant(noise(1)[0]), None)
    for transform in [*transforms, Pad(1, 0, 7, 9, 3), Resize(4, 4, "bicubic")]:
        image = image.then(transform)
    np.testing.assert_allclose(image.materialize(), image.apply_in_turn(), atol=0.01)


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.uint8])
def test_the_cast_rounds_as_tensorflow_does(dtype):
    bits = np.random.RandomState(0).randint(0, 2**32, 2**16, np.uint32)
    ties = np.arange(2**20, dtype=np.uint32) << 12
    values = np.concatenate([bits.view(np.float32), ties.view(np.float32), np.arange(-4, 600, dtype=np.float32) / 2])
    values = values[np.isinf(values) | (np.abs(values) > 1e-37) | (values == 0)].reshape(1, -1, 1)
    found = Sampler(values.shape, dtype)(values, sampling.table_of(values.shape[:2], [], False))
    expected = tf.cast(np.clip(np.round(values), 0, 255) if dtype == tf.uint8 else values, dtype)
    np.testing.assert_array_equal(tf.cast(found, tf.float32), tf.cast(expected, tf.float32))


def test_a_stack_of_images_is_written_into_its_rows_and_no_others():
    images, crops = noise(3), [Crop(0, 0, 4, 5), Crop(5, 0, 4, 5), Crop(4, 3, 4, 5)]
    batch = native.ops().ginfeed_new_batch([5, 4, 5, 3], 0, tf.uint8, "")
    for row in range(5):
        native.ops().ginfeed_write_row(batch, row, np.full((4, 5, 3), 9, np.uint8))
    tables = tf.stack([sampling.table_of((8, 8), [crop], False) for crop in crops])
    assert Sampler((4, 5, 3), tf.uint8).render_into(batch, 1, images, tables).numpy().tolist() == [True, False, True]
    nines = np.full((4, 5, 3), 9)
    np.testing.assert_array_equal(batch, [nines, images[0, :4, :5], 0 * nines, images[2, 4:, 3:], nines])


@pytest.mark.parametrize(
    "transform",
    [Crop(-1, 0, 2, 2), Crop(0, 7, 2, 2), Crop(2**31 - 1, 0, 2, 2), Crop(0, 0, -1, 2), Pad(1, 0, 8, 8), Resize(0, 4)],
)
def test_a_transform_that_does_not_fit_is_an_error(transform):
    table = sampling.table_of((8, 8), [transform], False)
    with pytest.raises(tf.errors.InvalidArgumentError):
        Sampler((None, None, 3), tf.float32)(noise(1)[0], table)
    with pytest.raises(tf.errors.InvalidArgumentError, match="outside its image"):
        sampling.window_of(table)


@pytest.mark.parametrize(
    "wrong",
    [
        {"pixels": noise(1, 7)[0]},
        {"pixels": noise(1)[0, 0]},
        {"pixels": noise(2)},
        {"pixels": noise(1)[0, ..., :2]},
        {"pixels": noise(1)[0].astype(np.int64)},
        {"pixels": noise(1)[0].astype(np.int32)},
        {"pixels": np.full((8, 8, 3), b"x")},
        {"table": tf.zeros([0, 5], tf.int32)},
        {"table": tf.zeros([1, 4], tf.int32)},
        {"table": tf.constant([[1, 0, 0, 8, 8]])},
        {"table": tf.constant([[0, 0, 0, 8, 8], [9, 0, 0, 8, 8]])},
        {"table": tf.constant([[0, 0, 0, 2**31 - 1, 2**31 - 1], [4, 4, 0, 8, 8]])},
        {"extra": [1, 0]},
        {"extra": [0]},
        {"row": 2},
        {"row": -1},
        {"batch": tf.zeros([2, 8, 8, 4])},
        {"batch": tf.zeros([2, 8, 8, 3], tf.float64)},
    ],
)
def test_a_wrong_input_is_an_error(wrong):
    given = {"batch": tf.zeros([2, 8, 8, 3]), "row": 0, "pixels": noise(1)[0], "table": tf.constant([[0, 0, 0, 8, 8]])}
    with pytest.raises(tf.errors.InvalidArgumentError):
        Sampler((8, 8, 3), tf.float32).render_into(**given | wrong)


@settings(max_examples=500)
@given(
    st.lists(
        st.tuples(st.integers(1, 4), *[st.integers(-1, 9) | st.sampled_from([-(2**31), 2**31 - 1])] * 4), max_size=4
    ),
    st.sampled_from([(tf.uint8, tf.float32), (tf.int32, tf.int32)]),
)
def test_any_table_gives_pixels_of_the_image_or_zeros_or_an_error(rows, dtypes):
    table, batch = tf.constant([(0, 0, 0, 8, 8), *rows, (1, 0, 0, 2, 2)]), tf.zeros([1, 2, 2, 3], dtypes[1]) + 1
    sampler = dataclasses.replace(Sampler((2, 2, 3), dtypes[1]), fill=50)
    try:
        fits = sampler.render_into(batch, 0, tf.fill([8, 8, 3], tf.cast(50, dtypes[0])), table)
    except tf.errors.InvalidArgumentError:
        fits = None
    assert set(batch.numpy().flat) == {1 if fits is None else 50 if fits else 0}
