import numpy as np
import pytest
from step_support import IMAGE, assert_close, augmented, eagerly

import ginfeed


def test_pad_crop_matches_numpy_on_a_wide_image(pin):
    pin(top=1, left=5)
    padded = np.pad(IMAGE, [(3, 3), (3, 3), (0, 0)], constant_values=9)
    assert_close(augmented("pad_crop", padding=3, fill=9), padded[1:21, 5:33])


@pytest.mark.parametrize(
    ("parameters", "window"),
    [
        ({}, np.s_[1:18, 5:22]),  # 0.875 of 20 is 17.5
        ({"fraction": 0.5}, np.s_[5:15, 9:19]),
        ({"rule": "resnet"}, np.s_[2:19, 6:23]),
        ({"rule": "resnet", "output_size": 96}, np.s_[3:18, 7:22]),  # 96 / 128 of 20 is 15
        ({"rule": "inception"}, np.s_[1:19, 1:27]),
        ({"rule": "simclr"}, np.s_[1:18, 5:22]),
        ({"rule": "simclr", "output_size": 32}, np.s_[:, :]),
    ],
)
def test_center_crop_matches_worked_windows(parameters, window):
    assert_close(augmented("center_crop", **parameters), IMAGE[window])


@pytest.mark.parametrize(("position", "left", "above"), [("center", 6, 2), ("top_left", 0, 0), ((4, 3), 3, 4)])
def test_crop_or_pad_matches_numpy(position, left, above):
    expected = np.pad(IMAGE[:, left : left + 16], [(above, 5 - above), (0, 0), (0, 0)], constant_values=9)
    assert_close(augmented("crop_or_pad", size=(25, 16), crop_at=position, pad_at=position, fill=9), expected)


def test_area_crop_matches_worked_windows(pin):
    pin(aspect=1.25, height=12, top=3, left=5)
    assert_close(augmented("area_crop"), IMAGE[3:15, 5:20])
    pin(top=0, left=0)
    assert_close(augmented("area_crop", min_cover=0.5), IMAGE)  # 12 by 15 is a third, so every attempt is rejected


def test_spaced_crops_matches_numpy():
    expected = [IMAGE[:, left : left + 20] for left in (0, 4, 8)]
    assert_close(augmented("spaced_crops", size=20), expected)


def test_a_pixel_mask_marks_the_padding_and_nothing_may_move_after_it():
    lines = ["pad_to_size.size = (24, 30)", "pad_to_size.mask = True"]
    mask = eagerly("@augment.pad_to_size()", *lines, image=IMAGE[None])["pixel_mask"][0]
    np.testing.assert_array_equal(mask, np.pad(np.ones([20, 28], bool), [(0, 4), (0, 2)]), strict=True)
    with pytest.raises(ginfeed.ConfigError, match="Put it before that step"):
        eagerly("@augment.pad_to_size(), @augment.flip()", *lines, image=IMAGE[None])
