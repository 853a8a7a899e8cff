"""An image is painted from its own annotations. Whatever moves it, the paint must still agree with them."""

import numpy as np
import pytest
import scipy.ndimage
from annotation_support import at_once
from file_support import encoded
from hypothesis import given
from hypothesis import strategies as st

import ginfeed
from support import noise, through

IDS = np.array([0, 2**24 + 1, 2**24 + 3, 77], np.int32)  # of the ground and three objects
PAINT = np.array([[0, 0, 0], [250, 0, 0], [0, 250, 0], [0, 0, 250]], np.uint8)
DEPTHS = np.array([-1, 0.125, 1000.5, 65535], np.float32)  # the ground's is missing
WARPS = ["rotate", "shear_x", "shear_y", "translate_x", "translate_y"]
# Each step with its bindings, and whether it keeps boxes tight.
STEPS = {
    "flip": ([], True),
    "quarter_turn": ([], True),
    "pad_crop": (["padding = 9"], True),
    "random_scale": (["min_scale = 0.8", "max_scale = 1.4", "step = 0"], True),
    "resize": (["size = (70, 59)"], True),
    "resize_to_cover": (["size = 61"], True),
    "resize_to_range": (["crop_size = 99", "min_size = 60", "factor = 8"], True),
    "crop_or_pad": (["size = (57, 75)", "fill = 127.5"], True),
    "area_crop": (["min_area = 0.6"], True),
    "center_crop": ([], True),
    "translate_x": (["pixels = (-20, 20)"], True),
    "rotate": ([], False),
    "shear_y": ([], False),
    "affine": (["degrees = (-40, 40)", "scale = (0.8, 1.2)", "shear_x = (-9, 9)", "method = 'bilinear'"], False),
    "perspective": (["probability = 1", "distortion = 0.3"], False),
    "randaugment": ([f"ops = {WARPS}", "magnitude = 3"], False),
    "maybe": (["steps = [@{scope}/a/augment.flip(), @{scope}/a/augment.translate_y()]"], True),
    "one_of": (["steps = [@{scope}/a/augment.flip(), @{scope}/a/augment.shear_x()]"], False),
}


def scene(seed):
    """Three rectangles that do not touch. Each has a keypoint left of its middle, and one right of it."""
    random, owners, boxes = np.random.RandomState(seed), np.zeros([64, 72], int), []
    for number, corner in enumerate([(0, 0), (36, 0), (18, 32)], 1):
        x0, y0 = corner + random.randint(0, 6, 2)
        x1, y1 = (x0, y0) + random.randint(20, 26, 2)
        owners[y0:y1, x0:x1] = number
        boxes.append([x0, y0, x1, y1])
    points = [[[(x0 + x1) / 2 + side, (y0 + y1) / 2, 2] for side in (-3, 3)] for x0, y0, x1, y1 in boxes]
    fields = {"image": encoded(PAINT[owners]), "mask": IDS[owners].astype("<i4").tobytes(), "keypoints": points}
    fields |= {"depth": DEPTHS[owners], "target": PAINT[owners], "heat": PAINT[owners][..., 0] * np.float32(1000)}
    masks = owners == np.arange(1, 4)[:, None, None]
    return fields | {"boxes": np.array(boxes, float), "boxes_label": [1, 2, 3], "boxes_mask": masks}


def chained(names, seed, count=1):
    names = [*names, "crop_or_pad"]
    lines = [f"Pipeline.train = [{', '.join(f'@s{n}/augment.{name}()' for n, name in enumerate(names))}]"]
    lines += [
        f"s{n}/augment.{name}.{line.format(scope=f's{n}')}" for n, name in enumerate(names) for line in STEPS[name][0]
    ]
    lines += ["Pipeline.decode = [@decode.image(), @decode.mask()]", "KEYPOINT_PAIRS = [(0, 1)]", "MAX_BOXES = 4"]
    lines += [f"FIELD_KINDS = {dict.fromkeys(['depth', 'target', 'heat'], 'dense')}", "MISSING_VALUES = {'depth': -1}"]
    lines += ["EXTRA_FIELDS = ['image_corners']"]
    data = ginfeed.from_arrays(train={name: [value] for name, value in scene(seed).items()})
    return ginfeed.load(data=data, batch_size=count, seed=seed, bindings=lines)


def assert_aligned(row, names):
    mask, valid = row["mask"][..., 0], row["boxes_valid"]
    assert set(mask.flat) <= {*IDS, 255}
    assert not any(row[name][~valid].any() for name in ("boxes", "boxes_label", "keypoints", "boxes_mask"))
    np.testing.assert_array_equal(row["depth"][..., 0], np.select([mask == each for each in IDS], DEPTHS, -1))
    # A resized target stays float32. RandAugment makes the image uint8, and a bilinear warp of uint8 drops the
    # fraction, as Pillow's does. So each of these can leave the image one level lower, and no other step can.
    later = names[names.index("randaugment") :] if "randaugment" in names else []
    truncations = bool(later) + sum(name in ("affine", "perspective") for name in later)
    shortfall = row["target"].astype(float) - row["image"]
    assert -0.01 - 0.5 * bool(later) <= shortfall.min() and shortfall.max() <= truncations + 0.01
    assert not row["heat"][scipy.ndimage.binary_erosion(mask == 255, np.ones([5, 5]))].any()
    labels = row["boxes_label"][: valid.sum()].tolist()
    assert labels == sorted(set(labels) - {0})
    for number, paint in enumerate(PAINT):
        shown = mask == IDS[number]
        core = scipy.ndimage.binary_erosion(shown, np.ones([5, 5]))  # interpolation blurs the rim
        assert np.abs(row["image"][core] - paint.astype(float)).max(initial=0) < 40
        assert np.abs(row["heat"][core] - paint[0] * 1000.0).max(initial=0) < 40_000
        if not number or not core.any():
            continue
        np.testing.assert_array_equal(row["boxes_mask"][labels.index(number)], shown)
        box, points = (row[name][labels.index(number)] for name in ("boxes", "keypoints"))
        rows, columns = np.nonzero(shown)
        slack = np.array(
            [columns.min() - box[0], rows.min() - box[1], box[2] - columns.max() - 1, box[3] - rows.max() - 1]
        )
        rounding = 0.5 * len(names) + 0.5  # each step may round a mask's edge by half a pixel
        assert slack.min() >= -rounding
        assert slack.max() <= rounding or not all(STEPS[name][1] for name in names)
        seen = points[points[:, 2] > 0]
        for x, y, _ in seen:
            assert np.hypot(columns + 0.5 - x, rows + 0.5 - y).min() <= rounding
        assert len(seen) < 2 or "quarter_turn" in names or seen[0, 0] < seen[1, 0]  # after a mirroring too


@pytest.mark.slow
@given(st.lists(st.sampled_from(sorted(STEPS)), min_size=1, max_size=4), st.integers(0, 2**31))
def test_any_chain_of_steps_keeps_all_fields_aligned(names, seed):
    assert_aligned(at_once(chained(names, seed)), names)


@pytest.mark.slow
@pytest.mark.parametrize(
    "names",
    [
        ["random_scale", "quarter_turn", "flip"],
        ["area_crop", "resize", "maybe", "one_of", "randaugment", "perspective"],
    ],
    ids=" ".join,
)
def test_compiled_chains_keep_all_fields_aligned(names):
    batch = chained(names, seed=1, count=40).batch_at("train", 0)
    assert batch["boxes_valid"].sum() > 80
    for number in range(40):
        assert_aligned({name: rows[number] for name, rows in batch.items()}, names)


def annotated(steps, *lines, **changes):
    fields = {
        "image": noise(1, 10, 20),
        "mask": noise(1, 10, 20)[..., 0],
        "boxes": [[[0, 0, 4, 4], [2, 1, 9, 8], [12, 5, 20, 10]]],
        "boxes_label": [[5, 6, 7]],
        "keypoints": [[[[1, 1, 2], [3, 3, 2]], [[3, 2, 2], [8, 7, 1]], [[13, 6, 2], [14, 7, 1]]]],
    }
    data = ginfeed.from_arrays(train={name: value for name, value in (fields | changes).items() if value is not None})
    return ginfeed.load(data=data, batch_size=2, bindings=[f"Pipeline.train = [{steps}]", "MAX_BOXES = 3", *lines])


CROP = "augment.crop_or_pad.size = (8, 12)", "augment.crop_or_pad.crop_at = (0, 4)"


def test_boxes_clip_and_drop_with_their_labels_and_keypoints_swap():
    lines = *CROP, "augment.flip.probability = 1", "KEYPOINT_PAIRS = [(0, 1)]"
    row = at_once(annotated("@augment.crop_or_pad(), @augment.flip()", *lines))
    assert row["boxes"].tolist() == [[7, 1, 12, 8], [0, 5, 4, 8], [0, 0, 0, 0]]
    assert (row["boxes_label"].tolist(), row["boxes_valid"].tolist()) == ([6, 7, 0], [True, True, False])
    assert row["keypoints"].tolist() == [[[8, 7, 1], [0, 0, 0]], [[2, 7, 1], [3, 6, 2]], [[0, 0, 0]] * 2]


def test_slivers_can_be_dropped():
    pipe = annotated(
        "@augment.crop_or_pad(), @augment.drop_small_boxes()", *CROP, "augment.drop_small_boxes.min_side = 4"
    )
    assert at_once(pipe)["boxes_label"].tolist() == [6, 0, 0]


@pytest.mark.parametrize("name", "autocontrast equalize invert posterize solarize color contrast sharpness".split())
def test_colour_ops_touch_images_only(name):
    image = noise(1, 20, 30) // 2 + 30
    before, after = (at_once(annotated(steps, image=image, mask=image[..., 0])) for steps in ("", f"@augment.{name}()"))
    assert {field for field in before if not np.array_equal(before[field], after[field])} == {"image"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lines", "changes", "message"),
    [
        (["MIX = [@mix.mixup()]"], {}, "cannot mix the field 'mask'"),
        (["MIX = [@mix.cutmix()]"], {}, "cannot mix the field 'boxes'"),
        (["MIX = [@mix.mixup_cutmix()]"], {"mask": None}, "cannot mix the field 'boxes'"),
        (["Pipeline.train = [@augment.augmix()]", "augment.augmix.op = @augment.rotate()"], {}, "no '.*' fits"),
        (["Pipeline.train = [@augment.flip()]"], {}, "Bind KEYPOINT_PAIRS"),
        (["Pipeline.train = [@augment.flip()]", "KEYPOINT_PAIRS = [(1, 2)]"], {}, "from 0 to 1"),
    ],
)
def test_a_step_that_cannot_handle_a_field_says_so(lines, changes, message):
    with pytest.raises(ginfeed.ConfigError, match=message):
        annotated("", *lines, **changes).info("train")


@pytest.mark.slow
def test_cutmix_pastes_masks_with_their_pixels():
    images = noise(8, 16)
    batch = through("", "MIX = [@mix.cutmix()]", image=images, mask=images[..., 0])
    np.testing.assert_array_equal(batch["mask"], batch["image"][..., :1])
    pasted = (batch["image"] != images).any(-1)
    boxes = pasted.any(2)[:, :, None] & pasted.any(1)[:, None, :]
    np.testing.assert_array_equal(batch["image"], np.where(boxes[..., None], images[np.arange(8) ^ 1], images))
    assert 0.1 < boxes.mean() < 0.6  # a box covers a third of the image on average


@pytest.mark.slow
def test_more_boxes_than_the_limit_name_the_example_and_the_binding(caplog):
    assert not annotated("", "MAX_BOXES = 2", "ON_ERROR = 'mask'").batch_at("train", 0)["valid"].any()
    assert "row 0 of the arrays" in caplog.text and "3 boxes, and MAX_BOXES is 2" in caplog.text


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"boxes": [[[5, 5, 2, 2]] * 3]}, "not x, y, width, height"),
        ({"boxes": [[[0, 0, np.nan, 2]] * 3]}, "ends before it starts"),
        ({"boxes": [[[21, 0, 30, 2]] * 3]}, "wholly outside"),
        ({"boxes": [[[0, 0, 1]] * 3]}, r"must be \[N, 4\]"),
        ({"boxes_label": [[1, 2]]}, "3 boxes, but 2 rows of 'boxes_label'"),
        ({"mask": noise(1, 10, 19)[..., 0]}, "its mask is 10 by 19"),
    ],
)
def test_annotations_that_do_not_fit_are_refused(changes, message):
    with pytest.raises(ginfeed.DataError, match=message):
        at_once(annotated("", **changes))
