"""The recipes as they are usually written: one tf.data map for each example, in stock TensorFlow ops."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf

_AUTOTUNE = tf.data.AUTOTUNE


def _files(folder: str) -> tf.data.Dataset:
    paths = sorted(Path(folder).glob("train/*/*"))
    classes = sorted({path.parent.name for path in paths})
    labels = [classes.index(path.parent.name) for path in paths]
    return tf.data.Dataset.from_tensor_slices(([str(path) for path in paths], labels))


def _stream(examples: tf.data.Dataset, prepare: Callable[[tf.Tensor], tf.Tensor], batch_size: int) -> Any:
    endless = examples.shuffle(len(examples)).repeat()
    prepared = endless.map(lambda image, label: {"image": prepare(image), "label": label}, _AUTOTUNE)
    return prepared.batch(batch_size, drop_remainder=True).prefetch(_AUTOTUNE).as_numpy_iterator()


def cifar(folder: str, batch_size: int) -> Any:
    """Decoded once and kept in memory, as ginfeed's preset does."""

    def prepare(image: tf.Tensor) -> tf.Tensor:
        image = tf.image.resize_with_crop_or_pad(image, 36, 36)
        image = tf.image.random_flip_left_right(tf.image.random_crop(image, [32, 32, 3]))
        return (tf.image.convert_image_dtype(image, tf.float32) - (0.4914, 0.4822, 0.4465)) / (0.2470, 0.2435, 0.2616)

    def decode(path: tf.Tensor, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.ensure_shape(tf.io.decode_jpeg(tf.io.read_file(path), 3), [32, 32, 3]), label

    return _stream(_files(folder).map(decode, _AUTOTUNE).cache(), prepare, batch_size)


def imagenet(folder: str, batch_size: int) -> Any:
    """With the fused JPEG decode and crop that Model Garden uses."""

    def prepare(path: tf.Tensor) -> tf.Tensor:
        image = tf.image.random_flip_left_right(_area_crop(tf.io.read_file(path)))
        image = tf.image.resize(image, [224, 224])
        return (image - (123.675, 116.28, 103.53)) / (58.395, 57.12, 57.375)

    return _stream(_files(folder), prepare, batch_size)


def _area_crop(data: tf.Tensor) -> tf.Tensor:
    shape = tf.image.extract_jpeg_shape(data)
    corner, size, _ = tf.image.sample_distorted_bounding_box(
        shape, [[[0.0, 0.0, 1.0, 1.0]]], min_object_covered=0.08, aspect_ratio_range=(3 / 4, 4 / 3),
        area_range=(0.08, 1.0), max_attempts=10,
    )  # fmt: skip
    side = tf.cast(0.875 * tf.cast(tf.reduce_min(shape[:2]), tf.float32), tf.int32)
    centre = tf.stack([(shape[0] - side) // 2, (shape[1] - side) // 2, side, side])
    window = tf.where(tf.reduce_all(size[:2] == shape[:2]), centre, tf.concat([corner[:2], size[:2]], 0))
    return tf.image.decode_and_crop_jpeg(data, window, channels=3)
