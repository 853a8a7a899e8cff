import numpy as np
from step_support import IMAGE, eagerly


def test_drop_small_boxes_matches_worked_boxes():
    boxes = [[0, 0, 3.5, 9], [2, 1, 6, 5], [5, 5, 15, 8]]  # too narrow, just large enough, and too low
    lines = "drop_small_boxes.min_side = 4", "MAX_BOXES = 3"
    rows = eagerly("@augment.drop_small_boxes()", *lines, image=IMAGE[None], boxes=[boxes], boxes_label=[[5, 6, 7]])
    assert rows["boxes"].tolist() == [[[2, 1, 6, 5], [0] * 4, [0] * 4]]
    assert rows["boxes_label"].tolist() == [[6, 0, 0]] and rows["boxes_valid"].tolist() == [[True, False, False]]


def test_tighten_boxes_matches_worked_values():
    masks = np.zeros([1, 2, 20, 28], bool)
    masks[0, 1, 2:5, 3:7] = True
    fields = {"boxes": [[[0, 0, 9, 9]] * 2], "boxes_label": [[1, 2]], "boxes_mask": masks}
    rows = eagerly("@augment.tighten_boxes()", image=np.zeros([1, 20, 28, 3], np.uint8), **fields)
    assert (rows["boxes"][rows["boxes_valid"]].tolist(), rows["boxes_label"][0, 0]) == ([[3, 2, 7, 5]], 2)
