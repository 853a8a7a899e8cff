import hashlib
import os
import shutil

import numpy as np
import pytest
import tensorflow as tf
from file_support import encoded, photo, write
from record_support import fetch, recognized_as, rows

import ginfeed
from ginfeed.registry.sources.files import folder
from support import noise

FIELDS = ("image", "label")


def contents(location, split="train", **parameters):
    """Each file's class, by the path that the file holds."""
    source = folder(str(location), **parameters)
    found = rows(source.open(split, FIELDS))
    assert len({row["image"] for row in found}) == len(found)
    return {os.fsdecode(row["image"]): source.class_names[row["label"]] for row in found}


def only_image(path):
    return {"image": path.encode(), "file_name": path.encode()}


def test_pipeline_gives_each_file_with_its_class_and_takes_val_for_validation(tmp_path):
    pixels, names = noise(4), ["train/cat/a.png", "train/dog/b.png", "train/emu/c.png", "val/emu/d.jpg"]
    write(tmp_path, {name: encoded(image) for name, image in zip(names, pixels, strict=True)})
    pipe = ginfeed.load(data=tmp_path, batch_size=1)
    (batch,) = pipe.iterate("validation")
    assert pipe.info("val").class_names == ("cat", "dog", "emu") and batch["label"] == [2]
    np.testing.assert_array_equal(batch["image"][0], pixels[3])
    assert pipe.describe("validation", 0) == f"{tmp_path}/val/emu/d.jpg"


def test_files_are_ordered_by_the_hash_of_their_relative_path(tmp_path):
    names = [f"train/{kind}/{number}.jpg" for kind in "ab" for number in range(20)]
    assert list(contents(write(tmp_path, names))) == sorted(names, key=lambda n: hashlib.sha256(n.encode()).digest())


@pytest.mark.parametrize(
    "classes",
    [["cat", "dog"], ["train", "boat"], ["only"], ["license", "README"], ["bullet_train", "test_tube", *"abcdefghi"]],
)
def test_class_folders_alone_are_the_split_train(tmp_path, classes):
    write(tmp_path, [f"{name}/1.jpg" for name in classes])
    assert folder(str(tmp_path)).splits == ["train"] and recognized_as(tmp_path) == ["folder"]
    assert contents(tmp_path) == {f"{name}/1.jpg": name for name in classes}


def test_odd_names_are_all_read(tmp_path):
    files = ["A.JPG", "b.Jpeg", "no extension", "猫 é.png", "[x]*?{a}.jpg", os.fsdecode(b"\xff\xfe.jpg"), "a\nb.jpg"]
    classes = ["chat é", "[a-z]*", os.fsdecode(b"caf\xe9")]
    expected = {f"train/{kind}/{name}": kind for kind in classes for name in [*files, "deeper/c.heic"]}
    root = write(tmp_path / "data [1] *", list(expected))
    assert contents(root) == expected and recognized_as(root) == ["folder"]
    split = folder(str(root)).open("train", FIELDS)
    shown = {f"{root}/{path}".encode(errors="surrogateescape").decode(errors="backslashreplace") for path in expected}
    assert {split.describe(index) for index in range(len(split))} == shown
    assert folder(str(root)).identity().encode().startswith(r"('folder', ['[a-z]*', 'caf\udce9', 'chat é']".encode())


def test_clutter_is_neither_a_split_a_class_nor_an_example(tmp_path):
    clutter = [".DS_Store", "._a.jpg", "Thumbs.db", "desktop.ini", "notes.txt", "LICENSE", "a.jpg:Zone.Identifier"]
    clutter += ["__MACOSX/a.jpg", ".ipynb_checkpoints/a.jpg", "@eaDir/a.jpg", "$RECYCLE.BIN/a.jpg"]
    write(tmp_path, ["train/cat/a.jpg", *(above + name for above in ("", "train/", "train/cat/") for name in clutter)])
    source = folder(str(tmp_path))
    assert (source.splits, source.class_names) == (["train"], ["cat"])
    assert contents(tmp_path) == {"train/cat/a.jpg": "cat"}


def test_folder_without_images_is_no_split_and_as_a_class_it_warns(tmp_path, caplog):
    write(tmp_path, ["train/cat/a.jpg", "train/dog/b.jpg", "checkpoints/best/m.pt", "logs/a/events.out.1"])
    source = folder(str(tmp_path))
    assert (source.splits, source.class_names, caplog.text) == (["train"], ["cat", "dog"], "")
    assert folder(str(write(tmp_path, ["train/emu/notes.txt"]))).class_names == ["cat", "dog", "emu"]
    assert "['emu'] hold no image" in caplog.text


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["pets/train/cat/a.jpg", "pets/val/cat/a.jpg"], "holds more folders"),
        (["train/cat.1.jpg", "test1/1.jpg"], "look like splits"),
        (["seg_train/sea/a.jpg", "seg_test/sea/b.jpg", "seg_pred/c.jpg"], "look like splits"),
    ],
)
def test_split_folders_are_not_taken_for_classes_unless_these_are_bound(tmp_path, names, message):
    with pytest.raises(ginfeed.DataError, match=message):
        contents(write(tmp_path, names))
    assert contents(tmp_path, class_names=sorted({name.split("/")[0] for name in names})).keys() == set(names)


def test_unlabelled_images_folder_leaves_the_classes_of_train(tmp_path):
    write(tmp_path, ["train/cat/images/a.jpg", "train/dog/images/b.jpg", "test/images/c.jpg"])
    assert contents(tmp_path) == {"train/cat/images/a.jpg": "cat", "train/dog/images/b.jpg": "dog"}
    assert fetch(folder(str(tmp_path)).open("test", FIELDS), 0) == only_image("test/images/c.jpg")


def test_links_are_followed_and_their_loops_are_not(tmp_path):
    write(tmp_path, ["data/train/cat/a.jpg", "elsewhere/b.jpg", "c.jpg"])
    train = tmp_path / "data/train"
    links = {"dog": "../../elsewhere", "cat/c.jpg": "../../../c.jpg", "cat/here": ".", "cat/up": "..", "top": ".."}
    for name, target in links.items():
        (train / name).symlink_to(target)
    assert contents(tmp_path / "data") == {"data/train/cat/a.jpg": "cat", "c.jpg": "cat", "elsewhere/b.jpg": "dog"}
    assert folder(str(tmp_path / "data")).class_names == ["cat", "dog"]


@pytest.mark.parametrize("target", ["gone.jpg", "a.jpg"])
def test_broken_link_is_a_bad_record_and_is_not_left_out(tmp_path, target):
    (tmp_path / "cat").mkdir()
    (tmp_path / "cat/a.jpg").symlink_to(target)
    with pytest.raises(tf.errors.OpError, match=r"a\.jpg"):
        fetch(folder(str(tmp_path)).open("train", FIELDS), 0)


def test_one_class_table_serves_splits_that_each_lack_a_class(tmp_path):
    source = folder(str(write(tmp_path, ["train/a/1.jpg", "train/cafe\u0301/2.jpg", "test/caf\xe9/3", "test/b/4.jpg"])))
    assert source.class_names == ["a", "b", "caf\xe9"]
    assert [sorted(source.open(split, FIELDS).labels()) for split in ("train", "test")] == [[0, 2], [1, 2]]


@pytest.mark.parametrize(("names", "warns"), [(range(11), True), (range(1, 4), True), (range(10), False)])
def test_numeric_class_names_warn_unless_they_equal_their_labels(tmp_path, caplog, names, warns):
    assert folder(str(write(tmp_path, [f"{name}/a.jpg" for name in names]))).class_names == sorted(map(str, names))
    assert ("are numbers" in caplog.text) == warns


def test_given_classes_set_the_labels_and_must_cover_the_folders(tmp_path):
    write(tmp_path, ["cat/a.jpg"])
    assert folder(str(tmp_path), class_names=["dog", "cat"]).open("train", FIELDS).labels() == [1]
    with pytest.raises(ginfeed.DataError, match="lacks 'cat'"):
        contents(tmp_path, class_names=["dog"])


def test_split_without_class_folders_has_no_label_but_a_stray_file_is_refused(tmp_path):
    source = folder(str(write(tmp_path, ["train/cat/a.jpg", "train/stray.jpg", "test/b.jpg"])))
    assert fetch(source.open("test", FIELDS), 0) == only_image("test/b.jpg")
    with pytest.raises(ginfeed.DataError, match=r"stray\.jpg lies beside"):
        source.open("train", FIELDS)


def test_images_and_masks_are_paired_by_stem(tmp_path):
    stems = ["a", "b.1", "b.2", "city/a", "images/masks/a"]
    write(tmp_path, [name for stem in stems for name in (f"train/images/{stem}.jpg", f"train/masks/{stem}.png")])
    source = folder(str(write(tmp_path, ["test/images/z.jpg"])))
    pairs = {(row["image"].decode(), row["mask"].decode()) for row in rows(source.open("train", ("image", "mask")))}
    assert pairs == {(f"train/images/{stem}.jpg", f"train/masks/{stem}.png") for stem in stems}
    assert source.class_names is None
    assert fetch(source.open("test", ("image", "mask")), 0) == only_image("test/images/z.jpg")


@pytest.mark.parametrize(("extra", "message"), [("images/b.jpg", "has no mask"), ("masks/a.bmp", "same image")])
def test_image_without_exactly_one_mask_is_refused(tmp_path, extra, message):
    with pytest.raises(ginfeed.DataError, match=message):
        folder(str(write(tmp_path, ["images/a.jpg", "masks/a.png", extra]))).open("train", ("image", "mask"))


def test_previous_frame_is_the_one_before_in_its_own_sequence(tmp_path):
    write(tmp_path, [f"images/{stem}.jpg" for stem in ("a_9", "a_10", "b_11")])
    found = rows(folder(str(tmp_path)).open("train", ("image", "prev_image")))
    previous = {row["image"][7:-4]: row["prev_image"][7:-4] for row in found}
    assert previous == {b"a_9": b"a_9", b"a_10": b"a_9", b"b_11": b"b_11"}


def test_previous_frames_are_refused_if_the_names_form_no_sequence(tmp_path):
    write(tmp_path, [f"images/aachen_000000_0000{frame}_leftImg8bit.png" for frame in (18, 19)])
    with pytest.raises(ginfeed.DataError, match="its own prev_image"):
        folder(str(tmp_path)).open("train", ("image", "prev_image"))


@pytest.mark.parametrize("scheme", ["file", "ram"])
def test_gfile_path_gives_the_same_data_as_a_local_one(tmp_path, scheme):
    names = ["train/cat/a.jpg", "train/st. bernard/b.jpg", "train/cat/v1.0/d.jpg", "val/cat/c.jpg", "val/.DS_Store"]
    remote = f"{scheme}://{write(tmp_path, names)}"
    for name in names if scheme == "ram" else ():
        tf.io.gfile.makedirs(os.path.dirname(f"{remote}/{name}"))
        tf.io.write_file(f"{remote}/{name}", name)
    assert list(contents(remote).items()) == list(contents(tmp_path).items())
    assert folder(remote).identity() == folder(str(tmp_path)).identity()


EDITS = {
    "added": lambda root: write(root, ["train/cat/new.jpg"]),
    "removed": lambda root: (root / "train/cat/a.jpg").unlink(),
    "renamed": lambda root: (root / "train/cat/a.jpg").rename(root / "train/cat/z.jpg"),
    "relabelled": lambda root: (root / "train/cat/a.jpg").rename(root / "train/dog/a.jpg"),
    "rewritten": lambda root: (root / "val/cat/c.jpg").write_bytes(b"another size"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_identity_survives_a_move_and_not_an_edit(tmp_path, edit):
    before = folder(str(write(tmp_path / "a", ["train/cat/a.jpg", "train/dog/b.jpg", "val/cat/c.jpg"]))).identity()
    moved = write(shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=shutil.copy), [".DS_Store"])
    assert folder(str(moved)).identity() == before
    EDITS[edit](moved)
    assert folder(str(moved)).identity() != before


@pytest.mark.parametrize(("name", "message"), [("", "is empty"), ("gone", "Cannot list")])
def test_empty_or_missing_folder_is_refused(tmp_path, name, message):
    with pytest.raises(ginfeed.DataError, match=message):
        ginfeed.load(data=f"folder:{tmp_path / name}", batch_size=1).info("train")


def test_loose_files_beside_folders_get_advice_that_reads_them_without_labels(tmp_path):
    data = str(write(tmp_path, dict.fromkeys(["a.png", "trip/b.png"], encoded(photo()))))
    with pytest.raises(ginfeed.DataError, match="lies beside the class folders") as raised:
        ginfeed.load(data=data, batch_size=1).info("train")
    line = str(raised.value).rpartition("bind ")[2]
    assert ginfeed.load(data=data, batch_size=1, bindings=line).info("train").num_examples == 2


def test_a_class_folder_is_listed_once_if_the_classes_are_asked_for_first(tmp_path, monkeypatch):
    write(tmp_path, [f"train/{name}/{number}.png" for name in "abcdefghijklmnopqrstuvwxyz" for number in range(2)])
    source, scanned, scandir = folder(str(tmp_path)), [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: scanned.append(os.path.normpath(path)) or scandir(path))
    assert len(source.class_names) == 26 and len(source.open("train", FIELDS)) == 52
    assert scanned.count(str(tmp_path / "train/z")) == 1
