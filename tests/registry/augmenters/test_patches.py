import numpy as np
import pytest
from file_support import photo
from PIL import Image
from step_support import IMAGE, assert_close, eagerly

import ginfeed
from ginfeed.api import engine_of
from ginfeed.debug import panels, preview


# What timm 1.0's `get_image_size_for_seq` gives for 16 patches of 4 pixels.
@pytest.mark.parametrize(("size", "expected"), [((20, 28), (12, 20)), ((9, 9), (16, 16)), ((90, 7), (52, 4))])
def test_resize_to_patches_matches_timm(size, expected):
    image = photo(*size).point(lambda level: level // 2 + 64)  # Pillow would clip overshoots between its passes
    lines = "resize_to_patches.patch_size = 4", "resize_to_patches.length = 16"
    found = eagerly("@augment.resize_to_patches()", *lines, image=np.asarray(image)[None])["image"][0]
    assert_close(found, image.resize(expected[::-1], Image.Resampling.BICUBIC), atol=1)


def test_patchify_matches_numpy():
    row = eagerly("@augment.patchify()", "patchify.patch_size = 4", "patchify.length = 37", image=IMAGE[None])
    places = [[y, x] for y in range(5) for x in range(7)]
    expected = [IMAGE[4 * y : 4 * y + 4, 4 * x : 4 * x + 4].ravel() for y, x in places]
    assert_close(row["patches"][0], [*expected, np.zeros(48), np.zeros(48)])
    assert row["patch_coord"][0].tolist() == [*places, [0, 0], [0, 0]]
    assert row["patch_valid"][0].tolist() == [True] * 35 + [False] * 2


def test_naflex_gives_static_shapes_can_be_drawn_and_refuses_mixers():
    fields = {"image": [np.asarray(photo(20, 28)), np.asarray(photo(90, 7))], "label": [0, 1]}
    options = {"data": ginfeed.from_arrays(train=fields, test=fields), "batch_size": 2}
    lines = ["PATCH_SIZE = 4", "SEQUENCE_LENGTH = 16", "DTYPE = 'bfloat16'"]
    pipe = ginfeed.load("naflex.gin", bindings=lines, **options)
    batch = pipe.batch_at("train", 0)
    assert (batch["patches"].shape, batch["patches"].dtype.name) == ((2, 16, 48), "bfloat16")
    rows = preview.BatchRows.of(engine_of(pipe), "test", 0, 1, None)
    (panel,) = panels.panels(rows.examples, rows.legend)
    assert_close(panel.pixels, photo(20, 28).resize((20, 12), Image.Resampling.BICUBIC), atol=2)
    with pytest.raises(ginfeed.ConfigError, match="cannot mix what @augment"):
        ginfeed.load("naflex.gin", "mix/mixup.gin", bindings=lines, **options).info("train")
