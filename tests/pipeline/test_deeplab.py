import collections
import json
import re

import numpy as np
import pytest
import tensorflow as tf
from annotation_support import at_once, deeplab, ids
from file_support import encoded, photo, record, write, write_shard
from PIL import Image

import ginfeed
from support import ROOT, noise, run_python, shared

RECORD_KEYS = {
    "image": "image/encoded",
    "label": "image/segmentation/class/encoded",
    "prev_image": "prev_image/encoded",
    "prev_label": "prev_image/segmentation/class/encoded",
}
GOLDEN = "eval_shrink eval_pad_only eval_enlarge eval_factor eval_two_frames eval_no_label".split()
GOLDEN += "train_down_pad train_up_crop train_two_frames".split()
COMPILED = ("eval_factor", "eval_no_label", "train_up_crop")  # each costs seconds


def golden():
    cases = json.loads(shared("golden/index.json").read_text())["cases"]
    return {case["name"]: case for case in cases if case["npz"] == "segmentation.npz"}, np.load(
        shared("golden/segmentation.npz")
    )


def limits(params):
    return [f"augment.resize_to_range.{name} = {params[name]}" for name in ("min_size", "max_size", "factor")]


def blanks(count, height, width):
    image = np.zeros([count, height, width, 3], np.uint8)
    split = {"image": image, "mask": image[..., 0]}
    return ginfeed.from_arrays(train=split, test=split)


def pairs(root, sizes, split="train", form="PNG"):
    images = {f"{split}/images/{n}x.{form}": encoded(photo(*size, n), form) for n, size in enumerate(sizes)}
    return write(
        root, images | {f"{split}/masks/{n}x.png": encoded(ids(*size, seed=n)) for n, size in enumerate(sizes)}
    )


@pytest.mark.parametrize("name", GOLDEN)
def test_presets_give_the_published_pixels_from_published_records(name, tmp_path):
    cases, arrays = golden()
    assert {each for each in cases if each.startswith("deeplab_")} == {f"deeplab_{each}" for each in GOLDEN}
    case, split = cases[f"deeplab_{name}"], name.partition("_")[0]
    params, files = case["params"], case["input"]
    features = {RECORD_KEYS[field]: shared(f"golden/{path}").read_bytes() for field, path in files.items()}
    write_shard(tmp_path / f"{split}-00000-of-00001.tfrecord", [record(**features)])
    lines = [f"IMAGE_SIZE = {params['crop']}", *limits(params)]
    if split == "train":
        lines += [f"augment.random_scale.{end}_scale = {params['scale']}" for end in ("min", "max")]
        lines += [f"augment.crop_or_pad.{way}_at = {tuple(params[f'{way}_offset'])}" for way in ("pad", "crop")]
        lines += [f"augment.flip.probability = {int(params['flip'])}"]
    else:
        lines += ["AFTER_RESIZE = [@augment.keep_resized()]"]
    preset = "deeplab_video.gin" if "prev_image" in files else "deeplab.gin"
    pipe = deeplab(f"tfrecord:{tmp_path}", *lines, preset=preset)
    row = (
        {field: rows[0] for field, rows in pipe.batch_at(split, 0).items()}
        if name in COMPILED
        else at_once(pipe, split)
    )
    assert ("mask" in row) == ("label" in files)
    for output, about in case["outputs"].items():
        expected, found = arrays[about["key"]], row[output.replace("label", "mask")]
        if output == "resized_image":
            assert tuple(row["resized_size"]) == expected.shape[:2]
            assert tuple(row["original_size"]) == Image.open(shared(f"golden/{files['image']}")).size[::-1]
            margins = [(0, whole - side) for whole, side in zip(found.shape, expected.shape, strict=True)]
            expected = np.pad(expected, margins, constant_values=127.5)
        assert found.dtype == expected.dtype
        np.testing.assert_allclose(found, expected, rtol=0, atol=case["tolerance"]["atol"], err_msg=output)


def resized_size(height, width, *lines):
    file = encoded(np.zeros([height, width], np.uint8))
    data = ginfeed.from_arrays(train={"image": [file], "mask": [file]})
    pipe = deeplab(data, "IMAGE_SIZE = 1025", "Pipeline.train = [@augment.resize_to_range()]", *lines)
    return at_once(pipe)["resized_size"].tolist()


def test_resize_to_range_gives_the_published_sizes():
    cases, arrays = golden()
    sized = [case for case in cases.values() if case["kind"] == "resize_to_range_size"]
    assert len(sized) + len(GOLDEN) == len(cases)
    for case in sized:
        params = case["params"]
        assert resized_size(params["height"], params["width"], *limits(params)) == arrays[case["name"]].tolist()


def test_rounding_loses_no_pixel_of_the_minimum_size():
    assert resized_size(527, 527, "augment.resize_to_range.min_size = 641") == [641, 641]


def heights(*lines, count=1200):
    pipe = deeplab(blanks(1, 100, 2), "IMAGE_SIZE = 2", *lines, batch_size=count)
    return pipe.batch_at("train", 0)["resized_size"][:, 0]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [([], range(50, 201, 25)), (["max_scale = 1.2", "step = 0.1"], range(50, 121, 10))],
    ids=["default", "a count that floats would lose"],
)
def test_stepped_scales_are_all_drawn_equally_often(lines, expected):
    counts = collections.Counter(heights(*(f"augment.random_scale.{line}" for line in lines)).tolist())
    assert sorted(counts) == list(expected)
    mean = 1200 / len(expected)
    assert all(abs(count - mean) < 4 * mean**0.5 for count in counts.values())


def test_a_step_of_zero_draws_scales_uniformly():
    found = np.sort(heights("augment.random_scale.step = 0"))
    assert len(set(found)) > 140
    assert np.abs((found - 49) / 150 - np.arange(1, 1201) / 1200).max() < 1.63 / 1200**0.5  # Kolmogorov's, at 1%


def test_padding_can_put_the_whole_shortfall_on_either_side():
    lines = "IMAGE_SIZE = 4", "Pipeline.train = [@augment.crop_or_pad()]"
    masks = deeplab(blanks(1, 2, 3), *lines, batch_size=100).batch_at("train", 0)["mask"][..., 0]
    assert {tuple(np.argwhere(mask == 0)[0]) for mask in masks} == {(top, left) for top in (0, 1, 2) for left in (0, 1)}


def test_frames_share_every_draw_and_the_previous_needs_no_mask():
    images = noise(1, 12) // 4 + 100
    data = ginfeed.from_arrays(train={"image": images, "prev_image": images, "mask": ids(12, 12)[None]})
    presets = "deeplab_video.gin augment/deeplab_autoaugment.gin"
    batch = deeplab(data, "IMAGE_SIZE = 16", preset=presets, batch_size=24).batch_at("train", 0)
    np.testing.assert_array_equal(batch["image"], batch["prev_image"])
    assert batch["image"].min() < 95 or batch["image"].max() > 170  # the policy has changed colours
    assert set(batch["mask"].flat) == {0, 1, 2, 3, 4, 255}
    assert "prev_mask" not in batch


def test_consecutive_files_of_a_folder_are_frames(tmp_path):
    shades = {"a_9": 1, "a_10": 2, "b_1": 3}
    files = {name: encoded(np.full([4, 4], shade, np.uint8)) for name, shade in shades.items()}
    write(tmp_path, {f"val/{kind}/{name}.png": file for name, file in files.items() for kind in ("images", "masks")})
    pipe = deeplab(tmp_path, "IMAGE_SIZE = 4", preset="deeplab_video.gin")
    rows = [at_once(pipe, "val", index) for index in range(3)]
    found = {tuple(row[name][0, 0, 0] for name in ("image", "mask", "prev_image", "prev_mask")) for row in rows}
    assert found == {(1, 1, 1, 1), (2, 2, 1, 1), (3, 3, 3, 3)}


@pytest.mark.parametrize("align_corners", [True, False])
def test_sampling_once_equals_the_published_ops_one_after_another(tmp_path, align_corners):
    root = pairs(tmp_path, [(37, 53), (300, 290), (9, 120), (1, 1), (64, 17)], form="JPEG")
    lines = (
        "IMAGE_SIZE = (40, 48)",
        "augment.random_scale.step = 0",
        f"augment.random_scale.align_corners = {align_corners}",
    )
    pins = (
        "augment.crop_or_pad.pad_at = (3, 5)",
        "augment.crop_or_pad.crop_at = (21, 300)",
        "augment.flip.probability = 1",
    )
    pipe = deeplab(root, *lines, *pins, batch_size=30)
    batch = pipe.batch_at("train", 0)
    options = {"align_corners": align_corners, "half_pixel_centers": not align_corners}
    for row, (index, size) in enumerate(zip(batch["index"], batch["resized_size"], strict=True)):
        image, mask = (np.atleast_3d(Image.open(path)) for path in pipe.describe("train", index).split(" with "))
        image = tf.raw_ops.ResizeBilinear(images=image[None], size=size, **options)[0].numpy()
        mask = tf.raw_ops.ResizeNearestNeighbor(images=mask[None], size=size, **options)[0].numpy()
        short, over = np.maximum((40, 48) - size, 0), np.maximum(size - (40, 48), 0)
        before, (top, left) = np.minimum(short, (3, 5)), np.minimum(over, (21, 300))
        for name, pixels, fill, tolerance in (("image", image, 127.5, 0.01), ("mask", mask, 255, 0)):
            padded = np.pad(pixels, [*zip(before, short - before, strict=True), (0, 0)], constant_values=fill)
            expected = padded[top : top + 40, left : left + 48][:, ::-1]
            np.testing.assert_allclose(batch[name][row], expected, rtol=0, atol=tolerance)


def test_files_of_many_sizes_do_not_compile_again(tmp_path):
    root = pairs(tmp_path / "data", [(20 + 3 * n, 90 - 2 * n) for n in range(20)], form="JPEG")
    script = f"""
import os, ginfeed
batches = ginfeed.load("deeplab.gin", data="{root}", batch_size=1, bindings="IMAGE_SIZE = 33").iterate("train")
for _ in range(60): next(batches)
print(sum(name.endswith("before_optimizations.txt") for name in os.listdir("{tmp_path}/dump")))
"""
    assert 0 < int(run_python("-c", script, cwd=ROOT.parent, env={"XLA_FLAGS": f"--xla_dump_to={tmp_path}/dump"})) < 15


def test_restore_size_undoes_padding_and_enlarging(tmp_path):
    pipe = deeplab(pairs(tmp_path, [(11, 17)], "val"), "IMAGE_SIZE = 71", "augment.resize_to_range.min_size = 41")
    row = at_once(pipe, "val")
    sizes = row["resized_size"], row["original_size"]
    np.testing.assert_array_equal(
        ginfeed.restore_size(row["mask"][..., 0] + 2**30, *sizes), ids(11, 17, dtype=int) + 2**30
    )
    ramp = np.tile(np.arange(71.0)[:, None], (71, 1, 2))
    np.testing.assert_allclose(ginfeed.restore_size(ramp, *sizes)[5, :, 1], np.linspace(0, 62, 17), atol=1e-4)
    with pytest.raises(ginfeed.DataError, match="upsample a coarse prediction"):
        ginfeed.restore_size(ramp[:9, :9], *sizes)


def test_a_mask_of_another_size_or_with_a_stray_id_names_its_file(tmp_path, caplog):
    root = pairs(tmp_path, [(8, 8)] * 3)
    write(root, {"train/masks/0x.png": encoded(ids(8, 9)), "train/masks/1x.png": encoded(ids(8, 8, [0, 5, 255]))})
    batch = deeplab(root, "IMAGE_SIZE = 8", "NUM_CLASSES = 5", "ON_ERROR = 'mask'", batch_size=3).batch_at("train", 0)
    assert batch["valid"].sum() == 1
    assert (batch["mask"][~batch["valid"]] == 255).all()
    assert re.search(r"masks/0x\.png.*differ in size", caplog.text)
    assert re.search(r"masks/1x\.png.*id 5.*NUM_CLASSES", caplog.text)


def test_an_image_without_its_mask_is_named_and_training_needs_masks(tmp_path):
    (pairs(tmp_path, [(8, 8)] * 2) / "train/masks/1x.png").unlink()
    with pytest.raises(ginfeed.DataError, match=r"images/1x.PNG has no mask"):
        deeplab(tmp_path).info("train")
    unmasked = deeplab(write(tmp_path / "b", {"train/images/a.png": encoded(photo())}))
    with pytest.raises(ginfeed.DataError, match="Training needs masks"):
        unmasked.info("train")
    assert "mask" not in unmasked.info("train", training=False).element_spec


@pytest.mark.parametrize(
    ("split", "line", "message"),
    [
        ("train", "resize_to_range.max_size = (9, 17)", r"resize_to_range\.max_size, \(9, 17\), is above the crop"),
        ("test", "resize_to_range.max_size = 17", "raise IMAGE_SIZE"),
        ("train", "random_scale.min_scale = 3", "min_scale must not be above"),
        ("train", "random_scale.min_scale = -1", r"random_scale\.min_scale"),
    ],
)
def test_impossible_sizes_name_their_binding(split, line, message):
    with pytest.raises(ginfeed.ConfigError, match=message):
        deeplab(blanks(1, 8, 8), "IMAGE_SIZE = 16", f"augment.{line}").info(split)


def test_evaluation_never_crops():
    with pytest.raises(ginfeed.DataError, match=r"only 8 by 8 fit\. Raise IMAGE_SIZE"):
        at_once(deeplab(blanks(1, 9, 8), "IMAGE_SIZE = 8", "Pipeline.eval = [@eval/augment.crop_or_pad()]"), "test")
