"""Who can read the cache, and how much a small file can put into it."""

import gzip
import os
import stat

import pyarrow
import pyarrow.parquet
import pytest
from file_support import encoded, photo, record, write, write_shard

import ginfeed

IMAGE = encoded(photo())


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GINFEED_CACHE", str(tmp_path / "cache"))
    umask = os.umask(0o022)
    yield tmp_path / "cache"
    os.umask(umask)


def parquet(path, count=2, metadata=None, **columns):
    table = pyarrow.table({"image": [IMAGE] * count, "label": [0] * count, **columns}, metadata=metadata)
    pyarrow.parquet.write_table(table, path, compression="zstd", store_schema=metadata is not None)
    return path


def read(data, *lines):
    return ginfeed.load(data=str(data), batch_size=1, bindings=list(lines)).batch_at("train", 0)


def modes(folder):
    return {stat.S_IMODE(path.stat().st_mode) for path in [folder, *folder.rglob("*")]}


def test_a_new_cache_is_private(tmp_path, cache):
    read(parquet(tmp_path / "train.parquet"), "CACHE = 'disk'")
    assert list(cache.rglob("*.unpacked")) and list(cache.glob("pixels-1/*/*")) and modes(cache) == {0o700, 0o600}


def test_a_cache_that_its_user_made_for_a_group_is_the_group_s(tmp_path, cache):
    cache.mkdir()
    cache.chmod(0o2770)
    (file := parquet(tmp_path / "train.parquet")).chmod(0o660)
    read(file, "CACHE = 'disk'")
    assert modes(cache) == {0o2770, 0o660}


def test_in_a_folder_such_as_tmp_each_user_has_a_private_cache(tmp_path, cache):
    cache.mkdir()
    cache.chmod(0o1777)
    read(parquet(tmp_path / "train.parquet"), "CACHE = 'disk'")
    (own,) = cache.iterdir()
    assert modes(own) == {0o700, 0o600}


@pytest.mark.parametrize("mode", [0o755, 0o775])
def test_a_private_file_s_copy_is_private_in_a_folder_that_others_can_read(tmp_path, cache, mode):
    cache.mkdir()
    cache.chmod(mode)
    (file := parquet(tmp_path / "train.parquet")).chmod(0o600)
    read(file)
    assert [stat.S_IMODE(copy.stat().st_mode) for copy in cache.rglob("*.unpacked")] == [0o600]


def test_the_default_folder_of_an_earlier_release_becomes_private(tmp_path, monkeypatch):
    monkeypatch.delenv("GINFEED_CACHE")
    monkeypatch.setenv("HOME", str(tmp_path))
    (folder := tmp_path / ".cache/ginfeed").mkdir(parents=True)
    folder.chmod(0o755)
    read(parquet(tmp_path / "train.parquet"))
    assert modes(folder) == {0o700, 0o600}


def test_a_parquet_file_that_stands_for_gigabytes_is_refused_by_its_column_and_leaves_no_copy(tmp_path, cache):
    notes = pyarrow.DictionaryArray.from_arrays([0] * 80, [b"x" * 40_000_000])
    file = parquet(tmp_path / "train.parquet", 80, notes=notes)
    assert file.stat().st_size < 10_000
    before = pyarrow.default_memory_pool().max_memory()
    with pytest.raises(ginfeed.DataError, match="column 'notes'"):
        read(file)
    assert pyarrow.default_memory_pool().max_memory() < max(before + 1, 600e6) and not list(cache.rglob("*.unpacked*"))
    assert read(parquet(file, 80))["valid"].all()


def test_deep_json_in_a_parquet_file_is_a_data_error(tmp_path, cache):
    with pytest.raises(ginfeed.DataError, match=r"train\.parquet"):
        read(parquet(tmp_path / "train.parquet", metadata={"huggingface": "[" * 100_000}))


@pytest.mark.parametrize("name", ["train.tfrecord.gz", "train.tar.gz"])
def test_a_compressed_shard_has_a_limit_and_a_refused_one_leaves_no_copy(tmp_path, cache, name):
    for content, message in [
        (gzip.compress(bytes(1 << 20)) * 300, "unpacks to more"),
        (gzip.compress(b"?" * 999), "damaged"),
    ]:
        with pytest.raises(ginfeed.DataError, match=message):
            read(write(tmp_path, {name: content}) / name)
        assert not list(cache.rglob("*.unpacked*"))


def test_a_shard_of_images_is_well_within_the_limit(tmp_path, cache):
    plain = write_shard(tmp_path / "plain", [record(image=IMAGE, label=0)] * 2000)
    assert read(write(tmp_path, {"train.tfrecord.gz": gzip.compress(plain.read_bytes())}) / "train.tfrecord.gz")[
        "valid"
    ].all()
