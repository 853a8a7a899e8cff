"""ginfeed's rows: its presets, as they are. A baseline runs this file too, so it keeps to public names.

Run as a module, with a job as JSON, it fills that job's disk cache.
"""

from __future__ import annotations

import importlib.util
import json
import os
import sys
from functools import cache
from typing import TYPE_CHECKING

import tensorflow  # noqa: F401 (its import is not timed)

from ginfeed import Pipeline, load

if TYPE_CHECKING:
    from ginfeed.tools.benchmarks.peers.job import Batches, Job


def cifar(job: Job) -> Batches:
    return _batches(job, "cifar10.gin")


def cifar_randaugment(job: Job) -> Batches:
    return _batches(job, "cifar10.gin", "augment/randaugment.gin")


def cifar_augmix(job: Job) -> Batches:
    return _batches(job, "cifar10.gin", "augment/augmix.gin")


def imagenet(job: Job) -> Batches:
    return _batches(job, "imagenet.gin")


def photos(job: Job) -> Batches:
    return _batches(job, "photos.gin")


def large_photos(job: Job) -> Batches:
    return photos(job)


def imagenet_mixed(job: Job) -> Batches:
    return _batches(job, "imagenet.gin", "mix/mixup_cutmix.gin")


def imagenet_randaugment(job: Job) -> Batches:
    return _batches(job, "imagenet.gin", "augment/randaugment.gin")


def imagenet_raw(job: Job) -> Batches:
    return imagenet(job._replace(folder=job.raw_records))


def imagenet_cached(job: Job) -> Batches:
    os.environ["GINFEED_CACHE"] = job.disk_cache
    return _batches(job, "imagenet.gin", bindings="CACHE = 'disk'")


def deit(job: Job) -> Batches:
    return _batches(job, "deit.gin")


def dino(job: Job) -> Batches:
    return _batches(job, "dino.gin", fields=("global_image", "local_image", "label"))


def simclr(job: Job) -> Batches:
    return _batches(job, "simclr.gin")


def deeplab(job: Job) -> Batches:
    return _batches(job, "deeplab.gin", fields=("image", "mask"))


def segmentation(job: Job) -> Batches:
    return _batches(job, "segmentation.gin", fields=("image", "mask"))


def mosaic(job: Job) -> Batches:
    return _batches(job, "yolo.gin", fields=("image", "boxes", "boxes_label"))


def about() -> str:
    """Which kernels run."""
    if not importlib.util.find_spec("ginfeed.registry.kernels.native"):
        return "This release has no native kernels."
    return importlib.import_module("ginfeed.registry.kernels.native").summary()


def _batches(
    job: Job, *files: str, fields: tuple[str, ...] = ("image", "label"), bindings: str | None = None
) -> Batches:
    batches = _pipeline(files, job.folder, job.batch_size, bindings).iterate("train", start_step=job.start_step)
    return ([batch[name] for name in fields] for batch in batches)


@cache
def _pipeline(files: tuple[str, ...], data: str, batch_size: int, bindings: str | None) -> Pipeline:
    return load(*files, data=data, batch_size=batch_size, bindings=bindings)


def _fill_disk_cache(job: Job) -> None:
    """Streams the first epoch."""
    batches = imagenet_cached(job)
    for _ in range(0, len(job.labelled()[0]), job.batch_size):
        next(batches)


if __name__ == "__main__":
    from ginfeed.tools.benchmarks.peers import job

    _fill_disk_cache(job.Job(**json.loads(sys.argv[1])))
