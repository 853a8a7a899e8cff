"""Tables with a row for each box."""

import pytest
from file_support import encoded, photo, write
from table_support import advice, values

import ginfeed
from support import evaluated

BOXES = {"a": [[1, 2, 5, 8], [0, 0, 4, 4]], "b": [[2, 2, 6, 7]], "c": []}


@pytest.mark.parametrize(
    ("headings", "cells"),
    [
        ("xmin,ymin,xmax,ymax", ["1,2,5,8", "2,2,6,7", "0,0,4.0,4", ",,,"]),
        ("Y_Min,X_Min,Y_Max,X_Max", ["2,1,8,5", "2,2,7,6", "0,0,4,4", ",,,"]),
        ("left,top,width,height", ["1,2,4,6", "2,2,4,5", "0,0,4,4", ",,,"]),
        ("cx,cy,w,h", ["3,5,4,6", "4,4.5,4,5", "2,2,4,4", ",,,"]),
    ],
)
def test_the_rows_of_an_image_are_one_example(table, headings, cells):
    rows = zip(["a,dog", "b,cat", "a,cat", "c,"], cells, strict=True)
    source = table(f"filename,class,{headings}\n" + "".join(f"{start},{box}\n" for start, box in rows))
    assert values(source, "boxes") == BOXES and source.class_names == ["cat", "dog"]
    assert values(source, "boxes_label", also=["boxes"]) == {"a": [1, 0], "b": [0], "c": []}


@pytest.mark.parametrize(
    "text",
    [
        'image_id,bbox\na,"[1.0, 2.0, 4.0, 6.0]"\nb,"[2, 2, 4, 5]"\na,0 0 4 4\nc,\n',
        "path,x,y,w,h\na,1,2,4,6\nb,2,2,4,5\na,0,0,4,4\nc,,,,\n",
    ],
)
def test_numbers_whose_headings_do_not_tell_need_a_format(table, text):
    with pytest.raises(ginfeed.DataError, match="does not say what the four numbers") as error:
        values(table(text), "boxes")
    source = table(text, **advice(error.value))
    assert values(source, "boxes") == BOXES and source.num_classes == 1


def test_fractions_are_not_read_as_pixels(table):
    text = "ImageID,XMin,XMax,YMin,YMax\na,0.25,0.5,0,0.75\n"
    with pytest.raises(ginfeed.DataError, match="in fractions") as error:
        values(table(text), "boxes")
    assert values(table(text, **advice(error.value)), "boxes") == {"a": [[0.25, 0, 0.5, 0.75]]}


def test_other_columns_follow_their_boxes(table):
    source = table("path,x1,y1,x2,y2,score,iscrowd\na,1,2,5,8,0.5,0\na,0,0,4,4,0.25,1\n")
    assert values(source, "boxes_score", also=["boxes"]) == {"a": [0.5, 0.25]}
    assert values(source, "boxes_crowd", also=["boxes"]) == {"a": [False, True]}


@pytest.mark.parametrize(
    ("row", "message"), [("b,cat,1,2,,4", "line 3: .* not four numbers"), ("b,,1,2,3,4", "line 3 has no label")]
)
def test_a_row_that_is_incomplete_is_refused(table, row, message):
    with pytest.raises(ginfeed.DataError, match=message):
        values(table(f"path,label,x1,y1,x2,y2\na,cat,1,2,5,8\n{row}\n"), "boxes")


def test_a_classifier_keeps_a_row_for_each_example(table):
    source = table("path,label,x1,y1,x2,y2\na,cat,1,2,5,8\na,cat,0,0,4,4\n")
    assert len(source.open("train", ["image", "label"])) == 2 and len(source.open("train", ["image", "boxes"])) == 1


def test_a_detector_gets_them_with_no_binding(tmp_path):
    text = b"filename,width,height,class,xmin,ymin,xmax,ymax\na.png,32,32,cat,2,4,10,12\na.png,32,32,dog,0,0,8,8\n"
    file = write(tmp_path, {"t.csv": text, "a.png": encoded(photo(32, 32))}) / "t.csv"
    batch = evaluated(file, "IMAGE_SIZE = 32", files=["detection.gin"], count=1)
    assert batch["boxes"][batch["boxes_valid"]].tolist() == [[2, 4, 10, 12], [0, 0, 8, 8]]
    before = ginfeed.load("detection.gin", data=file).fingerprint
    write(tmp_path, {"t.csv": text.replace(b",12", b",13")})
    assert ginfeed.load("detection.gin", data=file).fingerprint != before
