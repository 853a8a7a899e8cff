"""The recipes of timm, torchvision, DINO and FixMatch, against Pillow and their sources' formulas."""

import math
import re

import numpy as np
import pytest
from file_support import photo
from PIL import Image, ImageEnhance, ImageOps
from scipy import stats
from step_support import SURPRISE, assert_close, op_by_op

import ginfeed
from support import ROOT, arrays, assert_same, joined, shared, take

PHOTO = photo(60, 76)
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
ENHANCERS = ("color", "contrast", "brightness", "sharpness")


def load(*files, lines=(), image=PHOTO, batch_size=12):
    split = {"image": np.stack([image] * 2), "label": [0, 1]}
    data = ginfeed.from_arrays(train=split, test=split)
    return ginfeed.load(*files, data=data, batch_size=batch_size, bindings=list(lines))


def overlaid(overlay, *lines):
    return op_by_op(load(overlay, lines=["Pipeline.train = %AUGMENT", *lines]), [0])["image"][0]


def by_pillow(op, amounts, method, fill):
    """`amounts` has the argument of each kind of op."""
    amount, options = amounts.get(op.partition("_")[0], amounts["factor"]), {"resample": method, "fillcolor": fill}
    if op in ENHANCERS:
        return getattr(ImageEnhance, op.title())(PHOTO).enhance(amount)
    if op in ("posterize", "solarize"):
        return getattr(ImageOps, op)(PHOTO, amount)
    if op == "rotate":
        return PHOTO.rotate(amount, **options)
    matrix = [1, 0, 0, 0, 1, 0]
    matrix[{"shear_x": 1, "translate_x": 2, "shear_y": 3, "translate_y": 5}[op]] = amounts.get(op, amount)
    return PHOTO.transform(PHOTO.size, Image.Transform.AFFINE, matrix, **options)


OPS = [*ENHANCERS, "posterize", "solarize", "rotate", "shear_x", "shear_y", "translate_x", "translate_y"]


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("op", OPS)
def test_timms_ops_at_magnitude_9_match_pillow(op, sign, pin):
    pin(negative=sign < 0, keep=True, magnitude=9)
    amounts = {"factor": 1 + sign * 0.81, "posterize": 1, "solarize": 26, "rotate": sign * 27, "shear": sign * 0.27}
    amounts |= {"translate_x": sign * 0.405 * 76, "translate_y": sign * 0.405 * 60}
    found = overlaid("augment/timm_randaugment.gin", f"randaugment.ops = ['{op}']", "randaugment.layers = 1")
    assert_close(found, by_pillow(op, amounts, Image.Resampling.BICUBIC, (124, 116, 104)), atol=1)


@pytest.mark.parametrize("op", OPS)
def test_the_wide_ops_in_bin_23_match_pillow(op, pin):
    pin(negative=True, magnitude=23)
    amounts = {"factor": 1 - 0.759, "posterize": 3, "solarize": 59.5, "rotate": -103.5, "shear": -0.759}
    found = overlaid("augment/trivialaugment_wide.gin", f"trivialaugment.ops = ['{op}']")
    assert_close(found, by_pillow(op, amounts | {"translate": -24}, Image.Resampling.BILINEAR, 0), atol=1)


@pytest.mark.parametrize(
    ("preset", "lines", "side", "method"),
    [
        ("pretrained.gin", ["CROP_FRACTION = 0.95"], 235, Image.Resampling.BICUBIC),
        ("deit.gin", [], 256, Image.Resampling.BICUBIC),
        ("deit3.gin", [], 224, Image.Resampling.BICUBIC),
        ("torchvision_v2.gin", [], 232, Image.Resampling.BILINEAR),
    ],
)
def test_evaluation_matches_pillow_on_photos(preset, lines, side, method):
    pipe = ginfeed.load(preset, data=shared("data/photos"), bindings=lines)
    for index, found in enumerate(op_by_op(pipe, range(4), "validation")["image"]):
        image = Image.open(pipe.describe("validation", index)).convert("RGB")
        image = image.resize([int(side * length / min(image.size)) for length in image.size], method)
        left, top = (round((length - 224) / 2) for length in image.size)
        levels = (found * STD + MEAN) * 255
        assert np.abs(levels - np.asarray(image)[top : top + 224, left : left + 224]).mean() < 0.3
        assert_close(levels, levels.round().clip(0, 255), atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "lines", "shapes"),
    [
        ("resnet_a1.gin", ["IMAGE_SIZE = 112", "MIX = []"], {"image": (112, 112, 3)}),
        ("torchvision_v2.gin", ["MIX = []", "NORMALIZE = []"], {"image": (176, 176, 3)}),
        ("dino.gin", ["local/views.count = 2"], {"global_image": (2, 224, 224, 3), "local_image": (2, 96, 96, 3)}),
        ("fixmatch.gin", [], {"weak_image": (60, 76, 3), "strong_image": (60, 76, 3)}),
    ],
)
def test_a_stream_gives_what_its_steps_give_op_by_op(preset, lines, shapes):
    """There each draw is hashed where it is used, and in the stream ahead of the native steps."""
    pipe = load(preset, lines=[*lines, "Pipeline.order = @order.sequential()"], batch_size=6)
    batch, level = pipe.batch_at("train", 0), 1 if "NORMALIZE = []" in lines else 1 / 57
    expected = op_by_op(pipe, batch["index"], epochs=[0, 0, 1, 1, 2, 2])
    assert {name: rows.shape[1:] for name, rows in batch.items() if "image" in name} == shapes
    for name in shapes:  # a compiled factor may differ in its last bit, which tips some values to the next level
        assert np.abs(batch[name] - expected[name]).mean() < 0.02 * level


@pytest.mark.slow
def test_deit_repeats_examples_mixes_a_batch_with_one_weight_and_shards():
    pipe = ginfeed.load("deit.gin", data=arrays(60, 16, 60), batch_size=8, bindings=["IMAGE_SIZE = 16", "AUGMENT = []"])
    batches = take(pipe, 9)
    assert np.bincount(joined(batches)["index"]).max() == 3
    own = [batch["label"][np.arange(8), batch["index"]] for batch in batches]
    assert np.ptp(own, axis=1).max() < 1e-6 < np.ptp(own)
    halves = [pipe.batch_at("train", 8, host_index=host, host_count=2) for host in (0, 1)]
    assert_same(joined(halves), batches[8])


@ginfeed.augmenter("test.crop_window", lazy=True)
def window(example, ctx):
    return {"window": list(example["image"].transforms[0]), "image": np.zeros([1, 1, 3], np.uint8)}


@pytest.mark.slow
def test_crops_are_drawn_as_torchvision_describes():
    lines = ["Pipeline.train = [@augment.area_crop(), @test.crop_window()]"]
    pipe = load("pretrained.gin", lines=lines, image=np.zeros([300, 500, 3], np.uint8), batch_size=4000)
    top, left, height, width = pipe.batch_at("train", 0)["window"].T
    random = np.random.default_rng(0)
    area, aspect = random.uniform(0.08, 1, 8000) * 150_000, np.exp(random.uniform(-1, 1, 8000) * math.log(4 / 3))
    heights, widths = np.sqrt(area / aspect).round(), np.sqrt(area * aspect).round()
    fits = (heights <= 300) & (widths <= 500)
    assert stats.ks_2samp(height * width, (heights * widths)[fits]).pvalue > SURPRISE
    assert stats.ks_2samp(width / height, (widths / heights)[fits]).pvalue > SURPRISE
    assert stats.kstest((left + random.random(4000)) / (501 - width), "uniform").pvalue > SURPRISE and top.min() == 0


@pytest.mark.parametrize("preset", ["deit.gin", "resnet_a1.gin", "torchvision_v2.gin", "dino.gin", "fixmatch.gin"])
def test_an_overlay_replaces_the_augmentation_that_a_preset_includes(preset):
    text = load(preset, "augment/three_augment.gin").config_str()
    assert "three/augment.one_of()" in text and "randaugment" not in text and "trivialaugment" not in text


def table_rows():
    """The overlays and gin lines of each row of the docs' tables from timm and torchvision."""
    text = (ROOT / "docs/recipes.md").read_text("utf-8").partition("## From timm")[2].partition("## Agreement")[0]
    for theirs, ours in re.findall(r"^\| (`.*?) \|(.*)", text, re.M):
        spans = re.findall("`(.*?)`", ours)
        files, lines = [each for each in spans if each.endswith(".gin")], [each for each in spans if " = " in each]
        if step := re.search(r"`@(\w+\.\w+)\(\)`", ours):
            place = "MIX" if step[1].startswith("mix") else "AUGMENT"
            lines = [f"{place} = [@{step[1]}()]", *(f"{step[1]}.{line}" for line in lines)]
            lines += ["Pipeline.train = [%AUGMENT, @last/augment.resize()]", "last/augment.resize.size = 32"]
        if files or lines:
            yield pytest.param(files if step else ["pretrained.gin", *files], lines, id=theirs.split("`")[1])


@pytest.mark.slow
@pytest.mark.parametrize(("files", "lines"), list(table_rows()))
def test_the_line_for_each_transform_builds(files, lines, monkeypatch):
    monkeypatch.setattr("ginfeed.compiler.xla.probed", list)  # only tracing can refuse, and probing takes longer
    fields = ["EXTRA_FIELDS = ['boxes']"] if "boxes" in str(lines) else []
    pipe = ginfeed.load(*files, data="shapes:", batch_size=2, bindings=[*lines, *fields])
    assert pipe.info("test" if "Pipeline.eval" in str(lines) else "train").element_spec["image"].shape[-1] == 3
