"""Finds the bits, bands and pages of an image file that the config does not read, for `ginfeed check`."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from ginfeed.registry.codecs import band_files, image_files, pillow_files, python_files, raw_pixels, tiff_files
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.decoders.conversion import Conversion

_PNG_COLOUR_TYPE, _HAS_ALPHA = 25, 4


class Loss(NamedTuple):
    """The kind and the problem of a finding."""

    kind: str
    problem: str


def losses(field: str, file: bytes, conversion: Conversion) -> Iterator[Loss]:
    """What decoding leaves out of a file, unless the config asks for that."""
    if file.startswith((image_files.JPEG_START, raw_pixels.START)):
        return
    options = conversion.file_options("accurate", apply_exif=False)._replace(with_transparency=True)
    if options.cuts_16_bits and pillow_files.is_16_bit(file):
        yield Loss("cut_to_8_bits", f"its {field} has more than 8 bits a sample, of which the high 8 are read.")
    is_png = file.startswith(image_files.PNG_START)
    is_plain_png = is_png and not file[_PNG_COLOUR_TYPE] & _HAS_ALPHA and b"tRNS" not in file.partition(b"IDAT")[0]
    drops_alpha = conversion.channels != "keep" and conversion.background is None and not conversion.has_alpha
    with contextlib.suppress(DataError):  # a plugin's decoder may read what ours cannot
        if drops_alpha and not is_plain_png:
            values, has_alpha = band_files.read(file, options)
            if has_alpha and not python_files.is_opaque(values):
                yield Loss("dropped_band", f"the last band of its {field} is marked as alpha, and is dropped.")
        if file.startswith(tiff_files.STARTS) and tiff_files.suits_pillow(file, 16):
            with pillow_files.opened(file) as image:
                has_more_pages = tiff_files.has_more_pages(image)
            yield from [Loss("dropped_pages", f"only the first page of its {field} is read.")] * has_more_pages
