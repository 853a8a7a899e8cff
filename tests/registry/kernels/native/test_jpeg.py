"""The native JPEG decoder, against TensorFlow's accurate one, which is libjpeg-turbo."""

import io
import itertools
import struct

import hypothesis
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies as st
from jpeg_support import SAMPLINGS, jpeg, picture, seeds
from kernel_support import native_ops, on_path
from PIL import Image, ImageOps

from ginfeed.registry.codecs import image_files


def by_tensorflow(file):
    return tf.io.decode_jpeg(file, 3, dct_method="INTEGER_ACCURATE").numpy()


def decoded(file, window=(), orientation=1):
    """None if the decoder declines."""
    pixels, is_decoded = native_ops().ginfeed_decode_jpeg(file, list(window), orientation)
    return pixels.numpy() if is_decoded else None


def assert_windows_agree(file, windows):
    whole = by_tensorflow(file)
    np.testing.assert_array_equal(decoded(file), whole)
    for top, left, height, width in windows:
        found = decoded(file, [top, left, height, width])
        np.testing.assert_array_equal(found, whole[top : top + height, left : left + width])


def some_window(size, random):
    top, left = (int(random.integers(side)) for side in size)
    return top, left, int(random.integers(size[0] - top)) + 1, int(random.integers(size[1] - left)) + 1


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_every_quality_gives_the_same_bytes(sampling):
    random = np.random.default_rng(0)
    for quality in range(1, 101):
        file = jpeg((43, 61), sampling, seed=quality, quality=quality, optimize=quality % 2 == 0)
        assert_windows_agree(file, [some_window((43, 61), random)])


@pytest.mark.parametrize("sampling", SAMPLINGS)
@pytest.mark.parametrize("restart", [0, 1, 4])
def test_windows_at_every_edge_of_the_image_and_of_its_blocks(sampling, restart):
    def spans(side):
        bounds = itertools.combinations([0, 1, 15, 16, 17, 32, side - 1, side], 2)
        return [(start, end - start) for start, end in bounds]

    file = jpeg((35, 70), sampling, quality=90, restart_marker_blocks=restart)
    windows = [(top, 9, height, 20) for top, height in spans(35)] + [(9, left, 9, width) for left, width in spans(70)]
    assert_windows_agree(file, windows)


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_odd_sizes(sampling):
    for height, width in [*zip(range(1, 35), range(38, 4, -1), strict=True), (1, 3001), (3001, 5)]:
        assert_windows_agree(jpeg((height, width), sampling), [(height - 1, width - 1, 1, 1)])


@hypothesis.given(st.sampled_from(SAMPLINGS), st.integers(0, 2**32 - 1), st.integers(1, 255), st.integers(0, 9))
def test_custom_tables(sampling, seed, highest, restart):
    random = np.random.default_rng(seed)
    tables = random.integers(1, highest + 1, [3, 64]).tolist()
    file = jpeg((50, 90), sampling, seed, qtables=tables, optimize=True, restart_marker_blocks=restart)
    assert_windows_agree(file, [some_window((50, 90), random)])


def saved(image, **options):
    image.save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


UNUSUAL = {
    "progressive": lambda: jpeg((40, 40), progressive=True),
    "RGB": lambda: jpeg((40, 40), "4:4:4", keep_rgb=True),
    "CMYK": lambda: saved(Image.fromarray(picture((40, 40))).convert("CMYK")),
    "narrow": lambda: jpeg((40, 4)),
    "a stretch lost": lambda: jpeg((40, 40))[:800] + b"\xff\xd9",
    "bytes left over": lambda: jpeg((40, 40))[:-2] + bytes(20) + b"\xff\xd9",
    "restarts out of order": lambda: jpeg((40, 40), restart_marker_blocks=1).replace(b"\xff\xd2", b"\xff\xd3"),
}


def read(file):
    opened = image_files.open_image(tf.constant(file), dct="accurate", apply_exif=True)
    return image_files.read(opened, (30, 1, 9, 3), dct="accurate").crop(30, 1, 9, 3).numpy()


@pytest.mark.parametrize("kind", UNUSUAL)
def test_tensorflow_decodes_what_is_unusual(kind):
    file = UNUSUAL[kind]()
    assert decoded(file) is None
    np.testing.assert_array_equal(on_path("native", read, file), by_tensorflow(file)[30:39, 1:4])


def test_a_damaged_file_is_declined_or_gives_the_same_bytes():
    random, taken = np.random.default_rng(0), 0
    for file in seeds():
        for _ in range(20):
            damaged = np.frombuffer(file, np.uint8).copy()
            damaged[random.integers(len(file), size=2)] ^= np.uint8(1 << random.integers(8))
            found = decoded(damaged.tobytes())
            if found is not None:
                taken += 1
                np.testing.assert_array_equal(found, by_tensorflow(damaged.tobytes()))
    assert 100 < taken < 1800


def test_no_start_of_a_file_is_taken_for_a_whole_one():
    file = jpeg((16, 16), orientation=1)
    for length in range(len(file)):
        assert decoded(file[:length]) is None and not native_ops().ginfeed_open_jpeg(file[:length], True).is_usual


@pytest.mark.parametrize(
    "window", [(-1, 0, 2, 2), (0, -1, 2, 2), (8, 0, 9, 2), (0, 8, 2, 9), (0, 0, 0, 2), (0, 0, 2, -2), (2**31 - 1,) * 4]
)
def test_a_window_that_is_empty_or_leaves_the_image_is_declined(window):
    assert decoded(jpeg((16, 16)), window) is None


def test_a_window_has_four_numbers():
    with pytest.raises(tf.errors.InvalidArgumentError, match="needs"):
        decoded(jpeg((16, 16)), [0, 0, 1])


@pytest.mark.parametrize("orientation", [None, *range(1, 9)])
def test_a_window_of_a_turned_photo_is_pillow_s(orientation):
    file, random = jpeg((75, 150), orientation=orientation) + b"a phone's trailer", np.random.default_rng(0)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(file))))
    assert native_ops().ginfeed_open_jpeg(file, False).size.numpy().tolist() == [75, 150]
    size, stated, is_usual = native_ops().ginfeed_open_jpeg(file, True)
    assert is_usual and tuple(size.numpy()) == upright.shape[:2] and stated == (orientation or 1)
    np.testing.assert_array_equal(decoded(file, (), stated), upright)
    for top, left, height, width in (some_window(upright.shape[:2], random) for _ in range(5)):
        found = decoded(file, (top, left, height, width), stated)
        np.testing.assert_array_equal(found, upright[top : top + height, left : left + width])


def test_a_turned_photo_that_is_declined_is_turned_too():
    file = jpeg((40, 50), orientation=6, restart_marker_blocks=1).replace(b"\xff\xd2", b"\xff\xd3")
    np.testing.assert_array_equal(on_path("native", read, file), np.rot90(by_tensorflow(file), -1)[30:39, 1:4])


def test_an_orientation_in_xmp_or_a_huge_size_is_left_to_the_slow_path():
    assert not native_ops().ginfeed_open_jpeg(jpeg((20, 30), xmp=b'<x tiff:Orientation="6"/>'), True).is_usual
    huge = jpeg((20, 30)).replace(struct.pack(">BHH", 8, 20, 30), struct.pack(">BHH", 8, 60_000, 60_000))
    assert not native_ops().ginfeed_open_jpeg(huge, False).is_usual and decoded(huge) is None
