import io
import random
import tarfile
from unittest import mock

import numpy as np
import pyarrow.fs
import pyarrow.parquet
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from record_support import fetch, png, recognized_as
from tfrecord_support import FIELDS, IMAGE, LABEL, record, write

import ginfeed
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources import object_stores, storage
from ginfeed.registry.sources.files import csv, folder
from ginfeed.registry.sources.records import remote_reads
from ginfeed.registry.sources.records.parquet import parquet
from ginfeed.registry.sources.records.tfrecord import tfrecord
from ginfeed.registry.sources.records.webdataset import webdataset
from ginfeed.tools import cli
from support import run_python

IMAGES = [png(number) + random.Random(number).randbytes(5000) + b"\0" for number in range(40)]


@pytest.fixture
def bucket(store, tmp_path, monkeypatch):
    """A folder, and the path of it in the store."""
    monkeypatch.setenv("GINFEED_CACHE", str(tmp_path / "cache"))
    store.downloads.clear()
    store.faults.clear()
    (local := store.root / "bucket" / tmp_path.name).mkdir(parents=True)
    return local, f"s3://bucket/{tmp_path.name}"


def as_records(local, shift=0):
    for shard in range(2):
        numbers = range(20 * shard, 20 * shard + 20)
        write(local / f"train-{shard}.tfrecord", [{IMAGE: IMAGES[n], LABEL: n % 4 + shift} for n in numbers])
    return tfrecord


def as_tar(local):
    with tarfile.open(local / "train.tar", "w") as archive:
        for number, image in enumerate(IMAGES):
            for suffix, content in (("png", image), ("cls", b"%d" % (number % 4))):
                (member := tarfile.TarInfo(f"{number}.{suffix}")).size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return webdataset


def as_parquet(local):
    table = pyarrow.table({"image": IMAGES, "label": np.arange(40) % 4})
    pyarrow.parquet.write_table(table, local / "train.parquet")
    return parquet


def as_folder(local):
    for number, image in enumerate(IMAGES):
        (local / "abcd"[number % 4]).mkdir(exist_ok=True)
        (local / "abcd"[number % 4] / f"{number} é+.png").write_bytes(image)
    return folder


def as_table(local):
    as_folder(local)
    lines = [f"{'abcd'[number % 4]}/{number} é+.png,{number % 4}" for number in range(40)]
    (local / "train.csv").write_text("\n".join(["path,label", *lines]))
    return lambda location: csv(f"{location}/train.csv")


def batch_of(split, indices):
    rows = split.read(tf.constant(indices, tf.int64))
    examples = (split.fetch({name: values[row] for name, values in rows.items()}) for row in range(len(indices)))
    return [{name: value.numpy() for name, value in example.items()} for example in examples]


@pytest.mark.parametrize("written", [as_records, as_tar, as_parquet, as_folder, as_table])
def test_a_store_gives_what_a_disk_does_and_a_batch_fetches_only_its_own_bytes(store, bucket, written):
    local, url = bucket
    opener, indices = written(local), [31, 2, 17, 39, 0, 25]
    fields = [*FIELDS, "file_name"] if written is as_tar else FIELDS
    source, reference = opener(url), opener(str(local))
    assert (source.identity(), source.num_classes) == (reference.identity(), 4)
    assert recognized_as(url) == recognized_as(local)
    split, expected = source.open("train", fields), batch_of(reference.open("train", fields), indices)
    store.downloads.clear()
    assert batch_of(split, indices) == expected
    assert sum(size for _, size in store.downloads) <= 1.2 * sum(len(example["image"]) for example in expected)
    assert len(store.downloads) <= len(fields) * len(indices)


def test_a_missing_file_is_a_bad_record_and_an_outage_is_not(store, bucket):
    local, url = bucket
    split = as_table(local)(url).open("train", FIELDS)
    gone, kept = (local / split.describe(index).removeprefix(f"{url}/") for index in range(2))
    gone.unlink()
    rows = tf.function(split.read, autograph=False)(tf.constant([0, 1], tf.int64))
    missing, present = ({name: values[row] for name, values in rows.items()} for row in range(2))
    assert split.fetch(present)["image"].numpy() == kept.read_bytes()
    with pytest.raises(tf.errors.InvalidArgumentError, match="missing or empty"):
        split.fetch(missing)
    store.faults.append(403)
    with pytest.raises(DataError, match="Check the network, your credentials"):
        split.read(tf.constant([1], tf.int64))


def test_neighbours_take_one_request_and_indexing_takes_few(store, bucket):
    split = as_records(bucket[0])(bucket[1]).open("train", FIELDS)
    assert len(store.downloads) < 20
    store.downloads.clear()
    assert [row["image"] for row in batch_of(split, [5, 3, 4, 4, 19, 20])] == [IMAGES[n] for n in (5, 3, 4, 4, 19, 20)]
    size = len(record({IMAGE: IMAGES[19], LABEL: 3})) + 16
    assert len(store.downloads) == 3 and ("train-0.tfrecord", size) in store.downloads


@pytest.mark.parametrize("pattern", ["{split}-*", "train-[01].tfrecord", "train-{0..1}.tfrecord", "t?ain-[^2]*"])
def test_patterns_find_the_same_shards(bucket, pattern):
    assert len(as_records(bucket[0])(f"{bucket[1]}/{pattern}").open("train", FIELDS)) == 40


@given(st.lists(st.tuples(st.integers(0, 300), st.integers(0, 100)), max_size=6))
def test_an_object_reads_as_a_file_does(store, moves):
    (store.root / "bucket").mkdir(exist_ok=True)
    (store.root / "bucket/bytes").write_bytes(content := bytes(range(256)))
    file, reference = storage.open_file("s3://bucket/bytes"), io.BytesIO(content)
    for start, count in moves:
        assert (file.seek(start), file.read(count)) == (reference.seek(start), reference.read(count))
    assert file.read() == reference.read()


def test_a_stream_survives_faults_and_masks_no_outage(store, bucket):
    local, url = bucket
    as_records(local)
    pipe = ginfeed.load(data=url, batch_size=8, bindings="ON_ERROR = 'mask'")
    assert pipe.info("train").num_classes == 4
    batches = pipe.iterate("train")
    next(batches)
    store.faults += [503, 503, 500, "cut", "hang", 503]
    while store.faults:
        assert next(batches)["valid"].all()
    for batch in (next(batches) for _ in range(8)):
        assert batch["valid"].all() and (batch["image"][:, 0, 0, 0] == batch["index"]).all()
    store.faults += [403] * 1000
    with pytest.raises(DataError, match=r"The request for s3://.*train-.\.tfrecord failed"):
        assert all(next(batches)["valid"].all() for _ in range(100))


@pytest.mark.parametrize("is_named", [False, True])
def test_a_host_that_finds_the_shared_index_reads_one_record_until_a_shard_changes(
    store, bucket, tmp_path, monkeypatch, is_named
):
    local, url = bucket
    expected = as_records(local)(str(local)).identity()
    if is_named:
        monkeypatch.setenv("GINFEED_INDEX", str(tmp_path / "shared"))
    assert tfrecord(url).num_classes == 4 and len(list(tmp_path.iterdir())) == 1 and len(list(local.iterdir())) == 2
    assert cli.main(["index", f"--data=tfrecord:{url}", "--share"]) == 0
    assert len(list(local.iterdir())) == 2 + (not is_named)
    monkeypatch.setenv("GINFEED_CACHE", str(tmp_path / "another host"))
    store.downloads.clear()
    source = tfrecord(url)
    assert (source.identity(), source.num_classes) == (expected, 4)
    assert len(source.open("train", FIELDS)) == 40
    assert {each for each in store.downloads if each[0].endswith(".tfrecord")} == {
        ("train-0.tfrecord", len(record({IMAGE: IMAGES[0], LABEL: 0})) + 16)
    }
    split = source.open("train", FIELDS)
    as_records(local, shift=1)
    with pytest.raises(tf.errors.InvalidArgumentError):
        fetch(split, 3)
    with pytest.raises(DataError, match=r"train-0\.tfrecord has changed"):
        split.check_storage(3)
    assert tfrecord(url).num_classes == 5


def test_an_index_that_cannot_go_beside_the_shards_goes_where_the_error_says(tmp_path, monkeypatch, capsys):
    as_records(tmp_path / "data")
    (tmp_path / "data/.ginfeed-index-1").touch()
    arguments = ["index", f"--data=tfrecord:{tmp_path}/data", "--share"]
    assert cli.main(arguments) == 1 and "set GINFEED_INDEX" in capsys.readouterr().err
    monkeypatch.setenv("GINFEED_INDEX", str(tmp_path / "shared"))
    assert cli.main(arguments) == 0 and len(list(tmp_path.glob("shared/*/*.records"))) == 2


def test_a_pack_reaches_s3_by_upload(bucket, tmp_path, capsys):
    local, url = bucket
    as_records(tmp_path / "data")
    arguments = ["pack", f"--data={tmp_path}/data"]
    assert cli.main([*arguments, f"--out={url}"]) == 1 and "a local folder, and upload" in capsys.readouterr().err
    assert cli.main([*arguments, f"--out={local}"]) == 0
    assert fetch(tfrecord(url).open("train", FIELDS), 7) == {"image": IMAGES[7], "label": 3}


def test_gcs_is_read_by_pyarrow_unless_the_graph_travels_or_pyarrow_is_refused(monkeypatch, caplog):
    monkeypatch.delenv("GCS_READ_CACHE_BLOCK_SIZE_MB", raising=False)
    remote_reads._warn_of_blocks.cache_clear()
    monkeypatch.setattr(object_stores, "_connect", connect := mock.Mock())
    monkeypatch.setattr(storage, "_readable_buckets", {})

    def in_graph(is_local):
        with tf.Graph().as_default(), object_stores.tracing(is_local=is_local):
            return remote_reads.reads_with_python(["gs://mocked/a"])

    assert (in_graph(False), in_graph(True), storage.needs_python("gs://mocked/a")) == (False, True, False)
    assert connect.call_args.args[0] == "gs" and "with GCS_READ_CACHE_BLOCK_SIZE_MB=0" in caplog.text
    connect.return_value.get_file_info.assert_called_once_with("mocked/a")
    connect.return_value.get_file_info.side_effect = OSError("no credentials")
    assert not storage.has_ranges("gs://mocked-public/a")


def test_a_store_that_both_can_read_gives_the_same_batches_with_no_python_in_a_travelling_graph(tmp_path, monkeypatch):
    as_records(tmp_path)
    monkeypatch.setattr(object_stores, "SCHEMES", ["file"])  # which TensorFlow has, as it has gs://
    monkeypatch.setattr(
        object_stores, "_connect", lambda *_: pyarrow.fs.SubTreeFileSystem("/", pyarrow.fs.LocalFileSystem())
    )
    monkeypatch.setattr(storage, "_readable_buckets", {})
    monkeypatch.setattr(remote_reads, "verified", verified := mock.Mock(wraps=remote_reads.verified))
    dataset = ginfeed.load(data=f"tfrecord:file://{tmp_path}", batch_size=8).make_input_fn("train")()
    verified.reset_mock()  # planning looks at an example
    travelled = next(iter(dataset.take(1)))
    assert not verified.called and travelled["valid"].numpy().all()
    np.testing.assert_array_equal(next(iter(dataset))["image"], travelled["image"])
    assert verified.called


@pytest.mark.parametrize(
    "prefix", ["", "tfrecord:", "webdataset:", "parquet:", "folder:", "csv:", "coco:", "yolo:", "tfds:"]
)
def test_an_unknown_scheme_is_named(prefix):
    with pytest.raises(DataError, match=r"the scheme made-up:// is none of .*s3://"):
        ginfeed.load(data=f"{prefix}made-up://a/b", batch_size=1).info("train")


def test_each_bucket_on_aws_is_asked_in_its_own_region(monkeypatch):
    for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.delenv(name, raising=False)
    regions = {"mocked-a": "eu-west-1", "mocked-b": "ap-south-1"}
    monkeypatch.setattr(pyarrow.fs, "resolve_s3_region", resolve := mock.Mock(side_effect=regions.get))
    monkeypatch.setattr(object_stores, "_connect", connect := mock.Mock())
    for name in (*regions, *regions):
        object_stores.exists(f"s3://{name}/train")
        assert connect.call_args.args == ("s3", None, regions[name])
    assert resolve.call_count == 2


def test_importing_ginfeed_first_stops_tensorflow_from_fetching_large_blocks(monkeypatch):
    monkeypatch.delenv("GCS_READ_CACHE_BLOCK_SIZE_MB", raising=False)
    assert run_python("-c", "import ginfeed, os; print(os.environ['GCS_READ_CACHE_BLOCK_SIZE_MB'])").strip() == "0"
