"""The native search for a crop of mixed classes, and its twin, choose what counting in NumPy chooses."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from kernel_support import native_ops, on_path, seeds, sizes

from ginfeed import Crop, Flip, Pad, Resize
from ginfeed.registry.geometry.lazy_image import LazyImage
from ginfeed.registry.geometry.mixed_crop import first_mixed_crop
from ginfeed.registry.geometry.sampling import table_of

IDS = np.int32([0, 7, 255, 256, -1, 2**31 - 1])


def largest_share(ids, ignore_label):
    counts = np.unique(ids[ids != ignore_label], return_counts=True)[1]
    return counts.max() / counts.sum() if counts.size else 1.0


@given(sizes, sizes, seeds, st.sampled_from([1, 5, 40]), st.sampled_from([255, -1]), st.integers(0, 3))
def test_the_choice_matches_numpy_at_each_crops_exact_share(size, resized, seed, run, ignore_label, variant):
    draws = np.random.default_rng(seed)
    mask = LazyImage.of(tf.constant(draws.choice(IDS, (*size, 1)).repeat(run, 1)), ignore_label)
    chains = (
        [],
        [Resize(*resized), Flip()],
        [Flip(), Resize(*resized), Pad(9, 2, 80, 80)],
        [Resize(9, 9), Resize(7, 30)],
    )
    for transform in chains[variant]:
        mask = mask.then(transform)
    ids, (height, width) = mask.apply_in_turn().numpy(), draws.integers(1, np.add(mask.size, 1)).tolist()
    corners = draws.integers(0, np.subtract(mask.size, (height, width)) + 1, (4, 2), np.int32)
    shares = [largest_share(ids[top : top + height, left : left + width], ignore_label) for top, left in corners]
    for limit in (min(shares), min(min(shares) + 1e-12, 1), shares[0]):
        expected = next((number for number, share in enumerate(shares) if share < limit), 3)
        for path in ("native", "tensorflow"):
            assert on_path(path, first_mixed_crop, mask, corners, (height, width), ignore_label, limit) == expected


@pytest.mark.parametrize(
    "wrong",
    [
        {"mask": np.zeros((8, 8, 2), np.int32)},
        {"mask": np.zeros((8, 3, 1), np.int32)},
        {"transforms": np.zeros((0, 5), np.int32)},
        {"transforms": table_of((8, 8), [Resize(9, 9)], is_mask=False)},
        {"transforms": table_of((8, 8), [Crop(-1, 0, 8, 8)], is_mask=True)},
        {"corners": np.zeros((0, 2), np.int32)},
        {"corners": [[5, 0], [0, 0]]},
        {"size": [4]},
        {"size": [-4, 4]},
    ],
)
def test_wrong_shapes_and_bounds_raise(wrong):
    right = {"mask": np.zeros((8, 8, 1), np.int32), "transforms": table_of((8, 8), [], True), "size": [4, 4]}
    right |= {"corners": [[0, 0], [4, 4]], "ignore_label": 255, "max_share": 0.5}
    assert native_ops().ginfeed_first_mixed_crop(**right) == 1
    with pytest.raises(tf.errors.InvalidArgumentError):
        native_ops().ginfeed_first_mixed_crop(**right | wrong)
