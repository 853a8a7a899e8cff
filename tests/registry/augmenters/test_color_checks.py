"""Colour steps on images that are not 8-bit RGB: each gives the right values, or is refused."""

import re

import numpy as np
import pytest
import scipy.ndimage
from PIL import Image, ImageEnhance, ImageOps
from step_support import IMAGE, assert_close, eagerly

import ginfeed

CUBE = np.random.RandomState(0).uniform(0, 255, (12, 14, 5)).astype(np.float32)
GREY, MEANS = IMAGE[..., :1], CUBE.mean((0, 1))


def after(name, image, *parameters, before=""):
    lines = [
        "decode.image.channels = 'keep'",
        *(["decode.image.value_range = (0, 255)"] if image.dtype != np.uint8 else []),
    ]
    lines += [line if line.startswith("augment.") else f"augment.{name}.{line}" for line in parameters]
    return eagerly(f"{before}@augment.{name}()", *lines, image=image[None])["image"][0]


@pytest.mark.parametrize(
    ("name", "parameters", "expected"),
    [
        ("brightness", ["factor = 1.1"], np.minimum(CUBE * 1.1, 255)),
        ("contrast", ["factor = 0.3"], MEANS + 0.3 * (CUBE - MEANS)),
        ("contrast", ["factor = 0.3", "rule = 'pillow'"], CUBE.mean() + 0.3 * (CUBE - CUBE.mean())),
        ("gamma", ["gamma = 0.6"], 255 * (CUBE / 255) ** 0.6),
        ("gaussian_noise", ["sigma = 0"], CUBE),
        ("standardize", [], (CUBE - CUBE.mean()) / CUBE.std()),
        (
            "gaussian_blur",
            ["sigma = 1", "radius = 2", "rule = 'torchvision'"],
            scipy.ndimage.gaussian_filter(CUBE, 1, mode="mirror", radius=2, axes=(0, 1)),
        ),
    ],
)
def test_step_is_unrounded_on_deep_bands(name, parameters, expected):
    assert_close(after(name, CUBE, *parameters), expected, atol=2e-4)


@pytest.mark.parametrize(
    ("name", "parameters", "reference"),
    [
        ("brightness", ["factor = 1.5"], lambda x: ImageEnhance.Brightness(x).enhance(1.5)),
        ("contrast", ["factor = 1.5", "rule = 'pillow'"], lambda x: ImageEnhance.Contrast(x).enhance(1.5)),
        ("autocontrast", [], ImageOps.autocontrast),
        ("solarize", [], ImageOps.solarize),
    ],
)
def test_step_on_grey_is_pillow_s(name, parameters, reference):
    assert_close(after(name, GREY, *parameters)[..., 0], reference(Image.fromarray(GREY[..., 0])))


@pytest.mark.parametrize("image", [CUBE, GREY], ids=["deep", "grey"])
def test_random_erasing_changes_only_its_rectangle_in_all_bands(image):
    changed = after("random_erasing", image, "probability = 1") != image
    assert changed.shape == image.shape
    (rectangle,) = scipy.ndimage.find_objects(changed.astype(int))
    assert changed[rectangle].all() and rectangle[2] == slice(0, image.shape[2]) and changed.mean() < 0.4


@pytest.mark.parametrize(
    "name",
    "autocontrast equalize invert posterize solarize solarize_add color sharpness color_jitter cutout randaugment "
    "autoaugment trivialaugment".split(),
)
def test_step_that_rounds_is_refused_on_deep_images(name):
    with pytest.raises(ginfeed.ConfigError, match=r"to 8 bits.*@augment.brightness"):
        after(name, CUBE[..., :3])


def test_augmix_and_rounded_resizes_are_refused_on_deep_images():
    with pytest.raises(ginfeed.ConfigError, match="to 8 bits"):
        after("augmix", CUBE, "op = @augment.gamma()")
    with pytest.raises(ginfeed.ConfigError, match=r"Bind augment.resize.rounded = False"):
        after("resize", CUBE, "size = 8", "rounded = True")


@pytest.mark.parametrize(
    "name", "equalize grayscale color sharpness color_jitter jitter_saturation jitter_hue inception_color".split()
)
def test_step_that_needs_rgb_is_refused_on_grey(name):
    with pytest.raises(ginfeed.ConfigError, match=r"needs RGB.*1 channel\..*channels = 3"):
        after(name, GREY, before=("@augment.rescale(), " if name.startswith(("jitter", "inception")) else ""))


@pytest.mark.parametrize("name", ["randaugment", "normalize"])
def test_advice_for_grey_works(name):
    with pytest.raises(ginfeed.ConfigError, match="1 channel") as error:
        after(name, GREY)
    lines = re.findall(r"augment\.\w+\.\w+ = (?:\[.*?\]|[\d.]+)", str(error.value))
    assert lines and after(name, GREY, *lines).shape == GREY.shape
