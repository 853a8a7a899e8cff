import io
import sys

import hypothesis
import numpy as np
import pytest
from file_support import encoded, npy, photo, turned
from hypothesis import strategies as st
from PIL import Image, ImageOps
from record_support import damaged

from ginfeed import DataError
from ginfeed.registry.codecs import band_files, npy_files, python_files
from support import shared

tifffile = pytest.importorskip("tifffile")
imagecodecs = pytest.importorskip("imagecodecs")

CUBE = np.random.RandomState(0).randint(0, 2**16, (18, 20, 13)).astype(np.uint16)
BYTES = CUBE.astype(np.uint8)


def tiff(array, **options):
    tifffile.imwrite(file := io.BytesIO(), array, **options)
    return file.getvalue()


def bands(array, planar=False, **options):
    layout = {"photometric": "minisblack", "planarconfig": "separate" if planar else "contig", "metadata": None}
    return tiff(np.moveaxis(array, 2, 0) if planar else array, **layout | options)


def with_overview(array):
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        writer.write(array)
        writer.write(array[::2, ::2], subfiletype=1)
    return file.getvalue()


FLOATS, SIGNED = CUBE / np.float32(7), CUBE.view(np.int16)
FILES = {
    **{f"{n} of 8 bits": (bands(BYTES[..., :n]), BYTES[..., :n]) for n in (2, 3, 4, 5)},
    **{f"{n} planes of 8 bits": (bands(BYTES[..., :n], True), BYTES[..., :n]) for n in (2, 3, 4)},
    "RGB and infrared": (tiff(BYTES[..., :4], photometric="rgb", extrasamples=[0]), BYTES[..., :4]),
    "16-bit RGB": (tiff(CUBE[..., :3]), CUBE[..., :3]),
    **{name: (bands(CUBE, compression=name), CUBE) for name in ("lzw", "zlib", "zstd", "packbits", "lerc")},
    "tiled planes": (bands(CUBE, True, tile=(16, 16), compression="lzw", predictor=True), CUBE),
    "big-endian BigTIFF": (bands(SIGNED, byteorder=">", bigtiff=True), SIGNED),
    "floats with a predictor": (bands(FLOATS, compression="zlib", predictor=True), FLOATS),
    "signed bytes": (tiff(BYTES[..., 0].view(np.int8)), BYTES[..., :1].view(np.int8)),
    "with an overview": (with_overview(FLOATS[..., 0]), FLOATS[..., :1]),
    "a page for each band": (tiff(np.moveaxis(BYTES[..., :5], 2, 0)), BYTES[..., :5]),
    "ImageJ": (tiff(np.moveaxis(CUBE[..., :2], 2, 0), imagej=True), CUBE[..., :2]),
    "tifffile's defaults": (tiff(CUBE), CUBE),
    "turned TIFF": (bands(CUBE, extratags=[(274, "H", 1, 6)]), np.rot90(CUBE, -1)),
    **{f"PNG of {n}": (imagecodecs.png_encode(CUBE[..., :n].copy()), CUBE[..., :n]) for n in (1, 2, 3, 4)},
    "turned PNG": (encoded(CUBE[..., 0], exif=turned(8)), np.rot90(CUBE[..., :1])),
    "16-bit PGM": (encoded(CUBE[..., 0], "PPM"), CUBE[..., :1]),
    "16-bit JPEG 2000": (encoded(CUBE[..., 0], "JPEG2000"), CUBE[..., :1]),
    "grey BMP": (encoded(BYTES[..., 0], "BMP"), BYTES[..., :1]),
    ".npy": (npy_files.encode(FLOATS), FLOATS),
    ".npy of one band": (npy_files.encode(SIGNED[..., 0]), SIGNED[..., :1]),
    ".npy with channels first": (npy(np.moveaxis(CUBE[..., :6], 2, 0)), CUBE[..., :6]),
    ".npy in Fortran's order": (npy_files.encode(np.asfortranarray(CUBE)), CUBE),
}


@pytest.mark.parametrize("name", FILES)
def test_file_gives_the_values_written(name):
    np.testing.assert_array_equal(band_files.read(FILES[name][0])[0], FILES[name][1], strict=True)


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_jpeg_has_its_own_bands_as_in_pillow(mode):
    file = encoded(photo().convert(mode), "JPEG", exif=turned(6))
    expected = np.atleast_3d(ImageOps.exif_transpose(Image.open(io.BytesIO(file))))
    np.testing.assert_array_equal(band_files.read(file)[0], expected, strict=True)


def test_pngsuite_equals_libpng():
    paths = [path for path in shared("data/pngsuite").glob("*.png") if path.name.startswith(("basn", "t"))]
    assert len(paths) > 20
    for path in paths:
        found, _ = band_files.read(path.read_bytes(), band_files.Options(with_transparency=True))
        np.testing.assert_array_equal(found, np.atleast_3d(imagecodecs.png_decode(path.read_bytes())), path.name)


def test_premultiplied_alpha_is_undone():
    file = tiff(np.full([2, 2, 4], [100, 200, 0, 13107], np.uint16), photometric="rgb", extrasamples=[1])
    values, has_alpha = band_files.read(file)
    assert has_alpha and values[0, 0].tolist() == [500, 1000, 0, 13107]


@pytest.mark.parametrize("name", [name for name, (file, _) in FILES.items() if not file.startswith(b"\x89PNG")])
def test_decoding_to_rgb_drops_no_band(name):
    file, values = FILES[name]
    pixels, error = python_files.rgb_or_error(file, True)
    assert ("channels = 'keep'" in error) == (values.shape[2] not in (1, 3))
    if error and values.dtype != np.uint8:
        assert "value_range" in error
    elif not error:
        np.testing.assert_array_equal(pixels, np.broadcast_to(values >> 8 * (values.itemsize - 1), pixels.shape))


def pickled():
    np.save(file := io.BytesIO(), np.array([[{}]], object))
    return file.getvalue()


def huge_tiff():
    with tifffile.TiffFile(file := io.BytesIO(bands(CUBE))) as opened:
        for tag in ("ImageWidth", "ImageLength"):
            opened.pages.first.tags[tag].overwrite(13_000)
    return file.getvalue()


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (pickled(), "holds object"),
        (npy_files.encode(CUBE)[:-1], "truncated"),
        (npy_files.encode(CUBE[None]), "one image a file"),
        (npy_files.encode(np.zeros([1, 1, 1025], bool)), "at most 1,024 bands"),
        (bands(CUBE)[:-9], "truncated"),
        (huge_tiff(), "Tile it"),
        (tiff(np.stack([CUBE[..., :3]] * 2), photometric="rgb"), "several pages"),
        (b"P6 1 1 # deep\n65535\n" + bytes(6), "only 8 bits"),
        (imagecodecs.jpeg2k_encode(CUBE[..., :3].copy()), "only 8 bits"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_file_that_would_be_misread_is_refused(file, message):
    with pytest.raises(DataError, match=message):
        band_files.read(file)


def test_without_tifffile_plain_tiffs_are_read_and_others_say_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "tifffile", None)
    np.testing.assert_array_equal(band_files.read(encoded(photo(), "TIFF"))[0], photo())
    assert "pip install 'ginfeed[tiff]'" in python_files.rgb_or_error(FILES["RGB and infrared"][0], True)[1]


@pytest.mark.filterwarnings("ignore")
@hypothesis.given(st.sampled_from([".npy", "lzw", "tiled planes", "a page for each band"]), st.data())
def test_damaged_header_gives_an_image_or_a_data_error(name, data):
    whole = FILES[name][0]
    spoilt = data.draw(damaged(whole[:240])) + whole[240:]
    try:
        assert python_files.read(spoilt, band_files.Options())[0].ndim == 3
    except DataError:
        assert spoilt != whole
