"""Missing, merged and unread shards. Finding shards reads none, so these are empty."""

import json
import os
import re

import pytest
from file_support import write

from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources.records import shard_checks, shard_files, shard_names

FORMAT = shard_names.ShardFormat("any", "tar|tfrec|tfrecord")
SHARDS = [f"x-train-000{number}.tar" for number in range(3)]


def found(location):
    splits = shard_files.find_splits(str(location), FORMAT)
    return {split: list(map(os.path.basename, paths)) for split, paths in splits.items()}


@pytest.mark.parametrize("missing", SHARDS)
@pytest.mark.parametrize(
    ("name", "listed"),
    [("_info.json", {"splits": {"train": {"filenames": SHARDS}}}), ("sizes.json", dict.fromkeys(SHARDS, 1))],
)
def test_a_listed_shard_that_is_missing_is_named(tmp_path, name, listed, missing):
    write(tmp_path, present := [shard for shard in SHARDS if shard != missing])
    (tmp_path / name).write_text(json.dumps(listed))
    with pytest.raises(DataError, match=f"{name} lists 1 shard.*{missing}") as error:
        found(tmp_path)
    assert found(re.search("pattern '(.*)'", str(error.value))[1]) == {"train": present}


def test_a_listed_count_is_compared(tmp_path, caplog):
    (tmp_path / "_info.json").write_text(json.dumps({"splits": {"a": {"filenames": ["a.tar"], "shard_lengths": [3]}}}))
    shard_checks.check_counts("train", {f"{tmp_path}/a.tar": 3}, may_be_empty=False)
    assert not caplog.text
    shard_checks.check_counts("train", {f"{tmp_path}/a.tar": 4}, may_be_empty=False)
    assert "a.tar has 4, not 3" in caplog.text
    with pytest.raises(DataError, match=r"a\.tar has 2, not 3"):
        shard_checks.check_counts("train", {f"{tmp_path}/a.tar": 2}, may_be_empty=False)


@pytest.mark.parametrize(
    ("names", "location", "warning"),
    [
        (["train-224.tfrecord", "train-512.tfrecord"], "", "train-224.tfrecord, train-512.tfrecord are merged"),
        (["train/a-0-of-1.tar", "train/b-0-of-1.tar"], "", "2 whole sets"),
    ],
)
def test_a_doubtful_merge_gets_a_warning(tmp_path, caplog, names, location, warning):
    assert len(found(f"{write(tmp_path, names)}/{location}")["train"]) == 2 and warning in caplog.text


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["train00-2071.tfrec", "train01-2071.tfrec", "test00-687.tfrec"], {"test": 1, "train": 2}),
        (["ld_train00-1338.tfrec", "ld_train01-1327.tfrec"], {"train": 2}),
        (["train000.tar", "train001.tar", "val000.tar"], {"train": 2, "val": 1}),
        (["train2014.tar", "train2017.tar"], {"train2014": 1, "train2017": 1}),
        (["fold0.tar", "fold1.tar"], {"fold0": 1, "fold1": 1}),
    ],
)
def test_a_shard_number_may_follow_the_split_directly(tmp_path, caplog, names, expected):
    assert {split: len(shards) for split, shards in found(write(tmp_path, names)).items()} == expected
    assert not caplog.text


def test_splits_that_may_be_shards_get_the_pattern_that_joins_them(tmp_path, caplog):
    assert list(found(write(tmp_path, names := ["train0.tar", "train1.tar"]))) == ["train0", "train1"]
    assert found(re.search("pattern '(.*)'", caplog.text)[1]) == {"train": names}


def test_what_is_joined_and_what_is_not_read_is_said(tmp_path, caplog):
    caplog.set_level("INFO", "ginfeed")
    found(write(tmp_path, [*SHARDS, "labels.csv", "extra/a.png", "README.md", ".DS_Store"]))
    assert "joins 3 shards, x-train-0000.tar to x-train-0002.tar." in caplog.text
    assert "not read: extra/, labels.csv." in caplog.text


def test_patterns_are_joined_by_two_colons_as_in_webdataset(tmp_path):
    write(tmp_path, ["a-0.tar", "a-1.tar", "b.tar", "c.tar"])
    assert found(f"{tmp_path}/b.tar::{tmp_path}/a-{{0..1}}.tar") == {"train": ["b.tar", "a-0.tar", "a-1.tar"]}
