"""Data whose leftovers or names would change the result is read rightly, or refused with a remedy that works."""

import ast
import json
import re

import numpy as np
import pytest
from annotation_support import coco_document, write_coco
from file_support import encoded, npy, photo, write
from folder_support import XML, advised, examples, tree
from record_support import fetch

import ginfeed
from ginfeed.registry.sources.files import coco, csv, folder, yolo
from ginfeed.registry.sources.records import shard_files, shard_names
from ginfeed.registry.sources.rules import splits

BOXES = ("image", "boxes", "boxes_label")
BOX = b"0 0.5 0.5 0.5 0.5\n"
YAML = b"train: images/train\nval: images/val\nnames: [a, b]\n"


def refusal(function, *arguments, **keywords):
    with pytest.raises(ginfeed.DataError) as error:
        function(*arguments, **keywords)
    return str(error.value)


def boxes_of(source, split="train"):
    opened = source.open(split, BOXES)
    rows = [fetch(opened, index) for index in range(len(opened))]
    return {row["file_name"].decode(): np.round(row["boxes"].astype(float), 3).tolist() for row in rows}


def test_a_table_of_images_in_the_folders_of_two_splits_is_not_one_split(tmp_path):
    tree(tmp_path, "images/{train,test}/a.jpg")
    file = write(tmp_path, {"t.csv": b"path,label\nimages/train/a.jpg,x\nimages/test/a.jpg,y"}) / "t.csv"
    assert "split_column = ''" in refusal(csv, str(file))
    assert len(csv(str(file), split_column="").open("train", ())) == 2


def test_a_class_called_train_is_no_split(tmp_path):
    tree(tmp_path, "val/{train,bus}/a.jpg")
    write(tmp_path, {"t.csv": b"path,label\nval/train/a.jpg,train\nval/bus/a.jpg,bus"})
    assert csv(f"{tmp_path}/t.csv").class_names == ["bus", "train"]


def test_metadata_in_deeper_folders_of_splits_is_not_one_split(tmp_path):
    tree(tmp_path, "images/{train,test}/a.jpg")
    write(tmp_path, {f"images/{split}/metadata.csv": b"file_name,label\na.jpg,x" for split in ("train", "test")})
    assert csv(str(tmp_path)).splits == csv(f"{tmp_path}/images").splits == ["test", "train"]


def test_an_unread_list_of_a_test_set_is_refused(tmp_path):
    write(tree(tmp_path, "{cat,dog}/{a,b}.jpg"), {"train.txt": b"cat/a.jpg\ndog/a.jpg", "test.txt": b"cat/b.jpg"})
    found = examples(tmp_path, **advised(refusal(examples, tmp_path)))
    assert found == {"train": ["cat/a.jpg cat", "dog/a.jpg dog"], "test": ["cat/b.jpg cat"]}
    write(tmp_path, {"test.txt": b"A note that names no image."})
    assert len(examples(tmp_path)["train"]) == 4


def shards(location):
    found = shard_files.find_splits(str(location), shard_names.ShardFormat("any", "tar|parquet"))
    return {split: len(paths) for split, paths in found.items()}


@pytest.mark.parametrize(
    ("names", "pattern"),
    [(["d/train/0.parquet", "d/test/0.parquet"], "d/{}/*.parquet"), (["train-0.tar", "test-0.tar"], "{}-[0-9].tar")],
)
def test_a_pattern_over_the_shards_of_two_splits_must_say_so(tmp_path, names, pattern):
    pattern = f"{write(tmp_path, names)}/{pattern}"
    assert "{split}" in refusal(shards, pattern.format("*"))
    assert shards(pattern.format("{split}")) == {"test": 1, "train": 1}
    assert shards(pattern.format("{train,test}")) == {"train": 2}


def test_a_shard_that_is_missing_between_others_is_refused(tmp_path):
    message = refusal(shards, write(tmp_path, [f"train-{n}.tar" for n in (0, 1, 3)]))
    assert "shard 2 of 0 to 3" in message and shards(re.search("pattern '(.*)'", message)[1]) == {"train": 3}


def test_spark_s_files_are_one_split(tmp_path):
    assert shards(write(tmp_path, [f"part-0000{n}-ab12-c000.snappy.parquet" for n in range(3)])) == {"train": 3}


def test_classes_in_a_folder_of_images_keep_their_labels(tmp_path):
    tree(tmp_path, "train/{cat,dog}/images/a.jpg", "val/images/{cat,dog}/b.jpg")
    assert examples(tmp_path)["val"] == ["val/images/cat/b.jpg cat", "val/images/dog/b.jpg dog"]


def test_two_spellings_of_a_class_are_refused_unless_both_are_listed(tmp_path):
    message = refusal(examples, tree(tmp_path, "train/{cat,dog}/a.jpg", "val/Cat/a.jpg"))
    names = ast.literal_eval(re.search(r"class_names = (.*)", message)[1])
    assert examples(tmp_path, class_names=names)["val"] == ["val/Cat/a.jpg Cat"]


@pytest.mark.parametrize("name", ["trian", "training", "Train", "tain"])
def test_two_spellings_of_a_split_are_refused(tmp_path, name):
    assert "spell them alike" in refusal(examples, tree(tmp_path, f"{{train,{name}}}/cat/a.jpg"))


@pytest.mark.parametrize(
    "pair", ["trainA trainB", "train trainA", "train rain", "test rest", "val validation", "train train2", "val eval"]
)
def test_splits_that_may_be_meant_are_no_misspellings(pair):
    assert not splits.is_misspelling(*pair.split())


@pytest.mark.parametrize("name", ["Train", "training"])
def test_any_spelling_of_train_is_trained_on(tmp_path, name):
    files = {f"{split}/{label}/a.png": encoded(photo()) for split in (name, "Testing") for label in "ab"}
    pipe = ginfeed.load("photos.gin", data=write(tmp_path, files), batch_size=1)
    assert pipe.describe("train", 0) == pipe.describe(name, 0) and "Testing" in pipe.describe("test", 0)
    assert ginfeed.api.engine_of(pipe).data.default_training(name) is True


@pytest.mark.parametrize("classes", ["bullet_train,test_tube", "input,target"])
def test_classes_may_have_words_for_splits_and_fields(tmp_path, classes):
    one, other = classes.split(",")
    assert examples(tree(tmp_path, f"{one}/x.jpg", f"{other}/y.jpg")) == {
        "train": [f"{one}/x.jpg {one}", f"{other}/y.jpg {other}"]
    }


def test_arrays_are_not_lost_to_a_few_previews(tmp_path):
    files = {f"{label}/{n}.npy": npy(np.zeros([4, 4], np.uint8)) for label in "ab" for n in range(5)}
    write(tree(tmp_path, "{a,b}/preview.png"), files)
    assert len(examples(tmp_path, **advised(refusal(examples, tmp_path)))["train"]) == 10


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ("labels/train/b.jpg.txt", "labels/train/b.txt"),
        ("images/train/b.txt", "labels/train/b.txt"),
        ("labels/valid/c.txt", "labels/val/c.txt"),
    ],
)
def test_a_yolo_label_file_in_the_wrong_place_is_refused(tmp_path, wrong, right):
    tree(tmp_path, "images/train/{a,b}.jpg", "images/val/c.jpg")
    labels = {"labels/train/a.txt", "labels/train/b.txt", "labels/val/c.txt"} - {right} | {wrong}
    write(tmp_path, {"data.yaml": YAML, **dict.fromkeys(labels, BOX)})
    split = right.split("/")[1]
    assert wrong in refusal(boxes_of, yolo(str(tmp_path)), split)
    (tmp_path / right).parent.mkdir(exist_ok=True)
    (tmp_path / wrong).rename(tmp_path / right)
    assert all(boxes_of(yolo(str(tmp_path)), split).values())


def test_backgrounds_beside_captions_and_unlisted_images_are_read(tmp_path):
    tree(tmp_path, "images/train/{a,b,c}.jpg", "labels/train/{a,c}.txt")
    listed = b"./images/train/a.jpg\n./images/train/b.jpg"
    write(tmp_path, {"data.yaml": b"train: t.txt\nnc: 1", "t.txt": listed, "images/train/b.txt": b"An empty road."})
    assert sorted(map(len, boxes_of(yolo(str(tmp_path))).values())) == [0, 1]


def with_line(root, line, more=b""):
    tree(root, "images/train/a.jpg")
    return yolo(str(write(root, {"data.yaml": b"train: images/train\nnc: 2\n" + more, "labels/train/a.txt": line})))


def test_a_pose_is_not_read_as_a_polygon(tmp_path):
    line = b"1 .25 .4 .3 .4 .2 .3 .3 .5"
    shape = re.search(r"kpt_shape: \[.*?\]", refusal(boxes_of, with_line(tmp_path, line)))[0]
    assert boxes_of(with_line(tmp_path, line, shape.encode())) == {"images/train/a.jpg": [[0.1, 0.2, 0.4, 0.6]]}
    assert boxes_of(with_line(tmp_path, line + b" .25 .4")) == {"images/train/a.jpg": [[0.2, 0.3, 0.3, 0.5]]}


def test_an_oriented_box_may_reach_out_of_its_image(tmp_path):
    source = with_line(tmp_path, b"0 -0.03 .2 .2 .1 .3 .4 .07 .5")
    assert boxes_of(source) == {"images/train/a.jpg": [[0, 0.1, 0.3, 0.5]]}


def test_an_absolute_path_that_is_absent_is_not_replaced_unasked(tmp_path):
    assert "remove the line" in refusal(with_line, tmp_path, BOX, b"path: /no/such/folder")
    assert boxes_of(with_line(tmp_path, BOX))


def test_darknet_s_names_are_classes_and_no_image(tmp_path):
    write(tree(tmp_path, "a.jpg", "a.txt"), {"_darknet.labels": b"cat\ndog"})
    source = folder(str(tmp_path), patterns={"image": "{name}.*", "boxes": "{name}.txt"})
    assert source.class_names == ["cat", "dog"] and list(boxes_of(source)) == ["a.jpg"]


def test_xml_is_read_in_any_case_and_in_its_declared_encoding(tmp_path):
    text = '<?xml version="1.0" encoding="gb2312"?>' + XML.format("猫")
    write(tree(tmp_path, "{a,b}.jpg"), {"a.XML": text.encode("gb2312"), "b.xml": XML.format("猫").encode()})
    source = folder(str(tmp_path), patterns={"image": "{name}.jpg", "boxes": "{name}.xml"})
    assert source.class_names == ["猫"] and all(boxes_of(source).values())


def test_coco_s_ids_may_be_text_in_some_places(tmp_path):
    document = coco_document()
    expected = boxes_of(coco(str(write_coco(tmp_path / "a", document))), "val")
    for entry in document["annotations"]:
        entry |= {key: str(entry[key]) for key in ("category_id", "image_id")}
    assert boxes_of(coco(str(write_coco(tmp_path / "b", document))), "val") == expected


def test_a_coco_image_whose_boxes_are_under_two_ids_is_refused(tmp_path):
    document = coco_document()
    twice = json.loads(json.dumps(document))
    twice["images"].append({**document["images"][0], "id": 31})
    twice["annotations"][0]["image_id"] = 31
    assert "one entry" in refusal(boxes_of, coco(str(write_coco(tmp_path, twice))), "val")
    assert len(boxes_of(coco(str(write_coco(tmp_path, document))), "val")["é30.png"]) == 2


@pytest.mark.parametrize(
    ("paths", "file", "text"),
    [
        ("train/{a,b}.jpg", "labels.csv", "image,label\ntrain/a.jpg,cat\ntrain/b.jpg,dog"),
        ("train/site{A,B}/{a,b}.jpg", "train/metadata.csv", "file_name,category\nsiteA/a.jpg,cat\nsiteA/b.jpg,dog"),
        ("images/{a,b}.jpg", "list.txt", "images/a.jpg 0\nimages/b.jpg 1"),
        ("{cat,dog}/{a,b}.jpg", "t.csv", "path,label,split\ncat/a.jpg,cat,train\ndog/b.jpg,dog,test"),
    ],
)
def test_an_unread_table_of_labels_or_splits_is_refused_with_both_ways_on(tmp_path, paths, file, text):
    message = refusal(examples, write(tree(tmp_path, paths), {file: text.encode()}), ("image", "label"))
    assert csv(re.search("'csv:(.*?)'", message)[1]).num_classes == 2
    assert examples(tmp_path, ("image", "label"), **advised(message))["train"]


@pytest.mark.parametrize(
    ("paths", "file", "text"),
    [
        ("train/{cat,dog}/{a,b}.jpg", "birds.csv", "path,label\ntrain/cat/a.jpg,0\ntrain/dog/a.jpg,1"),
        ("test/{a,b}.jpg", "sample.csv", "id,target\na,0.5\nb,0.5"),
        ("images/{a,b}.jpg", "captions.txt", "image,caption\na.jpg,A cat\nb.jpg,A dog on a red mat"),
        ("train/{1,2}.jpg", "log.csv", "epoch,loss\n" + "".join(f"{n},0.{n}\n" for n in range(1, 30))),
    ],
)
def test_an_unread_table_that_changes_nothing_is_left_alone(tmp_path, paths, file, text):
    assert all(examples(write(tree(tmp_path, paths), {file: text.encode()}), ("image", "label")).values())


@pytest.mark.parametrize("names", ["giraffe girafe", "monkey monkye", "café cafe", "sea_lion sea-lion"])
def test_a_class_that_is_misspelt_in_one_split_is_refused(tmp_path, names):
    right, wrong = names.split()
    assert "spell them alike" in refusal(
        examples, tree(tmp_path, f"train/{{ant,{right}}}/a.jpg", f"val/{{ant,{wrong}}}/a.jpg")
    )
    text = "path,label\n" + f"a,{right}\n" * 10 + f"a,{wrong}\n"
    assert "spell them alike" in refusal(csv, str(write(tmp_path, {"t.csv": text.encode()}) / "t.csv"))


@pytest.mark.parametrize("names", ["cat,car", "cart,cat", "horse,house", "plane,planet", "trail,trial", "e,é"])
def test_classes_that_are_merely_alike_are_read(tmp_path, names):
    assert len(folder(str(tree(tmp_path, f"train/{{{names}}}/a.jpg"))).class_names) == 2


def test_a_split_without_metadata_does_not_lose_the_labels_of_its_folders(tmp_path):
    write(
        tree(tmp_path, "train/{a,b}.jpg", "val/{cat,dog}/a.jpg"),
        {"train/metadata.csv": b"file_name,label\na.jpg,cat\nb.jpg,dog"},
    )
    assert "Add a metadata file" in refusal(csv(str(tmp_path)).open, "val", ["image", "label"])
