"""Helpers for the tests of the sources that read shards."""

import ast
import contextlib
import io
import re

import numpy as np
import tensorflow as tf
from hypothesis import strategies as st
from PIL import Image

import ginfeed
from ginfeed import DataError
from ginfeed.config import data_location
from ginfeed.registry.geometry import annotations


def png(shade, side=4):
    file = io.BytesIO()
    Image.new("RGB", (side, side), (shade, shade, shade)).save(file, "PNG")
    return file.getvalue()


def rows(split, indices=None):
    """Reads examples in graph, as the stream does."""
    indices = np.array(range(len(split)) if indices is None else indices, np.int64)
    dataset = tf.data.Dataset.from_tensors(indices).map(split.read).unbatch().map(split.fetch, 2)
    assert all(spec.shape.is_fully_defined() for spec in dataset.element_spec.values())
    return list(dataset.as_numpy_iterator())


def fetch(split, index):
    """Reads one example eagerly, as the replay of a bad record does."""
    row = {name: values[0] for name, values in split.read(tf.constant([index], tf.int64)).items()}
    return {name: value.numpy() for name, value in split.fetch(row).items()}


def recognized_as(path):
    return data_location.recognized_as(str(path))


@st.composite
def damaged(draw, data):
    """The bytes with a few of them overwritten, and perhaps cut short."""
    spoilt = bytearray(data)
    for place in draw(st.lists(st.integers(0, len(data) - 1), max_size=3)):
        spoilt[place] ^= draw(st.integers(1, 255))
    return bytes(spoilt[: draw(st.none() | st.integers(0, len(data)))])


def turned_jpeg(orientation):
    """A black JPEG, 64 wide and 32 high as stored, that is white in the box [8, 8, 40, 16]."""
    image, exif, file = Image.new("RGB", (64, 32)), Image.Exif(), io.BytesIO()
    image.paste("white", (8, 8, 40, 16))
    exif[0x0112] = orientation
    image.save(file, "JPEG", exif=exif)
    return file.getvalue()


def placed(example, size=(32, 64)):
    """The boxes of a fetched example, in the pixels of an upright image of this height and width."""
    return np.asarray(annotations.in_pixels(example, size)["boxes"]).tolist()


def first_batch(data):
    """The first examples of `train`, with boxes and no augmentation, padded to 64 by 64."""
    bindings = ["Pipeline.eval = [@augment.crop_or_pad()]", "augment.crop_or_pad.fill = 0", "IMAGE_SIZE = 64"]
    pipe = ginfeed.load("detection.gin", data=str(data), batch_size=2, bindings=bindings)
    return pipe.batch_at("train", 0, training=False)


def white_box(image):
    ys, xs = np.nonzero(image[..., 0] > 128)
    return [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]


def advised(message, parameter):
    """The value of the first binding of a parameter that a message offers."""
    return ast.literal_eval(re.search(rf"{parameter} = (\{{.*?\}}|'.*?')", str(message))[1])


@contextlib.contextmanager
def refused_only_if(is_damaged):
    """Lets a `DataError` pass for damaged input. Hypothesis's first example is always the intact one."""
    try:
        yield
    except DataError:
        if not is_damaged:
            raise
