import gzip
import io
import json
import pathlib
import shutil
import tarfile

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from record_support import advised, damaged, fetch, png, recognized_as, refused_only_if, rows

import ginfeed
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources.records import shard_cache, tar_index
from ginfeed.registry.sources.records.webdataset import webdataset

FIELDS = ["image", "label"]


def write(path, members, mode="w"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return str(path)


def labelled(*labels):
    return {
        name: content
        for number, label in enumerate(labels)
        for name, content in [(f"{number}.png", png(number, 32)), (f"{number}.cls", b"%d\n" % label)]
    }


@pytest.mark.parametrize(
    ("extension", "mode", "scheme"), [("tar", "w", ""), ("tar.gz", "w:gz", ""), ("tar", "w", "file://")]
)
def test_any_order_gives_the_members_that_tarfile_reads(tmp_path, extension, mode, scheme):
    long = "é" * 120 + ".d/b"
    first = {"a.cls": b"3", "a.JPG": b"one\0", "a.seg.png": b"m1", "._a.JPG": b"", "README": b""}
    second = {f"{long}.seg.png": b"m2", f"{long}.png": b"two", f"{long}.cls": b"7\n"}
    shards = [
        write(tmp_path / f"pets-train-00{n}.{extension}", part, mode) for n, part in enumerate([first, {}, second])
    ]
    write(tmp_path / f"pets-val-000.{extension}", labelled(8), mode)
    source = webdataset(f"{scheme}{tmp_path}/pets-{{split}}-[0-9]*")
    split = source.open("train", [*FIELDS, "mask", "file_name"])
    for row, shard, key in zip(rows(split, [1, 0]), [shards[2], shards[0]], [long, "a"], strict=True):
        with tarfile.open(shard) as archive:
            assert row["image"] == archive.extractfile(row["file_name"].decode()).read()
            assert row["mask"] == archive.extractfile(f"{key}.seg.png").read()
            assert row["label"] == int(archive.extractfile(f"{key}.cls").read())
    assert (source.splits, len(split), source.num_classes) == (["train", "val"], 2, 9)
    assert split.describe(0) == f"{scheme}{shards[0]}, member a.JPG"
    assert recognized_as(tmp_path) == ["webdataset"]


def test_a_pipeline_streams_shards_and_masks_a_bad_sample(tmp_path):
    write(tmp_path / "test-0.tar", labelled(2, 1) | {"2.png": png(0, 32)})
    pipe = ginfeed.load("cifar10.gin", data=str(tmp_path), batch_size=3, bindings=["ON_ERROR = 'mask'"])
    (batch,) = pipe.iterate("test")
    assert (batch["label"][:2].tolist(), batch["valid"].tolist()) == ([2, 1], [True, True, False])


def test_fields_come_from_json(tmp_path):
    about = json.dumps({"label": 1, "more": {"tags": [4, 2]}, "size": [3, 4], "caption": "é"}).encode()
    shard = write(
        tmp_path / "a.tar", {"a.jpg": b"i", "a.json": about, "b.jpg": b"i", "b.json": about.replace(b"3", b"3.5")}
    )
    assert fetch(webdataset(shard).open("train", FIELDS), 0) == {"image": b"i", "label": 1}
    source = webdataset(
        shard, features={"label": "json/more/tags", "size": "json/size", "text": "json/caption"}, max_labels=3
    )
    (row,) = rows(split := source.open("train", ["label", "size", "text"]), [0])
    assert (row["label"].tolist(), row["size"].tolist(), row["text"].decode()) == ([4, 2, -1], [3, 4], "é")
    assert source.num_classes == 5
    with pytest.raises(tf.errors.OpError, match="in the first sample it is int64"):
        fetch(split, 1)
    with pytest.raises(DataError, match=r"json/more/tags.*source.webdataset.features"):
        webdataset(shard, features={"label": "json/class"}).open("train", FIELDS)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"b.png": b""}, "has no .*cls"),
        ({"b.cls": b"1"}, "has no .*png"),
        ({"b.png": b"", "b.cls": b"cat"}, "must be a whole number"),
        ({"b.png": b"", "b.cls": b""}, "must be a whole number"),
        ({"b.png": b"", "b.cls": b"1 2"}, "source.webdataset.max_labels"),
    ],
)
def test_a_bad_sample_says_why(tmp_path, members, message):
    split = webdataset(write(tmp_path / "a.tar", labelled(0) | members)).open("train", FIELDS)
    with pytest.raises(tf.errors.OpError, match=message):
        fetch(split, 1)


def test_the_image_is_never_a_member_that_another_field_is_bound_to(tmp_path):
    shard = write(tmp_path / "a.tar", {"a.png": b"m", "a.tif": b"i"})
    split = webdataset(shard, features={"mask": "png"}).open("train", ["image", "mask", "file_name"])
    assert fetch(split, 0) == {"image": b"i", "mask": b"m", "file_name": b"a.tif"}


def test_a_multi_hot_label_is_not_taken_for_class_numbers(tmp_path):
    with pytest.raises(DataError, match="all 0 or 1"):
        webdataset(write(tmp_path / "a.tar", {"a.png": b"i", "a.cls": b"0 1 1"}), max_labels=3).open("train", FIELDS)


@pytest.mark.parametrize(
    ("shard", "image", "is_shard"),
    [
        ("shard-000.tar", "sample.png", True),
        ("train.tar", "assets/sample.png", True),
        ("train.tar", "train/cat/a.png", False),
        ("photos.tar", "a.png", False),
    ],
)
def test_an_image_hides_no_shards_but_only_the_archive_that_it_came_in(tmp_path, shard, image, is_shard):
    write(tmp_path / shard, labelled(0))
    (tmp_path / image).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / image).write_bytes(png(0))
    assert ("webdataset" in recognized_as(tmp_path)) == is_shard


@pytest.mark.parametrize(
    ("read", "other"),
    [
        ("train-000.tar", "part2/train-001.tar"),
        ("train/000.tar", "train/more/001.tar"),
    ],
)
def test_a_shard_that_adds_nothing_is_named(tmp_path, caplog, read, other):
    write(tmp_path / read, labelled(0))
    assert len(webdataset(str(tmp_path)).open("train", FIELDS)) == 1 and not caplog.text
    path = write(tmp_path / other, {})
    assert len(webdataset(str(tmp_path)).open("train", FIELDS)) == 1 and f": {path}." in caplog.text


@pytest.mark.parametrize("other", ["train-001.tar.zst", "train-001.tar"])
def test_a_shard_of_the_set_that_adds_nothing_is_refused(tmp_path, other):
    write(tmp_path / "train-000.tar", labelled(0))
    path = write(tmp_path / other, {})
    with pytest.raises(DataError, match=f"{path} (lies among|is empty)"):
        webdataset(str(tmp_path)).open("train", FIELDS)


def test_withheld_labels_leave_the_split_usable(tmp_path):
    split = webdataset(write(tmp_path / "a.tar", labelled(-1, -1))).open("train", FIELDS)
    assert fetch(split, 1) == {"image": png(1, 32)}


def header(name, size, kind):
    member = tarfile.TarInfo(name)
    member.size, member.type = size, kind
    return member.tobuf(tarfile.GNU_FORMAT)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[:2048], "after 0.cls: it has no end mark"),
        (lambda data: data[:2600], "truncated or damaged at or after 1.png"),
        (lambda data: data[:2048] + b"x" + data[2049:], "a header is damaged"),
        (lambda data: data + data, "follows the end mark"),
        (lambda data: data[:1024] + data, "0.png twice"),
        (lambda data: gzip.compress(data)[:-9], "compressed, and damaged"),
        (lambda data: header("x.png", 2**40, tarfile.REGTYPE) + data, "limit"),
        (lambda data: header("x", 2**40, tarfile.GNUTYPE_LONGNAME) + data, "limit"),
        (lambda data: header("x.png", 0, tarfile.LNKTYPE) + data, "hard-dereference"),
        (lambda data: bytes(1024), "no samples"),
        (lambda data: b"", "truncated or damaged at its start"),
    ],
)
def test_a_broken_shard_is_named(tmp_path, spoil, message):
    shard = pathlib.Path(write(tmp_path / "a.tar", labelled(0, 1)))
    shard.write_bytes(spoil(shard.read_bytes()))
    with pytest.raises(DataError, match=f"a.tar.*{message}"):
        webdataset(str(shard)).open("train", FIELDS)


def test_identity_follows_the_members_but_not_the_path(tmp_path):
    shard = write(tmp_path / "a.tar", labelled(0, 1))
    identity = webdataset(shard).identity()
    assert webdataset(str(shutil.copy(shard, tmp_path / "b.tar"))).identity() == identity
    assert webdataset(write(tmp_path / "c.tar", labelled(1, 0))).identity() != identity


def test_a_shard_that_changes_while_open_is_not_misread(tmp_path):
    split = webdataset(write(tmp_path / "a.tar", labelled(0))).open("train", FIELDS)
    write(tmp_path / "a.tar", labelled(1))
    with pytest.raises(tf.errors.OpError, match="changed since"):
        fetch(split, 0)


@given(st.data())
def test_fuzzed_shards_are_refused_or_keep_every_sample(tmp_path_factory, data):
    shard = pathlib.Path(write(tmp_path_factory.mktemp("fuzz") / "a.tar", labelled(0, 1)))
    whole = shard.read_bytes()[:4608]
    shard.write_bytes(content := data.draw(damaged(whole)))
    with refused_only_if(content != whole):
        assert len(webdataset(str(shard)).open("train", FIELDS)) == 2


@given(st.data())
def test_fuzzed_labels_are_read_or_are_bad_records(tmp_path_factory, data):
    about = b'{"label": [1, 2], "size": [[3], [4.5]]}'
    members = {"a.json": about, "b.json": data.draw(damaged(about))}
    source = webdataset(
        write(tmp_path_factory.mktemp("fuzz") / "a.tar", members), features={"size": "json/size"}, max_labels=2
    )
    assert source.num_classes >= 3
    try:
        fetch(source.open("train", ["label", "size"]), 1)
    except tf.errors.InvalidArgumentError as error:
        assert "Traceback" not in error.message


@pytest.mark.parametrize(
    "names", [["cat.0.png", "cat.1.png"], ["cat.0.png", "dog.0.png"], ["a_jpg.rf.1f.jpg", "b_jpg.rf.2e.jpg"]]
)
def test_dots_in_keys_are_blamed(tmp_path, names):
    with pytest.raises(DataError, match=r"because of the dots.*no dots in the keys") as error:
        webdataset(write(tmp_path / "a.tar", dict.fromkeys(names, b"i"))).open("train", FIELDS)
    assert "features" not in str(error.value)


def test_a_dotted_image_that_every_sample_has_can_be_bound(tmp_path, caplog):
    shard = write(tmp_path / "a.tar", {"a.left.png": b"l", "a.right.png": b"r"})
    with pytest.raises(DataError) as error:
        webdataset(shard).open("train", ["image"])
    split = webdataset(shard, features=advised(error.value, "features")).open("train", ["image"])
    assert fetch(split, 0) == {"image": b"l"} and not caplog.text


def test_an_image_that_a_dot_hides_is_refused_unless_it_is_left_out(tmp_path):
    shard = write(tmp_path / "a.tar", labelled(0, 1) | {"1.1.png": b"i"})
    with pytest.raises(DataError, match=r"end in \.1\.png would not be read") as error:
        webdataset(shard).open("train", FIELDS)
    assert len(webdataset(shard, features=advised(error.value, "features")).open("train", FIELDS)) == 2


def test_metadata_and_unused_members_are_reported_each_time(tmp_path, caplog):
    caplog.set_level("INFO", "ginfeed")
    members = {"__meta__/a.json": b"{}", "a.png": b"i", "a.json": b'{"label": 1, "id": 2}', "a.txt": b"", "NOTES": b""}
    shard = write(tmp_path / "a.tar", members)
    assert [len(webdataset(shard).open("train", FIELDS)) for _ in range(2)] == [1, 1]
    assert caplog.text.count("No field reads 'json/id', 'txt'.") == caplog.text.count("__meta__/a.json, NOTES") == 2


def test_a_released_index_that_counted_metadata_is_built_again(tmp_path):
    shard = write(tmp_path / "a.tar", {"__meta__/a.json": b"{}", "a.png": b"i"})
    members = np.array([(0, 0, 0, 512, 2, 0), (1, 1, 1024, 1536, 1, 0)], tar_index.MEMBER)
    shard_cache.cached(
        "members", shard, lambda: b'{"suffixes": ["json", "png"], "copy_size": null}\n' + members.tobytes()
    )
    assert len(tar_index.load(shard, shard_cache.Seen())) == 1


def test_boxes_in_fractions_are_not_taken_for_pixels(tmp_path):
    shard = write(tmp_path / "a.tar", {"a.json": b'{"boxes": [[0.1, 0.2, 0.5, 0.5]]}'})
    with pytest.raises(DataError, match="fractions of the image"):
        webdataset(shard, features={"boxes": "json/boxes"}).open("train", ["boxes"])
