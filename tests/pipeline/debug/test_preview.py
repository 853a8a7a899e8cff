"""What previews and strips draw."""

import dataclasses

import numpy as np
import pytest

import ginfeed
from ginfeed.api import engine_of
from ginfeed.debug import layout, preview
from ginfeed.debug.legend import Denormalization, Legend
from ginfeed.debug.painting import Painter
from ginfeed.debug.panels import panels
from ginfeed.registry.kernels import mask_bits
from support import noise

IMAGE, PREVIOUS = noise(2, 8, 12)
PLAIN = Legend(
    kinds={},
    denormalization=Denormalization(1, 0),
    class_names=("cat", "dog", "猫"),
    ignore_label=255,
    mask_divisor=1,
    image_shapes={},
    branches={},
    joined=None,
)


def first_panels(steps, dtype="float32", bindings=(), **fields):
    data = ginfeed.from_arrays(train={name: value[None] for name, value in fields.items()})
    lines = [f"Pipeline.train = [{steps}]", f"DTYPE = '{dtype}'", f"Pipeline.fields = {list(fields)}"]
    lines += ["Pipeline.order = @order.sequential()", *bindings]
    lines += ["odd/augment.normalize.mean = (0.1, 0.5, 0.9)"] if "odd/" in steps else []
    rows = preview.BatchRows.of(engine_of(ginfeed.load(data=data, batch_size=1, bindings=lines)), "train", 0, 1, True)
    return panels(rows.examples, rows.legend)


def test_normalised_joined_flat_bfloat16_frames_get_their_colours_back():
    steps = "@odd/augment.normalize(), @augment.join_frames(), @augment.flatten()"
    now, before = first_panels(steps, "bfloat16", image=IMAGE, prev_image=PREVIOUS)
    assert (now.title, before.title) == ("image", "prev_image")
    np.testing.assert_allclose([now.pixels, before.pixels], np.array([IMAGE, PREVIOUS], int), atol=1)


def test_rescaled_joined_views_get_their_colours_back():
    views = first_panels("@augment.views(), @augment.rescale(), @augment.join_views()", image=IMAGE)
    assert [view.title for view in views] == ["view 0", "view 1"]
    np.testing.assert_array_equal([view.pixels for view in views], [IMAGE, IMAGE])


def test_standardised_image_is_stretched_over_all_levels():
    (panel,) = first_panels("@augment.standardize()", image=IMAGE // 4 + 50)
    np.testing.assert_allclose(panel.pixels, IMAGE // 4 * (255 / 63), atol=0.51)


@pytest.mark.parametrize(
    ("label", "lines"),
    [
        (1, ["dog"]),
        (7, ["class 7"]),
        ([2, 0, -1], ["2: 猫", "cat"]),
        ([1.0, 1.0, 0.0], ["cat", "dog"]),
        ([0.25, 0.75, 0.0], ["75% dog", "25% cat"]),
        ([0.9, 0.05, 0.05], ["90% cat", "10% smoothing"]),
        ([0.0, 0.0, 0.0], ["no label"]),
        (-3.5, ["-3.5"]),
    ],
)
def test_caption_names_the_classes_and_their_weights(label, lines):
    assert PLAIN.caption(np.array(label)) == lines


def test_each_view_has_its_own_mask_and_mixed_label():
    masks, labels = np.arange(2).reshape(2, 1, 1, 1) * np.ones((2, 8, 12, 1), int), np.eye(3)[:2]
    views = panels([{"image": np.stack([IMAGE, PREVIOUS]), "mask": masks, "label": labels}], PLAIN)
    assert [(view.mask.max(), view.caption) for view in views] == [(0, ["cat"]), (1, ["dog"])]
    np.testing.assert_array_equal(views[1].pixels, PREVIOUS)


def test_classes_are_tinted_and_ignored_pixels_are_hatched():
    mask = np.repeat([[1001, 1002, 2000, 255]], 4, 0)[..., None]
    painter, legend = Painter(), dataclasses.replace(PLAIN, mask_divisor=1000)
    image = np.asarray(painter.example(panels([{"image": np.zeros((4, 4, 3)), "mask": mask}], legend), legend))
    first, second, other, ignored = (np.unique(image[64, x + 4 : x + 28], axis=0).tolist() for x in range(0, 128, 32))
    assert first == second != other and (len(first), len(other), len(ignored)) == (1, 1, 2)
    assert image[64, 32].tolist() not in first  # a line between the instances
    assert {name for _, name in painter._areas} == {"dog", "2: 猫", "ignored (255)"} and len(painter.color_key()) == 1


def test_valid_boxes_and_keypoints_are_drawn_at_the_enlarged_places():
    example = {
        "image": np.zeros((32, 32, 3)),
        "boxes": np.array([[4, 8, 20, 16], [22, 22, 30, 30]], np.float32),
        "boxes_valid": np.array([True, False]),
        "keypoints": np.array([[[10, 12, 2], [28, 4, 0]], [[26, 26, 2], [26, 26, 2]]], np.float32),
    }
    image = np.asarray(Painter().example(panels([example], PLAIN), PLAIN))
    rows, columns = np.nonzero(image.any(-1))
    assert (columns.min(), rows.min(), columns.max(), rows.max()) == (16, 32, 80, 64)
    assert image[48, 40].tolist() == [255, 255, 255]


@pytest.mark.parametrize("line", ["猫 собака", "a\udcffb\n\0", "x" * 10**6], ids=["scripts", "no text", "long"])
def test_any_name_is_drawn_within_its_width(line):
    image = layout.text(line, 100)
    assert image.width <= 101 and np.asarray(image).min() < 128


def test_normalising_is_undone_for_each_of_five_bands():
    bands = np.concatenate([IMAGE, PREVIOUS[..., :2]], 2)
    lines = ["decode.image.channels = 'keep'", "augment.normalize.mean = (0.1, 0.2, 0.3, 0.4, 0.5)"]
    parts = first_panels("@augment.normalize()", "float32", [*lines, "augment.normalize.std = 0.5"], image=bands)
    assert [part.title for part in parts] == ["image[0:3]", "image[3:4]", "image[4:5]"]
    np.testing.assert_array_equal(np.dstack([parts[0].pixels, *(part.pixels[..., 0] for part in parts[1:])]), bands)


def test_joined_grey_views_stay_grey():
    legend = dataclasses.replace(PLAIN, joined="views", bands=1)
    views = panels([{"image": IMAGE}], legend)
    assert [view.title for view in views] == ["view 0", "view 1", "view 2"]
    np.testing.assert_array_equal(views[2].pixels, IMAGE[..., [2, 2, 2]])


@pytest.mark.parametrize(
    ("is_deep", "values", "levels", "note"),
    [
        (True, [1, 4, 16], [0, 51, 255], "stretched 1 to 16"),
        (True, [0, 200, 1000], [0, 51, 255], "stretched 0 to 1000"),
        (True, [10, 20, 200], [10, 20, 200], ""),
        (False, [1, 4, 16], [1, 4, 16], ""),
    ],
)
def test_only_a_deep_image_that_could_not_be_seen_is_stretched(is_deep, values, levels, note):
    (panel,) = panels([{"image": np.float32([[[x] for x in values]] * 2)}], dataclasses.replace(PLAIN, is_deep=is_deep))
    assert (panel.pixels[0].tolist(), panel.note) == ([[level] * 3 for level in levels], note)


def test_padding_does_not_hide_a_dim_image():
    padded = np.pad(IMAGE / 17, [(0, 4), (0, 0), (0, 0)], constant_values=114)
    (panel,) = panels([{"image": padded}], dataclasses.replace(PLAIN, is_deep=True))
    np.testing.assert_allclose(panel.pixels[:8], (IMAGE - IMAGE.min()) * (255 / np.ptp(IMAGE)), atol=0.51)


@pytest.mark.parametrize("missing", [0.0, np.nan])
def test_dense_fields_have_panels_in_which_missing_values_are_marked(missing):
    depth = np.tile(np.float32([missing, *range(2, 13)]), (8, 1))[..., None]
    kinds = {"depth": "dense", "target": "dense"}
    legend = dataclasses.replace(PLAIN, kinds=kinds, missing_values={"depth": missing}, dense_images=["target"])
    _, of_depth, target = panels([{"image": IMAGE, "depth": depth, "target": PREVIOUS.astype(np.float32)}], legend)
    assert (of_depth.title, of_depth.note, target.note) == ("depth", "2 to 12, pink is missing", "")
    assert of_depth.pixels[0, 0].tolist() == [255, 0, 255]
    assert (np.diff(of_depth.pixels[0, 1:] @ [0.3, 0.6, 0.1]) > 0).all()
    np.testing.assert_array_equal(target.pixels, PREVIOUS)


@pytest.mark.parametrize("form", ["whole", "cropped", "bits"])
def test_an_instance_mask_is_tinted_in_its_box_s_colour(form):
    boxes, masks = np.zeros([34, 4], np.float32), np.zeros([34, 32, 32], np.uint8)
    boxes[33], masks[33, 8:16, 4:12], masks[0] = (4, 8, 20, 24), 1, 1
    legend, example = PLAIN, {"image": np.zeros((32, 32, 3)), "boxes": boxes, "boxes_valid": np.arange(34) == 33}
    if form == "cropped":
        legend, masks = dataclasses.replace(PLAIN, mask_side=2), masks[:, 8:24:8, 4:20:8]
    elif form == "bits":
        legend, masks = dataclasses.replace(PLAIN, kinds={"boxes_mask": "mask_bits"}), mask_bits.pack(masks, 34).numpy()
    image = np.asarray(Painter().example(panels([example | {"boxes_mask": masks}], legend), legend))
    rows, columns = np.nonzero(image[34:95, 18:79].any(-1))  # within the outline of the box, four times enlarged
    assert (rows.min(), rows.max() + 34, columns.min(), columns.max() + 18) == (0, 63, 0, 47)
    np.testing.assert_allclose(image[48, 32], image[32, 70] * 0.45, atol=1)
    assert not image[:30].any()
