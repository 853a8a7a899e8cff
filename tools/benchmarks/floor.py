"""Reading and decoding alone, in tf.data, keeping one pixel. CIFAR has no floor, since it is held in memory.

It takes every shortcut that leaves the decoding whole: rows in any order, and TensorFlow's default, inexact DCT.
"""

from collections.abc import Callable

import tensorflow as tf

from ginfeed.tools.benchmarks import published
from ginfeed.tools.benchmarks.peers.job import Batches, Columns, Job


def imagenet(job: Job) -> Batches:
    """Decodes only the window of a random crop."""
    return _stream(job, job.labelled(), lambda path, _: (published.area_crop(tf.io.read_file(path))[0, 0],))


def photos(job: Job) -> Batches:
    return imagenet(job)


def large_photos(job: Job) -> Batches:
    return photos(job)


def imagenet_mixed(job: Job) -> Batches:
    return imagenet(job)


def imagenet_cached(job: Job) -> Batches:
    """Decodes in every epoch, which is what the cache saves."""
    return imagenet(job)


def imagenet_randaugment(job: Job) -> Batches:
    return imagenet(job)


def simclr(job: Job) -> Batches:
    """Decodes the whole photo, once for both views."""
    return _stream(job, job.labelled(), lambda path, _: (_first_pixel(path),))


def deeplab(job: Job) -> Batches:
    def decode(image: tf.Tensor, mask: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return _first_pixel(image), tf.io.decode_png(tf.io.read_file(mask), 1)[0, 0]

    return _stream(job, job.masked(), decode)


def segmentation(job: Job) -> Batches:
    """Decodes the whole photo, where ginfeed decodes the crop's window."""
    return deeplab(job)


def mosaic(job: Job) -> Batches:
    return _stream(job, job.boxed(), lambda path, _: (_first_pixel(path),))


def _first_pixel(path: tf.Tensor) -> tf.Tensor:
    return tf.io.decode_jpeg(tf.io.read_file(path), 3)[0, 0]


def _stream(job: Job, columns: Columns, decode: Callable[..., tuple[tf.Tensor, ...]]) -> Batches:
    """Maps out of order and with fixed parallelism, so that no core waits for a slow photo or for the autotuner."""
    options = tf.data.Options()
    options.autotune.enabled = False
    options.threading.max_intra_op_parallelism = 1
    examples = tf.data.Dataset.from_tensor_slices(columns).shuffle(len(columns[0])).repeat()
    decoded = examples.map(decode, 4 * job.workers, deterministic=False)
    return decoded.batch(job.batch_size, drop_remainder=True).prefetch(1).with_options(options).as_numpy_iterator()
