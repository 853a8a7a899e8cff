"""No field is out of step with its image, and none that was asked for is missing."""

import numpy as np
import pytest
import tensorflow as tf
from annotation_support import at_once, planner_of
from file_support import encoded, write

import ginfeed
from support import noise

IMAGES = noise(2, 12, 16)
DEPTH = IMAGES[..., 0] * np.float32(0.37)
MASKS = np.moveaxis(IMAGES, 3, 1) > 127
BOXES = {"boxes": [[[0, 0, 4, 4], [2, 1, 9, 8], [8, 4, 16, 12]]] * 2, "boxes_label": [[1, 2, 3]] * 2}
FLIP = "Pipeline.train = [@augment.flip()]", "augment.flip.probability = 1"


def pipeline(*lines, image=IMAGES, **fields):
    return ginfeed.load(data=ginfeed.from_arrays(train={"image": image, **fields}), batch_size=2, bindings=lines)


def advice_of(pipe):
    with pytest.raises(ginfeed.ConfigError, match="FIELD_KINDS = ") as raised:
        planner_of(pipe).plan()
    return "FIELD_KINDS = " + str(raised.value).rpartition("FIELD_KINDS = ")[2]


@pytest.mark.parametrize("image", [IMAGES, [encoded(each) for each in IMAGES]], ids=["arrays", "files"])
@pytest.mark.parametrize(("name", "values"), [("depth", DEPTH), ("label", IMAGES[..., 0].astype(int))])
def test_a_field_of_the_images_size_needs_a_kind_and_the_advice_works(image, name, values):
    line = advice_of(pipeline(*FLIP, image=image, **{name: values}))
    row = at_once(pipeline(*FLIP, line, image=image, **{name: values}))
    np.testing.assert_array_equal(row[name][..., 0], values[0, :, ::-1])


@pytest.mark.parametrize("mixer", ["mixup", "cutmix", "mosaic"])
def test_mixers_refuse_it_too(mixer):
    assert "'dense'" in advice_of(pipeline(f"MIX = [@mix.{mixer}()]", depth=DEPTH))


def test_other_never_moves_and_needs_no_kind_if_nothing_does():
    np.testing.assert_array_equal(at_once(pipeline(*FLIP, "FIELD_KINDS = {'d': 'other'}", d=DEPTH))["d"], DEPTH[0])
    np.testing.assert_array_equal(at_once(pipeline(d=DEPTH))["d"], DEPTH[0])


def test_dense_fields_are_spared_colour_steps():
    lines = "Pipeline.train = [@augment.invert(), @augment.normalize()]", "FIELD_KINDS = {'target': 'dense'}"
    np.testing.assert_array_equal(at_once(pipeline(*lines, target=IMAGES))["target"], IMAGES[0])


def test_nan_as_the_missing_value_pads_and_does_not_spread():
    lines = "FIELD_KINDS = {'d': 'dense'}", "MISSING_VALUES = {'d': 'nan'}", "augment.resize.size = (24, 32)"
    lines += "Pipeline.train = [@augment.resize(), @augment.crop_or_pad()]", "augment.crop_or_pad.size = (26, 32)"
    depth = np.where(DEPTH < 20, np.nan, DEPTH)
    expected = np.pad(depth[0].repeat(2, 0).repeat(2, 1), [(0, 2), (0, 0)], constant_values=np.nan)
    row = at_once(pipeline(*lines, "augment.crop_or_pad.pad_at = 'top_left'", d=depth))
    np.testing.assert_array_equal(row["d"][..., 0], expected)


def test_kinds_and_missing_values_count_in_the_fingerprint():
    dense = "FIELD_KINDS = {'d': 'dense'}"
    configs = [], [dense], [dense, "MISSING_VALUES = {'d': 0}"], ["EXTRA_FIELDS = ['image_corners']"]
    assert len({pipeline(*lines, d=DEPTH).fingerprint for lines in configs}) == 4
    with pytest.raises(ginfeed.ConfigError, match=dense):
        pipeline("MISSING_VALUES = {'d': 0}", d=DEPTH)


@pytest.mark.parametrize("boxes", [BOXES, {}], ids=["with boxes", "alone"])
def test_instance_masks_flip(boxes):
    row = at_once(pipeline(*FLIP, "MAX_BOXES = 40", boxes_mask=MASKS, **boxes))
    np.testing.assert_array_equal(row["boxes_mask"][:3], MASKS[0, ..., ::-1])
    assert not row["boxes_mask"][3:].any()


def test_masks_of_another_size_are_not_flipped_in_silence():
    small = MASKS[..., :4, :4]
    line = advice_of(pipeline(*FLIP, boxes_mask=small, **BOXES))
    np.testing.assert_array_equal(at_once(pipeline(*FLIP, line, boxes_mask=small, **BOXES))["boxes_mask"][:3], small[0])


def test_nor_are_they_padded_after_a_resize_to_a_drawn_size():
    lines = "Pipeline.train = [@augment.random_scale(), @augment.crop_or_pad()]", "augment.crop_or_pad.size = 40"
    assert "'per_box'" in advice_of(pipeline(*lines, boxes_mask=MASKS[..., :4, :4], **BOXES))


def test_soft_masks_are_not_rounded_in_silence():
    with pytest.raises(ginfeed.DataError, match="several values"):
        at_once(pipeline(boxes_mask=np.moveaxis(IMAGES, 3, 1), **BOXES))


def test_only_the_masks_of_valid_boxes_are_kept():
    row = at_once(pipeline("MAX_BOXES = 2", boxes_mask=MASKS, boxes_valid=[[True, False, True]] * 2, **BOXES))
    np.testing.assert_array_equal(row["boxes_mask"], MASKS[0, [0, 2]])


@ginfeed.augmenter("test.reverse_boxes")
def reverse_boxes(example, ctx):
    rows = {name: tf.reverse(example[name], [0]) for name in ctx.fields(example, "boxes", "per_box")}
    return ctx.warp(example | rows, ginfeed.Flip(vertical=True))


def test_a_plugin_sees_instance_masks_as_rows():
    lines = "Pipeline.train = [@augment.test.reverse_boxes(), @augment.flip()]", FLIP[1], "MAX_BOXES = 4"
    batch = pipeline(*lines, "Pipeline.order = @order.sequential()", boxes_mask=MASKS, **BOXES).batch_at("train", 0)
    assert batch["boxes_label"][0].tolist() == [3, 2, 1, 0]
    np.testing.assert_array_equal(batch["boxes_mask"][:, :3], MASKS[:, ::-1, ::-1, ::-1])


def test_training_needs_every_field_that_was_asked_for():
    with pytest.raises(ginfeed.DataError, match=r"no field 'mask'.*ask for 'boxes_mask'"):
        at_once(pipeline("Pipeline.fields = ['image', 'boxes', 'mask']", **BOXES))


def test_detection_on_a_folder_with_no_boxes_is_refused_and_the_advice_works(tmp_path):
    write(tmp_path, {f"{split}/cat/0.png": encoded(IMAGES[0]) for split in ("train", "val")})
    with pytest.raises(ginfeed.DataError, match="has no boxes") as raised:
        ginfeed.load("detection.gin", data=str(tmp_path)).info("val")
    line = str(raised.value).rpartition("bind ")[2]
    assert ginfeed.load("detection.gin", data=str(tmp_path), bindings=line).info("val").num_examples == 1


def test_a_test_set_without_annotations_is_named_in_a_warning(caplog):
    data = ginfeed.from_arrays(train={"image": IMAGES, **BOXES}, test={"image": IMAGES})
    assert "boxes" not in ginfeed.load("detection.gin", data=data).info("test").element_spec
    assert "It has no boxes or boxes_label" in caplog.text
