import collections
import itertools
import threading
import types

import numpy as np
import pytest
import tensorflow as tf
from annotation_support import ids
from file_support import encoded
from PIL import Image
from record_support import fetch, rows
from step_support import op_by_op

import ginfeed
from ginfeed.registry.core.fields import Fields
from support import joined, noise

X = noise(6, 6, 7)
PAIRS = [(Image.fromarray(x), n % 3) for n, x in enumerate(X)]


class Items:
    def __init__(self, function, length=6, **attributes):
        self._function, self._length = function, length
        vars(self).update(attributes)

    def __len__(self):
        return self._length

    def __getitem__(self, index):
        assert type(index) is int
        return self._function(index)


def opened(items, *fields):
    return ginfeed.from_dataset(train=items).open("train", fields or ("image", "label"))


def first_example(items, *lines):
    pipe = ginfeed.load(data=ginfeed.from_dataset(train=items), batch_size=1, bindings=list(lines))
    return {name: rows[0] for name, rows in op_by_op(pipe, [0]).items()}


def test_items_reach_their_rows_and_one_that_raises_is_a_bad_record(caplog):
    def item(index):
        return {"image": PAIRS[index][0], "label": index % 3, "name": f"é{index}", "age": 1 / (index - 4)}

    lines = ["ON_ERROR = 'mask'", "EXTRA_FIELDS = ['name', 'age']"]
    pipe = ginfeed.load(data=ginfeed.from_dataset(test=Items(item), class_names="abc"), batch_size=4, bindings=lines)
    found, good = joined(list(pipe.iterate("test", pad=False))), [0, 1, 2, 3, 5]
    assert np.flatnonzero(found["valid"]).tolist() == good
    np.testing.assert_array_equal(found["image"][good], X[good])
    assert found["label"][good].tolist() == [0, 1, 2, 0, 2] and found["name"][5] == "é5".encode()
    np.testing.assert_array_equal(found["age"][good], np.float32([-1 / 4, -1 / 3, -1 / 2, -1, 1]))
    assert "item 4 of the data set for 'test' (example 4 of 'test'): reading it failed with ZeroDiv" in caplog.text
    assert list(pipe.batch_at("test", 0, text_as_str=True)["name"]) == ["é0", "é1", "é2", "é3"]


def test_items_are_read_on_several_threads_at_once():
    meeting = threading.Barrier(1)
    split = opened(Items(lambda index: (meeting.wait(20), PAIRS[index])[1]))
    meeting = threading.Barrier(2)
    options = tf.data.Options()
    options.threading.private_threadpool_size = 2
    examples = tf.data.Dataset.range(6).map(lambda index: split.fetch({"item": index}), 2).with_options(options)
    assert [int(example["label"]) for example in examples] == [0, 1, 2] * 2


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (X[0].transpose(2, 0, 1), X[0]),
        (X[0, ..., 0], X[0][..., [0, 0, 0]]),
        (Image.fromarray(X[0]).convert("RGBA"), X[0]),
        (Image.fromarray(X[0]).convert("CMYK"), X[0]),
        (Image.fromarray(X[0]).convert("P"), Image.fromarray(X[0]).convert("P").convert("RGB")),
        (Image.fromarray(X[0, ..., 0].astype(np.uint16) * 257), X[0][..., [0, 0, 0]]),
        (encoded(X[0]), X[0]),
        ({"bytes": encoded(X[0]), "path": "a.png"}, X[0]),
    ],
)
def test_an_image_may_have_any_usual_form(image, expected):
    np.testing.assert_array_equal(first_example([(image, 0)])["image"], expected, strict=True)


def test_pillow_images_and_arrays_may_stand_side_by_side():
    np.testing.assert_array_equal(first_example([X[1, ..., 0], PAIRS[0][0]])["image"], X[1][..., [0, 0, 0]])
    np.testing.assert_array_equal(first_example([X[1, ..., 0], X[0]])["image"], X[1][..., [0, 0, 0]])


DEEP = np.random.RandomState(0).randint(0, 2**16, (12, 14, 5)).astype(np.uint16)


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (DEEP, DEEP),
        (DEEP.transpose(2, 0, 1) / 8, DEEP / 8),
        (Image.fromarray(DEEP[..., 0]), DEEP[..., :1]),
        (Image.fromarray(DEEP[..., 0] / np.float32(8)), DEEP[..., :1] / 8),
        (Image.fromarray(X[0]).convert("RGBA"), np.dstack([X[0], np.full([6, 7], 255)])),
    ],
)
def test_an_image_can_keep_its_bands_and_values(image, expected):
    lines = "decode.image.channels = 'keep'", "decode.image.value_range = (0, 255)"
    np.testing.assert_array_equal(first_example([image], *lines)["image"], expected)


def test_a_pillow_image_keeps_its_transparency_for_the_background():
    (image := Image.fromarray(X[0])).putalpha(0)
    assert (first_example([image], "decode.image.background = 7")["image"] == 7).all()


def test_dense_fields_and_instance_masks_may_differ_in_size():
    masks = [np.ones([2, 12, 14], bool), np.zeros([0, 6, 7], bool)]
    items = [
        {
            "image": DEEP[:n, : n + n // 6],
            "depth": DEEP[:n, : n + n // 6, 0],
            "boxes": [[0, 0, 1, 1]] * len(m),
            "masks": m,
        }
        for n, m in zip((12, 6), masks, strict=True)
    ]
    split = ginfeed.from_dataset(train=items).open("train", Fields(["depth", "boxes_mask"], {"depth": "dense"}))
    for index, item in enumerate(items):
        np.testing.assert_array_equal(fetch(split, index)["depth"], item["depth"][..., None], strict=True)
        np.testing.assert_array_equal(fetch(split, index)["boxes_mask"], item["masks"], strict=True)


def test_a_target_is_a_label_a_mask_or_more_fields():
    (mask := Image.fromarray(ids(6, 7))).putpalette(bytes(range(255, 0, -1)))
    np.testing.assert_array_equal(fetch(opened([(X[0], mask)], "image", "mask"), 0)["mask"][..., 0], ids(6, 7))
    assert fetch(opened([(X[0], np.array([4]))]), 0)["label"].tolist() == 4
    assert fetch(opened([collections.namedtuple("Item", "label image")(4, X[0])]), 0)["label"] == 4
    assert fetch(opened([(X[0], -1)]), 0).keys() == fetch(opened([X[0]]), 0).keys() == {"image"}
    targets = [{"boxes": [], "boxes_label": []}, {"boxes": [[1, 2, 3, 4]] * 2, "boxes_label": [5, 6]}]
    split = opened([(X[0], target) for target in targets], "image", "boxes", "boxes_label")
    assert [{name: fetch(split, n)[name].tolist() for name in targets[0]} for n in range(2)] == targets
    assert fetch(split, 0)["boxes"].shape == (0, 4) and fetch(split, 0)["boxes_label"].dtype == np.int64


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ((X[0], 0.5), r"'label' is float32 \[\], and other items have int64"),
        ((X[0], [1, 2]), "Pad lists"),
        ((X[0], -1), "it has no 'label'"),
        ((encoded(X[0]), 0), "'image' is bytes"),
        ((X[0].astype(np.uint16), 0), "'image' is uint16"),
        (None, "it has no 'image'"),
    ],
)
def test_an_item_unlike_the_others_is_a_bad_record(item, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message.replace("'", ".?'")):
        fetch(opened(Items(lambda index: item if index == 1 else (X[0], 0), 100)), 1)


@pytest.mark.parametrize(
    ("items", "message"),
    [
        (iter(PAIRS), "must have a length"),
        ({"train": PAIRS}, r"from_dataset\(\*\*splits\)"),
        ([("a.png", 0)], "its image is a str"),
        ([(X[0], "cat")], "class_names="),
        ([(X[0], [0, 1, 0])], "one-hot"),
        ([(X[0], [{"bbox": [1, 2, 3, 4]}])], "'label' is a list"),
        ([(X[0], 0, 0)], "3 parts"),
        ([{"img": X[0], "label": 0}], r"rename_column\('img', 'image'\)"),
    ],
)
def test_items_that_would_be_misread_are_refused(items, message):
    with pytest.raises(ginfeed.DataError, match=message):
        opened(items)


def test_keys_that_are_not_read_are_reported(caplog):
    with caplog.at_level("INFO", "ginfeed"):
        opened([{"image": X[0], "fine_label": 1, "note": object()}])
    warning, note = (record.notice for record in caplog.records)
    assert warning.kind == "unread_labels" and "rename_column('fine_label', 'label')" in warning.remedy
    assert note.kind == "unused" and "['fine_label', 'note']" in note.text


def test_a_data_set_that_draws_is_warned_of(caplog):
    assert [row["label"] for row in rows(opened(Items(lambda index: {"label": index}), "label"))] == list(range(6))
    assert not caplog.records
    calls = itertools.count()
    opened(Items(lambda index: (X[next(calls) % 2], 0)))
    assert [record.notice.kind for record in caplog.records] == ["random_items"]


def test_class_names_come_from_the_data_sets_if_they_agree():
    def names(**splits):
        return ginfeed.from_dataset(**{name: Items(None, **each) for name, each in splits.items()}).class_names

    assert names(train={"classes": ["a", "b"]}, test={}) == ("a", "b")
    assert names(train={"features": {"label": types.SimpleNamespace(names=["c"])}}) == ("c",)
    assert names(train={"classes": ["a", "b"], "target_transform": abs}) is None
    with pytest.raises(ginfeed.DataError, match="only one has 'a'"):
        names(train={"classes": ["a", "b"]}, test={"classes": ["b"]})


def test_identity_follows_the_items_and_not_their_paths():
    def identity(items):
        return ginfeed.from_dataset(train=items).identity()

    as_dicts = [{"image": Image.fromarray(x), "label": np.int8(n % 3), "file_path": f"/a/{n}"} for n, x in enumerate(X)]
    assert identity(PAIRS) == identity(as_dicts)
    others = [PAIRS[:5], PAIRS[::-1], [*PAIRS[:5], (PAIRS[5][0], 0)], [*PAIRS[:5], (Image.fromarray(X[5] ^ 1), 2)]]
    assert len({identity(items) for items in (PAIRS, *others)}) == 5


def test_torchvision_s_labels_are_those_of_its_boxes_and_a_mask_by_another_name_is_named():
    items, fields = [(X[0], {"boxes": [[1, 2, 3, 4]], "labels": [7]})], ["image", "boxes", "boxes_label"]
    assert fetch(ginfeed.from_dataset(train=items).open("train", fields), 0)["boxes_label"].tolist() == [7]
    with pytest.raises(ginfeed.DataError, match=r"rename_column\('annotation', 'mask'\)"):
        ginfeed.from_dataset(train=[{"image": X[0], "annotation": X[0]}]).open("train", ["image", "mask"])


def test_an_image_that_hugging_face_leaves_on_disk_is_read(tmp_path):
    (tmp_path / "a.png").write_bytes(b"a file")
    assert fetch(opened([{"image": {"bytes": None, "path": str(tmp_path / "a.png")}}]), 0)["image"] == b"a file"
