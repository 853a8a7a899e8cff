"""Reads Middlebury's .flo files of optical flow: a mark, the width and height, and then dx and dy of each pixel."""

import struct

import numpy as np

from ginfeed.registry.codecs import npy_files
from ginfeed.registry.core.errors import DataError

START = b"PIEH"

_HEADER = struct.Struct("<4sii")
_UNKNOWN = 1e9  # the format marks a vector as unknown by a larger part than this


def read(data: bytes) -> np.ndarray:
    """float32 [H, W, 2], with NaN for the unknown vectors."""
    _, width, height = _HEADER.unpack(data[: _HEADER.size].ljust(_HEADER.size, b"\0"))
    if min(height, width) < 1 or len(data) != _HEADER.size + 8 * height * width:
        raise DataError("the .flo file does not have the size that its header states, so it is damaged or truncated.")
    npy_files.check_size(height, width, 2)
    flow = np.frombuffer(data, "<f4", offset=_HEADER.size).reshape(height, width, 2)
    is_known = (np.abs(flow) <= _UNKNOWN).all(-1, keepdims=True)
    return np.where(is_known, flow, np.float32("nan"))
