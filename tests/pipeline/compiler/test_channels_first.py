"""With `channels_first`, the stream itself writes the values that a transposing copy would give."""

import dataclasses

import numpy as np
import pytest

import ginfeed
from ginfeed.api import engine_of

SMALL = ["IMAGE_SIZE = 112"]


@pytest.mark.parametrize(
    "files, bindings",
    [
        ("imagenet.gin", [*SMALL, "DTYPE = 'bfloat16'"]),
        ("imagenet.gin", [*SMALL, "DTYPE = 'uint8'", "NORMALIZE = []"]),
        ("imagenet.gin mix/mixup_cutmix.gin", SMALL),
        ("cifar10.gin", []),
        ("cifar10.gin mix/mixup_cutmix.gin", []),
        ("segmentation.gin", [*SMALL, "augment.resize_to_fit.shorter_side = 40", "decode.image.channels = 3"]),
        ("deeplab_video.gin", ["IMAGE_SIZE = 113"]),
        ("simclr.gin", SMALL),
        ("yolo.gin", SMALL),
    ],
)
def test_channels_first_matches_numpy(files, bindings):
    pipe = ginfeed.load(*files.split(), data="shapes:", batch_size=4, bindings=bindings)
    loader, request = engine_of(pipe).request("train", {})
    found = loader.batch(range(4), 3, dataclasses.replace(request, channels_first=True))
    for name, rows in pipe.batch_at("train", 3).items():
        expected = np.moveaxis(rows, -1, -3) if name.endswith("image") else rows
        np.testing.assert_array_equal(found[name], expected, strict=True)
        assert found[name].flags.c_contiguous
