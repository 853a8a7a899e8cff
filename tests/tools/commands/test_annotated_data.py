import json

import numpy as np
import pytest
from annotation_support import at_once, coco_document, ids, write_coco
from file_support import encoded, photo, write
from record_support import fetch

import ginfeed
from ginfeed.registry.sources.files import coco
from ginfeed.registry.sources.records.tfrecord import tfrecord
from ginfeed.tools import cli
from support import assert_same

DETECTION = ["IMAGE_SIZE = 32", "EXTRA_FIELDS = ['keypoints', 'image_id']", "KEYPOINT_PAIRS = [(0, 1)]"]
TRAIN = "annotations/instances_train2017.json", "train2017"


def run(command, preset, data, *lines, flags=()):
    return cli.main([command, preset, f"--data={data}", *flags, *(f"--gin_param={line}" for line in lines)])


def assert_same_after_packing(preset, root, lines, split="train", packing=()):
    assert run("pack", preset, root / "in", *lines, *packing, flags=[f"--out={root}/out"]) == 0
    before, after = (ginfeed.load(preset, data=root / name, batch_size=3, bindings=lines) for name in ("in", "out"))
    for index in range(3):
        assert_same(*({name: np.array([x]) for name, x in at_once(p, split, index).items()} for p in (before, after)))
    return after


def test_packed_boxes_are_all_read_back_whatever_the_limit_was(tmp_path):
    document = coco_document()
    first = fetch(coco(str(write_coco(tmp_path / "in", document, *TRAIN))).open("train", ["image_id"]), 0)["image_id"]
    for entry in document["annotations"]:
        entry["image_id"] = 10 if first != 10 else 20  # so that the first record is empty
    write_coco(tmp_path / "in", document, *TRAIN)
    packed = assert_same_after_packing("detection.gin", tmp_path, DETECTION, packing=["MAX_BOXES = 1"])
    assert packed.batch_at("train", 0, training=False)["boxes_valid"].sum() == 3
    assert packed.info("train", training=False).class_names == ("cat", "dog", "eel")
    assert packed.info("train", training=False).class_ids == (3, 7, 90)


def test_a_packed_test_set_needs_no_boxes(tmp_path):
    write_coco(tmp_path / "in", {"images": coco_document()["images"]})
    assert_same_after_packing("detection.gin", tmp_path, DETECTION, "val")


def test_shrinking_moves_boxes_and_checks_the_annotated_size(tmp_path, capsys):
    flags = [f"--out={tmp_path}/out", "--max_side=16"]
    assert run("pack", "detection.gin", write_coco(tmp_path / "in"), flags=flags) == 0
    split = tfrecord(f"{tmp_path}/out").open("val", ["boxes"])
    boxes = sorted(box for index in range(3) for box in fetch(split, index)["boxes"].tolist())
    assert boxes == [[0.5, 1, 5.5, 3.5], [2.25, 3, 6.25, 9], [10, 5, 16, 12]]
    (document := coco_document())["images"][0]["width"] = 64
    assert run("pack", "detection.gin", write_coco(tmp_path / "in", document), flags=[f"--out={tmp_path}/b"]) != 0
    assert "30.png: its image has the height and width (24, 32)" in capsys.readouterr().err


def masked(root, last_ids=range(5)):
    masks = {f"train/masks/{n}.png": encoded(ids(24, 32, last_ids if n == 2 else range(5), n)) for n in range(3)}
    return write(root, masks | {f"train/images/{n}.jpg": encoded(photo(seed=n), "JPEG") for n in range(3)})


@pytest.mark.parametrize("preset", ["deeplab.gin", "deeplab_video.gin"])
def test_packed_masks_give_the_same_examples(tmp_path, preset):
    masked(tmp_path / "in")
    assert_same_after_packing(preset, tmp_path, ["IMAGE_SIZE = 33"])


def test_check_names_a_stray_id_in_a_mask(tmp_path, capsys):
    assert (
        run("check", "deeplab.gin", masked(tmp_path, [0, 9]), "IMAGE_SIZE = 33", "NUM_CLASSES = 5", flags=["--json"])
        == 1
    )
    (finding,) = json.loads(capsys.readouterr().out)["findings"]
    assert finding["where"].endswith("masks/2.png")
    assert "id 9" in finding["problem"]


def test_check_counts_the_classes_of_boxes_and_names_an_overflow(tmp_path, capsys):
    assert (
        run("check", "detection.gin", write_coco(tmp_path), "IMAGE_SIZE = 32", "MAX_BOXES = 1", flags=["--json"]) == 1
    )
    report = json.loads(capsys.readouterr().out)
    assert report["splits"]["val"]["class_counts"] == {"2": 1}
    assert "Bind MAX_BOXES = 2" in report["findings"][0]["problem"]
    assert report["findings"][1]["where"].endswith("30.png") and "MAX_BOXES is 1" in report["findings"][1]["problem"]


def test_shrinking_keeps_the_ids_of_masks_in_other_formats(tmp_path):
    blocks = ids(12, 16, [0, 3, 255])
    masks = {
        f"masks/{form}.{form}": encoded(blocks.repeat(2, 0).repeat(2, 1), form, optimize=False)
        for form in ("tiff", "gif", "bmp")
    }
    write(tmp_path / "in", masks | {f"images/{form}.png": encoded(photo()) for form in ("tiff", "gif", "bmp")})
    assert run("pack", "deeplab.gin", tmp_path / "in", flags=[f"--out={tmp_path}/out", "--max_side=16"]) == 0
    split = tfrecord(f"{tmp_path}/out").open("train", ["mask"])
    assert [fetch(split, index)["mask"] for index in range(3)] == [encoded(blocks)] * 3
