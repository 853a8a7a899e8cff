"""Reads, shrinks and encodes images and dense fields for `ginfeed pack`, with all their bands and bits."""

import io
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from PIL import Image

from ginfeed.registry.codecs import band_files, image_files, npy_files, pillow_files, raw_pixels, tiff_files
from ginfeed.registry.core.errors import DataError
from ginfeed.tools.support import reading

Size = tuple[int, int]  # width and height, as in Pillow


class Pixels(NamedTuple):
    """An image in the dtype that it is stored in."""

    values: np.ndarray  # [H, W, C]
    has_alpha: bool = False  # whether its file marks the last band so
    conventions: tiff_files.Conventions = tiff_files.Conventions()

    @property
    def size(self) -> Size:
        return self.values.shape[1], self.values.shape[0]


class Reader:
    """A function from a file or an array to its `Pixels`. The usual files are decoded without the GIL."""

    def __init__(self, options: band_files.Options) -> None:
        self._options = options
        self._in_graph = reading.traced(lambda x: band_files.decode(x, options._replace(as_uint8=True))[:2], tf.string)

    def __call__(self, value: bytes | np.ndarray) -> Pixels:
        if not isinstance(value, bytes):
            return Pixels(np.atleast_3d(value if value.dtype.kind in "biuf" else value.astype(np.float32)))
        is_8_bit_png = value.startswith(image_files.PNG_START) and not pillow_files.is_16_bit(value)
        if is_8_bit_png or value.startswith((image_files.JPEG_START, raw_pixels.START)):
            values, has_alpha = self._in_graph(value)
            return Pixels(values, bool(has_alpha))
        return Pixels(*band_files.read(value, self._options), tiff_files.conventions(value))


def resized(values: np.ndarray, size: Size, resampling: Image.Resampling) -> np.ndarray:
    """[H, W, C] at another size, in its own dtype. Each band is resized alone, since a fourth need not be alpha."""
    if values.shape[1::-1] == size:
        return values
    if resampling == Image.Resampling.NEAREST or values.dtype == bool:
        rows, columns = (
            ((np.arange(new) + 0.5) * old / new).astype(int) for old, new in zip(values.shape, size[::-1], strict=False)
        )
        return values[rows[:, None], columns]
    if values.dtype == np.uint8 and values.shape[2] == 3:
        return np.asarray(Image.fromarray(values).resize(size, resampling))
    bands = np.moveaxis(values if values.dtype == np.uint8 else values.astype(np.float32), 2, 0)
    small = [np.asarray(Image.fromarray(band).resize(size, resampling)) for band in bands]
    return _in_dtype(np.stack(small, 2), values.dtype)


def resized_with_alpha(values: np.ndarray, size: Size) -> np.ndarray:
    """Weights the colours by the last band, so that those of transparent pixels do not show at the edges."""
    colors, alpha = values[..., :-1].astype(np.float32), values[..., -1:].astype(np.float32)
    sums, weights = (resized(each, size, Image.Resampling.BICUBIC) for each in (colors * alpha, alpha))
    colors = np.divide(sums, weights, out=np.zeros_like(sums), where=weights > 0)
    return _in_dtype(np.concatenate([colors, weights], 2), values.dtype)


def _in_dtype(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.kind in "iu":
        values = np.clip(np.rint(values, dtype=np.float64), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values.astype(dtype)


def lossless(pixels: Pixels) -> bytes:
    """A PNG, which is decoded in graph, if that holds these bands and means the same by them. Otherwise a .npy.

    Values that only a TIFF's tags explain stay in a TIFF.
    """
    values, conventions = pixels.values, pixels.conventions
    if conventions.missing is not None or (conventions.is_inverted and values.dtype != np.uint8):
        return tiff_files.encode(values, pixels.has_alpha, conventions)
    if values.dtype.str[1:] in ("u1", "u2") and values.shape[2] - pixels.has_alpha in (1, 3):
        with tf.device("CPU"):
            return tf.io.encode_png(values.astype(values.dtype.name)).numpy()
    if pixels.has_alpha:
        raise DataError(
            f"it has {values.shape[2]} bands of {values.dtype.name}, and no format that pack writes can mark the last "
            "as alpha. Pack it without --max_side, or save it with no such mark."
        )
    return npy_files.encode(values)


def by_pillow(image: Image.Image, file_format: str = "PNG", **options: int) -> bytes:
    image.save(file := io.BytesIO(), file_format, **options)
    return file.getvalue()


def jpeg(values: np.ndarray, quality: int) -> bytes:
    """Encodes uint8 grey or RGB."""
    return by_pillow(Image.fromarray(values[..., 0] if values.shape[2] == 1 else values), "JPEG", quality=quality)
