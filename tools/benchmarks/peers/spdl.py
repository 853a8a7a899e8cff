"""SPDL: a pipeline of threads around FFmpeg's decoder and filters. It has no normalisation, so that is OpenCV's."""

import itertools
import math
import random

import cv2
import numpy as np
import spdl.io
from spdl.pipeline import PipelineBuilder

from .job import IMAGENET, Batches, Job
from .opencv import normalization_table

_SIDE = 224


def imagenet(job: Job) -> Batches:
    """Differs: FFmpeg's scaler always antialiases, and a crop that does not fit is cut, not drawn again."""
    rows, table = list(zip(*job.labelled(), strict=True)), normalization_table(IMAGENET)

    def decode(row: tuple[str, int]) -> tuple[object, int]:
        return spdl.io.decode_packets(spdl.io.demux_image(row[0]), filter_desc=_random_filters()), row[1]

    def collate(decoded: list[tuple[object, int]]) -> tuple[np.ndarray, np.ndarray]:
        frames, labels = zip(*decoded, strict=True)
        pixels = spdl.io.to_numpy(spdl.io.convert_frames(list(frames)))
        return cv2.LUT(pixels.reshape(-1, _SIDE, 3), table).reshape(pixels.shape), np.array(labels)

    order = itertools.chain.from_iterable(random.sample(rows, len(rows)) for _ in itertools.count())
    decoded = PipelineBuilder().add_source(order).pipe(decode, concurrency=job.workers)
    pipeline = decoded.aggregate(job.batch_size).pipe(collate).add_sink(2).build(num_threads=job.workers + 1)
    with pipeline.auto_stop():
        yield from pipeline


def photos(job: Job) -> Batches:
    return imagenet(job)


def large_photos(job: Job) -> Batches:
    return imagenet(job)


def _random_filters() -> str:
    area, aspect = random.uniform(0.08, 1), math.exp(random.uniform(math.log(3 / 4), math.log(4 / 3)))
    size = f"w='min(iw,sqrt(iw*ih*{area * aspect}))':h='min(ih,sqrt(iw*ih*{area / aspect}))'"
    corner = f"x='(iw-ow)*{random.random()}':y='(ih-oh)*{random.random()}'"
    flip = ["hflip"] if random.random() < 0.5 else []
    return ",".join([f"crop={size}:{corner}", f"scale={_SIDE}:{_SIDE}:flags=bilinear", *flip, "format=rgb24"])
