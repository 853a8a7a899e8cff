"""Walks the presets and the overlays."""

import functools
import runpy

import numpy as np
import pytest
from file_support import photo
from step_support import assert_close, op_by_op

import ginfeed
from ginfeed.api import engine_of
from ginfeed.compiler import xla
from ginfeed.config.gin_search import presets
from support import ROOT

# Those of other forms than one image of IMAGE_SIZE have tests of their own: of clips, buckets, patches and captions.
OTHER_FORMS = ("video.gin", "buckets.gin", "naflex.gin", "captions.gin", "clip.gin", "rt_detr.gin")
PRESETS = [name for name in presets() if "/" not in name and name not in OTHER_FORMS]
OVERLAYS = [name for name in presets() if name.startswith(("augment/", "mix/"))]  # data/ is in test_data_sets.py
# Each overlay is also traced with one of these. They have every kind of field, views, and images that end up flat.
TRACED = ["cifar10_standardized.gin", "deeplab_video.gin", "detection.gin", "simclr.gin"]

# test_released.py compiles these, and compares their training batches with recorded ones.
STREAMS = runpy.run_path(str(ROOT / "tests/fixtures/0.1.0/record.py"))["STREAMS"]
RECORDED = {files for files, _, split, *_ in STREAMS.values() if split == "train"}

SEED = 2  # with which no overlay draws an op that changes nothing
GREY = 51 / 255
NORMALIZED = (GREY - np.array([0.485, 0.456, 0.406])) / [0.229, 0.224, 0.225]
# What evaluation makes of that grey, by the start of the preset's name. The last that fits holds.
EVALUATED = {
    "": NORMALIZED,
    "cifar": (GREY - np.array([0.4914, 0.4822, 0.4465])) / [0.2470, 0.2435, 0.2616],
    "cifar10_standardized": 0.0,
    "deeplab": 51.0,
    "fixmatch": 2 * GREY - 1,
    **dict.fromkeys(
        ["imagenet_inception", "imagenet_resnet", "imagenet_yolo", "places365", "simclr", "ssd", "yolo"], GREY
    ),
}


def load(*files, bindings=(), data=None):
    sizes = (["source.shapes.size = 32"] if data is None else []) + (
        ["IMAGE_SIZE = 24"] if not files[0].startswith(("cifar", "fixmatch")) else []
    )
    sizes += ["EVAL_SIZE = 24", "resize_to_fit.shorter_side = 24"] if files[0] == "segmentation.gin" else []
    return ginfeed.load(*files, data=data or "shapes:", batch_size=2, bindings=[*sizes, *bindings])


def distinct_presets():
    """Those that differ only in their data are one stream here."""
    return list({load(preset).fingerprint: preset for preset in reversed(PRESETS)}.values())


DISTINCT = distinct_presets()
# test_recipes.py streams these, and swaps their overlays.
RECIPES = [f"{name}.gin" for name in "deit deit3 dino fixmatch pretrained resnet_a1 torchvision_v2".split()]


def one_example(preset, image):
    """With the fields that the preset asks for. It is read much sooner than one of `shapes:` is drawn."""
    images, masks = np.asarray(image)[None], np.ones([1, 24, 24], np.uint8)
    fields = {"image": images, "prev_image": images, "mask": masks, "label": [1], "shuffled_label": [0]}
    fields |= {"boxes": [[[2, 4, 20, 18]]], "boxes_label": [[1]], "boxes_mask": masks[None]}
    asked = engine_of(load(preset)).config.fields
    fields = {name: rows for name, rows in fields.items() if name.replace("boxes_label", "boxes") in asked}
    return ginfeed.from_arrays(train=fields, test=fields)


@functools.cache
def one_photo(preset):
    return one_example(preset, photo(24, 24))


@pytest.mark.parametrize("preset", PRESETS)
def test_each_preset_evaluates_a_flat_image_to_its_worked_value(preset):
    data = one_example(preset, np.full([24, 24, 3], 51, np.uint8))
    expected = [value for start, value in EVALUATED.items() if preset.startswith(start)][-1]
    found = op_by_op(load(preset, data=data), [0], "test")["image"].reshape(24, 24, 3)
    assert_close(found, np.broadcast_to(expected, [24, 24, 3]), atol=1e-4)


@pytest.mark.parametrize("preset", [*PRESETS, *OTHER_FORMS])
def test_each_preset_saves_its_config(preset):
    pipe = ginfeed.load(preset, data="shapes:", batch_size=2)
    for saved in (pipe.config_str(), pipe.to_config_dict()):
        assert ginfeed.load(bindings=saved).fingerprint == pipe.fingerprint


@pytest.mark.slow
@pytest.mark.parametrize("preset", DISTINCT)
def test_each_preset_plans_its_evaluation(preset):
    assert load(preset).info("test").steps_per_epoch == 250


@pytest.mark.slow
@pytest.mark.parametrize("preset", [preset for preset in DISTINCT if preset not in {*RECORDED, *RECIPES}])
def test_each_preset_gives_the_batch_that_its_steps_give_op_by_op(preset):
    pipe = load(preset, bindings=["CACHE = False"])
    batch = pipe.batch_at("train", 0)
    assert batch["valid"].all()
    for field, expected in op_by_op(pipe, batch["index"]).items():
        np.testing.assert_allclose(batch[field].astype(float), expected, rtol=1e-4, atol=2e-3, err_msg=field)


def refusal(preset, overlay):
    """The reason that a pair must be refused with, if it must."""
    name, fields = overlay.removesuffix(".gin").partition("/")[2], engine_of(load(preset)).config.fields
    has_masks, has_boxes = "mask" in fields, "boxes" in fields
    if name == "deeplab_autoaugment" and "BEFORE_CROP" not in load(preset).config_str():
        return "nothing reads BEFORE_CROP"
    if name in ("augmix", "stacked_randaugment") and preset == "simclr.gin":
        return "there are views already"
    if name == "augmix" and (has_masks or has_boxes):
        return "moves in different ways"
    if name == "adaptive_mixup" and (has_masks or has_boxes):
        return "needs one label"
    if name == "mosaic" and preset == "yolo.gin":
        return "is used twice"
    if name == "copy_paste" and "boxes_mask" not in fields:
        return "needs instance masks"
    if ("cutmix" in name or name == "mosaic") and preset == "cifar10_standardized.gin":
        return "no height and width"
    is_blended = (has_masks and "mixup" in name) or (has_boxes and "cutmix" in name)
    return "cannot mix the field" if is_blended else None


@functools.cache
def without_overlay(preset):
    pipe = load(preset, data=one_photo(preset))
    return pipe.fingerprint, op_by_op(pipe, [0], seed=SEED)


@pytest.mark.slow
@pytest.mark.parametrize("overlay", OVERLAYS)
@pytest.mark.parametrize("preset", [preset for preset in DISTINCT if preset not in RECIPES])
def test_each_overlay_runs_with_each_preset_or_is_refused_with_the_reason(preset, overlay, monkeypatch, pin):
    monkeypatch.setattr(xla, "probed", list)  # only tracing can refuse, and probing takes longer

    def traced():
        # SimCLR's own colours come after AUGMENT, and take longer to trace than any overlay.
        lines = ["COLOR = []", "BLUR = []"] if preset == "simclr.gin" else []
        return load(preset, overlay, bindings=lines, data=one_photo(preset)).info("train")

    if reason := refusal(preset, overlay):
        with pytest.raises(ginfeed.ConfigError, match=reason):
            traced()
        return
    if preset == TRACED[OVERLAYS.index(overlay) % len(TRACED)]:
        assert traced().element_spec["image"].shape.is_fully_defined()
    pipe, (fingerprint, plain) = load(preset, overlay, data=one_photo(preset)), without_overlay(preset)
    assert pipe.fingerprint != fingerprint
    if overlay == "mix/mosaic.gin":
        rows = op_by_op(pipe, [0], seed=SEED)
        assert rows["image"].shape == plain["image"].shape and np.mean(rows["image"] != plain["image"]) > 0.5
    elif overlay.startswith("mix/"):  # a row that is mixed with itself keeps its pixels and its class
        rows = op_by_op(pipe, [0, 0], seed=SEED)
        assert_close(rows["image"][:1], plain["image"], atol=1e-4)
        assert "label" not in rows or (rows["label"].argmax(-1) == plain["label"]).all()
    else:  # the last view, if the overlay makes views, has the preset's shape and label, but other pixels
        pin(erase=True)
        rows = op_by_op(pipe, [0], seed=SEED)
        image = rows["image"][:, -1] if rows["image"].ndim > plain["image"].ndim else rows["image"]
        assert image.shape == plain["image"].shape and np.isfinite(image).all()
        assert np.mean(np.abs(image - plain["image"]) > 0.02) > 0.01
        assert np.array_equal(rows.get("label"), plain.get("label"))
