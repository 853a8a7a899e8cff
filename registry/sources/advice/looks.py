"""Decodes single files, to try advice on them."""

import numpy as np

from ginfeed.registry.codecs import band_files
from ginfeed.registry.core.errors import DataError, MachineError
from ginfeed.registry.sources import storage

_FLAT = 0.75  # the share of a mask's pixels that equal the one before, at least
_FEW_VALUES = 32


def pixels_of(path: str) -> np.ndarray | None:
    """A file's values as [H, W, C], or None if it cannot be decoded."""
    try:
        return band_files.read(storage.read_bytes(path, storage.MAX_RECORD_BYTES))[0]
    except MachineError:
        raise
    except DataError:
        return None


def is_flat(pixels: np.ndarray) -> bool:
    """Whether an image has regions of one value, or only a few values, as a mask has and a photo has not."""
    if (pixels[:, 1:] == pixels[:, :-1]).all(-1).sum() >= _FLAT * pixels[:, 1:, 0].size:
        return True
    return len(np.unique(pixels)) <= min(_FEW_VALUES, pixels[..., 0].size // 8)


def is_mask_of(mask: np.ndarray, image: np.ndarray) -> bool:
    """Whether one image looks like the mask of another, and not like a second example."""
    return is_flat(mask) and (not is_flat(image) or _is_grey(mask) > _is_grey(image))


def _is_grey(pixels: np.ndarray) -> bool:
    return bool((pixels[..., :3] == pixels[..., :1]).all()) if pixels.shape[2] > 2 else True
