"""ginfeed's rows: its presets, as they are."""

from functools import cache

import tensorflow  # noqa: F401 (its import is not timed)

import ginfeed
from ginfeed.tools.benchmarks.peers.job import Batches, Job


def cifar(job: Job) -> Batches:
    return _batches(job, "cifar10.gin")


def cifar_randaugment(job: Job) -> Batches:
    return _batches(job, "cifar10.gin", "augment/randaugment.gin")


def cifar_augmix(job: Job) -> Batches:
    return _batches(job, "cifar10.gin", "augment/augmix.gin")


def imagenet(job: Job) -> Batches:
    return _batches(job, "imagenet.gin")


def imagenet_randaugment(job: Job) -> Batches:
    return _batches(job, "imagenet.gin", "augment/randaugment.gin")


def imagenet_raw(job: Job) -> Batches:
    return imagenet(job._replace(folder=job.raw_records))


def simclr(job: Job) -> Batches:
    return _batches(job, "simclr.gin")


def deeplab(job: Job) -> Batches:
    return _batches(job, "deeplab.gin", target="mask")


def _batches(job: Job, *files: str, target: str = "label") -> Batches:
    batches = _pipeline(files, job.folder, job.batch_size).iterate("train", start_step=job.start_step)
    return ((batch["image"], batch[target]) for batch in batches)


@cache
def _pipeline(files: tuple[str, ...], data: str, batch_size: int) -> "ginfeed.Pipeline":
    return ginfeed.load(*files, data=data, batch_size=batch_size)
