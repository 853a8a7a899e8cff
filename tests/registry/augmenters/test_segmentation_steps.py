"""`segmentation.gin` and its geometric steps do what mmsegmentation does."""

import numpy as np
import pytest
from step_support import assert_close, augmented, eagerly, op_by_op

import ginfeed
from support import noise, shared

cv2 = pytest.importorskip("cv2")

MEAN, STD = np.array([123.675, 116.28, 103.53]), np.array([58.395, 57.12, 57.375])


def rescaled_size(size, limits, ratio=1.0):
    """mmcv's rule."""
    longer, shorter = (int(limit * ratio) for limit in limits)
    return tuple(int(side * min(longer / max(size), shorter / min(size)) + 0.5) for side in size)


@pytest.mark.parametrize("size", [(30, 41), (41, 30), (7, 90), (90, 7), (33, 33)])
def test_resize_to_fit_matches_opencv_at_mmcvs_size(size, pin):
    image = noise(1, *size)[0]
    for ratio in (0.53, 1.0, 1.97):
        pin(ratio=ratio)
        expected = cv2.resize(image, rescaled_size(size, (80, 20), ratio)[::-1])
        for amount in (ratio, (0.5, 2.0)):
            found = augmented("resize_to_fit", image, longer_side=80, shorter_side=20, ratio=amount, rounded=True)
            assert found.dtype == np.uint8
            assert_close(found, expected, atol=1)  # OpenCV's weights have 11 bits


def test_resize_to_fit_keeps_within_max_size_and_keeps_a_pixel():
    def size_of(height, width, **limits):
        return augmented("resize_to_fit", noise(1, height, width)[0], **limits).shape[:2]

    assert size_of(10, 40, longer_side=80) == (20, 80)
    assert size_of(10, 40, longer_side=80, max_size=(64, 32)) == (8, 32)
    assert size_of(40, 10, longer_side=80, max_size=(64, 32)) == (64, 16)
    assert size_of(1, 90, longer_side=9) == (1, 9)
    with pytest.raises(ginfeed.ConfigError, match="is above its longer_side"):
        size_of(9, 9, longer_side=8, shorter_side=9)


@pytest.mark.parametrize(("lefts", "kept"), [([0, 2, 3, 4], 3), ([7, 3, 4, 0], 3), ([0, 2, 8, 1], 1)])
def test_random_crop_matches_mmsegmentations_choice(lefts, kept, pin):
    """Three quarters are too many, ignored pixels are no class, and the crop after the last attempt is not checked."""
    image, mask = noise(1, 2, 12), np.uint8([[[0, 0, 0, 0, 0, 1, 1, 1, 1, 255, 255, 255]] * 2])
    pin(corner=[[0, left] for left in lefts])
    lines = ["random_crop.size = 4", "random_crop.cat_max_ratio = 0.75", "random_crop.attempts = 3"]
    lines += ["Pipeline.fields = ['image', 'mask']"]
    found = eagerly("@augment.random_crop()", *lines, image=image, mask=mask)
    np.testing.assert_array_equal(found["image"], image[:, :, kept : kept + 4])
    np.testing.assert_array_equal(found["mask"][..., 0], mask[:, :, kept : kept + 4])


def test_random_crop_reaches_every_position_and_needs_a_mask_only_to_count_classes():
    image = np.arange(12, dtype=np.uint8).reshape(1, 3, 4, 1).repeat(3, -1)
    crops = eagerly("@augment.random_crop()", "random_crop.size = 2", image=image.repeat(40, 0))["image"]
    assert set(crops[:, 0, 0, 0]) == {0, 1, 2, 4, 5, 6}
    with pytest.raises(ginfeed.ConfigError, match="cat_max_ratio = 1"):
        augmented("random_crop", size=2, cat_max_ratio=0.5)


def test_pad_to_size_matches_numpy_and_refuses_a_larger_image():
    image = noise(1, 4, 6)[0]
    found = augmented("pad_to_size", image, before="@augment.normalize()", size=(5, 9), fill=-1.5)
    assert_close(found, np.pad((image - MEAN) / STD, [(0, 1), (0, 3), (0, 0)], constant_values=-1.5), atol=1e-5)
    with pytest.raises(ginfeed.DataError, match=r"4 by 6 pixels.*Raise augment\.pad_to_size\.size"):
        augmented("pad_to_size", image, size=5)


def photo_and_mask(height, width):
    """Each class has a grey of its own."""
    mask = np.add.outer(np.arange(height) * 2 // height * 3, np.arange(width) * 3 // width).astype(np.uint8)
    fields = {"image": np.repeat(40 * mask[None, ..., None], 3, -1), "mask": mask[None]}
    return ginfeed.from_arrays(train=fields, test=fields), fields["image"][0], mask


def test_training_matches_mmsegmentations_steps_in_opencv(pin):
    data, image, mask = photo_and_mask(50, 100)
    pin(ratio=0.75, corner=[[0, 100]], changes_hue=False, changes_saturation=False, changes_contrast=False)
    pin(changes_brightness=True, brightness=9.5, applies=True, flip=True)
    batch = op_by_op(ginfeed.load("segmentation.gin", data=data), [0])
    image = cv2.resize(image, (768, 384))[:, 100:612][:, ::-1]
    mask = cv2.resize(mask, (768, 384), interpolation=cv2.INTER_NEAREST_EXACT)[:, 100:612][:, ::-1]
    assert_close(batch["image"][0, :384] * STD + MEAN, image + 9, atol=1.001)
    np.testing.assert_array_equal(batch["mask"][0, :384, :, 0], mask)
    assert batch["image"].shape == (1, 512, 512, 3)
    assert (batch["image"][0, 384:] == 0).all() and (batch["mask"][0, 384:] == 255).all()


@pytest.mark.parametrize(
    ("size", "lines", "resized", "padded"),
    [
        ((60, 45), ["IMAGE_SIZE = 64"], (683, 512), (1024, 1024)),
        ((20, 80), [], (512, 2048), (1024, 2048)),
        ((20, 80), ["EVAL_SIZE = 1024"], (256, 1024), (1024, 1024)),
        ((32, 64), ["EVAL_SIZE = (1024, 2048)", "resize_to_fit.shorter_side = 1024"], (1024, 2048), (1024, 2048)),
    ],
)
def test_evaluation_keeps_the_aspect_and_restores_to_the_mask(size, lines, resized, padded):
    data, _, mask = photo_and_mask(*size)
    batch = op_by_op(ginfeed.load("segmentation.gin", data=data, bindings=lines), [0], "test")
    row = {name: rows[0] for name, rows in batch.items()}
    assert (tuple(row["resized_size"]), row["image"].shape[:2]) == (resized, padded)
    assert (row["mask"] != 255).sum() == np.prod(resized) and not row["image"][row["mask"][..., 0] == 255].any()
    restored = ginfeed.restore_size(row["mask"], row["resized_size"], row["original_size"], align_corners=False)
    np.testing.assert_array_equal(restored[..., 0], mask)


def test_deep_bands_keep_their_precision_without_the_steps_that_round():
    data = ginfeed.from_arrays(train={"image": np.full((1, 8, 8, 5), 1001, np.uint16), "mask": np.ones((1, 8, 8), int)})
    lines = ["decode.image.channels = 'keep'", "decode.image.value_range = (0, 4095)", "IMAGE_SIZE = 16"]
    lines += ["DISTORT = []", "resize_to_fit.rounded = False", "normalize.mean = 0", "normalize.std = 1"]
    found = op_by_op(ginfeed.load("segmentation.gin", data=data, bindings=lines), [0])["image"]
    assert_close(found, np.full((1, 16, 16, 5), 1001 / 4095), atol=1e-6)


@pytest.mark.slow
def test_few_crops_of_camvid_are_of_mostly_one_class():
    def load(*lines):
        lines = ["IMAGE_SIZE = 128", "IGNORE_LABEL = 11", "NUM_CLASSES = 11", *lines]
        return ginfeed.load("segmentation.gin", data=shared("data/camvid"), bindings=lines)

    def dominated(batch):
        counts = [np.bincount(mask.ravel(), minlength=12)[:11] for mask in batch["mask"]]
        return sum(each.max() >= 0.75 * each.sum() for each in counts)

    batch = load().batch_at("train", 0)
    assert batch["valid"].all()
    assert dominated(batch) <= 1 < dominated(op_by_op(load("random_crop.cat_max_ratio = 1"), batch["index"]))
