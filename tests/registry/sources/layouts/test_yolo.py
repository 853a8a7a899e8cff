import logging
import re
import shutil

import numpy as np
import pytest
import yaml
from file_support import encoded, photo, write
from hypothesis import given, settings
from hypothesis import strategies as st
from record_support import damaged, fetch, recognized_as

import ginfeed
from ginfeed.registry.sources.files import yolo
from ginfeed.registry.sources.formats import yolo_yaml

FIELDS = ["image", "boxes", "boxes_label"]
NAMES = "names: [cat, dog]\n"
USUAL = NAMES + "train: images/train\nval: images/val\n"
LINES = {"train": b"1 .5 .5 .25 .5\n", "val": b"0 .25 .5 .5 1\n"}
BOXES = {"train": ([[0.375, 0.25, 0.625, 0.75]], [1]), "val": ([[0, 0, 0.5, 1]], [0])}
quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def write_yolo(root, text=USUAL, images="images/{}", labels="labels/{}", more=None, file="data.yaml"):
    """Each split has an `a.png`, whose content is the split's name."""
    files = {f"{images.format(split)}/a.png": split.encode() for split in LINES}
    files |= {f"{labels.format(split)}/a.txt": line for split, line in LINES.items()}
    return write(root, {**files, file: text.encode(), **(more or {})})


def examples(location, name):
    split = yolo(str(location)).open(name, FIELDS)
    rows = [fetch(split, index) for index in range(len(split))]
    return {row["image"].decode(): (row["boxes"].tolist(), row["boxes_label"].tolist()) for row in rows}


def assert_read(location):
    assert [examples(location, split) for split in BOXES] == [{split: boxes} for split, boxes in BOXES.items()]


def test_a_bare_folder_streams_boxes_in_pixels_and_images_without_objects(tmp_path):
    images = {f"images/val/{name}.png": encoded(photo()) for name in "abc"}
    root = write_yolo(tmp_path, more={**images, "labels/val/b.txt": b""})
    pipe = ginfeed.load("detection.gin", data=root, batch_size=3, bindings={"IMAGE_SIZE": 64, "MAX_BOXES": 1})
    batch = pipe.batch_at("validation", 0)
    by_name = {pipe.describe("val", index)[-5]: row for row, index in enumerate(batch["index"])}
    assert batch["boxes"][by_name["a"]].tolist() == [[0, 0, 32, 48]]
    assert [batch["boxes_valid"][by_name[name], 0] for name in "abc"] == [True, False, False]
    assert (pipe.info("val").class_names, pipe.info("val").class_ids) == (("cat", "dog"), None)


LISTS = "train: train.txt\nval: [val.txt]\n"


@pytest.mark.parametrize(
    ("text", "images", "labels", "line"),
    [
        ("train: images/train\nval: [./images/val/]\ntest:\n", "images/{}", "labels/{}", ""),
        ("train: ../train/images\nval: ../val/images\ntest: ../test/images\n", "{}/images", "{}/labels", ""),
        ("train: train\nval: val\n", "{}/images/day", "{}/labels/day", ""),
        ("train: train\nval: val\n", "{}", "{}", ""),
        ("train: Images\\train\nval: Images\\val\n", "Images/{}", "Labels/{}", ""),
        ("path: inner\ntrain: images/train\nval: images/val\n", "inner/images/{}", "inner/labels/{}", ""),
        ("path: ../datasets/pets\ntrain: train\nval: val\n", "{}/images", "{}/labels", ""),
        ("path: C:\\Users\\me\ntrain: train\nval: val\n", "{}/images", "{}/labels", ""),
        ("train: ROOT/train\nval: ROOT/val\n", "{}/images", "{}/labels", ""),
        (LISTS, "images/{}", "labels/{}", "./images/{}/a.png\r\n\r\n"),
        (LISTS, "images/{}", "labels/{}", "ROOT/images/{}/a.png"),
        (LISTS, "images/{}", "labels/{}", "\ufeffimages\\{}\\a.png"),
        (LISTS + "path: .", "images/{}", "labels/{}", "data/images/{}/a.png"),
    ],
)
def test_usual_layouts_are_read_and_recognized(tmp_path, text, images, labels, line):
    root = tmp_path / "images/pets"  # this `images` must not become `labels`
    lists = {f"{split}.txt": line.format(split).replace("ROOT", str(root)).encode() for split in LINES if line}
    write_yolo(root, NAMES + text.replace("ROOT", str(root)), images, labels, lists)
    assert_read(root / "data.yaml")
    assert list(yolo(str(root)).splits) == ["train", "val"]
    assert recognized_as(root) == recognized_as(root / "data.yaml") == ["yolo"]


def test_a_file_may_have_any_name_and_lie_apart_from_its_data(tmp_path):
    assert_read(write_yolo(tmp_path / "datasets/pets", file="pets.yml", more={"hyp.yaml": b"lr0: 1"}))
    assert_read(write(tmp_path, {"cfg/a.yaml": f"path: pets\n{USUAL}".encode()}) / "cfg")
    shutil.copy(tmp_path / "cfg/a.yaml", tmp_path / "cfg/b.yaml")
    with pytest.raises(ginfeed.DataError, match="several") as error:
        yolo(str(tmp_path / "cfg"))
    assert_read(str(error.value).rpartition("yolo:")[2])


def test_class_folders_beside_a_data_yaml_stay_class_folders(tmp_path):
    assert recognized_as(write(tmp_path, {"data.yaml": USUAL.encode(), "train/cat/a.png": b""})) == ["folder"]


def test_a_copy_whose_path_leads_to_the_original_is_refused(tmp_path, caplog):
    yolo(str(write_yolo(tmp_path / "pets", f"path: pets\n{USUAL}")))
    assert not caplog.text
    with pytest.raises(ginfeed.DataError, match="remove 'path'"):
        yolo(str(shutil.copytree(tmp_path / "pets", tmp_path / "copy")))
    assert_read(write_yolo(tmp_path / "copy"))


def test_one_folder_that_holds_those_of_two_splits_must_be_listed(tmp_path):
    with pytest.raises(ginfeed.DataError, match=r"train and validation.* list them in brackets"):
        examples(write_yolo(tmp_path, NAMES + "train: images"), "train")
    assert examples(write_yolo(tmp_path, NAMES + "train: [images/train, images/val]"), "train") == BOXES


def test_a_roboflow_path_that_exists_both_ways_is_refused(tmp_path):
    root = write_yolo(tmp_path / "pets", NAMES + "train: ../train/images", "{}/images", "{}/labels")
    write(tmp_path, ["train/images/other.png"])
    with pytest.raises(ginfeed.DataError, match="can mean"):
        examples(root, "train")


@pytest.mark.parametrize("file", ["data.yaml", "train.txt"])
def test_the_advice_for_a_path_of_another_machine_works(tmp_path, file):
    wrong = "/content/pets/images/train" + ("/a.png" if file == "train.txt" else "")
    texts = {"data.yaml": NAMES + "train: train.txt", file: NAMES + f"train: {wrong}" if file == "data.yaml" else wrong}
    more = {name: text.encode() for name, text in texts.items()} | {"images/train/a.png": encoded(photo())}
    root = write_yolo(tmp_path, more=more)
    with pytest.raises(ginfeed.DataError) as error:
        examples(root, "train")
    (root / file).write_text(texts[file].replace(wrong, re.search(r"write ([^ ,]+)", str(error.value))[1]))
    assert examples(write(root, {"images/train/a.png": b"train"}), "train") == {"train": BOXES["train"]}


def test_the_advice_for_labels_that_pair_with_no_image_works(tmp_path):
    (write_yolo(tmp_path) / "labels/train/a.txt").rename(wrong := tmp_path / "labels/train/a.png.txt")
    with pytest.raises(ginfeed.DataError, match=r"no label file.*a\.png\.txt") as error:
        examples(tmp_path, "train")
    wrong.rename(re.search(r"put its labels in (\S+)\.$", str(error.value))[1])
    assert_read(tmp_path)


def test_files_without_a_partner_are_reported_and_both_kinds_at_once_refused(tmp_path, caplog):
    caplog.set_level(logging.INFO, "ginfeed")
    examples(write_yolo(tmp_path, more={"images/val/b.png": b"", "labels/val/classes.txt": b"cat"}), "val")
    assert "1 of the 2 images" in caplog.text and "WARNING" not in caplog.text
    with pytest.raises(ginfeed.DataError, match=r"b\.png has no annotations.*labels/val/B\.txt"):
        examples(write(tmp_path, {"labels/val/B.txt": b""}), "val")


def test_keypoints_are_read_by_kpt_shape(tmp_path, caplog):
    caplog.set_level(logging.INFO, "ginfeed")
    label = {"labels/val/a.txt": b"0 .5 .5 1 1 .25 .5 1 .1 .1 0"}
    source = yolo(str(write_yolo(tmp_path, USUAL + "kpt_shape: [2, 3]\nflip_idx: [1, 0]", more=label)))
    assert fetch(source.open("val", [*FIELDS, "keypoints"]), 0)["keypoints"].tolist() == [[[0.25, 0.5, 1], [0, 0, 0]]]
    assert "keypoints" not in fetch(source.open("val", FIELDS), 0)
    assert "EXTRA_FIELDS = ['keypoints']" in caplog.text


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("names:\n  1: no\n  '0': 010\nnc: 2", ["010", "no"]),
        ("nc: 2.0\nnames:", ["class_0", "class_1"]),
        ("base: &all [a, é]\nnames: *all", ["a", "é"]),
    ],
)
def test_class_names_are_kept_as_written(tmp_path, text, names):
    assert yolo(str(write_yolo(tmp_path, f"\ufefftrain: images/train\n{text}"))).class_names == names


def test_nothing_in_the_file_is_run(tmp_path):
    run = f"open('{tmp_path}/ran', 'w')"
    text = f'download: "{run}"\nother: !!python/object/apply:exec ["{run}"]\ntest: absent\n'
    assert_read(write_yolo(tmp_path, USUAL + text))
    assert not (tmp_path / "ran").exists()


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no 'train'"),
        ("train: [a", "as YAML"),
        ("train: {a: b}", "'train' must be"),
        ("train: a", "'names' must give"),
        ("train: a\nnames: cat, dog", "'names' must give"),
        ("train: a\nnames: {1: a, 2: b}", "lacks 0"),
        ("train: a\nnames: {0: a, 0: b}", "line 2 repeats the key '0'"),
        ("train: a\nnames: {a: 0}", "'names' has 'a'"),
        ("train: a\nnames: [a b]\nnc: 2", "'nc' is 2, but 'names' has 1"),
        ("train: a\nnc: 999999999", "from 0 to 100,000"),
        ("train: a\nnc: 1\nkpt_shape: [17]", "kpt_shape"),
        ("train: a\nnc: 1", "there is no .*/a. "),
        ("train: images/train\nnc: 1", r"a\.txt has the class 1, and .*data\.yaml has 1"),
        pytest.param(ALIASES + "train: a\nnames: *a30", "'names' must give", id="aliases"),
        pytest.param(ALIASES + "train: a\nnc: *a30", "'nc' has a list", id="aliases as a number"),
        pytest.param("[" * 100_000, "16 levels", id="deep"),
        pytest.param("#" * 2**19, "262,144 bytes", id="large"),
    ],
)
def test_a_wrong_file_is_named(tmp_path, text, message):
    with pytest.raises(ginfeed.DataError, match=message) as error:
        examples(write_yolo(tmp_path, text), "train")
    assert "data.yaml" in str(error.value)


@quick
@given(st.lists(st.text(min_size=1), min_size=1, max_size=4), st.booleans(), st.booleans())
def test_names_that_pyyaml_writes_are_read_back(tmp_path_factory, names, as_dict, flow):
    text = yaml.safe_dump(
        {"train": "a", "names": dict(enumerate(names)) if as_dict else names}, default_flow_style=flow
    )
    (file := tmp_path_factory.getbasetemp() / "written.yaml").write_text(text)
    assert yolo_yaml.read(str(file)).class_names == names


POSES = f"path: .\n{USUAL}nc: 2\nkpt_shape: [2, 3]\nflip_idx: [1, 0]".encode()


@quick
@given(damaged(POSES))
def test_a_damaged_file_is_read_or_named(tmp_path_factory, content):
    (file := tmp_path_factory.getbasetemp() / "damaged.yaml").write_bytes(content)
    try:
        assert yolo_yaml.read(str(file)).class_names
    except ginfeed.DataError as error:
        assert str(file) in str(error) and content != POSES


def test_identity_follows_labels_and_names_but_not_the_path(tmp_path):
    changes = [{}, {}, {"labels/val/a.txt": b"0 .25 .5 .5 .9"}, {"data.yaml": USUAL.replace("dog", "eel").encode()}]
    identities = [yolo(str(write_yolo(tmp_path / str(n), more=more))).identity() for n, more in enumerate(changes)]
    assert identities[0] == identities[1] and len(np.unique(identities)) == 3


def test_a_label_file_that_comes_or_goes_is_noticed(tmp_path):
    assert examples(write_yolo(tmp_path, more={"images/val/b.png": b"b"}), "val")["b"] == ([], [])
    (tmp_path / "labels/val/a.txt").rename(tmp_path / "labels/val/b.txt")
    assert examples(tmp_path, "val") == {"val": ([], []), "b": BOXES["val"]}


def test_a_whole_folder_without_labels_gets_a_warning(tmp_path, caplog):
    write_yolo(tmp_path, NAMES + "train: [images/train, images/more]", more={"images/more/b.png": b"more"})
    assert examples(tmp_path, "train")["more"] == ([], []) and "labels/more/b.txt" in caplog.text
