"""Records with raw images are read in part. The reference is the pixels that were written, or the whole record."""

import os
import struct

import hypothesis
import numpy as np
import pytest
import tensorflow as tf
from file_support import by_pillow, encoded, photo, record, write_shard
from hypothesis import strategies as st

import ginfeed
from ginfeed.api import engine_of
from ginfeed.registry.codecs import band_files, raw_pixels
from ginfeed.registry.decoders import image as decoder
from ginfeed.registry.geometry.transforms import Crop
from ginfeed.registry.kernels import native
from ginfeed.registry.sources.records import raw_index
from ginfeed.registry.sources.records.record_split import RawSplit
from ginfeed.registry.sources.records.tfrecord import tfrecord
from ginfeed.runtime import reading
from ginfeed.tools import cli
from support import assert_same, joined, noise, take

SIZES = [(9, 14), (1, 1), (1, 300), (300, 1), (40, 30), (7, 7)]
IMAGES = [noise(1, *size, seed=seed)[0] for seed, size in enumerate(SIZES)]
RAW = [raw_pixels.encode(pixels) for pixels in IMAGES]
CROPPING = ["Pipeline.train = [@augment.area_crop(), @augment.resize()]", "augment.resize.size = 8", "NUM_CLASSES = 9"]
CHECKSUMS = "source.tfrecord.checksums = True"


@pytest.fixture(autouse=True)
def native_kernels(monkeypatch):
    if isinstance(problem := native.library(), str):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(problem)
    monkeypatch.setenv("GINFEED_KERNELS", "native")


@pytest.fixture
def shard(tmp_path):
    return write_shard(tmp_path / "train.tfrecord", [record(image=data, label=n) for n, data in enumerate(RAW)])


def opened(path, *fields, **parameters):
    return tfrecord(str(path), **parameters).open("train", fields or ["image", "label"])


def lazily(split, index):
    return split.fetch_lazily({name: rows[0] for name, rows in split.read(tf.constant([index], tf.int64)).items()})


def pixels_of(stored, window=None):
    image = decoder._opened(stored, band_files.Options())
    pixels, top, left = image.read(image.origin, window)
    assert (int(top), int(left)) == (window.top if window else 0, 0)
    return pixels.numpy()


def overwrite(path, place, new):
    with open(path, "r+b") as file:
        file.seek(place)
        file.write(new)


def test_only_the_rows_of_the_window_are_read(shard):
    split = opened(shard)
    for index, expected in enumerate(IMAGES):
        example, (height, width, _) = lazily(split, index), expected.shape
        assert example["label"] == index
        np.testing.assert_array_equal(pixels_of(example["image"]), expected)
        for top, count in ((0, 1), (height - 1, 1), (height // 3, height - height // 3)):
            found = pixels_of(example["image"], Crop(top, width - 1, count, 1))
            np.testing.assert_array_equal(found, expected[top : top + count])
        for top in (-1, height):
            with pytest.raises(tf.errors.InvalidArgumentError):
                pixels_of(example["image"], Crop(top, 0, 1, 1))


def test_fields_are_found_before_between_and_after_several_images(tmp_path):
    fields = {"a": 7, "image/encoded": RAW[0], "mask": b"m" * 20_000, "prev_image/encoded": RAW[4], "z": b"last"}
    entries = [
        tf.train.Example.FromString(record(**{key: x})).features.SerializeToString() for key, x in fields.items()
    ]
    random = np.random.RandomState(0)
    features = [b"".join(entries[n] for n in random.permutation(len(entries))) for _ in range(12)]
    records = [tf.train.BytesList(value=[each]).SerializeToString() for each in features]  # an Example's wire form
    for number in range(2):
        write_shard(tmp_path / f"train-{number}.tfrecord", records[6 * number : 6 * number + 6])
    split = opened(tmp_path, "prev_image", "z", "image", "mask", "a")
    for example in (lazily(split, index) for index in range(12)):
        assert example["image"].data is None
        assert [example[name].numpy() for name in ("a", "mask", "z")] == [7, fields["mask"], b"last"]
        np.testing.assert_array_equal(pixels_of(example["image"]), IMAGES[0])
        np.testing.assert_array_equal(pixels_of(example["prev_image"]), IMAGES[4])


def test_each_changed_byte_outside_the_pixels_is_noticed(shard):
    split, data = opened(shard), shard.read_bytes()
    start, end = data.index(RAW[0]) + raw_pixels.HEADER_BYTES, len(record(image=RAW[0], label=0)) + 16
    for place in [*range(start), *range(start + IMAGES[0].size, end)]:
        overwrite(shard, place, bytes([data[place] ^ 1]))
        with pytest.raises(tf.errors.InvalidArgumentError, match="changed since it was indexed"):
            lazily(split, 0)
        overwrite(shard, place, data[place : place + 1])
    assert lazily(split, 0)["label"] == 0


def test_a_shard_that_is_cut_between_fetching_and_reading_is_an_error(shard):
    image = lazily(opened(shard), 4)["image"]
    os.truncate(shard, int(image.start) + IMAGES[4].size - 1)
    with pytest.raises(tf.errors.InvalidArgumentError, match="cut short"):
        pixels_of(image)


@hypothesis.given(st.lists(st.tuples(st.integers(0, 140), st.integers(0, 255)), max_size=3))
def test_the_index_finds_what_protobuf_finds_or_nothing(tmp_path_factory, changes):
    data = bytearray(record(image=RAW[1], label=3, name=b"x" * 30))
    for place, byte in changes:
        data[place % len(data)] = byte
    path = write_shard(tmp_path_factory.mktemp("one") / "shard", [bytes(data)])
    row = np.frombuffer(raw_index._scan(str(path), np.array([0, len(data) + 16]), ["image/encoded"]), "<i4")
    assert row.any() or changes
    if row.any():
        start, height, width = row[3:]
        assert (height, width, start - 12 - raw_pixels.HEADER_BYTES) == (1, 1, data.index(raw_pixels.START))


def test_the_index_is_kept_and_follows_the_shard(shard, monkeypatch):
    opened(shard)
    with monkeypatch.context() as patch:
        patch.setattr(raw_index, "_scan", None)
        assert lazily(opened(shard), 2)["label"] == 2
    write_shard(shard, [record(image=data, label=8) for data in RAW[::-1]])
    np.testing.assert_array_equal(pixels_of(lazily(opened(shard), 1)["image"]), IMAGES[-2])


@ginfeed.decoder("test.wants_bytes")
def wants_bytes(example, ctx):
    return {**example, "length": tf.strings.length(example["image"])}


def test_records_are_read_whole_where_that_is_asked_for_or_needed(shard, tmp_path, monkeypatch):
    def is_lazy(*lines):
        pipe = ginfeed.load(data=shard, batch_size=1, bindings=lines)
        return reading.of_stream(engine_of(pipe).config, split := engine_of(pipe).split("train")).fetch != split.fetch

    assert is_lazy() and is_lazy("CACHE = 'disk'")
    assert not is_lazy(CHECKSUMS) and not is_lazy("CACHE = True")
    assert not is_lazy("Pipeline.decode = [@decode.test.wants_bytes(), @decode.image()]")
    assert not isinstance(opened(shard, "image", "stored", features={"stored": "image/encoded"}), RawSplit)
    assert not isinstance(opened(f"file://{shard}"), RawSplit)
    assert not isinstance(opened(write_shard(tmp_path / "png", [record(image=encoded(photo()), label=0)])), RawSplit)
    monkeypatch.setenv("GINFEED_KERNELS", "tensorflow")
    assert not is_lazy()


def test_the_stream_and_its_fingerprint_are_those_of_whole_records(shard, caplog):
    lines = [*CROPPING, "ON_ERROR = 'mask'"]
    lazy, whole = (ginfeed.load(data=shard, batch_size=6, bindings=[*lines, *more]) for more in ([], [CHECKSUMS]))
    expected = take(whole, 3)
    assert_same(take(lazy, 3), expected)
    assert lazy.fingerprint == whole.fingerprint and joined(expected)["valid"].all()
    assert engine_of(ginfeed.load(bindings=whole.config_str())).config.data[0].arguments == {"checksums": True}

    overwrite(shard, shard.read_bytes().index(RAW[4]) + 100, b"spoilt")
    for pipe, bad in ((lazy, set()), (whole, {4})):
        batch = pipe.batch_at("train", 0)
        assert set(batch["index"][~batch["valid"]]) == bad
    assert "train.tfrecord, record 4 (example 4 of 'train')" in caplog.text
    os.truncate(shard, shard.stat().st_size - 30)
    with pytest.raises(ginfeed.DataError, match=r"train.tfrecord, record 5 .* truncated"):
        lazy.batch_at("train", 0)


def test_check_and_pack_verify_the_pixels(shard, tmp_path, capsys):
    overwrite(shard, shard.read_bytes().index(RAW[4]) + 100, b"spoilt")
    resizing = ["imagenet.gin", "--batch_size=1", "--gin_param=IMAGE_SIZE = 4"]
    for arguments in (["check", *resizing], ["pack", f"--out={tmp_path}/out"]):
        assert cli.main([*arguments, f"--data={shard}"]) == 1
        assert "record 4: corrupted record" in "".join(capsys.readouterr())


def test_other_encodings_and_false_headers_among_raw_images(tmp_path, caplog):
    def stating(height, width):
        return raw_pixels.START + struct.pack("<ii", height, width) + RAW[0][16:]

    files = [encoded(photo(), "JPEG"), encoded(photo(seed=1))]
    false = [stating(10, 14), stating(-9, -14), stating(2**31 - 1, 2**31 - 1), stating(0, 0)[:64], RAW[0][:-1]]
    for name, images in (("mixed", files), ("raw", [raw_pixels.encode(by_pillow(data)) for data in files])):
        images = [RAW[0], *images, RAW[4], *([b"", *false] if name == "mixed" else [RAW[1]] * 6)]
        write_shard(tmp_path / name, [record(image=data, label=n % 9) for n, data in enumerate(images)])
    lines = [*CROPPING, "Pipeline.order = @order.sequential()", "ON_ERROR = 'mask'"]
    mixed, raw = (
        ginfeed.load(data=f"tfrecord:{tmp_path / x}", batch_size=10, bindings=lines) for x in ("mixed", "raw")
    )
    assert isinstance(engine_of(mixed).split("train"), RawSplit)
    expected = joined(take(raw, 2))
    for name in ("image", "label", "valid"):
        expected[name][expected["index"] >= 4] = 0
    assert_same(take(mixed, 2), expected)
    assert "mixed, record 4 (example 4 of 'train'): the file is empty" in caplog.text
    assert caplog.text.count("does not have the size that its header states") == len(false)


@pytest.mark.parametrize("part", ["label", "pixel"])
def test_a_flipped_bit_is_caught_when_the_shard_is_indexed(shard, part):
    content = bytearray(shard.read_bytes())
    label = content.index(b"image/class/label") + len(b"image/class/label") + 6
    content[label if part == "label" else content.index(RAW[0]) + 100] ^= 1
    shard.write_bytes(content)
    pipe = ginfeed.load(data=str(shard), batch_size=6, bindings=[*CROPPING, "ON_ERROR = 'mask'"])
    batch = pipe.batch_at("train", 0)
    assert batch["index"][~batch["valid"]].tolist() == [0]
