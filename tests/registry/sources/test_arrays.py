import numpy as np
import pytest
from record_support import fetch

import ginfeed
from ginfeed.registry.core.fields import Fields
from support import noise

X, Y = noise(4), np.array([0, 2, 1, 0])


def column(field, values):
    split = ginfeed.from_arrays(train={field: values}).open("train", [field])
    return [fetch(split, index)[field].tolist() for index in range(len(split))]


def test_every_field_reaches_the_batch_as_it_was_when_given():
    grey, weights = X[..., 0].copy(), np.linspace(0, 1, 4)
    source = ginfeed.from_arrays(test={"image": grey, "label": Y[:, None], "weight": weights}, class_names="abcd")
    grey[:] = 0
    pipe = ginfeed.load(data=source, batch_size=4)
    (batch,) = pipe.iterate("test")
    np.testing.assert_array_equal(batch["image"], X[..., [0, 0, 0]])
    np.testing.assert_array_equal(batch["weight"], weights.astype(np.float32))
    assert batch["label"].tolist() == Y.tolist() and pipe.info("test").class_names == tuple("abcd")


def test_rows_of_different_shapes_come_back_as_given():
    images, boxes = [noise(1, 2, 3)[0], noise(1, 4, 1)[0]], [[[0.0, 1.0, 2.0, 3.0]], []]
    assert column("image", images) == [image.tolist() for image in images]
    assert column("boxes", boxes) == boxes
    assert column("label", [[3, 1], [], [2]]) == [[3, 1], [-1, -1], [2, -1]]


def test_dense_fields_and_instance_masks_may_differ_in_size():
    depths, masks = [np.ones([2, 3], np.uint16), np.ones([4, 1], np.uint16)], [np.ones([2, 2, 3]), np.ones([0, 4, 1])]
    source = ginfeed.from_arrays(train={"depth": depths, "boxes_mask": masks})
    with pytest.raises(ginfeed.DataError, match=r"FIELD_KINDS = \{'depth': 'dense'\}"):
        source.open("train", ["depth"])
    split = source.open("train", Fields(["depth"], {"depth": "dense"}))
    for index in range(2):
        np.testing.assert_array_equal(fetch(split, index)["depth"], depths[index], strict=True)
        assert fetch(split, index)["boxes_mask"].shape == masks[index].shape


def test_views_of_arrays_are_read_in_their_own_order():
    assert column("image", X[::-1, :, ::2]) == X[::-1, :, ::2].tolist()


def test_classes_are_counted_over_all_splits():
    assert ginfeed.from_arrays(train={"label": Y}, test={"label": [5]}).num_classes == 6
    assert ginfeed.from_arrays(train={"label": np.eye(7)}).num_classes == 7
    assert ginfeed.from_arrays(train={"image": X}).num_classes is None


def test_identity_follows_the_values():
    def identity(x, y):
        return ginfeed.from_arrays(train={"image": x, "label": y}).identity()

    assert identity(X, Y) == identity(np.asfortranarray(X), Y.astype(np.uint8))
    assert len({identity(X, Y), identity(X, Y[::-1]), identity(X ^ 1, Y)}) == 3


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ((X, Y), "must be a dict"),
        ({"image": X, "label": Y[:3]}, "differ in length"),
        ({"image": X * 1j}, "real numbers"),
        ({"image": [X[0], X[1, :4] / 255]}, "one dtype"),
        ({"image": np.zeros([2, 13, 64, 64], np.uint16)}, "channels last"),
        ({"image": X.transpose(0, 3, 1, 2)}, "channels last"),
        ({"image": [X[0], X[1, :4, :, :1]]}, "same channels"),
        ({"image": ["cat/a.jpg"]}, "not paths"),
        ({"label": np.array(["cat", "dog"])}, "class_names="),
        ({"label": ["cat", "dog"]}, "class_names="),
        ({"label": np.eye(3, dtype=int)}, "one-hot"),
        ({"label": [[0.5], [1.5, 2]]}, "class numbers"),
        ({"label": 3}, "one row for each"),
    ],
)
def test_arrays_that_would_be_misread_are_refused(split, message):
    with pytest.raises(ginfeed.DataError, match=message):
        ginfeed.from_arrays(train=split)
