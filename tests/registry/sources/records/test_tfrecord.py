import gzip
import pathlib
import struct

import numpy as np
import pytest
import tensorflow as tf
from record_support import fetch, png, recognized_as, rows
from tfrecord_support import FIELDS, IMAGE, LABEL, labelled, labels_of, write

import ginfeed
from ginfeed.registry.core import catalog
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources.records.tfrecord import tfrecord


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("GINFEED_CACHE", str(folder := tmp_path_factory.mktemp("cache")))
    return folder


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_any_order_gives_the_records_that_tensorflow_reads(tmp_path, compression):
    parts = [labelled(3, 1, 4), [], labelled(1, 5)]
    shards = [write(tmp_path / f"train-0000{n}-of-00003", part, compression) for n, part in enumerate(parts)]
    spec = {IMAGE: tf.io.FixedLenFeature([], tf.string), LABEL: tf.io.FixedLenFeature([], tf.int64)}
    expected = [tf.io.parse_single_example(each, spec) for each in tf.data.TFRecordDataset(shards, compression)]
    source, order = tfrecord(f"{tmp_path}/train-[0-9]*"), [4, 0, 3, 2, 1, 4]
    split = source.open("train", FIELDS)
    for index, row in zip(order, rows(split, order), strict=True):
        assert (row["image"], row["label"]) == (expected[index][IMAGE], expected[index][LABEL])
    assert (len(split), source.num_classes, source.class_names) == (5, 6, None)
    assert split.describe(3) == f"{shards[2]}, record 0"
    assert recognized_as(tmp_path) == ["tfrecord"]


def test_a_pipeline_streams_records_and_names_a_bad_one(tmp_path):
    write(tmp_path / "test.tfrecord", [{IMAGE: png(0, 32), LABEL: 0}, {IMAGE: png(1, 32), LABEL: 1}, {LABEL: 1}])
    pipe = ginfeed.load("cifar10.gin", data=str(tmp_path), batch_size=2)
    assert next(iter(pipe.iterate("test[:2]")))["label"].tolist() == [0, 1]
    with pytest.raises(DataError, match=r"test.tfrecord, record 2.*0 values under 'image/encoded'"):
        list(pipe.iterate("test"))


def test_reading_needs_no_python_and_embeds_no_index(tmp_path):
    split = tfrecord(write(tmp_path / "a.tfrecord", [{IMAGE: b"", LABEL: 0}] * 20000)).open("train", FIELDS)
    function = tf.function(lambda indices: split.fetch({k: v[0] for k, v in split.read(indices).items()}))
    graph = function.get_concrete_function(tf.TensorSpec([None], tf.int64)).graph.as_graph_def()
    assert graph.ByteSize() < 50000
    assert "PyFunc" not in str(graph)


@pytest.mark.parametrize(
    ("names", "location", "expected"),
    [
        (["train-00000-of-00002", "train-00001-of-00002", "validation-0-of-1"], "", {"train": 2, "validation": 1}),
        (["train.tfrecord", "val.tfrecords.gz"], "", {"train": 1, "val": 1}),
        (["pets-train.tfrecord-00000-of-00001", "pets-extra.tfrecord-00000-of-00001"], "", {"train": 1, "extra": 1}),
        (["train-0-of-1.tfrecord", "train_aug-0-of-1.tfrecord"], "", {"train": 1, "train_aug": 1}),
        (["pet_train.record", "pet_val.record"], "", {"train": 1, "val": 1}),
        (["a-train.tfrecord", "b-train.tfrecord"], "", {"a-train": 1, "b-train": 1}),
        (["train/a.tfrecord", "train/b.tfrecord", "val/part-0"], "", {"train": 2, "val": 1}),
        (["shard-1-of-2", "shard-2-of-2"], "", {"train": 2}),
        (["val.tfrecord"], "val.tfrecord", {"train": 1}),
        (["train_aug-0", "train-0", "train-1"], "{split}-*", {"train": 2, "train_aug": 1}),
        (["train_0.tfrec", "val_0.tfrec"], "{split}*", {"train": 1, "val": 1}),
        (["train/train-0", "test/test-0", "test/train-0"], "{split}/{split}-*", {"train": 1, "test": 1}),
        (["x-0-of-3", "x-1-of-3", "x-2-of-3"], "x-{0..1}-of-3", {"train": 2}),
        (["a-0.tfrecord", "b-0.tfrecord", "c-0.tfrecord"], "{a,c}-0.tfrecord", {"train": 2}),
    ],
)
def test_splits_are_found_from_the_usual_names_among_other_files(tmp_path, names, location, expected):
    for name in names:
        write(tmp_path / name, labelled(0))
    for other in ["README.md", ".DS_Store", f"{names[0]}.idx", "._train.tfrecord", "_SUCCESS"]:
        (tmp_path / other).write_text("not a shard")
    source = tfrecord(str(tmp_path / location))
    assert {name: len(source.open(name, FIELDS)) for name in source.splits} == expected
    assert catalog.entries()["source.tfrecord"].recognizes(str(tmp_path / location))


def test_shards_are_read_in_the_order_of_their_numbers(tmp_path):
    for number in (10, 9, 8):
        write(tmp_path / f"train-{number}.tfrecord", labelled(number))
    assert labels_of(tmp_path) == [8, 9, 10]


@pytest.mark.parametrize(
    ("names", "location", "message"),
    [
        (["train-0-of-3", "train-2-of-3"], "", "2 of its 3 shards; missing are 1"),
        (["train-0-of-3", "train-2-of-3"], "train-*", "missing are 1"),
        (["train-0-of-1", "train-0-of-2", "train-1-of-2"], "", "several sets"),
        (["train.tfrecord", "train.tfrecord.gz"], "", "read twice"),
        (["x-0"], "x-{0..1}", "x-1 is missing"),
        (["en/train-0", "en/test-0", "fr/train-0"], "", "shards of the splits"),
        ([], "", "no TFRecord shards"),
        ([], "absent/*", "no TFRecord shards"),
    ],
)
def test_an_incomplete_or_mixed_set_is_refused(tmp_path, names, location, message):
    for name in names:
        write(tmp_path / name, labelled(0))
    with pytest.raises(DataError, match=message):
        tfrecord(str(tmp_path / location))


def test_a_folder_of_images_is_not_taken_for_shards(tmp_path):
    (tmp_path / "train/cat").mkdir(parents=True)
    for name in ["train/cat/a-1.png", "train/cat/photo-2", "train/cat/b-1-of-2.jpg"]:
        (tmp_path / name).write_bytes(png(0))
    (tmp_path / "original.tar").write_bytes(b"")
    assert not {"tfrecord", "tfds", "webdataset", "parquet"} & set(recognized_as(tmp_path))


def test_fields_come_from_default_bound_and_own_keys(tmp_path):
    values = {"jpeg": b"i", LABEL: 2, "image/segmentation/class/encoded": b"m", "size": [3, 4], "weight": 0.5}
    source = tfrecord(write(tmp_path / "a.tfrecord", [values]), features={"image": "jpeg"})
    (row,) = rows(source.open("train", [*FIELDS, "mask", "prev_mask", "size", "weight"]))
    expected = {"image": b"i", "label": 2, "mask": b"m", "size": [3, 4], "weight": 0.5}
    assert {name: np.asarray(value).tolist() for name, value in row.items()} == expected


def test_a_missing_key_lists_the_keys_and_the_binding(tmp_path):
    shard = write(tmp_path / "a.tfrecord", [{"jpeg": b"i", "name": b"cat"}])
    with pytest.raises(DataError, match=r"record 0 has no key 'image/encoded'.*jpeg, name.*source.tfrecord.features"):
        tfrecord(shard).open("train", FIELDS)
    with pytest.raises(DataError, match=r"no key 'image/class/label'.*map it to None"):
        tfrecord(shard, features={"image": "jpeg"}).open("train", FIELDS)
    with pytest.raises(DataError, match="'name' holds a bytes_list, but 'label' needs integers"):
        tfrecord(shard, features={"image": "jpeg", "label": "name"}).open("train", FIELDS)
    unlabelled = tfrecord(shard, features={"image": "jpeg", "label": None})
    assert (rows(unlabelled.open("train", FIELDS)), unlabelled.num_classes) == ([{"image": b"i"}], None)


def test_several_labels_are_padded_and_never_cut(tmp_path):
    shard = write(tmp_path / "a.tfrecord", [*labelled([4, 2], 1, []), {IMAGE: b"i"}, b"", *labelled([1, 2, 3])])
    split = tfrecord(shard, max_labels=2).open("train", FIELDS)
    assert [row["label"].tolist() for row in rows(split, [0, 1, 2])] == [[4, 2], [1, -1], [-1, -1]]
    for index, message in [(3, "no label under"), (4, "0 values"), (5, "3 labels.*max_labels is 2")]:
        with pytest.raises(tf.errors.OpError, match=message):
            fetch(split, index)
    with pytest.raises(tf.errors.OpError, match=r"2 labels.*source.tfrecord.max_labels"):
        fetch(tfrecord(shard).open("train", FIELDS), 0)


def test_a_multi_hot_label_is_not_taken_for_class_numbers(tmp_path):
    shard = write(tmp_path / "a.tfrecord", labelled([0, 0, 1, 0, 1]))
    with pytest.raises(DataError, match=r"record 0.*all 0 or 1"):
        labels_of(shard, max_labels=5)
    split = tfrecord(shard, features={"label": None, "targets": LABEL}).open("train", [*FIELDS, "targets"])
    assert fetch(split, 0)["targets"].tolist() == [0, 0, 1, 0, 1]


def test_an_empty_shard_is_refused_unless_a_pattern_chooses_it(tmp_path):
    _, empty = write(tmp_path / "train-0", labelled(3)), write(tmp_path / "train-1", [])
    with pytest.raises(DataError, match=f"{empty} is empty") as error:
        labels_of(tmp_path)
    assert labels_of(str(error.value).split("'")[-2]) == [3]


def test_a_damaged_record_spoils_only_itself(tmp_path):
    shard = pathlib.Path(write(tmp_path / "a.tfrecord", labelled(7, 1, 2)))
    shard.write_bytes(shard.read_bytes().replace(b"image 0", b"imXge 0"))
    source = tfrecord(str(shard))
    split = source.open("train", FIELDS)
    with pytest.raises(tf.errors.DataLossError):
        fetch(split, 0)
    assert ([row["label"] for row in rows(split, [1, 2])], source.num_classes) == ([1, 2], 3)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[:-1], r"a.tfrecord, record 1 .*truncated"),
        (lambda data: data + b"abc", r"record 2 .*truncated"),
        (lambda data: data + bytes(40), r"record 2 .*header is damaged"),
        (lambda data: png(0), "no TFRecord file"),
        (lambda data: gzip.compress(data)[:-9], "compressed, and damaged"),
        (lambda data: gzip.compress(data[:-1]), r"a.tfrecord, record 1 .*truncated"),
        (lambda data: b"", "has no records"),
    ],
)
def test_a_broken_shard_is_named(tmp_path, spoil, message):
    shard = pathlib.Path(write(tmp_path / "a.tfrecord", labelled(0, 1)))
    shard.write_bytes(spoil(shard.read_bytes()))
    with pytest.raises(DataError, match=message):
        labels_of(shard)


def test_a_huge_length_is_refused_before_it_is_allocated(tmp_path):
    length, crc = struct.pack("<Q", 2**40), 0xFFFFFFFF
    for bit in range(64):
        crc = crc >> 1 ^ (0x82F63B78 if (crc ^ length[bit // 8] >> bit % 8) & 1 else 0)
    crc ^= 0xFFFFFFFF
    (tmp_path / "a.tfrecord").write_bytes(length + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32))
    with pytest.raises(DataError, match=r"record 0 .*the limit is 1,073,741,824"):
        labels_of(tmp_path)


def test_joined_gzip_files_are_read_to_the_end(tmp_path):
    data = pathlib.Path(write(tmp_path / "a.tfrecord", [{IMAGE: bytes(3 << 20), LABEL: 1}])).read_bytes()
    (tmp_path / "a.tfrecord").write_bytes(gzip.compress(data) * 2)
    assert labels_of(tmp_path) == [1, 1]
