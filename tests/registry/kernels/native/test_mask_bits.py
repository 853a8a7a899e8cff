"""The kernels of instance masks: each native op and its twin against NumPy."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from kernel_support import native_ops, on_path, seeds, sizes

from ginfeed.registry.kernels import mask_bits

BITS = np.ones([4, 5, 2], np.int32)

on_both_paths = pytest.mark.parametrize("path", ["native", "tensorflow"])
counts = st.sampled_from([1, 7, 32, 33, 70])
any_sizes = sizes | st.sampled_from([(0, 5), (5, 0), (1, 3000)])


def random_masks(count, size, seed):
    """Rectangles, of which some are empty, and in one case of four a mask of noise."""
    generator, masks = np.random.default_rng(seed), np.zeros([count, *size], np.uint8)
    for mask in masks:
        mask[tuple(slice(*generator.integers(side + 1, size=2)) for side in size)] = 1
    if seed % 4 == 0:
        masks[-1:] = generator.random(size) < 0.5
    return masks


def packed(masks):
    padded = np.pad(masks, [(0, -len(masks) % 32), (0, 0), (0, 0)]).transpose(1, 2, 0)
    return tf.constant(np.packbits(padded, axis=2, bitorder="little").copy().view(np.int32))


@given(count=counts, number=st.integers(0, 80), size=sizes, seed=seeds, dtype=st.sampled_from([bool, "u1", "i8", "f4"]))
def test_pack_matches_numpy(count, number, size, seed, dtype):
    masks = random_masks(number, size, seed)
    expected = packed(np.concatenate([masks, np.zeros([count, *size], np.uint8)])[:count])
    inside = {"i8": -256, "f4": 0.25}.get(dtype, 255)
    np.testing.assert_array_equal(mask_bits.pack((masks.astype(float) * inside).astype(dtype), count), expected)


@on_both_paths
@given(count=counts, kept=counts, size=any_sizes, seed=seeds)
def test_select_matches_numpy(path, count, kept, size, seed):
    masks, sources = random_masks(count, size, seed), np.random.default_rng(seed).integers(-1, count, kept, np.int32)
    found = on_path(path, mask_bits.select, packed(masks), sources)
    np.testing.assert_array_equal(found, packed(masks[sources] * (sources >= 0)[:, None, None]), strict=True)


@on_both_paths
@settings(max_examples=10)
@given(count=counts, spare=st.integers(0, 3), size=any_sizes, seed=seeds)
def test_unpack_and_extents_match_numpy(path, count, spare, size, seed):
    masks = random_masks(count + spare, size, seed)
    np.testing.assert_array_equal(on_path(path, mask_bits.unpack, packed(masks), count), masks[:count], strict=True)
    boxes, areas = on_path(path, mask_bits.extents, packed(masks), count)
    inside = [np.nonzero(mask) for mask in masks[:count]]
    expected = [[x.min(), y.min(), x.max() + 1, y.max() + 1] if x.size else [0] * 4 for y, x in inside]
    assert (boxes.numpy().tolist(), areas.numpy().tolist()) == (expected, [x.size for _, x in inside])


@on_both_paths
@given(count=counts, number=st.integers(0, 100), size=any_sizes, seed=seeds)
def test_fill_matches_numpy(path, count, number, size, seed):
    generator, masks = np.random.default_rng(seed), np.zeros([count, size[0] * size[1]], np.uint8)
    runs, owners = np.sort(generator.integers(masks.shape[1] + 1, size=[number, 2])), generator.choice(count, number)
    for (start, end), owner in zip(runs, owners, strict=True):
        masks[owner, start:end] = 1
    found = on_path(path, mask_bits.fill, tf.constant(runs), tf.constant(owners), size, count)
    np.testing.assert_array_equal(found, packed(masks.reshape(count, *size[::-1]).transpose(0, 2, 1)), strict=True)


def test_small_masks_give_the_same_under_xla():
    def kernels(bits, sources):
        return mask_bits.select(bits, sources), mask_bits.unpack(bits, 33), *mask_bits.extents(bits, 33)

    inputs = packed(random_masks(33, (6, 7), seed=0)), tf.constant([32, -1, 31, 0])
    compiled = tf.function(kernels, jit_compile=True, autograph=False)(*inputs)
    for found, expected in zip(compiled, on_path("native", kernels, *inputs), strict=True):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("select_masks", [BITS[0], [0]]),
        ("select_masks", [BITS, [[0]]]),
        *((name, [BITS, count]) for name in ("unpack_masks", "mask_extents") for count in (-1, 65, [1])),
        *(("fill_masks", [np.array(toggles), [4, 5], 2]) for toggles in ([-1], [42], [[0]])),
        *(("fill_masks", [np.array([0]), size, 2]) for size in ([4], [-1, 5], [2**31 - 1] * 2)),
        ("fill_masks", [np.array([0]), [4, 5], -1]),
    ],
)
def test_a_wrong_shape_or_a_number_out_of_range_is_an_error(name, inputs):
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"has the shape|must be|negative or too large"):
        getattr(native_ops(), f"ginfeed_{name}")(*map(tf.constant, inputs))
