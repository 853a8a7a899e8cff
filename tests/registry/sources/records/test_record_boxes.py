"""Boxes in TFRecords: the Object Detection API's, and flat lists in any format."""

import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from record_support import advised, damaged, fetch, first_batch, placed, refused_only_if, turned_jpeg, white_box
from tfrecord_support import IMAGE, LABEL, write

from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources.records import label_maps
from ginfeed.registry.sources.records.pack_manifest import PackManifest
from ginfeed.registry.sources.records.tfrecord import tfrecord

FIELDS = ["image", "boxes", "boxes_label"]
BOX = [8, 8, 40, 16]
LABEL_MAP = """# pets
item { id: 0 name: 'background' }
item { name: "/m/01" id: 1 display_name: "cat" }
item { id: 2, name: 'dog', keypoints { id: 0 label: "nose" } }
item { id: 3 name: 'eel' }
"""


def annotated(ids=(), names=(), corners=(0.125, 0.25, 0.625, 0.5), image=b"i", **flags):
    count = max(len(ids), len(names))
    keys = {f"bbox/{key}": [x] * count for key, x in zip(["xmin", "ymin", "xmax", "ymax"], corners, strict=True)}
    keys |= {"class/label": list(ids), "class/text": [name.encode() for name in names], **flags}
    return {IMAGE: image} | {f"image/object/{key}": values for key, values in keys.items()}


def test_detection_records_give_boxes_flags_and_the_classes_of_all_splits(tmp_path, caplog):
    caplog.set_level("INFO", "ginfeed")
    boxes = annotated([3, 1], ["eel", "cat"], is_crowd=[0, 1], difficult=[1, 0], area=[0.5, 0.5])
    write(tmp_path / "pets_train.record", [{IMAGE: b"no boxes"}, boxes, annotated([1], ["cat"])])
    write(tmp_path / "pets_val.record", [annotated([2], ["dog"])])
    source = tfrecord(str(tmp_path))
    empty, two, unflagged = (fetch(source.open("train", FIELDS), index) for index in range(3))
    assert (source.class_names, source.class_ids, source.num_classes) == (("cat", "dog", "eel"), (1, 2, 3), 3)
    assert (placed(empty), placed(two), two["boxes_label"].tolist()) == ([], [BOX, BOX], [2, 0])
    assert (two["boxes_crowd"].tolist(), two["boxes_difficult"].tolist()) == ([False, True], [True, False])
    assert unflagged["boxes_crowd"].tolist() == unflagged["boxes_difficult"].tolist() == [False]
    assert "No field reads 'image/object/area'." in caplog.text and "WARNING" not in caplog.text


def test_detection_boxes_turn_with_their_image(tmp_path):
    write(tmp_path / "train.record", [annotated([1], ["cat"], image=turned_jpeg(turn)) for turn in (1, 6)])
    batch = first_batch(tmp_path)
    assert batch["boxes"][:, 0].tolist() == list(map(white_box, batch["image"])) == [BOX, [16, 8, 24, 40]]


@pytest.mark.parametrize(
    ("ids", "names", "own_names"), [([3, 1], [], None), ([], ["eel", "/m/01"], ("/m/01", "eel"))], ids=["ids", "names"]
)
def test_a_label_map_beside_the_records_is_offered(tmp_path, caplog, ids, names, own_names):
    write(tmp_path / "train.record", [annotated(ids, names)])
    (tmp_path / "map.pbtxt").write_text(LABEL_MAP)
    own = tfrecord(str(tmp_path))
    assert (own.class_names, fetch(own.open("train", FIELDS), 0)["boxes_label"].tolist()) == (own_names, [1, 0])
    mapped = tfrecord(str(tmp_path), label_map=advised(caplog.text, "label_map"))
    assert (mapped.class_names, mapped.class_ids) == (("cat", "dog", "eel"), (1, 2, 3))
    assert fetch(mapped.open("train", FIELDS), 0)["boxes_label"].tolist() == [2, 0]
    assert mapped.identity() != own.identity()


def test_classes_that_disagree_are_refused_but_spare_the_images(tmp_path):
    shard = write(tmp_path / "a.record", [annotated([1], ["cat"]), annotated([1], ["dog"])])
    with pytest.raises(DataError, match=r"id 1 and the name 'dog', but .* 'cat'") as error:
        tfrecord(shard).open("train", FIELDS)
    as_they_are = tfrecord(shard, features=advised(error.value, "features"))
    assert fetch(as_they_are.open("train", FIELDS), 1)["boxes_label"].tolist() == [1]
    assert (tfrecord(shard).num_classes, fetch(tfrecord(shard).open("train", ["image"]), 0)) == (None, {"image": b"i"})
    (tmp_path / "map.pbtxt").write_text(LABEL_MAP)
    with pytest.raises(DataError, match="no item with the id 1 and the name 'dog'"):
        tfrecord(shard, label_map=f"{tmp_path}/map.pbtxt").open("train", FIELDS)


def test_the_classes_of_images_come_before_those_of_boxes(tmp_path):
    shard = write(tmp_path / "a.record", [annotated([1], ["cat"]) | {LABEL: 4}])
    with pytest.raises(DataError, match="both images and boxes have classes") as error:
        tfrecord(shard).open("train", FIELDS)
    assert tfrecord(shard).num_classes == 5
    assert tfrecord(shard, features=advised(error.value, "features")).class_names == ("cat",)


def test_detection_boxes_in_pixels_or_of_unequal_lengths_are_bad_records(tmp_path):
    uneven = annotated([1]) | {"image/object/bbox/xmax": [0.5, 0.5]}
    shard = write(tmp_path / "a.record", [annotated([1], corners=list(map(float, BOX))), uneven])
    with pytest.raises(tf.errors.OpError, match="differ in length"):
        fetch(tfrecord(shard).open("train", FIELDS), 1)
    with pytest.raises(tf.errors.OpError, match=r"should be fractions.*box_format = .?'xyxy"):
        fetch(tfrecord(shard).open("train", FIELDS), 0)
    assert placed(fetch(tfrecord(shard, box_format="xyxy").open("train", FIELDS), 0)) == [BOX]


def test_fractions_are_not_taken_for_pixels(tmp_path):
    boxes = {IMAGE: b"i", "boxes": [0.125, 0.25, 0.625, 0.5], "boxes_label": 0}
    shard = write(tmp_path / "a.record", [{IMAGE: b"no boxes"}, boxes])
    with pytest.raises(DataError, match="must be fractions") as error:
        tfrecord(shard).open("train", FIELDS)
    source = tfrecord(shard, box_format=advised(error.value, "box_format"))
    assert placed(fetch(source.open("train", FIELDS), 1)) == [BOX]
    assert source.identity() != tfrecord(shard, box_format="rel_yxyx").identity()


def test_a_pack_keeps_its_class_ids_and_takes_no_other_box_format(tmp_path):
    write(tmp_path / "a", [{IMAGE: b"i"}])
    PackManifest(complete=True, splits={"train": ["a"]}, class_names=["x"], class_ids=[7], num_records={"a": 1}).write(
        str(tmp_path)
    )
    assert tfrecord(str(tmp_path)).class_ids == (7,)
    with pytest.raises(DataError, match="is a pack"):
        tfrecord(str(tmp_path), box_format="xywh")


@given(st.data())
def test_fuzzed_label_maps_are_read_or_refused(tmp_path_factory, data):
    file, content = tmp_path_factory.getbasetemp() / "fuzzed.pbtxt", data.draw(damaged(LABEL_MAP.encode()))
    file.write_bytes(content)
    with refused_only_if(content != LABEL_MAP.encode()):
        names = label_maps.read(str(file))
        assert all(names.values()) and (content != LABEL_MAP.encode() or "eel" in names[3])
