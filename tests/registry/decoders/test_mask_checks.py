"""Masks whose values are no class ids are refused with a line that makes them so."""

import functools
import io

import numpy as np
import pytest
from file_support import encoded, npy, photo, png16, write
from PIL import Image, ImageFilter

import ginfeed
from ginfeed.tools import cli
from support import evaluated, following_advice, shared

DISC = np.hypot(*np.mgrid[-12:12, -16:16]) < 9
WHITE = DISC * np.uint8(255)
SOFT = np.asarray(Image.fromarray(WHITE).filter(ImageFilter.GaussianBlur(1)))
DECODE = ["Pipeline.fields = ['image', 'mask']", "Pipeline.decode = [@decode.image(), @decode.mask()]"]
THRESHOLD = "decode.mask.threshold"


def source(masks):
    return ginfeed.from_arrays(train={"image": [encoded(photo())] * len(masks), "mask": masks})


def rows(masks, *lines):
    return evaluated(source(masks), *DECODE, *lines, count=len(masks))


PICTURES = {
    "PNG": encoded(WHITE),
    "soft": encoded(SOFT),
    "JPEG": encoded(WHITE, "JPEG"),
    "RGB": encoded(np.dstack([WHITE] * 3)),
    "RGB JPEG": encoded(np.dstack([WHITE] * 3), "JPEG"),
    "TIFF": encoded(WHITE, "TIFF"),
    "16 bits": png16(DISC * 65535),
    "array": WHITE,
}


@pytest.mark.parametrize(
    ("name", "lines"),
    [*((name, ()) for name in PICTURES), ("PNG", ("NUM_CLASSES = 2",)), ("soft", ("NUM_CLASSES = 2",))],
)
def test_a_picture_of_a_mask_is_refused_with_its_threshold(name, lines):
    stored = PICTURES[name]
    masks = following_advice(functools.partial(rows, [stored] * 2, *lines), THRESHOLD)["mask"]
    is_file = isinstance(stored, bytes) and name != "16 bits"
    expected = np.asarray(Image.open(io.BytesIO(stored)).convert("L")) >= 128 if is_file else DISC
    assert masks.dtype == np.int32 and expected.any()
    np.testing.assert_array_equal(masks[0, ..., 0], expected)


@pytest.mark.parametrize("training", [True, False])
def test_segmentation_gin_refuses_before_its_first_batch_though_most_masks_are_blank(training):
    masks = [encoded(WHITE * 0)] * 20 + [encoded(WHITE)] + [encoded(WHITE * 0)] * 20
    with pytest.raises(ginfeed.ConfigError, match=f"{THRESHOLD} = 128"):
        ginfeed.load("segmentation.gin", data=source(masks)).info("train", training=training)


def test_white_in_a_mask_that_the_sample_missed_is_a_bad_record(caplog):
    masks = [WHITE * 0] * 400
    masks[1] = WHITE
    batch = evaluated(source(masks), *DECODE, "ON_ERROR = 'mask'", count=2)
    assert batch["valid"].tolist() == [True, False] and THRESHOLD in caplog.text


def test_a_mixture_with_one_source_of_pictures_gets_a_threshold_that_suits_both():
    data = {"ids": source([encoded(DISC.astype(np.uint8))] * 40), "pictures": source([encoded(WHITE)])}
    masks = following_advice(functools.partial(evaluated, data, *DECODE, count=41), THRESHOLD)["mask"]
    assert (masks[..., 0] == DISC).all()


@pytest.mark.parametrize("stored", [encoded(DISC.astype(np.uint8)), npy(SOFT / np.float32(255))], ids=["ids", "floats"])
def test_a_threshold_that_no_mask_reaches_is_refused(stored):
    with pytest.raises(ginfeed.ConfigError, match="blank"):
        rows([stored], f"{THRESHOLD} = 128")
    masks = following_advice(functools.partial(rows, [stored], f"{THRESHOLD} = 128"), THRESHOLD)["mask"]
    assert (masks[0, ..., 0] != DISC).mean() < 0.01


@pytest.mark.parametrize(
    ("values", "lines"),
    [
        ([0, 128, 255], ()),
        ([0, 127, 255], ("NUM_CLASSES = 3",)),
        ([0, 100, 255], ("NUM_CLASSES = 3",)),
        ([1, 2, 3], ("NUM_CLASSES = 3",)),
        ([0, 38, 75], ("NUM_CLASSES = 3",)),
    ],
)
def test_levels_that_stand_for_classes_are_refused_with_their_table(values, lines):
    classes = np.arange(32) // 11 + np.zeros([24, 1], int)
    load = functools.partial(rows, [encoded(np.array(values, np.uint8)[classes])], *lines)
    np.testing.assert_array_equal(following_advice(load, "decode.mask.remap")["mask"][0, ..., 0], classes)


@pytest.mark.parametrize("lines", [(), ("NUM_CLASSES = 2",)])
def test_masks_in_which_255_is_to_be_ignored_load_though_few_have_a_class(lines):
    masks = [WHITE] * 30
    masks[7] = np.where(DISC, np.uint8(255), np.arange(32, dtype=np.uint8) // 16)
    np.testing.assert_array_equal(rows(list(map(encoded, masks)), *lines)["mask"][..., 0], masks)


def test_real_masks_with_255_for_void_load():
    files = sorted(shared("data/camvid").glob("train/masks/*.png"))
    masks = [np.where((ids := np.asarray(Image.open(file))) == 11, np.uint8(255), ids) for file in files]
    data = ginfeed.from_arrays(train={"image": np.zeros([len(masks), *masks[0].shape], np.uint8), "mask": masks})
    np.testing.assert_array_equal(evaluated(data, *DECODE, count=len(masks))["mask"][..., 0], masks)


def test_pack_shrinks_jpeg_masks_that_have_a_threshold(tmp_path):
    large = np.kron(WHITE, np.ones([2, 2], np.uint8))
    write(
        tmp_path,
        {"data/train/images/a.jpg": encoded(photo(48, 64), "JPEG"), "data/train/masks/a.jpg": encoded(large, "JPEG")},
    )
    command = ["pack", "segmentation.gin", f"--data={tmp_path}/data", f"--out={tmp_path}/out", "--max_side=32"]
    assert cli.main([*command, f"--gin_param={THRESHOLD} = 128"]) == 0
    np.testing.assert_array_equal(evaluated(f"{tmp_path}/out", *DECODE, f"{THRESHOLD} = 128")["mask"][0, ..., 0], DISC)


def test_a_stray_pixel_does_not_make_white_the_ignore_label():
    stray = WHITE.copy()
    stray[0, 0] = 1
    masks = following_advice(functools.partial(rows, [encoded(stray)] * 8, "NUM_CLASSES = 2"), THRESHOLD)["mask"]
    assert (masks[..., 0] == DISC).all()


@pytest.mark.parametrize("ones", [1, 4])
def test_masks_of_1_among_masks_of_255_get_a_threshold_that_suits_both(ones):
    load = functools.partial(rows, [encoded(DISC.astype(np.uint8))] * ones + [encoded(WHITE)] * (8 - ones))
    assert (following_advice(load, THRESHOLD)["mask"][..., 0] == DISC).all()


def test_white_that_is_to_be_ignored_loads_with_the_other_advice():
    load = functools.partial(rows, [encoded(WHITE)] * 2, "NUM_CLASSES = 2")
    assert (following_advice(load, "decode.mask.remap")["mask"][..., 0] == WHITE).all()


@pytest.mark.parametrize("lines", [(), ("NUM_CLASSES = 2",)])
def test_noise_on_black_and_white_is_refused_with_the_threshold(lines):
    noisy = WHITE ^ np.random.RandomState(0).randint(0, 2, WHITE.shape, np.uint8)
    assert (following_advice(functools.partial(rows, [noisy], *lines), THRESHOLD)["mask"][..., 0] == DISC).all()


@pytest.mark.parametrize("lines", [(), ("NUM_CLASSES = 150",)])
def test_points_on_ignored_ground_load(lines):
    points = np.full([24, 32], 255, np.uint8)
    points[5, ::4] = [0, 3, 30, 60, 90, 120, 140, 149]
    assert (rows([encoded(points)] * 2, *lines)["mask"][..., 0] == points).all()


def test_two_colours_are_not_taken_for_white():
    rgb = np.dstack([WHITE * (np.arange(32) < 16), WHITE * (np.arange(32) >= 16), WHITE * 0])
    with pytest.raises(ginfeed.Error, match=r"decode\.mask\.colors"):
        rows([encoded(rgb)], "Pipeline.eval = [@augment.resize()]", "resize.size = 8")


@pytest.mark.parametrize("level", [0, 255])
def test_the_threshold_reads_a_mask_that_is_drawn_in_alpha(level):
    files = [encoded(np.dstack([np.full([24, 32, 3], level, np.uint8), alpha])) for alpha in (WHITE, WHITE * 0)]
    np.testing.assert_array_equal(rows(files, f"{THRESHOLD} = 128")["mask"][..., 0], [DISC, DISC * 0])


def test_one_id_past_the_classes_may_be_the_ignore_label():
    ids = np.arange(32, dtype=np.uint8) // 8 + np.zeros([24, 1], np.uint8)
    load = functools.partial(rows, [ids], "NUM_CLASSES = 3")
    assert (following_advice(load, "IGNORE_LABEL")["mask"][..., 0] == ids).all()
