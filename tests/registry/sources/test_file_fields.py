"""Every source hands over the files of the fields that FIELD_KINDS declares, and tells of those that it does not."""

import ast
import io
import json
import re
import tarfile

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import tensorflow as tf
from file_support import encoded, record, write, write_shard
from record_support import fetch, png

from ginfeed.registry.core.errors import ConfigError, DataError
from ginfeed.registry.core.fields import Fields
from ginfeed.registry.sources.files import csv, folder
from ginfeed.registry.sources.records.parquet import parquet
from ginfeed.registry.sources.records.tfrecord import tfrecord
from ginfeed.registry.sources.records.webdataset import webdataset

NAMES = ["a", "b", "c"]
IMAGES = {name: png(number) for number, name in enumerate(NAMES)}
DEPTHS = {name: encoded(np.full((4, 4), 1000 + number, np.uint16)) for number, name in enumerate(NAMES)}
PATTERNS = {"image": "rgb/{name}.png", "depth": "depth/{name}.png"}


def declaring(kinds):
    return Fields(["image", *kinds], kinds)


def advised_kinds(message):
    return ast.literal_eval(re.search(r"FIELD_KINDS = (\{.*?\})", str(message))[1])


def files(root, depths=DEPTHS):
    return write(root, {f"{top}/{n}.png": each[n] for top, each in [("rgb", IMAGES), ("depth", depths)] for n in NAMES})


def by_patterns(root, depths=DEPTHS):
    return folder(str(files(root, depths)), patterns=PATTERNS)


def by_table(root, depths=DEPTHS, heading="depth", **parameters):
    rows = "".join(f"rgb/{name}.png,depth/{name}.png\n" for name in NAMES)
    return csv(str(write(files(root, depths), {"t.csv": f"path,{heading}\n{rows}".encode()}) / "t.csv"), **parameters)


def by_metadata(root, depths=DEPTHS):
    rows = (json.dumps({"file_name": f"rgb/{name}.png", "depth_file_name": f"depth/{name}.png"}) for name in NAMES)
    return csv(str(write(files(root, depths), {"metadata.jsonl": "\n".join(rows).encode()})))


def by_tfrecord(root, depths=DEPTHS):
    root.mkdir(exist_ok=True)
    return tfrecord(
        str(write_shard(root / "train.tfrecord", [record(image=IMAGES[n], depth=depths[n]) for n in NAMES]))
    )


def by_parquet(root, depths=DEPTHS):
    root.mkdir(exist_ok=True)
    columns = {"image": IMAGES, "depth": depths}
    table = pyarrow.table({key: [{"bytes": each[n], "path": n} for n in NAMES] for key, each in columns.items()})
    pyarrow.parquet.write_table(table, root / "train.parquet")
    return parquet(str(root))


def tar(root, members, **parameters):
    root.mkdir(exist_ok=True)
    with tarfile.open(root / "train.tar", "w") as archive:
        for name, content in sorted(members.items()):
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return webdataset(str(root), **parameters)


def by_webdataset(root, depths=DEPTHS):
    return tar(root, {f"{n}.png": IMAGES[n] for n in NAMES} | {f"{n}.depth.png": depths[n] for n in NAMES})


@pytest.mark.parametrize("make", [by_patterns, by_table, by_metadata, by_tfrecord, by_parquet, by_webdataset])
def test_a_declared_field_is_its_image_s_own_file_and_counts_in_the_identity(tmp_path, make, caplog):
    fields, source = declaring({"depth": "dense"}), make(tmp_path / "one")
    split = source.open("train", fields)
    found = {(each := fetch(split, index))["image"]: each["depth"] for index in range(len(split))}
    assert found == {IMAGES[name]: DEPTHS[name] for name in NAMES}
    assert not caplog.messages
    assert make(tmp_path / "copy").identity_with(fields) == source.identity_with(fields)
    assert make(tmp_path / "other", DEPTHS | {"b": png(7, 30)}).identity_with(fields) != source.identity_with(fields)


def test_a_pattern_of_no_known_kind_is_refused_with_the_line_that_works(tmp_path):
    source = by_patterns(tmp_path)
    with pytest.raises(ConfigError, match="'depth'") as raised:
        source.open("train", declaring({"weight": "other"}))
    assert advised_kinds(raised.value) == {"weight": "other", "depth": "dense"}
    split = source.open("train", declaring(advised_kinds(raised.value)))
    assert re.fullmatch(r".*/rgb/(.)\.png with .*/depth/\1\.png", split.describe(0))


@pytest.mark.parametrize("make", [by_table, by_tfrecord, by_parquet])
def test_files_in_a_field_of_no_kind_get_a_warning_until_it_is_declared(tmp_path, make, caplog):
    source = make(tmp_path)
    source.open("train", declaring({"depth": "other"}))
    assert not caplog.messages
    source.open("train", ["image", "depth"])
    assert [advised_kinds(message) for message in caplog.messages] == [{"depth": "dense"}]


@pytest.mark.parametrize("make", [by_patterns, by_table, by_tfrecord, by_webdataset])
def test_a_declared_mask_that_the_data_lacks_gets_a_warning(tmp_path, make, caplog):
    make(tmp_path).open("train", declaring({"depth": "dense", "parts": "mask"}))
    assert ["'parts'" in message for message in caplog.messages] == [True]


def test_a_column_of_targets_is_not_taken_for_labels_too(tmp_path):
    fields = declaring({"target": "dense"})
    with pytest.raises(ConfigError, match="label_column"):
        by_table(tmp_path, heading="target").open("train", fields)
    assert (
        fetch(by_table(tmp_path, heading="target", label_column="").open("train", fields), 0)["target"]
        in DEPTHS.values()
    )


@pytest.mark.parametrize(
    ("cells", "message"), [(["depth/a.png", ""], "line 3 has no depth"), (["a.png", "b.png"], "others of 'depth'")]
)
def test_a_column_whose_files_are_missing_is_refused(tmp_path, cells, message):
    text = f"path,depth\nrgb/a.png,{cells[0]}\nrgb/b.png,{cells[1]}\n"
    source = csv(str(write(files(tmp_path), {"t.csv": text.encode()}) / "t.csv"))
    with pytest.raises(DataError, match=message):
        source.open("train", declaring({"depth": "dense"}))


def test_an_npy_member_is_the_image_only_where_there_is_no_other(tmp_path):
    alone = tar(tmp_path / "alone", {"a.npy": b"bands", "a.depth.tif": b"depth"})
    assert fetch(alone.open("train", declaring({"depth": "dense"})), 0) == {"image": b"bands", "depth": b"depth"}
    split = tar(tmp_path / "beside", {"a.npy": b"vector", "a.tif": b"bands", "b.npy": b"vector"}).open(
        "train", ["image"]
    )
    assert fetch(split, 0) == {"image": b"bands"}
    with pytest.raises(tf.errors.OpError, match=r"the sample has no .*tif"):
        fetch(split, 1)
