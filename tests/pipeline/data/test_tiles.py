import json

import numpy as np
import pytest
from file_support import encoded, npy, photo, tiff, turned, write
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import ginfeed
from ginfeed.api import engine_of
from ginfeed.registry.selectors.tiles import Grid
from ginfeed.tools import cli
from support import assert_same, joined, noise, take

tifffile = pytest.importorskip("tifffile")

TILES = ["Pipeline.select = [@select.tiles()]", "select.tiles.size = 16", "select.tiles.overlap = 4"]
MASKS = [
    "Pipeline.fields = ['image', 'mask']",
    "Pipeline.decode = [@decode.image(), @decode.mask()]",
    "NUM_CLASSES = 4",
]
IMAGES = {"a": noise(1, 30, 41)[0], "b": noise(1, 16, 28, seed=1)[0], "c": noise(1, 20, 16, seed=2)[0]}


def scenes(root):
    files = {f"train/images/{name}.tif": tiff(x, tile=(16, 16), compression="zlib") for name, x in IMAGES.items()}
    return write(root, files | {f"train/masks/{name}.png": encoded(x[..., 0] % 4) for name, x in IMAGES.items()})


def load(data, *lines, batch_size=4):
    return ginfeed.load(data=data, batch_size=batch_size, bindings=[*TILES, *lines])


def evaluated(pipe, split="train"):
    return joined(list(pipe.iterate(split, training=False, pad=False)))


def name_of(pipe, index):
    return pipe.describe("train", index).split(".")[-3 if " with " in pipe.describe("train", index) else -2][-1]


def window_of(values, corner, side=16):
    return values[corner[0] : corner[0] + side, corner[1] : corner[1] + side]


@given(st.integers(1, 300), st.integers(1, 50), st.integers(0, 49))
def test_tiles_match_sahi_and_cover_each_pixel(length, side, overlap):
    overlap %= side
    expected, end = [], 0
    while end < length:  # the next tile starts an overlap before the last one's end, and is shifted inwards
        end = min(max(end - overlap, 0) + side, length)
        expected.append(max(end - side, 0))
    grid, size = Grid.of({"size": side, "overlap": overlap}), np.array([length, side])
    rows, columns = grid.shape(size)
    assert columns == 1
    assert grid.corners(np.array([[row, 0] for row in range(rows)]), size, np)[:, 0].tolist() == expected


def test_jittered_tiles_and_their_masks_are_windows_of_their_files(tmp_path):
    pipe = load(scenes(tmp_path), *MASKS, "select.tiles.jitter = 3")
    assert pipe.info("train").num_examples == 3 * 4 + 2 + 2
    batch, grid = joined(take(pipe, 8)), evaluated(pipe)
    assert sorted(batch["index"][:16]) == list(range(16))
    shifts = batch["tile_corner"] - grid["tile_corner"][batch["index"]]
    assert np.abs(shifts).max() == 3
    for row, index in enumerate(batch["index"]):
        expected = window_of(IMAGES[name_of(pipe, index)], batch["tile_corner"][row])
        np.testing.assert_array_equal(batch["image"][row], expected)
        np.testing.assert_array_equal(batch["mask"][row], expected[..., :1] % 4)
    assert "tile at (" in str(pipe.explain("train", 5, 0))


def test_slices_folds_and_names_take_whole_images(tmp_path):
    def names(pipe, split, training):
        selection = engine_of(pipe).selection(split, training)
        found = [name_of(pipe, index) for index in selection]
        assert all(found.count(name) == {"a": 12, "b": 2, "c": 2}[name] for name in found)
        return set(found)

    pipe = load(scenes(tmp_path), *MASKS)
    assert names(pipe, "train[:67%]", True) | names(pipe, "train[67%:]", False) == {"a", "b", "c"}
    folded = load(tmp_path, *MASKS, "Pipeline.select = [@select.tiles(), @select.fold()]", "select.fold.count = 3")
    assert len(names(folded, "train", False)) == 1
    assert names(folded, "train", False) ^ names(folded, "train", True) == {"a", "b", "c"}
    tile = pipe.describe("train", [name_of(pipe, index) for index in range(16)].index("b"))
    without = load(
        tmp_path, *MASKS, "Pipeline.select = [@select.exclude(), @select.tiles()]", f"select.exclude.names = [{tile!r}]"
    )
    assert names(without, "train", True) == {"a", "c"}


@pytest.mark.parametrize("form", ["deep with no data", "npy", "turned JPEG", "arrays"])
def test_a_tile_is_decoded_as_its_whole_image_is(tmp_path, form):
    deep = np.random.RandomState(0).randint(-5, 4000, (28, 28, 5)).astype(np.int16)
    deep[3:20, 5:9] = -9999
    lines = ["decode.image.channels = 'keep'", "decode.image.value_range = (-5, 4000)"]
    if form == "deep with no data":
        data = write(tmp_path, {"train/a.tif": tiff(deep, "-9999", photometric="minisblack", planarconfig="contig")})
    elif form == "npy":
        data = write(tmp_path, {"train/a.npy": npy(np.abs(deep).transpose(2, 0, 1) % 4000)})
    elif form == "turned JPEG":
        data, lines = write(tmp_path, {"train/a.jpg": encoded(photo(28, 40), "JPEG", exif=turned(6))}), []
    else:
        data, lines = ginfeed.from_arrays(train={"image": [IMAGES["a"]]}), []
    lines.append("Pipeline.fields = ['image']")
    (whole,) = evaluated(ginfeed.load(data=data, batch_size=1, bindings=lines))["image"]
    tiles = evaluated(load(data, *lines))
    np.testing.assert_array_equal(tiles["image"], [window_of(whole, corner) for corner in tiles["tile_corner"]])


def test_a_file_past_the_limits_is_read_only_in_tiles(tmp_path):
    (tmp_path / "train").mkdir()
    huge = tifffile.memmap(tmp_path / "train/a.tif", shape=(20_000, 20_000, 3), dtype="uint8")  # sparse on disk
    huge[-16:, -16:] = IMAGES["a"][:16, :16]
    huge.flush()
    with pytest.raises(ginfeed.DataError, match=r"select\.tiles") as refusal:
        ginfeed.load(data=tmp_path, batch_size=1).info("train")
    lines = str(refusal.value).partition("bind ")[2].split(" and ")
    pipe = ginfeed.load(data=tmp_path, batch_size=1, bindings=[*lines, "Pipeline.fields = ['image']"])
    last = pipe.batch_at("train", 40 * 40 - 1, training=False)
    np.testing.assert_array_equal(last["image"][0, -16:, -16:], IMAGES["a"][:16, :16])


def test_a_huge_png_is_refused_with_the_way_to_convert_it(tmp_path):
    Image.new("1", (14_000, 14_000)).save(write(tmp_path, {"train/a.png": b""}) / "train/a.png")
    with pytest.raises(ginfeed.ConfigError, match=r"a\.png.*tiled TIFF.*vips tiffsave"):
        load(tmp_path, "Pipeline.fields = ['image']").info("train")


def test_training_leaves_out_tiles_with_no_data_or_no_objects(tmp_path):
    image, mask = noise(1, 16, 64)[0] | 1, np.zeros([16, 64], np.uint8)
    image[:, :28], mask[5, [20, 60]] = 0, 2
    data = write(tmp_path, {"train/images/a.tif": tiff(image, "0"), "train/masks/a.tif": tiff(mask)})

    def kept(*lines, training=True):
        return list(engine_of(load(data, *MASKS, "select.tiles.overlap = 0", *lines)).selection("train", training))

    assert kept("select.tiles.min_data = 0.2") == [1, 2, 3]
    assert kept("select.tiles.min_data = 0.3") == [2, 3]
    assert kept("select.tiles.keep_empty = 0") == [1, 3]
    assert kept("select.tiles.keep_empty = 0", "select.tiles.min_data = 0.3", training=False) == [0, 1, 2, 3]


def test_boxes_are_cut_with_their_tile_and_stitched_again(tmp_path):
    boxes = [[2, 3, 8, 9], [10, 10, 20, 22], [30, 1, 40, 6]]
    objects = [
        {"id": n, "image_id": 1, "category_id": 1, "bbox": [x, y, right - x, bottom - y]}
        | {"segmentation": [[x, y, right, y, right, bottom, x, bottom]]}
        for n, (x, y, right, bottom) in enumerate(boxes)
    ]
    images = [{"id": 1, "file_name": "a.tif", "height": 30, "width": 41}]
    text = json.dumps({"images": images, "annotations": objects, "categories": [{"id": 1, "name": "car"}]})
    data = write(tmp_path, {"train.json": text.encode(), "a.tif": tiff(IMAGES["a"])}) / "train.json"
    lines = ["Pipeline.fields = ['image', 'boxes', 'boxes_label', 'boxes_mask']", "MAX_BOXES = 2"]
    pipe = load(data, *lines, "Pipeline.eval = [@augment.resize()]", "augment.resize.size = 32", batch_size=5)
    stitcher, finished = ginfeed.Stitcher(), []
    for batch in pipe.iterate("train", training=False):
        found = [own[valid] for own, valid in zip(batch["boxes"], batch["boxes_valid"], strict=True)]
        areas = np.prod(batch["boxes"][..., 2:] - batch["boxes"][..., :2], -1)
        np.testing.assert_array_equal(batch["boxes_mask"].sum((2, 3)), areas)
        scores, labels = [own[:, 2] - own[:, 0] for own in found], [np.zeros(len(own)) for own in found]
        finished += stitcher.add_boxes(batch, found, scores, labels)
    (whole,) = finished
    np.testing.assert_allclose(sorted(whole.boxes.tolist()), boxes, atol=1e-3)
    with pytest.raises(ginfeed.ConfigError, match="MAX_BOXES = 2"):
        load(data, *lines, "MAX_BOXES = 1").info("train")
    assert len(engine_of(load(data, *lines, "select.tiles.keep_empty = 0")).selection("train", True)) == 8


def test_stitcher_gives_whole_masks_and_blends_scores(tmp_path):
    lines = [
        "Pipeline.eval = [@augment.pad_to_size()]",
        "augment.pad_to_size.size = 20",
        "EXTRA_FIELDS = ['file_name']",
    ]
    batches = list(load(scenes(tmp_path), *MASKS, *lines, batch_size=5).iterate("train", training=False))
    ids, scores, numbers = ginfeed.Stitcher(), ginfeed.Stitcher(), ginfeed.Stitcher()
    names = []
    for batch in batches[::-1]:
        larger = batch["image"].repeat(2, 1).repeat(2, 2)
        pairs = zip(ids.add(batch, batch["mask"][..., 0]), scores.add(batch, larger, scale=2), strict=True)
        for mask, blended in pairs:
            names.append(chr(mask.file_name[-5]))
            np.testing.assert_array_equal(mask.values, IMAGES[names[-1]][..., 0] % 4)
            np.testing.assert_allclose(blended.values[::2, ::2], IMAGES[names[-1]], rtol=1e-5)
        for whole in numbers.add(batch, np.ones([5, 20, 20]) * batch["tile_number"][:, None, None]):
            if whole.values.shape == (16, 28):
                np.testing.assert_allclose(whole.values[8, 11:17], [0, 0.2, 0.4, 0.6, 0.8, 1], atol=1e-6)
    assert sorted(names) == ["a", "b", "c"]
    with pytest.raises(ginfeed.DataError, match="channels last"):
        ids.add(batches[0], batches[0]["image"].transpose(0, 3, 1, 2))


def test_a_pack_holds_the_tiles_and_still_slices_by_image(tmp_path, capsys):
    bound = [f"--gin_param={line}" for line in [*TILES, *MASKS, "BATCH_SIZE = 4"]]
    data = f"--data={scenes(tmp_path / 'in')}"
    assert cli.main(["pack", data, f"--out={tmp_path}/out", *bound, "--gin_param=select.tiles.jitter = 2"])
    assert "Bind select.tiles.jitter = 0" in capsys.readouterr().err
    assert not cli.main(["pack", data, f"--out={tmp_path}/out", *bound, "--gin_param=select.tiles.jitter = 0"])
    pipe, packed = load(tmp_path / "in", *MASKS), ginfeed.load(data=tmp_path / "out", batch_size=4, bindings=MASKS)
    assert_same(evaluated(packed, "train[1:]"), evaluated(pipe, "train[1:]"))

    write(tmp_path / "in", {"train/masks/b.png": encoded(np.zeros([16, 27], np.uint8))})
    capsys.readouterr()
    assert cli.main(["check", "--json", data, *bound])
    findings = json.loads(capsys.readouterr().out)["findings"]
    assert sorted(each["where"][-21:] for each in findings) == [".png, tile at (0, 12)", "b.png, tile at (0, 0)"]


def test_a_mixture_of_tiles_is_jittered_too(tmp_path):
    data = {"one": scenes(tmp_path), "other": ginfeed.from_arrays(train={"image": [IMAGES["a"]]})}
    batch = joined(take(load(data, "Pipeline.fields = ['image']", "select.tiles.jitter = 2"), 7))
    rows = np.flatnonzero(batch["source"] == 1)
    assert (batch["tile_corner"][rows, 1] % 12 == 2).any()
    np.testing.assert_array_equal(batch["image"][rows], [window_of(IMAGES["a"], x) for x in batch["tile_corner"][rows]])
