"""Decodes with Pillow the formats that TensorFlow lacks or misreads, and names those that ginfeed does not read."""

import contextlib
import io
import re
from collections.abc import Iterator

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from ginfeed.registry.codecs import raw_pixels
from ginfeed.registry.core.errors import DataError

MAX_PIXELS = 2**29 // 3  # 179 million: where TensorFlow's JPEG decoder and Pillow both stop
_IN_TILES = (
    "Scale it down, or read it with @select.tiles() from a tiled TIFF, which `vips tiffsave IN OUT.tif --tile` or "
    "`gdal_translate -co TILED=YES IN OUT.tif` writes. That needs `pip install 'ginfeed[tiff]'`."
)
TOO_LARGE = f"the image has more than {MAX_PIXELS:,} pixels, the most that ginfeed reads. {_IN_TILES}"
# Only formats that Pillow decodes itself: for EPS it would run Ghostscript.
FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "JPEG2000", "PPM", "TIFF", "WEBP")

_CONVERT = "which ginfeed does not read. Convert it to JPEG or PNG."
_CAMERA_RAW = f"a camera's raw file, {_CONVERT}"
# For the error message about a file that Pillow cannot open. The first match counts.
_SIGNATURES = {
    rb"....ftypavi[fs]": "AVIF, and is damaged or needs Pillow 11.3 or later.",
    rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)": f"HEIC, {_CONVERT}",
    rb"....ftypcrx|FUJIFILM|IIRO|IIU\0": _CAMERA_RAW,
    rb"....ftyp|\x1aE\xdf\xa3|RIFF....AVI": "a video, which is read as clips. Load video.gin.",
    rb"\xff\x0a|\0\0\0\x0cJXL ": f"JPEG XL, {_CONVERT}",
    rb"(?i).*<(!doctype html|html)": "an HTML page. Did its download fail?",
    rb".*<svg": f"SVG, {_CONVERT}",
    rb"%PDF": f"PDF, {_CONVERT}",
    rb"%!PS|\xc5\xd0\xd3\xc6": f"PostScript, {_CONVERT}",
    rb"8BPS": f"a Photoshop document, {_CONVERT}",
    rb".{128}DICM": f"DICOM, {_CONVERT}",
    rb"v/1\x01": f"OpenEXR, {_CONVERT}",
    rb"\0\0\x01\0[^\0]\0": f"a Windows icon, {_CONVERT}",
    rb"PK\x03\x04|\x1f\x8b": "a ZIP or GZIP archive. Unpack it.",
    rb"version https://git-lfs": "a Git LFS pointer, not the image. Run `git lfs pull`.",
    raw_pixels.NAME: "raw pixels in a later format than this ginfeed reads. Upgrade ginfeed.",
    rb"II[*+]\0|MM\0[*+]": "a TIFF that is damaged, or has bands or samples that are not an image's.",
    rb"RIFF....WEBP|GIF8|.PNG": "damaged or truncated.",
}
_SIGNATURE_BYTES = 1024
# Where each header states its depth: PPM's highest value, the SIZ segment's first component, and AV1's high_bitdepth.
_MORE_THAN_8_BITS = {
    "PPM": rb"P[36](?:(?:\s|#[^\n]*+)++\d++){2}(?:\s|#[^\n]*+)++0*+(?:\d{4}|[3-9]\d\d|2[6-9]\d|25[6-9])",
    "JPEG2000": rb"(?>.*?\xff\x4f\xff\x51).{38}[\x08-\x7f\x88-\xff]",
    "AVIF": rb"(?>.*?av1C)..[\x40-\x7f\xc0-\xff]",
}
_HEADER_BYTES = 2**16
_Tag = ExifTags.Base


class TooLargeError(DataError):
    """An image has too many pixels to be decoded whole."""


@contextlib.contextmanager
def decoded(data: bytes, apply_exif: bool, *more_formats: str) -> Iterator[Image.Image]:
    """A file's first frame, as `opened` gives it but decoded."""
    with opened(data, *more_formats) as image:
        image.load()
        if apply_exif:
            ImageOps.exif_transpose(image, in_place=True)
        yield image


@contextlib.contextmanager
def opened(data: bytes, *more_formats: str) -> Iterator[Image.Image]:
    """A file's first frame, not yet decoded. Whatever goes wrong with it, here or in the block, is a `DataError`."""
    if not data:
        raise DataError("the file is empty.")
    try:
        image = _open(data, *more_formats)
        if image.width * image.height > MAX_PIXELS:
            raise TooLargeError(TOO_LARGE)
        if image.format == "TIFF" and _is_camera_raw(image, data):
            raise DataError(f"the file is {_CAMERA_RAW}")
        yield image
    except (DataError, MemoryError):
        raise
    except UnidentifiedImageError:
        raise DataError(f"the file is {_describe_format(data)}") from None
    except Image.DecompressionBombError:
        raise TooLargeError(TOO_LARGE) from None
    except Exception as error:  # Pillow's parsers raise all kinds
        raise DataError(f"the file is damaged or truncated: {error}") from None


def to_bands(image: Image.Image, *, cuts_16_bits: bool, with_transparency: bool) -> np.ndarray:
    """[H, W, C]: grey or RGB, and then any alpha. `with_transparency` makes alpha of a transparent colour too."""
    if _is_16_bit_grey(image):
        return (_high_byte(image) if cuts_16_bits else np.asarray(image).astype(np.uint16))[..., None]
    if image.mode in ("I", "F"):
        return np.asarray(image)[..., None]
    is_grey = image.mode in ("1", "L", "LA", "La")
    has_alpha = image.mode in ("LA", "La", "PA", "RGBA", "RGBa")
    has_alpha |= "transparency" in image.info and (with_transparency or image.mode == "P")
    mode = ("L" if is_grey else "RGB") + ("A" if has_alpha else "")
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def white_of(dtype: np.dtype) -> int:
    """The value of white, and of opaque alpha, in samples of this dtype."""
    return int(np.iinfo(dtype).max) if dtype.kind in "iu" else 1


def loses_bits(image: Image.Image, data: bytes) -> bool:
    """Whether Pillow gives 8 bits of a PPM, JPEG 2000 or AVIF file that has more."""
    pattern = _MORE_THAN_8_BITS.get(image.format or "")
    return bool(pattern and not _is_16_bit_grey(image) and re.match(pattern, data[:_HEADER_BYTES], re.S))


def orientation(data: bytes) -> np.int32:
    """The orientation, 1 to 8, in a file's EXIF or XMP. 1 (upright) if absent or damaged."""
    with contextlib.suppress(Exception), _open(data, "PNG") as image:
        # Pillow would decode a PNG to find that it has none.
        if image.format != "PNG" or any(name in data for name in (b"eXIf", b"XML:com.adobe.xmp", b"type exif")):
            found = image.getexif().get(_Tag.Orientation, 1)
            return np.int32(found if found in range(1, 9) else 1)
    return np.int32(1)


def size_of(data: bytes, apply_exif: bool) -> tuple[int, int]:
    """The height and width that a file is decoded to, from its header."""
    with opened(data, "PNG") as image:
        (width, height), is_upright = image.size, image.format == "TIFF"  # Pillow turns a TIFF's size itself
    return (width, height) if apply_exif and not is_upright and orientation(data) > 4 else (height, width)


def is_16_bit(data: bytes) -> bool:
    """Whether an image file has 16 bits a sample, of which decoding keeps the high 8."""
    if data.startswith(b"\x89PNG"):
        return data[24:25] == b"\x10"
    with contextlib.suppress(DataError), opened(data) as image:
        bits = getattr(image, "tag_v2", {}).get(_Tag.BitsPerSample, ())
        return _is_16_bit_grey(image) or 16 in bits or loses_bits(image, data)
    return False


def is_camera_raw(tiff: bytes) -> bool:
    """Whether a TIFF is a camera's raw file."""
    with contextlib.suppress(Exception), _open(tiff) as image:
        return _is_camera_raw(image, tiff)
    return False


def _open(data: bytes, *more_formats: str) -> Image.Image:
    Image.init()
    return Image.open(io.BytesIO(data), formats=[name for name in (*more_formats, *FORMATS) if name in Image.OPEN])


def _is_16_bit_grey(image: Image.Image) -> bool:
    return image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")


def _high_byte(image: Image.Image) -> np.ndarray:
    tags = getattr(image, "tag_v2", {})
    grey = (np.asarray(image) >> (tags.get(_Tag.BitsPerSample, [16])[0] - 8)).astype(np.uint8)
    return ~grey if tags.get(_Tag.PhotometricInterpretation) == 0 else grey


def _is_camera_raw(tiff: Image.Image, data: bytes) -> bool:
    """Pillow would give the preview that such a file starts with."""
    tags = getattr(tiff, "tag_v2", {})
    # Canon's mark lies where most other TIFFs have their first pixel.
    is_canon = data[8:11] == b"CR\x02" and 8 not in tags.get(_Tag.StripOffsets, tags.get(_Tag.TileOffsets, ()))
    return is_canon or _Tag.DNGVersion in tags or bool(tags.get(_Tag.NewSubfileType, 0) & 1)


def _describe_format(data: bytes) -> str:
    known = (name for signature, name in _SIGNATURES.items() if re.match(signature, data[:_SIGNATURE_BYTES], re.S))
    return next(known, f"not an image in a format that ginfeed reads (PNG, {', '.join(FORMATS)}).")
