import numpy as np

import ginfeed
from support import noise


def test_tiles_matches_numpy():
    images = noise(1, 8, 14)
    lines = ["Pipeline.select = [@select.tiles()]", "select.tiles.size = 8", "select.tiles.overlap = 0"]
    pipe = ginfeed.load(data=ginfeed.from_arrays(test={"image": images}), batch_size=2, bindings=lines)
    np.testing.assert_array_equal(pipe.batch_at("test", 0)["image"], [images[0, :, :8], images[0, :, 6:]])
