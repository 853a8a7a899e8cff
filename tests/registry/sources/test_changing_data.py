"""A source sees one state of its data. The reference is a second source, asked before the change."""

import json
import os
import pickle
import shutil
import time

import numpy as np
import pytest
import tensorflow as tf
from annotation_support import coco_document, write_coco
from file_support import encoded, photo, write
from record_support import fetch

import ginfeed
from ginfeed.registry.sources import file_sizes
from ginfeed.registry.sources.files import coco, csv, folder, yolo
from support import noise

IMAGES = ["train/cat/a.jpg", "train/dog/b.jpg"]
BOXES = {"train/cat/a.txt": b"0 .5 .5 .2 .2", "train/dog/b.txt": b"1 .5 .5 .4 .4\n0 .3 .3 .1 .1"}
OTHER_BOXES = {"train/cat/a.txt": b"1 .5 .5 .25 .25"}
FIELDS = ["image", "label", "boxes"]


def tree(root):
    write(root, IMAGES)
    return lambda: folder(str(root)), {"train/eel/c.jpg": b"c"}


def patterns(root):
    write(write(root, IMAGES), BOXES)
    texts = {"image": "{split}/*/{name}.jpg", "boxes": "{split}/*/{name}.txt"}
    return lambda: folder(str(root), patterns=texts), OTHER_BOXES


def table(root):
    write(write(root, IMAGES), {"t.csv": b"path,label\ntrain/cat/a.jpg,cat\ntrain/dog/b.jpg,dog"})
    return lambda: csv(str(root / "t.csv")), {"t.csv": b"path,label\ntrain/cat/a.jpg,eel"}


def in_coco(root):
    write_coco(root, file="t.json", images="train")
    return lambda: coco(str(root / "t.json")), {"t.json": json.dumps({**coco_document(), "annotations": []}).encode()}


def in_yolo(root):
    write(write(root, IMAGES), {**BOXES, "data.yaml": b"train: train\nnc: 2"})
    return lambda: yolo(str(root)), OTHER_BOXES


def swap_folder(file, edits, root):
    os.rename(root / "train", root / ".old")
    os.rename(root / ".next", root / "train")


CHANGES = {
    "added": lambda file, edits, root: write(root, {"train/cat/new.jpg": b"new", **edits}),
    "removed": lambda file, edits, root: file.unlink(),
    "renamed": lambda file, edits, root: file.rename(file.with_stem("other")),
    "resized": lambda file, edits, root: file.write_bytes(b"x"),
    "folder removed": lambda file, edits, root: shutil.rmtree(file.parent),
    "folder swapped": swap_folder,
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("form", [tree, patterns, table, in_coco, in_yolo])
def test_identity_and_reads_keep_to_the_files_that_were_opened(form, change, tmp_path):
    make, edits = form(write(tmp_path, {".next/cat/a.jpg": b"x"}))
    before, split = make().identity(), (source := make()).open("train", FIELDS)
    first, where = fetch(split, 0), split.describe(0)
    CHANGES[change](tmp_path / where, edits, tmp_path)
    assert source.identity() == before and split.describe(0) == where
    if change == "added":
        assert make().identity() != before
        np.testing.assert_equal(fetch(split, 0), first)
    else:
        with pytest.raises(tf.errors.OpError, match=r"changed in size|No such file"):
            fetch(split, 0)


@pytest.mark.parametrize("change", list(CHANGES)[1:])
@pytest.mark.parametrize("form", [tree, patterns, table, in_coco, in_yolo])
def test_a_split_too_large_to_measure_refuses_a_late_identity(form, change, tmp_path, monkeypatch):
    monkeypatch.setattr(file_sizes, "MOST_MEASURED_ON_OPENING", 1)
    monkeypatch.setattr(file_sizes, "_SAMPLED", 1)
    make, edits = form(write(tmp_path, {".next/cat/a.jpg": b"x"}))
    before, calm, late = make().identity(), make(), make()
    split, _ = calm.open("train", FIELDS), late.open("train", FIELDS)
    assert calm.identity() == before
    time.sleep(0.02)  # a file's times are coarser than the clock
    CHANGES[change](tmp_path / split.describe(1), edits, tmp_path)
    with pytest.raises(ginfeed.DataError, match="has changed"):
        late.identity()
    assert calm.identity() == before
    with pytest.raises(tf.errors.OpError, match=r"changed in size|No such file"):
        fetch(split, 1)


def test_a_small_split_may_change_until_it_is_opened(tmp_path, monkeypatch):
    monkeypatch.setattr(file_sizes, "MOST_MEASURED_ON_OPENING", 1)
    source = folder(str(write(tmp_path, [*IMAGES, "val/cat/c.jpg"])))
    source.open("train", FIELDS)
    time.sleep(0.02)
    write(tmp_path, {"val/cat/c.jpg": b"c"})
    assert fetch(source.open("val", FIELDS), 0)["image"] == b"c"
    assert source.identity() == folder(str(tmp_path)).identity()


def test_a_split_that_is_opened_after_the_identity_is_the_one_that_it_describes(tmp_path):
    source = folder(str(write(tmp_path, [*IMAGES, "val/cat/c.jpg"])))
    source.identity()
    write(tmp_path, {"val/cat/d.jpg": b"d", "val/eel/e.jpg": b"e", "val/cat/c.jpg": b"c"})
    split = source.open("val", FIELDS)
    assert len(split) == 1 and source.class_names == ["cat", "dog"]
    with pytest.raises(tf.errors.OpError, match="changed in size"):
        fetch(split, 0)


@pytest.mark.parametrize("cache", [False, "disk"])
def test_a_pipeline_keeps_its_fingerprint_and_never_gives_a_replaced_file(cache, tmp_path):
    def load():
        return ginfeed.load(data=tmp_path, batch_size=2, bindings={"CACHE": cache})

    write(tmp_path, {name: encoded(photo(seed=seed)) for seed, name in enumerate(IMAGES)})
    before, pipe = load().fingerprint, load()
    assert pipe.batch_at("train", 0)["valid"].all()
    write(tmp_path, {"train/cat/new.jpg": encoded(photo()), IMAGES[0]: encoded(photo(), "JPEG")})
    assert pipe.fingerprint == before != load().fingerprint
    with pytest.raises(ginfeed.DataError, match=r"cat/a\.jpg .*: its file has changed in size .* a new pipeline"):
        pipe.batch_at("train", 0)
    if not cache:
        assert load().batch_at("train", 0)["valid"].all()


def test_arrays_are_as_they_were_given():
    fields = {"image": noise(2), "label": np.array([0, 1])}
    before, source = ginfeed.from_arrays(train=fields).identity(), ginfeed.from_arrays(train=fields)
    split = source.open("train", FIELDS)
    fields["image"][:], fields["label"][:] = 0, 7
    assert source.identity() == before and np.array_equal(fetch(split, 1)["image"], noise(2)[1])


@pytest.mark.parametrize("place", [slice(1, 2), slice(3, 3)], ids=["item", "length"])
def test_a_data_set_keeps_its_identity_and_cannot_be_opened_again_once_changed(place):
    items = [(image, 0) for image in noise(3)]
    before, source = ginfeed.from_dataset(train=items).identity(), ginfeed.from_dataset(train=items)
    split = source.open("train", FIELDS)
    items[place] = [(items[0][0], 1)]
    assert source.identity() == before != ginfeed.from_dataset(train=items).identity()
    with pytest.raises(ginfeed.DataError, match="call from_dataset again"):
        source.open("train", FIELDS)
    assert fetch(ginfeed.from_dataset(train=items).open("train", FIELDS), place.start)["label"] == 1
    if len(items) > 3:
        with pytest.raises(tf.errors.OpError, match="had 3 items when it was opened, and now has 4"):
            fetch(split, 0)


def test_a_pickled_pipeline_finds_its_table_unchanged_with_extra_fields(tmp_path):
    write(tmp_path, {"a.jpg": b"a", "t.csv": b"path,label,age\na.jpg,cat,3"})
    pipe = ginfeed.load(data=tmp_path / "t.csv", batch_size=1, bindings={"EXTRA_FIELDS": ["age"]})
    assert pipe.fingerprint == pickle.loads(pickle.dumps(pipe)).fingerprint
