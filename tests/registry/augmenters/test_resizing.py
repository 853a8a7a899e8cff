import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from step_support import IMAGE, assert_close, augmented, eagerly

from ginfeed.registry.augmenters import resizing


def with_aligned_corners(size):
    return tf.raw_ops.ResizeBilinear(images=IMAGE[None], size=size, align_corners=True)[0]


def test_resize_to_cover_matches_tf_image():
    assert_close(augmented("resize_to_cover", size=12, fraction=0.8), tf.image.resize(IMAGE, (15, 21)), atol=1e-3)


@pytest.mark.parametrize(
    ("limits", "size"),
    [
        ({}, (20, 28)),
        ({"min_size": 30}, (30, 42)),
        ({"min_size": 30, "max_size": 35}, (25, 35)),
        ({"min_size": 30, "factor": 8}, (33, 49)),
    ],
)
def test_resize_to_range_matches_tensorflow_at_worked_sizes(limits, size):
    assert_close(augmented("resize_to_range", crop_size=64, **limits), with_aligned_corners(size), atol=1e-3)


def test_random_scale_matches_tensorflow_at_worked_sizes(pin):
    pin(scale=3)  # of 0.5, 0.75, 1, 1.25, ...
    assert_close(augmented("random_scale"), with_aligned_corners((25, 35)), atol=1e-3)
    pin(scale=0)
    found = augmented("random_scale", relative_to=42, align_corners=False)  # half of 30 by 42
    assert_close(found, tf.image.resize(IMAGE, (15, 21)), atol=1e-3)


def test_keep_resized_matches_numpy():
    rows = eagerly("@augment.keep_resized(), @augment.invert()", "keep_resized.size = 30", image=IMAGE[None])
    assert_close(rows["resized_image"][0], np.pad(IMAGE * 1.0, [(0, 10), (0, 2), (0, 0)], constant_values=127.5))
    assert_close(rows["image"][0], 255 - IMAGE)


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("method", ["bilinear", "bicubic", "nearest", "area"])
def test_resize_matches_tf_image(method, antialias):
    expected = tf.image.resize(IMAGE, (9, 37), method, antialias=antialias)
    assert_close(augmented("resize", size=(9, 37), method=method, antialias=antialias), expected, atol=0.02)


def test_cover_and_crop_matches_pillow(pin):
    pin(corner=[0, 3])
    row = eagerly("@augment.cover_and_crop()", "cover_and_crop.size = (12, 10)", image=IMAGE[None])
    resized = np.asarray(Image.fromarray(IMAGE).resize((17, 12), Image.Resampling.BICUBIC))  # 28 * 12 / 20 is 16.8
    assert_close(row["image"][0], resized[:, 3:13], atol=1)
    assert (row["original_size"].tolist(), row["crop_corner"].tolist()) == ([[20, 28]], [[0, 3]])


def test_the_detr_rule_gives_the_sizes_of_transformers_when_compiled():
    reference = pytest.importorskip("transformers.image_transforms").get_size_with_aspect_ratio
    compiled = tf.function(lambda size: resizing._detr_size(tf.unstack(size), 800, 1333), jit_compile=True)
    for size in [(800, 900), (800, 1400), (640, 640), *np.random.RandomState(0).randint(100, 2000, [500, 2]).tolist()]:
        assert tuple(map(int, compiled(tf.constant(size)))) == reference(size, 800, 1333), size
