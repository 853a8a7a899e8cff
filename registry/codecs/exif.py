"""An image's orientation: reading it from EXIF or XMP as Pillow does, and applying it, in graph."""

import numpy as np
import tensorflow as tf

from ginfeed.registry.codecs.byte_strings import first_bytes, length_of, part
from ginfeed.registry.core.tensor_types import IntLike

START = b"Exif\0\0"  # comes before the block in a JPEG
IF_TURNED = "If one is the other turned, change decode.image.exif."

_ENTRY_BYTES = 12
# An entry is a tag (0x112 here), a type (short or long), a count and a value. \C is any byte.
_BIG_ENDIAN = r"MM\0\*(?:\C{12})*?\x01\x12\0(?:\x03\0\0\0\x01\0|\x04\0\0\0\x01\0\0\0)(\C)"
_LITTLE_ENDIAN = r"II\*\0(?:\C{12})*?\x12\x01[\x03\x04]\0\x01\0\0\0(\C)\0"
_XMP = r'^(?:\C*?tiff:Orientation(?:="|>)([0-9]))?\C*'

_FIRST_TRANSPOSED = 5
_FLIPS_ROWS, _FLIPS_COLUMNS = (3, 4, 7, 8), (2, 3, 6, 7)  # after any transposition


def orientation(block: tf.Tensor, xmp: tf.Tensor | bytes = b"") -> tf.Tensor:
    """The orientation, 1 to 8, in an EXIF block or, if that has none, in XMP. 1 (upright) if absent or damaged."""
    block = part(block, tf.where(part(block, 0, len(START)) == START, len(START), 0))  # some writers repeat it
    signature = part(block, 0, 4)
    is_big_endian = signature == b"MM\0*"

    def number(start: IntLike, count: int) -> tf.Tensor:
        weights = [256**power for power in range(count)]
        return tf.reduce_sum(first_bytes(bytes_at(start), count) * tf.where(is_big_endian, weights[::-1], weights))

    def bytes_at(start: IntLike, length: IntLike = 4) -> tf.Tensor:
        return part(block, tf.maximum(tf.minimum(start, block_length), 0), length)

    block_length = length_of(block)
    directory = number(4, 4)
    entries = bytes_at(directory + 2, number(directory, 2) * _ENTRY_BYTES)
    pattern = rf"^(?:{_BIG_ENDIAN}|{_LITTLE_ENDIAN})?\C*"
    value = tf.strings.regex_replace(signature + entries, pattern, r"\1\2", replace_global=False)

    def in_xmp() -> tf.Tensor:
        return first_bytes(tf.strings.regex_replace(xmp, _XMP, r"\1", replace_global=False), 1) - ord("0")

    found = tf.reshape(tf.cond(value == b"", in_xmp, lambda: first_bytes(value, 1)), [])
    return tf.where((found >= 1) & (found <= 8), found, 1)


def upright(pixels: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    """Applies an orientation to [H, W, C] pixels, as Pillow's `ImageOps.exif_transpose` does."""
    flips = [[each in _FLIPS_ROWS, each in _FLIPS_COLUMNS, False] for each in range(9)]
    pixels = tf.transpose(pixels, tf.where(orientation >= _FIRST_TRANSPOSED, [1, 0, 2], [0, 1, 2]))
    return tf.raw_ops.Reverse(tensor=pixels, dims=tf.gather(flips, orientation))


def upright_array(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """`upright`, in NumPy. An unknown orientation changes nothing."""
    pixels = pixels.swapaxes(0, 1) if _FIRST_TRANSPOSED <= orientation <= 8 else pixels
    return pixels[:: -1 if orientation in _FLIPS_ROWS else 1, :: -1 if orientation in _FLIPS_COLUMNS else 1]


def turns(orientation: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """What `upright` does: whether it transposes, and bool [2] for whether it then reverses rows and columns."""
    flips = [[each in _FLIPS_ROWS, each in _FLIPS_COLUMNS] for each in range(9)]
    return orientation >= _FIRST_TRANSPOSED, tf.gather(flips, orientation)
