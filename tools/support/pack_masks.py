"""Shrinks and encodes segmentation masks and instance masks for `ginfeed pack`."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from PIL import Image

from ginfeed.registry.codecs import (
    band_files,
    drawn_masks,
    exif,
    instance_masks,
    mask_strings,
    pillow_files,
    pillow_masks,
)
from ginfeed.registry.core.errors import ConfigError, DataError
from ginfeed.registry.core.fields import INSTANCE_MASKS
from ginfeed.tools.support import pack_bands
from ginfeed.tools.support.pack_bands import Size

_TRANSPOSES = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class MaskOptions(NamedTuple):
    """How the config decodes masks."""

    apply_exif: bool
    has_threshold: bool


def encode_mask(name: str, mask: bytes | np.ndarray, size: Size, shrunk: Size, options: MaskOptions) -> bytes:
    """Shrinks and encodes a mask. A PNG keeps its mode, so that the config's decoder finds the same values in it."""
    if isinstance(mask, bytes) and size == shrunk:
        return mask
    if isinstance(mask, bytes) and mask.startswith(drawn_masks.START):
        return drawn_masks.resized(mask, size, shrunk)
    if options.has_threshold:
        return _encode_picture(name, mask, size, shrunk, options.apply_exif)
    if isinstance(mask, np.ndarray):
        if mask.dtype.kind not in "iub" or mask.size != mask.shape[0] * mask.shape[1]:
            raise DataError(f"its {name} is {mask.dtype} {mask.shape}, and not one integer a pixel.")
        values = mask.reshape(mask.shape[:2])
        image = Image.fromarray(values.astype(np.uint8 if 0 <= values.min() <= values.max() < 256 else np.int32))
    elif mask.startswith(b"\x89PNG"):
        image = _decode_png(name, mask, options.apply_exif)
    elif mask.startswith(pillow_masks.STARTS):
        image = pillow_masks.read(mask, size)
    elif len(mask) == 4 * size[0] * size[1]:
        image = Image.fromarray(np.frombuffer(mask, "<i4").reshape(size[::-1]))
    else:
        raise DataError(pillow_masks.FORMAT_ERROR)
    _check_size(name, image.size, size)
    image = image.resize(shrunk, Image.Resampling.NEAREST)
    return np.asarray(image, "<i4").tobytes() if image.mode == "I" else pack_bands.by_pillow(image)


def _encode_picture(name: str, mask: bytes | np.ndarray, size: Size, shrunk: Size, apply_exif: bool) -> bytes:
    """A mask that the config thresholds keeps its levels."""
    if isinstance(mask, bytes):
        pixels = pack_bands.Pixels(*band_files.read(mask, band_files.Options(apply_exif=apply_exif)))
    else:
        pixels = pack_bands.Pixels(np.atleast_3d(mask))
    _check_size(name, pixels.size, size)
    small = pack_bands.resized(pixels.values, shrunk, Image.Resampling.NEAREST)
    return pack_bands.lossless(pixels._replace(values=small))


def _check_size(name: str, found: Size, size: Size) -> None:
    if found != size:
        raise DataError(f"its {name} is {found} pixels across and down, and its image is {size}. {exif.IF_TURNED}")


def _decode_png(name: str, data: bytes, apply_exif: bool) -> Image.Image:
    try:
        image = pillow_masks.read_any_size(data)
    except DataError as error:
        raise DataError(f"its {name} cannot be read: {error}") from None
    image.info.clear()  # or its orientation would be saved, and applied again
    orientation = int(pillow_files.orientation(data)) if apply_exif and b"eXIf" in data else 1
    return image.transpose(_TRANSPOSES[orientation]) if orientation > 1 else image


def encode_instances(masks: np.ndarray, size: Size, shrunk: Size, orientation: int) -> np.ndarray:
    """A string for each instance mask. Encoded ones are copied, unless they must shrink or turn by `orientation`."""
    if masks.dtype == object:
        if not len(masks) or (size == shrunk and orientation == 1):
            return masks
        with tf.device("CPU"):
            stored_size = size if exif.turns(tf.constant(orientation))[0] else size[::-1]
            bits = exif.upright_array(instance_masks.decode(masks, stored_size, len(masks)).numpy(), orientation)
        bits = pack_bands.resized(bits, shrunk, Image.Resampling.NEAREST)
        planes = (bits[..., number // 32] >> number % 32 & 1 for number in range(len(masks)))
        return np.array(list(map(mask_strings.encode_pixels, planes)), object)
    if len(masks) and masks.shape[1:] != size[::-1]:
        raise ConfigError(
            f"its {INSTANCE_MASKS} is {list(masks.shape)}, and records hold only masks of the image's height and "
            f"width, {size[::-1]}. Give them that size, or leave the field out."
        )
    if ((masks != 0) & (masks != masks.max(initial=0))).any():
        raise DataError(f"its {INSTANCE_MASKS} has several values but 0. Give 0 and 1, as in `masks > 0.5`.")
    small = (pack_bands.resized(mask[..., None], shrunk, Image.Resampling.NEAREST)[..., 0] for mask in masks)
    return np.array(list(map(mask_strings.encode_pixels, small)), object)
