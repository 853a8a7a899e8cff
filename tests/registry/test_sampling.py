"""Sampling once gives what TensorFlow's ops give one after another."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import ginfeed
from ginfeed import Crop, Flip, Pad, Resize
from ginfeed.registry.deferred import Deferred
from support import noise, shared

FILTERS = [("bilinear", False), ("bicubic", False), ("bilinear", True), ("bicubic", True)]


@st.composite
def chains(draw):
    def crop(height, width):
        top, left = draw(st.integers(0, height - 1)), draw(st.integers(0, width - 1))
        return Crop(top, left, draw(st.integers(1, height - top)), draw(st.integers(1, width - left)))

    def flip():
        return Flip(draw(st.booleans()), draw(st.booleans()))

    size, resized = (draw(st.tuples(st.integers(1, 60), st.integers(1, 60))) for _ in range(2))
    method, antialias = draw(st.sampled_from(FILTERS))
    resize = Resize(*resized, method, antialias, method == "bilinear" and not antialias and draw(st.booleans()))
    pad = Pad(draw(st.integers(0, 9)), draw(st.integers(0, 9)), resized[0] + 9, resized[1] + 9, 7.5)
    return size, [flip(), crop(*size), flip(), resize, flip(), pad, flip(), crop(pad.height, pad.width), flip()]


@given(chains(), st.booleans())
def test_any_chain_equals_its_moves_in_turn(chain, is_fixed):
    size, moves = chain
    image = tf.constant(noise(1, *size)[0])
    for pixels, ignore_label in ((image, None), (tf.cast(image[..., :1], tf.int32), -1)):
        picture = Deferred.of(pixels, ignore_label)
        picture = picture if is_fixed else picture._replace(extents=(tuple(map(tf.constant, size)),))
        for move in moves:
            picture = picture.then(move)
        assert picture.is_sampled
        np.testing.assert_allclose(picture.render(), picture.moved(), atol=0 if ignore_label else 0.01)


@pytest.mark.parametrize(("method", "antialias"), FILTERS[1:3])
def test_photos_are_resized_as_tensorflow_does(method, antialias):
    lines = {"NORMALIZE": [], "CENTER_CROP": [], "IMAGE_SIZE": (90, 400), "resize.method": method}
    lines["resize.antialias"] = antialias
    pipe = ginfeed.load("imagenet.gin", data=shared("data/photos"), batch_size=8, bindings=lines)
    for index, image in enumerate(pipe.batch_at("validation", 0)["image"]):
        file = tf.io.read_file(pipe.describe("validation", index))
        pixels = tf.io.decode_jpeg(file, 3, dct_method="INTEGER_ACCURATE")
        np.testing.assert_allclose(image, tf.image.resize(pixels, (90, 400), method, antialias=antialias), atol=0.02)
