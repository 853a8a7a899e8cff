import numpy as np
import pytest
from file_support import encoded, photo, write
from hypothesis import given, settings
from hypothesis import strategies as st

import ginfeed
from ginfeed.tools import cli
from support import assert_same, joined, noise, take

SCALES = "FIELD_SCALES = {'target': 3}"
DIV2K = [
    "source.folder.patterns = {'image': 'DIV2K_{split}_LR_bicubic/X3/{name}x3.png', "
    "'target': 'DIV2K_{split}_HR/{name}.png'}",
    "Pipeline.fields = ['image']",
    SCALES,
]
CROP = ["Pipeline.train = [@augment.crop_or_pad(), @augment.flip()]", "augment.crop_or_pad.size = 8"]


def enlarged(images, axis=0):
    return images.repeat(3, axis).repeat(3, axis + 1)


def div2k(root):
    small = [noise(1, 10 + number, 14, seed=number)[0] for number in range(3)]
    files = {f"DIV2K_train_LR_bicubic/X3/{n:04}x3.png": encoded(x) for n, x in enumerate(small)}
    return write(root, files | {f"DIV2K_train_HR/{n:04}.png": encoded(enlarged(x)) for n, x in enumerate(small)})


@ginfeed.augmenter("test.moves", lazy=True)
def moves(example, ctx, *, names: list[str]):
    for number, name in enumerate(names):
        (height, width), own = ctx.size(example), ctx.iteration(number)
        top, left = own.integer("top", 0, 3), own.integer("left", 0, 3)
        transforms = {
            "crop": ginfeed.Crop(top, left, height - 2, width - 2),
            "pad": ginfeed.Pad(top, left, height + 2, width + 2, 9),
            "flip": ginfeed.Flip(own.bernoulli("flip"), vertical=bool(number % 2)),
            "turn": ginfeed.QuarterTurn(own.integer("turns", 0, 4)),
        }
        example = ctx.warp(example, transforms[name])
    return example


@settings(max_examples=4)
@given(st.lists(st.sampled_from(["crop", "pad", "flip", "turn"]), min_size=3, max_size=5))
def test_a_larger_field_follows_random_geometry_with_no_resampling(names):
    images = noise(6, 14)
    fields = {"image": images, "target": enlarged(images, 1), "fine_mask": enlarged(images[..., 0] % 200, 1)}
    lines = ["Pipeline.train = [@augment.test.moves()]", f"augment.test.moves.names = {names}", "IGNORE_LABEL = 9"]
    lines += ["FIELD_SCALES = {'target': 3, 'fine_mask': 3}", "EXTRA_FIELDS = ['fine_mask']"]
    batch = ginfeed.load(data=ginfeed.from_arrays(train=fields), batch_size=6, bindings=lines).batch_at("train", 0)
    np.testing.assert_array_equal(batch["target"], enlarged(batch["image"], 1))
    np.testing.assert_array_equal(batch["fine_mask"], enlarged(batch["image"][..., :1] % 200, 1))


def test_warps_resizes_and_cutmix_keep_the_pair_aligned():
    large = np.stack([photo(48, 48, seed) for seed in range(4)])
    small = large.reshape(4, 16, 3, 16, 3, 3).mean((2, 4)).round().astype(np.uint8)
    lines = [
        "Pipeline.train = [@augment.affine(), @augment.resize()]",
        "augment.affine.degrees = (20, 40)",
        "augment.affine.method = 'bilinear'",
        "augment.affine.fill = 'mirror'",
        "augment.resize.size = 20",
    ]
    data = ginfeed.from_arrays(train={"image": small, "target": large})
    batch = ginfeed.load("mix/cutmix.gin", data=data, batch_size=4, bindings=[SCALES, *lines]).batch_at("train", 0)
    shrunk = batch["target"].reshape(4, 20, 3, 20, 3, 3).mean((2, 4))
    assert np.abs(shrunk - batch["image"]).mean() < np.abs(shrunk[:, 1:] - batch["image"][:, :-1]).mean() / 4


def test_pairs_of_files_are_read_packed_and_tiled_in_step(tmp_path):
    pipe = ginfeed.load(data=div2k(tmp_path / "in"), batch_size=3, bindings=[*DIV2K, *CROP])
    batch = joined(take(pipe, 3))
    np.testing.assert_array_equal(batch["target"], enlarged(batch["image"], 1))
    bound = [f"--gin_param={line}" for line in [*DIV2K, "BATCH_SIZE = 3"]]
    assert not cli.main(["pack", f"--data={tmp_path}/in", f"--out={tmp_path}/out", *bound])
    assert_same(take(ginfeed.load(data=tmp_path / "out", batch_size=3, bindings=[*DIV2K[1:], *CROP]), 3), batch)
    lines = [*DIV2K, "Pipeline.select = [@select.tiles()]", "select.tiles.size = 6"]
    tiles = ginfeed.load(data=tmp_path / "in", batch_size=8, bindings=lines).batch_at("train", 0)
    np.testing.assert_array_equal(tiles["target"], enlarged(tiles["image"], 1))


def test_a_wrong_ratio_names_both_files(tmp_path):
    write(div2k(tmp_path), {"DIV2K_train_HR/0001.png": encoded(noise(1, 34, 42)[0])})
    with pytest.raises(
        ginfeed.DataError, match=r"0001x3\.png with .*HR/0001\.png.* 11 by 14.* 34 by 42, and not 3 times"
    ):
        ginfeed.load(data=tmp_path, batch_size=3, bindings=[*DIV2K, *CROP]).batch_at("train", 0)


def test_a_step_that_would_paint_other_places_is_refused():
    data = ginfeed.from_arrays(train={"image": noise(2, 4), "target": noise(2, 12)})
    lines = [SCALES, "FIELD_KINDS = {'target': 'image'}", "Pipeline.train = [@augment.cutout()]"]
    with pytest.raises(ginfeed.ConfigError, match="'target': 'dense'"):
        ginfeed.load(data=data, batch_size=2, bindings=lines).info("train")
