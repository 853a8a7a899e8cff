"""What each tile holds, for `@select.tiles` to leave out those with no data or no objects. It reads them all, once."""

import functools
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tqdm

from ginfeed.data import image_sizes, tile_annotations
from ginfeed.data.tiles import TiledSplit
from ginfeed.registry.codecs import drawn_masks, gaps
from ginfeed.registry.codecs.windows import Values, Window
from ginfeed.registry.core import faults
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.fields import CROWDS
from ginfeed.registry.steps.samples import Samples
from ginfeed.registry.steps.source import fields_of

_READERS = 4


def data_shares(tiles: TiledSplit, missing_values: Mapping[str, float | str]) -> np.ndarray:
    """The share of each tile's pixels that have data. A tile of one colour has none."""
    configured = missing_values.get("image")

    def share(values: Values) -> float:
        bands, missing = values.bands, values.conventions.missing if configured is None else float(configured)
        colors = bands[..., : bands.shape[2] - values.has_alpha]
        has_value = np.abs(colors) < gaps.HUGE if colors.dtype.kind == "f" else np.ones(colors.shape, bool)
        has_data = (has_value if missing is None else has_value & (colors != missing)).any(2)
        if values.has_alpha:
            has_data &= bands[..., -1] > 0
        return 0.0 if (bands == bands[0, 0]).all() else float(has_data.mean())

    return _measured(tiles, "image", f"data:{configured}", share)


def have_objects(tiles: TiledSplit) -> np.ndarray:
    """Whether each tile has a box that is no crowd or, if the data has no boxes, a mask that is not 0 throughout."""
    fields = fields_of(tiles.images)
    if "boxes" in fields:
        found: list[int] = []
        for image, (boxes, is_crowd) in enumerate(tile_annotations.boxes_by_image(tiles.images, tiles.sizes, CROWDS)):
            found += map(len, tile_annotations.in_windows(boxes[~is_crowd], tiles.windows(image)))
        return np.array(found) > 0
    if "mask" not in fields:
        raise ConfigError("its keep_empty goes by boxes or a mask, and the data has neither. Leave that at 1.")

    def is_marked(values: Values) -> float:
        without_alpha = 3 if values.bands.shape[2] > 2 else 1
        return float(values.bands[..., :without_alpha].any())

    return _measured(tiles, "mask", "objects", is_marked) > 0


def _measured(tiles: TiledSplit, field: str, name: str, measure: Callable[[Values], float]) -> np.ndarray:
    """A number for each tile. One that cannot be read gets 1, so that it stays, and is reported."""
    scale = tiles.scales.get(field, 1)

    def of_tile(stored: bytes | np.ndarray | None, image: int, numbers: np.ndarray) -> float:
        window, (height, width) = Window(*(numbers * scale).tolist()), (tiles.sizes[image] * scale).tolist()
        with faults.skipping_bad_record():
            if isinstance(stored, bytes):
                return measure(tiles.cutter.values(stored, (height, width), window, is_mask=field == "mask"))
            if stored is not None:
                return measure(Values(window.of(np.atleast_3d(stored))))
        return 1.0

    def of_all() -> np.ndarray:
        numbers: list[float] = []
        progress = tqdm.tqdm(desc="Looking at tiles", total=len(tiles), leave=False, delay=2, disable=None)
        with ThreadPoolExecutor(_READERS) as pool, progress:
            for image, stored in enumerate(Samples(tiles.images).each_of(field)):
                windows = tiles.windows(image)
                numbers.append(of_tile(stored, image, windows[0]))  # alone, as it may decode the whole image
                numbers += pool.map(functools.partial(of_tile, stored, image), windows[1:])
                progress.update(len(windows))
        return np.array(numbers, np.float32)

    if any(_is_drawn(mask) for _, mask in Samples(tiles.images).of(field)):  # it has no file to tell of a change
        return of_all()
    key = f"tiles:{name}:{tiles.grid.size}:{tiles.grid.stride}:{scale}:{tiles.decoding}"
    return image_sizes.kept(key, tiles.images, ["image", field], of_all, np.float32)


def _is_drawn(stored: object) -> bool:
    return isinstance(stored, bytes) and stored.startswith(drawn_masks.START)
