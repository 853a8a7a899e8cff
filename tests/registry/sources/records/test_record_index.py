import contextlib
import hashlib
import json
import os
import pathlib
import shutil
import subprocess
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from record_support import damaged, fetch, recognized_as, refused_only_if
from tfrecord_support import FIELDS, IMAGE, LABEL, labelled, labels_of, write

from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources.records import converters, record_index
from ginfeed.registry.sources.records.pack_manifest import PackManifest
from ginfeed.registry.sources.records.tfrecord import tfrecord


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("GINFEED_CACHE", str(folder := tmp_path_factory.mktemp("cache")))
    return folder


def test_the_index_is_reused_until_the_shard_changes(tmp_path, monkeypatch):
    shard = write(tmp_path / "a.tfrecord", labelled(1, 2))
    before, stat = tfrecord(shard), os.stat(shard)
    identity, count = before.identity(), before.num_classes
    with monkeypatch.context() as patch:
        patch.setattr(record_index, "_scan", None)
        patch.setattr(record_index.Records, "examples", None)
        assert (tfrecord(shard).identity(), tfrecord(shard).num_classes) == (identity, count)
    time.sleep(0.02)
    write(tmp_path / "a.tfrecord", labelled(1, 5))
    os.utime(shard, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert (tfrecord(shard).identity() != identity, tfrecord(shard).num_classes) == (True, 6)


@pytest.mark.parametrize(
    ("converter", "key"),
    [
        (None, "records:"),
        (converters.ARRAY_RECORD, "records:from_array_record"),
        (converters.TFDS_PARQUET, "records:from_tfds_parquet"),
        (converters.PARQUET_COLUMNS, "records:from_parquet_columns"),
    ],
)
def test_an_index_keeps_its_released_key_whatever_function_converts_the_shard(tmp_path, cache, converter, key):
    shard = write(tmp_path / "a", labelled(1, 2))
    assert len(record_index.Records([shard], converter and converter._replace(write=shutil.copyfile))) == 2
    name = hashlib.sha256(f"{key}\0{shard}".encode()).hexdigest()[:32]
    assert list(cache.glob("*/*.records")) == [cache / f"records-1/{name}.records"]


@pytest.mark.parametrize("spoil", [lambda data: b"", lambda data: data[:-8], lambda data: data + b"x"])
def test_a_damaged_index_or_copy_is_rebuilt(tmp_path, cache, spoil):
    shard = write(tmp_path / "a.tfrecord", labelled(1, 2), "GZIP")
    labels_of(shard)
    for extension in ("records", "unpacked"):
        (entry,) = cache.glob(f"*/*.{extension}")
        entry.write_bytes(spoil(entry.read_bytes()))
        assert labels_of(shard) == [1, 2]


def test_identity_follows_records_and_parameters_but_not_the_path(tmp_path):
    write(tmp_path / "a/train.tfrecord", labelled(1, 2))
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    write(tmp_path / "c/train.tfrecord", labelled(2, 1))
    a, b, c = (str(tmp_path / name) for name in "abc")
    assert tfrecord(a).identity() == tfrecord(b).identity() == tfrecord(f"file://{b}").identity()
    others = [tfrecord(a), tfrecord(c), tfrecord(a, max_labels=2), tfrecord(a, features={"label": "x"})]
    assert len({source.identity() for source in others}) == 4


def test_paths_of_other_file_systems_work(tmp_path):
    write(tmp_path / "train-0-of-2", labelled(1, 2))
    write(tmp_path / "train-1-of-2", labelled(3), "GZIP")
    assert labels_of(f"file://{tmp_path}") == labels_of(f"file://{tmp_path}/{{split}}-*") == [1, 2, 3]
    assert tfrecord(f"file://{tmp_path}").num_classes == 4


def test_nothing_is_written_beside_read_only_data_even_without_a_cache(tmp_path, monkeypatch, caplog):
    shard = write(tmp_path / "a.tfrecord", labelled(1, 2))
    tmp_path.chmod(0o555)
    assert labels_of(tmp_path) == [1, 2]
    monkeypatch.setenv("GINFEED_CACHE", f"{shard}/impossible")
    assert labels_of(tmp_path) == [1, 2]
    assert "Set GINFEED_CACHE" in caplog.text
    assert os.listdir(tmp_path) == ["a.tfrecord"]
    tmp_path.chmod(0o755)


def test_processes_and_threads_can_build_one_index_at_once(tmp_path, cache):
    shards = [write(tmp_path / f"train-{n}", labelled(*range(20)), "GZIP") for n in range(20)]
    # The threads keep removing entries, so that everybody keeps building.
    script = (
        "import sys; from ginfeed.registry.sources.records.record_index import Records; print(flush=True)\n"
        "print(*{Records(sys.argv[1:]).digest for _ in range(20)})"
    )
    with subprocess.Popen([sys.executable, "-c", script, *shards], stdout=subprocess.PIPE, text=True) as other:
        other.stdout.readline()

        def rebuild(_):
            for entry in cache.glob("*/*.records"):
                entry.unlink(missing_ok=True)
            return record_index.Records(shards).digest

        with ThreadPoolExecutor(4) as pool:
            digests = set(pool.map(rebuild, range(12)))
        assert digests == {other.stdout.read().strip()}
    assert not list(cache.glob("*/*.draft"))


def test_reopening_takes_little_memory(tmp_path):
    first = write(tmp_path / "train-0", [{IMAGE: b"", LABEL: 0}] * 1300)
    for number in range(1, 100):
        shutil.copy(first, tmp_path / f"train-{number}")
    tfrecord(str(tmp_path)).identity()
    tracemalloc.start()
    count = len(tfrecord(str(tmp_path)).open("train", FIELDS))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 130000 and peak / count < 50


def test_a_manifest_gives_splits_classes_and_defaults(tmp_path):
    write(tmp_path / "x", [{"p": b"i", LABEL: [0, 1]}])
    write(tmp_path / "train-stale.tfrecord", labelled(9))
    manifest = PackManifest(
        complete=True,
        splits={"fit": ["x"]},
        features={"image": "p"},
        class_names=["a", "b", "é"],
        num_classes=3,
        max_labels=2,
    )
    manifest.write(str(tmp_path))
    source = tfrecord(str(tmp_path))
    assert (source.splits, source.class_names, source.num_classes) == (["fit"], ("a", "b", "é"), 3)
    assert (labels_of(tmp_path, "fit"), labels_of(tmp_path, "fit", max_labels=3)) == ([[0, 1]], [[0, 1, -1]])
    assert PackManifest.read(str(tmp_path)) == manifest
    assert "tfrecord" in recognized_as(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"complete": False}, "interrupted"),
        ({"format": 2}, "Upgrade ginfeed"),
        ({"splits": {"train": "x"}}, "'splits' is missing or malformed"),
        ({"splits": {"train": ["gone"]}}, "Cannot read .*gone"),
        ({"class_names": ["a"], "num_classes": 2}, "not the number"),
    ],
)
def test_an_unusable_manifest_is_refused_with_the_reason(tmp_path, change, message):
    write(tmp_path / "x", labelled(0))
    (tmp_path / "ginfeed.json").write_text(
        json.dumps({"format": 1, "complete": True, "splits": {"train": ["x"]}} | change)
    )
    with pytest.raises(DataError, match=message):
        labels_of(tmp_path)


@given(st.data(), st.sampled_from(["", "GZIP", "ZLIB"]))
def test_fuzzed_shards_are_refused_or_read_right(tmp_path_factory, data, compression):
    records = labelled(3, 1, 4)
    shard = pathlib.Path(write(tmp_path_factory.mktemp("fuzz") / "a.tfrecord", records, compression))
    whole = shard.read_bytes()
    shard.write_bytes(content := data.draw(damaged(whole)))
    with refused_only_if(content != whole):
        split = tfrecord(str(shard)).open("train", FIELDS)
        assert len(split) == 3 or content != whole
        for index in range(len(split)):
            with contextlib.suppress(tf.errors.DataLossError if content != whole else ()):
                assert fetch(split, index) == {"image": records[index][IMAGE], "label": records[index][LABEL]}


@given(st.data())
def test_fuzzed_cache_entries_are_never_believed(tmp_path_factory, data):
    shutil.rmtree(os.environ["GINFEED_CACHE"], ignore_errors=True)
    shard = write(tmp_path_factory.mktemp("fuzz") / "a.tfrecord", labelled(3, 1, 4))
    digest = record_index.Records([shard]).digest
    for entry in pathlib.Path(os.environ["GINFEED_CACHE"]).glob("*/*.records"):
        entry.write_bytes(data.draw(damaged(entry.read_bytes())))
    assert record_index.Records([shard]).digest == digest


@given(st.data())
def test_fuzzed_manifests_are_read_or_refused(tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("fuzz")
    values = st.recursive(
        st.none() | st.integers(-1, 3) | st.text(max_size=2),
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("a"), inner),
    )
    names = st.sampled_from(["format", "splits", "features", "class_names", "num_classes", "max_labels"])
    usual = {"format": 1, "complete": True, "splits": {"train": []}, "class_names": ["a", "b"]}
    text = json.dumps(usual | data.draw(st.dictionaries(names, values))).encode()
    (folder / "ginfeed.json").write_bytes(content := data.draw(st.just(text) | damaged(text)))
    with refused_only_if(content != json.dumps(usual).encode()):
        source, stated = tfrecord(str(folder)), json.loads(content)
        assert source.identity() and source.splits == list(stated["splits"])
        assert list(source.class_names or ()) == (stated.get("class_names") or [])
