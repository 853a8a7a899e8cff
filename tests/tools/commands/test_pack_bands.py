"""`pack` keeps the bits and bands of images, dense fields and instance masks, or says that it cannot."""

import io
import json

import numpy as np
import pytest
import tensorflow as tf
from file_support import encoded, photo, turned, write
from PIL import Image

import ginfeed
from ginfeed.api import engine_of
from ginfeed.registry.codecs import band_files, instance_masks, mask_strings, npy_files
from ginfeed.registry.geometry import annotations
from ginfeed.registry.kernels import mask_bits
from ginfeed.tools import cli
from ginfeed.tools.support import pack_images, pack_shards
from support import assert_same, noise

RANDOM = np.random.RandomState(0)
DEEP = RANDOM.randint(0, 4096, (16, 24, 5)).astype(np.uint16)
RGBA = RANDOM.randint(0, 256, (16, 24, 4)).astype(np.uint8)
KEEP, RANGE = "decode.image.channels = 'keep'", "decode.image.value_range = (0, 4095)"
DENSE = "FIELD_KINDS = {'depth': 'dense'}"


def repacked(example, *bindings, encoding="keep", max_side=None):
    config = engine_of(ginfeed.load(batch_size=1, bindings=list(bindings))).config
    return pack_images.Repacker(config, encoding=encoding, max_side=max_side, quality=95)(example)


def values(file):
    return band_files.read(file)[0]


def first_batch(data, lines):
    return ginfeed.load(data=data, batch_size=2, bindings=lines).batch_at("train", 0, training=False)


def test_arrays_of_every_kind_give_the_same_batches_from_a_pack(tmp_path):
    fields = {
        "image": [DEEP, DEEP[::-1]],
        "depth": RANDOM.rand(2, 16, 24).astype(np.float32),
        "target": noise(2, 16, 24),
        "boxes": [np.array([[1.0, 2, 9, 12], [0, 0, 24, 16]]), np.zeros([0, 4])],
        "boxes_mask": [RANDOM.rand(2, 16, 24) > 0.5, np.zeros([0, 16, 24], bool)],
    }
    lines = [KEEP, RANGE, f"Pipeline.fields = {list(fields)}", "FIELD_KINDS = {'depth': 'dense', 'target': 'dense'}"]
    lines += ["MAX_BOXES = 3"]
    engine = engine_of(ginfeed.load(data=(data := ginfeed.from_arrays(train=fields)), batch_size=2, bindings=lines))
    repack = pack_images.Repacker(engine.config, encoding="keep", max_side=None, quality=95)
    pack_shards.pack(engine, ["train"], out=str(tmp_path), repack=repack, shard_bytes=10**6)
    assert_same(batch := first_batch(tmp_path, lines), first_batch(data, lines))
    np.testing.assert_array_equal(batch["boxes_mask"][0, :2], fields["boxes_mask"][0])


@pytest.mark.parametrize(
    ("pixels", "file", "lines"),
    [
        (DEEP[..., :1], encoded(DEEP[..., 0]), [KEEP, RANGE]),
        (DEEP[..., :1] << 4, encoded(DEEP[..., 0] << 4), []),
        (DEEP, npy_files.encode(DEEP), [KEEP, RANGE]),
        (DEEP / np.float32(7), None, [KEEP, RANGE]),
        (RGBA[..., :1], encoded(RGBA[..., 0]), []),
        (RGBA, encoded(RGBA), []),
    ],
    ids=["16 bits", "16 bits that are cut", "five bands", "floats", "grey", "alpha"],
)
def test_shrinking_keeps_the_dtype_and_every_band(pixels, file, lines):
    found = values(repacked({"image": file or pixels}, *lines, max_side=12)["image"])
    assert (found.dtype, found.shape) == (pixels.dtype, (8, 12, pixels.shape[2]))
    if pixels.dtype == np.uint8:
        expected = [Image.fromarray(band).resize((12, 8)) for band in np.moveaxis(pixels, 2, 0)]
        np.testing.assert_array_equal(found, np.stack(expected, 2))
    else:
        expected = tf.image.resize(pixels, [8, 12], "bicubic", antialias=True).numpy()
        np.testing.assert_allclose(found, expected.clip(0) if pixels.dtype.kind == "u" else expected, atol=1)


def test_hidden_colours_do_not_show_in_a_shrunk_image_that_is_laid_on_a_background():
    half = np.zeros([16, 24, 4], np.uint8)
    half[:, 11:] = 200, 100, 50, 255
    found = values(repacked({"image": encoded(half)}, "decode.image.background = 255", max_side=12)["image"])
    assert found[0, 5].tolist() == [200, 100, 50, 128]


@pytest.mark.parametrize(
    ("image", "lines", "encoding"),
    [(DEEP[..., :3], [RANGE], "raw"), (encoded(RGBA), [KEEP], "jpeg"), (encoded(RGBA[..., 0]), [KEEP], "raw")],
    ids=["deep", "four bands", "grey"],
)
def test_an_encoding_that_would_lose_what_the_config_reads_is_refused(image, lines, encoding):
    with pytest.raises(ginfeed.ConfigError, match="Use --encoding=keep"):
        repacked({"image": image}, *lines, encoding=encoding)
    kept = values(repacked({"image": image}, *lines)["image"])
    np.testing.assert_array_equal(kept, values(image) if isinstance(image, bytes) else image)


def test_raw_pixels_lose_only_what_the_config_drops_and_say_so(caplog):
    laid = values(repacked({"image": encoded(RGBA)}, "decode.image.background = 255", encoding="raw")["image"])
    expected = Image.alpha_composite(Image.new("RGBA", (24, 16), "white"), Image.fromarray(RGBA))
    np.testing.assert_allclose(laid, np.asarray(expected, int)[..., :3], atol=1)
    cut = values(repacked({"image": encoded(DEEP[..., 0] << 4)}, encoding="raw")["image"])
    np.testing.assert_array_equal(cut, DEEP[..., :1].repeat(3, 2) >> 4)
    assert ["transparent" in caplog.messages[0], "8 bits" in caplog.messages[1]] == [True, True]


def test_a_dense_field_is_never_a_jpeg_and_its_missing_value_is_never_blended():
    depth = (DEEP[::2, ::2, 0] * (DEEP[::2, ::2, 1] > 2000)).repeat(2, 0).repeat(2, 1)
    example = {"image": RGBA[..., :3], "depth": encoded(depth)}
    assert repacked(example, DENSE, encoding="jpeg")["depth"] == example["depth"]
    found = repacked(example, DENSE, "MISSING_VALUES = {'depth': 0}", encoding="raw", max_side=12)["depth"]
    np.testing.assert_array_equal(Image.open(io.BytesIO(found)), depth[::2, ::2])
    with pytest.raises(ginfeed.DataError, match=r"its depth is \(12, 8\) pixels"):
        repacked(example | {"depth": found}, DENSE)


@pytest.mark.parametrize(("encoding", "step"), [("keep", 1), ("raw", 1), ("keep", 2)])
def test_instance_masks_turn_with_their_image_and_dense_fields_shrink_with_it(encoding, step):
    def upright(array):
        return np.rot90(array, -1)[::step, ::step]

    mask, depth = np.zeros([16, 24], np.uint8), np.full([16, 24], 1000, np.uint16)
    mask[2:8, 4:20], depth[:4, :8] = 1, 0
    example = {"image": encoded(photo(16, 24), "JPEG", exif=turned(6)), "depth": encoded(np.rot90(depth, -1))}
    example |= {"boxes": np.array([[4.0, 2, 20, 8]]), annotations.AS_STORED: np.True_}
    example["boxes_mask"] = np.array([mask_strings.encode_polygons([[4, 2, 20, 2, 20, 8, 4, 8]])], object)
    found = repacked(example, DENSE, "MISSING_VALUES = {'depth': 0}", encoding=encoding, max_side=24 // step)
    bits = instance_masks.decode(found["boxes_mask"], upright(mask).shape, 1)
    np.testing.assert_array_equal(mask_bits.unpack(bits, 1)[0], upright(mask))
    assert (found["boxes"] * step).tolist() == [[8, 4, 14, 20]]
    np.testing.assert_array_equal(values(found["depth"])[..., 0], upright(depth))


def test_the_command_packs_a_table_whose_test_split_has_no_depth(tmp_path):
    rows = "path,depth,split\na.png,a_depth.png,train\nb.png,b_depth.png,train\nc.png,,test\n"
    files = {f"{name}.png": encoded(photo(16, 24, seed)) for seed, name in enumerate("abc")}
    files |= {"a_depth.png": encoded(DEEP[..., 0]), "b_depth.png": encoded(DEEP[..., 1]), "t.csv": rows.encode()}
    table, lines = write(tmp_path / "in", files) / "t.csv", [DENSE, "Pipeline.fields = ['image']"]
    flags = [f"--data={table}", f"--out={tmp_path}/out", "--encoding=raw", *(f"--gin_param={x}" for x in lines)]
    assert cli.main(["pack", *flags]) == 0
    assert_same(batch := first_batch(tmp_path / "out", lines), first_batch(table, lines))
    assert {each.tobytes() for each in batch["depth"]} == {DEEP[..., n].astype(np.float32).tobytes() for n in (0, 1)}
    assert "depth" not in ginfeed.load(data=tmp_path / "out", batch_size=1, bindings=lines).batch_at("test", 0)
    assert json.loads((tmp_path / "out/ginfeed.json").read_text())["format"] == 1
