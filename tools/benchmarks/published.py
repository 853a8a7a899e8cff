"""The recipes as they are usually written: one tf.data map for each example, in stock TensorFlow ops."""

import tensorflow as tf

from ginfeed.tools.benchmarks import published_ops
from ginfeed.tools.benchmarks.peers.job import CIFAR, IMAGENET, Batches, Job, to_0_255
from ginfeed.tools.benchmarks.peers.tf_data import decode_cifar, pad_crop_flip, stream
from ginfeed.tools.benchmarks.published_ops import Op


def cifar(job: Job) -> Batches:
    return _cifar(job, _normalize_cifar)


def cifar_randaugment(job: Job) -> Batches:
    ops = published_ops.garden_ops(32)
    return _cifar(job, lambda image: _normalize_cifar(published_ops.randaugment(image, ops, 2)))


def cifar_augmix(job: Job) -> Batches:
    ops = published_ops.baseline_ops(32, 100.0)
    return _cifar(job, lambda image: published_ops.augmix(image, ops, _normalize_cifar))


def imagenet(job: Job) -> Batches:
    return _imagenet(job, lambda image: image)


def photos(job: Job) -> Batches:
    """Differs: it ignores EXIF orientations."""
    return _imagenet(job, lambda image: image, antialias=True)


def large_photos(job: Job) -> Batches:
    return photos(job)


def imagenet_randaugment(job: Job) -> Batches:
    ops = published_ops.garden_ops(224)
    return _imagenet(job, lambda image: tf.cast(published_ops.randaugment(image, ops, 2), tf.float32))


def imagenet_raw(job: Job) -> Batches:
    """There is no published raw form, so this reads the original JPEGs."""
    return imagenet(job)


def simclr(job: Job) -> Batches:
    def view(image: tf.Tensor) -> tf.Tensor:
        corner, size = _window(tf.shape(image), cover=0.1, attempts=100)
        image = tf.image.resize(tf.slice(image, corner, size), [224, 224], "bicubic")
        image = tf.image.random_flip_left_right(tf.ensure_shape(image, [224, 224, 3]))
        image = published_ops.maybe(0.8, published_ops.color_jitter, image)
        image = published_ops.maybe(0.2, published_ops.grey, image)
        image = published_ops.maybe(0.5, published_ops.gaussian_blur, image)
        return tf.clip_by_value(tf.image.resize(image, [224, 224]), 0.0, 1.0)

    def prepare(path: tf.Tensor, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        image = tf.image.convert_image_dtype(tf.io.decode_jpeg(tf.io.read_file(path), 3), tf.float32)
        return tf.concat([view(image), view(image)], -1), label

    return stream(job, job.labelled(), prepare)


def deeplab(job: Job) -> Batches:
    """Resizes, pads, crops and flips whole float images, one after another."""

    def prepare(image_path: tf.Tensor, mask_path: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        image = tf.cast(tf.io.decode_jpeg(tf.io.read_file(image_path), 3), tf.float32)
        mask = tf.cast(tf.io.decode_png(tf.io.read_file(mask_path), 1), tf.int32)
        scale = 0.25 * tf.cast(tf.random.uniform([], 2, 9, tf.int32), tf.float32)
        size = tf.cast(tf.cast(tf.shape(image)[:2], tf.float32) * scale, tf.int32)
        image = tf.raw_ops.ResizeBilinear(images=image[None], size=size, align_corners=True)[0]
        mask = tf.raw_ops.ResizeNearestNeighbor(images=mask[None], size=size, align_corners=True)[0]
        canvas = tf.maximum(size, 513)
        pad_at, crop_at = (tf.random.uniform([2], 0, 2**30, tf.int32) % (canvas - s + 1) for s in (size, 513))
        flips = tf.random.uniform([]) < 0.5

        def padded_and_cropped(pixels: tf.Tensor, fill: float) -> tf.Tensor:
            padded = tf.image.pad_to_bounding_box(pixels - fill, *tf.unstack(pad_at), *tf.unstack(canvas)) + fill
            cropped = tf.image.crop_to_bounding_box(padded, *tf.unstack(crop_at), 513, 513)
            return tf.cond(flips, lambda: tf.reverse(cropped, [1]), lambda: cropped)

        return padded_and_cropped(image, 127.5), padded_and_cropped(mask, 255)

    return stream(job, job.masked(), prepare)


def area_crop(data: tf.Tensor) -> tf.Tensor:
    """The fused JPEG decode and crop that Model Garden uses."""
    shape = tf.image.extract_jpeg_shape(data)
    corner, size = _window(shape, cover=0.08, attempts=10)
    side = tf.cast(0.875 * tf.cast(tf.reduce_min(shape[:2]), tf.float32), tf.int32)
    centre = tf.stack([(shape[0] - side) // 2, (shape[1] - side) // 2, side, side])
    window = tf.where(tf.reduce_all(size[:2] == shape[:2]), centre, tf.concat([corner[:2], size[:2]], 0))
    return tf.image.decode_and_crop_jpeg(data, window, channels=3)


def _window(shape: tf.Tensor, cover: float, attempts: int) -> tuple[tf.Tensor, tf.Tensor]:
    corner, size, _ = tf.image.sample_distorted_bounding_box(
        shape, [[[0.0, 0.0, 1.0, 1.0]]], min_object_covered=cover, aspect_ratio_range=(3 / 4, 4 / 3),
        area_range=(0.08, 1.0), max_attempts=attempts,
    )  # fmt: skip
    return corner, size


def _cifar(job: Job, finish: Op) -> Batches:
    return stream(job, job.labelled(), lambda image, n: (finish(pad_crop_flip(image)), n), cached=decode_cifar)


def _normalize_cifar(image: tf.Tensor) -> tf.Tensor:
    mean, std = CIFAR
    return (tf.image.convert_image_dtype(image, tf.float32) - mean) / std


def _imagenet(job: Job, augment: Op, antialias: bool = False) -> Batches:
    mean, std = to_0_255(IMAGENET)

    def prepare(path: tf.Tensor, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        image = tf.image.random_flip_left_right(area_crop(tf.io.read_file(path)))
        return (augment(tf.image.resize(image, [224, 224], antialias=antialias)) - mean) / std, label

    return stream(job, job.labelled(), prepare)
