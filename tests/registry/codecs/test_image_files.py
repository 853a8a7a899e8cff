import io
import logging
import re
import struct
import sys
import zlib

import hypothesis
import numpy as np
import pytest
import tensorflow as tf
from file_support import by_pillow, encoded, photo, turned
from hypothesis import strategies as st
from PIL import Image, ImageOps
from record_support import damaged

import ginfeed
from ginfeed.registry.codecs import exif, image_files, pillow_files, raw_pixels
from support import joined, run_python, shared

JPEG, PNG = encoded(photo(), "JPEG"), encoded(photo())
DEEP = np.arange(24 * 32, dtype=np.uint16).reshape(24, 32) * 85


@ginfeed.augmenter("test.on_canvas")
def on_canvas(example, ctx):
    """Lets images of any size share a batch, unchanged."""
    image = tf.image.pad_to_bounding_box(example["image"], 0, 0, 40, 40)
    return {"image": tf.ensure_shape(image, [40, 40, 3]), "size": tf.shape(example["image"])[:2]}


def through_pipeline(files, *bindings):
    """Each file's pixels, or None for a bad record."""
    lines = ["Pipeline.eval = [@augment.test.on_canvas()]", "DTYPE = 'uint8'", "ON_ERROR = 'mask'", *bindings]
    pipe = ginfeed.load(data=ginfeed.from_arrays(test={"image": list(files)}), batch_size=16, bindings=lines)
    rows = joined(list(pipe.iterate("test", pad=False)))
    found = zip(rows["image"], rows["size"], rows["valid"], strict=True)
    return [image[:height, :width] if valid else None for image, (height, width), valid in found]


def upright(data):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB"))


def chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def without_adobe_marker(jpeg):
    start = jpeg.index(b"\xff\xee")
    return jpeg[:start] + jpeg[start + 16 :]


def app1(content):
    return b"\xff\xe1" + struct.pack(">H", len(content) + 2) + content


def in_jpeg(segments, offset=20):
    return JPEG[:offset] + segments + JPEG[offset:]


def in_png(kind, content):
    return PNG[:33] + chunk(kind, content) + PNG[33:]


def tiff(data, start):
    """24 by 32 RGB pixels at `start`, with the tags after the data, as libtiff writes them."""
    tags = {256: 32, 257: 24, 258: 8, 262: 2, 273: start, 277: 3, 279: 24 * 32 * 3}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<I", 8 + len(data)) + data + struct.pack("<H", len(tags)) + entries + bytes(4)


def animated(form):
    return encoded(photo(), form, save_all=True, append_images=[photo(seed=1)])


TURNED = {
    f"{form} turned {orientation}": encoded(photo(), form, exif=turned(orientation))
    for form in ("JPEG", "PNG", "WEBP")
    for orientation in range(1, 9)
}
EXIF_6, TABLES_END = turned(6).tobytes(), JPEG.index(b"\xff\xc0")
XMP, JPEG_XMP = b'<rdf:Description tiff:Orientation="6"/>', b"http://ns.adobe.com/xap/1.0/\0"
PNG_XMP, UNTURNED = b"XML:com.adobe.xmp\0", b"Exif\0\0II*\0\x08\0\0\0\0\0\0\0\0\0"
ODDLY_TURNED = {
    "JPEG with a fill byte before EXIF": in_jpeg(b"\xff" + app1(EXIF_6)),
    "JPEG with fill bytes and no JFIF": JPEG[:2] + b"\xff" * 300 + app1(EXIF_6) + JPEG[20:],
    "JPEG with stray bytes before EXIF": in_jpeg(b"\0\0\1" + app1(EXIF_6)),
    "JPEG with EXIF after its tables": in_jpeg(app1(EXIF_6), TABLES_END),
    "JPEG with EXIF in two segments": in_jpeg(app1(EXIF_6[:16]) + app1(EXIF_6[:6] + EXIF_6[16:])),
    "JPEG with EXIF's name twice": in_jpeg(app1(EXIF_6[:6] + EXIF_6)),
    "JPEG with XMP": in_jpeg(app1(JPEG_XMP + XMP)),
    "JPEG with an element of XMP": in_jpeg(app1(JPEG_XMP + b"\xff<tiff:Orientation>6</tiff:Orientation>")),
    "JPEG with XMP and silent EXIF": in_jpeg(app1(UNTURNED) + app1(JPEG_XMP + XMP)),
    "JPEG whose EXIF overrules XMP": in_jpeg(app1(JPEG_XMP + XMP.replace(b"6", b"3")) + app1(EXIF_6)),
    "PNG with a JPEG's EXIF": in_png(b"eXIf", EXIF_6),
    "PNG with XMP": in_png(b"iTXt", PNG_XMP + b"\0\0\0\0" + XMP),
    "PNG with compressed XMP": in_png(b"iTXt", PNG_XMP + b"\1\0\0\0" + zlib.compress(XMP)),
    "PNG with ImageMagick's EXIF": in_png(
        b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(b"\nexif\n32\n" + EXIF_6.hex().encode())
    ),
    "WebP with XMP": encoded(photo(), "WEBP", xmp=XMP),
}
FILES = {
    **{
        f"JPEG whose EXIF of {n} overrules XMP": in_jpeg(app1(turned(n).tobytes()) + app1(JPEG_XMP + XMP))
        for n in (0, 1, 9)
    },
    "JPEG with EXIF in a comment": in_jpeg(b"\xff\xfe" + app1(EXIF_6 + b"\xff\xe1")[2:]),
    "JPEG": JPEG,
    "grey JPEG": encoded(photo().convert("L"), "JPEG"),
    "CMYK JPEG": encoded(photo().convert("CMYK"), "JPEG"),
    "CMYK JPEG without Adobe's marker": without_adobe_marker(encoded(photo().convert("CMYK"), "JPEG")),
    "progressive JPEG": encoded(photo(), "JPEG", progressive=True),
    "JPEG with trailing bytes": JPEG + b"\0 and more",
    "JPEG with a second image": animated("MPO"),
    "PNG with trailing bytes": PNG + b"\n",
    "PNG with EXIF after its pixels": PNG[:-12] + chunk(b"eXIf", turned(6).tobytes()[6:]) + PNG[-12:],
    "WebP with alpha": encoded(photo().convert("RGBA"), "WEBP", lossless=True),
    "palette BMP": encoded(photo().convert("P"), "BMP"),
    "1-bit BMP": encoded(photo().convert("1"), "BMP"),
    "transparent GIF": encoded(photo().convert("P"), "GIF", transparency=3),
    "LZW TIFF": encoded(photo(), "TIFF", compression="tiff_lzw"),
    **{f"animated {form}": animated(form) for form in ("GIF", "WEBP", "PNG")},
    **{f"one pixel of {form}": encoded(photo(1, 1), form) for form in ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")},
    "TIFF whose first pixels spell Canon's mark": tiff(b"CR\x02\0" * 576, 8),
    "TIFF whose first pixel is (67, 82, 60)": tiff(b"CR<" * 768, 8),
    **TURNED,
    **ODDLY_TURNED,
}
KNOWN = {
    **{f"16-bit {form}": (encoded(DEEP, form), np.dstack([DEEP >> 8] * 3)) for form in ("PNG", "TIFF", "PPM")},
    "raw": (raw_pixels.encode(np.asarray(photo())), np.asarray(photo())),
}
THUMBNAIL = b"\xff\xe1" + struct.pack(">H", len(JPEG) + 2) + JPEG
REFUSED = [
    (b"", "is empty"),
    (JPEG[:-40], "truncated"),
    (JPEG[:3], "truncated"),
    (JPEG[:2] + THUMBNAIL + JPEG[2:-40], "truncated"),
    (PNG[:-40], "truncated"),
    (PNG[:9], "truncated"),
    (encoded(photo(), "WEBP")[:-40], "truncated"),
    (encoded(photo(), "BMP")[:-40], "truncated"),
    (b"just words", "not an image"),
    (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC"),
    (b"<?xml version='1.0'?>\n<svg/>", "SVG"),
    (b"<!DOCTYPE html><svg/>404", "HTML"),
    (encoded(photo(), "EPS"), "PostScript"),
    (b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
    (encoded(DEEP.astype(np.float32), "TIFF"), "floating"),
    (encoded(photo(), "TIFF", tiffinfo={254: 1}), "camera's raw"),
    (tiff(b"CR\x02\0" + bytes(4 + 24 * 32 * 3), 16), "camera's raw"),
    (raw_pixels.NAME + b"\x02" + bytes(100), "Upgrade"),
]


@pytest.fixture(scope="module")
def images():
    files = {**FILES, **{name: data for name, (data, _) in KNOWN.items()}}
    return dict(zip(files, through_pipeline(files.values()), strict=True))


@pytest.mark.parametrize("name", FILES)
def test_file_gives_the_image_that_pillow_shows(images, name):
    np.testing.assert_allclose(images[name].astype(int), upright(FILES[name]), atol=name == "CMYK JPEG")


@pytest.mark.parametrize("name", ODDLY_TURNED)
def test_orientation_is_found_wherever_it_is_stored(images, name):
    np.testing.assert_array_equal(images[name], np.rot90(by_pillow(ODDLY_TURNED[name]), -1))
    assert image_files.orientation(tf.constant(ODDLY_TURNED[name])) == pillow_files.orientation(ODDLY_TURNED[name]) == 6


@pytest.mark.parametrize("name", KNOWN)
def test_deep_and_raw_files_give_the_values_written(images, name):
    np.testing.assert_array_equal(images[name], KNOWN[name][1])


def test_ignoring_exif_gives_the_pixels_as_stored():
    found = through_pipeline(TURNED.values(), "decode.image.exif = 'ignore'")
    for pixels, data in zip(found, TURNED.values(), strict=True):
        np.testing.assert_array_equal(pixels, by_pillow(data))


@pytest.mark.filterwarnings("ignore:Palette images")
def test_every_file_of_pngsuite_equals_pillow_unless_it_is_a_corrupt_one():
    paths = sorted(shared("data/pngsuite").glob("*.png"))
    assert len(paths) > 150
    for path, pixels in zip(paths, through_pipeline(path.read_bytes() for path in paths), strict=True):
        if path.name.startswith("x"):
            assert pixels is None, path.name
        elif (image := Image.open(path)).mode.startswith("I"):  # which Pillow would clip
            np.testing.assert_array_equal(pixels, np.dstack([np.asarray(image) >> 8] * 3), path.name)
        else:
            np.testing.assert_array_equal(pixels, upright(path.read_bytes()), path.name)


def test_unreadable_files_are_refused_with_their_cause(caplog):
    with caplog.at_level(logging.WARNING, "ginfeed"):
        assert through_pipeline(data for data, _ in REFUSED) == [None] * len(REFUSED)
    messages = [each.getMessage() for each in caplog.records if each.name == "ginfeed"]
    for row, ((_, cause), message) in enumerate(zip(REFUSED, messages, strict=True)):
        assert re.search(rf"row {row} .*{cause}", message) and "node" not in message


@tf.function(input_signature=[tf.TensorSpec([], tf.string), tf.TensorSpec([4], tf.int32)], autograph=False)
def window_of(data, window):
    opened = image_files.open_image(data, dct="accurate", apply_exif=True)
    return image_files.read(opened, tuple(tf.unstack(window)), dct="accurate").crop(*tf.unstack(window))


@hypothesis.given(st.sampled_from([*FILES, *KNOWN]).filter(lambda name: "one pixel" not in name), st.data())
def test_window_equals_that_part_of_the_whole(images, name, data):
    top, left, height, width = (data.draw(st.integers(least, 12)) for least in (0, 0, 1, 1))
    found = window_of(FILES.get(name) or KNOWN[name][0], [top, left, height, width])
    np.testing.assert_array_equal(found, images[name][top : top + height, left : left + width])


@pytest.mark.parametrize("progressive", [False, True])
def test_cut_jpeg_fails_even_for_a_window_above_the_cut(progressive):
    whole = encoded(photo(200, 64), "JPEG", progressive=progressive)
    for length in range(len(whole) - 1, 0, -37):
        for tail in (b"", bytes(50)):
            with pytest.raises(tf.errors.InvalidArgumentError):
                window_of(whole[:length] + tail, [0, 0, 8, 8])


def test_window_of_a_jpeg_with_a_broken_stream_fails_or_is_untouched_by_it():
    whole = encoded(photo(200, 64), "JPEG", quality=95)
    broken = whole[: len(whole) * 2 // 3] + b"\xff\xa0" + whole[len(whole) * 2 // 3 :]
    np.testing.assert_array_equal(window_of(broken, [0, 0, 16, 64]), by_pillow(whole)[:16])
    with pytest.raises(tf.errors.InvalidArgumentError):
        window_of(broken, [184, 0, 16, 64])


@hypothesis.given(
    st.sampled_from([TURNED["JPEG turned 6"], ODDLY_TURNED["JPEG with XMP"], TURNED["PNG turned 6"], KNOWN["raw"][0]]),
    st.data(),
)
def test_damaged_header_gives_an_image_or_a_plain_failure(whole, data):
    spoilt = data.draw(damaged(whole[:80])) + data.draw(st.sampled_from([b"", whole[80:]]))
    try:
        assert window_of(spoilt, [0, 0, 1, 1]).shape == (1, 1, 3)
    except tf.errors.InvalidArgumentError:
        assert spoilt != whole


@hypothesis.given(st.sampled_from("<>"), st.integers(1, 8), st.data())
def test_orientation_is_read_in_both_byte_orders_and_survives_damage(endian, orientation, data):
    tags = turned(orientation)
    tags[0x10F], tags.endian = "maker", endian
    block = tags.tobytes()[6:]
    assert exif.orientation(tf.constant(block)) == orientation
    assert 1 <= exif.orientation(tf.constant(data.draw(damaged(block)))) <= 8


UNDER_A_MEMORY_CAP = """
import pathlib, resource, sys
import tensorflow as tf
import ginfeed
from ginfeed.registry.codecs import image_files

def attempt(action):
    try:
        action()
    except (ginfeed.DataError, tf.errors.InvalidArgumentError) as error:
        print(" ".join(str(error).split()))

root = pathlib.Path(sys.argv[1])
opened = lambda path: image_files.open_image(tf.constant(path.read_bytes()), dct="accurate", apply_exif=True)
opened(root / "small")  # starts the threads, whose stacks count too
used = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**29,) * 2)
for path in root.glob("huge.*"):
    attempt(lambda: opened(path))
for data in (f"folder:{root}/folder", f"tfrecord:{root}/train.tfrecord"):
    attempt(lambda: ginfeed.load(data=data, batch_size=1).info("train"))
"""


def masked_crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 * (crc & 1))
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


@pytest.mark.skipif(not sys.platform.startswith("linux"), reason="caps memory as Linux does")
def test_too_many_pixels_or_bytes_are_refused_before_allocating(tmp_path):
    bmp, frame, side = encoded(photo(), "BMP"), JPEG.index(b"\xff\xc0") + 5, 20_000
    (tmp_path / "small").write_bytes(bmp)
    (tmp_path / "huge.jpg").write_bytes(JPEG[:frame] + struct.pack(">HH", side, side) + JPEG[frame + 4 :])
    (tmp_path / "huge.png").write_bytes(
        PNG[:8] + chunk(b"IHDR", struct.pack(">II", side, side) + PNG[24:29]) + PNG[33:]
    )
    (tmp_path / "huge.bmp").write_bytes(bmp[:18] + struct.pack("<ii", side, side) + bmp[26:])
    (tmp_path / "folder/slides").mkdir(parents=True)
    length = struct.pack("<Q", 2**31)
    for name, start in (("folder/slides/one.tif", b"II*\0"), ("train.tfrecord", length + masked_crc32c(length))):
        with open(tmp_path / name, "wb") as file:
            file.write(start)
            file.truncate(2**31 + 16)  # sparse
    lines = run_python("-c", UNDER_A_MEMORY_CAP, tmp_path).splitlines()
    assert ["more than 178,956,970 pixels" in line for line in lines] == [True] * 3 + [False] * 2
    assert all("the limit is 1,073,741,824" in line for line in lines[3:])
