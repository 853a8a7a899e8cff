"""Boxes that are no targets, or too many, or not in pixels."""

import functools

import numpy as np
import pytest
from annotation_support import coco_document, write_coco
from file_support import encoded, photo, write

import ginfeed
from ginfeed.tools import cli
from support import following_advice, noise, through


def yolo(root, labels, yaml=""):
    files = {f"images/train/{n}.png": encoded(photo()) for n in range(len(labels))}
    files |= {f"labels/train/{n}.txt": text.encode() for n, text in enumerate(labels)}
    return str(write(root, files | {"data.yaml": f"train: images/train\nnames: [a]\n{yaml}".encode()}))


def crowded(count):
    return "\n".join(f"0 {0.3 + n / 400} 0.5 0.2 0.2" for n in range(count))


def info(preset, data, *lines):
    return ginfeed.load(preset, data=data, batch_size=4, bindings=["IMAGE_SIZE = 64", *lines]).info("train")


def test_boxes_that_a_mosaic_would_join_past_the_limit_are_refused_with_one_that_holds(tmp_path):
    def batch(*lines):
        pipe = ginfeed.load("yolo.gin", data=data, batch_size=4, bindings=["IMAGE_SIZE = 64", *lines])
        return pipe.info("train") and pipe.batch_at("train", 0)

    data = yolo(tmp_path, [crowded(147)] * 4)
    assert following_advice(batch, "MAX_BOXES")["boxes"].shape == (4, 588, 4)


def test_a_few_crowded_images_among_many_sparse_ones_are_not_refused(tmp_path):
    data = yolo(tmp_path, [crowded(93)] * 2 + [crowded(7)] * 200)
    assert info("yolo.gin", data).element_spec["boxes"].shape[1] == 300


def test_one_image_with_too_many_boxes_is_refused_unless_it_is_left_out(tmp_path):
    load = functools.partial(info, "detection.gin", yolo(tmp_path, [crowded(1)] * 200 + [crowded(101)]))
    assert following_advice(load, "MAX_BOXES").element_spec["boxes"].shape[1] == 101
    assert load("Pipeline.select = [@select.exclude()]", "select.exclude.names = ['200.png']").num_examples == 200


def test_a_sample_shows_too_many_boxes_in_a_source_that_does_not_list_them():
    data = ginfeed.from_arrays(
        train={"image": noise(4), "boxes": [[[1, 1, 5, 5]] * 80] * 4, "boxes_label": [[0] * 80] * 4}
    )
    assert (
        following_advice(functools.partial(info, "yolo.gin", data), "MAX_BOXES").element_spec["boxes"].shape[1] == 320
    )


def test_boxes_in_fractions_are_refused():
    with pytest.raises(ginfeed.ConfigError, match=r"within 0\.\.1"):
        through("", image=noise(2), boxes=[[[0.1, 0.2, 0.5, 1.0]]] * 2)


@pytest.mark.parametrize("key", ["iscrowd", "ignore"])
def test_a_crowd_is_no_target_in_training_and_is_marked_in_evaluation(tmp_path, key):
    document = coco_document()
    for annotation in document["annotations"]:
        annotation[key] = annotation.pop("iscrowd")
    data = f"coco:{write_coco(tmp_path, document)}"

    def batch(training, *lines):
        masks = ["boxes_mask"] if key == "iscrowd" else []  # they take long to trace
        lines = [f"Pipeline.fields = {['image', 'boxes', 'boxes_label', *masks]}", *lines]
        return ginfeed.load(data=data, batch_size=3, bindings=lines).batch_at("val", 0, training=training)

    trained, scored = batch(True), batch(False)
    assert sorted(trained["boxes_label"][trained["boxes_valid"]]) == [0, 1] and not trained["boxes_crowd"].any()
    assert scored["boxes_valid"].sum() == 3 and scored["boxes_label"][scored["boxes_crowd"]].tolist() == [2]
    assert batch(True, "FIELD_KINDS = {'boxes_crowd': 'per_box'}")["boxes_valid"].sum() == 3


def test_a_yolo_line_that_is_repeated_in_any_spelling_is_one_box(tmp_path):
    data = yolo(tmp_path, ["0 .5 .5 .25 .5\n0 0.25 0.5 0.25 0.5\n0.0  0.5 0.50 0.25 5e-1"])
    batch = ginfeed.load(data=data, batch_size=1, bindings="Pipeline.fields = ['image', 'boxes']").batch_at("train", 0)
    assert batch["boxes"][batch["boxes_valid"]].tolist() == [[12, 6, 20, 18], [4, 6, 12, 18]]


def test_flip_idx_says_which_keypoints_swap_also_in_a_pack(tmp_path):
    data = yolo(tmp_path / "data", ["0 .5 .5 1 1 .5 .25 .25 .5 1.004 .75"], "kpt_shape: [3, 2]\nflip_idx: [0, 2, 1]")
    lines = [
        "Pipeline.fields = ['image', 'boxes', 'keypoints']",
        "Pipeline.train = [@augment.flip()]",
        "flip.probability = 1",
    ]
    flags = [f"--data={data}", f"--out={tmp_path}/out", "--gin_param=BATCH_SIZE = 1", f"--gin_param={lines[0]}"]
    assert cli.main(["pack", *flags]) == 0

    def flipped(data, *more):
        return ginfeed.load(data=data, batch_size=1, bindings=[*lines, *more]).batch_at("train", 0)["keypoints"][0, 0]

    for each in (data, f"{tmp_path}/out"):
        np.testing.assert_array_equal(flipped(each), [[16, 6, 2], [0, 18, 2], [24, 12, 2]])
    np.testing.assert_array_equal(flipped(data, "KEYPOINT_PAIRS = []"), [[16, 6, 2], [24, 12, 2], [0, 18, 2]])


def test_a_flip_idx_that_is_no_mirroring_stops_only_a_flip_of_keypoints(tmp_path):
    data = yolo(tmp_path, [""], "kpt_shape: [3, 2]\nflip_idx: [1, 2, 0]")
    assert "boxes" in info("detection.gin", data).element_spec
    with pytest.raises(ginfeed.ConfigError, match="KEYPOINT_PAIRS"):
        info("detection.gin", data, "EXTRA_FIELDS = ['keypoints']")


def test_a_mosaic_that_is_switched_off_joins_no_boxes(tmp_path):
    data = yolo(tmp_path, [crowded(147)] * 4)
    assert info("yolo.gin", data, "mix.mosaic.probability = 0").element_spec["boxes"].shape[1] == 300
