import numpy as np
import pytest
from step_support import eagerly

import ginfeed
from support import noise, through


def labels(steps, *bindings, label):
    return eagerly(steps, *bindings, image=noise(len(label), 1), label=label)["label"]


def test_one_hot_matches_worked_vectors():
    assert labels("@label.one_hot()", label=[2, 0]).tolist() == [[0, 0, 1], [1, 0, 0]]


def test_multi_hot_matches_worked_vectors_that_count_a_repeated_id_once():
    assert labels("@label.multi_hot()", label=[[2, 2, 0], [], [1]]).tolist() == [[1, 0, 1], [0, 0, 0], [0, 1, 0]]


def test_smooth_matches_worked_vectors():
    np.testing.assert_allclose(labels("@label.smooth()", "smooth.epsilon = 0.3", label=[2]), [[0.1, 0.1, 0.8]], 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("steps", "lines", "message"),
    [
        ("", [], "label 3 is outside the 3 classes.*label.offset.by = -1"),
        ("@label.one_hot(), @augment.maybe()", ["maybe.steps = @augment.invert()"], "label 3 is outside"),
        (
            "@augment.maybe()",
            ["maybe.steps = @label.remap()", "maybe.probability = 1", "remap.table = {1: 0}"],
            "3 is not in",
        ),
    ],
)
def test_a_label_out_of_range_names_its_record(steps, lines, message):
    with pytest.raises(ginfeed.DataError, match=f"row 1 of the arrays.*{message}"):
        through(steps, "NUM_CLASSES = 3", *lines, image=noise(2, 1), label=[1, 3])
