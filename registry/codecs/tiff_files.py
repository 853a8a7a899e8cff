"""Reads, with tifffile, the TIFFs of which Pillow would lose bands or bits, and what their tags say of values."""

import contextlib
import importlib.util
import io
import math
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from ginfeed.registry.codecs import exif, npy_files, pillow_files
from ginfeed.registry.core.errors import DataError

STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")  # the last two are BigTIFF

_INSTALL = "Run `pip install 'ginfeed[tiff]'`."
_SEVERAL_PAGES = "the TIFF has several pages, and only grey ones of one size can be bands. Save one page a file."
_Tag = ExifTags.Base
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _YCBCR = 0, 1, 2, 3, 6  # PhotometricInterpretation
_PREMULTIPLIED, _ALPHA = 1, 2  # ExtraSamples
_UNSIGNED = 1  # SampleFormat
_NO_PAGE = 0b101  # in NewSubfileType: an overview or a transparency mask
_PLANAR, _UNCOMPRESSED = 2, 1  # PlanarConfiguration and Compression
GDAL_NODATA = 42113
_OVERVIEW = 1.5  # a page whose sides are this many times shorter than the first's is one, even if it is not marked


class Conventions(NamedTuple):
    """What a TIFF's tags say about its values."""

    is_inverted: bool = False  # whether zero is white
    missing: float | None = None  # the value of a pixel that has no data


def conventions(data: bytes) -> Conventions:
    """Those of any file. A tile keeps its TIFF's in a .npy, and other formats have the defaults."""
    if data.startswith(npy_files.START):
        notes = npy_files.notes_in(data)
        return Conventions(bool(notes.get("is_inverted")), _as_number(notes.get("missing")))
    if not data.startswith(STARTS):
        return Conventions()
    wanted = _Tag.PhotometricInterpretation, GDAL_NODATA
    try:
        with pillow_files.opened(data) as image:
            photometric, missing = (getattr(image, "tag_v2", {}).get(tag) for tag in wanted)
    except DataError:
        with opened(data) as file:
            photometric, missing = (file.pages.first.tags.valueof(tag) for tag in wanted)
    return Conventions(photometric == _WHITE_IS_ZERO, _as_number(missing))


def _as_number(text: object) -> float | None:
    try:
        return float(str(text).strip("\0").replace(",", "."))
    except ValueError:
        return None


def suits_pillow(data: bytes, max_bits: int) -> bool:
    """Whether Pillow gives all bands of a TIFF, and they are unsigned with at most `max_bits` bits.

    It raises if Pillow would leave pages out.
    """
    try:
        with pillow_files.opened(data) as image:
            tags, bands = dict(getattr(image, "tag_v2", {})), image.getbands()
            may_be_stack, first = len(bands) == 1 and image.mode not in ("1", "P"), (image.size, image.mode)
            second = _second_page(image)
    except DataError:
        return pillow_files.is_camera_raw(data)  # which `opened` then refuses by name
    if may_be_stack and second == first:
        return False
    if second and any(_OVERVIEW * side > whole for side, whole in zip(second[0], first[0], strict=True)):
        raise DataError(_SEVERAL_PAGES)
    has_alpha = bool({_PREMULTIPLIED, _ALPHA} & {*tags.get(_Tag.ExtraSamples, ())})
    bits, samples = max(tags.get(_Tag.BitsPerSample, [1])), tags.get(_Tag.SamplesPerPixel, len(bands))
    # Of planes, Pillow misreads those of grey with alpha, and those of 16 bits unless libtiff decompresses them.
    is_raw = tags.get(_Tag.Compression, _UNCOMPRESSED) == _UNCOMPRESSED
    is_misread = tags.get(_Tag.PlanarConfiguration) == _PLANAR and (samples == 2 or (bits > 8 and is_raw))
    return (
        not is_misread
        and samples == len({*bands} - {"A", "X"}) + has_alpha
        and bits <= max_bits
        and {*tags.get(_Tag.SampleFormat, ())} <= {_UNSIGNED}
    )


def _second_page(tiff: Image.Image) -> tuple[tuple[int, int], str] | None:
    """The size and mode of the page after the first, unless that is marked as an overview."""
    try:
        tiff.seek(1)
    except Exception:  # there is none, or none that Pillow knows
        return None
    return None if getattr(tiff, "tag_v2", {}).get(_Tag.NewSubfileType, 0) & _NO_PAGE else (tiff.size, tiff.mode)


def read(data: bytes, axes: npy_files.Axes = None, *, cuts_16_bits: bool = False) -> tuple[np.ndarray, bool]:
    """The values as [H, W, C], upright, and whether the file marks the last band as alpha.

    Grey pages of one size are bands too, as microscopes write them. In uint8, 255 is white; deeper values are as they
    are stored. With `cuts_16_bits`, one page of 16-bit grey or RGB gives its high bytes.
    """
    with opened(data) as file:
        first = file.pages.first
        values, has_alpha = as_read(_read(file, axes), first)
        values = exif.upright_array(values, int(first.tags.valueof(_Tag.Orientation, 1)))
        colors = values.shape[2] - has_alpha
        is_picture = values.shape[2] == first.samplesperpixel and colors == (3 if first.photometric == _RGB else 1)
        if cuts_16_bits and is_picture and values.dtype == np.uint16:
            values = (values >> (first.bitspersample - 8)).astype(np.uint8)
            values = _with_white_high(values, has_alpha, first)
        return values, has_alpha


def bits_of(data: bytes) -> int:
    with opened(data) as file:
        return int(np.max(file.pages.first.bitspersample))


def encode(values: np.ndarray, has_alpha: bool, kept: Conventions) -> bytes:
    """A TIFF of [H, W, C] with these conventions."""
    is_inverted, count = kept.is_inverted and values.dtype != np.uint8, values.shape[2]
    _tifffile().imwrite(
        file := io.BytesIO(),
        values if count > 1 else values[..., 0],
        photometric=_WHITE_IS_ZERO if is_inverted else _RGB if count - has_alpha == 3 else _BLACK_IS_ZERO,
        planarconfig="contig" if count > 1 else None,
        extrasamples=[_ALPHA] if has_alpha else None,
        extratags=[] if kept.missing is None else [(GDAL_NODATA, "s", 0, repr(kept.missing), False)],
        metadata=None,
    )
    return file.getvalue()


def has_tifffile() -> bool:
    return "tifffile" in sys.modules or importlib.util.find_spec("tifffile") is not None


def _tifffile() -> ModuleType:
    try:
        return importlib.import_module("tifffile")
    except ImportError:
        raise DataError(f"the TIFF is damaged, or has bands or samples that need tifffile. {_INSTALL}") from None


@contextlib.contextmanager
def opened(data: bytes | BinaryIO) -> Iterator[Any]:
    tifffile = _tifffile()
    with failing_as_data(), tifffile.TiffFile(io.BytesIO(data) if isinstance(data, bytes) else data) as file:
        yield file


@contextlib.contextmanager
def failing_as_data() -> Iterator[None]:
    try:
        yield
    except (DataError, MemoryError):
        raise
    except Exception as error:  # its parser and codecs raise all kinds
        remedy = "" if importlib.util.find_spec("imagecodecs") else f" {_INSTALL}"
        raise DataError(f"the TIFF is damaged, truncated, or compressed in an unknown way: {error}.{remedy}") from None


def _has_a_page_a_row(file: Any, shape: tuple[int, int, int], axes: npy_files.Axes) -> bool:
    """Given [H, W, C] and no options, tifffile writes each row as a page, just as it writes each band of [C, H, W]."""
    noted = file.shaped_metadata[0] if file.is_shaped else {}
    if tuple(noted.get("shape", ())) != shape or shape[0] == 1:
        return False
    if "axes" in noted:
        return str(noted["axes"]).upper().startswith("YX")
    if axes:
        return axes == "hwc"
    pages, height, width = shape
    is_plain_stack = height == width or pages < min(height, width)
    return not is_plain_stack and npy_files.axes_of(shape) == "hwc"


def _read(file: Any, axes: npy_files.Axes) -> np.ndarray:
    first = file.pages.first
    is_jpeg = first.photometric == _YCBCR and "JPEG" in first.compression.name  # its codec gives RGB
    if first.dtype.kind not in "biuf" or not (first.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB) or is_jpeg):
        raise DataError(f"the TIFF holds {first.dtype} as {first.photometric.name}. Save it as real-valued bands.")
    pages = [page for page in file.pages if not page.subfiletype & _NO_PAGE] or [first]
    if len(pages) > 1 and (first.samplesperpixel > 1 or len({(page.shape, page.dtype) for page in pages}) > 1):
        raise DataError(_SEVERAL_PAGES)
    planes, depth, height, width, samples = first.shaped
    noted = len(pages), height, width
    is_by_row = _has_a_page_a_row(file, noted, axes)
    npy_files.check_size(*(noted if is_by_row else (height, width, len(pages) * planes * depth * samples)))
    if file.is_imagej and file.imagej_metadata.get("images", 1) > len(pages):
        raise DataError("the TIFF is an ImageJ stack that lists only its first page. Save it with one page a band.")
    for page in pages:
        if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > file.filehandle.size:
            raise DataError("the file is truncated.")
        if math.prod(page.chunks) > npy_files.MAX_VALUES:
            raise DataError("the TIFF is damaged: its tiles are larger than any image that ginfeed reads.")
    values = np.stack([page.asarray(squeeze=False, maxworkers=1) for page in pages])
    return values.reshape(noted) if is_by_row else values.transpose(3, 4, 0, 1, 2, 5).reshape(height, width, -1)


def pages_with_windows(file: Any, axes: npy_files.Axes) -> list[Any] | None:
    """The pages that hold the bands, if a window of each is that window of the image. Else None."""
    first = file.pages.first
    is_jpeg = first.photometric == _YCBCR and "JPEG" in first.compression.name
    is_plain = first.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE) or is_jpeg
    if not is_plain or first.dtype is None or first.dtype.kind not in "biuf" or first.imagedepth > 1:
        return None
    if first.tags.valueof(_Tag.Orientation, 1) != 1 or first.is_dng or first.subfiletype & _NO_PAGE:
        return None
    others = [page for page in file.pages[1:] if not page.subfiletype & _NO_PAGE]
    pages = [first, *(page for page in others if _OVERVIEW * page.imagewidth > first.imagewidth)]
    if len(pages) > 1 and (first.samplesperpixel > 1 or len({(page.shape, page.dtype) for page in pages}) > 1):
        raise DataError(_SEVERAL_PAGES)
    is_unlisted_stack = file.is_imagej and file.imagej_metadata.get("images", 1) > len(pages)
    if is_unlisted_stack or _has_a_page_a_row(file, (len(pages), first.imagelength, first.imagewidth), axes):
        return None
    return pages


def conventions_of(page: Any) -> Conventions:
    return Conventions(page.photometric == _WHITE_IS_ZERO, _as_number(page.tags.valueof(GDAL_NODATA)))


def as_read(values: np.ndarray, page: Any) -> tuple[np.ndarray, bool]:
    """Stored [H, W, C] values of a page as `read` gives them, and whether the last band is alpha."""
    has_alpha = values.shape[2] in (2, 4) and tuple(page.extrasamples) in ((_PREMULTIPLIED,), (_ALPHA,))
    if has_alpha and page.extrasamples[0] == _PREMULTIPLIED:
        values = _straight(values)
    return _with_white_high(values, has_alpha, page), has_alpha


def _with_white_high(values: np.ndarray, has_alpha: bool, page: Any) -> np.ndarray:
    if values.dtype != np.uint8 or page.photometric != _WHITE_IS_ZERO:
        return values
    colors = values.shape[2] - has_alpha
    return np.dstack([~values[..., :colors], values[..., colors:]])


def palette_of(page: Any) -> np.ndarray | None:
    """uint8 [N, 3], if the page's values are places in a palette."""
    if page.photometric != _PALETTE or page.colormap is None:
        return None
    return (page.colormap.T >> 8).astype(np.uint8)


def _straight(values: np.ndarray) -> np.ndarray:
    """Undoes premultiplied alpha, as Pillow does for 8 bits."""
    white, alpha = pillow_files.white_of(values.dtype), values[..., -1:].astype(np.float64)
    colors = values[..., :-1] * (white / np.where(alpha > 0, alpha, white))
    colors = colors if values.dtype.kind == "f" else np.minimum(np.round(colors), white)
    return np.dstack([colors, alpha]).astype(values.dtype)
