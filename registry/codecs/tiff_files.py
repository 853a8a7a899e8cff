"""Reads, with tifffile, the TIFFs of which Pillow would lose bands or bits."""

import importlib.util
import io
import math
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from ginfeed.registry.codecs import exif, npy_files, pillow_files
from ginfeed.registry.core.errors import DataError

STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")  # the last two are BigTIFF

_INSTALL = "Run `pip install 'ginfeed[tiff]'`."
_Tag = ExifTags.Base
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _YCBCR = 0, 1, 2, 6  # PhotometricInterpretation
_PREMULTIPLIED, _ALPHA = 1, 2  # ExtraSamples
_UNSIGNED = 1  # SampleFormat
_NO_PAGE = 0b101  # in NewSubfileType: an overview or a transparency mask


def suits_pillow(data: bytes, max_bits: int) -> bool:
    """Whether Pillow gives all bands of a TIFF, and they are unsigned with at most `max_bits` bits."""
    try:
        with pillow_files.opened(data) as image:
            tags, bands = dict(getattr(image, "tag_v2", {})), image.getbands()
            is_stack = len(bands) == 1 and image.mode not in ("1", "P") and has_more_pages(image, alike=True)
    except DataError:
        return pillow_files.is_camera_raw(data)  # which `opened` then refuses by name
    has_alpha = bool({_PREMULTIPLIED, _ALPHA} & {*tags.get(_Tag.ExtraSamples, ())})
    return (
        not is_stack
        and tags.get(_Tag.SamplesPerPixel, len(bands)) == len({*bands} - {"A", "X"}) + has_alpha
        and max(tags.get(_Tag.BitsPerSample, [1])) <= max_bits
        and {*tags.get(_Tag.SampleFormat, ())} <= {_UNSIGNED}
    )


def has_more_pages(tiff: Image.Image, alike: bool = False) -> bool:
    """Whether a second page follows that is no overview. With `alike`, it must have the first's size and mode."""
    first = tiff.size, tiff.mode
    try:
        tiff.seek(1)
    except Exception:  # there is none, or none that Pillow knows
        return False
    is_page = not getattr(tiff, "tag_v2", {}).get(_Tag.NewSubfileType, 0) & _NO_PAGE
    return is_page and (not alike or (tiff.size, tiff.mode) == first)


def read(data: bytes) -> tuple[np.ndarray, bool]:
    """The stored values as [H, W, C], upright, and whether the file marks the last band as alpha.

    Grey pages of one size are bands too, as microscopes write them.
    """
    try:
        import tifffile
    except ImportError:
        raise DataError(f"the TIFF is damaged, or has bands or samples that need tifffile. {_INSTALL}") from None
    try:
        with tifffile.TiffFile(io.BytesIO(data)) as file:
            return _read(file)
    except DataError:
        raise
    except Exception as error:  # its parser and codecs raise all kinds
        remedy = f" {_INSTALL}" * (importlib.util.find_spec("imagecodecs") is None)
        raise DataError(f"the TIFF is damaged, truncated, or compressed in an unknown way: {error}.{remedy}") from None


def _read(file: Any) -> tuple[np.ndarray, bool]:
    first = file.pages.first
    is_jpeg = first.photometric == _YCBCR and "JPEG" in first.compression.name  # its codec gives RGB
    if first.dtype.kind not in "biuf" or not (first.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB) or is_jpeg):
        raise DataError(f"the TIFF holds {first.dtype} as {first.photometric.name}. Save it as real-valued bands.")
    pages = [page for page in file.pages if not page.subfiletype & _NO_PAGE] or [first]
    if len(pages) > 1 and (first.samplesperpixel > 1 or len({(page.shape, page.dtype) for page in pages}) > 1):
        raise DataError(
            f"the TIFF has {len(pages)} pages, and only grey ones of one size can be bands. Save one page a file."
        )
    planes, depth, height, width, samples = first.shaped
    # Given [H, W, C] and no options, tifffile writes each row as a page, and notes the shape.
    noted = tuple(file.shaped_metadata[0]["shape"]) if file.is_shaped else ()
    is_by_row = noted == (len(pages), height, width) and width < min(len(pages), height)
    npy_files.check_size(*(noted if is_by_row else (height, width, len(pages) * planes * depth * samples)))
    if file.is_imagej and file.imagej_metadata.get("images", 1) > len(pages):
        raise DataError("the TIFF is an ImageJ stack that lists only its first page. Save it with one page a band.")
    for page in pages:
        if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > file.filehandle.size:
            raise DataError("the file is truncated.")
        if math.prod(page.chunks) > npy_files.MAX_VALUES:
            raise DataError("the TIFF is damaged: its tiles are larger than any image that ginfeed reads.")
    values = np.stack([page.asarray(squeeze=False, maxworkers=1) for page in pages])
    values = values.reshape(noted) if is_by_row else values.transpose(3, 4, 0, 1, 2, 5).reshape(height, width, -1)
    has_alpha = values.shape[2] in (2, 4) and tuple(first.extrasamples) in ((_PREMULTIPLIED,), (_ALPHA,))
    if has_alpha and first.extrasamples[0] == _PREMULTIPLIED:
        values = _straight(values)
    return exif.upright_array(values, int(first.tags.valueof(_Tag.Orientation, 1))), has_alpha


def _straight(values: np.ndarray) -> np.ndarray:
    """Undoes premultiplied alpha, as Pillow does for 8 bits."""
    white, alpha = pillow_files.white_of(values.dtype), values[..., -1:].astype(np.float64)
    colors = values[..., :-1] * (white / np.where(alpha > 0, alpha, white))
    colors = colors if values.dtype.kind == "f" else np.minimum(np.round(colors), white)
    return np.dstack([colors, alpha]).astype(values.dtype)
