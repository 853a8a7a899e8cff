"""The parameters that make a step do what Pillow, torchvision or timm does."""

import itertools
import math

import numpy as np
import pytest
from matplotlib import colors
from PIL import Image, ImageEnhance, ImageFilter
from scipy import ndimage
from step_support import IMAGE, assert_close, augmented, eagerly

import ginfeed
from support import arrays, through

PICTURE = Image.fromarray(IMAGE)
ENHANCERS = [ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color]


@pytest.mark.parametrize("factor", [0.25, 1.75])
@pytest.mark.parametrize("name", ["color", "contrast", "sharpness"])
def test_an_enhancer_equals_pillows(name, factor):
    assert_close(
        augmented(name, factor=factor, rule="pillow"), getattr(ImageEnhance, name.title())(PICTURE).enhance(factor)
    )


def test_grayscale_equals_pillows():
    assert_close(augmented("grayscale", rule="pillow"), PICTURE.convert("L").convert("RGB"))


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_jitter_in_any_order_equals_pillows(order, pin):
    pin(order=np.argsort(order))
    factors, expected = [1.5, 0.75, 1.25], PICTURE
    for number in order:
        expected = ENHANCERS[number](expected).enhance(factors[number])
    assert_close(
        augmented("color_jitter", brightness=1.5, contrast=0.75, saturation=1.25, rule="torchvision"), expected
    )


def test_hue_matches_matplotlib():
    expected = colors.hsv_to_rgb((colors.rgb_to_hsv(IMAGE / 255) + [0.3, 0, 0]) % [1, 2, 2]) * 255
    assert_close(augmented("color_jitter", strength=0, hue=0.3, rule="torchvision"), expected, atol=0.501)


def test_blurs_match_scipy_and_pillow_and_leave_a_flat_image_flat():
    expected = ndimage.gaussian_filter(IMAGE.astype(float), 1.5, mode="mirror", radius=4, axes=(0, 1))
    assert_close(augmented("gaussian_blur", sigma=1.5, radius=4, rule="torchvision"), expected, atol=0.501)
    for sigma in (0.3, 1.0, 2.0):  # Pillow rounds after each of its six passes, by up to half a level
        found = augmented("gaussian_blur", sigma=sigma, rule="pillow")
        inner = np.s_[6:-6, 6:-6]  # at the border, each of Pillow's passes repeats the last pixel, and ours mirrors
        assert_close(found[inner], np.asarray(PICTURE.filter(ImageFilter.GaussianBlur(sigma)))[inner], 6 * 0.5)
        # Three boxes, each of a third of the variance, whose ends have a fractional weight.
        whole = max(n for n in range(9) if n * (n + 1) <= sigma**2)
        squares, end = np.arange(-whole, whole + 1) ** 2, (whole + 1) ** 2
        part = (sigma**2 / 3 - squares).sum() / (2 * (end - sigma**2 / 3))
        box, expected = np.array([part, *np.ones(len(squares)), part]), IMAGE.astype(float)
        for axis in (0, 1) * 3:
            expected = ndimage.correlate1d(expected, box / box.sum(), axis, mode="reflect")
        assert_close(found, expected, atol=0.501)
    for rule in ("torchvision", "pillow"):
        assert (augmented("gaussian_blur", IMAGE * 0 + 200, sigma=2, rule=rule) == 200).all()


@pytest.mark.parametrize("size", [(13, 17), (120, 150)])
def test_a_random_rounded_resize_is_pillows_bilinear_or_bicubic(size, pin):
    for is_cubic, method in enumerate([Image.Resampling.BILINEAR, Image.Resampling.BICUBIC]):
        pin(bicubic=bool(is_cubic))
        found = augmented("resize", size=size, method="random", antialias=True, rounded=True)
        assert found.dtype == np.uint8
        assert_close(found, PICTURE.resize(size[::-1], method), atol=1)


@pytest.mark.slow
@pytest.mark.parametrize("kernels", ["", "tensorflow"])
def test_a_rounded_resize_stays_rounded_in_a_batch_of_floats(kernels, monkeypatch):
    monkeypatch.setenv("GINFEED_KERNELS", kernels)
    lines = "resize.size = 50", "resize.method = 'random'", "resize.rounded = True"
    found = through("@augment.resize()", *lines, image=IMAGE[None] // 128 * 255, count=8)["image"]
    assert_close(found, found.round().clip(0, 255))
    assert len(np.unique(found, axis=0)) == 2


def test_torchvisions_crop_falls_back_on_the_largest_in_the_centre():
    lines = "area_crop.rule = 'torchvision'", "area_crop.min_area = 0.9"
    assert_close(eagerly("@augment.area_crop()", *lines, image=IMAGE[None, :6])["image"][0], IMAGE[:6, 10:18])


@pytest.mark.slow
def test_explain_prints_the_attempt_that_a_crop_used_and_keeps_all_among_the_draws():
    told = ginfeed.load("imagenet.gin", data=arrays(size=64), batch_size=2, bindings="IMAGE_SIZE = 8").explain(
        "train", 0, 0
    )
    height, drawn = len(told.stages[1].views[0]["image"]), {x.name: x.value for x in told.draws}
    assert f"height={height}, top={drawn['top']}, left={drawn['left']}\n" in str(told)
    assert "values)" not in str(told) and len(drawn["height"]) == 10


@pytest.mark.parametrize(("fill", "mode"), [("reflect", "reflect"), ("mirror", "symmetric")])
def test_pad_crop_reflects_as_numpy_does(fill, mode, pin):
    pin(top=1, left=7)
    assert_close(augmented("pad_crop", fill=fill), np.pad(IMAGE, [(4, 4), (4, 4), (0, 0)], mode)[1:21, 7:35])


def test_timms_erasing_divides_the_area_and_takes_a_constant(pin):
    pin(area=2 * 35 / 560, log_aspect=math.log(5 / 7), top=2, left=3)
    expected = IMAGE.copy()
    expected[2:7, 3:10] = 1, 2, 3
    assert_close(
        augmented("random_erasing", probability=1, min_count=2, max_count=2, fill=(1, 2, 3), rule="timm"), expected
    )


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"ranges": {"invert": (0, 1)}}, "takes no range"),
        ({"ranges": {"posterize": (9, 1)}}, "from 0 to 8"),
        ({"ranges": {"translate_x": (0, 1)}, "translate_const": 3}, "Drop one"),
    ],
)
def test_a_range_that_cannot_work_is_refused(parameters, message):
    with pytest.raises(ginfeed.ConfigError, match=message):
        augmented("randaugment", **parameters)


def test_pillows_blur_takes_a_scheduled_sigma_once_it_has_a_radius():
    lines = ["Pipeline.train = [@augment.gaussian_blur()]", "gaussian_blur.rule = 'pillow'"]
    lines += ["gaussian_blur.sigma = @schedule.linear()", "linear.start = 2.0", "linear.end = 1.0", "linear.steps = 9"]
    data = ginfeed.from_arrays(train={"image": IMAGE[None]})
    with pytest.raises(ginfeed.ConfigError, match="Bind `radius` to 3 times the highest"):
        ginfeed.load(data=data, batch_size=1, bindings=lines).batch_at("train", 0)
    batch = ginfeed.load(data=data, batch_size=1, bindings=[*lines, "gaussian_blur.radius = 6"]).batch_at("train", 0)
    assert_close(batch["image"][0], augmented("gaussian_blur", sigma=2.0, rule="pillow"), atol=1)
