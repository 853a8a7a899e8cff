"""The recipes as they are usually written: one tf.data map for each example, in stock TensorFlow ops."""

from collections.abc import Callable
from pathlib import Path

import tensorflow as tf

from ginfeed.tools.benchmarks import published_ops

_AUTOTUNE = tf.data.AUTOTUNE


def _files(folder: str) -> tf.data.Dataset:
    paths = sorted(Path(folder).glob("train/*/*"))
    classes = sorted({path.parent.name for path in paths})
    labels = [classes.index(path.parent.name) for path in paths]
    return tf.data.Dataset.from_tensor_slices(([str(path) for path in paths], labels))


def _stream(examples: tf.data.Dataset, prepare: Callable[[tf.Tensor], tf.Tensor], batch_size: int) -> tf.data.Dataset:
    endless = examples.shuffle(len(examples)).repeat()
    prepared = endless.map(lambda image, label: {"image": prepare(image), "label": label}, _AUTOTUNE)
    return prepared.batch(batch_size, drop_remainder=True).prefetch(_AUTOTUNE)


def cifar(folder: str, batch_size: int, augment: str = "") -> tf.data.Dataset:
    """Decoded once and kept in memory, as ginfeed's preset does."""

    def normalize(image: tf.Tensor) -> tf.Tensor:
        return (tf.image.convert_image_dtype(image, tf.float32) - (0.4914, 0.4822, 0.4465)) / (0.2470, 0.2435, 0.2616)

    def prepare(image: tf.Tensor) -> tf.Tensor:
        image = tf.image.resize_with_crop_or_pad(image, 36, 36)
        image = tf.image.random_flip_left_right(tf.image.random_crop(image, [32, 32, 3]))
        if augment == "augmix":
            return published_ops.augmix(image, published_ops.baseline_ops(32, 100.0), normalize)
        return normalize(published_ops.randaugment(image, published_ops.garden_ops(32), 2) if augment else image)

    def decode(path: tf.Tensor, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.ensure_shape(tf.io.decode_jpeg(tf.io.read_file(path), 3), [32, 32, 3]), label

    return _stream(_files(folder).map(decode, _AUTOTUNE).cache(), prepare, batch_size)


def imagenet(folder: str, batch_size: int, augment: str = "") -> tf.data.Dataset:
    """With the fused JPEG decode and crop that Model Garden uses."""

    def prepare(path: tf.Tensor) -> tf.Tensor:
        image = tf.image.random_flip_left_right(_area_crop(tf.io.read_file(path)))
        image = tf.image.resize(image, [224, 224])
        if augment:
            image = tf.cast(published_ops.randaugment(image, published_ops.garden_ops(224), 2), tf.float32)
        return (image - (123.675, 116.28, 103.53)) / (58.395, 57.12, 57.375)

    return _stream(_files(folder), prepare, batch_size)


def deeplab(folder: str, batch_size: int) -> tf.data.Dataset:
    """Resizes, pads, crops and flips whole float images, one after another."""

    def prepare(image_path: tf.Tensor, mask_path: tf.Tensor) -> dict[str, tf.Tensor]:
        image = tf.cast(tf.io.decode_jpeg(tf.io.read_file(image_path), 3), tf.float32)
        mask = tf.cast(tf.io.decode_png(tf.io.read_file(mask_path), 1), tf.int32)
        scale = 0.25 * tf.cast(tf.random.uniform([], 2, 9, tf.int32), tf.float32)
        size = tf.cast(tf.cast(tf.shape(image)[:2], tf.float32) * scale, tf.int32)
        image = tf.raw_ops.ResizeBilinear(images=image[None], size=size, align_corners=True)[0]
        mask = tf.raw_ops.ResizeNearestNeighbor(images=mask[None], size=size, align_corners=True)[0]
        canvas = tf.maximum(size, 513)
        pad_at, crop_at = (tf.random.uniform([2], 0, 2**30, tf.int32) % (canvas - s + 1) for s in (size, 513))
        flips = tf.random.uniform([]) < 0.5

        def placed(pixels: tf.Tensor, fill: float) -> tf.Tensor:
            padded = tf.image.pad_to_bounding_box(pixels - fill, *tf.unstack(pad_at), *tf.unstack(canvas)) + fill
            cropped = tf.image.crop_to_bounding_box(padded, *tf.unstack(crop_at), 513, 513)
            return tf.cond(flips, lambda: tf.reverse(cropped, [1]), lambda: cropped)

        return {"image": placed(image, 127.5), "mask": placed(mask, 255)}

    return _pairs(folder, prepare, batch_size)


def decoding(folder: str, batch_size: int) -> tf.data.Dataset:
    """Only reads and decodes images and masks, and keeps one pixel: no recipe on whole pictures can be faster."""

    def decode(*paths: tf.Tensor) -> dict[str, tf.Tensor]:
        image, mask = map(tf.io.read_file, paths)
        return {"image": tf.io.decode_jpeg(image, 3)[0, 0], "mask": tf.io.decode_png(mask, 1)[0, 0]}

    return _pairs(folder, decode, batch_size)


def _pairs(folder: str, prepare: Callable[..., dict[str, tf.Tensor]], batch_size: int) -> tf.data.Dataset:
    paths = tuple(sorted(map(str, Path(folder).glob(f"train/{kind}/*"))) for kind in ("images", "masks"))
    endless = tf.data.Dataset.from_tensor_slices(paths).shuffle(len(paths[0])).repeat().map(prepare, _AUTOTUNE)
    return endless.batch(batch_size, drop_remainder=True).prefetch(_AUTOTUNE)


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
