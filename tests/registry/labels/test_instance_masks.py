import numpy as np
from step_support import eagerly

from support import noise


def test_crop_masks_matches_numpy_after_mixers():
    images, boxes = noise(2, 12, 16), [[[0, 0, 4, 4], [2, 1, 9, 8], [8, 4, 16, 12]]] * 2
    whole = np.moveaxis(images, 3, 1) > 127
    lines = "Pipeline.labels = [@label.crop_masks()]", "label.crop_masks.size = 16", "MIX = [@mix.mixup()]"
    masks = eagerly("", *lines, image=images, boxes=boxes, boxes_mask=whole)["boxes_mask"]
    assert masks.shape == (2, 100, 16, 16)
    np.testing.assert_array_equal(masks[0, 0], whole[0, 0, :4, :4].repeat(4, 0).repeat(4, 1))
    np.testing.assert_array_equal(masks[0, 5], whole[1, 2, 4:, 8:].repeat(2, 0).repeat(2, 1))
    assert not masks[:, 6:].any()
