"""Hugging Face's folders."""

import pytest
from table_support import jsonl, tree, values

import ginfeed
from ginfeed.registry.sources.files import csv, folder
from ginfeed.registry.sources.layouts.csv import metadata


@pytest.mark.parametrize(
    "files",
    [
        {"train/metadata.csv": "file_name,label\n0/a,dog\n1/b,cat", "test/metadata.csv": "file_name,label\nc,dog"},
        {"metadata.csv": "file_name,label\ntrain/0/a,dog\ntest/c,dog\ntrain/1/b,cat"},
        {"metadata.csv": "file_name,label,split\ntrain/0/a,dog,train\ntest/c,dog,test\ntrain/1/b,cat,train"},
        {
            "train/metadata.jsonl": jsonl({"file_name": "0/a", "label": "dog"}, {"file_name": "1/b", "label": "cat"}),
            "test/metadata.jsonl": jsonl({"file_name": "c", "label": "dog"}),
        },
    ],
)
@pytest.mark.parametrize("top", ["", "data/"])
def test_metadata_gives_the_labels_and_folders_give_the_splits(tmp_path, files, top):
    tree(tmp_path / top, {**files, "train/0/a": None, "train/1/b": None, "test/c": None})
    source = csv(str(tmp_path))
    assert metadata.is_described(str(tmp_path)) and source.class_names == ["cat", "dog"]
    found = {split: values(source, "label", split) for split in source.splits}
    assert found == {"train": {"train/0/a": 1, "train/1/b": 0}, "test": {"test/c": 1}}


@pytest.mark.parametrize(
    "text",
    [
        "id,camera\n1,x",
        "image,label\na,dog\nb,cat",
        "file_name,caption\ncat/a.png,x\ndog/b.png,y",
        "file_name,label\ncat/a.png,cat\ndog/b.png,dog",
        "file_name,label\ncat/a.png,0\ndog/b.png,1",
        "file_name,caption\nimages/a.png,x",
    ],
)
def test_a_folder_is_not_claimed_for_metadata_that_would_lose_something(tmp_path, text):
    images = dict.fromkeys(["cat/a.png", "dog/b.png", "images/a.png", "masks/a.png"])
    assert not metadata.is_described(tree(tmp_path, {"metadata.csv": text, **images}))


def test_captions_leave_a_folder_its_splits_and_its_identity(tmp_path, told):
    images = dict.fromkeys(["train/a.png", "train/b.png", "test/c.png"])
    root = tree(tmp_path, {"train/metadata.csv": "file_name,text\nb.png,two\na.png,one", **images})
    source = csv(root)
    assert metadata.is_described(root) and source.identity() == folder(root).identity()
    assert values(source, "label", "test") == {"test/c.png": None} and "EXTRA_FIELDS" in told("unread_annotations")[0]
    assert values(source, "text") == {"train/a.png": b"one", "train/b.png": b"two"} and not told("unlisted_images")


@pytest.mark.parametrize("top", ["", "data/", "images/"])
def test_a_split_without_metadata_has_no_labels(tmp_path, top):
    tables = {f"{split}/metadata.csv": "file_name,label\na.png,cat" for split in ("train", "val")}
    tree(tmp_path / top, tables | dict.fromkeys(["train/a.png", "val/a.png", "test/b.png"]))
    assert values(csv(str(tmp_path)), "label", "test") == {"test/b.png": None}


def test_images_that_the_metadata_omits_get_a_warning(tmp_path, told):
    root = tree(tmp_path, {"train/metadata.csv": "file_name,label\n../a.png,cat", "a.png": None, "more/b.png": None})
    assert values(csv(root), "label") == {"a.png": 0}
    assert f"1 of the images, such as {root}/more/b.png" in told("unlisted_images")[0]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"labels.csv": ""}, "Name the table itself"),
        ({"metadata.csv": "", "metadata.jsonl": ""}, "Keep one"),
        ({"metadata.csv": "file_name\ntrain/a\nb"}, "line 3: this image is in no split's folder"),
        ({"metadata.jsonl": '[{"file_name": "a"}]'}, "line 1: it is no object"),
        ({"metadata.jsonl": '\n{"file_name": "a"},'}, "line 2: .*no comma"),
        ({"metadata.jsonl": '{"file_name": "a", "file_name": "b"}'}, "'file_name' twice"),
        ({"metadata.jsonl": '{"file_name": "a"}\n{"label": 1}'}, "line 2 has nothing under 'file_name'"),
    ],
)
def test_a_folder_in_doubt_is_refused_with_its_cause(tmp_path, files, message):
    with pytest.raises(ginfeed.DataError, match=message):
        csv(tree(tmp_path, files))
