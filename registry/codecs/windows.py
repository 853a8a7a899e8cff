"""Reads a window of a TIFF or a .npy file, and nothing else of it. Such a file may be far larger than memory."""

import io
import math
import mmap
from collections.abc import Sequence
from typing import Any, BinaryIO, NamedTuple, Protocol

import numpy as np

from ginfeed.registry.codecs import npy_files, tiff_files
from ginfeed.registry.core.errors import DataError

_TRUNCATED = "the file is truncated."


class Window(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    def of(self, values: np.ndarray) -> np.ndarray:
        return values[self.top : self.top + self.height, self.left : self.left + self.width]


class Values(NamedTuple):
    """Pixels in the dtype that they are stored in, and what their file says of them."""

    bands: np.ndarray  # [H, W, C]
    has_alpha: bool = False
    conventions: tiff_files.Conventions = tiff_files.Conventions()
    palette: np.ndarray | None = None  # uint8 [N, 3], if the values are places in that
    is_lossy: bool = False


class Raster(Protocol):
    """Where a file's pixels lie in it. It holds no open file."""

    @property
    def size(self) -> tuple[int, int]: ...

    def read(self, file: BinaryIO, window: Window) -> Values: ...


def raster_of(file: BinaryIO, axes: npy_files.Axes) -> Raster | None:
    """None if the file has no windows, as a PNG has none."""
    start = file.read(len(npy_files.START))
    if start == npy_files.START:
        return _Npy(npy_files.image_header_of(file), axes)
    if not start.startswith(tiff_files.STARTS):
        return None
    file.seek(0)
    with tiff_files.opened(file) as tiff:
        pages = tiff_files.pages_with_windows(tiff, axes)
        return _Tiff(pages, tiff.byteorder, tiff.filehandle.size) if pages else None


class _Array(NamedTuple):
    """Uncompressed [H, W, C] values in a file."""

    start: int
    dtype: np.dtype
    shape: Sequence[int]
    strides: Sequence[int]

    @classmethod
    def of(cls, start: int, dtype: np.dtype, stored_shape: Sequence[int], order: Sequence[int]) -> "_Array":
        """`order` has the stored axes that are the height, the width and the bands."""
        strides = [dtype.itemsize * math.prod(stored_shape[axis + 1 :]) for axis in order]
        return cls(start, dtype, [stored_shape[axis] for axis in order], strides)

    def read(self, file: BinaryIO, window: Window) -> np.ndarray:
        result = np.empty([window.height, window.width, self.shape[2]], self.dtype.newbyteorder("="))
        corner = self.start + window.top * self.strides[0] + window.left * self.strides[1]
        if self.shape[2] > 1 and self.strides[2] == max(self.strides):  # so that no span holds all of a band
            for band in range(self.shape[2]):
                self._copy(file, corner + band * self.strides[2], result[..., band : band + 1])
        else:
            self._copy(file, corner, result)
        return result

    def _copy(self, file: BinaryIO, start: int, target: np.ndarray) -> None:
        length = sum((side - 1) * stride for side, stride in zip(target.shape, self.strides, strict=True))
        length += self.dtype.itemsize
        if not isinstance(file, io.BufferedReader):
            file.seek(start)
            target[:] = np.ndarray(target.shape, self.dtype, file.read(length), 0, self.strides)
            return
        # Only the window's pages are touched. The map ends at once, so none of them counts as the process's memory.
        before = start % mmap.ALLOCATIONGRANULARITY
        with mmap.mmap(file.fileno(), before + length, access=mmap.ACCESS_READ, offset=start - before) as mapped:
            target[:] = np.ndarray(target.shape, self.dtype, mapped, before, self.strides)


class _Npy:
    def __init__(self, header: npy_files.Header, axes: npy_files.Axes) -> None:
        shape = [*header.shape, 1][:3]
        order = [1, 2, 0] if header.has_bands_first(axes) else [0, 1, 2]
        if header.is_fortran:
            shape, order = shape[::-1], [2 - axis for axis in order]
        self._array = _Array.of(header.start, header.dtype, shape, order)
        self.size = self._array.shape[0], self._array.shape[1]

    def read(self, file: BinaryIO, window: Window) -> Values:
        npy_files.check_size(window.height, window.width, self._array.shape[2])
        return Values(self._array.read(file, window))


class _Tiff:
    def __init__(self, pages: Sequence[Any], byte_order: str, file_size: int) -> None:
        self._first = first = pages[0]
        self._conventions, self._palette = tiff_files.conventions_of(first), tiff_files.palette_of(first)
        self._pages = [_Page(page, byte_order, file_size, self._conventions.missing) for page in pages]
        self.size = first.imagelength, first.imagewidth

    def read(self, file: BinaryIO, window: Window) -> Values:
        npy_files.check_size(window.height, window.width, len(self._pages) * self._first.samplesperpixel)
        with tiff_files.failing_as_data():
            parts = [page.read(file, window) for page in self._pages]
        bands, has_alpha = tiff_files.as_read(parts[0] if len(parts) == 1 else np.dstack(parts), self._first)
        return Values(bands, has_alpha, self._conventions, self._palette, "JPEG" in self._first.compression.name)


class _Page:
    """One page of a TIFF, as a grid of segments: tiles or strips, for all bands or for each."""

    def __init__(self, page: Any, byte_order: str, file_size: int, missing: float | None) -> None:
        self._planes, _, height, width, self._samples = page.shaped
        self._dtype, self._array = page.dtype, None
        self._offsets, self._lengths = np.array(page.dataoffsets, np.int64), np.array(page.databytecounts, np.int64)
        if (self._offsets + self._lengths).max() > file_size:
            raise DataError(_TRUNCATED)
        if page.is_final and page.bitspersample == 8 * page.dtype.itemsize:
            shape, order = ([self._planes, height, width], [1, 2, 0])
            if self._planes == 1:
                shape, order = [height, width, self._samples], [0, 1, 2]
            self._array = _Array.of(page.dataoffsets[0], page.dtype.newbyteorder(byte_order), shape, order)
            return
        self._segment = (page.tilelength, page.tilewidth) if page.is_tiled else (min(page.rowsperstrip, height), width)
        if math.prod(self._segment) * self._samples > npy_files.MAX_VALUES:
            raise DataError(
                "the TIFF is compressed in pieces that are too large to read. Save it in tiles, as "
                "`gdal_translate -co TILED=YES IN OUT.tif` does."
            )
        self._grid = -(-height // self._segment[0]), -(-width // self._segment[1])
        self._decode, self._tables = page.decode, {"jpegtables": page.jpegtables, "jpegheader": page.jpegheader}
        self._blank = missing if missing is not None and (page.dtype.kind == "f" or missing % 1 == 0) else 0

    def read(self, file: BinaryIO, window: Window) -> np.ndarray:
        if self._array:
            return self._array.read(file, window)
        (height, width), (rows, columns) = self._segment, self._grid
        result = np.empty([window.height, window.width, self._planes, self._samples], self._dtype)
        bottom, right = window.top + window.height, window.left + window.width
        for plane in range(self._planes):
            for row in range(window.top // height, (bottom - 1) // height + 1):
                for column in range(window.left // width, (right - 1) // width + 1):
                    top, left = max(row * height, window.top), max(column * width, window.left)
                    sides = min((row + 1) * height, bottom) - top, min((column + 1) * width, right) - left
                    target = Window(top - window.top, left - window.left, *sides).of(result)[:, :, plane]
                    segment = self._decoded(file, (plane * rows + row) * columns + column)
                    inner = Window(top - row * height, left - column * width, *sides)
                    target[:] = self._blank if segment is None else inner.of(segment)
        return result.reshape(window.height, window.width, -1)

    def _decoded(self, file: BinaryIO, number: int) -> np.ndarray | None:
        """None if the file leaves the segment out, as GDAL does with one that has no data."""
        if not self._lengths[number]:
            return None
        file.seek(int(self._offsets[number]))
        return self._decode(file.read(int(self._lengths[number])), number, **self._tables)[0][0]
