import numpy as np
import pytest
from PIL import Image, ImageEnhance
from scipy import stats
from step_support import IMAGE, SURPRISE, assert_close, augmented

import ginfeed
from support import through

BOXES = np.float32([[4, 4, 30, 28], [30, 20, 56, 38]])
BLANK = np.zeros([1, 40, 60, 3], np.uint8)


@ginfeed.augmenter("test.only_size", lazy=True)
def only_size(example, ctx):
    return {name: x for name, x in example.items() if name != "image"} | {"size": list(ctx.size(example))}


def drawn(step, count=2000):
    return through(f"{step}, @augment.test.only_size()", "MAX_BOXES = 2", count=count, image=BLANK, boxes=BOXES[None])


def test_zoom_out_matches_numpy(pin):
    pin(zoom=True, factor=1.5, corner=[0.55, 0.99])
    expected = np.full([30, 42, 3], [1, 2, 3])
    expected[5:25, 13:41] = IMAGE
    assert_close(augmented("zoom_out", fill=(1, 2, 3)), expected)


def test_zoom_out_draws_as_torchvision_does():
    batch = drawn("@augment.zoom_out()")
    widths, lefts = batch["size"][:, 1], batch["boxes"][:, 0, 0] - 4
    random = np.random.RandomState(0)
    expected = np.where(random.rand(9000) < 0.5, 60 * random.uniform(1, 4, 9000), 60).astype(int)
    assert stats.ks_2samp(widths, expected).pvalue > SURPRISE
    assert stats.ks_2samp(lefts, ((expected - 60) * random.rand(9000)).astype(int)).pvalue > SURPRISE


def crop_by_rejection(random):
    """The width and height of a crop and its number of boxes, by SSD's procedure: one attempt at a time."""
    while (threshold := random.choice([0, 0.1, 0.3, 0.5, 0.7, 0.9, None])) is not None:
        for _ in range(40):
            size = ([60, 40] * random.uniform(0.3, 1, 2)).astype(int)
            first = (([60, 40] - size) * random.rand(2)).astype(int)
            centres = (BOXES[:, :2] + BOXES[:, 2:]) / 2
            held = BOXES[((first < centres) & (centres < first + size)).all(1)]
            shared = (np.minimum(held[:, 2:], first + size) - np.maximum(held[:, :2], first)).prod(1)
            ious = shared / ((held[:, 2:] - held[:, :2]).prod(1) + size.prod() - shared)
            if 0.5 <= size[0] / size[1] <= 2 and (ious >= threshold).any():
                return *size, len(held)
    return 60, 40, 2


def test_iou_crop_matches_rejection_sampling():
    batch, random = drawn("@augment.iou_crop()"), np.random.RandomState(0)
    expected = np.array([crop_by_rejection(random) for _ in range(2000)])
    found = batch["size"][:, 1], batch["size"][:, 0], batch["boxes_valid"].sum(1)
    for ours, theirs in zip(found, expected.T, strict=True):
        assert stats.ks_2samp(ours, theirs, method="asymp").pvalue > SURPRISE


@pytest.mark.parametrize("contrast_last", [False, True])
def test_photometric_jitter_matches_pillow(pin, contrast_last):
    pin(contrast_last=contrast_last, changes_hue=False, order=[2, 0, 1])
    changes = [(ImageEnhance.Brightness, 1.1), (ImageEnhance.Color, 0.6)]
    changes.insert(2 if contrast_last else 1, (ImageEnhance.Contrast, 1.4))
    expected = Image.fromarray(IMAGE)
    for enhance, factor in changes:
        expected = enhance(expected).enhance(factor)
    found = augmented("photometric_jitter", brightness=1.1, saturation=0.6, contrast=1.4, probability=1)
    assert_close(found, np.asarray(expected)[..., [1, 2, 0]], atol=1)
