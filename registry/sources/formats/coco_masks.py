"""Converts the `segmentation` of a COCO annotation, which is polygons or RLE, to an encoded mask."""

import numpy as np

from ginfeed.registry.codecs import mask_strings

_MOST_CHARACTERS = 7  # of one number in compressed RLE, which pycocotools holds in 32 bits
_NOT_COMPRESSED_RLE = "its 'counts' must be a list, or the text that pycocotools' mask.encode gives, decoded as ASCII"


def encode(segmentation: object) -> bytes:
    """The encoded mask, or b"" if there is none: no RLE, and no polygon of three points.

    Raises:
        ValueError: If it is malformed. The message says what it must be.
    """
    if not segmentation:
        return b""
    if isinstance(segmentation, dict):
        return _encode_rle(segmentation.get("counts"), segmentation.get("size"))
    if not isinstance(segmentation, list):
        raise ValueError("it must be a list of polygons, or RLE with 'counts' and 'size'")
    parts = segmentation if isinstance(segmentation[0], list) else [segmentation]  # some tools write one bare polygon
    encoded = mask_strings.encode_polygons(parts)
    return encoded if max(map(len, parts)) >= 6 else b""


def _encode_rle(counts: object, size: object) -> bytes:
    sides = _whole_numbers(size)
    if sides is None or len(sides) != 2 or not all(0 < side < 2**31 for side in sides):
        raise ValueError("its 'size' must be [height, width]")
    runs = _decompressed(counts) if isinstance(counts, str) else _whole_numbers(counts)
    if runs is None:
        raise ValueError(_NOT_COMPRESSED_RLE)
    return mask_strings.encode_rle(runs, *sides)


def _whole_numbers(values: object) -> list[int] | None:
    """The list as integers, if that is what it holds. Some tools write 3.0."""
    if isinstance(values, list) and all(type(x) is int or (type(x) is float and x.is_integer()) for x in values):
        return list(map(int, values))
    return None


def _decompressed(text: str) -> list[int]:
    """The runs of compressed RLE.

    A character, less 48, has five bits of a signed number, the lowest first, and a sixth that is set if more follow.
    From the fourth on, a number is a run's difference from the run two before it.
    """
    codes = np.frombuffer(text.encode() if text.isascii() else b"", np.uint8).astype(np.int64) - 48
    if not codes.size or codes.min() < 0 or codes.max() >= 64 or codes[-1] >= 32:
        raise ValueError(_NOT_COMPRESSED_RLE)
    lasts = np.flatnonzero(codes < 32)
    lengths = np.diff(lasts, prepend=-1)
    if lengths.max() > _MOST_CHARACTERS:
        raise ValueError(_NOT_COMPRESSED_RLE)
    firsts, digits = lasts + 1 - lengths, codes % 32
    digits[lasts] -= 32 * (digits[lasts] >= 16)
    runs = np.add.reduceat(digits << 5 * (np.arange(codes.size) - np.repeat(firsts, lengths)), firsts)
    for first in (1, 2):
        runs[first::2] = np.cumsum(runs[first::2])
    return runs.tolist()
