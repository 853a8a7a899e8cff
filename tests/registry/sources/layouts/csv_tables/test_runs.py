"""Masks that a table holds as runs. The reference encodes them pixel by pixel."""

import itertools
import re

import numpy as np
import pytest
from annotation_support import masks_of
from file_support import encoded, photo, write
from hypothesis import given
from hypothesis.extra import numpy as arrays

import ginfeed
from ginfeed.registry.codecs import drawn_masks

ONE, TWO = np.pad(np.ones([9, 6], int), [(3, 12), (2, 24)]), np.pad(np.ones([5, 8], int), [(17, 2), (20, 4)])


def runs(mask, order="F"):
    numbers, start = [], 1
    for value, group in itertools.groupby(mask.ravel(order)):
        length = len(list(group))
        numbers += [start, length] if value else []
        start += length
    return " ".join(map(str, numbers))


def table(root, text):
    return (
        write(root, {"x/t.csv": text.encode(), **dict.fromkeys(["x/a.png", "x/b.png"], encoded(photo()))}) / "x/t.csv"
    )


@given(arrays.arrays(bool, arrays.array_shapes(min_dims=2, max_dims=2)))
def test_any_mask_is_drawn_as_it_was_encoded(mask):
    for kind, order in {"columns": "F", "rows": "C"}.items():
        data = drawn_masks.encode([drawn_masks.Shape(3, kind, list(map(int, runs(mask, order).split())))])
        np.testing.assert_array_equal(drawn_masks.draw(data, mask.shape[::-1]), 3 * mask)


@pytest.mark.parametrize(
    ("heading", "labels", "ids", "names"),
    [
        ("ClassId", ["1", "4", ""], (1, 4), None),
        ("class", ["dog", "cat", "cat"], (2, 1), ("background", "cat", "dog")),
        ("note", ["", "", ""], (1, 1), None),
    ],
)
def test_the_rows_of_an_image_make_one_mask(tmp_path, heading, labels, ids, names):
    rows = zip(["a.png", "a.png", "b.png"], labels, [runs(ONE), runs(TWO), ""], strict=True)
    file = table(tmp_path, f"ImageId,{heading},EncodedPixels\n" + "\n".join(map(",".join, rows)))
    np.testing.assert_equal(masks_of(file), {"x/a.png": ids[0] * ONE + ids[1] * TWO, "x/b.png": 0 * ONE})
    info = ginfeed.load("segmentation.gin", data=file).info("train")
    assert (info.class_names, info.num_classes) == (names, max(ids) + 1)


@pytest.mark.parametrize(("heading", "order"), [("EncodedPixels", "C"), ("rle_mask", "C"), ("mask", "F")])
def test_runs_that_may_go_either_way_are_refused_with_the_likelier(tmp_path, heading, order):
    file = table(tmp_path, f"path,{heading}\na.png,{runs(ONE, order)}\n")
    with pytest.raises(ginfeed.DataError) as error:
        masks_of(file)
    line = re.search(r"source\.csv\.run_order = '\w+'", str(error.value))[0]
    np.testing.assert_equal(masks_of(file, line), {"x/a.png": ONE})


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("5 2 9", "line 2: .* is not pairs"),
        ("9 2 5 2", "rising starts"),
        ("0 2", "count from 1"),
        ("760 20", "reach pixel 779"),
    ],
)
def test_wrong_runs_are_refused(tmp_path, cell, message):
    with pytest.raises(ginfeed.DataError, match=message):
        masks_of(
            table(tmp_path, f"ImageId,EncodedPixels\na.png,{cell}\n"),
            "Pipeline.eval = @augment.resize()",
            "resize.size = 8",
        )
