"""Helpers for the tests that write image files."""

import io
import os

import numpy as np
import tensorflow as tf
from PIL import Image

from support import noise


def encoded(image, form="PNG", **options):
    file = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(file, form, **options)
    return file.getvalue()


def photo(height=24, width=32, seed=0):
    """Smooth, and unlike any of its flips."""
    return Image.fromarray(noise(1, 4, seed=seed)[0]).resize((width, height), Image.Resampling.BICUBIC)


def turned(orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    return exif


def by_pillow(data):
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))


def write(root, files):
    """`files` maps relative paths to their bytes. In a list of paths, each file holds its own path."""
    for name in files:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(files[name] if isinstance(files, dict) else os.fsencode(name))
    return root


def record(**features):
    """A serialised example. `image` and `label` go under their default keys."""
    example, keys = tf.train.Example(), {"image": "image/encoded", "label": "image/class/label"}
    for name, value in features.items():
        feature = example.features.feature[keys.get(name, name)]
        (feature.bytes_list if isinstance(value, bytes) else feature.int64_list).value.append(value)
    return example.SerializeToString(deterministic=True)


def write_shard(path, records):
    with tf.io.TFRecordWriter(str(path)) as writer:
        for each in records:
            writer.write(each)
    return path


def tiff(values, nodata=None, **options):
    import tifffile

    tags = [] if nodata is None else [(42113, "s", 0, nodata, False)]
    tifffile.imwrite(file := io.BytesIO(), values, extratags=tags, **options)
    return file.getvalue()


def npy(values):
    np.save(file := io.BytesIO(), values)
    return file.getvalue()


def png16(values):
    return tf.io.encode_png(np.atleast_3d(values).astype(np.uint16)).numpy()
