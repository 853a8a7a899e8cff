import io
import os
import pathlib
import tarfile

import pyarrow.parquet
import pytest
import tensorflow as tf
from record_support import fetch, png
from tfrecord_support import FIELDS, IMAGE, LABEL, write

import ginfeed
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.kernels import native
from ginfeed.registry.sources.records import shard_cache
from ginfeed.registry.sources.records.pack_manifest import PackManifest
from ginfeed.registry.sources.records.parquet import parquet
from ginfeed.registry.sources.records.tfrecord import tfrecord
from ginfeed.registry.sources.records.webdataset import webdataset

CHANGED = r"train\.\w+ has changed since this pipeline opened it"


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("GINFEED_CACHE", str(folder := tmp_path_factory.mktemp("cache")))
    return folder


def records(folder, labels, compression="", split="train"):
    write(folder / f"{split}.tfrecord", [{IMAGE: png(7), LABEL: label} for label in labels], compression)
    return tfrecord


def gzipped(folder, labels):
    return records(folder, labels, "GZIP")


def tar(folder, labels, mode="w"):
    with tarfile.open(folder / "train.tar", mode) as archive:
        for number, label in enumerate(labels):
            for suffix, content in (("png", png(7)), ("cls", b"%d" % label)):
                (member := tarfile.TarInfo(f"{number}.{suffix}")).size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return webdataset


def gzipped_tar(folder, labels):
    return tar(folder, labels, "w:gz")


def table(folder, labels):
    pyarrow.parquet.write_table(pyarrow.table({"image": [png(7)] * len(labels), "label": labels}), folder / "train.pq")
    return parquet


@pytest.mark.parametrize(
    ("written", "way"),
    [*((each, "") for each in (records, gzipped, tar, gzipped_tar, table)), (records, "file://"), (records, "twin")],
)
def test_a_replaced_shard_gives_no_new_label_until_it_is_put_back(tmp_path, monkeypatch, written, way):
    if way == "twin":
        monkeypatch.setenv("GINFEED_KERNELS", "tensorflow")
    opener, location = written(tmp_path, [1, 2, 3]), way.removeprefix("twin") + str(tmp_path)
    source = opener(location)
    split, identity = source.open("train", FIELDS), source.identity()
    assert fetch(split, 1)["label"] == 2
    written(tmp_path, [1, 8, 3])
    assert opener(location).num_classes == 9  # another job, which also replaces any copy
    with pytest.raises(tf.errors.InvalidArgumentError, match="has changed"):
        fetch(split, 1)
    for later in (lambda: split.check_storage(1), lambda: source.num_classes, lambda: source.open("train", FIELDS)):
        with pytest.raises(DataError, match=CHANGED):
            later()
    written(tmp_path, [1, 2, 3])
    assert (source.identity(), source.num_classes, fetch(split, 1)["label"]) == (identity, 4, 2)


@pytest.mark.skipif(not native.enabled(), reason="only a native op reads a checksum")
def test_masking_hides_no_replaced_shard_with_python_or_without(tmp_path):
    records(tmp_path, [1, 2, 3, 4])
    pipe = ginfeed.load(data=str(tmp_path), batch_size=4, bindings="ON_ERROR = 'mask'")
    portable = pipe.make_input_fn("train")()
    in_graph = tf.function(lambda: next(iter(portable)), autograph=False)
    assert sorted(in_graph()["label"].numpy()) == [1, 2, 3, 4]
    records(tmp_path, [1, 2, 4, 3])
    with pytest.raises(DataError, match=CHANGED):
        pipe.batch_at("train", 0)
    with pytest.raises(tf.errors.InvalidArgumentError, match=CHANGED):
        in_graph()


def test_a_split_that_opens_later_is_the_one_whose_classes_were_read(tmp_path):
    records(tmp_path, [0, 1])
    PackManifest(complete=True, splits={"train": ["train.tfrecord"]}, class_names=["a", "b"]).write(str(tmp_path))
    source = tfrecord(str(tmp_path))
    records(tmp_path, [0, 1, 2])
    with pytest.raises(DataError, match=CHANGED):
        source.identity()


@pytest.mark.parametrize("written", [gzipped, gzipped_tar, table])
def test_a_damaged_copy_is_named_and_written_again(tmp_path, cache, written):
    opener = written(tmp_path, [1, 2, 3])
    split, (copy,) = opener(str(tmp_path)).open("train", FIELDS), cache.glob("*/*.unpacked")
    copy.write_bytes(b"IDAX".join(copy.read_bytes().rsplit(b"IDAT", 1)))
    with pytest.raises(tf.errors.OpError):
        fetch(split, 2)
    with pytest.raises(DataError, match=f"{copy}, the cached copy of .*train.* was damaged"):
        split.check_storage(2)
    assert fetch(opener(str(tmp_path)).open("train", FIELDS), 2) == {"image": png(7), "label": 3}


def test_dead_drafts_are_removed_and_a_living_one_stays(tmp_path, cache):
    records(tmp_path, [1])

    def slow_writer(shard, draft):
        (dead := pathlib.Path(draft).with_name(f"{'0' * 32}.unpacked.{'0' * 32}.draft")).write_bytes(b"half")
        os.utime(dead, (0, 0))
        tfrecord(str(tmp_path)).identity()
        assert list(cache.glob("*/*.draft")) == [pathlib.Path(draft)] != [dead]

    shard_cache.unpack("another", slow_writer, "", len)
    assert not list(cache.glob("*/*.draft"))
