import typing

import numpy as np
import pytest
import tensorflow as tf

from ginfeed.registry.sources.rules.box_formats import BoxFormat, is_relative, to_xyxy

ONE_BOX = {"xyxy": [8, 2, 40, 16], "xywh": [8, 2, 32, 14], "yxyx": [2, 8, 16, 40], "cxcywh": [24, 9, 32, 14]}


@pytest.mark.parametrize("box_format", typing.get_args(BoxFormat))
@pytest.mark.parametrize(("array", "stack"), [(np.array, np.stack), (tf.constant, tf.stack)])
def test_every_format_gives_the_same_corners(box_format, array, stack):
    boxes = array(np.float32([ONE_BOX[box_format.removeprefix("rel_")]]))
    converted = to_xyxy(boxes, box_format, stack)
    assert type(converted) is type(boxes)
    np.testing.assert_array_equal(converted, [[8, 2, 40, 16]])
    assert to_xyxy(boxes[:0], box_format, stack).shape == (0, 4)
    assert is_relative(box_format) == (box_format not in ONE_BOX)
