"""Boxes in the column `objects`."""

import json

import pytest
from file_support import encoded, write
from table_support import advice, jsonl, values

import ginfeed
from support import noise

DETECTION = ("boxes", "boxes_label")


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
