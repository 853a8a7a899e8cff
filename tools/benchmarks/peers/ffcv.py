"""FFCV, from .beton files that are written beforehand. It lacks the operations of the other rows.

Differs: it resizes by area, and its JPEGs are the photos encoded again, at full size and its default quality of 90.
"""

import itertools
from pathlib import Path

import numpy as np
from ffcv import fields, transforms
from ffcv.fields import decoders
from ffcv.loader import Loader, OrderOption
from ffcv.pipeline.operation import Operation
from ffcv.writer import DatasetWriter

from .job import CIFAR, IMAGENET, Batches, Job, Statistics, to_0_255
from .opencv import read_image

_EPOCH = 1_000_000  # examples are repeated up to this, since each epoch allocates its buffers anew
_LARGE_PAGE = 1 << 24  # a file must fit in one
_STORAGE: dict[str, dict[str, str | int]] = {
    "cifar": {"write_mode": "raw"},
    "imagenet": {"write_mode": "jpg"},
    "photos": {"write_mode": "jpg"},
    "large_photos": {"write_mode": "jpg"},
    "imagenet_raw": {"write_mode": "raw", "max_resolution": 256},
}


class _Examples:
    def __init__(self, job: Job) -> None:
        self._paths, self._labels = job.labelled()

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        return read_image(self._paths[index]), self._labels[index]


def pack(row: str, job: Job) -> None:
    columns = {"image": fields.RGBImageField(**_STORAGE[row]), "label": fields.IntField()}
    pages = {"page_size": _LARGE_PAGE} if row == "large_photos" else {}
    DatasetWriter(_beton(job), columns, num_workers=job.workers, **pages).from_indexed_dataset(_Examples(job))


def cifar(job: Job) -> Batches:
    return _stream(job, [decoders.SimpleRGBImageDecoder(), transforms.RandomTranslate(2)], CIFAR)


def imagenet(job: Job) -> Batches:
    return _stream(job, [decoders.RandomResizedCropRGBImageDecoder((224, 224))], IMAGENET)


def photos(job: Job) -> Batches:
    """Its resize antialiases already. Differs: it ignores EXIF orientations."""
    return imagenet(job)


def large_photos(job: Job) -> Batches:
    return photos(job)


def imagenet_raw(job: Job) -> Batches:
    return imagenet(job)


def _beton(job: Job) -> str:
    return str(Path(job.scratch, "train.beton"))


def _stream(job: Job, crop: list[Operation], statistics: Statistics) -> Batches:
    normalize = transforms.NormalizeImage(*map(np.array, to_0_255(statistics)), np.dtype(np.float32))
    pipelines = {"image": [*crop, transforms.RandomHorizontalFlip(), normalize], "label": [decoders.IntDecoder()]}
    count = len(_Examples(job))
    indices = np.arange(max(count, _EPOCH), dtype=np.uint64) % count
    loader = Loader(
        _beton(job), job.batch_size, job.workers, order=OrderOption.RANDOM, indices=indices, pipelines=pipelines
    )
    return itertools.chain.from_iterable(itertools.repeat(loader))
