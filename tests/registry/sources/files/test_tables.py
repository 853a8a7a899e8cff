"""What `csv:` reads beyond paths and class labels: other columns, JSON Lines, and Hugging Face's folders."""

import contextlib
import csv as python_csv
import io
import json
import logging
import os
import re

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
from file_support import encoded, write
from record_support import damaged, fetch

import ginfeed
from ginfeed.registry.sources.files.csv import csv
from ginfeed.registry.sources.files.folder import folder
from ginfeed.registry.sources.files.tables import metadata, parsing
from support import noise

FIXTURES = hypothesis.settings(max_examples=60, suppress_health_check=[hypothesis.HealthCheck.function_scoped_fixture])
DETECTION = ("boxes", "boxes_label")


def jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def tree(root, files):
    """Writes text files, and for None a file that holds its own path."""
    return str(write(root, {name: (name if text is None else text).encode() for name, text in files.items()}))


@pytest.fixture
def table(tmp_path):
    def opened(text, **parameters):
        name = "t.jsonl" if text.startswith("{") else "t.csv"
        return csv(f"{tree(tmp_path, {name: text, 'a': None, 'b': None, 'c': None})}/{name}", **parameters)

    return opened


def values(source, field, split="train", also=()):
    """A field's values, by the path that each file holds."""
    opened = source.open(split, ("image", field, *also))
    rows = [fetch(opened, index) for index in range(len(opened))]
    return {os.fsdecode(row["image"]): np.asarray(row[field]).tolist() if field in row else None for row in rows}


def advice(error):
    """The first binding that a message suggests, as keyword arguments."""
    name, value = re.search(r"source\.csv\.(\w+) = ('.*?'|\[.*?\]|\{.*?\})", str(error)).groups()
    return {name: json.loads(value.replace("'", '"'))}


@pytest.fixture
def told(caplog):
    caplog.set_level(logging.INFO, "ginfeed")
    return lambda kind: [r.getMessage() for r in caplog.records if hasattr(r, "notice") and r.notice.kind == kind]


# Columns as fields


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


def test_a_point_that_may_group_thousands_gets_a_warning(table, told):
    text = "path;age\na;3\nb;1.250\n"
    assert values(table(text), "age") == {"a": 3, "b": 1.25}
    values(table(text, **advice(told("grouped_digits")[0])), "age")
    assert len(told("grouped_digits")) == 1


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
    monkeypatch.setattr(parsing, "MAX_CELL_CHARACTERS", 100)
    with pytest.raises(ginfeed.DataError, match=r"line 2: .* up to 100 characters"):
        table(f"path,note\na,{'x' * 101}\n")


# Labels


def test_label_columns_give_a_vector_and_a_test_set_may_lack_them(tmp_path):
    files = {"train.csv": "path,dog,cat\na,1,0.5\nb,0,\n", "test.csv": "path\na\n", "a": None, "b": None}
    location = f"{tree(tmp_path, files)}/{{split}}.csv"
    with pytest.raises(ginfeed.DataError, match="line 3 has no number under 'cat'"):
        values(csv(location, label_columns=["cat", "dog"]), "label")
    source = csv(location, label_columns=["cat", "dog"], missing_value=0)
    assert values(source, "label") == {"a": [0.5, 1], "b": [0, 0]} and values(source, "label", "test") == {"a": None}
    assert source.class_names == ["cat", "dog"] and source.open("train", ["label"]).labels().dtype == np.float32


@pytest.mark.parametrize(
    ("cells", "classes", "expected"),
    [
        (["No Finding", "Mass|Nodule"], ["Mass", "No Finding", "Nodule"], [[1, -1], [0, 2]]),
        (['"No, none"', "Mass;Nodule"], ["Mass", "No, none", "Nodule"], [[1, -1], [0, 2]]),
        (["No Finding", "Mass/Nodule"], ["Mass", "No Finding", "Nodule"], [[1, -1], [0, 2]]),
        (["haze road", "road"], ["haze", "road"], [[0, 1], [1, -1]]),
        (["\"['a b', 'c']\"", "[]"], ["a b", "c"], [[0, 1], [-1, -1]]),
        (["['a' 'b c']", "['a']"], ["a", "b c"], [[0, 1], [0, -1]]),
        (['"[a, b c]"', "[a]"], ["a", "b c"], [[0, 1], [0, -1]]),
        (["0.5", "2"], ["labels"], [[0.5], [2]]),
    ],
)
def test_the_advice_for_labels_in_doubt_works(table, cells, classes, expected):
    text = f"path,labels\na,{cells[0]}\nb,{cells[1]}\n"
    with pytest.raises(ginfeed.DataError) as error:
        table(text)
    source = table(text, **advice(error.value))
    assert source.class_names == classes and values(source, "label") == dict(zip("ab", expected, strict=True))


def test_json_lists_are_several_labels_or_a_vector(table):
    source = table(jsonl({"path": "a", "label": ["dog", "cat"]}, {"path": "b", "label": []}))
    assert values(source, "label") == {"a": [0, 1], "b": [-1, -1]}
    text = jsonl({"path": "a", "label": [0, 1, 1]}, {"path": "b", "label": [1, 0, 0]})
    with pytest.raises(ginfeed.DataError, match="a value for each class") as error:
        table(text)
    assert values(table(text, **advice(error.value)), "label") == {"a": [0, 1, 1], "b": [1, 0, 0]}


def test_a_printed_vector_is_not_taken_for_class_numbers(table):
    text, bound = 'path,y\na,"[0, 1, 1]"\nb,[1. 0. 0.]\n', {"label_column": "y", "label_separator": ","}
    with pytest.raises(ginfeed.DataError, match="a value for each class") as error:
        table(text, **bound)
    assert values(table(text, **bound, **advice(error.value)), "label") == {"a": [0, 1, 1], "b": [1, 0, 0]}


def vector_batch(root, second, *bindings):
    """The batch of a black image with the label [1, 1] and a white one with `second`."""
    images = {f"{n}.png": encoded(np.full([4, 4, 3], 255 * n, np.uint8)) for n in range(2)}
    write(root, {"t.csv": f"path,x,y\n0.png,1,1\n1.png,{second}\n".encode(), **images})
    lines = ["source.csv.label_columns = ['x', 'y']", *bindings]
    return ginfeed.load(data=root / "t.csv", batch_size=2, bindings=lines).batch_at("train", 0)


def test_mixup_blends_vectors_as_it_blends_images(tmp_path):
    lines = ["Pipeline.mix = [@mix.mixup_cutmix()]", "mix.mixup_cutmix.cutmix_alpha = 0"]
    with pytest.raises(ginfeed.DataError, match=r"outside 0 to 1.* Bind mix.mixup_cutmix.label_smoothing = 0"):
        vector_batch(tmp_path, "0,30", *lines)
    batch = vector_batch(tmp_path, "0,30", *lines, "mix.mixup_cutmix.label_smoothing = 0")
    white = batch["image"][:, 0, 0, :1] / 255
    np.testing.assert_allclose(batch["label"], (1 - white) * [1, 1] + white * [0, 30], atol=1e-3)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["Pipeline.labels = [@label.smooth()]"], "outside 0 to 1"),
        (["Pipeline.labels = [@label.smooth()]", "source.csv.label_columns = ['x']"], "several classes"),
        (["Pipeline.mix = [@mix.adaptive_mixup()]"], "not one class"),
        (["Pipeline.order = @order.balanced()"], "one class number"),
    ],
)
def test_steps_that_would_misread_a_vector_refuse_it(tmp_path, lines, message):
    with pytest.raises((ginfeed.DataError, ginfeed.ConfigError), match=message):
        vector_batch(tmp_path, "0,-1", *lines)


# Splits


def with_splits(table, names):
    return table("path,label,split\n" + "".join(f"a,cat,{name}\n" for name in names))


def test_val_is_validation_and_keeps_its_name_when_alone(table, told):
    assert with_splits(table, ["train", "val"]).splits == ["train", "val"] and not told("merged_splits")
    source = with_splits(table, ["train", "trian", "val", "Validation"])
    assert source.splits == ["train", "trian", "validation"] and len(source.open("validation", ())) == 2
    assert (
        told("merged_splits") and "line 3: The split is 'trian', which is nearly 'train'" in told("similar_splits")[0]
    )


@pytest.mark.parametrize(
    "name", ["tset", "tain", "training", "vaildation", "train.", "nan", "hold out", "\uff54\uff52\uff41\uff49\uff4e"]
)
def test_a_misspelt_split_gets_a_warning(table, told, name):
    with_splits(table, ["train", "holdout", "holdout", name])
    assert [f"The split is {name!r}" in text for text in told("similar_splits")] == [True]


def test_splits_that_are_meant_get_no_warning(table, told):
    with_splits(table, ["train", "trainval", "test", "test_a", "test_b", "fold1", "fold2", "dev", "val", "query"])
    assert not told("similar_splits")


def test_splits_under_another_heading_get_a_warning_whose_advice_works(table, told):
    text = "path,label,Usage\na,cat,Training\nb,cat,Test\n"
    assert table(text).splits == ["train"]
    assert table(text, **advice(told("unread_splits")[0])).splits == ["test", "training"]


# Hugging Face's folders


@pytest.mark.parametrize(
    "files",
    [
        {"train/metadata.csv": "file_name,label\n0/a,dog\n1/b,cat", "test/metadata.csv": "file_name,label\nc,dog"},
        {"metadata.csv": "file_name,label\ntrain/0/a,dog\ntest/c,dog\ntrain/1/b,cat"},
        {"metadata.csv": "file_name,label,split\ntrain/0/a,dog,train\ntest/c,dog,test\ntrain/1/b,cat,train"},
        {
            "train/metadata.jsonl": jsonl({"file_name": "0/a", "label": "dog"}, {"file_name": "1/b", "label": "cat"}),
            "test/metadata.jsonl": jsonl({"file_name": "c", "label": "dog"}),
        },
    ],
)
@pytest.mark.parametrize("top", ["", "data/"])
def test_metadata_gives_the_labels_and_folders_give_the_splits(tmp_path, files, top):
    tree(tmp_path / top, {**files, "train/0/a": None, "train/1/b": None, "test/c": None})
    source = csv(str(tmp_path))
    assert metadata.is_described(str(tmp_path)) and source.class_names == ["cat", "dog"]
    found = {split: values(source, "label", split) for split in source.splits}
    assert found == {"train": {"train/0/a": 1, "train/1/b": 0}, "test": {"test/c": 1}}


@pytest.mark.parametrize(
    "text",
    [
        "id,camera\n1,x",
        "image,label\na,dog\nb,cat",
        "file_name,caption\ncat/a.png,x\ndog/b.png,y",
        "file_name,label\ncat/a.png,cat\ndog/b.png,dog",
        "file_name,label\ncat/a.png,0\ndog/b.png,1",
        "file_name,caption\nimages/a.png,x",
    ],
)
def test_a_folder_is_not_claimed_for_metadata_that_would_lose_something(tmp_path, text):
    images = dict.fromkeys(["cat/a.png", "dog/b.png", "images/a.png", "masks/a.png"])
    assert not metadata.is_described(tree(tmp_path, {"metadata.csv": text, **images}))


def test_captions_leave_a_folder_its_splits_and_its_identity(tmp_path, told):
    images = dict.fromkeys(["train/a.png", "train/b.png", "test/c.png"])
    root = tree(tmp_path, {"train/metadata.csv": "file_name,text\nb.png,two\na.png,one", **images})
    source = csv(root)
    assert metadata.is_described(root) and source.identity() == folder(root).identity()
    assert values(source, "label", "test") == {"test/c.png": None} and "EXTRA_FIELDS" in told("unread_annotations")[0]
    assert values(source, "text") == {"train/a.png": b"one", "train/b.png": b"two"} and not told("unlisted_images")


def test_images_that_the_metadata_omits_get_a_warning(tmp_path, told):
    root = tree(tmp_path, {"train/metadata.csv": "file_name,label\n../a.png,cat", "a.png": None, "more/b.png": None})
    assert values(csv(root), "label") == {"a.png": 0}
    assert f"1 of the images, such as {root}/more/b.png" in told("unlisted_images")[0]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"labels.csv": ""}, "Name the table itself"),
        ({"metadata.csv": "", "metadata.jsonl": ""}, "Keep one"),
        ({"metadata.csv": "file_name\ntrain/a\nb"}, "line 3: this image is in no split's folder"),
        ({"metadata.jsonl": '[{"file_name": "a"}]'}, "line 1: it is no object"),
        ({"metadata.jsonl": '\n{"file_name": "a"},'}, "line 2: .*no comma"),
        ({"metadata.jsonl": '{"file_name": "a", "file_name": "b"}'}, "'file_name' twice"),
        ({"metadata.jsonl": '{"file_name": "a"}\n{"label": 1}'}, "line 2 has nothing under 'file_name'"),
    ],
)
def test_a_folder_in_doubt_is_refused_with_its_cause(tmp_path, files, message):
    with pytest.raises(ginfeed.DataError, match=message):
        csv(tree(tmp_path, files))


# Boxes


def with_objects(table, cell, **parameters):
    return table(jsonl({"file_name": "a", "objects": cell}, {"file_name": "b", "objects": []}), **parameters)


@pytest.mark.parametrize(
    "cell",
    [
        {"bbox": [[1, 2, 3, 4], [0, 0, 8, 8]], "categories": ["dog", "cat"], "area": [12, 64]},
        [{"bbox": [1, 2, 3, 4], "category": "dog", "area": 12}, {"bbox": [0, 0, 8, 8], "category": "cat", "area": 64}],
    ],
)
def test_objects_are_boxes_once_their_format_is_bound(table, cell):
    with pytest.raises(ginfeed.DataError, match="does not say what the four numbers") as error:
        with_objects(table, cell).open("train", DETECTION)
    for form in (cell, json.dumps(cell)):
        source = with_objects(table, form, **advice(error.value))
        assert values(source, "boxes") == {"a": [[1, 2, 4, 6], [0, 0, 8, 8]], "b": []}
    assert values(source, "boxes_label", also=["boxes"])["a"] == [1, 0] and source.class_names == ["cat", "dog"]
    assert values(source, "boxes_area", also=["boxes"])["a"] == [12, 64]


@pytest.mark.parametrize(
    ("box", "bound", "fitting"),
    [([0.1, 0.2, 0.3, 0.4], "xywh", "rel_xywh"), ([4, 4, 8, 8], "rel_xyxy", "xyxy"), ([6, 6, 2, 2], "xyxy", "xywh")],
)
def test_boxes_that_contradict_their_format_are_refused(table, box, bound, fitting):
    cell = {"bbox": [box], "category": [0]}
    with pytest.raises(ginfeed.DataError, match="line 1") as error:
        with_objects(table, cell, box_format=bound)
    assert advice(error.value) == {"box_format": fitting} and with_objects(table, cell, box_format=fitting).identity()


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ({"bbox": [[1, 2, 3, 4]], "category": [0, 1]}, "different lengths"),
        ({"bbox": [[1, 2, 3]], "category": [0]}, "not four numbers"),
        ({"points": [[1, 2, 3, 4]]}, "no 'bbox'"),
        ("{'bbox': []}", "not JSON"),
    ],
)
def test_malformed_objects_are_refused(table, cell, message):
    with pytest.raises(ginfeed.DataError, match=f"line 1: .*{message}"):
        with_objects(table, cell, box_format="xywh")


def test_pipeline_scales_fractions_to_the_image(tmp_path):
    text = jsonl({"file_name": "a.png", "objects": {"bbox": [[0.5, 0.5, 0.5, 0.25]], "category": [2]}})
    write(tmp_path, {"train/metadata.jsonl": text.encode(), "train/a.png": encoded(noise(1, 8, 16)[0])})
    lines = ["Pipeline.fields = ['image', 'boxes', 'boxes_label']", "source.csv.box_format = 'rel_cxcywh'"]
    batch = ginfeed.load(data=tmp_path, batch_size=1, bindings=lines).batch_at("train", 0)
    assert batch["boxes"][0, 0].tolist() == [4, 3, 12, 5] and batch["boxes_label"][0, 0] == 2


# Parsing


@FIXTURES
@hypothesis.given(rows=st.lists(st.lists(st.text('ab,"\n\r é', max_size=4), max_size=3), min_size=1, max_size=12))
def test_cells_and_lines_are_those_that_were_written(tmp_path, monkeypatch, rows):
    monkeypatch.setattr(parsing, "CHUNK_CELLS", 9)
    writer, lines, expected = python_csv.writer(text := io.StringIO()), [], []
    for row in [["path", "x", "y"], ["a"], *rows]:
        if any(cells := [cell.strip() for cell in row]):
            lines.append(len(text.getvalue().splitlines()) + 1)
            expected.append((*cells, "", "")[:3])
        writer.writerow(row)
    read = parsing.read(f"{tree(tmp_path, {'t.csv': text.getvalue()})}/t.csv", None, "utf-8")
    columns = [[cell for chunk in read.chunks(column) for cell in chunk] for column in range(3)]
    assert list(zip(*columns, strict=True)) == expected[1:] and list(map(read.line, range(len(read)))) == lines[1:]


_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("a1. ", max_size=3),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["bbox", "category"]), inner),
    max_leaves=6,
)


@FIXTURES
@hypothesis.given(first=_JSON, second=_JSON, key=st.sampled_from(["label", "x", "objects", "split", "mask"]))
def test_any_json_value_is_read_or_refused(table, first, second, key):
    text = jsonl({"path": "a", key: first}, {"path": "b", key: second})
    for parameters in ({}, {"label_columns": [key]}, {"box_format": "xywh"}):
        with contextlib.suppress(ginfeed.DataError):
            table(text, **parameters).identity_with(["x"])


@FIXTURES
@hypothesis.given(data=damaged(jsonl({"path": "a", "label": "é"}, {"path": "b", "label": [1]}).encode()))
def test_damaged_json_lines_open_or_are_refused(tmp_path, data):
    with contextlib.suppress(ginfeed.DataError):
        csv(str(write(tmp_path, {"t.jsonl": data, "a": b""}) / "t.jsonl")).identity()


@pytest.mark.parametrize(("cell", "file"), [("a", "set/train_images/a.png"), ("set/train/a.png", "set/train/a.png")])
def test_the_template_that_is_advised_finds_the_files(tmp_path, cell, file):
    location = tree(tmp_path, {"set/t.csv": f"path,label\n{cell},x", file: None}) + "/set/t.csv"
    with pytest.raises(ginfeed.DataError) as error:
        values(csv(location), "label")
    template = re.search(r"path_template = '(.*?)'", str(error.value))[1]
    assert values(csv(location, path_template=template), "label") == {file: 0}


def test_a_split_without_a_column_of_numbers_needs_a_missing_value(tmp_path):
    root = tree(tmp_path, {"train/metadata.csv": "file_name,n\na.png,3", "train/a.png": None, "test/b.png": None})
    with pytest.raises(ginfeed.DataError, match=r"'test' has no column 'n'.*missing_value"):
        values(csv(root), "n", "test")
    assert values(csv(root, missing_value=-1), "n", "test") == {"test/b.png": -1}
