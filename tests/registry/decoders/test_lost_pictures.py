"""Images that plain decoding would turn black, flat, inverted or transposed are read rightly, or refused."""

import functools

import numpy as np
import pytest
from file_support import encoded, npy, photo, png16, tiff, write
from PIL import Image

import ginfeed
from ginfeed.registry.codecs import band_files, python_files
from ginfeed.tools import cli
from support import evaluated, following_advice, shared

PHOTO = np.asarray(photo())
GREY = np.asarray(photo().convert("L"))
RANGE, KEEP = "decode.image.value_range", "decode.image.channels = 'keep'"


def rows(files, *lines, **fields):
    return evaluated(ginfeed.from_arrays(train={"image": files, **fields}), *lines, count=len(files))


def ink(level=0):
    drawing = np.full([24, 32, 4], level, np.uint8)
    drawing[..., 3] = 0
    drawing[8:12, 4:28, 3], drawing[12, 4:28, 3] = 255, 100
    return drawing


def laid_on(rgba, level):
    ground = Image.new("RGBA", rgba.shape[1::-1], (level, level, level, 255))
    return np.asarray(Image.alpha_composite(ground, Image.fromarray(rgba)).convert("RGB"))


@pytest.mark.parametrize(("bits", "save"), [(12, png16), (10, png16), (8, png16), (14, tiff)])
def test_few_bits_in_a_16_bit_file_are_refused_with_their_range(bits, save):
    values = (GREY / GREY.max() * (2**bits - 1)).astype(np.uint16)
    image = following_advice(functools.partial(rows, [save(values)] * 2), RANGE)["image"][0]
    np.testing.assert_allclose(image[..., 0], values * (255 / (2**bits - 1)), atol=1e-3)


@pytest.mark.parametrize("lines", [(), ("decode.image.background = 255",), ("CACHE = 'disk'",)])
def test_true_16_bit_photos_load_though_one_is_dark(lines):
    batch = rows([png16(PHOTO * np.uint16(257)), png16(PHOTO * np.uint16(9))], *lines)
    np.testing.assert_array_equal(batch["image"], [PHOTO, PHOTO * np.uint16(9) >> 8])


@pytest.mark.parametrize("lines", [(), ("decode.image.channels = 1",)])
def test_a_lost_picture_among_good_ones_is_a_bad_record(lines, caplog):
    lost = [png16(GREY * np.uint16(16)), encoded(ink()), encoded(ink(), "WEBP", lossless=True)]
    batch = rows([encoded(PHOTO)] * 5 + lost, "ON_ERROR = 'mask'", *lines)
    assert batch["valid"].tolist() == [True] * 5 + [False] * 3
    assert RANGE in caplog.text and caplog.text.count("decode.image.background") == 2


@pytest.mark.parametrize(
    ("file", "level", "ground"),
    [
        (encoded(ink()), 0, 255),
        (encoded(ink(255)), 255, 0),
        (encoded(ink()[..., 2:]), 0, 255),
        (encoded(Image.fromarray(ink()).quantize(method=Image.Quantize.FASTOCTREE)), 0, 255),
        (encoded(ink(), "TIFF"), 0, 255),
    ],
    ids=["black", "white", "grey with alpha", "palette", "TIFF"],
)
def test_ink_on_transparency_is_refused_with_a_background_that_shows_it(file, level, ground):
    image = following_advice(functools.partial(rows, [file] * 2), "decode.image.background")["image"][0]
    np.testing.assert_array_equal(image, laid_on(ink(level), ground))


def test_cut_out_photos_load():
    files, expected = [], []
    for number, path in enumerate(sorted(shared("data/photos").rglob("*.JPEG"))[::8]):
        pixels = np.asarray(Image.open(path).convert("RGB").resize((64, 48)))
        is_inside = np.hypot(*np.mgrid[-24:24, -32:32]) < 8 + number % 16
        expected.append(pixels * is_inside[..., None] if number % 2 else pixels)
        files.append(encoded(np.dstack([expected[-1], is_inside * np.uint8(255)])))
    np.testing.assert_array_equal(rows(files)["image"], expected)


def test_a_band_of_data_that_a_tiff_marks_as_alpha_is_not_dropped_unasked():
    values = np.dstack([PHOTO, GREY])
    load = functools.partial(rows, [tiff(values, photometric="rgb", extrasamples=[2])])
    np.testing.assert_array_equal(following_advice(load, "decode.image.channels")["image"][0], values)


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize("is_planar", [False, True])
@pytest.mark.parametrize(
    ("count", "photometric"),
    [(1, "minisblack"), (1, "miniswhite"), (2, "minisblack"), (2, "miniswhite"), (3, "rgb"), (4, "rgb")],
)
@pytest.mark.parametrize("bits", [8, 16])
def test_every_arrangement_of_a_tiff_gives_its_high_bytes_with_white_as_white(
    bits, count, photometric, is_planar, byteorder, compression
):
    values = np.random.RandomState(0).randint(0, 2**bits, (6, 10, count)).astype(f"u{bits // 8}")
    options = {"photometric": photometric, "byteorder": byteorder, "compression": compression}
    if count > 1:
        options |= {"planarconfig": "separate" if is_planar else "contig", "extrasamples": [2][: 1 - count % 2]}
    file = tiff(np.squeeze(values.transpose(2, 0, 1) if is_planar else values), **options)
    expected = values >> bits - 8
    if photometric == "miniswhite":
        expected[..., 0] = 255 - expected[..., 0]
    np.testing.assert_array_equal(band_files.read(file, band_files.Options(cuts_16_bits=True))[0], expected)


def test_a_planar_16_bit_tiff_reaches_the_batch():
    planes = np.array([0xC801, 0x6402, 0x3203], np.uint16)[:, None, None] * np.ones([8, 12], np.uint16)
    batch = rows([tiff(planes, photometric="rgb", planarconfig="separate")])
    assert (batch["image"] == [200, 100, 50]).all()


@pytest.mark.parametrize(
    ("dtype", "top", "stated"),
    [
        ("u1", 255, (0, 255)),
        ("u2", 65535, (0, 65535)),
        ("u2", 4095, (0, 4095)),
        ("u2", 4095, (4095, 0)),
        ("f4", 1, (0, 1)),
    ],
)
def test_zero_is_white_in_a_miniswhite_tiff_under_a_value_range(dtype, top, stated):
    file = tiff(np.array([[0, top]] * 2, dtype), photometric="miniswhite")
    np.testing.assert_allclose(rows([file], f"{RANGE} = {stated}")["image"][0, 0, :, 0], [255, 0], atol=1e-3)


def gapped(mark, dtype=np.float32):
    values = np.full([8, 8], 100, dtype)
    values[:, :3] = mark
    return values


@pytest.mark.parametrize("save", [npy, np.asarray])
def test_a_value_that_is_not_finite_in_a_later_image_is_a_bad_record(save):
    images = [gapped(100)] * 3 + [gapped(np.nan), gapped(-np.inf)]
    batch = rows(list(map(save, images)), f"{RANGE} = (0, 255)", "ON_ERROR = 'mask'")
    assert batch["valid"].tolist() == [True] * 3 + [False] * 2 and np.isfinite(batch["image"]).all()


@pytest.mark.parametrize("mark", [np.nan, -9999, np.finfo(np.float32).min])
def test_an_image_s_gaps_are_black_once_they_are_named_or_if_its_file_names_them(mark):
    line = f"{RANGE} = (0, 255)"
    named = following_advice(functools.partial(rows, [npy(gapped(mark))], line), "MISSING_VALUES")
    for batch in (named, rows([tiff(gapped(mark), nodata=repr(float(mark)))], line)):
        np.testing.assert_array_equal(batch["image"][0, ..., 0], gapped(0))


def resized_depth(file, *lines):
    steps = ["Pipeline.eval = [@augment.resize(), @augment.pad_to_size()]", "resize.size = 13", "pad_to_size.size = 16"]
    images = np.zeros([1, 8, 8, 3], np.uint8)
    return rows(images, "FIELD_KINDS = {'depth': 'dense'}", *steps, *lines, depth=[file])["depth"][0, ..., 0]


@pytest.mark.parametrize(("mark", "dtype"), [(-9999, "f4"), (-9999, "i2"), (255, "u1"), (np.nan, "f4")])
def test_the_nodata_tag_is_a_dense_field_s_missing_value(mark, dtype):
    expected = np.full([16, 16], mark, np.float32)
    expected[:13, 5:13] = 100
    np.testing.assert_array_equal(resized_depth(tiff(gapped(mark, dtype), nodata=str(mark))), expected)


@pytest.mark.parametrize("mark", [np.nan, -9999])
def test_gaps_in_a_dense_field_are_refused_until_they_are_named(mark):
    depth = following_advice(functools.partial(resized_depth, npy(gapped(mark))), "MISSING_VALUES")
    np.testing.assert_array_equal(np.unique(depth), np.unique([mark, 100]))


@pytest.mark.parametrize(
    ("shape", "save"), [((48, 128, 128), npy), ((100, 20, 20), npy), ((100, 64, 48), npy), ((100, 64, 48), tiff)]
)
def test_an_array_whose_bands_could_be_first_or_last_is_refused_until_that_is_said(shape, save):
    values = np.random.RandomState(0).randint(0, 256, shape, np.uint8)
    load = functools.partial(rows, [save(values)], KEEP)
    np.testing.assert_array_equal(following_advice(load, "decode.image.axes")["image"][0], values.transpose(1, 2, 0))
    np.testing.assert_array_equal(load("decode.image.axes = 'hwc'")["image"][0], values)


@pytest.mark.parametrize(
    ("shape", "is_first"),
    [
        ((13, 64, 64), True),
        ((64, 48, 13), False),
        ((145, 145, 200), False),
        ((120, 70, 33), False),
        ((3, 50, 40), True),
    ],
)
@pytest.mark.parametrize("save", [npy, functools.partial(tiff, photometric="minisblack")], ids=["npy", "tiff"])
def test_a_plain_shape_needs_no_binding(shape, is_first, save):
    values = np.random.RandomState(0).randint(0, 256, shape, np.uint8)
    np.testing.assert_array_equal(band_files.read(save(values))[0], values.transpose(1, 2, 0) if is_first else values)


def test_arrays_with_many_bands_first_are_refused():
    with pytest.raises(ginfeed.ConfigError, match="moveaxis"):
        rows(np.zeros([1, 48, 64, 64], np.uint8), KEEP)


def test_a_tiff_s_further_pages_are_refused_unless_they_are_small_copies():
    def with_page(page):
        return python_files.rgb_or_error(encoded(photo(), "TIFF", save_all=True, append_images=[page]), True)

    assert "one page a file" in with_page(photo(seed=1))[1]
    np.testing.assert_array_equal(with_page(photo(6, 8))[0], PHOTO)


@pytest.mark.parametrize("file", [encoded(ink()), png16(GREY * np.uint16(16))], ids=["ink", "12 bits"])
def test_pack_stores_no_black_image_in_place_of_a_picture(tmp_path, capsys, file):
    write(tmp_path, {f"data/a/{n}.png": file for n in range(2)} | {"data/b/0.png": file})
    assert cli.main(["pack", "photos.gin", f"--data={tmp_path}/data", f"--out={tmp_path}/out", "--encoding=raw"])
    assert "decode.image." in capsys.readouterr().err


@pytest.mark.parametrize("save", [png16, tiff])
def test_a_hot_pixel_does_not_make_12_bits_16(save):
    values = (GREY / GREY.max() * 4095).astype(np.uint16)
    values[0, 0] = 65535
    image = following_advice(functools.partial(rows, [save(values)] * 2), RANGE)["image"][0]
    np.testing.assert_allclose(image[..., 0], values * (255 / 4095), atol=1e-3)
    assert rows([encoded(PHOTO)] * 3 + [save(values)], "ON_ERROR = 'mask'")["valid"].tolist() == [True] * 3 + [False]


def test_a_narrow_range_high_in_16_bits_is_refused_with_that_range():
    thermal = (29000 + (GREY - GREY.min()) / np.ptp(GREY) * 2000).astype(np.uint16)
    image = following_advice(functools.partial(rows, [png16(thermal)]), RANGE)["image"]
    assert 0 <= image.min() < 32 and 224 < image.max() <= 255


@pytest.mark.parametrize("mark", [-9999, -32767, 9.97e36, np.finfo(np.float32).min])
@pytest.mark.parametrize("save", [npy, np.asarray])
def test_a_mark_for_no_data_in_a_later_image_is_a_bad_record_with_advice_that_works(save, mark):
    load = functools.partial(rows, [save(gapped(100))] * 3 + [save(gapped(mark))], f"{RANGE} = (0, 255)")
    np.testing.assert_array_equal(following_advice(load, "MISSING_VALUES")["image"][3, ..., 0], gapped(0))


def test_a_mark_for_no_data_in_a_later_dense_field_is_a_bad_record():
    depths = [npy(gapped(100))] * 3 + [npy(gapped(-9999))]
    batch = rows(
        np.zeros([4, 8, 8, 3], np.uint8), "FIELD_KINDS = {'depth': 'dense'}", "ON_ERROR = 'mask'", depth=depths
    )
    assert batch["valid"].tolist() == [True] * 3 + [False]


@pytest.mark.parametrize("file", [npy(gapped(-9999)), tiff(gapped(-7), nodata="-7")], ids=["usual", "tagged"])
def test_the_advised_range_leaves_out_the_mark_for_no_data(file):
    with pytest.raises(ginfeed.Error, match=r"value_range = \(0, 255\)"):
        rows([file])


@pytest.mark.parametrize("save", [npy, np.asarray])
def test_ink_in_an_array_s_alpha_is_refused_with_a_background(save):
    load = functools.partial(rows, [save(ink())], "decode.image.has_alpha = True")
    np.testing.assert_array_equal(following_advice(load, "decode.image.background")["image"][0], laid_on(ink(), 255))


def test_a_cut_out_of_12_bits_and_a_tiff_of_one_opacity_load():
    alpha = (np.hypot(*np.mgrid[-12:12, -16:16]) < 9) * np.uint16(65535)
    cut_out = np.dstack([PHOTO * np.uint16(16) * (alpha > 0)[..., None], alpha])
    image = rows([tiff(cut_out, photometric="rgb", extrasamples=[2])], f"{RANGE} = (0, 4080)")["image"][0]
    np.testing.assert_allclose(image, cut_out[..., :3] / 16, atol=1e-3)
    veiled = encoded(np.dstack([PHOTO, np.full_like(GREY, 200)]), "TIFF")
    np.testing.assert_array_equal(rows([veiled])["image"][0], PHOTO)
