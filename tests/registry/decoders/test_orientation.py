"""Masks and dense fields are for the image as a person sees it, as in mmsegmentation."""

import functools
import io

import numpy as np
import pytest
from file_support import encoded, npy, turned
from PIL import Image, ImageOps

import ginfeed
from support import evaluated, following_advice

STORED = np.zeros([32, 48], np.uint8)
STORED[:16, :16] = 1
FIELDS = [
    "Pipeline.decode = [@decode.image(), @decode.mask()]",
    "EXTRA_FIELDS = ['mask']",
    "FIELD_KINDS = {'depth': 'dense'}",
]


def jpeg(orientation):
    return encoded(STORED * 255, "JPEG", exif=turned(orientation))


def upright(orientation):
    return (np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(jpeg(orientation))))) > 128).astype(np.uint8)


def assert_in_step(batch):
    is_white = batch["image"][..., :1] > 128
    assert is_white.any() and (batch["mask"] == is_white).all() and (batch["depth"] == is_white).all()


@pytest.mark.parametrize("orientations", [(1, 2, 3, 4), (5, 6, 7, 8)])
def test_fields_with_no_orientation_are_upright_and_others_follow_their_own(orientations):
    plain = [encoded(upright(each)) for each in orientations]
    tagged = [encoded(STORED, exif=turned(each)) for each in orientations]
    fields = {"image": list(map(jpeg, orientations)) * 2, "mask": plain + tagged, "depth": plain + tagged}
    assert_in_step(evaluated(ginfeed.from_arrays(train=fields), *FIELDS, count=8))


def test_fields_whose_size_shows_that_they_are_as_stored_are_refused_with_the_line_for_all_orientations():
    fields = {"image": [jpeg(3), jpeg(6)], "mask": [encoded(STORED)] * 2, "depth": [npy(STORED)] * 2}
    load = functools.partial(evaluated, ginfeed.from_arrays(train=fields), *FIELDS, count=2)
    assert_in_step(following_advice(load, "decode.image.exif"))


@pytest.mark.parametrize("preset", ["segmentation.gin", "deeplab.gin"])
def test_a_segmentation_preset_keeps_an_upright_mask_on_a_half_turned_photo(preset):
    data = ginfeed.from_arrays(train={"image": [jpeg(3)], "mask": [encoded(upright(3))]})
    batch = evaluated(data, "NORMALIZE = []", files=[preset])
    is_white, is_class = batch["image"][..., :1] > 128, batch["mask"] == 1
    assert (is_white & is_class).sum() / (is_white | is_class).sum() > 0.98


@pytest.mark.parametrize(
    "preset", ["photos", "pretrained", "segmentation", "deeplab", "detection", "instance_segmentation", "yolo"]
)
def test_every_preset_for_a_user_s_own_photos_applies_exif(preset):
    assert "decode.image.exif = 'apply'" in ginfeed.load(f"{preset}.gin").config_str()


def test_segmentation_gin_evaluates_every_image_at_mmsegmentation_s_size():
    sizes = [(60, 80)] * 20 + [(375, 1242), (90, 30), (20, 200)] + [(80, 60)] * 20
    fields = {"image": [encoded(np.zeros(size, np.uint8)) for size in sizes]}
    pipe = ginfeed.load("segmentation.gin", data=ginfeed.from_arrays(test=fields), batch_size=1)
    batches = [pipe.batch_at("test", step) for step in (20, 21, 22)]
    assert [batch["resized_size"][0].tolist() for batch in batches] == [[512, 1696], [1536, 512], [205, 2048]]
    assert batches[0]["image"].shape == (1, 1536, 2048, 3)


def test_segmentation_gin_finds_one_long_image_among_many_of_one_size_and_a_bad_one():
    files = [encoded(np.zeros([20, 20], np.uint8))] * 1000
    files[3], files[917] = b"", encoded(np.zeros([20, 70], np.uint8))
    pipe = ginfeed.load("segmentation.gin", data=ginfeed.from_arrays(test={"image": files}), batch_size=1)
    assert pipe.batch_at("test", 917)["resized_size"].tolist() == [[512, 1792]]
