import io
import pathlib
import shutil

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as library
from record_support import fetch, first_batch, placed, png, recognized_as, rows, turned_jpeg, white_box
from tensorflow_datasets.core.utils import gcs_utils

import ginfeed
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.fields import Fields
from ginfeed.registry.sources.records.tfds import tfds

FIELDS = ["image", "label"]


class GinfeedToy(library.core.GeneratorBasedBuilder):
    VERSION = library.core.Version("1.0.0")
    pkg_dir_path = library.core.Path(__file__).parent

    def _info(self):
        kinds = library.features
        features = {
            "photo": kinds.Image(),
            "species": kinds.ClassLabel(names=["cat", "dog", "eel"]),
            "segmentation_mask": kinds.Image(shape=(None, None, 1)),
            "depth": kinds.Image(shape=(2, 2, 1), dtype=np.float32),
            "id": kinds.Text(),
            "meta": {"number": np.int32},
            "objects": kinds.Sequence({"label": kinds.ClassLabel(names=["x", "y"])}),
        }
        return library.core.DatasetInfo(
            builder=self, features=kinds.FeaturesDict(features), supervised_keys=("photo", "species")
        )

    def _split_generators(self, manager):
        return {"train": self._generate_examples(25, True), "test": self._generate_examples(4, False)}

    def _generate_examples(self, count, labelled):
        for number in range(count):
            example = {
                "photo": io.BytesIO(png(number, 32)),
                "species": number % 3 if labelled else -1,
                "segmentation_mask": np.full((32, 32, 1), number, np.uint8),
                "depth": np.full((2, 2, 1), number + 0.25, np.float32),
                "id": f"n{number}",
                "meta": {"number": number},
                "objects": {"label": [1] * (number % 3)},
            }
            yield number, example


class GinfeedUnreachable(GinfeedToy):
    def _split_generators(self, manager):
        raise ConnectionError("no route")


def prepare(folder, file_format="tfrecord"):
    builder = GinfeedToy(data_dir=folder, file_format=file_format)
    builder.download_and_prepare(download_config=library.download.DownloadConfig(num_shards=3, try_download_gcs=False))
    return builder


@pytest.fixture(scope="module", autouse=True)
def offline():
    """TFDS would look for each data set in its public bucket."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gcs_utils, "_is_gcs_disabled", True)
        yield


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return prepare(tmp_path_factory.mktemp("tfds"))


def in_order(builder, split):
    config = library.ReadConfig(interleave_cycle_length=1)
    skipped = {name: library.decode.SkipDecoding() for name in ("photo", "segmentation_mask")}
    return list(
        builder.as_dataset(split, shuffle_files=False, read_config=config, decoders=skipped).as_numpy_iterator()
    )


def test_a_prepared_folder_is_read_from_s3(store):
    local = prepare(store.root / "bucket", "array_record").data_dir
    remote = tfds(f"s3://{pathlib.Path(local).relative_to(store.root)}")
    assert remote.identity() == tfds(local).identity() and remote.class_names == ("cat", "dog", "eel")
    assert fetch(remote.open("train", FIELDS), 7) == fetch(tfds(local).open("train", FIELDS), 7)


@pytest.mark.parametrize("file_format", ["tfrecord", "array_record", "parquet"])
def test_every_format_gives_the_examples_of_tfds_in_its_order(toy, tmp_path, file_format):
    folder = prepare(tmp_path, file_format).data_dir
    source = tfds(folder, features={"number": "meta/number"})
    found = rows(source.open("train", [*FIELDS, "mask", "id", "number"]))
    assert found == [
        {
            "image": e["photo"],
            "label": e["species"],
            "mask": e["segmentation_mask"],
            "id": e["id"],
            "number": e["meta"]["number"],
        }
        for e in in_order(toy, "train")
    ]
    assert (source.class_names, source.num_classes) == (("cat", "dog", "eel"), 3)
    assert recognized_as(folder) == recognized_as(pathlib.Path(folder).parent) == ["tfds"]

    shard = next(pathlib.Path(folder).glob("*train*00001-of*"))
    shard.write_bytes(shard.read_bytes()[:200])
    with pytest.raises(DataError, match=shard.name):
        tfds(folder).open("train", FIELDS)


def test_a_slice_selects_what_it_does_in_tfds(toy):
    pipe = ginfeed.load("cifar10.gin", data=toy.data_dir, batch_size=32)
    (batch,) = pipe.iterate("train[30%:90%]", training=False)
    assert batch["label"][batch["valid"]].tolist() == [e["species"] for e in in_order(toy, "train[30%:90%]")]


def test_a_name_is_prepared_once_and_then_found(tmp_path):
    first = tfds("ginfeed_toy", data_dir=str(tmp_path))
    assert len(first.open("train", FIELDS)) == 25
    assert tfds("ginfeed_toy:1.0.0", data_dir=str(tmp_path)).identity() == first.identity()


def test_withheld_labels_leave_the_split_usable(toy):
    assert rows(tfds(toy.data_dir).open("test", FIELDS)) == [{"image": e["photo"]} for e in in_order(toy, "test")]


def test_a_sequence_of_labels_needs_max_labels(toy):
    source = tfds(toy.data_dir, features={"label": "objects/label"}, max_labels=2)
    expected = [[*e["objects"]["label"], -1, -1][:2] for e in in_order(toy, "train")]
    assert [row["label"].tolist() for row in rows(source.open("train", FIELDS))] == expected
    assert source.class_names == ("x", "y")
    with pytest.raises(tf.errors.OpError, match=r"source\.tfds\.max_labels"):
        fetch(tfds(toy.data_dir, features={"label": "objects/label"}).open("train", FIELDS), expected.index([1, 1]))


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({"image": "image"}, r"no key 'image'.*meta/number.*source.tfds.features"),
        ({"image": "meta/number"}, "cannot be the field 'image'"),
        ({"label": "id"}, "cannot be the field 'label'"),
    ],
)
def test_a_feature_that_cannot_serve_is_refused(toy, features, message):
    with pytest.raises(DataError, match=message):
        tfds(toy.data_dir, features=features).open("train", FIELDS)


def test_a_dense_field_is_an_integer_image_s_file_or_else_its_floats(toy):
    source, kinds = tfds(toy.data_dir, features={"height": "segmentation_mask"}), {"depth": "dense", "height": "dense"}
    found, expected = fetch(source.open("train", Fields(kinds, kinds)), 0), in_order(toy, "train")[0]
    assert found["height"] == expected["segmentation_mask"]
    np.testing.assert_array_equal(found["depth"], np.full((2, 2, 1), expected["meta"]["number"] + 0.25))
    with pytest.raises(DataError, match="cannot be the field 'depth'"):
        source.open("train", Fields(["depth"], {"depth": "mask"}))


def test_a_shard_that_lost_whole_records_is_refused(toy, tmp_path):
    folder = shutil.copytree(toy.data_dir, tmp_path / "copy")
    assert tfds(str(folder)).identity() == tfds(toy.data_dir).identity()
    next(folder.glob("*train*00001-of*")).write_bytes(b"")
    with pytest.raises(DataError, match=r"has 0 records, and .* were written"):
        tfds(str(folder)).open("train", FIELDS)


def test_failures_come_with_a_remedy(tmp_path):
    with pytest.raises(DataError, match=r"(?s)could not prepare.*no route.*tfds:FOLDER"):
        tfds("ginfeed_unreachable", data_dir=str(tmp_path))
    with pytest.raises(DataError, match="no prepared TFDS folder"):
        tfds(str(tmp_path))


STORED_BOXES = {
    "XYXY": [8, 8, 40, 16],
    "YXYX": [8, 8, 16, 40],
    "XYWH": [8, 8, 32, 8],
    "REL_XYXY": [0.125, 0.25, 0.625, 0.5],
    "REL_YXYX": [0.25, 0.125, 0.5, 0.625],
}
KEYS = {name: name for name in STORED_BOXES} | {"unstated": "XYWH", "bbox": "REL_YXYX"}


class GinfeedBoxes(GinfeedToy):
    def _info(self):
        kinds = library.features
        boxes = {key: kinds.BBoxFeature(bbox_format=key if key in STORED_BOXES else None) for key in KEYS}
        objects = kinds.Sequence({**boxes, "label": kinds.ClassLabel(names=["x"])})
        return library.core.DatasetInfo(
            builder=self, features=kinds.FeaturesDict({"image": kinds.Image(), "objects": objects})
        )

    def _split_generators(self, manager):
        boxes = {key: np.array(STORED_BOXES[name], np.float32) for key, name in KEYS.items()}
        examples = ({"image": io.BytesIO(turned_jpeg(turn)), "objects": [{**boxes, "label": 0}]} for turn in (3, 6))
        return {"train": enumerate(examples)}


@pytest.fixture(scope="module")
def boxed(tmp_path_factory):
    builder = GinfeedBoxes(data_dir=tmp_path_factory.mktemp("boxes"))
    builder.download_and_prepare(download_config=library.download.DownloadConfig(try_download_gcs=False))
    return builder.data_dir


def box_under(folder, key, **parameters):
    return placed(fetch(tfds(folder, features={"boxes": f"objects/{key}"}, **parameters).open("train", ["boxes"]), 0))


@pytest.mark.parametrize("key", [*STORED_BOXES, "bbox"])
def test_every_bbox_format_gives_the_same_box(boxed, key):
    assert box_under(boxed, key) == [[8, 8, 40, 16]]


def test_pixels_in_no_stated_format_need_one(boxed):
    with pytest.raises(DataError, match=r"states no bbox_format.*source.tfds.box_format.*'xywh'"):
        box_under(boxed, "unstated")
    assert box_under(boxed, "unstated", box_format="xywh") == [[8, 8, 40, 16]]


def test_boxes_turn_with_their_image(boxed):
    batch = first_batch(boxed)
    assert batch["boxes"][:, 0].tolist() == list(map(white_box, batch["image"]))
    assert sorted(batch["boxes"][:, 0].tolist()) == [[16, 8, 24, 40], [24, 16, 56, 24]]
