"""The selector that cuts images into tiles, and the grid that they lie on."""

from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

import numpy as np

from ginfeed.registry.core.catalog import part_taker
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.parameters import LONGEST_SIDE, Between, Probability, Size, height_and_width
from ginfeed.registry.steps.selector_context import SelectorContext, tile_contents

_Pixels = Annotated[int, Between(0, LONGEST_SIDE)]


@part_taker("select", "tiles", "tiles")
def tiles(
    ctx: SelectorContext,
    *,
    size: Size,
    overlap: _Pixels = 0,
    jitter: _Pixels = 0,
    min_data: Probability = 0.0,
    keep_empty: Probability = 1.0,
) -> np.ndarray:
    """Makes each tile of each image an example, like SAHI's `slice_image`. Masks, dense fields and boxes are cut too.

    The last tile of a row or a column is shifted inwards, and an image that is smaller than a tile stays as it is.
    Slices and all other selectors choose whole images. torchvision and timm have no counterpart.

    Args:
        size: A tile's size in pixels: a side, or (height, width).
        overlap: The pixels that neighbouring tiles share.
        jitter: In training, each tile moves by up to this many pixels along each axis, anew in each epoch.
        min_data: Training leaves out a tile if less than this share of its pixels have data, from 0 to 1. Missing
            values and transparent pixels have none, nor has a tile of one colour.
        keep_empty: The share that training keeps of the tiles with no box, or with a mask that is 0 throughout.
    """
    is_kept = np.ones(len(ctx.indices), bool)
    if ctx.training and min_data > 0:
        is_kept &= tile_contents(ctx, "data") >= min_data
    if ctx.training and keep_empty < 1:
        is_kept &= tile_contents(ctx, "objects") | (ctx.bits(0) / 2.0**64 < keep_empty)
    return is_kept


class Grid(NamedTuple):
    size: tuple[int, int]
    stride: tuple[int, int]
    jitter: int

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> "Grid":
        """From the arguments of `tiles`."""
        (height, width), overlap = height_and_width(arguments["size"]), arguments.get("overlap", 0)
        if overlap >= min(height, width):
            raise ConfigError(f"its overlap, {overlap} pixels, must be less than its size. Lower it.")
        return cls((height, width), (height - overlap, width - overlap), arguments.get("jitter", 0))

    def shape(self, image_sizes: np.ndarray) -> np.ndarray:
        """[N, 2]: how many rows and columns of tiles cover each image."""
        return np.maximum(-((np.array(self.size) - image_sizes) // self.stride), 0) + 1

    def corners(self, places: Any, image_sizes: Any, xp: Any) -> Any:
        """The top and left of tiles, from their rows and columns. `xp` is NumPy or TensorFlow."""
        return xp.minimum(places * self.stride, xp.maximum(image_sizes - self.size, 0))
