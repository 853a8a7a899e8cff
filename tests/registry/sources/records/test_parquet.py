import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from record_support import advised, damaged, fetch, placed, png, recognized_as, refused_only_if, rows

from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources.records.parquet import parquet

FIELDS = ["image", "label"]
CLASSES = {"_type": "ClassLabel", "names": ["cat", "dog", "eel"]}


def images(*shades):
    return [{"bytes": png(shade), "path": f"{shade}.png"} for shade in shades]


def write(path, columns, **about):
    path.parent.mkdir(parents=True, exist_ok=True)
    metadata = {"huggingface": json.dumps({"info": {"features": about}})} if about else None
    pq.write_table(pa.table(columns, metadata=metadata), path, row_group_size=2)
    return str(path)


def test_any_order_gives_the_rows_that_pyarrow_reads(tmp_path, monkeypatch):
    files = [
        write(
            tmp_path / f"data/train-0000{n}-of-00002-3fa8.parquet",
            {"img": images(n, 5, 6), "label": [n, 1, 0], "area": [0.5] * 3},
            label=CLASSES,
        )
        for n in range(2)
    ]
    write(tmp_path / "data/test-00000-of-00001.parquet", {"img": images(9), "label": [-1]}, label=CLASSES)
    (tmp_path / "README.md").write_text("not a shard")
    expected, order = pq.read_table(files).to_pylist(), [5, 0, 3, 1]
    parquet(str(tmp_path)).identity()
    monkeypatch.setattr(pq, "ParquetFile", None)  # from here on, no row group is read again
    source = parquet(str(tmp_path))
    split = source.open("train", [*FIELDS, "file_name", "area"])
    assert rows(split, order) == [
        {"image": row["img"]["bytes"], "label": row["label"], "file_name": row["img"]["path"].encode(), "area": 0.5}
        for row in map(expected.__getitem__, order)
    ]
    assert (source.splits, source.class_names) == (["test", "train"], ("cat", "dog", "eel"))
    assert split.describe(4) == f"{files[1]}, record 1"
    assert rows(source.open("test", FIELDS)) == [{"image": png(9)}]
    assert recognized_as(tmp_path) == ["parquet"]


def test_columns_are_chosen_by_features(tmp_path):
    file = write(tmp_path / "a.parquet", {"jpeg": [b"a", b"b"], "tags": [[2, 0], []]}, tags={"feature": CLASSES})
    with pytest.raises(DataError, match=r"keys are: jpeg, tags.*source.parquet.features"):
        parquet(file).open("train", FIELDS)
    source = parquet(f"file://{file}", features={"image": "jpeg"}, max_labels=2)
    assert [row["label"].tolist() for row in rows(source.open("train", FIELDS))] == [[2, 0], [-1, -1]]
    assert source.num_classes == 3


def test_images_under_label_are_masks(tmp_path):
    file = write(tmp_path / "a.parquet", {"image": images(1), "label": images(2)}, label={"_type": "Image"})
    assert rows(parquet(file).open("train", ["image", "mask"])) == [{"image": png(1), "mask": png(2)}]


def test_a_null_is_a_bad_record(tmp_path):
    source = parquet(write(tmp_path / "a.parquet", {"image": [*images(1, 2), None], "label": [4, None, 0]}))
    for index, message in [(1, "no label"), (2, "0 values under .*image")]:
        with pytest.raises(tf.errors.OpError, match=message):
            fetch(source.open("train", FIELDS), index)
    assert source.num_classes == 5


def test_files_whose_classes_differ_are_refused(tmp_path):
    write(tmp_path / "train.parquet", {"image": images(1), "label": [0]}, label=CLASSES)
    write(tmp_path / "test.parquet", {"image": images(1), "label": [0]}, label={"names": ["dog", "cat"]})
    with pytest.raises(DataError, match="different classes"):
        parquet(str(tmp_path))


def test_a_truncated_file_is_named(tmp_path):
    write(file := tmp_path / "a.parquet", {"image": images(1), "label": [0]})
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(DataError, match=r"a\.parquet is damaged"):
        parquet(str(file))


@given(st.data())
def test_fuzzed_files_are_read_or_refused(tmp_path_factory, data):
    write(
        file := tmp_path_factory.mktemp("fuzz") / "a.parquet",
        {"image": images(1, 2, 3), "label": [0, 1, 2]},
        label=CLASSES,
    )
    whole = file.read_bytes()
    file.write_bytes(content := data.draw(damaged(whole)))
    with refused_only_if(content != whole):
        labels = parquet(str(file)).open("train", FIELDS).labels()
        assert content != whole or labels.tolist() == [0, 1, 2]


def test_keypoints_are_read_once_their_number_is_bound(tmp_path):
    file = write(tmp_path / "a.parquet", {"keypoints": [list(map(float, range(12)))]})
    with pytest.raises(DataError, match=r"source\.parquet\.num_keypoints"):
        parquet(file).open("train", ["keypoints"])
    keypoints = fetch(parquet(file, num_keypoints=2).open("train", ["keypoints"]), 0)["keypoints"]
    assert keypoints.tolist() == [[[0, 1, 2], [3, 4, 5]], [[6, 7, 8], [9, 10, 11]]]


BOX_FIELDS = ["image", "boxes", "boxes_label"]
OBJECTS = {"bbox": [[8.0, 8, 32, 8], [0, 1, 2, 3]], "category": [2, 0], "iscrowd": [False, True], "id": [7, 8]}
LISTED = [dict(zip(OBJECTS, values, strict=True)) for values in zip(*OBJECTS.values(), strict=True)]


@pytest.mark.parametrize(
    ("cells", "about"),
    [
        ([dict.fromkeys(OBJECTS, ()), OBJECTS], {"feature": {"category": CLASSES}, "_type": "Sequence"}),
        ([None, OBJECTS], {"category": {"feature": CLASSES, "_type": "List"}}),
        ([[], LISTED], [{"category": CLASSES}]),
        ([None, LISTED], {"feature": {"category": CLASSES}, "_type": "List"}),
    ],
)
def test_nested_objects_are_read_once_their_format_is_bound(tmp_path, cells, about):
    file = write(tmp_path / "a.parquet", {"image": images(1, 2), "objects": cells}, objects=about)
    with pytest.raises(DataError, match=r"'objects/bbox'.*One is \[8, 8, 32, 8\].*= 'xywh' if a box is"):
        parquet(file).open("train", BOX_FIELDS)
    source = parquet(file, box_format="xywh")
    empty, two = (fetch(source.open("train", BOX_FIELDS), index) for index in range(2))
    assert (placed(empty), placed(two)) == ([], [[8, 8, 40, 16], [0, 1, 2, 4]])
    assert (two["boxes_label"].tolist(), two["boxes_crowd"].tolist()) == ([2, 0], [0, 1])
    assert source.class_names == ("cat", "dog", "eel")


def test_named_categories_are_numbered_and_a_short_box_is_a_bad_record(tmp_path):
    cells = [{"bbox": [[30, 8, 10, 8]], "category": ["dog"]}, {"bbox": [[1, 2, 3], [1] * 5], "category": ["cat"] * 2}]
    file = write(tmp_path / "a.parquet", {"image": images(1, 2), "objects": cells})
    with pytest.raises(DataError) as error:
        parquet(file).open("train", BOX_FIELDS)
    source = parquet(file, box_format=advised(error.value, "box_format"))
    example = fetch(split := source.open("train", BOX_FIELDS), 0)
    assert (placed(example), example["boxes_label"], source.class_names) == ([[30, 8, 40, 16]], [1], ("cat", "dog"))
    with pytest.raises(tf.errors.OpError, match="not four numbers"):
        fetch(split, 1)


@pytest.mark.parametrize(
    "columns",
    [
        {"image": [{"bytes": None, "path": "a.png"}]},
        {"image": ["a.png"]},
        {"image": images(1), "mask": [{"bytes": None, "path": "a.png"}]},
    ],
)
def test_images_that_are_only_paths_are_said_not_to_be_embedded(tmp_path, columns):
    with pytest.raises(DataError, match=r"not embedded.*'a\.png'"):
        parquet(write(tmp_path / "a.parquet", columns)).open("train", ["image", "mask"])


@pytest.mark.parametrize("box_format", [None, "xywh"])
def test_unused_columns_of_any_type_are_reported_each_time(tmp_path, caplog, box_format):
    caplog.set_level("INFO", "ginfeed")
    times = pa.array([1], pa.timestamp("ns"))
    unused = {
        "a": times,
        "b": pa.array([1], pa.duration("ns")),
        "c": pa.array([2**30], pa.date32()),
        "d": pa.ListArray.from_arrays([0, 1], times),
        "e": pa.ListArray.from_arrays([0, 1], pa.StructArray.from_arrays([times], ["at"])),
        "f": pa.MapArray.from_arrays([0, 1], ["key"], times),
        "g": pa.array(["x"]).dictionary_encode(),
    }
    file = write(tmp_path / "a.parquet", {"image": [b"i"], "label": [1], **unused})
    for _ in range(2):
        assert fetch(parquet(file, box_format=box_format).open("train", FIELDS), 0) == {"image": b"i", "label": 1}
    assert caplog.text.count("No field reads 'a', 'b', 'c', 'd', 'e/at', 'f', 'g'.") == 2


def test_fractions_under_a_format_in_pixels_are_refused(tmp_path):
    file = write(tmp_path / "a.parquet", {"image": images(1), "objects": [{"bbox": [[0.5] * 4], "category": [0]}]})
    with pytest.raises(DataError, match="box_format = 'rel_xywh'"):
        parquet(file, box_format="xywh").open("train", BOX_FIELDS)
    assert len(parquet(file, box_format="rel_xywh").open("train", BOX_FIELDS)) == 1
