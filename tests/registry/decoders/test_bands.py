"""Images of other depths and numbers of bands, and dense fields, from their files to a batch."""

import io
import re

import numpy as np
import pytest
import tensorflow as tf
from file_support import encoded, photo, turned
from PIL import Image
from step_support import assert_close, eagerly

import ginfeed
from ginfeed.api import engine_of
from ginfeed.registry.codecs import npy_files
from support import assert_same, through

CUBE = np.random.RandomState(0).randint(0, 4096, (4, 12, 14, 5)).astype(np.uint16)
RGBA = CUBE[0, ..., :4].astype(np.uint8)
KEEP, RANGE = "decode.image.channels = 'keep'", "decode.image.value_range = (0, 4095)"


def decoded(image, *lines):
    return eagerly("", *lines, image=[image])["image"][0]


def advice(error, name):
    """The gin line for this parameter in an error's message."""
    return re.search(rf"decode\.image\.{name} = (\(.*?\)|'\w+'|\w+)", str(error.value))[0]


@pytest.mark.parametrize(
    "image", [encoded(photo(), "JPEG"), encoded(photo().convert("LA")), np.asarray(photo())], ids=len
)
def test_one_channel_is_pillow_s_grey(image):
    opened = Image.open(io.BytesIO(image)) if isinstance(image, bytes) else Image.fromarray(image)
    expected = np.atleast_3d(opened.convert("L"))
    np.testing.assert_array_equal(decoded(image, "decode.image.channels = 1"), expected, strict=True)


def test_value_range_maps_to_0_255_without_rounding_or_clipping():
    found = decoded(encoded(CUBE[0, ..., 0]), "decode.image.value_range = (1000, 3000)")
    assert_close(found, (CUBE[0][..., [0, 0, 0]] - 1000.0) / 2000 * 255, atol=1e-4)


def palette(form, transparency):
    return encoded(photo().convert("P", palette=Image.Palette.ADAPTIVE, colors=8), form, transparency=transparency)


@pytest.mark.parametrize(
    "file",
    [
        encoded(RGBA),
        encoded(RGBA[..., 2:]),
        encoded(RGBA, "TIFF"),
        encoded(RGBA[..., 0], transparency=int(RGBA[0, 0, 0])),
        palette("PNG", bytes([0, 40, 128, 200])),
        palette("GIF", 2),
        encoded(photo(), "JPEG"),
    ],
    ids=len,
)
def test_background_is_pillow_s_alpha_composite(file):
    image = Image.open(io.BytesIO(file)).convert("RGBA")
    expected = Image.alpha_composite(Image.new("RGBA", image.size, (250, 20, 99)), image).convert("RGB")
    np.testing.assert_array_equal(decoded(file, "decode.image.background = (250, 20, 99)"), expected, strict=True)


def test_background_of_a_deep_image_is_unrounded():
    lines = KEEP, "decode.image.value_range = (0, 65535)", "decode.image.background = 100"
    file = tf.io.encode_png(np.array([[[1000, 13107]]], np.uint16)).numpy()
    assert_close(decoded(file, *lines), [[[0.2 * 1000 / 257 + 80]]], atol=1e-4)


@pytest.mark.parametrize(("count", "stored"), [(2, np.asarray), (4, np.asarray), (4, npy_files.encode)])
def test_last_band_is_dropped_only_if_it_is_said_to_be_alpha_or_is_opaque(count, stored):
    image = RGBA[..., :count]
    rgb = np.broadcast_to(image[..., :-1], (12, 14, 3))
    with pytest.raises(ginfeed.ConfigError, match=f"{count} bands") as error:
        decoded(stored(image))
    assert_close(decoded(stored(image), advice(error, "channels")), image)
    assert_close(decoded(stored(image), advice(error, "has_alpha")), rgb)
    assert_close(decoded(stored(np.dstack([image[..., :-1], np.full([12, 14], 255, np.uint8)]))), rgb)


@pytest.mark.parametrize("image", [CUBE[0], npy_files.encode(CUBE[0])], ids=type)
def test_deep_values_need_a_range_and_the_error_gives_one(image):
    with pytest.raises(ginfeed.ConfigError, match="uint16, here from") as error:
        decoded(image, KEEP)
    assert advice(error, "value_range") == RANGE
    assert_close(decoded(image, KEEP, RANGE), CUBE[0] / 4095 * 255, atol=1e-4)
    np.testing.assert_array_equal(decoded(image, KEEP, "decode.image.value_range = (0, 255)"), CUBE[0])


def test_16_bits_are_cut_only_for_rgb():
    file = encoded(CUBE[0, ..., 0] << 4)
    assert_close(decoded(file), CUBE[0][..., [0, 0, 0]] >> 4)
    with pytest.raises(ginfeed.ConfigError, match=re.escape("value_range = (0, 65535)")):
        decoded(file, "decode.image.channels = 1")
    with pytest.raises(tf.errors.InvalidArgumentError, match="value_range"):  # one among others is a bad record
        eagerly("", "decode.image.channels = 1", image=[file, encoded(photo())])


@pytest.mark.parametrize("orientation", [3, 6])
def test_dense_files_keep_their_values_and_turn_only_by_their_own_orientation(orientation):
    turns, target = {3: 2, 6: -1}[orientation], RGBA[..., :3]
    depth, flow = np.rot90(CUBE[0, ..., 0], turns), np.rot90(CUBE[0, ..., :2] / np.float32(7), turns)
    fields = {
        "depth": encoded(depth),
        "target": encoded(target, exif=turned(orientation)),
        "flow": npy_files.encode(flow),
        "array": depth,
    }
    found = eagerly(
        "",
        f"FIELD_KINDS = {dict.fromkeys(fields, 'dense')}",
        "decode.image.channels = 1",
        RANGE,
        image=[encoded(target, "JPEG", exif=turned(orientation))],
        **{name: [value] for name, value in fields.items()},
    )
    expected = {"depth": depth[..., None], "array": depth[..., None], "flow": flow}
    for name, values in expected.items():
        np.testing.assert_array_equal(found[name][0], values.astype(np.float32), strict=True)
    np.testing.assert_array_equal(found["target"][0], np.rot90(target, turns))


def test_folder_of_bands_keeps_its_precision_with_either_cache_and_names_an_odd_file(tmp_path, caplog):
    (tmp_path / "train/a").mkdir(parents=True)
    for number, image in enumerate([*CUBE[:3], CUBE[3, ..., :4]]):
        np.save(tmp_path / f"train/a/{number}.npy", image)
    np.save(tmp_path / "mean.npy", np.zeros(5))
    lines = [KEEP, RANGE, "ON_ERROR = 'mask'", "Pipeline.order = @order.sequential()", "flip.probability = 1"]
    lines += ["Pipeline.train = [@augment.resize(), @augment.flip(), @augment.normalize()]", "resize.size = 8"]
    lines += ["normalize.mean = (0.1, 0.2, 0.3, 0.4, 0.5)", "normalize.std = 0.25"]
    pipes = [
        ginfeed.load(data=str(tmp_path), batch_size=4, bindings=[*lines, f"CACHE = {x}"]) for x in ("True", "'disk'")
    ]
    batch, other = (pipe.batch_at("train", 0) for pipe in pipes)
    assert_same(batch, other)
    assert "3.npy" in caplog.text and "has 4 bands, and others have 5" in caplog.text
    assert "CACHE = 'disk' holds only plain 8-bit RGB" in caplog.text and batch["valid"].sum() == 3
    for image, index in zip(batch["image"][batch["valid"]], batch["index"][batch["valid"]], strict=True):
        resized = tf.image.resize(np.load(pipes[0].describe("train", index)) / 4095, [8, 8])
        assert_close(image, (resized[:, ::-1] - [0.1, 0.2, 0.3, 0.4, 0.5]) / 0.25, atol=1e-4)


def test_npy_files_beside_photos_are_no_examples(tmp_path):
    (tmp_path / "train/a/features").mkdir(parents=True)
    (tmp_path / "train/b").mkdir()
    for name in "ab":
        photo().save(tmp_path / f"train/{name}/0.jpg")
    np.save(tmp_path / "train/a/features/0.npy", CUBE[0])
    assert len(engine_of(ginfeed.load(data=str(tmp_path), batch_size=1)).split("train")) == 2


def test_mixers_keep_the_precision():
    batch = through("", KEEP, RANGE, "MIX = [@mix.mixup()]", "mixup.alpha = 2", image=CUBE[:2], label=[0, 1])
    assert_close(batch["image"], np.tensordot(batch["label"], CUBE[:2] / 4095 * 255, 1), atol=1e-4)
