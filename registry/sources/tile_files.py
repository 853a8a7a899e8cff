"""Cuts a window out of an image or a mask, and gives it as a small file that the decoders read as they would the whole.

A TIFF or a .npy file is read only there. Any other is decoded whole, and the last few are kept for their next tiles.
"""

import collections
import io
import threading
from collections.abc import Hashable
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image

from ginfeed.registry.codecs import (
    drawn_masks,
    exif,
    image_files,
    npy_files,
    pillow_files,
    pillow_masks,
    python_files,
    raw_pixels,
    tiff_files,
    windows,
)
from ginfeed.registry.codecs.windows import Raster, Values, Window
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources import references

_MOST_RASTERS, _MOST_DECODED = 256, 4
_JPEG_HEADER_BYTES = 2**17


class Decoding(NamedTuple):
    """What the config's decoders say that bears on a file's size, or on which files are masks."""

    apply_exif: bool = True
    axes: npy_files.Axes = None
    has_threshold: bool = False


def size_of(file: bytes, decoding: Decoding) -> tuple[int, int]:
    """The height and width that an image is decoded to, from its header. `file` may be a reference."""
    with references.opened(file) as opened:
        start = opened.read(_JPEG_HEADER_BYTES)
        opened.seek(0)
        raster = windows.raster_of(opened, decoding.axes) if _may_have_windows(start) else None
    if raster:
        return raster.size
    if start.startswith(image_files.JPEG_START):
        try:
            return pillow_files.size_of(start, decoding.apply_exif)
        except DataError:
            pass  # its header may be longer
    return python_files.size_of(references.content(file), decoding.apply_exif, decoding.axes)


def has_windows(file: bytes) -> bool:
    """Whether a tile of it costs less than the whole."""
    start = references.start_of(file, 8)
    return start.startswith((*tiff_files.STARTS, npy_files.START, image_files.JPEG_START, drawn_masks.START))


def is_rgb_jpeg(file: bytes) -> bool:
    if references.start_of(file, len(image_files.JPEG_START)) != image_files.JPEG_START:
        return False
    with pillow_files.opened(references.content(file)) as image:
        return bool(image.mode == "RGB")


def _may_have_windows(start: bytes) -> bool:
    """Without tifffile, Pillow still reads the usual TIFFs whole."""
    return start.startswith(npy_files.START) or (start.startswith(tiff_files.STARTS) and tiff_files.has_tifffile())


class Cutter:
    """Reads windows on any thread, and remembers where the pixels of recent files lie."""

    def __init__(self, decoding: Decoding) -> None:
        self._decoding, self._lock = decoding, threading.Lock()
        self._rasters = collections.OrderedDict[Hashable, Raster | None]()
        self._decoded = collections.OrderedDict[Hashable, Values]()

    def values(self, file: bytes, size: tuple[int, int], window: Window, *, is_mask: bool) -> Values:
        """A window of a file, which must have this height and width."""
        if file.startswith(drawn_masks.START):
            return Values(drawn_masks.draw(drawn_masks.cropped(file, size, window), window[:1:-1])[..., None])
        identity = references.identity(file)
        with references.opened(file) as opened:
            raster = self._raster(identity, opened)
            if raster:
                _require_size(raster.size, size)
                return raster.read(opened, window)
        whole = self._whole((identity, is_mask), file, size, is_mask)
        _require_size(whole.bands.shape[:2], size)
        return whole._replace(bands=window.of(whole.bands))

    def image(self, file: bytes, size: tuple[int, int], window: Window) -> bytes:
        """A file for `decode.image`."""
        bands, has_alpha, conventions, palette, _ = self.values(file, size, window, is_mask=False)
        if palette is not None:
            bands = palette[bands[..., 0]]
        if bands.dtype == bool:
            bands = (bands != conventions.is_inverted).astype(np.uint8) * 255
        if bands.dtype == np.uint8 and bands.shape[2] == 3 and conventions.missing is None:
            return raw_pixels.encode(bands)
        is_inverted = conventions.is_inverted and bands.dtype != np.uint8
        notes = {"has_alpha": has_alpha, "is_inverted": is_inverted, "missing": conventions.missing}
        return npy_files.encode(bands, {name: x for name, x in notes.items() if x is not False and x is not None})

    def mask(self, file: bytes, size: tuple[int, int], window: Window) -> bytes:
        """A file for `decode.mask`."""
        if file.startswith(drawn_masks.START):
            return drawn_masks.cropped(file, size, window)
        values = self.values(file, size, window, is_mask=True)
        bands = values.bands
        if values.is_lossy and not self._decoding.has_threshold:
            raise DataError("it is a JPEG, which changes ids. For black and white, bind decode.mask.threshold = 128.")
        if values.palette is not None or (bands.shape[2] > 1 and bands.dtype == np.uint8 and bands.shape[2] <= 4):
            picture = Image.fromarray(bands[..., 0].astype(np.uint8) if bands.shape[2] == 1 else bands)
            if values.palette is not None:
                picture.putpalette(values.palette[:256].tobytes())
            picture.save(encoded := io.BytesIO(), "PNG", compress_level=0)
            return encoded.getvalue()
        ids = np.nan_to_num(bands, nan=0.5).astype("<i4")
        if bands.shape[2] > 1 or (not np.can_cast(bands.dtype, np.int32) and (ids != bands).any()):
            raise DataError("it must have one band of whole numbers, or be RGB. Save it so.")
        return ids.tobytes()

    def _raster(self, identity: Hashable, opened: BinaryIO) -> Raster | None:
        with self._lock:
            if identity in self._rasters:
                return self._rasters[identity]
        may_have_windows = _may_have_windows(opened.read(8))
        opened.seek(0)
        raster = windows.raster_of(opened, self._decoding.axes) if may_have_windows else None
        with self._lock:
            _keep(self._rasters, identity, raster, _MOST_RASTERS)
        return raster

    def _whole(self, key: Hashable, file: bytes, size: tuple[int, int], is_mask: bool) -> Values:
        with self._lock:
            if key in self._decoded:
                return self._decoded[key]
        data = references.content(file)
        values = self._whole_mask(data, size) if is_mask else self._whole_image(data)
        with self._lock:
            _keep(self._decoded, key, values, _MOST_DECODED)
        return values

    def _whole_image(self, data: bytes) -> Values:
        if data.startswith(raw_pixels.START):
            return Values(raw_pixels.read(data))
        options = python_files.Options(apply_exif=self._decoding.apply_exif, axes=self._decoding.axes)
        return Values(*python_files.read_any(data, options), tiff_files.conventions(data))

    def _whole_mask(self, data: bytes, size: tuple[int, int]) -> Values:
        if len(data) == 4 * size[0] * size[1] and not data.startswith(image_files.PNG_START):
            return Values(np.frombuffer(data, "<i4").reshape(*size, 1))
        if self._decoding.has_threshold:
            return self._whole_image(data)
        picture = pillow_masks.read_any_size(data)
        orientation = int(pillow_files.orientation(data)) if self._decoding.apply_exif and b"eXIf" in data else 1
        palette = np.array(picture.getpalette(), np.uint8).reshape(-1, 3) if picture.mode == "P" else None
        bands = exif.upright_array(np.atleast_3d(np.asarray(picture)), orientation)
        return Values(bands, palette=palette, is_lossy=data.startswith(image_files.JPEG_START))


def _keep(kept: collections.OrderedDict, key: Hashable, value: object, most: int) -> None:
    kept[key] = value
    if len(kept) > most:
        kept.popitem(last=False)


def _require_size(found: tuple[int, ...], size: tuple[int, int]) -> None:
    if tuple(found) != size:
        raise DataError(
            f"it is {found[0]} by {found[1]} pixels, and must be {size[0]} by {size[1]} to go with its image. Give "
            "them one size, or bind FIELD_SCALES."
        )
