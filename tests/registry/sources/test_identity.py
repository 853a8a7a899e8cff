"""A source's identity goes into fingerprints, so it never changes. The digests are those that 0.1.0 gives."""

import hashlib
import json
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tfrecord_support
from annotation_support import coco_document
from file_support import write

import ginfeed
from ginfeed.registry.sources.files import coco, csv, folder
from ginfeed.registry.sources.records.parquet import parquet
from ginfeed.registry.sources.records.tfrecord import tfrecord
from ginfeed.registry.sources.records.webdataset import webdataset
from ginfeed.registry.sources.shapes import shapes


def of_arrays(root):
    fields = {"image": np.array([b"a", b"bc"], object), "label": [[1], [0, 2]], "weight": np.array([0.5, 2])}
    return ginfeed.from_arrays(train=fields, class_names="abc")


def of_shapes(root):
    return shapes("", panoptic_divisor=1000)


def of_classes(root):
    return folder(str(write(root, ["train/cat/a.jpg", "train/dog/b.jpg", "val/dog/c.jpg"])))


def of_masks(root):
    return folder(str(write(root, ["images/a.jpg", "images/b.jpg", "masks/a.png", "masks/b.png"])))


def of_csv(root):
    write(root, {"t.csv": b"path,label,mask\na.jpg,cat,m.png", "a.jpg": b"a"})
    return csv(str(root / "t.csv"))


def of_coco(root):
    write(root, {"t.json": json.dumps(coco_document()).encode(), "é10.png": b"a"})
    return coco(str(root / "t.json"))


def of_tfrecord(root):
    shard = tfrecord_support.write(root / "a.tfrecord", [b"one", b"three"])
    return tfrecord(shard, features={"label": None}, max_labels=2, num_keypoints=3)


def of_parquet(root):
    pq.write_table(pa.table({"image": [b"a", b"bc"], "label": [1, 0]}), root / "a.parquet")
    return parquet(str(root / "a.parquet"))


def of_webdataset(root):
    with tarfile.open(write(root, {"a.jpg": b"a", "a.cls": b"3"}) / "a.tar", "w") as archive:
        for name in ("a.jpg", "a.cls"):
            archive.add(root / name, name)
    return webdataset(str(root / "a.tar"), features={"mask": None})


DIGESTS = {
    of_arrays: "33dc8a661ff8ff60",
    of_shapes: "8d2dee873d44168e",
    of_classes: "44105cf2d8994e39",
    of_masks: "d1af0774009686dc",
    of_csv: "00a63cac79ba3539",
    of_coco: "80ac0fc4e57e7fe9",
    of_tfrecord: "b20f96c269efdbc2",
    of_parquet: "34963094a119daee",
    of_webdataset: "94601cf7dd8d6f5f",
}


@pytest.mark.parametrize("make", DIGESTS, ids=lambda make: make.__name__)
def test_a_source_keeps_its_identity(make, tmp_path):
    assert hashlib.sha256(make(tmp_path).identity().encode()).hexdigest()[:16] == DIGESTS[make]
