import pathlib
import re
import struct
import zlib

import numpy as np
import pytest
import tensorflow_datasets as library
from annotation_support import at_once, deeplab, ids
from file_support import encoded, photo, record, write_shard
from PIL import Image

import ginfeed

SIZE = 5, 7
IMAGE = encoded(photo(*SIZE))


def png(values, depth, is_palette=False):
    """Written by hand, as Pillow cannot write every depth. A palette is shuffled and partly transparent."""

    def chunk(name, body):
        return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))

    bits = (values[..., None] >> np.arange(depth)[::-1] & 1).reshape(len(values), -1)
    rows = b"".join(b"\0" + np.packbits(row).tobytes() for row in bits)
    chunks = [(b"IHDR", struct.pack(">IIBBBBB", *values.shape[::-1], depth, 3 * is_palette, 0, 0, 0))]
    chunks += [(b"gAMA", struct.pack(">I", 100_000))]
    chunks += [(b"PLTE", np.random.RandomState(0).bytes(3 * 2**depth)), (b"tRNS", b"\0")] if is_palette else []
    chunks += [(b"IDAT", zlib.compress(rows)), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*each) for each in chunks)


def pipe_of(masks, *lines):
    data = ginfeed.from_arrays(test={"image": [IMAGE] * len(masks), "mask": masks})
    return deeplab(data, f"IMAGE_SIZE = {SIZE}", *lines, batch_size=len(masks))


@pytest.mark.slow
def test_masks_keep_their_ids_at_every_depth():
    forms = [(depth, False) for depth in (1, 2, 4, 8, 16)] + [(depth, True) for depth in (1, 2, 4, 8)]
    expected = [ids(*SIZE, {0, 1, 2**depth // 3, 2**depth - 1}, dtype=int) for depth, _ in forms]
    files = [png(values, *form) for values, form in zip(expected, forms, strict=True)]
    expected.append(ids(*SIZE, [-1, 2**24 + 1, 2**31 - 1], dtype="<i4"))
    found = pipe_of([*files, expected[-1].tobytes()]).batch_at("test", 0)["mask"]
    np.testing.assert_array_equal(found[..., 0], expected)


COLORS = np.array([[1, 0, 0], [1, 2, 0], [200, 2, 255]], np.uint8)
TABLE = "colors = {(1, 0, 0): 7, (1, 2, 0): 255, (200, 2, 255): 0}"


@pytest.mark.parametrize(
    ("line", "numbers"),
    [("encoding = 'red'", [1, 1, 200]), ("encoding = 'coco_panoptic'", [1, 513, 16712392]), (TABLE, [7, 255, 0])],
)
def test_mask_matches_worked_ids_in_each_rgb_encoding(line, numbers):
    places = ids(*SIZE, range(3))
    palette = Image.fromarray(places)
    palette.putpalette(COLORS.tobytes())
    files = [encoded(COLORS[places]), encoded(Image.fromarray(COLORS[places]).convert("RGBA")), encoded(palette)]
    for masks in (*([file] for file in files), COLORS[places][None]):
        found = at_once(pipe_of(masks, f"decode.mask.{line}"), "test")["mask"]
        np.testing.assert_array_equal(found[..., 0], np.take(numbers, places))


def test_remap_replaces_ids():
    found = at_once(pipe_of([encoded(ids(*SIZE, [1, 2, 3]))], "decode.mask.remap = {1: 1, 2: 0, 3: 255}"), "test")
    np.testing.assert_array_equal(found["mask"][..., 0], ids(*SIZE, [1, 0, 255]))


@pytest.mark.parametrize("default", [0, 255])
def test_remap_default_replaces_the_ids_that_remap_does_not_list(default):
    lines = "decode.mask.remap = {7: 1, 26: 2}", f"decode.mask.remap_default = {default}"
    found = at_once(pipe_of([encoded(ids(*SIZE, [0, 7, 8, 26, 33]))], *lines), "test")
    np.testing.assert_array_equal(found["mask"][..., 0], ids(*SIZE, [default, 1, default, 2, default]))


def test_remap_default_needs_a_remap():
    with pytest.raises(ginfeed.ConfigError, match="no remap"):
        at_once(pipe_of([encoded(ids(*SIZE))], "decode.mask.remap_default = 0"), "test")


@pytest.mark.slow
def test_masks_of_unknown_meaning_are_refused_with_the_remedy(caplog):
    files = [encoded(photo(*SIZE)), encoded(ids(*SIZE), "JPEG"), ids(5, 8, dtype="<i4").tobytes()]
    assert pipe_of(files, "ON_ERROR = 'mask'").batch_at("test", 0)["valid"].tolist() == [False] * 3
    for row, message in enumerate([r"Bind decode\.mask\.encoding", "Save it as PNG", "raw int32 of the image's size"]):
        assert re.search(f"row {row} of the arrays.*{message}", caplog.text)


@pytest.mark.parametrize(
    ("mask", "line", "message"),
    [
        (np.full([*SIZE, 3], (9, 8, 7), np.uint8), TABLE, r"colour \(9, 8, 7\), which decode\.mask\.colors lacks"),
        (ids(*SIZE, [1, 4]), "remap = {1: 0}", r"id 4, which decode\.mask\.remap lacks"),
    ],
)
def test_a_table_must_hold_all_that_a_mask_does(mask, line, message):
    with pytest.raises(ginfeed.DataError, match=message):
        at_once(pipe_of([encoded(mask)], f"decode.mask.{line}"), "test")


@pytest.mark.slow
def test_panoptic_video_records_keep_large_ids_through_training(tmp_path):
    numbers = [0, 17_000_001, 17_000_003, 19_999_999]
    raw = ids(*SIZE, numbers, dtype="<i4").tobytes()
    features = {"image/encoded": IMAGE, "prev_image/encoded": IMAGE, "video/sequence_id": b"0002", "image/height": 5}
    features |= {f"{frame}/segmentation/class/encoded": raw for frame in ("image", "prev_image")}
    write_shard(tmp_path / "train-00000-of-00001.tfrecord", [record(**features)])
    lines = [
        "PANOPTIC_DIVISOR = 1000000",
        "IGNORE_LABEL = 255000000",
        "IMAGE_SIZE = 9",
        "EXTRA_FIELDS = ['video/sequence_id']",
    ]
    preset = "deeplab_panoptic.gin deeplab_video.gin"
    batch = deeplab(tmp_path, *lines, "NUM_CLASSES = 20", preset=preset, batch_size=16).batch_at("train", 0)
    assert set(batch["mask"].flat) == {*numbers, 255_000_000}
    np.testing.assert_array_equal(batch["mask"], batch["prev_mask"])
    assert set(batch["video/sequence_id"]) == {b"0002"}
    with pytest.raises(ginfeed.ConfigError, match="NUM_CLASSES = 20"):
        at_once(deeplab(tmp_path, *lines, "NUM_CLASSES = 19", preset=preset))


class GinfeedScenes(library.core.GeneratorBasedBuilder):
    VERSION = library.core.Version("1.0.0")
    pkg_dir_path = library.core.Path(pathlib.Path(__file__).parent)

    def _info(self):
        kinds = library.features
        objects = {"bbox": kinds.BBoxFeature(), "label": kinds.ClassLabel(names=["x", "y"]), "is_crowd": np.bool_}
        features = {"image": kinds.Image(), "objects": kinds.Sequence(objects)}
        features["segmentation_mask"] = kinds.Image(shape=(None, None, 1), dtype=np.uint16, use_colormap=True)
        return library.core.DatasetInfo(builder=self, features=kinds.FeaturesDict(features))

    def _split_generators(self, manager):
        return {"test": self._generate_examples()}

    def _generate_examples(self):
        objects = {"bbox": [library.features.BBox(0.25, 0.125, 0.75, 1.0)], "label": [1], "is_crowd": [True]}
        mask = ids(8, 16, [0, 1, 300], dtype=np.uint16)[..., None]
        yield 0, {"image": np.asarray(photo(8, 16)), "segmentation_mask": mask, "objects": objects}


@pytest.mark.slow
def test_tfds_gives_exact_masks_and_boxes_in_pixels(tmp_path):
    (builder := GinfeedScenes(data_dir=tmp_path)).download_and_prepare()
    lines = "IMAGE_SIZE = (8, 16)", "NUM_CLASSES = 301", "EXTRA_FIELDS = ['boxes', 'boxes_label']", "MAX_BOXES = 2"
    batch = deeplab(f"tfds:{builder.data_dir}", *lines).batch_at("test", 0)
    np.testing.assert_array_equal(batch["mask"][0, ..., 0], ids(8, 16, [0, 1, 300], dtype=int))
    assert batch["boxes"][0].tolist() == [[2, 2, 16, 6], [0, 0, 0, 0]]
    assert (batch["boxes_label"][0].tolist(), batch["boxes_crowd"][0].tolist()) == ([1, 0], [True, False])
