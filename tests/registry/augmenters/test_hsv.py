"""The HSV steps give what OpenCV gives."""

import itertools

import numpy as np
import pytest
from step_support import assert_close, augmented, eagerly

import ginfeed
from support import noise

cv2 = pytest.importorskip("cv2")

IMAGE = noise(1, 60, 70)[0]
IMAGE[0] = np.linspace(0, 255, 70)[:, None]  # greys have no hue


def in_float_hsv(image, turns=0.0, saturation=1.0, value=1.0):
    """Unrounded."""
    h, s, v = cv2.split(cv2.cvtColor(np.float32(image) / 255, cv2.COLOR_RGB2HSV))
    changed = [(h + 360 * turns) % 360, np.minimum(s * saturation, 1), np.minimum(v * value, 1)]
    return cv2.cvtColor(cv2.merge(changed), cv2.COLOR_HSV2RGB) * 255


@pytest.mark.parametrize("amounts", [(0, 1, 1), (0.015, 1.7, 0.6), (-0.01, 0.3, 1.4), (0.5, 0, 2), (-1, 2, 0)])
def test_hsv_jitter_matches_opencv(amounts, pin):
    pin(dict(zip(("hue", "saturation", "value"), amounts, strict=True)))
    found = augmented("hsv_jitter", IMAGE)
    assert found.dtype == np.uint8
    assert_close(found, in_float_hsv(IMAGE, *amounts), atol=0.65)  # half a level, and the fixed point


def test_hsv_jitter_differs_from_yolos_tables_by_their_8_bit_rounding(pin):
    pin(hue=2 / 180, saturation=1.3, value=0.8)
    levels = np.arange(256)
    table = np.stack([(levels + 2) % 180, (levels * 1.3).clip(0, 255), levels * 0.8], -1).astype(np.uint8)
    expected = cv2.cvtColor(cv2.LUT(cv2.cvtColor(IMAGE, cv2.COLOR_RGB2HSV), table[None]), cv2.COLOR_HSV2RGB)
    errors = np.abs(augmented("hsv_jitter", IMAGE).astype(int) - expected)
    assert errors.max() <= 6 and errors.mean() < 1  # a degree of hue is up to 4.25 levels


def test_hsv_jitter_draws_over_its_ranges():
    color = np.uint8([[[[100, 150, 100]]]])
    images = eagerly("@augment.hsv_jitter()", "hsv_jitter.hue = 0.1", image=color.repeat(60, 0))["image"]
    h, s, v = cv2.cvtColor(np.float32(images[:, 0]), cv2.COLOR_RGB2HSV)[:, 0].T
    for drawn, reach in (((h - 120) / 360, 0.1), (s * 3 - 1, 0.7), (v / 150 - 1, 0.4)):
        assert_close([drawn.min(), drawn.max()], [-reach, reach], atol=0.15 * reach)


@pytest.mark.parametrize("is_last", [False, True])
def test_photometric_distortion_matches_opencv(is_last, pin):
    def scaled(image, gain, addition=0):
        return np.uint8((np.float32(image) * gain + addition).clip(0, 255))

    names = "brightness", "contrast", "saturation", "hue"
    pin(brightness=-20.5, contrast=1.3, saturation=0.6, hue=-0.07, contrast_last=is_last)
    for brightens, contrasts, saturates, turns in itertools.product([False, True], repeat=4):
        pin(zip((f"changes_{name}" for name in names), (brightens, contrasts, saturates, turns), strict=True))
        gains = (1, 1.3 if contrasts else 1)[:: 1 if is_last else -1]
        before = scaled(scaled(IMAGE, 1, -20.5 * brightens), gains[0])
        exact = in_float_hsv(before, -0.07 * turns, 0.6 if saturates else 1)
        lowest, highest = (scaled(np.floor(exact + 0.5 + error), gains[1]) for error in (-0.15, 0.15))
        found = augmented("photometric_distortion", IMAGE)
        assert found.dtype == np.uint8 and np.all((lowest <= found) & (found <= highest))


def test_photometric_distortion_makes_each_change_half_of_the_time():
    amounts = {"brightness": 10, "contrast": 1.5, "saturation": 0.5, "hue": 0.5}
    lines = [f"photometric_distortion.{name} = {amount}" for name, amount in amounts.items()]
    colors = np.uint8([[[[120, 40, 40]]]]).repeat(64, 0)
    red, green, _ = eagerly("@augment.photometric_distortion()", *lines, image=colors)["image"][:, 0, 0].T
    high, low = np.maximum(red, green), np.minimum(red, green)
    for changed in (np.isin(high, [130, 195]), high >= 180, low / high > 0.5, green > red):
        assert 20 <= changed.sum() <= 44


@pytest.mark.parametrize("name", ["hsv_jitter", "photometric_distortion"])
def test_images_that_are_not_8_bit_rgb_are_refused(name):
    with pytest.raises(ginfeed.ConfigError, match="needs RGB"):
        eagerly(f"@augment.{name}()", "decode.image.channels = 1", image=IMAGE[None, ..., :1])
    with pytest.raises(ginfeed.ConfigError, match="to 8 bits"):
        eagerly(f"@augment.{name}()", "decode.image.value_range = (0, 4095)", image=np.uint16(IMAGE[None]))
