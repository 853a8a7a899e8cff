"""Reading and decoding alone, in tf.data, keeping one pixel. CIFAR has no floor, since it is held in memory."""

import tensorflow as tf

from ginfeed.tools.benchmarks import published
from ginfeed.tools.benchmarks.peers.job import Batches, Job
from ginfeed.tools.benchmarks.peers.tf_data import stream


def imagenet(job: Job) -> Batches:
    """Decodes only the window of a random crop."""
    return stream(job, job.labelled(), lambda path, _: (published.area_crop(tf.io.read_file(path))[0, 0],))


def imagenet_randaugment(job: Job) -> Batches:
    return imagenet(job)


def simclr(job: Job) -> Batches:
    """Decodes the whole photo, once for both views."""
    return stream(job, job.labelled(), lambda path, _: (_first_pixel(path),))


def deeplab(job: Job) -> Batches:
    def decode(image: tf.Tensor, mask: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return _first_pixel(image), tf.io.decode_png(tf.io.read_file(mask), 1)[0, 0]

    return stream(job, job.masked(), decode)


def _first_pixel(path: tf.Tensor) -> tf.Tensor:
    return tf.io.decode_jpeg(tf.io.read_file(path), 3)[0, 0]
