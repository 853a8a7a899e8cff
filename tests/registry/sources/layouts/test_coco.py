import ast
import json
import re
import shutil

import numpy as np
import pytest
from annotation_support import at_once, coco_document, write_coco
from file_support import encoded, photo, write
from record_support import fetch, recognized_as

import ginfeed
from ginfeed.registry.sources.files import coco

FIELDS = ["image", "boxes", "boxes_label", "image_id"]
FILE = "annotations/instances_val2017.json"
PNG = encoded(photo())
BOXES = {10: [[4.5, 6, 12.5, 18]], 20: [], 30: [[1, 2, 11, 7], [20, 10, 32, 24]]}


def boxes_in(source, name):
    split = source.open(name, FIELDS)
    return {row["image_id"]: row["boxes"].tolist() for row in (fetch(split, index) for index in range(len(split)))}


def test_a_coco_folder_streams_its_boxes_crowds_and_keypoints(tmp_path):
    bindings = {"IMAGE_SIZE": 64, "MAX_BOXES": 2, "EXTRA_FIELDS": ["image_id", "keypoints"]}
    pipe = ginfeed.load("detection.gin", data=write_coco(tmp_path), batch_size=3, bindings=bindings)
    batch = pipe.batch_at("validation", 0)
    rows = {name: values[np.argsort(batch["image_id"])].tolist() for name, values in batch.items()}
    assert pipe.info("validation").class_names == ("cat", "dog", "eel")
    assert pipe.info("validation").class_ids == (3, 7, 90)
    assert rows["image_id"] == [10, 20, 30]
    assert rows["boxes"] == [[[9, 12, 25, 36], [0] * 4], [[0] * 4] * 2, [[2, 4, 22, 14], [40, 20, 64, 48]]]
    assert rows["boxes_valid"] == [[True, False], [False, False], [True, True]]
    assert rows["boxes_label"] == [[2, 0], [0, 0], [1, 0]]
    assert rows["boxes_crowd"] == [[True, False], [False, False], [False, False]]
    assert rows["keypoints"][2] == [[[4, 8, 2], [0, 0, 0]], [[42, 24, 2], [0, 0, 0]]]
    assert (rows["original_size"], rows["resized_size"]) == ([[24, 32]] * 3, [[48, 64]] * 3)


@pytest.mark.parametrize(
    ("file", "images", "location", "options", "split"),
    [
        (FILE, "images/val2017", "", {}, "val"),
        (FILE, "val2017", FILE, {}, "train"),
        ("annotations/person_keypoints_val2017.json", "val2017", "", {"annotations": "person_keypoints"}, "val"),
        ("valid/_annotations.coco.json", "valid", "", {}, "valid"),
        ("result.json", "images", "result.json", {}, "train"),
        ("labels/my_dev.json", "dev", "labels/my_{split}.json", {}, "dev"),
        ("labels/dev.json", "images/dev-set", "labels/{split}.json", {"images": "../images/{split}-set"}, "dev"),
    ],
)
def test_usual_layouts_need_no_settings(tmp_path, file, images, location, options, split):
    path = write_coco(tmp_path, file=file, images=images) / location
    assert boxes_in(coco(str(path), **options), split) == BOXES
    assert recognized_as(path) == ["coco"]


def test_a_byte_order_mark_and_ids_as_text_are_read(tmp_path):
    document = coco_document()
    for entry, key in [(e, "id") for e in document["images"]] + [(e, "image_id") for e in document["annotations"]]:
        entry[key] = f"n{entry[key]}"
    (write_coco(tmp_path) / FILE).write_text(json.dumps(document), "utf-8-sig")
    assert boxes_in(coco(str(tmp_path)), "val") == {f"n{number}".encode(): boxes for number, boxes in BOXES.items()}


@pytest.mark.parametrize(
    ("section", "change", "message"),
    [
        ("annotations", {"bbox": [1, 2, -3, 4]}, r" \(id 101\): 'bbox' is \[1, 2, -3, 4\]"),
        ("annotations", {"bbox": [1, 2, float("nan"), 4]}, "'bbox'"),
        ("annotations", {"bbox": ["1", 2, 3, 4]}, "'bbox'"),
        ("annotations", {"bbox": None}, "'bbox'"),
        ("annotations", {"image_id": 11}, "'image_id' is 11"),
        ("annotations", {"image_id": [10]}, "'image_id'"),
        ("annotations", {"category_id": 4}, "'category_id' is 4"),
        ("annotations", {"iscrowd": "0"}, "'iscrowd'"),
        ("annotations", {"keypoints": [1, 2]}, "'keypoints'"),
        ("annotations", {"attributes": {"rotation": "a"}}, "'attributes.rotation'"),
        ("images", {"id": 30}, "that no other has"),
        ("images", {"height": -1}, "'height' is -1"),
        ("images", {"file_name": 3}, "'file_name'"),
        ("categories", {"id": 90}, "that no other has"),
    ],
)
def test_a_malformed_entry_is_named(tmp_path, section, change, message):
    (document := coco_document())[section][1] |= change
    with pytest.raises(ginfeed.DataError, match=rf"{FILE}, {section}\[1\].*{message}"):
        coco(str(write_coco(tmp_path, document))).open("val", [*FIELDS, "keypoints"])


@pytest.mark.parametrize("text", [b'{"images": [', b"[]", b"{}", b'{"images": [3]}', b"\xff\xff", b"[" * 100_000])
def test_a_malformed_file_is_named(tmp_path, text):
    (write_coco(tmp_path) / FILE).write_bytes(text)
    with pytest.raises(ginfeed.DataError, match=FILE):
        coco(str(tmp_path)).open("val", FIELDS)


def test_boxes_as_fractions_of_the_image_are_refused(tmp_path):
    document = coco_document()
    document["annotations"] = [entry | {"bbox": [0.1, 0.2, 0.5, 0.5]} for entry in document["annotations"]]
    with pytest.raises(ginfeed.DataError, match="in pixels"):
        coco(str(write_coco(tmp_path, document))).open("val", FIELDS)


def test_splits_share_one_table_of_classes_or_are_refused(tmp_path):
    (other := coco_document())["categories"].append({"id": 1, "name": "ant"})
    write_coco(write_coco(tmp_path), other, "annotations/instances_train2017.json", "train2017")
    split = (source := coco(str(tmp_path))).open("val", FIELDS)
    names = [source.class_names[label] for index in range(3) for label in fetch(split, index)["boxes_label"]]
    assert sorted(names) == ["cat", "dog", "eel"]
    other["categories"][0]["name"] = "emu"
    write_coco(tmp_path, other, "annotations/instances_train2017.json", "train2017")
    with pytest.raises(ginfeed.DataError, match="one list of categories"):
        coco(str(tmp_path)).open("val", FIELDS)


def test_an_image_of_another_size_than_annotated_is_named(tmp_path):
    (document := coco_document())["images"][0] |= {"height": 32, "width": 24}
    pipe = ginfeed.load("detection.gin", data=write_coco(tmp_path, document), batch_size=3, bindings="IMAGE_SIZE = 32")
    with pytest.raises(ginfeed.DataError, match=r"(?s)30\.png.*annotation is 32 by 24.*decode\.image\.exif"):
        pipe.batch_at("val", 0)


def test_what_is_missing_names_its_binding(tmp_path):
    document = coco_document()
    for entry in document["annotations"]:
        del entry["keypoints"]
    source = coco(str(write_coco(tmp_path, document, images="elsewhere")))
    with pytest.raises(ginfeed.DataError, match=r"source\.coco\.annotations = 'person_keypoints'"):
        source.open("val", [*FIELDS, "keypoints"])
    with pytest.raises(ginfeed.DataError, match=r"source\.coco\.images"):
        source.open("val", FIELDS)


def test_a_test_set_without_annotations_can_be_evaluated(tmp_path):
    root = write_coco(tmp_path, {"images": coco_document()["images"]})
    example = at_once(ginfeed.load("detection.gin", data=root, bindings="IMAGE_SIZE = 32"), "val")
    assert "boxes" not in example and example["original_size"].tolist() == [24, 32]


def test_identity_follows_the_annotations_and_not_the_path(tmp_path):
    first = coco(str(write_coco(tmp_path / "a"))).identity()
    assert coco(str(shutil.copytree(tmp_path / "a", tmp_path / "b"))).identity() == first
    (document := coco_document())["annotations"][0]["bbox"][0] += 1
    assert coco(str(write_coco(tmp_path / "b", document))).identity() != first


def one_image(name="a.png", image=None, **annotation):
    """A file's content."""
    document = {
        "images": [{"id": 1, "file_name": name, "height": 32, "width": 32} | (image or {})],
        "annotations": [{"image_id": 1, "category_id": 5, "bbox": [4, 14, 24, 4]} | annotation],
        "categories": [{"id": 5, "name": "cat"}],
    }
    return json.dumps(document).encode()


def first(location, split="train", fields=FIELDS, **options):
    return fetch(coco(str(location), **options).open(split, fields), 0)


@pytest.mark.parametrize(
    ("files", "images"),
    [
        (["result.json"], {"train": "images"}),
        (["labels.json"], {"train": "data"}),
        (["annotations/all.json"], {"train": "images"}),
        (["training.json", "valid.json"], {"train": "images/training", "valid": "images/valid"}),
        (["annotations/train_annotations.json", "annotations/val_annotations.json"], {"train": "train", "val": "val"}),
        (["train/coco.json", "test/coco.json"], {"train": "train/images", "test": "test/images"}),
    ],
)
def test_an_export_is_read_as_a_bare_folder(tmp_path, files, images):
    write(write(tmp_path, dict.fromkeys(files, one_image())), [f"{folder}/a.png" for folder in images.values()])
    assert recognized_as(tmp_path) == ["coco"]
    found = {split: first(tmp_path, split)["image"].decode() for split in coco(str(tmp_path)).splits}
    assert found == {split: f"{folder}/a.png" for split, folder in images.items()}


@pytest.mark.parametrize(
    ("file", "right"),
    [
        ("annotations/val_annotations.json", "val"),
        ("annotations/valid.json", "val"),
        ("annotations/instances_val_v2.json", "images/validation"),
        ("annotations/TestSet.json", "test_images"),
        ("val/labels.json", "val"),
        ("annotations/instances_train2017.json", "train"),
        ("result.json", "train"),
        ("annotations/val/labels.json", "annotations/val/images"),
    ],
)
def test_a_file_gets_its_own_splits_images_when_names_repeat(tmp_path, file, right):
    write(write(tmp_path, {file: one_image()}), ["train/a.png", "images/train/a.png", f"{right}/a.png"])
    assert first(tmp_path / file)["image"].decode() == f"{right}/a.png"


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("images\\1/a.png", ["images/a.png"]),
        ("C:\\Users\\me\\a.png", ["images/a.png"]),
        ("/data/upload/1/a.png", ["images/1/a.png"]),
        ("../../media/a.png", ["photos/all/a.png"]),
        ("a.png", ["train/a.png", "val/a.png"]),
    ],
)
def test_the_advice_for_images_that_are_not_found_works(tmp_path, name, files):
    file = (
        write(write(tmp_path / "export", {"result.json": one_image(name)}), dict.fromkeys(files, PNG)) / "result.json"
    )
    with pytest.raises(ginfeed.DataError) as error:
        first(file)
    folder = re.search(r"source\.coco\.images = '(.*?)'", str(error.value))[1]
    write(file.parent, files)
    assert first(file, images=folder)["image"].decode() == files[0]


@pytest.mark.parametrize("folder", ["val2017", "images"])
def test_an_image_with_only_a_url_is_read_from_disk(tmp_path, folder):
    document = one_image(None, {"coco_url": "http://host.invalid/val2017/a.png"})
    write(write(tmp_path, {"lvis_v1_val.json": document}), [f"{folder}/a.png"])
    assert first(tmp_path / "lvis_v1_val.json")["image"].decode() == f"{folder}/a.png"


@pytest.mark.parametrize("degrees", [0, 90, -90, 30, 180, 217.5])
def test_a_rotated_box_gives_the_box_around_its_corners(tmp_path, degrees):
    write(tmp_path, {"a.json": one_image(attributes={"rotation": degrees}), "a.png": b""})
    corners = np.array([-12 - 2j, -12 + 2j, 12 - 2j, 12 + 2j]) * np.exp(1j * np.radians(degrees)) + 16 + 16j
    expected = [corners.real.min(), corners.imag.min(), corners.real.max(), corners.imag.max()]
    np.testing.assert_allclose(first(tmp_path)["boxes"], [expected], atol=1e-5)


def test_a_flipped_keypoint_stays_on_its_pixel(tmp_path):
    (pixels := np.zeros([8, 8, 3], np.uint8))[3, 2] = 255
    document = one_image(image={"height": 8, "width": 8}, bbox=[1, 1, 4, 4], keypoints=[2, 3, 2, 0, 0, 0])
    root = write(tmp_path, {"a.json": document, "a.png": encoded(pixels)})
    bindings = ["EXTRA_FIELDS = ['keypoints']", "KEYPOINT_PAIRS = []", "augment.flip.probability = 1"]
    bindings += ["Pipeline.fields = ['image', 'boxes']", "MAX_BOXES = 1", "Pipeline.train = [@augment.flip()]"]
    example = at_once(ginfeed.load(data=root, batch_size=1, bindings=bindings))
    assert np.argwhere(example["image"][..., 0]).tolist() == [[3, 5]]
    assert example["keypoints"].tolist() == [[[5.5, 3.5, 2], [0, 0, 0]]]


def test_keypoints_that_do_not_count_pixels_stay_as_they_are(tmp_path):
    write(tmp_path, {"a.json": one_image(keypoints=[2, 3, 2, 4.25, 5, 1]), "a.png": b""})
    assert first(tmp_path, fields=[*FIELDS, "keypoints"])["keypoints"].tolist() == [[[2, 3, 2], [4.25, 5, 1]]]


def test_unequal_numbers_of_keypoints_matter_only_if_they_are_asked_for(tmp_path):
    (document := coco_document())["annotations"][1]["keypoints"] = [1, 2, 2]
    source = coco(str(write_coco(tmp_path, document)))
    assert boxes_in(source, "val") == BOXES
    with pytest.raises(ginfeed.DataError, match=r"annotations\[1\].*has 1 points.*add 0, 0, 0"):
        source.open("val", [*FIELDS, "keypoints"])
    document["annotations"][1]["keypoints"] += [0, 0, 0]
    assert first(write_coco(tmp_path, document), "val", [*FIELDS, "keypoints"])["keypoints"].shape[1:] == (2, 3)


def test_the_advice_for_one_split_leaves_the_others_alone(tmp_path, caplog):
    files = {f"annotations/{split}.json": one_image() for split in ("train", "val", "minival")}
    write(write(tmp_path, files), dict.fromkeys(["train/a.png", "test/a.png"], PNG))
    with pytest.raises(ginfeed.DataError) as error:
        coco(str(tmp_path)).open("val", FIELDS)
    write(tmp_path, ["train/a.png", "test/a.png"])
    assert re.findall(r"images = ({.*?})", str(error.value)) == ["{'val': '../test'}", "{'val': '../train'}"]
    source = coco(str(tmp_path), images=ast.literal_eval(re.search(r"images = ({.*?})", str(error.value))[1]))
    images = [fetch(source.open(split, FIELDS), 0)["image"] for split in ("train", "val")]
    assert images == [b"train/a.png", b"test/a.png"] and not caplog.records
    with pytest.raises(ginfeed.DataError, match="has files of the same names") as error:
        coco(str(tmp_path), images="../test").open("train", FIELDS)
    source = coco(str(tmp_path), images=ast.literal_eval(re.search(r"images = ('.*?')", str(error.value))[1]))
    assert fetch(source.open("train", FIELDS), 0)["image"] == b"train/a.png"


def test_a_size_of_zero_is_unknown(tmp_path):
    write(tmp_path, {"a.json": one_image("a.png", {"width": 0, "height": 0}), "a.png": b""})
    assert first(tmp_path)["boxes"].shape == (1, 4)


def test_captions_are_a_field_with_a_place_for_each(tmp_path):
    texts = [(30, "A cat. "), (10, "Two dogs."), (30, "Un chat noir.")]
    entries = [{"id": n, "image_id": image, "caption": text} for n, (image, text) in enumerate(texts)]
    root = write_coco(
        tmp_path, {"images": coco_document()["images"], "annotations": entries}, "annotations/captions_val2017.json"
    )
    lines = ["source.coco.annotations = 'captions'", "Pipeline.fields = ['image', 'image_id', 'caption']"]
    pipe = ginfeed.load(data=root, batch_size=3, bindings=lines)
    (batch,) = pipe.iterate("val", text_as_str=True)
    found = dict(zip(batch["image_id"].tolist(), batch["caption"].tolist(), strict=True))
    assert found == {10: ["Two dogs.", ""], 20: ["", ""], 30: ["A cat.", "Un chat noir."]}
    with pytest.raises(ginfeed.DataError, match="ask for 'caption'"):
        coco(str(root), annotations="captions").open("val", FIELDS)
    with pytest.raises(ginfeed.DataError, match=r"source\.coco\.annotations = 'captions'"):
        coco(str(write_coco(tmp_path))).open("val", ["image", "caption"])


def test_one_file_over_the_folders_of_two_splits_must_say_so(tmp_path):
    document = {"images": [{"id": n, "file_name": f"{name}/a.png"} for n, name in enumerate(["train", "test"])]}
    file = (
        write(write(tmp_path, ["train/a.png", "test/a.png"]), {"all.json": json.dumps(document).encode()}) / "all.json"
    )
    with pytest.raises(ginfeed.DataError, match="test and train") as error:
        first(file, fields=["image"])
    assert (
        len(coco(str(file), images=ast.literal_eval(str(error.value).rpartition(" = ")[2])).open("train", ["image"]))
        == 2
    )
