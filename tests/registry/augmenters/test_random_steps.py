"""Distributions of the random steps, and the faults of the published code that they avoid (docs/recipes.md)."""

import collections
import itertools

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps
from scipy import ndimage, stats
from step_support import SURPRISE, results_of

import ginfeed
from support import noise, shared, through

pytestmark = pytest.mark.slow


@ginfeed.augmenter("test.note_size", needs=None, lazy=True)
def note_size(example, ctx):
    crop = example["image"].transforms[0]
    return {"window": tf.stack(list(crop)), "image": tf.zeros([1, 1, 3])}


@ginfeed.augmenter("test.paint")
def paint(example, ctx, *, digit: int = 0, magnitude=None):
    """Appends a digit to every value, in base 4; or gives ten times the magnitude."""
    return ctx.map_images(example, lambda x: x * 4 + digit if digit else tf.fill(x.shape, 10 * magnitude))


def windows(size, *bindings, count=4000):
    image = np.zeros([1, *size, 1], np.uint8)
    return through("@augment.area_crop(), @augment.test.note_size()", *bindings, image=image, count=count)["window"]


@pytest.mark.parametrize(
    ("size", "area", "cover", "attempts"), [((375, 500), 0.08, 0.08, 10), ((90, 40), 0.05, 0.1, 100)]
)
def test_area_crop_draws_as_tensorflows_sampler_does(size, area, cover, attempts):
    names = {"min_area": area, "min_cover": cover, "attempts": attempts}
    ours = windows(size, *(f"augment.area_crop.{name} = {value}" for name, value in names.items()))

    def published(number):
        corner, sides, _ = tf.image.stateless_sample_distorted_bounding_box(
            [*size, 3], [[[0.0, 0, 1, 1]]], [number, 1], cover, (3 / 4, 4 / 3), (area, 1.0), attempts
        )
        return tf.concat([corner[:2], sides[:2]], 0)

    theirs = tf.data.Dataset.range(4000, output_type=tf.int32).map(published).batch(4000).get_single_element().numpy()
    for measure in (lambda w: w[:, 2] * w[:, 3], lambda w: w[:, 3] / w[:, 2]):
        assert stats.ks_2samp(measure(ours), measure(theirs)).pvalue > SURPRISE
    spread = (ours[:, :2] + np.random.RandomState(0).rand(4000, 2)) / (np.array(size) - ours[:, 2:] + 1)
    assert stats.kstest(spread.ravel(), "uniform").pvalue > SURPRISE
    assert len(np.unique(ours, axis=0)) > 3000  # one example, and a new window in each epoch


def test_the_fallback_crop_honours_its_fraction_on_grey_images():
    lines = ["area_crop.min_area = 0.9", "area_crop.fallback = @augment.center_crop()", "center_crop.fraction = 0.5"]
    assert windows((20, 200), *lines, count=8).tolist() == [[5, 95, 10, 10]] * 8


def test_randaugment_picks_uniformly_and_honours_each_setting():
    digits = "[@d1/augment.test.paint(), @d2/augment.test.paint()]"
    common = {"ops": ["identity", "invert"], "exclude": ["invert"], "extra_ops": digits}
    calls = [
        ("randaugment", common),
        ("randaugment", {"layers": 1, "ops": ["invert"], "probability": 0.3}),
        ("randaugment", {"layers": 1, "ops": "[@m/augment.test.paint()]", "magnitude": 5, "magnitude_std": 0.5}),
        ("trivialaugment", {"ops": "[@t/augment.test.paint()]"}),
        ("autoaugment", {"policy": [[("invert", 0.5, 0)], [("solarize_add", 1, 1), ("solarize_add", 0.2, 2)]]}),
    ]
    lines = [f"d{digit}/augment.test.paint.digit = {digit}" for digit in (1, 2)]
    black = np.zeros([1, 1, 1, 3], np.uint8)
    picked, kept, noisy, trivial, auto = (r[:, 0, 0, 0] for r in results_of(calls, black, *lines, count=9000))

    def assert_odds(values, odds):
        counts = collections.Counter(values.tolist())
        assert counts.keys() == odds.keys()
        expected = np.array([*odds.values()]) * len(values) / sum(odds.values())
        assert stats.chisquare([counts[value] for value in odds], expected).pvalue > SURPRISE

    assert_odds(picked, {0: 1, 1: 2, 2: 2, 5: 1, 6: 1, 9: 1, 10: 1})
    assert_odds(kept, {0: 7, 255: 3})
    assert_odds(trivial, dict.fromkeys(range(100), 1))
    assert_odds(auto, {0: 5, 255: 5, 11: 8, 33: 2})
    assert stats.kstest(noisy + np.random.RandomState(0).rand(9000), stats.norm(50, 5).cdf).pvalue > SURPRISE


def test_combinators_have_their_odds():
    def digits(prefix):
        return f"[{', '.join(f'@d{n}/{prefix}/augment.test.paint()' for n in (1, 2, 3))}]"

    calls = [
        ("maybe", {"steps": digits("a"), "probability": 0.2}),
        ("one_of", {"steps": digits("b"), "weights": [1, 0, 3]}),
        ("random_order", {"steps": digits("c")}),
    ]
    lines = [f"d{digit}/augment.test.paint.digit = {digit}" for digit in (1, 2, 3)]
    results = results_of(calls, np.zeros([1, 1, 1, 3], np.uint8), *lines, count=6000)
    orders = sorted(16 * a + 4 * b + c for a, b, c in itertools.permutations([1, 2, 3]))
    for result, values, odds in zip(
        results, ([0, 27], [1, 3], orders), ([0.8, 0.2], [0.25, 0.75], [1 / 6] * 6), strict=True
    ):
        found, counts = np.unique(result[:, 0, 0, 0], return_counts=True)
        assert found.tolist() == values and stats.chisquare(counts, np.multiply(odds, 6000)).pvalue > SURPRISE


def test_fills_thresholds_and_bits_mean_what_they_say():
    image, one = noise(1, 28), {"layers": 1}
    calls = [
        ("randaugment", {**one, "ops": ["solarize"]}),
        ("randaugment", {**one, "ops": ["solarize"], "solarize_wraps": True}),
        ("randaugment", {**one, "ops": ["posterize"], "magnitude": 0}),
        ("randaugment", {**one, "ops": ["translate_x"], "fill": 7, "magnitude": 8}),
        ("randaugment", {**one, "ops": ["translate_x"], "fill": "mirror", "translate_const": 3}),
    ]
    unchanged, inverted, one_bit, filled, mirrored = results_of(calls, image, count=20)
    assert (unchanged == image).all() and (inverted == 255 - image).all() and (one_bit == image & 128).all()
    for result, shift, mode in ((filled, 10, {"constant_values": 7}), (mirrored, 3, {"mode": "symmetric"})):
        padded = np.pad(image[0], [(0, 0), (shift, shift), (0, 0)], **mode)
        assert {row.tobytes() for row in result} == {padded[:, :28].tobytes(), padded[:, -28:].tobytes()}


def test_colour_ops_meet_their_references_on_odd_shapes():
    for images in (noise(3, 37, 23) // 3 + 40, noise(3, 1, 2)):
        calls = [("equalize", {}), ("autocontrast", {}), ("contrast", {"factor": 0.0}), ("sharpness", {"factor": 0.0})]
        for image, equalized, stretched, flat, smooth in zip(images, *results_of(calls, images), strict=True):
            np.testing.assert_array_equal(equalized, ImageOps.equalize(Image.fromarray(image)))
            assert np.abs(stretched.astype(int) - ImageOps.autocontrast(Image.fromarray(image))).max() <= 1
            assert np.abs(flat - image.mean((0, 1))).max() <= 1
            sums = ndimage.convolve(image.astype(int), np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]])[..., None])
            expected = image.copy()
            expected[1:-1, 1:-1] = sums[1:-1, 1:-1] // 13
            np.testing.assert_array_equal(smooth, expected)


def test_simclr_jitter_draws_in_its_ranges():
    image = np.uint8([[[[90, 70, 70], [110, 90, 90]]]])
    names = ("jitter_brightness", "jitter_contrast", "jitter_saturation", "jitter_hue")
    calls = [
        *((name, {"strength": 0.5}) for name in names),
        ("jitter_brightness", {"strength": 0.25, "additive": True}),
    ]
    brighter, contrasted, saturated, turned, added = results_of(calls, image, rescaled=range(5), count=2000)
    hsv = tf.image.rgb_to_hsv(np.stack([saturated, turned])).numpy()[:, :, 0, 0]
    measured = [
        (brighter[:, 0, 0, 0] * 255 / 90, 1, 0.4),
        ((contrasted[:, 0, 1, 0] - contrasted[:, 0, 0, 0]) * 255 / 20, 1, 0.4),
        (hsv[0, :, 1] * 90 / 20, 1, 0.4),
        ((hsv[1, :, 0] + 0.5) % 1, 0.5, 0.1),
        (added[:, 0, 0, 0], 90 / 255, 0.2),
    ]
    for values, centre, reach in measured:
        assert stats.kstest(values, stats.uniform(centre - reach, 2 * reach).cdf).pvalue > SURPRISE


def test_erased_boxes_lie_uniformly_inside():
    grey, steps = np.zeros([1, 24, 32, 3], np.uint8), "@augment.normalize(), @augment.random_erasing()"
    image = through(steps, "augment.normalize.mean = 0.0", image=grey, count=8000)["image"]
    erased = (image != 0).any(-1)
    hit = erased[erased.any((1, 2))]
    assert stats.binomtest(len(hit), 8000, 0.25).pvalue > SURPRISE
    assert stats.kstest(image[erased][:20000].ravel(), "norm").pvalue > SURPRISE
    for along, side in ((hit.any(2), 24), (hit.any(1), 32)):
        place = (along.argmax(1) + np.random.RandomState(0).rand(len(hit))) / (side - along.sum(1) + 1)
        assert stats.kstest(place, "uniform").pvalue > SURPRISE and along[:, -1].any() and not (along.sum(1) % 2).any()
    assert abs(hit.mean() - (0.02 + 1 / 3) / 2) < 0.02

    lines = ["random_erasing.min_count = 2", "random_erasing.max_count = 3", "random_erasing.probability = 1"]
    several = through("@augment.random_erasing()", *lines, "random_erasing.max_area = 0.02", image=grey, count=200)
    assert max(ndimage.label(each.any(-1))[1] for each in several["image"]) == 3


def test_augmix_weights_depths_and_ops_are_independent():
    lines = ["augmix.op = @augment.solarize_add()", "solarize_add.addition = 40", "augmix.count = 2"]
    views = through("@augment.augmix()", *lines, image=np.zeros([1, 1, 1, 3], np.uint8), count=5000)["image"][
        ..., 0, 0, 0
    ]
    random = np.random.RandomState(0)
    expected = (
        40 * random.beta(0.5, 0.5, 5000) * (random.dirichlet([0.5] * 3, 5000) * random.randint(1, 4, (5000, 3))).sum(1)
    )
    assert not views[:, 0].any() and stats.pearsonr(views[:, 1], views[:, 2]).pvalue > SURPRISE
    assert min(stats.ks_2samp(views[:, view], expected).pvalue for view in (1, 2)) > SURPRISE


def test_augmix_normalises_evaluation_and_casts_last():
    files, lines = ("cifar10.gin", "augment/augmix.gin"), ["DTYPE = 'bfloat16'"]
    pipe = ginfeed.load(
        *files, data=ginfeed.from_arrays(train={"image": noise(2)}, test={"image": noise(2)}), bindings=lines
    )
    assert pipe.info("train").element_spec["image"] == tf.TensorSpec([128, 2, 8, 8, 3], tf.bfloat16)
    expected = (noise(2) / 255 - [0.4914, 0.4822, 0.4465]) / [0.2470, 0.2435, 0.2616]
    np.testing.assert_allclose(pipe.batch_at("test", 0)["image"][:2].astype(float), expected, rtol=2**-8, atol=1e-5)


@pytest.mark.parametrize("method", ["nearest", "bicubic"])
def test_the_pixel_range_does_not_depend_on_the_resize_method(method):
    data, lines = ginfeed.from_arrays(train={"image": np.full([2, 9, 9, 3], 51, np.uint8)}), {"IMAGE_SIZE": 4}
    pipe = ginfeed.load("imagenet_resnet.gin", data=data, batch_size=2, bindings={**lines, "resize.method": method})
    np.testing.assert_allclose(pipe.batch_at("train", 0)["image"], 0.2, atol=1e-5)


def test_photos_evaluation_is_within_rounding_of_pillow():
    pipe = ginfeed.load("photos.gin", data=shared("data/photos"), batch_size=50, bindings="NORMALIZE = []")
    errors = []
    for index, image in enumerate(pipe.batch_at("validation", 0)["image"]):
        photo = ImageOps.exif_transpose(Image.open(pipe.describe("validation", index))).convert("RGB")
        width, height = (256 * side // min(photo.size) for side in photo.size)
        top, left = round((height - 224) / 2), round((width - 224) / 2)
        errors.append(
            np.abs(image - np.asarray(photo.resize((width, height), Image.BILINEAR))[top:, left:][:224, :224])
        )
    print(f"mean {np.mean(errors):.2f}, max {np.max(errors):.2f}")
    assert np.max(errors) < 1.05  # Pillow rounds after each of its two passes
