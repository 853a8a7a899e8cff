"""Some of ginfeed's rows as a PyTorch trainer takes them: through `iterate_torch`, with the channels first."""

import tensorflow  # noqa: F401 (imports are not timed)
import torch  # noqa: F401

from ginfeed import load
from ginfeed.tools.benchmarks.peers.job import Batches, Job


def imagenet(job: Job) -> Batches:
    return _batches(job, "imagenet.gin")


def photos(job: Job) -> Batches:
    return _batches(job, "photos.gin")


def imagenet_raw(job: Job) -> Batches:
    return imagenet(job._replace(folder=job.raw_records))


def _batches(job: Job, preset: str) -> Batches:
    pipe = load(preset, data=job.folder, batch_size=job.batch_size)
    return ([batch["image"], batch["label"]] for batch in pipe.iterate_torch("train", channels_first=True))
