"""A table's columns as fields."""

import csv as python_csv

import numpy as np
import pytest
from file_support import encoded, write
from record_support import fetch
from table_support import advice, jsonl, tree, values

import ginfeed
from ginfeed.registry.sources.files import csv
from ginfeed.registry.sources.formats import table_files
from support import noise


@pytest.mark.parametrize(
    ("cells", "expected", "dtype"),
    [
        (["3", "-12345678901"], [3, -12345678901], np.int64),
        (["TRUE", "false"], [1, 0], np.int64),
        (["3", "2.5e-1"], [3, 0.25], np.float32),
        (['"é, ""b""\nc"', ""], ['é, "b"\nc'.encode(), b""], None),
        (["007", "12"], [b"007", b"12"], None),
    ],
)
def test_a_column_has_the_type_of_its_cells(table, cells, expected, dtype):
    source = table(f"path,My Value\na,{cells[0]}\nb,{cells[1]}\n")
    assert values(source, "my_value", also=["label"]) == dict(zip("ab", expected, strict=True))
    assert getattr(fetch(source.open("train", ["my_value"]), 0)["my_value"], "dtype", None) == dtype


def test_json_keeps_its_types_and_lists(table):
    source = table(jsonl({"file_name": "a", "zip": "12", "xy": [1, 2.5]}, {"xy": [3, 4], "file_name": "b"}))
    assert values(source, "zip") == {"a": b"12", "b": b""} and values(source, "xy") == {"a": [1, 2.5], "b": [3, 4]}


@pytest.mark.parametrize("cell", ["unknown", '"1,5"', '"1,234"', "12%", "1e39"])
def test_a_column_in_doubt_is_refused_and_the_advice_works(table, cell):
    text = f"path,age\na,3\nb,{cell}\n"
    with pytest.raises(ginfeed.DataError, match="line 3") as error:
        values(table(text), "age")
    assert values(table(text, **advice(error.value)), "age") == {"a": b"3", "b": cell.strip('"').encode()}


def test_a_point_that_may_group_thousands_is_refused_where_commas_are_decimal(table):
    text = "path;age\na;3\nb;1.250\n"
    with pytest.raises(ginfeed.DataError, match="may group thousands") as error:
        values(table(text), "age")
    assert values(table(text, **advice(error.value)), "age") == {"a": 3, "b": 1.25}
    assert values(table(text.replace(";", ",")), "age") == {"a": 3, "b": 1.25}


@pytest.mark.parametrize("cell", ["", "NaN", "#N/A"])
def test_a_missing_number_needs_a_value(table, cell):
    text = f"path,age,split\na,3,train\nb,{cell},test\n"
    assert values(table(text), "age") == {"a": 3} and table(text).identity_with(["age"])
    with pytest.raises(ginfeed.DataError, match=r"line 3 .*missing_value"):
        values(table(text), "age", "test")
    assert values(table(text, missing_value=-1), "age", "test") == {"b": -1}


def test_pipeline_has_columns_as_fields_and_only_they_change_its_fingerprint(tmp_path):
    def load(age, note):
        text = f"path,age,caption,has_mask,note\n0.png,{age},a cat,1,{note}\n"
        write(tmp_path, {"t.csv": text.encode(), "0.png": encoded(noise(1)[0])})
        lines = ["EXTRA_FIELDS = ['age', 'caption', 'has_mask']"]
        return ginfeed.load(data=tmp_path / "t.csv", batch_size=1, bindings=lines)

    batch = load(1.5, "x").batch_at("train", 0)
    assert [batch[name].tolist() for name in ("age", "caption", "has_mask")] == [[1.5], [b"a cat"], [1]]
    assert load(1.5, "x").fingerprint == load(1.5, "y").fingerprint != load(2.5, "x").fingerprint


def test_what_is_unused_or_absent_is_reported(table, told, tmp_path):
    write(tmp_path, ["stray.png", "elsewhere/other.png"])
    values(table(f"path,label,age,note\na,cat,1,{'x' * 200_000}\n"), "age", also=["label", "notes"])
    columns, images = told("unused")
    assert "not read: 'note'." in columns and f"1 of the images, such as {tmp_path}/stray.png" in images
    assert "no column 'notes'. Did you mean 'note'?" in told("missing_column")[0]
    assert python_csv.field_size_limit() < 200_000


def test_a_cell_past_the_limit_is_refused(table, monkeypatch):
    monkeypatch.setattr(table_files, "MAX_CELL_CHARACTERS", 100)
    with pytest.raises(ginfeed.DataError, match=r"line 2: .* up to 100 characters"):
        table(f"path,note\na,{'x' * 101}\n")


def test_a_split_without_a_column_of_numbers_needs_a_missing_value(tmp_path):
    root = tree(tmp_path, {"train/metadata.csv": "file_name,n\na.png,3", "train/a.png": None, "test/b.png": None})
    with pytest.raises(ginfeed.DataError, match=r"'test' has no column 'n'.*missing_value"):
        values(csv(root), "n", "test")
    assert values(csv(root, missing_value=-1), "n", "test") == {"test/b.png": -1}
