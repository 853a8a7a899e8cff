"""Steps that become a table of edits give what they give on pixels, op by op, in TensorFlow's kernels."""

import re

import numpy as np
import pytest
from kernel_support import native_ops, on_path
from step_support import op_by_op

import ginfeed
from ginfeed.api import engine_of
from support import noise

COUNT = 24
IMAGES = noise(COUNT, 20, 28) // 2 + np.uint8([30, 60, 90])
MASKS = np.tile(np.arange(20 * 28).reshape(20, 28, 1) // 70, [COUNT, 1, 1, 1]).astype(np.int32)
BOXES = np.tile(np.float32([[4, 3, 20, 15], [10, 8, 27, 19]]), [COUNT, 1, 1])
RANDAUGMENT = "@augment.randaugment()"
AUGMIX = "@augment.augmix()", f"augment.augmix.op = {RANDAUGMENT}"


@pytest.fixture(autouse=True)
def native_path(monkeypatch):
    native_ops()
    monkeypatch.setenv("GINFEED_KERNELS", "native")


def loaded(steps, *bindings, **fields):
    fields = {"image": IMAGES, **fields}
    lines = [f"Pipeline.train = [{steps}]", "Pipeline.order = @order.sequential()", f"Pipeline.fields = {list(fields)}"]
    return ginfeed.load(data=ginfeed.from_arrays(train=fields), batch_size=COUNT, bindings=[*lines, *bindings])


def by_table_and_by_twins(pipe):
    samplers = [node.sampler for node in engine_of(pipe).loader("train").plan.nodes if node.sampler]
    assert any(sampler.has_edits for sampler in samplers)
    return pipe.batch_at("train", 0), on_path("tensorflow", op_by_op, pipe, list(range(COUNT)))


@pytest.mark.parametrize(
    "config",
    [
        [RANDAUGMENT],
        AUGMIX,
        [*AUGMIX, "augment.augmix.depth = 2", "augment.augmix.count = 2"],
        ["@augment.color_jitter(), @augment.gaussian_blur(), @augment.cutout()"],
        ["@augment.random_erasing()", "augment.random_erasing.max_count = 2", "augment.random_erasing.probability = 1"],
    ],
    ids=lambda config: " ".join(config)[:60],
)
def test_images_equal_those_of_the_twins(config):
    found, expected = by_table_and_by_twins(loaded(*config))
    assert np.abs(found["image"] - (IMAGES[:, None] if found["image"].ndim == 5 else IMAGES)).mean() > 1
    # A warp that samples halfway between two pixels may take either.
    assert np.mean(np.abs(found["image"] - expected["image"]) > 1) < 0.001


def test_masks_and_boxes_follow_the_warps_in_a_table():
    found, expected = by_table_and_by_twins(loaded(RANDAUGMENT, "MAX_BOXES = 2", mask=MASKS, boxes=BOXES))
    assert np.mean(found["mask"] != MASKS) > 0.05
    np.testing.assert_array_equal(found["mask"], expected["mask"])
    np.testing.assert_allclose(found["boxes"], expected["boxes"], atol=1e-3)


def test_augmix_refuses_to_move_a_mask_and_its_advice_works():
    with pytest.raises(ginfeed.ConfigError, match="no 'mask' fits") as refusal:
        loaded(*AUGMIX, mask=MASKS).batch_at("train", 0)
    advice = re.search(r"augment.randaugment.exclude = \[.*?\]", str(refusal.value))[0]
    masks = loaded(*AUGMIX, advice, mask=MASKS).batch_at("train", 0)["mask"]
    np.testing.assert_array_equal(masks, np.stack([MASKS] * 2, 1))
