"""Each object is painted in a colour that its label tells, so the pixels say where its box and mask must be."""

import functools

import numpy as np
import pytest
import scipy.ndimage
from PIL import Image
from step_support import op_by_op

import ginfeed

COUNT, SIZE = 8, (48, 64)


def paint(label):
    return np.array([40 + 20 * (label // 2), 100 + 120 * (label % 2), 250], np.uint8)


@functools.cache
def scenes():
    """Example i has the objects 2i, a triangle, and 2i + 1, a rectangle."""
    random, ids = np.random.RandomState(0), np.full([COUNT, *SIZE], 2 * COUNT)
    boxes = np.zeros([COUNT, 2, 4])
    for label in range(2 * COUNT):
        x, y = 32 * (label % 2) + random.randint(1, 10), random.randint(1, 25)
        ids[label // 2, y : y + 20, x : x + 20][np.tri(20, dtype=bool) | bool(label % 2)] = label
        boxes[label // 2, label % 2] = x, y, x + 20, y + 20
    labels = np.arange(2 * COUNT).reshape(-1, 2)
    palette = np.array([*map(paint, range(2 * COUNT)), [0, 0, 0]], np.uint8)
    points = np.concatenate([boxes[..., :2] + [4, 16], np.full([COUNT, 2, 1], 2)], -1)[:, :, None]
    fields = {"image": palette[ids], "mask": ids, "depth": ids + 0.5, "label": np.arange(COUNT), "keypoints": points}
    return fields | {"boxes": boxes, "boxes_label": labels, "boxes_mask": ids[:, None] == labels[..., None, None]}


def pipeline(mix, *lines, without=(), batch_size=4):
    fields = {name: values for name, values in scenes().items() if name not in without}
    dense = ["FIELD_KINDS = {'depth': 'dense'}", "MISSING_VALUES = {'depth': 255.5}"] if "depth" in fields else []
    bindings = [f"MIX = [{mix}]", "MAX_BOXES = 8", "NUM_CLASSES = 17", "KEYPOINT_PAIRS = []", *dense, *lines]
    return ginfeed.load(data=ginfeed.from_arrays(train=fields), batch_size=batch_size, bindings=bindings)


def assert_painted(batch, slack=1.0):
    np.testing.assert_array_equal(batch["depth"], batch["mask"] + 0.5)
    for row, valid in enumerate(batch["boxes_valid"]):
        assert valid[: valid.sum()].all()
        assert not batch["boxes_mask"][row, ~valid].any()
        for box in np.flatnonzero(valid):
            label, mask = batch["boxes_label"][row, box], batch["boxes_mask"][row, box].astype(bool)
            np.testing.assert_array_equal(mask, batch["mask"][row, ..., 0] == label)
            core = scipy.ndimage.binary_erosion(mask, np.ones([5, 5]))
            assert np.abs(batch["image"][row][core] - paint(label)).max(initial=0) <= 1
            (x0, y0, x1, y1), (ys, xs) = batch["boxes"][row, box], np.nonzero(mask)
            assert ((xs >= x0 - slack) & (xs + 1 <= x1 + slack) & (ys >= y0 - slack) & (ys + 1 <= y1 + slack)).all()
            x, y, flag = batch["keypoints"][row, box, 0]
            assert flag < 2 or np.hypot(xs + 0.5 - x, ys + 0.5 - y).min() <= 1.5


def test_mosaic_matches_a_canvas_that_pillow_warps(pin):
    pin(centre=[[50, 30]] * 4, scale=[0.8] * 4, translate=[[0.0625, 0]] * 4)
    batch = op_by_op(pipeline("@mix.mosaic()", "mix.mosaic.min_visible = 0", without=["boxes_mask"]), [0, 1, 2, 3])
    corners = [(50 - 64, 30 - 48), (50, 30 - 48), (50 - 64, 30), (50, 30)]
    for row in range(4):
        canvas, expected = Image.new("RGB", (128, 96), (114,) * 3), []
        for quarter, corner in enumerate(corners):
            canvas.paste(Image.fromarray(scenes()["image"][(row + quarter) % 4]), corner)
            expected += [*np.clip(scenes()["boxes"][(row + quarter) % 4] + corner * 2, 0, (128, 96) * 2)]
        inverse = (1.25, 0, 64 - 36 * 1.25, 0, 1.25, 48 - 24 * 1.25)  # the canvas's centre lands at (36, 24)
        warped = canvas.transform((64, 48), Image.AFFINE, inverse, Image.BILINEAR, fillcolor=(114,) * 3)
        np.testing.assert_allclose(batch["image"][row], warped, atol=1)
        boxes = np.clip((np.array(expected) - (64, 48) * 2) * 0.8 + (36, 24) * 2, 0, (64, 48) * 2)
        boxes = boxes[(boxes[:, 2:] - boxes[:, :2] >= 2).all(1)]
        np.testing.assert_allclose(batch["boxes"][row, batch["boxes_valid"][row]], boxes, atol=1e-3)
        areas = np.outer([9.6, 38.4], [24.8, 39.2]).ravel()  # of the quarters in view
        np.testing.assert_allclose(batch["label"][row, (row + np.arange(4)) % 4], areas / areas.sum(), atol=1e-4)


@pytest.mark.parametrize("without", [(), ("boxes", "boxes_label", "boxes_mask", "keypoints")])
def test_a_mosaic_leaves_out_the_padding_of_its_images(pin, without):
    pin(centre=[[80, 80]] * 4, scale=[1.0] * 4, translate=[[0.0, 0.0]] * 4)
    lines = "Pipeline.train = [@augment.crop_or_pad()]", "augment.crop_or_pad.size = 80"
    batch = op_by_op(pipeline("@mix.mosaic()", *lines, without=without), [0, 1, 2, 3])
    np.testing.assert_array_equal(batch["image"][0, :40, :40], scenes()["image"][0, -40:, -40:])
    np.testing.assert_array_equal(batch["image"][0, 40:, 40:], scenes()["image"][3, :40, :40])


def test_without_a_mosaic_a_row_is_warped_alone():
    lines = (f"mix.mosaic.{name} = 0" for name in ("probability", "scale", "translate"))
    batch = op_by_op(pipeline("@mix.mosaic()", *lines), [0, 1, 2, 3])
    np.testing.assert_array_equal(batch["image"], scenes()["image"][:4])
    np.testing.assert_allclose(batch["boxes"][:, :2], scenes()["boxes"][:4], atol=1e-4)


def test_copy_paste_matches_numpy(pin):
    pin(objects=[[True] + [False] * 7, [True] * 8])
    batch, given = op_by_op(pipeline("@mix.copy_paste()"), [0, 1]), scenes()
    for row, chosen in enumerate([[0], [0, 1]]):
        pasted = given["boxes_mask"][1 - row, chosen]
        covered = pasted.any(0)
        np.testing.assert_array_equal(
            batch["image"][row], np.where(covered[..., None], given["image"][1 - row], given["image"][row])
        )
        masks = [mask for mask in (*(given["boxes_mask"][row] & ~covered), *pasted) if mask.any()]
        np.testing.assert_array_equal(batch["boxes_mask"][row, batch["boxes_valid"][row]], masks)
        tight = [[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1] for ys, xs in map(np.nonzero, masks)]
        assert batch["boxes"][row, : len(masks)].tolist() == tight
    assert_painted(batch)


def test_mixup_keeps_the_boxes_and_masks_of_both_images():
    batch = op_by_op(pipeline("@mix.mixup()", without=("mask", "depth")), [0, 1])
    assert batch["boxes_label"][:, :5].tolist() == [[0, 1, 2, 3, 0], [2, 3, 0, 1, 0]]
    assert batch["boxes_valid"].sum(1).tolist() == [4, 4]
    for name in ("boxes", "boxes_mask", "keypoints"):
        np.testing.assert_array_equal(batch[name][1, :4], np.concatenate(scenes()[name][[1, 0]]))


@pytest.mark.slow
def test_mixers_and_later_steps_keep_fields_aligned():
    steps = "@mix.copy_paste(), @mix.mosaic(), @augment.flip(), @augment.quarter_turn(), @augment.crop_or_pad()"
    lines = (
        "mix.mosaic.degrees = 20",
        "mix.mosaic.shear = 5",
        "MAX_BOXES = 40",
        "mix.copy_paste.probability = 0",
        "crop_or_pad.size = 64",
    )
    pipe = pipeline(steps, *lines, batch_size=6)
    batch = pipe.batch_at("train", 3)
    assert batch["boxes_valid"].sum() > 12
    assert batch["boxes_mask"][batch["boxes_valid"]].any((1, 2)).all()
    assert_painted(batch, slack=0)
    stages = pipe.explain("train", 3, 1).stages
    assert [stage.name for stage in stages][-4:-2] == ["mix.mosaic", "augment.flip"]
    np.testing.assert_array_equal(
        stages[-1].views[0]["boxes_label"][stages[-1].views[0]["boxes_valid"]],
        batch["boxes_label"][1, batch["boxes_valid"][1]],
    )


@pytest.mark.slow
def test_too_many_mixed_boxes_that_no_sample_showed_name_the_binding_to_raise(monkeypatch):
    monkeypatch.setattr("ginfeed.compiler.box_checks._SAMPLED", 0)
    pipe = pipeline("@mix.mixup()", "MAX_BOXES = 3", without=("mask", "depth", "boxes_mask"))
    with pytest.raises(ginfeed.DataError, match="mixing gives 4 boxes, and MAX_BOXES is 3"):
        pipe.batch_at("train", 0)


@pytest.mark.parametrize(
    ("mix", "without", "message"),
    [
        ("@mix.copy_paste()", ["boxes_mask"], "needs instance masks"),
        ("@mix.mixup()", ["mask"], "cannot mix the field 'depth'"),
        ("@mix.mosaic()", ["boxes", "boxes_label", "boxes_mask"], "cannot mix the field 'keypoints' without"),
        ("@augment.flip(), @mix.mosaic()", [], "before the first mixer"),
    ],
)
def test_what_cannot_be_mixed_is_refused(mix, without, message):
    with pytest.raises(ginfeed.ConfigError, match=message):
        op_by_op(pipeline(mix, without=without), [0, 1, 2, 3])


def mosaic_boxes(pin, box, shift, *lines, with_masks=False):
    """The boxes that are left of one box in an image of 400 by 400, when that is shifted right by so many pixels."""
    masks = np.zeros([4, 1, 400, 400], bool)
    masks[..., box[1] : box[3], box[0] : box[2]] = True
    fields = {"image": np.zeros([4, 400, 400, 3], np.uint8), "boxes": [[box]] * 4}
    data = ginfeed.from_arrays(train=fields | {"boxes_mask": masks} if with_masks else fields)
    pin(scale=1, translate=[shift / 400, 0])
    lines = ["MIX = [@mix.mosaic()]", "mosaic.probability = 0", "MAX_BOXES = 4", *lines]
    batch = ginfeed.load(data=data, batch_size=4, bindings=lines).batch_at("train", 0)
    return batch["boxes"][0][batch["boxes_valid"][0]].round().tolist()


def test_the_mosaic_drops_a_box_of_aspect_100_as_ultralytics_does(pin):
    assert mosaic_boxes(pin, [10, 20, 13, 380], 0) == []
    assert mosaic_boxes(pin, [10, 20, 13, 380], 0, "mosaic.max_aspect = None") == [[10, 20, 13, 380]]


def test_the_mosaic_keeps_a_twentieth_of_an_object_only_if_it_has_a_mask(pin):
    assert mosaic_boxes(pin, [200, 20, 400, 120], 190) == []
    assert mosaic_boxes(pin, [200, 20, 400, 120], 190, with_masks=True) == [[390, 20, 400, 120]]
