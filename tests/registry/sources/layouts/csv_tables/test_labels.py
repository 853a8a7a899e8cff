"""Several labels in a row, and vectors of them."""

import numpy as np
import pytest
from file_support import encoded, write
from table_support import advice, jsonl, tree, values

import ginfeed
from ginfeed.registry.sources.files import csv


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
