"""`labelme:`. The references are the shapes drawn with Pillow, as LabelMe does, and with pycocotools."""

import base64
import json
import shutil

import numpy as np
import pytest
from annotation_support import coco_mask, masks_of
from file_support import encoded, photo, write
from hypothesis import given, settings
from PIL import Image, ImageDraw
from record_support import damaged, fetch, recognized_as, refused_only_if

import ginfeed
from ginfeed.registry.codecs import instance_masks
from ginfeed.registry.kernels import mask_bits
from ginfeed.registry.sources.files import labelme
from ginfeed.tools import cli

BOXES = ("image", "boxes", "boxes_label")
TRIANGLE = [[2, 3], [20.5, 4], [9, 18]]
STAMP = np.uint8([[1, 0, 1], [0, 1, 0]])


def shape(label, kind, points, **more):
    return {"label": label, "points": points, "group_id": None, "shape_type": kind, "flags": {}, **more}


SHAPES = [
    shape("dog", "polygon", TRIANGLE, group_id=1),
    shape("cat", "rectangle", [[16, 12], [6, 6]]),
    shape("dog", "polygon", [[24, 2], [30, 2], [30, 8]], group_id=1),
    shape("cat", "circle", [[24, 16], [24, 20]]),
    shape("cat", "point", [[1, 1]]),
    shape("__ignore__", "rectangle", [[0, 22], [31, 23]]),
    shape("dog", "mask", [[1, 19], [3, 20]], mask=base64.b64encode(encoded(STAMP)).decode()),
]


def document(image, shapes=SHAPES):
    fields = {"version": "5.5.0", "flags": {}, "shapes": shapes, "imagePath": image, "imageData": None}
    return json.dumps(fields | {"imageHeight": 24, "imageWidth": 32}).encode()


def written(root, shapes=SHAPES):
    files = {"train/a.json": document("a.png", shapes), "train/b.json": document("b.png", [])}
    return write(root, files | dict.fromkeys(["train/a.png", "train/b.png"], encoded(photo())))


def rows_of(source, fields=BOXES, split="train"):
    opened = source.open(split, fields)
    return {row["file_name"].decode(): row for row in (fetch(opened, index) for index in range(len(opened)))}


def semantic():
    pen = ImageDraw.Draw(canvas := Image.new("L", (32, 24)))
    pen.polygon(list(map(tuple, TRIANGLE)), fill=2, outline=2)
    pen.rectangle([6, 6, 16, 12], fill=1)
    pen.polygon([24, 2, 30, 2, 30, 8], fill=2, outline=2)
    pen.ellipse([20, 12, 28, 20], fill=1, outline=1)
    ids = np.array(canvas)
    ids[22:], ids[19:21, 1:4] = 255, 2 * STAMP
    return ids


def test_shapes_give_boxes_and_a_group_is_one_object(tmp_path):
    source = labelme(str(written(tmp_path)))
    rows = rows_of(source)
    assert recognized_as(tmp_path) == ["labelme"] and source.class_names == ["cat", "dog"]
    expected = [[2, 2, 30, 18], [6, 6, 16, 12], [20, 12, 28, 20], [1, 19, 4, 21]]
    np.testing.assert_allclose(rows["train/a.png"]["boxes"], expected, atol=1e-5)
    assert rows["train/a.png"]["boxes_label"].tolist() == [1, 0, 0, 1] and not len(rows["train/b.png"]["boxes"])


def test_instance_masks_are_those_of_pycocotools(tmp_path):
    encoded_masks = rows_of(labelme(str(written(tmp_path))), [*BOXES, "boxes_mask"])["train/a.png"]["boxes_mask"]
    group, box, circle, stamp = mask_bits.unpack(instance_masks.decode(encoded_masks, (24, 32), 4), 4).numpy()
    np.testing.assert_array_equal(group, coco_mask([np.ravel(TRIANGLE).tolist(), [24, 2, 30, 2, 30, 8]], (24, 32)))
    np.testing.assert_array_equal(box, np.pad(np.ones([6, 10]), [(6, 12), (6, 16)]))
    np.testing.assert_array_equal(stamp, np.pad(STAMP, [(19, 3), (1, 28)]))
    assert abs(int(circle.sum()) - 16 * np.pi) < 3


def test_semantic_masks_have_a_background_and_later_shapes_on_top(tmp_path):
    found = masks_of(written(tmp_path))
    np.testing.assert_equal(found, {"train/a.png": semantic(), "train/b.png": np.zeros([24, 32])})
    assert ginfeed.load("segmentation.gin", data=tmp_path).info("train").class_names == ("background", "cat", "dog")
    assert ginfeed.load("detection.gin", data=tmp_path).info("train").class_names == ("cat", "dog")


@pytest.mark.parametrize("flags", [[], ["--max_side=16"]])
def test_a_pack_keeps_the_drawn_masks(tmp_path, flags):
    data, out = written(tmp_path / "data"), tmp_path / "pack"
    assert cli.main(["pack", "segmentation.gin", f"--data={data}", f"--out={out}", *flags]) == 0
    expected = np.array(Image.fromarray(semantic()).resize((16, 12), Image.Resampling.NEAREST)) if flags else semantic()
    np.testing.assert_array_equal(max(masks_of(out).values(), key=np.sum), expected)


@pytest.mark.parametrize(
    ("file", "named", "image"),
    [
        ("x/a.json", "..\\images\\a.png", "images/a.png"),
        ("x/a.json", "before renaming.png", "x/a.png"),
        ("x/a.json", "C:\\Users\\me\\b.png", "images/b.png"),
    ],
)
def test_an_image_is_found_wherever_its_file_says_or_beside_it(tmp_path, file, named, image):
    write(write(tmp_path, [image]), {file: b"\xef\xbb\xbf" + document(named)})
    assert list(rows_of(labelme(str(tmp_path)))) == [image]


def test_folders_are_splits_that_share_their_classes(tmp_path):
    write(written(tmp_path), {"val/c.json": document("c.png", [shape("ant", "polygon", TRIANGLE)]), "val/c.png": b"c"})
    source = labelme(str(tmp_path))
    assert (source.splits, source.class_names) == (["train", "val"], ["ant", "cat", "dog"])
    assert rows_of(labelme(str(tmp_path), class_names=["dog", "cat", "ant"]), split="val")["val/c.png"][
        "boxes_label"
    ] == [2]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train/c.json": document("c.png")}, r"c\.json: its image, 'c\.png', is not under"),
        ({"train/c.json": document("a.png")}, r"both about train/a\.png"),
        ({"train/a.json": b"{}"}, r"a\.json is not in LabelMe's format: it has no 'shapes'"),
        (
            {"train/a.json": document("a.png", [shape("x", "polygon", [[1, 2]])])},
            "shape 0, a polygon, needs at least 3",
        ),
        ({"train/a.json": document("a.png", [shape("x", "cuboid", TRIANGLE)])}, "is a 'cuboid'"),
        ({"train/b.json": document("b.png", [shape("Cat", "polygon", TRIANGLE)])}, "spell them alike"),
        ({"c.json": document("c.png"), "c.png": b""}, "in no split's folder"),
    ],
)
def test_what_is_unclear_is_refused_with_its_file(tmp_path, files, message):
    with pytest.raises(ginfeed.DataError, match=message):
        rows_of(labelme(str(write(written(tmp_path), files))))


def test_an_image_that_nobody_has_labelled_is_left_out_with_a_warning(tmp_path, caplog):
    assert len(rows_of(labelme(str(write(written(tmp_path), ["train/new.png"]))))) == 2
    assert "train/new.png" in caplog.text


def test_identity_follows_the_shapes_and_not_the_path(tmp_path):
    fields, moved = ["image", "mask"], [shape("dog", "polygon", [[2, 3], [20.5, 4], [10, 18]], group_id=1), *SHAPES[1:]]
    before = labelme(str(written(tmp_path / "a"))).identity_with(fields)
    assert labelme(str(shutil.copytree(tmp_path / "a", tmp_path / "b"))).identity_with(fields) == before
    assert labelme(str(written(tmp_path / "b", moved))).identity_with(fields) != before


@settings(max_examples=100, derandomize=True, deadline=None)
@given(damaged(document("a.png")))
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, content):
    root = write(tmp_path_factory.mktemp("labelme"), {"a.json": content, "a.png": b"a"})
    with refused_only_if(content != document("a.png")):
        assert rows_of(labelme(str(root)), [*BOXES, "boxes_mask", "mask"])["a.png"]["mask"]
