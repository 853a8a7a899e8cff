"""Tables in memory, in Parquet, and as plain lists give what the same rows give in a CSV file."""

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from file_support import encoded, photo, write
from table_support import tree, values

import ginfeed
from ginfeed.registry.sources.files import csv
from support import evaluated

COLUMNS = {"path": ["a.jpg", "b c.jpg", "d.jpg"], "label": ["dog", "cat", "dog"], "age": [1.5, 2.0, 3.0]}
LABELS = {"a.jpg": 1, "b c.jpg": 0, "d.jpg": 1}


def as_pandas(columns):
    return pytest.importorskip("pandas").DataFrame(columns, index=[7, 5, 3]).astype({"label": "category"})


def as_numpy(columns):
    return {name: np.array(column) for name, column in columns.items()}


@pytest.mark.parametrize("make", [dict, pyarrow.table, as_pandas, as_numpy])
def test_a_table_in_memory_has_the_order_and_the_identity_of_its_csv_file(tmp_path, make):
    text = "path,label,age\n" + "".join("{},{},{}\n".format(*row) for row in zip(*COLUMNS.values(), strict=True))
    root = tree(tmp_path, {"t.csv": text, **dict.fromkeys(COLUMNS["path"])})
    source, stored = ginfeed.from_table(train=make(COLUMNS), root=tmp_path), csv(f"{root}/t.csv")
    assert source.class_names == ["cat", "dog"] and values(source, "label") == LABELS
    assert list(values(source, "age").items()) == list(values(stored, "age").items())
    assert source.identity() == stored.identity()


def test_splits_share_their_classes_and_cells_may_hold_several_labels(tmp_path):
    tree(tmp_path, dict.fromkeys("ab"))
    train, test = {"path": ["a"], "label": [["x", "z"]]}, {"path": [tmp_path / "b"], "label": [["y"]]}
    source = ginfeed.from_table(train=train, test=test, root=tmp_path, class_names=["z", "y", "x"])
    assert (values(source, "label"), values(source, "label", "test")) == ({"a": [0, 2]}, {"b": [1, -1]})


def test_boxes_reach_the_batch(tmp_path):
    write(tmp_path, {name: encoded(photo(32, 32)) for name in ("a.png", "b.png")})
    table = {"path": ["a.png", "b.png"], "boxes": [np.array([[2, 4, 10, 12]]), []], "boxes_label": [["cat"], []]}
    batch = evaluated(
        ginfeed.from_table(train=table, root=tmp_path), "IMAGE_SIZE = 32", files=["detection.gin"], count=2
    )
    assert batch["boxes"][batch["boxes_valid"]].tolist() == [[2, 4, 10, 12]]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"path": ["a", "b"], "label": ["x", None]}, "the table 'train', row 1 has no label"),
        ({"path": ["a", "b"], "label": ["x"]}, "differ in length"),
        ({"path": []}, "has no rows"),
        (["a", "b"], "a dict of columns"),
    ],
)
def test_a_faulty_table_is_refused_with_its_row(tmp_path, table, message):
    with pytest.raises(ginfeed.DataError, match=message):
        values(ginfeed.from_table(train=table, root=tree(tmp_path, dict.fromkeys("ab"))), "label")


def test_labels_in_metadata_parquet_go_before_the_folders(tmp_path):
    names = ["siteA/a.png", "siteA/b.png", "siteB/c.png"]
    write(tmp_path, {f"train/{name}": encoded(photo()) for name in names})
    table = pyarrow.table({"file_name": names, "label": ["cat", "dog", "cat"]})
    pyarrow.parquet.write_table(table, tmp_path / "train/metadata.parquet")
    assert ginfeed.load("photos.gin", data=tmp_path, batch_size=1).info("train").class_names == ("cat", "dog")


@pytest.mark.parametrize("text", ["a.jpg 1\nb c.jpg 0\nd.jpg 1\n", "\ufeffa.jpg\t1\r\n\r\nb c.jpg  0\r\nd.jpg 1"])
def test_a_list_of_paths_and_labels_needs_no_header(tmp_path, text):
    root = tree(tmp_path, {"train.txt": text, **dict.fromkeys(LABELS)})
    assert values(csv(f"{root}/{{split}}.txt"), "label") == LABELS


def test_roboflow_s_table_has_a_column_for_each_class(tmp_path):
    root = tree(tmp_path, {"train/_classes.csv": "filename, cat, dog\na.jpg, 1, 1\n", "train/a.jpg": None})
    source = csv(f"{root}/{{split}}/_classes.csv")
    assert source.class_names == ["cat", "dog"] and values(source, "label") == {"train/a.jpg": [1, 1]}


def test_a_small_metadata_parquet_that_stands_for_gigabytes_is_refused(tmp_path):
    notes = pyarrow.DictionaryArray.from_arrays([0] * 80, ["x" * 40_000_000])
    table = pyarrow.table({"file_name": ["a.png"] * 80, "notes": notes})
    pyarrow.parquet.write_table(table, tmp_path / "metadata.parquet", compression="zstd", store_schema=False)
    with pytest.raises(ginfeed.DataError, match="column 'notes'"):
        csv(str(tmp_path))
