import io

import numpy as np
import pytest
from file_support import npy, tiff
from hypothesis import given
from hypothesis import strategies as st

import ginfeed
from ginfeed.registry.codecs import drawn_masks, instance_masks, mask_strings, windows
from ginfeed.registry.codecs.windows import Window

tifffile = pytest.importorskip("tifffile")

RGB = np.random.RandomState(0).randint(0, 256, (70, 90, 3), np.uint8)
DEEP = np.random.RandomState(1).randint(0, 2**16, (70, 90, 5)).astype(np.uint16)
BANDS = {"photometric": "minisblack", "planarconfig": "contig"}
FILES = {
    "one strip": (RGB, tiff(RGB)),
    "strips": (RGB, tiff(RGB, compression="lzw", rowsperstrip=8, predictor=True)),
    "tiles": (DEEP, tiff(DEEP, tile=(32, 16), compression="zlib", **BANDS)),
    "big-endian": (DEEP, tiff(DEEP, byteorder=">", bigtiff=True, **BANDS)),
    "planes": (RGB, tiff(RGB.transpose(2, 0, 1), photometric="rgb", planarconfig="separate")),
    "tiled planes": (RGB, tiff(RGB.transpose(2, 0, 1), photometric="rgb", planarconfig="separate", tile=(16, 16))),
    "pages": (DEEP, tiff(DEEP.transpose(2, 0, 1), photometric="minisblack", compression="zlib")),
    "floats": (DEEP[..., :1] / 7, tiff(DEEP[..., 0] / 7, tile=(16, 32))),
    "bits": (RGB[..., :1] > 99, tiff(RGB[..., 0] > 99)),
    "npy": (DEEP, npy(DEEP)),
    "npy, bands first": (DEEP, npy(np.ascontiguousarray(DEEP.transpose(2, 0, 1)))),
    "npy, Fortran": (RGB, npy(np.asfortranarray(RGB))),
    "npy, grey": (RGB[..., :1], npy(RGB[..., 0].copy())),
}


@st.composite
def some_window(draw):
    top, left = draw(st.integers(0, 69)), draw(st.integers(0, 89))
    return Window(top, left, draw(st.integers(1, 70 - top)), draw(st.integers(1, 90 - left)))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("windows")


@pytest.mark.parametrize("name", FILES)
@given(window=some_window(), is_on_disk=st.booleans())
def test_a_window_is_that_of_the_whole(folder, name, window, is_on_disk):
    values, data = FILES[name]
    (folder / "file").write_bytes(data)
    with open(folder / "file", "rb") if is_on_disk else io.BytesIO(data) as file:
        raster = windows.raster_of(file, None)
        assert raster.size == (70, 90)
        np.testing.assert_array_equal(raster.read(file, window).bands, window.of(values))


def test_only_the_windows_tiles_are_read():
    class Counting(io.BytesIO):
        count = 0

        def read(self, size=-1):
            self.count += size
            return super().read(size)

    file = Counting(FILES["tiles"][1])
    raster, file.count = windows.raster_of(file, None), 0
    raster.read(file, Window(32, 16, 32, 16))
    assert 0 < file.count <= 32 * 16 * 5 * 2 + 100


def test_a_cut_tiff_is_refused():
    with pytest.raises(ginfeed.DataError, match="truncated"):
        windows.raster_of(io.BytesIO(FILES["tiles"][1][:-500]), None)


@given(some_window())
def test_encoded_masks_are_cut_as_their_pixels_are(window):
    runs = drawn_masks.Shape(3, "columns", [5, 300, 2000, 1500])
    drawn = drawn_masks.encode([runs, drawn_masks.Shape(2, "rectangle", [10.5, 8.2, 60.7, 30.1])])
    cut = drawn_masks.draw(drawn_masks.cropped(drawn, (70, 90), window), (window.width, window.height))
    np.testing.assert_array_equal(cut, window.of(drawn_masks.draw(drawn, (90, 70))))


@pytest.mark.parametrize("window", [Window(0, 0, 30, 40), Window(25, 31, 45, 40)])
def test_instance_masks_are_cut_as_their_pixels_are(window):
    masks = [mask_strings.encode_pixels(RGB[..., 0] > 99), mask_strings.encode_box([10, 8, 60, 50]), b""]
    masks.append(mask_strings.encode_box([0.1, 0.1, 0.5, 0.9], in_fractions=True))
    cut = [mask_strings.cropped(mask, (70, 90), window) for mask in masks]
    whole = instance_masks.decode(masks, (70, 90), 4).numpy()
    np.testing.assert_array_equal(instance_masks.decode(cut, window[2:], 4), window.of(whole))
